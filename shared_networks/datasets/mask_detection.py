"""Tell a mask from a scan by its content, for files whose name and context disagree."""

import math
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..images.reader import is_array_file, read_scan
from .headers import read_nifti_header

MIN_UNIFORM_FRACTION = 0.5  # of the non-zero voxels of a mask, which equal their neighbor along the first axis
MIN_SCAN_VALUE_COUNT = 32
MIN_SCAN_VOXEL_COUNT = 10**6  # above which a file that compresses as follows is a mask, without reading it
MAX_MASK_BYTES_PER_VOXEL = 0.01
SAMPLE_STRIDE = 3


def _is_highly_compressed(path: Path) -> bool:
    header = read_nifti_header(path)
    if header is None:
        return False
    voxel_count = math.prod(header["dim"][1:4].tolist())
    return voxel_count > MIN_SCAN_VOXEL_COUNT and path.stat().st_size < MAX_MASK_BYTES_PER_VOXEL * voxel_count


def has_scan_content(path: Path) -> bool:
    """Return whether an image has negative values or the texture of a scan, unlike a mask or a probability map."""
    if path.is_dir():  # DICOM segmentations are not found as images
        return True
    if path.name.lower().endswith(".seg.nrrd") or is_array_file(path) or _is_highly_compressed(path):
        return False
    try:
        rows = read_scan(path).voxels[:, ::SAMPLE_STRIDE, ::SAMPLE_STRIDE, 0]
    except InputError:
        return False
    if rows.min() < -1:
        return True
    if rows.max() <= 1 and np.count_nonzero(rows > 0.01) < rows.size / 4:
        return False
    foreground_mask = rows[1:] != 0
    uniform_count = np.count_nonzero(foreground_mask & (rows[1:] == rows[:-1]))
    is_textured = uniform_count < MIN_UNIFORM_FRACTION * np.count_nonzero(foreground_mask)
    return bool(is_textured and len(np.unique(rows)) >= MIN_SCAN_VALUE_COUNT)
