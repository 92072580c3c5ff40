"""Read TransUNet's .npz slices and .h5 volumes, which have the keys "image" and "label" and no geometry."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError
from .geometry import LPS_TO_RAS, ImageGeometry, Scan, validate_shape

MAX_SLICE_BYTE_COUNT = 2**28
CT_WINDOW_HU = (-125.0, 275.0)  # TransUNet scales this range to [0, 1]
NOMINAL_CT_EXTENT_MM = 384
NOMINAL_CT_SLICE_SPACING_MM = 3.0
NOMINAL_MRI_SPACING_MM = (1.5625, 1.5625, 10.0)


def _read_npz_slices(paths: Sequence[Path], key: str) -> np.ndarray:
    slices: list[np.ndarray] = []
    for path in paths:
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.getinfo(f"{key}.npy").file_size > MAX_SLICE_BYTE_COUNT:
                    raise ValueError("it is too large for one slice")
                slices.append(np.lib.format.read_array(archive.open(f"{key}.npy"), allow_pickle=False))
            if slices[-1].ndim != 2 or slices[-1].shape != slices[0].shape:
                raise ValueError(f"its shape is {slices[-1].shape}, and the first slice's is {slices[0].shape}")
        except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} has no usable '{key}' slice: {error}. Download it again.") from error
        validate_shape(str(path), (*slices[0].shape, len(paths)))
    return np.stack(slices)


def _read_h5_volume(path: Path, key: str) -> np.ndarray:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            if len(file[key].shape) != 3:
                raise KeyError(f"its shape is {file[key].shape}")
            validate_shape(str(path), file[key].shape)
            return file[key][()]
    except (KeyError, OSError, AttributeError) as error:
        raise InputError(f"{path} has no usable '{key}' volume: {error}. Download it again.") from error


def read_arrays(paths: Sequence[Path], key: str, is_ct: bool) -> Scan:
    """Read one .h5 volume or the .npz slices of one volume, and give it a nominal geometry.

    CT (Synapse) is stored as (z, x, y) and is converted back to Hounsfield units. MRI (ACDC) is stored as (z, y, x).
    """
    name = str(paths[0])
    volume = _read_npz_slices(paths, key) if paths[0].suffix.lower() == ".npz" else _read_h5_volume(paths[0], key)
    if volume.dtype.kind not in "iuf":
        raise InputError(f"{name} has {volume.dtype} values under '{key}'. Convert them to real numbers.")
    if is_ct:
        if key == "image" and volume.min() >= 0 and volume.max() <= 1:
            window_min, window_max = CT_WINDOW_HU
            volume = volume.astype(np.float32, copy=False) * (window_max - window_min) + window_min
        voxels = volume.transpose(1, 2, 0)
        pixel_spacing = NOMINAL_CT_EXTENT_MM / voxels.shape[0]
        spacing = (pixel_spacing, pixel_spacing, NOMINAL_CT_SLICE_SPACING_MM)
    else:
        voxels = volume.T
        spacing = NOMINAL_MRI_SPACING_MM
    geometry = ImageGeometry(voxels.shape, LPS_TO_RAS @ np.diag([*spacing, 1]), has_orientation=False, unit="voxels")
    return Scan(name, voxels[..., None], geometry)
