"""Read and write NIfTI-1 and NIfTI-2 files.

nibabel parses the header, and the validation that it omits is done here. ISA-L handles gzip in both directions. It
releases the GIL and is several times faster than zlib.
"""

import io
import logging
import math
from collections.abc import Callable
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.affines import voxel_sizes
from nibabel.spatialimages import HeaderDataError

from ..errors import InputError
from ..storage.atomic import open_atomic
from .geometry import (
    ASSUMED_AXES_TO_RAS,
    LPS_TO_RAS,
    ImageGeometry,
    Scan,
    format_shape,
    split_into_slabs,
    validate_geometry,
    validate_shape,
)
from .segments import parse_label_table

logger = logging.getLogger("segbundle")

QUATERNION_FIELDS = ("quatern_b", "quatern_c", "quatern_d")
GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *(*QUATERNION_FIELDS, "qoffset_x", "qoffset_y", "qoffset_z"),
)
MIN_AXIS_COSINE = 0.5  # between a voxel axis in the qform and in the sform
FIRST_TEMPLATE_CODE = 3  # from this code on, an sform is a registration and may rotate freely
MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # by NIfTI's codes for meters and microns
RESULT_TAG_PREFIX = "segbundle 1 "  # starts the `descrip` field of every result; the number is the format version
TAG_IN_EXTENSION = "(see extension)"  # stands for a tag that is too long for `descrip`
EXTENSION_CONTENT_OFFSET = 12  # from the end of the header
CHUNK_BYTE_COUNT = 2**22
MAX_DEFLATE_RATIO = 1032

IsalError: type[Exception] = isal_zlib.IsalError  # type: ignore[assignment]  # its stub declares an instance

# Returns an uninitialized one-dimensional array, given its length and data type.
Allocator = Callable[[int, np.dtype], np.ndarray]


def _is_compressed(path: Path) -> bool:
    return path.name.lower().endswith(".gz")


def _open_nifti(path: Path) -> io.BufferedIOBase:
    return igzip.IGzipFile(path, "rb") if _is_compressed(path) else path.open("rb")


def _read_header(file: io.BufferedIOBase, name: str) -> nib.Nifti1Header:
    block = file.read(nib.Nifti1Header.sizeof_hdr)
    if block[344:347] == b"n+1" and len(block) == nib.Nifti1Header.sizeof_hdr:
        return nib.Nifti1Header(block, check=False)
    if block[4:7] == b"n+2":
        block += file.read(nib.Nifti2Header.sizeof_hdr - len(block))
        if len(block) == nib.Nifti2Header.sizeof_hdr:
            return nib.Nifti2Header(block, check=False)
    raise InputError(f"{name} is not a NIfTI file, or is empty or truncated. Copy or export it again.")


def _read_extensions(file: io.BufferedIOBase, header: nib.Nifti1Header) -> bytes:
    """Read the bytes between the header, which was just read, and the voxels."""
    byte_count = np.nan_to_num(header["vox_offset"]) - header.sizeof_hdr
    return file.read(int(np.clip(byte_count, 0, CHUNK_BYTE_COUNT)))


def _matches_pixdim(sform: np.ndarray, pixdim: np.ndarray) -> bool:
    """Return whether `pixdim` is the spacing of `sform`. With gantry tilt, it may hold the gap between the planes."""
    spacing = voxel_sizes(sform)
    plane_gap = abs(np.linalg.det(sform[:3, :3])) / (spacing[0] * spacing[1])
    return np.allclose(spacing, pixdim, rtol=0.01) or np.allclose([*spacing[:2], plane_gap], pixdim, rtol=0.01)


def _compare_forms(name: str, header: nib.Nifti1Header) -> None:
    """Raise InputError if the qform and sform name different sides of the patient. Warn if they differ otherwise."""
    header = header.copy()
    quaternion = np.array([header[field] for field in QUATERNION_FIELDS], float)
    for field, component in zip(QUATERNION_FIELDS, quaternion / max(1, np.linalg.norm(quaternion)), strict=True):
        header[field] = component  # rounding can leave a norm above 1, which nibabel rejects
    qform = header.get_qform()
    sform = header.get_sform()
    cosines = (qform[:3, :3] * sform[:3, :3]).sum(axis=0) / (voxel_sizes(qform) * voxel_sizes(sform))
    is_placeholder = not quaternion.any() and not qform[:3, 3].any()
    is_mirrored = np.linalg.det(qform) * np.linalg.det(sform) < 0
    is_rotated = cosines.min() < MIN_AXIS_COSINE and header["sform_code"] < FIRST_TEMPLATE_CODE
    if (is_mirrored or is_rotated) and not is_placeholder:
        qform_axes, sform_axes = ("".join(map(str, nib.aff2axcodes(form))) for form in (qform, sform))
        raise InputError(
            f"{name} has two orientations: {qform_axes} in its qform and {sform_axes} in its sform. Viewers differ "
            "in which they show. Set the code of the wrong one to 0."
        )
    if not np.allclose(qform, sform, atol=0.02):
        logger.warning("%s has a qform and an sform that disagree. The sform is used, and the mask gets both.", name)


