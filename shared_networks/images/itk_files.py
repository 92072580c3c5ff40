"""Read NRRD, MetaImage and the pixels of DICOM files through ITK, which is imported on first use."""

import os
import re
import shutil
import tempfile
import threading
import warnings
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .geometry import (
    ASSUMED_AXES_TO_RAS,
    LPS_TO_RAS,
    ImageGeometry,
    Scan,
    validate_geometry,
    validate_shape,
)
from .segments import parse_slicer_segments

MM_PER_NRRD_UNIT = {
    **dict.fromkeys(("", "???", "none", "mm", "millimeter", "pixel", "voxel"), 1.0),
    **dict.fromkeys(("cm", "centimeter"), 10.0),
    **dict.fromkeys(("m", "meter"), 1000.0),
    **dict.fromkeys(("um", "\u00b5m", "\u03bcm", "micron", "micrometer"), 0.001),
}
# MetaImage's AnatomicalOrientation names the side at which each axis starts.
LPS_DIRECTION_FROM_SIDE = {
    "R": (1, 0, 0),
    "L": (-1, 0, 0),
    "A": (0, 1, 0),
    "P": (0, -1, 0),
    "I": (0, 0, 1),
    "S": (0, 0, -1),
}
ITK_CLASS_NAMES = ("ImageFileReader", "GDCMImageIO", "NrrdImageIO", "MetaImageIO", "PyBuffer", "Image", "VectorImage")

_ITK_IMPORT_LOCK = threading.Lock()


@cache
def _load_itk_classes() -> Any:
    import itk

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # as an error, SWIG's warning crashes the interpreter
        for name in ITK_CLASS_NAMES:
            getattr(itk, name)
    return itk


def _import_itk() -> Any:
    """Return the `itk` module with every class used here loaded. ITK's lazy loading is not thread-safe."""
    with _ITK_IMPORT_LOCK:
        return _load_itk_classes()


def _make_read_error(path: Path, error: Exception) -> InputError:
    cause = re.sub(r"^.*?\(0x\w+\): ", "", str(error).strip().splitlines()[-1])
    return InputError(
        f"{path} is damaged or truncated, or is not what its name says: {cause.rstrip('.')}. Copy or export it again."
    )


def _read_pixels(path: Path, image_io: Any, image_type: Any) -> np.ndarray:
    itk = _import_itk()
    reader = itk.ImageFileReader[image_type].New(FileName=str(path), ImageIO=image_io)
    reader.Update()
    return itk.array_from_image(reader.GetOutput())  # a view would outlive the reader


def read_dicom_pixels(path: Path) -> np.ndarray:
    """Return the rescaled values of one DICOM file, with shape (rows, columns)."""
    itk = _import_itk()
    try:
        return _read_pixels(path, itk.GDCMImageIO.New(), itk.Image[itk.F, 3])[0]
    except RuntimeError as error:
        raise _make_read_error(path, error) from error


def _read_text_header(path: Path) -> tuple[dict[str, str], int]:
    """Return the fields of a NRRD or MetaImage header by lower-case key, and the header's size in bytes."""
    fields = {}
    with path.open("rb") as file:
        while line := file.readline(2**16).strip():
            key, *value = re.split(r"\s*(?::=|[:=])\s*", line.decode(errors="replace"), maxsplit=1)
            fields[key.lower()] = "".join(value)
            if key == "ElementDataFile":
                break
        return fields, file.tell()


def _validate_compressed_data(path: Path, offset: int, expected_byte_count: int) -> None:
    """Verify the zlib stream of a MetaImage, because ITK accepts a truncated stream without an error."""
    decompressor = zlib.decompressobj(wbits=47)  # a zlib or gzip header
    byte_count = 0
    with path.open("rb") as file:
        file.seek(offset)
        while byte_count <= expected_byte_count and not decompressor.eof and (block := file.read(2**14)):
            byte_count += len(decompressor.decompress(block))
    if not decompressor.eof or byte_count != expected_byte_count:
        raise RuntimeError("its compressed data do not match its header")


def _get_shape(name: str, image_io: Any) -> tuple[int, ...]:
    shape = [image_io.GetDimensions(axis) for axis in range(image_io.GetNumberOfDimensions())]
    if len(shape) >= 3:
        shape.append(image_io.GetNumberOfComponents())
    return validate_shape(name, shape)


def _get_mm_per_unit(name: str, header_fields: dict[str, str], key: str) -> np.ndarray:
    """Return the length in mm of the three spatial units in the NRRD field `key`, or ones if there is no such field."""
    text = header_fields.get(key, "")
    units = re.findall(r'"([^"]*)"', text) or text.split()
    kinds = header_fields.get("kinds", "").lower().split()
    if key == "units" and len(kinds) == len(units) > 3:
        units = [unit for unit, kind in zip(units, kinds, strict=True) if kind in ("domain", "space")]
    factors = []
    for unit in units[:3]:
        singular = unit.strip().lower().replace("metre", "meter").removesuffix("s")
        if singular not in MM_PER_NRRD_UNIT or unit == "s":
            raise InputError(f"{name} has the unknown length unit '{unit}' in its field '{key}'. Use mm, cm, m or um.")
        factors.append(MM_PER_NRRD_UNIT[singular])
    return np.resize(factors or [1.0], 3)


