"""Random spatial transforms of a training batch, on the training device.

MONAI's random transforms work on one sample at a time, which leaves a GPU idle.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...runtime.device import copy_to_device
from ...schemas.recipe import WarpSettings
from .batch_selection import Batch, BatchSelection


@lru_cache(maxsize=4)
def _get_coordinates(size: tuple[int, ...], device: torch.device) -> Tensor:
    """Each voxel's position relative to the center of the patch. Shape: (axes, voxels)."""
    axes = [torch.arange(length, device=device) - (length - 1) / 2 for length in size]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")).flatten(1)


def _compute_rotations(angles: np.ndarray) -> np.ndarray:
    """The exponentials of the skew-symmetric matrices with the upper triangles of `angles`, by Rodrigues' formula."""
    upper = np.triu(angles, 1)
    skew = upper - upper.swapaxes(1, 2)
    angle = np.linalg.norm(upper, axis=(1, 2), keepdims=True)
    return np.eye(skew.shape[1]) + np.sinc(angle / np.pi) * skew + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * (skew @ skew)


class RandomWarp:
    """Rotate, scale, deform and mirror each sample about its center, and crop it to `size`.

    Args:
        size: The patch size. Samples may be larger, to give the warp real voxels to read.
        probability: Of rotating, scaling and deforming a sample.
        degrees: The largest rotation about each axis.
        scale: Sizes change by a factor from 1 / scale to scale.
        elastic_magnitude: The largest standard deviation, in voxels, of an elastic displacement.
        mirror: Axes that are each mirrored half of the time.
        dihedral: The probability of TransUNet's quarter turns and flip, which replace the warp.
        fill: The intensity outside the sample.
        transpose: Whether axes of equal length are put in a random order.

    Attributes:
        mirror_axes: The axes that can be mirrored, through `mirror` or `dihedral`.
    """

    def __init__(
        self,
        size: Sequence[int],
        probability: float = WarpSettings.probability,
        degrees: float = WarpSettings.degrees,
        scale: float = WarpSettings.scale,
        elastic_magnitude: float = WarpSettings.elastic_magnitude,
        mirror: Sequence[int] = WarpSettings.mirror,
        dihedral: float = WarpSettings.dihedral,
        fill: float = 0.0,
        transpose: bool = WarpSettings.transpose,
    ) -> None:
        self.size = tuple(size)
        self.probability = probability
        self.degrees = degrees
        self.scale = scale
        self.elastic_magnitude = elastic_magnitude
        self.mirror = mirror
        self.dihedral = dihedral
        self.fill = fill
        self.transpose = transpose
        dihedral_axes = [len(size) - 2, len(size) - 1] if dihedral else []
        self.mirror_axes = sorted({*mirror, *dihedral_axes})

    def _sample_grid(self, selection: BatchSelection, source_size: Sequence[int]) -> Tensor:
        """The grid that `grid_sample` takes. Shape: (samples, *size, axes)."""
        axis_count = len(self.size)
        angles = np.radians(selection.sample_uniform(-self.degrees, self.degrees, axis_count, axis_count))
        exponents = selection.sample_uniform(-0.8, 0.8, 1, 1) + selection.sample_uniform(-0.2, 0.2, 1, axis_count)
        matrices = selection.to_tensor(_compute_rotations(angles) * self.scale**exponents)
        points = matrices @ _get_coordinates(self.size, selection.device)  # (samples, axes, voxels)
        if self.elastic_magnitude:
            points += selection.sample_smooth_field(axis_count, 5, self.elastic_magnitude, self.size).flatten(2)
        points *= selection.to_tensor([[2 / length] for length in source_size])
        return points.flip(1).mT.unflatten(1, self.size)

    def _sample_axes(self, is_dihedral: bool, rng: np.random.Generator) -> tuple[list[int], list[int]]:
        """A permutation of the axes, and the axes to reverse after it."""
        last = len(self.size) - 1
        order = list(range(len(self.size)))
        if self.transpose:
            for length in set(self.size):
                axes = [axis for axis in range(len(order)) if self.size[axis] == length]
                for axis, source_axis in zip(axes, rng.permutation(axes).tolist(), strict=True):
                    order[axis] = source_axis
        flipped_axes = [axis for axis in self.mirror if rng.random() < 0.5]
        if is_dihedral:  # any quarter turn followed by a flip is one of a square's four reflections
            is_diagonal = self.size[-1] == self.size[-2] and rng.random() < 0.5
            is_second = rng.random() < 0.5
            if is_diagonal:
                order[-2:] = order[-1], order[-2]
                flipped_axes = [last - 1, last] if is_second else []
            else:
                flipped_axes = [last - 1] if is_second else [last]
        return order, flipped_axes

    def _sample_source_index(self, batch: Batch, is_dihedral: Sequence[bool]) -> Tensor:
        """For each voxel, the flat index that it takes its value from. Shape: (B, 1, voxels)."""
        device = batch["image"].device
        strides = [math.prod(self.size[axis + 1 :]) for axis in range(len(self.size))]
        offsets = []  # per sample, what each position along each axis adds to the index
        for sample_is_dihedral, rng in zip(is_dihedral, batch["rng"], strict=True):
            order, flipped_axes = self._sample_axes(sample_is_dihedral, rng)
            for axis, length in enumerate(self.size):
                axis_offsets = np.arange(length) * strides[order[axis]]
                offsets.append(axis_offsets[::-1] if axis in flipped_axes else axis_offsets)
        by_axis = copy_to_device(np.concatenate(offsets), device).view(len(is_dihedral), -1).split(self.size, 1)
        index = by_axis[0]
        for axis_index in by_axis[1:]:
            index = (index[:, :, None] + axis_index[:, None]).flatten(1)
        return index[:, None]

    def __call__(self, batch: Batch) -> Batch:
        source_image, source_label = batch["image"], batch["label"]
        source_size = source_image.shape[2:]
        starts = [(source - length) // 2 for source, length in zip(source_size, self.size, strict=True)]
        center = [slice(start, start + length) for start, length in zip(starts, self.size, strict=True)]
        image = source_image[..., *center].to(torch.float32, copy=True)
        label = source_label[..., *center].clone()

        is_dihedral = [rng.random() < self.dihedral for rng in batch["rng"]]
        is_warped = [rng.random() < self.probability for rng in batch["rng"]]
        if selection := BatchSelection(batch, np.greater(is_warped, is_dihedral).tolist()):
            grid, rows = self._sample_grid(selection, source_size), selection.rows
            warped_image = F.grid_sample(source_image[rows].float() - self.fill, grid, align_corners=False)
            warped_label = F.grid_sample(source_label[rows].float(), grid, "nearest", align_corners=False)
            image[rows] = warped_image + self.fill
            label[rows] = warped_label.to(label.dtype)
        if self.mirror_axes or self.transpose:
            index = self._sample_source_index(batch, is_dihedral)
            image = image.flatten(2).gather(2, index.expand(-1, image.shape[1], -1)).view(image.shape)
            label = label.flatten(2).gather(2, index.expand(-1, label.shape[1], -1)).view(label.shape)
        return {**batch, "image": image, "label": label}
