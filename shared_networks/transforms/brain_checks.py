"""Detect a skull or unregistered sequences in a brain MRI, from a subsample of about `SAMPLE_SPACING_MM` on the host.

A sample holds normalized intensities of shape (channels, slices, rows, columns), with a background of 0.
"""

from itertools import combinations, combinations_with_replacement

import numpy as np
from scipy import fft, ndimage, stats

SAMPLE_SPACING_MM = 3.0
MAX_BRAIN_ML = 2100.0
MAX_SURFACE_DIP = 0.5  # in standard deviations of the intensity
PROFILE_LENGTH = 8  # samples from the surface inwards, which reach through scalp and skull
MIN_SAMPLE_COUNT = 5000  # about 300 ml of tissue; the alignment of smaller volumes is not judged
SUSPECT_AGREEMENT = 1.5
MAX_SHIFT = 10  # in samples
MIN_SHIFTED_CORRELATION = 0.05
MIN_SHIFT_GAIN = 1.4


def _compute_surface_dip(t1: np.ndarray) -> float:
    """Return the depth of the deepest valley in the mean intensity from the left and right surface inwards.

    In a stripped brain T1 rises from fluid over cortex to white matter. In a head, dark bone follows the bright scalp.
    """
    rows = t1.reshape(-1, t1.shape[2])
    rows = rows[np.count_nonzero(rows, axis=1) > max(2 * PROFILE_LENGTH, t1.shape[2] // 2)]
    if not len(rows):
        return 0.0
    rows = np.concatenate([rows, rows[:, ::-1]])
    indices = (rows != 0).argmax(1)[:, None] + np.arange(PROFILE_LENGTH)
    profiles = np.take_along_axis(rows, indices, 1)
    profile = np.where(profiles == 0, profiles.min(), profiles).mean(0)
    outer_maxima = np.maximum.accumulate(profile)
    inner_maxima = np.maximum.accumulate(profile[::-1])[::-1]
    return float((np.minimum(outer_maxima, inner_maxima) - profile).max())


def has_skull(sample: np.ndarray, voxel_ml: float) -> bool:
    """Return whether the signal is larger than any brain, or has the layers of a head. Channel 0 is T1."""
    signal_ml = int(np.count_nonzero(sample.any(0))) * voxel_ml
    return signal_ml > MAX_BRAIN_ML or _compute_surface_dip(sample[0]) > MAX_SURFACE_DIP


def compute_vessel_skewness(volume: np.ndarray) -> float:
    """Return the skewness of the second difference along the rows, which thin bright vessels raise."""
    is_interior = (volume[..., :-2] != 0) & (volume[..., 1:-1] != 0) & (volume[..., 2:] != 0)
    differences = -np.diff(volume, 2)[is_interior]
    return float(stats.skew(differences)) if differences.any() else 0.0


def _normalize_gradients(gradients: np.ndarray) -> np.ndarray:
    """Scale gradients (..., 3, voxels) to nearly unit length at edges. Those of noise stay short."""
    squared_norms = np.square(gradients).sum(-2, keepdims=True)
    return gradients / np.sqrt(squared_norms + 0.25 * squared_norms.mean(-1, keepdims=True) + 1e-12)


def _compute_edge_agreement(sample: np.ndarray) -> np.ndarray | None:
    """Return (channels, channels): the mean squared cosine between the gradients, relative to that by chance.

    Only voxels inside all channels count, so a common brain mask hides nothing, and a sequence that covers less of the
    brain does no harm. The result is None if there are too few of them.
    """
    channel_count, _, row_count, column_count = sample.shape
    voxels = sample.reshape(channel_count, -1)
    is_tissue = np.asarray(voxels.all(0))
    offsets = np.array([[row_count * column_count], [column_count], [1]])
    centers = np.flatnonzero(is_tissue[offsets[0, 0] : -offsets[0, 0]])[::2] + offsets[0, 0]
    centers = centers[(is_tissue[centers + offsets] & is_tissue[centers - offsets]).all(0)]
    if len(centers) < MIN_SAMPLE_COUNT:
        return None
    gradients = _normalize_gradients(voxels.take(centers + offsets, 1) - voxels.take(centers - offsets, 1))
    unrelated_gradients = np.roll(gradients, len(centers) // 7, 2)
    observed = np.square(np.einsum("aiv,biv->abv", gradients, gradients)).mean(2)
    by_chance = np.square(np.einsum("aiv,biv->abv", gradients, unrelated_gradients)).mean(2)
    return 2 * observed / (by_chance + by_chance.T + 1e-12)


def _compute_edge_tensors(volume: np.ndarray) -> np.ndarray:
    """Return the 6 products of the gradient's components, with zero mean in the tissue and 0 outside it."""
    is_interior = ndimage.binary_erosion(volume != 0)
    gradients = _normalize_gradients(np.stack(np.gradient(volume))[:, is_interior])
    products = np.stack([gradients[i] * gradients[j] for i, j in combinations_with_replacement(range(3), 2)])
    tensors = np.zeros((len(products), *volume.shape), np.float32)
    tensors[:, is_interior] = products - products.mean(1, keepdims=True)
    return tensors


def _is_shift_better(fixed: np.ndarray, moving: np.ndarray) -> bool:
    """Return whether the edges of the front or back half of `moving` clearly fit `fixed` better after a shift.

    Noise lowers the agreement at every shift alike. The halves reveal a rotation, which moves them in opposite ways.
    """
    fixed_tensors = _compute_edge_tensors(fixed)
    moving_tensors = _compute_edge_tensors(moving)
    fixed_spectrum = fft.rfftn(fixed_tensors, axes=(1, 2, 3))
    shifts = np.arange(-MAX_SHIFT, MAX_SHIFT + 1)
    is_front = np.arange(fixed.shape[1])[:, None] < fixed.shape[1] // 2
    for half_mask in (is_front, ~is_front):
        half = moving_tensors * half_mask
        spectrum = (fixed_spectrum * fft.rfftn(half, axes=(1, 2, 3)).conj()).sum(0)
        norm = np.sqrt(np.square(half).sum() * np.square(fixed_tensors * half_mask).sum())
        correlations = fft.irfftn(spectrum, fixed.shape) / (norm + 1e-12)
        peak = correlations[np.ix_(*(shifts % length for length in fixed.shape))].max()
        if peak > max(MIN_SHIFTED_CORRELATION, MIN_SHIFT_GAIN * correlations[0, 0, 0]):
            return True
    return False


def is_misregistered(sample: np.ndarray) -> bool:
    """Return whether some channels are displaced against all the others."""
    agreement = _compute_edge_agreement(sample)
    if agreement is None:
        return False
    channels = range(len(sample))
    best_pairs = set()  # for each division of the channels into two groups, the pair that best links them
    for size in range(1, len(sample) // 2 + 1):
        for group in combinations(channels, size):
            pairs = [(min(a, b), max(a, b)) for a in group for b in channels if b not in group]
            best_pairs.add(max(pairs, key=lambda pair: agreement[pair]))
    return any(agreement[a, b] < SUSPECT_AGREEMENT and _is_shift_better(sample[a], sample[b]) for a, b in best_pairs)
