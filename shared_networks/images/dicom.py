"""Read a directory of DICOM slices as one scan. pydicom reads the headers, and ITK decodes the pixels."""

import re
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .geometry import LPS_TO_RAS, ImageGeometry, Scan, validate_geometry, validate_shape
from .itk_files import read_dicom_pixels

# Storage classes that accompany scans: directories, spectra, screen captures, waveforms, presentation states,
# segmentations, reports, documents and radiotherapy objects.
NON_IMAGE_STORAGE_CLASS = re.compile(rb"1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.(4\.2|7|9|11|66|88|104|481))\b")
STORAGE_CLASS = re.compile(rb"1\.2\.840\.10008\.(1\.3|5)\.[\d.]+")
# A tag of group 2 or 8, followed by a standard UID or by the modality CT or MR.
DATASET_WITHOUT_PREAMBLE = re.compile(
    rb"[\x02\x08]\x00.\x00.*?(1\.2\.840\.10008\.|\x08\x00\x60\x00.{4}(CT|MR))", re.DOTALL
)
PREFIX_BYTE_COUNT = 1024
MAGIC_END_OFFSET = 132
STORAGE_CLASS_END_OFFSET = 232
POSITION_TOLERANCE_MM = 0.01
IDENTITY_ATTRIBUTES = ("SeriesInstanceUID", "SOPInstanceUID", "ImagePositionPatient", "TriggerTime")
STANDARD_UID_ROOT = "1.2.840.10008."


@dataclass(frozen=True)
class DicomSlice:
    """The header of one DICOM file. Vectors are in LPS coordinates.

    Attributes:
        path: The file.
        series_uid: Identifies its series.
        series_number: The series number, or "".
        position: The center of the first pixel, in mm. Shape (3,).
        directions: The unit vectors along a row and along a column. Shape (2, 3).
        spacing: The pixel spacing along each of them, in mm. Shape (2,).
        shape: The number of columns and of rows.
        thickness: The slice thickness in mm.
        trigger_time: The time in the cardiac cycle in ms, if the file has one.
        is_localizer: Whether it is a localizer image.
        content_hash: Equal for copies of one image.
    """

    path: Path
    series_uid: str
    series_number: str
    position: np.ndarray
    directions: np.ndarray
    spacing: np.ndarray
    shape: tuple[int, int]
    thickness: float
    trigger_time: float | None
    is_localizer: bool
    content_hash: int

    @property
    def normal(self) -> np.ndarray:
        """The unit vector perpendicular to the slice."""
        return np.cross(self.directions[0], self.directions[1])


def is_dicom_image(path: Path) -> bool:
    """Return whether a file is a DICOM image, by its preamble, its first elements or its suffix."""
    try:
        with path.open("rb") as file:
            prefix = file.read(PREFIX_BYTE_COUNT)
    except OSError:
        prefix = b""
    if prefix[128:MAGIC_END_OFFSET] == b"DICM":
        return not NON_IMAGE_STORAGE_CLASS.search(prefix[:STORAGE_CLASS_END_OFFSET])
    if DATASET_WITHOUT_PREAMBLE.match(prefix):
        storage_class = STORAGE_CLASS.search(prefix)
        return not (storage_class and NON_IMAGE_STORAGE_CLASS.match(storage_class[0]))
    return path.suffix.lower() in (".dcm", ".ima")


def _parse_slice(path: Path, dataset: Any) -> DicomSlice:
    if int(dataset.get("NumberOfFrames") or 1) > 1 or dataset.SamplesPerPixel != 1:
        raise InputError(
            f"{path} is a multi-frame or color DICOM file. Convert it to NIfTI, for instance with dcm2niix."
        )
    transfer_syntax = dataset.file_meta.get("TransferSyntaxUID")
    is_compressed = transfer_syntax is not None and transfer_syntax.is_compressed
    min_byte_count = 1 if is_compressed else dataset.Rows * dataset.Columns * dataset.BitsAllocated // 8
    if len(dataset.PixelData) < min_byte_count:
        raise EOFError("its pixel data are truncated")
    return DicomSlice(
        path=path,
        series_uid=str(dataset.get("SeriesInstanceUID") or dataset.get("SeriesTime")),  # anonymizers may blank the UID
        series_number=str(dataset.get("SeriesNumber") or ""),
        position=np.array(dataset.ImagePositionPatient, float).reshape(3),
        directions=np.array(dataset.ImageOrientationPatient, float).reshape(2, 3),
        spacing=np.array(dataset.PixelSpacing, float).reshape(2)[::-1],
        shape=(int(dataset.Columns), int(dataset.Rows)),
        thickness=float(dataset.get("SliceThickness") or 1),
        trigger_time=None if dataset.get("TriggerTime") in (None, "") else float(dataset.TriggerTime),
        is_localizer="LOCALIZER" in (dataset.get("ImageType") or ()),
        content_hash=hash((*(str(dataset.get(keyword)) for keyword in IDENTITY_ATTRIBUTES), dataset.PixelData)),
    )


