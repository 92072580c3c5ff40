"""The entry point for reading every scan, label and mask."""

import logging
from collections.abc import Sequence
from pathlib import Path

import nibabel as nib
import numpy as np

from ..errors import InputError
from .arrays import read_arrays
from .dicom import is_dicom_image, read_dicom
from .geometry import Scan, split_into_slabs, validate_shape
from .itk_files import read_itk
from .nifti import Allocator, read_nifti, read_nifti_geometry

logger = logging.getLogger("segbundle")

NIFTI_SUFFIXES = (".nii.gz", ".nii")
ITK_SUFFIXES = (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
ARRAY_SUFFIXES = (".npy.h5", ".h5", ".npz")
IMAGE_SUFFIXES = NIFTI_SUFFIXES + ITK_SUFFIXES + ARRAY_SUFFIXES
MAX_MAGNITUDE = 1e30  # larger intensities count as infinite

Source = str | Path | nib.Nifti1Image


def get_image_suffix(name: str) -> str:
    """Return the image suffix of a file name in lower case, or "" if it has none."""
    return next((suffix for suffix in IMAGE_SUFFIXES if name.lower().endswith(suffix)), "")


def get_image_stem(name: str) -> str:
    """Return a file name without its image suffix."""
    return name[: len(name) - len(get_image_suffix(name))]


def is_array_file(source: Source) -> bool:
    """Return whether `source` is one of TransUNet's .npz or .h5 files."""
    return isinstance(source, str | Path) and get_image_suffix(str(source)) in ARRAY_SUFFIXES


def _convert_nibabel_image(image: nib.Nifti1Image) -> Scan:
    name = "The image in memory"
    shape = validate_shape(name, image.shape)
    voxels = np.asanyarray(image.dataobj)
    if voxels.dtype.kind not in "iuf":
        raise InputError(f"{name} has {voxels.dtype} voxels. Convert them to real numbers.")
    image.update_header()
    return Scan(name, voxels.reshape(shape), read_nifti_geometry(name, image.header, shape))


def _read_paths(paths: list[Path], key: str, is_ct: bool, series: str | None, allocate: Allocator) -> Scan:
    path = paths[0]
    suffix = get_image_suffix(path.name)
    path.stat()  # raises OSError with the cause if the path is missing
    if path.is_dir():
        return read_dicom(path, series)
    if suffix in NIFTI_SUFFIXES:
        return read_nifti(path, allocate)
    if suffix in ITK_SUFFIXES:
        return read_itk(path)
    if suffix in ARRAY_SUFFIXES:
        return read_arrays(paths, key, is_ct)
    if is_dicom_image(path):
        raise InputError(f"{path} is one file of a DICOM series. Pass its directory instead.")
    raise InputError(f"{path} is not in a known format. Use {', '.join(IMAGE_SUFFIXES)} or a DICOM directory.")


def _validate_finite(scan: Scan) -> None:
    if scan.voxels.dtype.kind != "f":
        return
    if abs(scan.voxels.min()) < MAX_MAGNITUDE and abs(scan.voxels.max()) < MAX_MAGNITUDE:
        return
    finite_count = sum(np.count_nonzero(np.abs(slab) < MAX_MAGNITUDE) for slab in split_into_slabs(scan.voxels))
    raise InputError(
        f"{scan.name} has {scan.voxels.size - finite_count} non-finite (NaN or infinite) voxels. "
        "Replace them with the background value."
    )


def read_scan(
    source: Source | Sequence[Source],
    key: str = "image",
    is_ct: bool = False,
    series: str | None = None,
    allocate: Allocator = np.empty,
) -> Scan:
    """Read and validate an image. Thread-safe.

    Args:
        source: A file, a DICOM directory, a nibabel image or the .npz slices of one volume.
        key: The array to take from an .npz or .h5 file: "image" or "label".
        is_ct: Whether the scan is a CT. An .npz or .h5 file then follows TransUNet's conventions for CT.
        series: The number or UID of the series to read from a DICOM directory.
        allocate: Provides the memory for the voxels of a NIfTI file.

    Raises:
        InputError: The source is missing, damaged or unsupported. The message names it.
    """
    sources = [source] if isinstance(source, Source) else source
    try:
        if isinstance(sources[0], nib.Nifti1Image):
            scan = _convert_nibabel_image(sources[0])
        else:
            scan = _read_paths([Path(str(path)) for path in sources], key, is_ct, series, allocate)
    except OSError as error:
        raise InputError(f"{error.filename or sources[0]} cannot be read: {error.strerror or error}.") from error
    except MemoryError as error:
        raise InputError(f"{sources[0]} does not fit in the free memory. Crop it, or free some.") from error
    _validate_finite(scan)
    if scan.geometry.is_orientation_assumed and not is_ct:  # a CT is oriented by its anatomy, or rejected
        logger.warning("%s has no orientation. Its axes are taken to run left, anterior and superior.", scan.name)
    return scan
