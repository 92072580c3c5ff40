"""Random intensity transforms of a training batch, on the training device."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ...schemas.recipe import IntensityAugmentationSettings
from ..context import count_input_slices
from .batch_selection import Batch, BatchSelection
from .filters import apply_gaussian_blur, simulate_low_resolution

MAX_CLASS_COUNT = 256


def _get_spatial_axes(images: Tensor) -> tuple[int, ...]:
    return tuple(range(2, images.dim()))


def _sample_per_channel(selection: BatchSelection, images: Tensor, low: float, high: float) -> np.ndarray:
    """Uniform values that broadcast over the slices and the spatial axes of `images`."""
    return selection.sample_uniform(low, high, images.shape[1], *[1] * (images.dim() - 2))


def _sample_log_uniform(selection: BatchSelection, images: Tensor, low: float, high: float) -> np.ndarray:
    return np.exp(_sample_per_channel(selection, images, math.log(low), math.log(high)))


class RandomIntensity:
    """Change each sample's intensities, in place. Each argument that names a transform is its probability.

    The transforms work on images of shape (samples, channels, slices, *spatial).

    Args:
        blur: A Gaussian with a standard deviation from 0.5 to `blur_sigma` voxels.
        gamma: Each channel's range is raised to a power from 0.7 to 1.5.
        contrast: Each channel is scaled and offset by up to `max_intensity_change`.
        bias_field: Each channel is multiplied by a smooth field with a standard deviation up to
            `max_intensity_change`.
        noise: Gaussian, with a standard deviation drawn from the range `noise_std`.
        keep_background: Whether voxels that are zero in every channel stay zero, as around a skull-stripped brain.
        low_resolution_prob: The resolution of voxels up to 2.5 times larger.
        context: As for `PatchDataset`. A slice and its neighbors get the same transform.
        highlight_scaling_prob: Per channel, values above a threshold between 0 and 1.5 get a slope from 0.3 to 1.5,
            as when a lesion or a contrast agent stands out less, or more, from the tissue around it.
        class_intensity_shift_prob: Each labelled class is offset by up to `max_intensity_change`, with soft edges, as
            by the timing of a contrast agent.
    """

    def __init__(
        self,
        blur: float = IntensityAugmentationSettings.blur,
        blur_sigma: float = IntensityAugmentationSettings.blur_sigma,
        gamma: float = IntensityAugmentationSettings.gamma,
        contrast: float = IntensityAugmentationSettings.contrast,
        bias_field: float = IntensityAugmentationSettings.bias_field,
        max_intensity_change: float = IntensityAugmentationSettings.max_intensity_change,
        noise: float = IntensityAugmentationSettings.noise,
        noise_std: Sequence[float] = IntensityAugmentationSettings.noise_std,
        keep_background: bool = False,
        low_resolution_prob: float = IntensityAugmentationSettings.low_resolution_prob,
        context: int = 0,
        highlight_scaling_prob: float = IntensityAugmentationSettings.highlight_scaling_prob,
        class_intensity_shift_prob: float = IntensityAugmentationSettings.class_intensity_shift_prob,
    ) -> None:
        self.blur = blur
        self.blur_sigma = blur_sigma
        self.gamma = gamma
        self.contrast = contrast
        self.bias_field = bias_field
        self.max_intensity_change = max_intensity_change
        self.noise = noise
        self.noise_std = noise_std
        self.keep_background = keep_background
        self.low_resolution_prob = low_resolution_prob
        self.slice_count = count_input_slices(context)
        self.highlight_scaling_prob = highlight_scaling_prob
        self.class_intensity_shift_prob = class_intensity_shift_prob

    def _shift_class_intensities(self, images: Tensor, labels: Tensor, selection: BatchSelection) -> Tensor:
        channels, change = images.shape[1], self.max_intensity_change
        offsets = selection.sample_uniform(-change, change, channels, MAX_CLASS_COUNT)
        offsets[..., 0] = 0
        classes = labels.flatten(2).long().expand(-1, channels, -1)
        shifts = selection.to_tensor(offsets).gather(2, classes).unflatten(2, (1, *images.shape[3:]))
        return images.add_(apply_gaussian_blur(shifts, selection.sample_uniform(0.8, 2, 1)))

    def _scale_highlights(self, images: Tensor, selection: BatchSelection) -> None:
        slopes = _sample_log_uniform(selection, images, 0.3, 1.5)
        is_scaled = _sample_per_channel(selection, images, 0, 1) < self.highlight_scaling_prob
        thresholds = _sample_per_channel(selection, images, 0, 1.5)
        threshold, slope_change = selection.to_tensor([thresholds, (slopes - 1) * is_scaled])
        images.addcmul_((images - threshold).relu_(), slope_change)

    def _lower_resolution(self, images: Tensor, selection: BatchSelection) -> Tensor:
        factors = selection.sample_uniform(1.3, 2.2, 1) * selection.sample_uniform(0.85, 1.15, images.dim() - 3)
        return simulate_low_resolution(images, factors)

    def _blur(self, images: Tensor, selection: BatchSelection) -> Tensor:
        return apply_gaussian_blur(images, selection.sample_uniform(0.5, self.blur_sigma, 1))

    def _adjust_gamma(self, images: Tensor, selection: BatchSelection) -> Tensor:
        minimum = images.amin(_get_spatial_axes(images), keepdim=True)
        value_range = images.sub_(minimum).amax(_get_spatial_axes(images), keepdim=True) + 1e-6
        gamma = selection.to_tensor(_sample_log_uniform(selection, images, 0.7, 1.5))
        return images.div_(value_range).pow_(gamma).mul_(value_range).add_(minimum)

    def _apply_bias_field(self, images: Tensor, selection: BatchSelection) -> Tensor:
        minimum = images.amin(_get_spatial_axes(images), keepdim=True)
        log_field = selection.sample_smooth_field(images.shape[1], 3, self.max_intensity_change, images.shape[3:])
        return images.sub_(minimum).mul_(log_field.exp_()[:, :, None]).add_(minimum)

    def _adjust_contrast(self, images: Tensor, selection: BatchSelection) -> Tensor:
        change = self.max_intensity_change
        gains = _sample_per_channel(selection, images, 1 - change, 1 + change)
        offsets = _sample_per_channel(selection, images, -change, change)
        gain, offset = selection.to_tensor([gains, offsets])
        return images.mul_(gain).add_(offset)

    def _add_noise(self, images: Tensor, selection: BatchSelection) -> Tensor:
        generator = torch.Generator(images.device)
        noise = torch.empty_like(images)
        for sample_noise, rng in zip(noise, selection.rngs, strict=True):  # each sample has its own random stream
            generator.manual_seed(int(rng.integers(2**62)))
            sample_noise.normal_(std=rng.uniform(self.noise_std[0], self.noise_std[1]), generator=generator)
        return images.add_(noise)

    def __call__(self, batch: Batch) -> Batch:
        images = batch["image"].unflatten(1, (-1, self.slice_count))
        foreground_mask = images.abs().amax(1, keepdim=True) > 0 if self.keep_background else None

        if selection := BatchSelection.from_probability(batch, self.class_intensity_shift_prob):
            rows = selection.rows
            images[rows] = self._shift_class_intensities(images[rows], batch["label"][rows], selection)
        if self.highlight_scaling_prob > 0:
            self._scale_highlights(images, BatchSelection(batch, [True] * len(images)))
        transforms: list[tuple[float, Callable[[Tensor, BatchSelection], Tensor]]] = [
            (self.low_resolution_prob, self._lower_resolution),
            (self.blur, self._blur),
            (self.gamma, self._adjust_gamma),
            (self.bias_field, self._apply_bias_field),
            (self.contrast, self._adjust_contrast),
            (self.noise, self._add_noise),
        ]
        for probability, transform in transforms:
            if selection := BatchSelection.from_probability(batch, probability):
                images.index_copy_(0, selection.rows, transform(images.index_select(0, selection.rows), selection))

        if foreground_mask is not None:
            images *= foreground_mask
        return batch
