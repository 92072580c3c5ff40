"""Write a mask as a DICOM Segmentation object. It belongs to the source's study, so it identifies the patient."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._version import __version__
from ..errors import InputError
from ..storage.atomic import open_atomic
from .dicom import read_sorted_series

# Attributes that DICOM requires to be present even when empty, and that anonymizers often remove.
REQUIRED_ATTRIBUTES = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName", "SliceThickness"),
)


def _clear_invalid_attributes(source: Any) -> None:
    """Empty the placeholders, such as the sex U or the date 00000000, that DICOM does not allow."""
    from pydicom.valuerep import DA, TM

    if source.PatientSex not in ("M", "F", "O"):
        source.PatientSex = None
    for keyword, parse in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
        try:
            parse(source.get(keyword))
        except ValueError:
            setattr(source, keyword, None)


def write_dicom_seg(
    path: Path, classes: np.ndarray, class_names: Sequence[str], source_directory: Path, series: str | None
) -> None:
    """Write a binary segmentation that references the slices of its source series.

    Args:
        path: The file to write.
        classes: Shape (x, y, z, 1). Holds 0, or 1 plus an index into `class_names`.
        class_names: The segment labels.
        source_directory: Holds the source series.
        series: Its number or UID, if the directory holds several.
    """
    import highdicom
    import pydicom
    from pydicom.sr.codedict import codes

    groups, geometry = read_sorted_series(source_directory, series)
    if len(groups[0]) > 1:
        raise InputError(
            f"{source_directory} has several cardiac phases, and a DICOM SEG is written for one only. Omit --dicom_seg."
        )
    sources = [pydicom.dcmread(group[0].path, stop_before_pixels=True, force=True) for group in groups]
    study_uid = highdicom.UID()
    series_uid = highdicom.UID()
    for source in sources:
        fallback_uids = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid}
        fallback_uids |= {
            name: source.file_meta.get(f"MediaStorage{name}") for name in ("SOPClassUID", "SOPInstanceUID")
        }
        for name, value in fallback_uids.items():
            setattr(source, name, source.get(name) or value)
        for keyword in REQUIRED_ATTRIBUTES:
            source.setdefault(keyword, None)
        _clear_invalid_attributes(source)
        # Readers rebuild the grid from these, and the source's may be stale. The positions are authoritative.
        source.SliceThickness = round(geometry.spacing[2], 6)
        source.SpacingBetweenSlices = source.SliceThickness
    algorithm = highdicom.AlgorithmIdentificationSequence("segbundle", codes.DCM.ArtificialIntelligence, __version__)
    segments = [
        highdicom.seg.SegmentDescription(number, name[:64], codes.SCT.Tissue, codes.SCT.Tissue, "AUTOMATIC", algorithm)
        for number, name in enumerate(class_names, 1)
    ]
    try:
        segmentation = highdicom.seg.Segmentation(
            source_images=sources,
            pixel_array=np.ascontiguousarray(classes[..., 0].T),
            segmentation_type="BINARY",
            segment_descriptions=segments,
            series_instance_uid=highdicom.UID(),
            series_number=900,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="segbundle",
            manufacturer_model_name="segbundle",
            software_versions=__version__,
            device_serial_number="0",
            series_description="Model segmentation, research use only",
        )
    except (AttributeError, KeyError, ValueError) as error:
        raise InputError(f"{source_directory} lacks an attribute that a DICOM SEG must reference: {error}") from error
    segmentation.SpecificCharacterSet = "ISO_IR 192"  # UTF-8
    with open_atomic(path) as file:
        segmentation.save_as(file)
