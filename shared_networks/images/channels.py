"""Read the per-channel files of a case into one array."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..errors import InputError
from ..runtime.threads import get_cpu_count, prefetch_map
from .geometry import Scan, align_to_reference, format_shape
from .reader import Source, read_scan


class _ChannelBuffer:
    """One allocation with a row per channel, so that files of one size and data type need no concatenation."""

    def __init__(self, channel_count: int) -> None:
        self._channel_count = channel_count
        self._rows: np.ndarray | None = None
        self._lock = threading.Lock()

    def allocate(self, channel_index: int, voxel_count: int, dtype: np.dtype) -> np.ndarray:
        """Return the channel's row, or a separate array if the first caller asked for another size or data type."""
        with self._lock:
            if self._rows is None:
                self._rows = np.empty((self._channel_count, voxel_count), dtype)
        if self._rows.shape[1] == voxel_count and self._rows.dtype == dtype:
            return self._rows[channel_index]
        return np.empty(voxel_count, dtype)

    def stack(self, channels: Sequence[np.ndarray]) -> np.ndarray:
        """Join arrays (x, y, z, 1) into (x, y, z, channels), without a copy if each is an unflipped view of its row."""
        if self._rows is not None and all(
            channel.flags.f_contiguous and np.may_share_memory(channel, row)
            for channel, row in zip(channels, self._rows, strict=True)
        ):
            return self._rows.reshape(len(channels), *channels[0].shape[2::-1]).T
        return np.concatenate([channel.T for channel in channels]).T


def read_channels(sources: Sequence[Source], is_ct: bool, series: str | None) -> tuple[Scan, list[str]]:
    """Read one source per channel, in parallel.

    Returns:
        A scan with voxels (x, y, z, channels) on the geometry of the first source, and the name of each source.
    """
    buffer = _ChannelBuffer(len(sources))

    def read_channel(index: int) -> Scan:
        return read_scan(sources[index], "image", is_ct, series, partial(buffer.allocate, index))

    scans = list(prefetch_map(read_channel, range(len(sources)), min(get_cpu_count(), len(sources))))
    for scan in scans:
        if scan.voxels.shape[3] > 1:
            raise InputError(f"{scan.name} has the shape {format_shape(scan.voxels.shape)}, but should be one channel.")
    voxels = buffer.stack([align_to_reference(scan, scans[0]) for scan in scans])
    return replace(scans[0], voxels=voxels), [scan.name for scan in scans]
