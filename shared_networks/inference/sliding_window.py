"""Gaussian-blended sliding windows, with the positions and weights of MONAI's `sliding_window_inference`.

MONAI's function holds the logits of the entire volume. Here the accumulator is a ring buffer that is one window deep,
and finished slices leave it. If even that is too large, the plane is split into tiles, and a window that overlaps
several tiles is predicted for each.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import product

import torch
from monai.data.utils import compute_importance_map
from torch import Tensor

from ..metrics.overlap import Box

Predictor = Callable[[Tensor], Tensor]
WriteLogits = Callable[[Box, Tensor], None]


def compute_window_starts(length: int, window: int, overlap: float) -> list[int]:
    """Return where the windows begin along an axis. A shorter axis is centered in one, whose start is negative."""
    if length <= window:
        return [-((window - length) // 2)]
    return [*range(0, length - window, max(1, int(window * (1 - overlap)))), length - window]


def split_plane(row_count: int, column_count: int, max_pixel_count: int) -> list[tuple[slice, slice]]:
    """Split a plane into nearly square tiles of at most `max_pixel_count` pixels."""
    shape = [row_count, column_count]
    tile_counts = [1, 1]
    tile_shape = list(shape)
    while math.prod(tile_shape) > max(1, max_pixel_count):
        axis = tile_shape.index(max(tile_shape))
        tile_counts[axis] += 1
        tile_shape[axis] = math.ceil(shape[axis] / tile_counts[axis])
    rows, columns = (
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, tile_shape, strict=True)
    )
    return list(product(rows, columns))


@lru_cache(maxsize=4)
def _get_window_weights(patch_size: tuple[int, ...], device: torch.device) -> Tensor:
    return compute_importance_map(patch_size, "gaussian").to(device)


def _intersect(start: int, size: int, extent: slice) -> tuple[slice, slice]:
    """Return the overlap of a window and `extent` along one axis, relative to the window and relative to `extent`."""
    low = max(start, extent.start)
    high = min(start + size, extent.stop)
    return slice(low - start, high - start), slice(low - extent.start, high - extent.start)


class RingAccumulator:
    """The weighted sums of logits over one tile. Slice i of the volume is stored at index i modulo the depth.

    Args:
        tile: The box of the volume, with all its slices.
        weights: The blending weights of a window, on the device of the sums.
        write: Receives each finished box with its logits, which are valid only during the call.
    """

    def __init__(self, tile: Box, weights: Tensor, write: WriteLogits) -> None:
        self.tile = tile
        self.weights = weights
        self.write = write
        self.depth = min(tile[0].stop, len(weights))
        self.weight_sums = weights.new_zeros((self.depth, *(side.stop - side.start for side in tile[1:])))
        self.sums: Tensor | None = None
        self.finished_count = 0

    def _split_range(self, start: int, stop: int) -> Iterator[tuple[slice, slice]]:
        """Yield the parts of a range of slices that are contiguous in the ring, each with its indices there."""
        while start < stop:
            offset = start % self.depth
            count = min(stop - start, self.depth - offset)
            yield slice(start, start + count), slice(offset, offset + count)
            start += count

    def add_window(self, corner: Sequence[int], logits: Tensor) -> None:
        """Add `logits` (outputs, *patch size). Windows must arrive in the order of their first slice."""
        self.flush(corner[0])
        if self.sums is None:
            self.sums = self.weights.new_zeros((len(logits), *self.weight_sums.shape))
            if logits.stride(0) == 1:  # match a channels-last network
                self.sums = self.sums.view(*self.weight_sums.shape, -1).movedim(3, 0)
        logits = logits.to(self.weights.device)
        window_rows, tile_rows = _intersect(corner[1], logits.shape[2], self.tile[1])
        window_columns, tile_columns = _intersect(corner[2], logits.shape[3], self.tile[2])
        _, covered = _intersect(corner[0], logits.shape[1], self.tile[0])
        for slices, ring_slices in self._split_range(covered.start, covered.stop):
            source = (slice(slices.start - corner[0], slices.stop - corner[0]), window_rows, window_columns)
            target = (ring_slices, tile_rows, tile_columns)
            weights = self.weights[source]
            self.sums[:, *target].addcmul_(logits[:, *source], weights)
            self.weight_sums[target].add_(weights)

    def flush(self, stop: int) -> None:
        """Write the slices before `stop`, which no later window covers, and reset their sums."""
        for slices, ring_slices in self._split_range(self.finished_count, stop):
            assert self.sums is not None
            sums = self.sums[:, ring_slices]
            self.write((slices, *self.tile[1:]), sums.div_(self.weight_sums[ring_slices]))
            sums.zero_()
            self.weight_sums[ring_slices].zero_()
            self.finished_count = slices.stop


def _extract_window(volume: Tensor, corner: Sequence[int], patch_size: Sequence[int]) -> Tensor:
    """Return a window of `volume` (channels, *spatial), padded with zeros where it leaves the volume."""
    extents = [slice(0, length) for length in volume.shape[1:]]
    target, source = zip(*map(_intersect, corner, patch_size, extents), strict=True)
    window = volume[:, *source]
    if list(window.shape[1:]) == list(patch_size):
        return window
    padded = volume.new_zeros((len(volume), *patch_size))
    padded[:, *target] = window
    return padded


def stream_windows(
    volume: Tensor,
    predict: Predictor,
    write: WriteLogits,
    patch_size: Sequence[int],
    overlap: float | Sequence[float],
    batch_size: int,
    max_accumulator_voxel_count: int,
) -> None:
    """Predict `volume` (channels, slices, rows, columns), and pass the blended float32 logits to `write` box by box."""
    shape = volume.shape[1:]
    overlaps = overlap if isinstance(overlap, Sequence) else [overlap] * 3
    starts = list(map(compute_window_starts, shape, patch_size, overlaps))
    weights = _get_window_weights(tuple(patch_size), volume.device)
    max_pixel_count = max_accumulator_voxel_count // min(shape[0], patch_size[0])
    for plane_tile in split_plane(shape[1], shape[2], max_pixel_count):
        tile = (slice(0, shape[0]), *plane_tile)
        tile_starts = [
            [start for start in axis_starts if side.start - size < start < side.stop]
            for axis_starts, size, side in zip(starts, patch_size, tile, strict=True)
        ]
        corners = list(product(*tile_starts))
        accumulator = RingAccumulator(tile, weights, write)
        for first in range(0, len(corners), batch_size):
            batch_corners = corners[first : first + batch_size]
            logits = predict(torch.stack([_extract_window(volume, corner, patch_size) for corner in batch_corners]))
            for index, corner in enumerate(batch_corners):
                accumulator.add_window(corner, logits[index])
            del logits  # before the next batch is allocated
        accumulator.flush(shape[0])