def read_nifti_geometry(name: str, header: nib.Nifti1Header, shape: tuple[int, ...]) -> ImageGeometry:
    """Return the validated geometry of a header. Error messages call the image `name`."""
    geometry_header = nib.Nifti1Header()
    for field in GEOMETRY_FIELDS:
        geometry_header[field] = header[field]
    pixdim = np.abs(header["pixdim"][1:4]).astype(float)
    geometry_header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    geometry_header["pixdim"][1:4] = pixdim
    if not (0 <= header["sform_code"] <= 5 and 0 <= header["qform_code"] <= 5):
        raise InputError(f"{name} has an unknown qform or sform code, so its header is damaged. Export it again.")

    has_orientation = bool(header["sform_code"] or header["qform_code"])
    is_orientation_assumed = not has_orientation
    if has_orientation:
        affine = geometry_header.get_best_affine()
    else:
        affine = ASSUMED_AXES_TO_RAS @ np.diag([*pixdim, 1])

    spacing = voxel_sizes(affine)
    has_pixdim = np.isfinite(pixdim).all() and pixdim.all()
    if header["sform_code"] and has_pixdim and spacing.all() and np.isfinite(affine).all():
        if np.allclose(spacing, 1) and not np.allclose(pixdim, 1, rtol=1e-3):
            # The sform is a placeholder, as in the ACDC download.
            affine[:3, :3] *= pixdim
            has_orientation = False
        elif not _matches_pixdim(affine, pixdim) and not np.allclose(pixdim, 1):
            raise InputError(
                f"{name} has two spacings: {format_shape(spacing)} in its sform and {format_shape(pixdim)} in "
                "pixdim. Correct one."
            )
        elif header["qform_code"]:
            _compare_forms(name, geometry_header)
    affine[:3] *= MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    geometry = ImageGeometry(shape[:3], affine, geometry_header, has_orientation, "mm", is_orientation_assumed)
    validate_geometry(name, geometry)
    return geometry


def _get_data_type(name: str, header: nib.Nifti1Header) -> np.dtype:
    dtype = header.get_data_dtype()
    if dtype.kind not in "iuf":
        raise InputError(f"{name} has {header.get_value_label('datatype')} voxels. Convert them to real numbers.")
    if header["bitpix"] != 8 * dtype.itemsize:
        raise ValueError("its data type and bits per voxel disagree")
    return dtype


def _get_data_offset(path: Path, header: nib.Nifti1Header, byte_count: int) -> int:
    """Return the offset of the voxels. Raise EOFError if the file is too small to hold `byte_count` bytes of them."""
    offset = int(header["vox_offset"]) or header.single_vox_offset
    if offset < header.single_vox_offset:
        raise ValueError("its voxels would start inside its header")
    max_ratio = MAX_DEFLATE_RATIO if _is_compressed(path) else 1
    if offset + byte_count > path.stat().st_size * max_ratio:
        raise EOFError
    return offset


def _fill_array(file: io.BufferedIOBase, array: np.ndarray) -> None:
    """Fill a one-dimensional array from `file`, with one chunk of temporary memory."""
    buffer = array.view(np.uint8)
    for start in range(0, len(buffer), CHUNK_BYTE_COUNT):
        target = buffer[start : start + CHUNK_BYTE_COUNT]
        chunk = file.read(len(target))
        if len(chunk) != len(target):
            raise EOFError
        target[:] = np.frombuffer(chunk, np.uint8)  # a gzip file's `readinto` would hold the GIL for this copy


def _decode_nifti(path: Path, allocate: Allocator) -> Scan:
    name = str(path)
    with _open_nifti(path) as file:
        header = _read_header(file, name)
        if not 1 <= header["dim"][0] <= 7:
            raise ValueError(f"it declares {header['dim'][0]} axes")
        shape = validate_shape(name, header.get_data_shape())
        dtype = _get_data_type(name, header)
        geometry = read_nifti_geometry(name, header, shape)
        voxel_count = math.prod(shape)
        offset = _get_data_offset(path, header, voxel_count * dtype.itemsize)
        segments = parse_label_table(_read_extensions(file, header))
        file.seek(offset)
        slope, intercept = header.get_slope_inter()
        is_scaled = slope is not None and (slope, intercept) != (1, 0)
        if is_scaled and dtype != np.float32:
            allocate = np.empty  # the stored values are temporary
        voxels = allocate(voxel_count, dtype.newbyteorder("="))
        _fill_array(file, voxels)
        padding = file.read(CHUNK_BYTE_COUNT)  # reaching the end also verifies gzip's CRC
        if padding.strip(b"\0") or len(padding) == CHUNK_BYTE_COUNT:
            raise ValueError(f"it holds more data than the {format_shape(shape)} voxels that its header declares")

    if not dtype.isnative:
        voxels.byteswap(inplace=True)
    quantization_step = 0.0
    if is_scaled:
        voxels = voxels.astype(np.float32, copy=False)
        voxels *= slope
        voxels += intercept
        if dtype.kind != "f":
            quantization_step = abs(slope)
    return Scan(name, voxels.reshape(shape, order="F"), geometry, quantization_step, segments=segments)


