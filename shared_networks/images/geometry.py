"""The `Scan` and `ImageGeometry` types, their limits, and reorientation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.orientations import apply_orientation, inv_ornt_aff

from ..errors import InputError
from .segments import Segment

MAX_VOXEL_COUNT = 2**30
MAX_AXIS_LENGTH = 8192
MIN_SPACING_MM = 0.01
MAX_SPACING_MM = 50.0
MAX_EXTENT_MM = 12_000.0
LARGE_VOXEL_COUNT = 2**27  # from this size on, only a subsampled copy of a scan outlives preprocessing
PREVIEW_STRIDE = 3
MAX_PREVIEW_VOLUME_COUNT = 4
SLAB_VOXEL_COUNT = 2**21
GRID_TOLERANCE = 0.1  # in voxels
MAX_REMOVED_SHEAR = 0.01
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
ASSUMED_AXES_TO_RAS = np.diag([-1.0, 1.0, 1.0, 1.0])  # a file without orientation is LAS, as in Analyze
RAS_TO_SPL = np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]])


@dataclass(frozen=True)
class ImageGeometry:
    """The voxel grid of an image and its position in space.

    Attributes:
        shape: The number of voxels along (x, y, z).
        affine: Maps voxel indices to RAS coordinates in mm. Shape (4, 4).
        header: Only the geometry fields of a NIfTI source, which are written back unchanged.
        has_orientation: False if the file gives its spacing but no true position.
        unit: "mm", or "voxels" if the file has no spacing and the affine is nominal.
        is_orientation_assumed: True only if a NIfTI, NRRD or MetaImage header states no orientation. The affine then
            takes the file's coordinates to run towards left, anterior and superior.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    header: nib.Nifti1Header | None = None
    has_orientation: bool = True
    unit: str = "mm"
    is_orientation_assumed: bool = False

    @property
    def spacing(self) -> np.ndarray:
        """The voxel size along (x, y, z), in mm."""
        return voxel_sizes(self.affine)

    def __str__(self) -> str:
        origin = ", ".join(f"{value:.2f}" for value in self.affine[:3, 3])
        axis_codes = "".join(map(str, nib.aff2axcodes(self.affine)))
        return f"{format_shape(self.shape)} voxels of {format_shape(self.spacing)} mm, {axis_codes} from ({origin})"


@dataclass(frozen=True)
class Scan:
    """An image with its geometry.

    Attributes:
        name: What error messages call the image, usually its path.
        voxels: Shape (x, y, z, volumes), where the volumes are channels or time frames.
        geometry: The grid of the full-resolution image.
        quantization_step: The difference between consecutive values if the file holds scaled integers, otherwise 0.
        stride: Above 1 if `subsample_for_preview` has subsampled the voxels.
        segments: The names that a label file gives its values.
    """

    name: str
    voxels: np.ndarray
    geometry: ImageGeometry
    quantization_step: float = 0.0
    stride: int = 1
    segments: tuple[Segment, ...] = ()

    @property
    def is_large(self) -> bool:
        """Whether the scan was subsampled because two of its size should not be in memory at once."""
        return self.stride > 1


def subsample_for_preview(scan: Scan) -> Scan:
    """Reduce a large scan to its geometry and enough voxels for an overlay. Smaller scans are returned unchanged."""
    if scan.voxels.size < LARGE_VOXEL_COUNT:
        return scan
    voxels = scan.voxels[::PREVIEW_STRIDE, ::PREVIEW_STRIDE, ::PREVIEW_STRIDE, :MAX_PREVIEW_VOLUME_COUNT]
    return Scan(scan.name, voxels.copy("F"), scan.geometry, stride=PREVIEW_STRIDE)


