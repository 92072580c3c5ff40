"""Distances between the surfaces of two non-empty masks.

The results equal those of MedPy and of DeepMind's surface-distance. Those libraries and MONAI compute a distance
transform of the bounding box. Here a k-d tree is queried only for the surface points that the masks do not share.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

Spacing = tuple[float, ...]

MAX_DILATION_OFFSET_COUNT = 125  # Above this number of shifts, a k-d tree is faster than a dilation.


class SurfaceElements(NamedTuple):
    """The marching-cubes surface of a mask.

    Attributes:
        mask: Boolean mask of the voxel corners that the surface passes through.
        areas: The area at each of those corners, in C order.
    """

    mask: np.ndarray
    areas: np.ndarray


def _find_border_voxels(padded_mask: np.ndarray) -> np.ndarray:
    """Return the foreground voxels that have a background face neighbor. The result has no padding."""
    is_interior = padded_mask[2:, 1:-1, 1:-1] & padded_mask[:-2, 1:-1, 1:-1]
    is_interior &= padded_mask[1:-1, 2:, 1:-1] & padded_mask[1:-1, :-2, 1:-1]
    is_interior &= padded_mask[1:-1, 1:-1, 2:] & padded_mask[1:-1, 1:-1, :-2]
    return padded_mask[1:-1, 1:-1, 1:-1] & ~is_interior


def _compute_neighbor_codes(padded_mask: np.ndarray) -> np.ndarray:
    """Return a uint8 code per voxel corner, with one bit for each of the eight adjacent voxels."""
    codes = padded_mask.view(np.uint8)
    codes = codes[:, :, :-1] * np.uint8(2) | codes[:, :, 1:]
    codes = codes[:, :-1] * np.uint8(4) | codes[:, 1:]
    return codes[:-1] * np.uint8(16) | codes[1:]


@lru_cache(maxsize=64)
def _get_area_table(spacing: Spacing) -> np.ndarray:
    """Return the surface area of each of the 256 neighbor codes."""
    from surface_distance.lookup_tables import create_table_neighbour_code_to_surface_area

    return create_table_neighbour_code_to_surface_area(spacing)


def _find_surface_elements(padded_mask: np.ndarray, spacing: Spacing) -> SurfaceElements:
    codes = _compute_neighbor_codes(padded_mask)
    is_surface = (codes != 0) & (codes != 255)
    return SurfaceElements(is_surface, _get_area_table(spacing)[codes[is_surface]])


def _get_coordinates(mask: np.ndarray, spacing: Spacing) -> np.ndarray:
    """Return the physical coordinates of the foreground voxels, of shape (N, 3), in C order."""
    return np.stack(np.unravel_index(np.flatnonzero(mask), mask.shape), axis=1) * spacing


def _compute_nearest_distances(
    source: np.ndarray, target: np.ndarray, spacing: Spacing, max_distance: float = np.inf
) -> np.ndarray:
    """Return the distance from each voxel of `source`, in C order, to `target`. It is inf beyond `max_distance`."""
    is_outside_target = ~target[source]
    distances = np.zeros(len(is_outside_target))
    if is_outside_target.any():
        tree = KDTree(_get_coordinates(target, spacing), leafsize=32, balanced_tree=False, compact_nodes=False)
        points = _get_coordinates(source & ~target, spacing)
        distances[is_outside_target] = tree.query(points, distance_upper_bound=max_distance + 1e-6)[0]
    return distances


def _is_within_distance(source: np.ndarray, target: np.ndarray, spacing: Spacing, max_distance: float) -> np.ndarray:
    """Return whether each voxel of `source`, in C order, is at most `max_distance` from `target`."""
    radii = np.array([int(max_distance / step) for step in spacing])
    kernel_shape = 2 * radii + 1
    if kernel_shape.prod() > MAX_DILATION_OFFSET_COUNT:
        return _compute_nearest_distances(source, target, spacing, max_distance) <= max_distance

    padded = np.pad(target, [(radius, radius) for radius in radii])
    dilated = np.zeros_like(target)
    for offset in np.ndindex(*kernel_shape):
        if np.linalg.norm((offset - radii) * spacing) <= max_distance:
            window = [slice(start, start + length) for start, length in zip(offset, target.shape, strict=True)]
            dilated |= padded[*window]
    return dilated[source]


class SurfaceDistances:
    """Surface metrics of a pair of masks. Intermediate results are shared between the metrics.

    Args:
        ground_truth: Non-empty boolean mask of shape (X, Y, Z).
        prediction: Non-empty boolean mask of the same shape.
        spacing: Voxel size per axis. All distances are in its unit.
    """

    def __init__(self, ground_truth: np.ndarray, prediction: np.ndarray, spacing: Spacing) -> None:
        self.padded_masks = [np.ascontiguousarray(np.pad(mask, 1)) for mask in (ground_truth, prediction)]
        self.spacing = spacing

    @cached_property
    def _border_distances(self) -> np.ndarray:
        """The distance from each border voxel of either mask to the border of the other."""
        first, second = (_find_border_voxels(mask) for mask in self.padded_masks)
        forward = _compute_nearest_distances(first, second, self.spacing)
        backward = _compute_nearest_distances(second, first, self.spacing)
        return np.concatenate([forward, backward])

    @cached_property
    def _directed_surface_pairs(self) -> list[tuple[SurfaceElements, SurfaceElements]]:
        """The (source, target) surfaces in both directions."""
        first, second = (_find_surface_elements(mask, self.spacing) for mask in self.padded_masks)
        return [(first, second), (second, first)]

    def compute_hausdorff(self) -> float:
        """Return the largest distance between the border voxels of the masks."""
        return float(self._border_distances.max())

    def compute_pooled_hd95(self) -> float:
        """Return the 95th percentile of the border distances of both directions together, as in MedPy."""
        return float(np.percentile(self._border_distances, 95))

    def compute_area_weighted_hd95(self) -> float:
        """Return the larger of the two distances that cover 95% of a surface's area, as in surface-distance."""
        directed_distances = []
        for source, target in self._directed_surface_pairs:
            distances = _compute_nearest_distances(source.mask, target.mask, self.spacing)
            order = np.lexsort((source.areas, distances))
            sorted_areas = source.areas[order]
            cumulative_fraction = np.cumsum(sorted_areas) / sorted_areas.sum()
            index = min(int(np.searchsorted(cumulative_fraction, 0.95)), len(order) - 1)
            directed_distances.append(float(distances[order[index]]))
        return max(directed_distances)

    def compute_surface_dice(self, tolerance: float) -> float:
        """Return the fraction of the area of both surfaces that is within `tolerance` of the other surface."""
        matched_area = 0.0
        total_area = 0.0
        for source, target in self._directed_surface_pairs:
            is_matched = _is_within_distance(source.mask, target.mask, self.spacing, tolerance + 1e-9)
            matched_area += source.areas[is_matched].sum()
            total_area += source.areas.sum()
        return float(matched_area / total_area)