def read_nifti(path: Path, allocate: Allocator = np.empty) -> Scan:
    """Read a .nii or .nii.gz file, decompressing no more than its header declares.

    Args:
        path: The file.
        allocate: Provides the memory for the voxels, after the header has been validated.
    """
    try:
        with np.errstate(all="ignore"):
            return _decode_nifti(path, allocate)
    except InputError:
        raise
    except EOFError as error:
        raise InputError(f"{path} is truncated: it holds less than its header declares. Copy it again.") from error
    except KeyError as error:
        raise InputError(f"{path} has an unknown data type, {error}. Export it again.") from error
    except (igzip.BadGzipFile, IsalError, HeaderDataError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path} is damaged or is not what its name says: {error}. Copy or export it again."
        ) from error


def read_result_tag(path: Path) -> str | None:
    """Return the `result_tag` that `write_nifti` stored in a file, or None if it has none or cannot be read."""
    if not path.name.endswith(".nii.gz"):
        return None
    try:
        with _open_nifti(path) as file:
            header = _read_header(file, path.name)
            description = header["descrip"].item().decode("latin-1")
            if description == RESULT_TAG_PREFIX + TAG_IN_EXTENSION:
                content = _read_extensions(file, header)[EXTENSION_CONTENT_OFFSET:]
                return content.rstrip(b"\0").decode("latin-1")
    except (IsalError, OSError, EOFError, InputError):
        return None
    if not description.startswith(RESULT_TAG_PREFIX):
        return None
    return description.removeprefix(RESULT_TAG_PREFIX)


def build_nifti_image(voxels: np.ndarray, geometry: ImageGeometry) -> nib.Nifti1Image:
    """Wrap voxels (x, y, z) or (x, y, z, volumes) with `geometry` and no other field of the source's header."""
    if voxels.shape[3:] == (1,):
        voxels = voxels[..., 0]
    header = nib.Nifti1Image(voxels, None, dtype=voxels.dtype).header
    if geometry.header is None:
        affine = geometry.affine
        form_code = 1
        if geometry.is_orientation_assumed:
            # Viewers show a NRRD or MetaImage without orientation in LPS. Only an offset or a rotation needs a form.
            affine = LPS_TO_RAS @ ASSUMED_AXES_TO_RAS @ affine
            form_code = int(not np.allclose(LPS_TO_RAS @ affine, np.diag([*geometry.spacing, 1])))
        header.set_qform(affine, code=form_code)
        header.set_sform(affine, code=form_code)
        header.set_xyzt_units("mm" if geometry.unit == "mm" else "unknown")
    else:
        for field in GEOMETRY_FIELDS:
            header[field] = geometry.header[field]
    return nib.Nifti1Image(voxels, header.get_best_affine(), header)


def write_nifti(path: Path, voxels: np.ndarray, geometry: ImageGeometry, result_tag: str | None) -> None:
    """Write a .nii.gz file atomically.

    Args:
        path: The file.
        voxels: Shape (x, y, z) or (x, y, z, volumes). Fortran order is the fastest, because it needs no copy.
        geometry: The geometry of the source scan.
        result_tag: Marks the file as a result, which dataset discovery never takes for a scan.
    """
    if voxels.shape[:3] != geometry.shape:
        raise InputError(
            f"{path} would have {format_shape(voxels.shape[:3])} voxels, not its scan's "
            f"{format_shape(geometry.shape)}. Check `postprocessing`."
        )
    header = build_nifti_image(voxels, geometry).header
    if result_tag is not None and len(RESULT_TAG_PREFIX + result_tag) >= header["descrip"].itemsize:
        header.extensions.append(nib.nifti1.Nifti1Extension("comment", result_tag.encode()))
        result_tag = TAG_IN_EXTENSION
    header["descrip"] = "" if result_tag is None else RESULT_TAG_PREFIX + result_tag
    header.set_slope_inter(1, 0)
    with open_atomic(path) as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        header.write_to(stream)
        for slab in split_into_slabs(voxels):  # nibabel's writer would copy and compress one slice at a time
            stream.write(np.ascontiguousarray(slab, header.get_data_dtype()).data)
