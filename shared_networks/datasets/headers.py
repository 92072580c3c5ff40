"""Read from image headers the identifiers that relate cases. The voxels are not read."""

import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from ..images.dicom import is_dicom_image
from ..images.reader import NIFTI_SUFFIXES, get_image_suffix

PLACEHOLDER_PATIENT_ID = re.compile(r"|anon[a-z]*|unknown|none|null|n/?a|removed|patient|id|[0x_\-]+", re.IGNORECASE)
MAX_AXIS_ALIGNED_COSINE = 0.9999


@dataclass(frozen=True)
class DicomIdentifiers:
    """The identifiers of a DICOM directory. They are only compared, and never written to an output.

    Attributes:
        patient_id: The issuer and the PatientID, or "" if it is empty or an anonymizer's placeholder.
        study_uid: The StudyInstanceUID.
        is_single_slice_cine: Whether the directory holds several cardiac phases of one slice position.
    """

    patient_id: str = field(repr=False)
    study_uid: str = field(repr=False)
    is_single_slice_cine: bool


def _read_dicom_header(path: Path) -> Any:
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def _is_single_slice_cine(first_header: Any, other_paths: list[Path]) -> bool:
    position = first_header.get("ImagePositionPatient")
    if not other_paths or not position or first_header.get("TriggerTime") is None:
        return False
    headers = map(_read_dicom_header, reversed(other_paths))
    return all(header.get("ImagePositionPatient") == position for header in headers)


def read_dicom_identifiers(directory: Path) -> DicomIdentifiers | None:
    """Return the identifiers of the first image in a directory, or None if it cannot be read."""
    try:
        paths = sorted(path for path in directory.iterdir() if not path.name.startswith(".") and path.is_file())
        first_path, *other_paths = filter(is_dicom_image, paths)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            header = _read_dicom_header(first_path)
            patient_id = str(header.get("PatientID") or "").strip()
            is_placeholder = PLACEHOLDER_PATIENT_ID.fullmatch(patient_id)
            return DicomIdentifiers(
                patient_id="" if is_placeholder else f"{header.get('IssuerOfPatientID')} {patient_id}",
                study_uid=str(header.get("StudyInstanceUID") or ""),
                is_single_slice_cine=_is_single_slice_cine(header, other_paths),
            )
    except Exception:  # pydicom raises many exception types. Reading the scan reports the cause.
        return None


def read_nifti_header(path: Path) -> Any:
    """Return the header of a NIfTI file, or None for another format or an unreadable file."""
    if get_image_suffix(path.name) not in NIFTI_SUFFIXES:
        return None
    try:
        with nib.openers.ImageOpener(str(path)) as file:
            header = nib.Nifti1Header(file.read(nib.Nifti1Header.sizeof_hdr), check=False)
    except Exception:  # nibabel and zlib raise many exception types. Reading the scan reports the cause.
        return None
    return header if header["sizeof_hdr"] == nib.Nifti1Header.sizeof_hdr else None


def read_oblique_grid(path: Path) -> tuple[float, ...] | None:
    """Return the shape and sform of an oblique NIfTI file. A scanner plans such a grid anew for every exam."""
    header = read_nifti_header(path)
    if header is None or not header["sform_code"]:
        return None
    affine = header.get_sform()
    axes = affine[:3, :3]
    if np.all(np.abs(axes).max(axis=0) >= MAX_AXIS_ALIGNED_COSINE * np.linalg.norm(axes, axis=0)):
        return None
    return (*header["dim"][1:4].tolist(), *affine[:3].round(3).ravel().tolist())
