"""Separate the signal of a scan from its padding, on the scan's device."""

import numpy as np
import torch
from torch import Tensor

from ..metrics.overlap import Box

MAX_SAMPLED_VOXEL_COUNT = 2**22  # intensity statistics use between once and twice this many voxels of a large scan
MIN_PADDING_FRACTION = 0.1
NOISE_SAMPLE_COUNT = 2**14  # about how many voxels per volume are searched for faint noise
NOISE_THRESHOLDS = 0.1 * 0.5 ** np.arange(12)[::-1]  # ascending, as fractions of the typical signal
MAX_GAP_FRACTION = 0.005
MIN_SIGNAL_FRACTION = 0.02


def find_noise_threshold(volume: np.ndarray) -> float:
    """Return the magnitude below which a masked volume holds only faint noise, or 0 if it has no such background.

    The noise must fill a large part of the volume, and a gap must separate it from the signal. A scanner's own
    background has no gap, because bone, ghosts and partial volumes take every intensity up to that of tissue.
    """
    step = max(1, round((volume.size / NOISE_SAMPLE_COUNT) ** (1 / 3)))
    sample = np.abs(volume[::step, ::step, ::step], dtype=np.float32).ravel("K")
    magnitudes = np.sort(sample[sample > 0])
    if not len(magnitudes) or magnitudes[0] == magnitudes[-1]:
        return 0.0
    signal = magnitudes[np.searchsorted(magnitudes, sample.mean(dtype=np.float64)) :]
    if len(signal) < MIN_SIGNAL_FRACTION * len(sample) or signal[len(signal) // 4] == signal[len(signal) // 2]:
        return 0.0  # outliers or a large fill value, beside which the tissue itself would look like noise
    thresholds = NOISE_THRESHOLDS * signal[len(signal) // 2]
    noise_counts = np.searchsorted(magnitudes, thresholds / 4, "right")
    gap_counts = np.searchsorted(magnitudes, thresholds, "right") - noise_counts
    has_gap = gap_counts <= MAX_GAP_FRACTION * np.minimum(noise_counts, len(signal))
    valid_indices = np.flatnonzero(has_gap & (noise_counts > MIN_PADDING_FRACTION * len(sample)))
    if not len(valid_indices):
        return 0.0
    if magnitudes[0] == magnitudes[noise_counts[valid_indices[0]] - 1] and sample.all():
        return 0.0  # a constant fill value, which `find_padding_values` recognizes
    return float(thresholds[valid_indices[0]])


def remove_background_noise(voxels: np.ndarray) -> np.ndarray:
    """Return a copy of `voxels` (x, y, z, volumes) with faint background noise set to 0, or `voxels` if it has none."""
    thresholds = [find_noise_threshold(volume) for volume in np.moveaxis(voxels, 3, 0)]
    if not any(thresholds):
        return voxels
    cleaned = voxels.copy("K")
    for volume, threshold in zip(np.moveaxis(cleaned, 3, 0), thresholds, strict=True):
        volume[(volume >= -threshold) & (volume <= threshold)] = 0
    return cleaned


def _is_frequent(volume: Tensor, value: float) -> bool:
    return int(torch.count_nonzero(volume == value)) > MIN_PADDING_FRACTION * volume.numel()


def find_padding_values(image: Tensor, minima: Tensor | None = None) -> list[set[float]]:
    """Return each channel's values that mean "no signal" in MRI: 0, and the corners' fill value or else the minimum.

    Args:
        image: Shape (channels, slices, rows, columns).
        minima: The minimum of each channel, if it is already computed.
    """
    minima = image.amin((1, 2, 3)) if minima is None else minima
    corners = image[:, *(slice(None, None, max(1, length - 1)) for length in image.shape[1:])].flatten(1)
    statistics = torch.stack([minima, corners.amin(1), corners.amax(1)], 1).tolist()
    padding_values = []
    for volume, (minimum, fill, corner_maximum) in zip(image, statistics, strict=True):
        values = {0, minimum}
        is_candidate = fill == corner_maximum and fill not in values
        if is_candidate and (fill == volume.max() or _is_frequent(volume, fill)):
            values = {0, fill, minimum} if _is_frequent(volume, minimum) else {0, fill}
        padding_values.append(values)
    return padding_values


def compute_signal_mask(volume: Tensor, padding_values: set[float]) -> Tensor:
    """Return where `volume` has none of `padding_values`, which include 0."""
    mask = torch.from_numpy(volume.numpy() != 0) if volume.is_cpu else volume != 0  # NumPy compares faster
    for value in padding_values - {0}:
        mask &= volume != value
    return mask


def sort_signal(volume: Tensor, mask: Tensor, use_numpy: bool = True) -> Tensor:
    """Return the sorted values of `volume` under `mask`, subsampled if there are many.

    Args:
        use_numpy: Whether to use NumPy for a tensor on the host, where it selects and sorts many times faster.
    """
    if use_numpy and volume.is_cpu:
        array = volume.numpy()[mask.numpy()]
        return torch.from_numpy(np.sort(array[:: max(1, len(array) // MAX_SAMPLED_VOXEL_COUNT)]))
    values = volume.flatten()[mask.flatten()]
    return values[:: max(1, len(values) // MAX_SAMPLED_VOXEL_COUNT)].sort().values


def _find_extent(flags: np.ndarray) -> slice:
    indices = np.flatnonzero(flags)
    return slice(int(indices[0]), int(indices[-1]) + 1)


def find_foreground_box(image: Tensor, threshold: float | None = None) -> Box | None:
    """Return the bounding box of the intensities above `threshold`, or else of the signal; None if it is empty.

    Args:
        image: Shape (channels, slices, rows, columns).
    """
    thresholds: Tensor | float
    if threshold is not None:
        thresholds = float(threshold)
    else:
        minima = image.amin((1, 2, 3))
        padding_values = find_padding_values(image, minima)
        if [max(values) for values in padding_values] == minima.tolist():  # the signal is all above the minimum
            thresholds = minima.view(-1, 1, 1)
        else:
            image = torch.stack(list(map(compute_signal_mask, image, padding_values))).view(torch.uint8)
            thresholds = 0.0
    plane = (image.amax(1) > thresholds).any(0).cpu().numpy()  # (rows, columns)
    if not plane.any():
        return None
    rows = _find_extent(np.asarray(plane.any(1)))
    slice_maxima = image[:, :, rows].flatten(2).amax(2, keepdim=True)  # (channels, slices, 1)
    slices = _find_extent((slice_maxima > thresholds).any(0).cpu().numpy())
    return slices, rows, _find_extent(np.asarray(plane.any(0)))