def _is_non_image_object(dataset: Any) -> bool:
    """Return whether a file has no pixels and a private or non-image storage class. A truncated slice has neither."""
    if "PixelData" in dataset:
        return False
    storage_class = str(dataset.get("SOPClassUID") or STANDARD_UID_ROOT)
    is_private = not STANDARD_UID_ROOT.startswith(storage_class[: len(STANDARD_UID_ROOT)])
    return is_private or bool(NON_IMAGE_STORAGE_CLASS.match(storage_class.encode()))


def _is_screen_capture(dataset: Any) -> bool:
    """Return whether an image, such as a dose screen, is derived or a localizer and has no position in the patient."""
    has_position = "ImagePositionPatient" in dataset or "PerFrameFunctionalGroupsSequence" in dataset
    image_type = dataset.get("ImageType") or ()
    is_auxiliary = any(term in image_type for term in ("DERIVED", "SECONDARY", "LOCALIZER"))
    return "PixelData" in dataset and is_auxiliary and not has_position


def _read_slice(path: Path, series: str | None) -> DicomSlice | None:
    """Return None for a file that is no slice, or that is unusable but belongs to a series other than `series`."""
    import pydicom

    dataset = pydicom.Dataset()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            dataset = pydicom.dcmread(path, force=True)
            if _is_non_image_object(dataset) or _is_screen_capture(dataset):
                return None
            return _parse_slice(path, dataset)
    except Exception as error:  # pydicom raises many exception types for a damaged file
        identifiers = [str(dataset.get(keyword) or "") for keyword in ("SeriesInstanceUID", "SeriesNumber")]
        if series is not None and all(identifiers) and series not in identifiers:
            return None
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{path} is a damaged, truncated or incomplete DICOM file: {error}. Export the series again."
        ) from error


def _list_slice_paths(directory: Path) -> list[Path]:
    """Return the DICOM images, and the files that are named like them but too short to be recognized."""
    paths = sorted(path for path in directory.iterdir() if path.is_file() and not path.name.startswith("."))
    name_patterns = {path: re.sub(r"\d+", "0", path.name) for path in paths}
    image_paths = {path for path in paths if is_dicom_image(path)}
    image_patterns = {name_patterns[path] for path in image_paths}
    return [
        path
        for path in paths
        if path in image_paths or (path.stat().st_size < MAGIC_END_OFFSET and name_patterns[path] in image_patterns)
    ]


def _remove_localizers(slices: list[DicomSlice]) -> list[DicomSlice]:
    """Remove the localizer images, unless there are no others."""
    return [dicom_slice for dicom_slice in slices if not dicom_slice.is_localizer] or slices


def _select_series(directory: Path, series: str | None) -> list[DicomSlice]:
    optional_slices = [_read_slice(path, series) for path in _list_slice_paths(directory)]
    unique_slices = list({item.content_hash: item for item in optional_slices if item is not None}.values())
    if not unique_slices:
        raise InputError(f"{directory} holds no DICOM slices of a volume. Pass the directory of a CT or MR series.")
    slices_by_uid = defaultdict(list)
    for dicom_slice in _remove_localizers(unique_slices) if series is None else unique_slices:
        slices_by_uid[dicom_slice.series_uid].append(dicom_slice)
    matches = [slices for uid, slices in slices_by_uid.items() if series in (None, uid, slices[0].series_number)]
    if len(matches) != 1:
        summary = "; ".join(
            f"number {slices[0].series_number or '?'}, {len(slices)} files, {uid}"
            for uid, slices in slices_by_uid.items()
        )
        raise InputError(
            f"{directory} holds {len(slices_by_uid)} DICOM series ({summary}). "
            "Choose one with --series and its number or UID."
        )
    return _remove_localizers(matches[0])