def split_into_slabs(voxels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield views (slices, y, x) that cover an array (x, y, z, ...) in NIfTI's storage order.

    Each has about `SLAB_VOXEL_COUNT` voxels, which bounds the temporary memory of an operation on it.
    """
    slice_count = max(1, SLAB_VOXEL_COUNT // math.prod(voxels.shape[:2]))
    for volume_index in np.ndindex(voxels.T.shape[:-3]):
        volume = voxels.T[volume_index]
        for start in range(0, len(volume), slice_count):
            yield volume[start : start + slice_count]


def format_shape(values: Sequence[float] | np.ndarray) -> str:
    """Format a shape or spacing as "240 x 240 x 155"."""
    return " x ".join(f"{value:.5g}" for value in values)


def validate_shape(name: str, shape: Sequence[int]) -> tuple[int, ...]:
    """Check a declared shape before memory is allocated for it, and return it as (x, y, z, volumes)."""
    extra_lengths = [length for length in shape[3:] if length != 1]
    if len(shape) < 3 or len(extra_lengths) > 1 or min(shape) < 1:
        raise InputError(
            f"{name} has the shape {format_shape(shape)}. A scan needs three axes, and at most one more for "
            "channels or frames."
        )
    if math.prod(shape) > MAX_VOXEL_COUNT or max(shape) > MAX_AXIS_LENGTH:
        raise InputError(
            f"{name} declares {format_shape(shape)} voxels, over the limit of {MAX_VOXEL_COUNT:,} in all or "
            f"{MAX_AXIS_LENGTH} along an axis. Crop or split it."
        )
    return (*shape[:3], math.prod(extra_lengths))


def validate_geometry(name: str, geometry: ImageGeometry) -> None:
    """Raise InputError if the affine is degenerate or the spacing is implausible."""
    spacing = geometry.spacing
    if (
        not np.isfinite(geometry.affine).all()
        or not spacing.all()
        or abs(np.linalg.det(geometry.affine[:3, :3] / spacing)) < 0.1
    ):
        raise InputError(f"{name} has an invalid affine, with non-finite values or degenerate axes. Export it again.")
    extent = spacing * geometry.shape
    if spacing.min() < MIN_SPACING_MM or spacing.max() > MAX_SPACING_MM or extent.max() > MAX_EXTENT_MM:
        raise InputError(
            f"{name} has {format_shape(geometry.shape)} voxels of {format_shape(spacing)} mm. The limits are a "
            f"spacing of {MIN_SPACING_MM} to {MAX_SPACING_MM} mm and an extent of {MAX_EXTENT_MM:.0f} mm; "
            "correct the header's spacing or unit."
        )


def _find_acquisition_axis(geometry: ImageGeometry, axes: Sequence[int]) -> int:
    """Return the axis with the thickest voxels, or the shortest if none stands out. Ties go to the first in `axes`."""
    spacing = np.round(geometry.spacing, 3)
    if spacing.max() > 1.2 * np.median(spacing):
        return max(axes, key=lambda axis: spacing[axis])
    extent = np.round(geometry.spacing * geometry.shape, 1)
    return min(axes, key=lambda axis: extent[axis])


def compute_standard_orientation(geometry: ImageGeometry, plane: str) -> np.ndarray:
    """Return the nibabel orientation, shape (3, 2), that makes the axes (slice, row, column) for any storage order.

    Args:
        geometry: The geometry as stored.
        plane: With "axial" the axes run towards superior, posterior and left. With "acquired" the acquisition's
            slice axis comes first, and the other two keep that order.
    """
    directions = np.round(geometry.affine[:3, :3] / geometry.spacing, 4)
    signs = np.array([np.sign(column[np.flatnonzero(column)[0]]) for column in directions.T])
    cosines = RAS_TO_SPL @ directions
    # Sorting by direction breaks ties at 45 degrees independently of the storage order.
    candidates = sorted(range(3), key=lambda axis: tuple(directions[:, axis] * signs[axis]))
    order = list(max(permutations(candidates), key=lambda axes: round(np.abs(cosines[[0, 1, 2], axes]).sum(), 3)))
    flips = {axis: np.sign(cosines[index, axis]) or signs[axis] for index, axis in enumerate(order)}
    if plane == "acquired":
        slice_axis = _find_acquisition_axis(geometry, order)
        order.remove(slice_axis)
        order.insert(0, slice_axis)
    return np.array([[order.index(axis), flips[axis]] for axis in range(3)])


def reorient_scan(scan: Scan, orientation: np.ndarray) -> Scan:
    """Return a view of the scan with its axes permuted and flipped by a nibabel orientation."""
    voxels = apply_orientation(scan.voxels, orientation)
    affine = scan.geometry.affine @ inv_ornt_aff(orientation, scan.geometry.shape)
    return Scan(scan.name, voxels, replace(scan.geometry, shape=voxels.shape[:3], affine=affine, header=None))


def compute_voxel_ml(affine: np.ndarray) -> float:
    """Return the volume of one voxel in ml."""
    return float(abs(np.linalg.det(affine[:3, :3]))) / 1000


def _compute_corner_offset(geometry: ImageGeometry, reference: ImageGeometry) -> float:
    """Return the largest offset, in voxels along one axis, between the corners of two grids of one shape."""
    bounds = [(-0.5, length - 0.5) for length in reference.shape]
    corners = np.array([[*corner, 1] for corner in product(*bounds)]).T
    mapped_corners = np.linalg.inv(reference.affine) @ geometry.affine @ corners
    return float(np.abs(mapped_corners - corners).max())


def _compute_shear(geometry: ImageGeometry) -> float:
    """Return the largest cosine between two voxel axes."""
    directions = geometry.affine[:3, :3] / geometry.spacing
    return float(np.abs(directions.T @ directions - np.eye(3)).max())


def _is_same_grid(geometry: ImageGeometry, reference: ImageGeometry) -> bool:
    """Return whether two grids coincide, or differ only in that a tool such as ITK removed a slight shear from one."""
    if geometry.shape != reference.shape:
        return False
    if _compute_corner_offset(geometry, reference) < GRID_TOLERANCE:
        return True
    removed_shear = abs(_compute_shear(geometry) - _compute_shear(reference))
    direction_changes = (geometry.affine - reference.affine)[:3, :3] / reference.spacing
    origin_offset = (np.linalg.inv(reference.affine) @ geometry.affine)[:3, 3]
    return bool(
        removed_shear < MAX_REMOVED_SHEAR
        and np.abs(direction_changes).max() < 1.5 * removed_shear
        and np.abs(origin_offset).max() < GRID_TOLERANCE
    )


def _pad_to_reference(scan: Scan, reference: ImageGeometry) -> np.ndarray | None:
    """Return the voxels padded with zeros to `reference`, or None unless they are a crop of its grid."""
    start = np.rint((np.linalg.inv(reference.affine) @ scan.geometry.affine)[:3, 3]).astype(int)
    remainder = np.subtract(reference.shape, scan.geometry.shape) - start
    padded_affine = scan.geometry.affine @ from_matvec(np.eye(3), -start)
    if min(*start, *remainder) < 0 or not _is_same_grid(ImageGeometry(reference.shape, padded_affine), reference):
        return None
    return np.pad(scan.voxels, [*zip(start, remainder, strict=True), (0, 0)])


def _matches_without_orientation(geometry: ImageGeometry, reference: ImageGeometry) -> bool:
    """Return whether two grids, at least one of which has no true position, agree in all that can be compared."""
    if geometry.shape != reference.shape or (geometry.has_orientation and reference.has_orientation):
        return False
    has_same_spacing = geometry.unit != reference.unit or np.allclose(geometry.spacing, reference.spacing, rtol=1e-3)
    if not geometry.has_orientation and not reference.has_orientation:
        return has_same_spacing and np.allclose(geometry.affine[:3, :3], reference.affine[:3, :3], rtol=1e-3)
    if has_same_spacing:
        return True
    if geometry.header is None or reference.header is None:
        return False
    # Some tools copy a placeholder sform and drop pixdim.
    return np.allclose(geometry.header.get_best_affine(), reference.header.get_best_affine(), atol=1e-3)


def align_to_reference(scan: Scan, reference: Scan) -> np.ndarray:
    """Return the scan's voxels in the reference's axis order. Raise InputError if their grids differ."""
    orientation = nib.io_orientation(np.linalg.inv(reference.geometry.affine) @ scan.geometry.affine)
    reoriented = reorient_scan(scan, orientation)
    if _is_same_grid(reoriented.geometry, reference.geometry):
        return reoriented.voxels
    if _matches_without_orientation(scan.geometry, reference.geometry):
        return scan.voxels
    if scan.segments and (padded_voxels := _pad_to_reference(reoriented, reference.geometry)) is not None:
        return padded_voxels  # 3D Slicer crops a segmentation to its bounding box
    difference = ""
    if reoriented.geometry.shape == reference.geometry.shape:
        offset = _compute_corner_offset(reoriented.geometry, reference.geometry)
        difference = f" Their corners are up to {offset:.2g} voxels apart."
    raise InputError(
        f"{scan.name} has {scan.geometry}, but {reference.name} has {reference.geometry}.{difference} "
        "Resample them onto one grid."
    )
