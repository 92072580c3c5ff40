"""Segment from Python, with the model kept in memory between calls."""

import importlib
import runpy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor

from ..bundling.locate import find_bundle
from ..datasets.cases import apply_reader_options, as_case
from ..errors import InputError, find_user_error_message
from ..images.nifti import build_nifti_image
from ..images.reader import Source
from ..inference.evaluators import add_logits, postprocess_item
from ..inference.fallback import get_processing_device, run_with_host_fallback
from ..inference.orientation import OrientationResolver
from ..runtime.device import resolve_device
from ..schemas.flags import is_flagged, list_causes
from ..transforms.preprocessing import DEVICE_KEY, ORIENTATION_KEY
from ..transforms.restore import get_mask_array
from .runner import open_workflow


@contextmanager
def _unwrap_input_errors() -> Iterator[None]:
    """Raise invalid input as `InputError` instead of MONAI's `RuntimeError`. Other errors keep their cause."""
    try:
        yield
    except RuntimeError as error:
        if message := find_user_error_message(error):
            raise InputError(message) from None
        raise


def _convert_array_to_nifti(scan: Any, affine: np.ndarray | None) -> Any:
    """Return an array or a tensor as a NIfTI image, and any other source unchanged."""
    if isinstance(scan, MetaTensor) and affine is None:
        affine = scan.affine.numpy()
        voxels = scan.as_tensor().detach().cpu().float()
        scan = voxels.movedim(0, -1) if voxels.dim() == 4 else voxels
    if not hasattr(scan, "__array__"):
        return scan
    if affine is None:
        raise InputError("An array has no voxel size or orientation. Give its affine too.")
    return nib.Nifti1Image(np.asarray(scan, np.float32), affine)


class Segmenter:
    """A callable form of a bundle's inference config. It returns the masks that the command line would write.

    Args:
        bundle: A bundle's name, directory or zip.
        options: Any option of `segbundle segment`, such as `ckpt_path`, `device` or `mirror`.
    """

    def __new__(cls, bundle: str | Path, **options: Any) -> Any:
        """A packed bundle's components fit the code that it embeds, so that code's `Segmenter` runs them."""
        bundle_root = find_bundle(bundle)
        package_name = runpy.run_path(str(bundle_root / "scripts" / "bootstrap.py"))["code"].__package__
        if __name__.startswith(f"{package_name}."):
            return super().__new__(cls)
        return importlib.import_module(package_name).Segmenter(bundle_root, **options)

    def __init__(self, bundle: str | Path, **options: Any) -> None:
        with _unwrap_input_errors(), torch.inference_mode(False):  # the inferer tracks the weights' versions
            get_component = open_workflow(bundle, "inference", **options).parser.get_parsed_content
            self.task = get_component("task")
            self.network = get_component("network")
            self.preprocessing = get_component("preprocessing")
            self.inferer = get_component("inferer")
            self.postprocessing = get_component("postprocessing")
            self._reader_options = get_component("reader_options")
            self._device = get_processing_device(resolve_device(get_component("device")))
            self._orientation_resolver = OrientationResolver(self.task, self.preprocessing, self.inferer, self.network)

    def __call__(self, scan: Source | Sequence[Source] | Any, affine: np.ndarray | None = None) -> nib.Nifti1Image:
        """Return the mask on the scan's grid.

        Its `extra` holds "confidence" by structure, "flag_causes" (keys of `FLAG_CAUSES`), "flagged" (whether the mask
        needs review) and "truncated_structures" (those that the field of view cuts).

        Args:
            scan: A file, a DICOM or case directory, a nibabel image, a list of those with one per channel, a MONAI
                `MetaTensor` (channels first), or an array (x, y, z[, channels]).
            affine: For an array, the matrix from voxel indices to RAS millimeters.
        """
        with _unwrap_input_errors():
            case = as_case(_convert_array_to_nifti(scan, affine), self.task)
            case = apply_reader_options([case], self.task, **self._reader_options)[0]
            fields = {**case, ORIENTATION_KEY: None}
            item = run_with_host_fallback(
                lambda device: self.preprocessing({**fields, DEVICE_KEY: device}), self._device, "`preprocessing`"
            )
            item = self._orientation_resolver.orient_item(item)
            item = add_logits(item, self.inferer, self.network)
            item = postprocess_item(item, self.postprocessing, self._device)
            item = self._orientation_resolver.verify_item(item)
        mask = build_nifti_image(get_mask_array(item), item["scan"].geometry)
        if "confidence" in item:
            lowest_confidence = np.min(item["confidence"], 0).tolist()  # over the frames
            mask.extra["confidence"] = dict(zip(self.task.structures, lowest_confidence, strict=True))
        if "flags" in item:
            mask.extra["flag_causes"] = list_causes(item["flags"])
            mask.extra["flagged"] = is_flagged(item["flags"])
            mask.extra["truncated_structures"] = item["flags"].get("truncated", [])
        return mask
