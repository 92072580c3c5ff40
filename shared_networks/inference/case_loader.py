"""Load and preprocess the cases to segment, so that an invalid one does not stop the others."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import nibabel as nib
import torch
from monai.transforms import apply_transform

from ..datasets.cases import Case
from ..datasets.loading import get_image_sources
from ..datasets.tasks import Task
from ..errors import find_user_error_message
from ..transforms.preprocessing import DEVICE_KEY, ORIENTATION_KEY, Item
from .fallback import HOST, get_root_cause, run_with_host_fallback
from .inferers import MAX_DENSE_GB
from .workers import use_thread_stream

BYTES_PER_VOXEL = 6  # int16 as read, and float32 after preprocessing
UNKNOWN_CASE_BYTES = 1_500_000_000  # assumed for formats whose size is costly to read, such as DICOM


def make_failure_item(case: Case, error: BaseException) -> Item:
    """Return the item that replaces a failed case in all later stages."""
    message = find_user_error_message(error) or f"{get_image_sources(case)[0]} failed: {get_root_cause(error)!r}"
    return {"source": case, "failure": message}


def measure_item_bytes(item: Item) -> int:
    """Return the memory of an item's arrays, on all devices."""
    arrays = [*item.values(), item["scan"].voxels] if "scan" in item else item.values()
    return sum(getattr(array, "nbytes", 0) for array in arrays)


class InferenceCaseLoader:
    """Yields each case after `transform`, or its `make_failure_item`. `SegmentationEvaluator` calls it from threads.

    Args:
        cases: The cases of this process.
    """

    def __init__(self, cases: Sequence[Case], transform: Callable[[Any], Any], task: Task) -> None:
        self.cases = cases
        self.transform = transform
        self.task = task

    def __len__(self) -> int:
        return len(self.cases)

    def __iter__(self) -> Iterator[Item]:
        return map(self.load_case, self.cases)

    def estimate_bytes(self, case: Case) -> int:
        """Return about how much memory a case's voxels and logits will take, from the header of a NIfTI file."""
        try:
            sources = get_image_sources(case)
            if not str(sources[0]).lower().endswith((".nii", ".nii.gz")):
                return UNKNOWN_CASE_BYTES
            with nib.openers.ImageOpener(str(sources[0])) as file:
                header_bytes = file.read(nib.Nifti2Header.sizeof_hdr)
            header_class = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(header_bytes) else nib.Nifti1Header
            header = header_class(header_bytes[: header_class.sizeof_hdr], check=False)
            voxel_count = len(sources) * abs(math.prod(header.get_data_shape()))
        except Exception:  # `load_case` reports what is wrong with the file
            return UNKNOWN_CASE_BYTES
        logit_bytes = 4 * self.task.output_count * voxel_count // len(self.task.channels)
        return BYTES_PER_VOXEL * voxel_count + min(logit_bytes, int(MAX_DENSE_GB * 1e9))

    def load_case(self, case: Case, device: torch.device = HOST, defer_orientation: bool = False) -> Item:
        """Preprocess a case on `device`, or on the host if that fails.

        Args:
            defer_orientation: Whether to accept a CT without an orientation, for `OrientationResolver.orient_item`.
        """
        fields = {key: value for key, value in case.items() if key != "label"}
        if defer_orientation:
            fields[ORIENTATION_KEY] = None

        def preprocess(target: torch.device) -> Any:
            with use_thread_stream(target):
                return apply_transform(self.transform, {**fields, DEVICE_KEY: target})

        try:
            return {**run_with_host_fallback(preprocess, device, "`preprocessing`"), "source": case}
        except Exception as error:
            return make_failure_item(case, error)
