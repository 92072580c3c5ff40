"""Convert a dataset to the layout of MONAI Label's studies, which has one image file per case."""

from pathlib import Path

from ..errors import InputError
from ..images.nifti import write_nifti
from .cases import Case, find_cases
from .loading import read_aligned_label, read_image
from .splits import raise_if_errors
from .tasks import Task
from .validation import inspect_cases


def write_studies(dataset_directory: Path, task: Task, output_directory: Path) -> None:
    """Write each case as (x, y, z, channels) in the task's channel order, and its label in the default scheme."""
    cases = find_cases(dataset_directory, task, skip=[output_directory])
    labeled_cases = find_cases(dataset_directory, task, labelled=True, skip=[output_directory], required=False)
    labeled_case_by_image = {case["image"][0]: case for case in labeled_cases if "label" in case}
    mask_values = task.get_mask_values()

    def write_case(case: Case) -> str:
        filename = case["case"].replace("/", "_") + ".nii.gz"
        image_path = output_directory / filename
        label_path = output_directory / "labels" / "final" / filename
        if image_path.exists() or label_path.exists():
            raise InputError(f"{image_path} or its label exists, and will not be replaced.")
        scan = read_image(case, task)
        if labeled_case := labeled_case_by_image.get(case["image"][0]):
            classes = read_aligned_label(scan, labeled_case, task)
            write_nifti(label_path, mask_values[classes], scan.geometry, task.default_scheme)
        write_nifti(image_path, scan.voxels, scan.geometry, None)
        return filename

    _, errors = inspect_cases(cases, write_case)
    raise_if_errors(errors)
