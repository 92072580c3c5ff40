"""The image files of a segmented case: its mask, probabilities, uncertainty map and DICOM SEG."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..datasets.cases import Case
from ..datasets.loading import map_values_to_classes
from ..datasets.tasks import Task
from ..errors import InputError
from ..images.geometry import Scan
from ..images.nifti import read_result_tag, write_nifti
from ..images.reader import read_scan
from .ledger import FileLedger

PROBABILITIES = "probabilities"
UNCERTAINTY = "uncertainty"
DICOM_SEG = "dicom_seg"
ALL_EXTRAS = (PROBABILITIES, UNCERTAINTY, DICOM_SEG)


def compute_uncertainty(probabilities: np.ndarray, task: Task) -> np.ndarray:
    """Return the uncertainty of the most probable class, or of the least certain region.

    Shape: (..., outputs) -> (...), with values from 0 (certain) to 1 (a probability of at most 0.5).
    """
    if task.regions:
        certainty = np.maximum(probabilities, 1 - probabilities).min(axis=-1)
    else:
        certainty = probabilities.max(axis=-1)
    return np.minimum(2 * (1 - certainty), 1)


class CaseOutputWriter:
    """Names and writes the image files of each case.

    Args:
        output_directory: The result directory. Each extra output goes to the subdirectory with its name.
        mask_directory: The directory of the masks.
        task: The segmentation task.
        label_scheme: The label scheme of the masks' values, which is stored in their headers.
        extras: Any of `PROBABILITIES`, `UNCERTAINTY` and `DICOM_SEG`.
        ledger: Records the files that are written.
    """

    def __init__(
        self,
        output_directory: Path,
        mask_directory: Path,
        task: Task,
        label_scheme: str,
        extras: Sequence[str],
        ledger: FileLedger,
    ) -> None:
        if DICOM_SEG in extras and importlib.util.find_spec("highdicom") is None:
            raise InputError("--dicom_seg requires highdicom. Install it, or this package's `dicom-seg` extra.")
        self.output_directory = output_directory
        self.mask_directory = mask_directory
        self.task = task
        self.label_scheme = label_scheme
        self.extras = extras
        self.ledger = ledger

    def get_mask_path(self, case_id: str) -> Path:
        return self.mask_directory / f"{case_id}.nii.gz"

    def _get_extra_path(self, extra: str, case_id: str) -> Path:
        suffix = ".dcm" if extra == DICOM_SEG else ".nii.gz"
        return self.output_directory / extra / f"{case_id}{suffix}"

    def list_output_paths(self, case_id: str) -> list[Path]:
        """Return every path that `write_outputs` writes for a case."""
        return [self.get_mask_path(case_id), *(self._get_extra_path(extra, case_id) for extra in self.extras)]

    def list_possible_paths(self, case_id: str) -> list[Path]:
        """Return every path that a run with any options writes for a case."""
        return [self.get_mask_path(case_id), *(self._get_extra_path(extra, case_id) for extra in ALL_EXTRAS)]

    def read_mask(self, case_id: str) -> Scan:
        """Read the mask of a case as class indices. An editor may have removed the label scheme from its header."""
        path = self.get_mask_path(case_id)
        label_scheme = read_result_tag(path) or self.label_scheme
        return map_values_to_classes(
            read_scan(path, "label", self.task.is_ct), self.task.get_value_to_class(label_scheme)
        )

    def write_outputs(
        self, case: Case, scan: Scan, mask: np.ndarray, classes: np.ndarray, probabilities: np.ndarray | None
    ) -> None:
        """Write the mask and the extra outputs of a case with the geometry of `scan`.

        Args:
            case: The case.
            scan: The image that was segmented.
            mask: Label values of shape (X, Y, Z, frames).
            classes: The same mask as class indices.
            probabilities: float32 of shape (X, Y, Z, frames, outputs), if an extra output requires them.
        """
        case_id = case["case"]
        for extra in ALL_EXTRAS:
            if extra not in self.extras:  # It would describe an earlier mask.
                self.ledger.delete(self._get_extra_path(extra, case_id))
        if DICOM_SEG in self.extras:
            self._write_dicom_seg(case, scan, classes)
        self._write_nifti(self.get_mask_path(case_id), mask.astype(np.uint8, copy=False), scan, self.label_scheme)
        if PROBABILITIES not in self.extras and UNCERTAINTY not in self.extras:
            return
        if probabilities is None:
            raise InputError(
                f"`postprocessing` returned no probabilities for {case_id}, but save_probabilities and "
                "save_uncertainty require them. Set keep_probabilities in its last transform."
            )
        if PROBABILITIES in self.extras:
            is_single_frame = mask.shape[3] == 1
            voxels = probabilities[:, :, :, 0] if is_single_frame else probabilities
            self._write_nifti(self._get_extra_path(PROBABILITIES, case_id), voxels, scan, PROBABILITIES)
        if UNCERTAINTY in self.extras:
            uncertainty = compute_uncertainty(probabilities, self.task)
            self._write_nifti(self._get_extra_path(UNCERTAINTY, case_id), uncertainty, scan, UNCERTAINTY)

    def _write_nifti(self, path: Path, voxels: np.ndarray, scan: Scan, result_tag: str) -> None:
        with self.ledger.stage(path) as staging_path:
            write_nifti(staging_path, voxels, scan.geometry, result_tag)

    def _write_dicom_seg(self, case: Case, scan: Scan, classes: np.ndarray) -> None:
        from ..images.dicom_seg import write_dicom_seg  # highdicom is optional.

        series_directory = Path(scan.name)
        if not series_directory.is_dir():
            raise InputError(f"{scan.name} is not a DICOM series, so no DICOM SEG can refer to it. Omit --dicom_seg.")
        with self.ledger.stage(self._get_extra_path(DICOM_SEG, case["case"])) as staging_path:
            write_dicom_seg(staging_path, classes, self.task.classes, series_directory, case.get("series"))
