"""Binary masks of structures, their bounding boxes, voxel counts and overlap."""

import math
from collections.abc import Sequence

import numpy as np

Box = tuple[slice, ...]

CHUNK_VOXEL_COUNT = 2**22


def find_bounding_box(mask: np.ndarray) -> Box:
    """Return the smallest box that contains every positive voxel, or `slice(0, 0)` per axis if there is none."""
    box = [slice(None)] * mask.ndim
    # The axis with the largest stride is the cheapest to search, and its bounds shrink the remaining searches.
    axes_by_stride = np.argsort(np.abs(mask.strides))[::-1]
    for axis in axes_by_stride:
        other_axes = tuple(other for other in range(mask.ndim) if other != axis)
        indices = np.flatnonzero(mask[*box].max(axis=other_axes, initial=0))
        if len(indices) == 0:
            return (slice(0, 0),) * mask.ndim
        box[axis] = slice(int(indices[0]), int(indices[-1]) + 1)
    return tuple(box)


def find_joint_bounding_box(*masks: np.ndarray) -> Box:
    """Return the smallest box that contains every positive voxel of all `masks`, which have the same shape."""
    boxes = [find_bounding_box(mask) for mask in masks]
    non_empty_boxes = [box for box in boxes if box[0].stop > 0]
    if not non_empty_boxes:
        return boxes[0]
    return tuple(
        slice(min(extent.start for extent in extents), max(extent.stop for extent in extents))
        for extents in zip(*non_empty_boxes, strict=True)
    )


def get_structure_mask(classes: np.ndarray, class_indices: Sequence[int]) -> np.ndarray:
    """Return the boolean mask of the voxels of `classes` whose value is in `class_indices`."""
    mask = classes == class_indices[0]
    for class_index in class_indices[1:]:
        mask |= classes == class_index
    return mask


def count_foreground_voxels(classes: np.ndarray, class_count: int) -> np.ndarray:
    """Count the voxels of each foreground class.

    Args:
        classes: Class indices of shape (X, Y, Z), each below `class_count`.
        class_count: Number of classes, including the background.

    Returns:
        Counts of shape (class_count,). The entry of the background is 0.
    """
    cropped = classes[find_bounding_box(classes)]
    if not classes.flags.c_contiguous:
        cropped = cropped.T  # NIfTI volumes are in Fortran order, and boolean indexing iterates in C order.
    # np.bincount converts its input to int64, so a large volume is counted in chunks.
    chunk_count = max(1, math.ceil(cropped.size / CHUNK_VOXEL_COUNT))
    counts = np.zeros(class_count, np.int64)
    for chunk in np.array_split(cropped, chunk_count):
        counts += np.bincount(chunk[chunk > 0], minlength=class_count)
    return counts


def compute_dice(first_mask: np.ndarray, second_mask: np.ndarray) -> float:
    """Return the Dice coefficient of two boolean masks, or NaN if both are empty."""
    total_count = np.count_nonzero(first_mask) + np.count_nonzero(second_mask)
    if total_count == 0:
        return math.nan
    return float(2 * np.count_nonzero(first_mask & second_mask) / total_count)
