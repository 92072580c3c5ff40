"""The input of a 2D network: a slice alone, or with its two neighbors as additional channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from nibabel.affines import voxel_sizes


def count_input_slices(context: int) -> int:
    """Return how many slices the network takes for each slice that it segments."""
    return 3 if context else 1


def compute_neighbor_offset(context: int, spacing: Sequence[float] | None, affine: Any) -> float:
    """Return how many slices of a volume span the distance of `context` slices at `spacing` (mm), and at least 1.

    The result is rounded to two decimals, so that rounding errors in a header cannot change the offset.
    """
    if not (context and spacing) or affine is None:
        return context
    slice_spacing = float(voxel_sizes(np.asarray(affine))[0])
    return max(1.0, round(context * spacing[0] / slice_spacing, 2))


def get_neighbor_indices(slices: np.ndarray | int, offset: int, slice_count: int) -> np.ndarray:
    """Return the indices (3, ...) at `-offset`, 0 and `offset` from `slices`, clipped to the volume."""
    return np.add.outer([-offset, 0, offset], slices).clip(0, slice_count - 1)