def _validate_in_plane_geometry(slices: list[DicomSlice]) -> None:
    reference = slices[0]
    for dicom_slice in slices:
        if (
            dicom_slice.shape != reference.shape
            or not np.allclose(dicom_slice.directions, reference.directions, atol=1e-3)
            or not np.allclose(dicom_slice.spacing, reference.spacing, atol=1e-3)
        ):
            raise InputError(
                f"{dicom_slice.path} differs from {reference.path.name} in size, spacing or orientation. "
                "Remove the file that does not belong to the volume."
            )


def _group_by_position(directory: Path, slices: list[DicomSlice]) -> list[list[DicomSlice]]:
    normal = slices[0].normal
    groups: list[list[DicomSlice]] = []
    for dicom_slice in sorted(slices, key=lambda dicom_slice: dicom_slice.position @ normal):
        if groups and (dicom_slice.position - groups[-1][0].position) @ normal < POSITION_TOLERANCE_MM:
            groups[-1].append(dicom_slice)
        else:
            groups.append([dicom_slice])
    phase_count = max(map(len, groups))
    for group in groups:
        trigger_times = {dicom_slice.trigger_time for dicom_slice in group} - {None}
        if phase_count > 1 and len(trigger_times) != phase_count:
            raise InputError(
                f"{directory} has repeated slice positions, without one trigger time per phase. Keep one phase in it."
            )
        group.sort(key=lambda dicom_slice: dicom_slice.trigger_time or 0)
    return groups


def _compute_slice_spacing(directory: Path, positions: np.ndarray, reference: DicomSlice) -> float:
    """Return the distance in mm between sorted `positions` (slices, 3), which must be evenly spaced on the normal."""
    if len(positions) == 1:
        return reference.thickness
    offsets = positions @ reference.normal
    gaps = np.diff(offsets)
    if np.ptp(gaps) > max(0.1 * gaps.min(), 0.02):
        index = int(gaps.argmax())
        raise InputError(
            f"{directory} has a missing slice or uneven spacing: a gap of {gaps[index]:g} mm between positions "
            f"{offsets[index]:g} and {offsets[index + 1]:g}, and of {gaps.min():g} mm elsewhere. "
            "Export the complete series."
        )
    in_plane_shifts = positions - positions[0] - np.outer(offsets - offsets[0], reference.normal)
    if np.abs(in_plane_shifts).max() > 0.25 * reference.spacing.min():
        raise InputError(
            f"{directory} has slices that shift in their plane (gantry tilt). Resample it, for instance with dcm2niix."
        )
    return gaps.mean()


def read_sorted_series(directory: Path, series: str | None = None) -> tuple[list[list[DicomSlice]], ImageGeometry]:
    """Return the slice headers, indexed by position along the normal and then by cardiac phase, and their geometry.

    Args:
        directory: Holds the DICOM files.
        series: The number or UID of the series. Required if the directory holds several.
    """
    slices = _select_series(directory, series)
    _validate_in_plane_geometry(slices)
    groups = _group_by_position(directory, slices)
    positions = np.array([group[0].position for group in groups])
    reference = slices[0]
    affine = np.eye(4)
    affine[:3, :2] = reference.directions.T * reference.spacing
    affine[:3, 2] = reference.normal * _compute_slice_spacing(directory, positions, reference)
    affine[:3, 3] = positions[0]
    shape = validate_shape(str(directory), [*reference.shape, len(groups), len(groups[0])])
    geometry = ImageGeometry(shape[:3], LPS_TO_RAS @ affine)
    validate_geometry(str(directory), geometry)
    return groups, geometry


def read_dicom(directory: Path, series: str | None = None) -> Scan:
    """Read a series as float32 voxels with shape (columns, rows, slices, phases)."""
    groups, geometry = read_sorted_series(directory, series)
    voxels = np.empty((*geometry.shape, len(groups[0])), np.float32, order="F")
    for slice_index, group in enumerate(groups):
        for phase_index, dicom_slice in enumerate(group):
            voxels[:, :, slice_index, phase_index] = read_dicom_pixels(dicom_slice.path).T
    return Scan(str(directory), voxels, geometry)
