"""Separable filters that differ between the samples of a batch, each applied as one matrix product per axis.

Images have the shape (samples, channels, slices, *spatial).
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...runtime.device import copy_to_device


def _apply_along_axes(images: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """`matrices` has one tensor (samples, input position, output position) for each spatial axis."""
    for matrix in matrices:  # each product moves the first spatial axis to the end
        images = images.movedim(3, -1)
        images = torch.bmm(images.flatten(1, -2), matrix).view(images.shape)
    return images


@lru_cache(maxsize=32)
def _get_shift_matrices(length: int, radius: int, device: torch.device) -> Tensor:
    """For each offset up to `radius`, the flattened matrix that shifts an axis and repeats its ends."""
    positions = torch.arange(length, device=device)
    sources = (positions + torch.arange(-radius, radius + 1, device=device)[:, None]).clamp(0, length - 1)
    return (positions[:, None] == sources[:, None]).float().flatten(1)


def apply_gaussian_blur(images: Tensor, sigmas: np.ndarray) -> Tensor:
    """Blur with Gaussians truncated at two standard deviations. `sigmas` has the shape (samples, 1), in voxels."""
    radii = np.ceil(2 * sigmas)
    radius = int(radii.max())
    offsets = np.arange(-radius, radius + 1)
    kernels = np.exp(-0.5 * (offsets / sigmas) ** 2) * (abs(offsets) <= radii)
    weights = copy_to_device((kernels / kernels.sum(1, keepdims=True)).astype(np.float32), images.device)
    matrices = {
        length: (weights @ _get_shift_matrices(length, radius, images.device)).view(-1, length, length)
        for length in set(images.shape[3:])
    }
    return _apply_along_axes(images, [matrices[length] for length in images.shape[3:]])


@lru_cache(maxsize=512)
def _get_resampling_matrix(length: int, coarse_length: int, device: torch.device) -> Tensor:
    impulses = torch.eye(length, device=device)[None]
    return F.interpolate(F.interpolate(impulses, coarse_length, mode="linear"), length, mode="linear")[0]


def simulate_low_resolution(images: Tensor, factors: np.ndarray) -> Tensor:
    """Downsample linearly by `factors`, of shape (samples, spatial axes), and upsample again."""
    matrices = []
    for length, axis_factors in zip(images.shape[3:], factors.T.tolist(), strict=True):
        coarse_lengths = [max(1, round(length / factor)) for factor in axis_factors]
        matrices.append(torch.stack([_get_resampling_matrix(length, n, images.device) for n in coarse_lengths]))
    return _apply_along_axes(images, matrices)