def _has_direction_matrix(header_fields: dict[str, str]) -> bool:
    """Return whether a header relates the voxel axes to the patient by direction vectors."""
    if "space directions" not in header_fields:
        return any(key in header_fields for key in ("transformmatrix", "orientation", "rotation"))
    if "space" in header_fields:
        return not header_fields["space"].lower().startswith("3d")  # 3D-right-handed names no anatomical direction
    return header_fields.get("space dimension") == "4"  # ITK writes 4D images in LPS without naming the space


def _build_geometry(name: str, shape: tuple[int, ...], image_io: Any, header_fields: dict[str, str]) -> ImageGeometry:
    affine = np.eye(4)
    for axis in range(3):
        affine[:3, axis] = np.array(image_io.GetDirection(axis))[:3] * image_io.GetSpacing(axis)
        affine[axis, 3] = image_io.GetOrigin(axis)
    if "space units" in header_fields:
        affine[:3] *= _get_mm_per_unit(name, header_fields, "space units")[:, None]
    else:
        affine[:3, :3] *= _get_mm_per_unit(name, header_fields, "units")
    if _has_direction_matrix(header_fields):
        return ImageGeometry(shape, LPS_TO_RAS @ affine)

    source_sides = header_fields.get("anatomicalorientation", "").upper()[:3]
    if len(source_sides) == 3 and set(source_sides) <= set(LPS_DIRECTION_FROM_SIDE):
        affine[:3, :3] = np.array([LPS_DIRECTION_FROM_SIDE[side] for side in source_sides]).T @ affine[:3, :3]
        return ImageGeometry(shape, LPS_TO_RAS @ affine)

    return ImageGeometry(shape, ASSUMED_AXES_TO_RAS @ affine, has_orientation=False, is_orientation_assumed=True)


def _read_voxels(path: Path, image_io: Any) -> np.ndarray:
    """Return the voxels with shape (z, y, x) or (volumes, z, y, x)."""
    itk = _import_itk()
    if image_io.GetNumberOfComponents() > 1:
        return np.moveaxis(_read_pixels(path, image_io, itk.VectorImage[itk.F, 3]), -1, 0)
    axis_count = image_io.GetNumberOfDimensions()
    is_int16 = axis_count == 3 and image_io.GetComponentTypeAsString(image_io.GetComponentType()) == "short"
    component_type = itk.SS if is_int16 else itk.F  # int16 needs half the memory
    return _read_pixels(path, image_io, itk.Image[component_type, min(axis_count, 4)])


def _copy_with_list_axis(path: Path, target: Path) -> None:
    """Copy a NRRD file with the kind of its time axis changed to "list", the only way in which ITK reads it."""
    with path.open("rb") as source, target.open("wb") as file:
        while line := source.readline(2**16).strip():
            key, _, value = line.partition(b":")
            if key.lower() == b"kinds":
                line = line.replace(b"time", b"list")
            elif key.lower() in (b"data file", b"datafile"):
                line = b"data file: " + bytes(path.absolute().parent / os.fsdecode(value.strip()))
            file.write(line + b"\n")
        file.write(b"\n")
        shutil.copyfileobj(source, file)


def read_itk(path: Path) -> Scan:
    """Read a NRRD or MetaImage file."""
    header_fields, _ = _read_text_header(path)
    if "time" not in header_fields.get("kinds", "") or "none" not in header_fields.get("space directions", ""):
        return _decode_itk(path, str(path))
    with tempfile.TemporaryDirectory() as directory:
        _copy_with_list_axis(path, Path(directory) / path.name)
        return _decode_itk(Path(directory) / path.name, str(path))


def _decode_itk(path: Path, name: str) -> Scan:
    itk = _import_itk()
    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    image_io = itk.NrrdImageIO.New() if is_nrrd else itk.MetaImageIO.New()
    try:
        image_io.SetFileName(str(path))
        image_io.ReadImageInformation()
        shape = _get_shape(name, image_io)
        pixel_type = image_io.GetPixelTypeAsString(image_io.GetPixelType())
        if pixel_type in ("rgb", "rgba", "complex"):
            raise InputError(f"{name} has {pixel_type} voxels. Convert them to real numbers.")
        header_fields, header_size = _read_text_header(path)
        geometry = _build_geometry(name, shape[:3], image_io, header_fields)
        validate_geometry(name, geometry)
        if header_fields.get("compresseddata", "").lower() == "true":
            data_file = header_fields["elementdatafile"]
            if data_file.upper() == "LOCAL":
                _validate_compressed_data(path, header_size, image_io.GetImageSizeInBytes())
            else:
                _validate_compressed_data(path.parent / data_file, 0, image_io.GetImageSizeInBytes())
        voxels = _read_voxels(path, image_io)
    except (RuntimeError, zlib.error) as error:
        raise _make_read_error(Path(name), error) from error
    segments = parse_slicer_segments(name, header_fields, shape[3])
    return Scan(name, voxels.reshape(shape[::-1]).T, geometry, segments=segments)
