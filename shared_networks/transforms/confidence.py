"""Estimate the quality of a mask without a label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform
from monai.utils import convert_to_tensor
from torch import Tensor

from ..datasets.tasks import Task
from ..images.geometry import compute_voxel_ml
from .anatomy import find_optional_structures
from .logits import FrameLogits, split_frames
from .preprocessing import Item, get_affine

MIN_CASE_COUNT = 5  # fewer training cases give no usable statistics
FEATURE_VOXEL_COUNT = 2**15  # about how many voxels the intensity features are computed from
FEATURE_PERCENTILES = (5, 25, 50, 75, 95)
ABSENT_ML = 1.0


def compute_intensity_features(image: Tensor) -> list[float]:
    """Return each channel's percentiles and mean gradient, and the correlations between channels.

    Args:
        image: Normalized intensities of shape (channels, slices, rows, columns).
    """
    channel_count = len(image)
    step = max(1, round((image[0].numel() / FEATURE_VOXEL_COUNT) ** (1 / 3)))
    pairs = torch.stack([image[:, ::step, ::step, :-1:step], image[:, ::step, ::step, 1::step]])
    samples, neighbors = pairs.flatten(2).float().cpu().numpy()  # each (channels, voxels)
    minima = samples.min(1, keepdims=True, initial=np.inf)
    is_foreground = ((samples != minima) & (samples != 0)).any(0)
    channel_pairs = np.triu_indices(channel_count, 1)
    if is_foreground.sum() < 2:
        return [0.0] * ((len(FEATURE_PERCENTILES) + 1) * channel_count + len(channel_pairs[0]))
    samples = samples.compress(is_foreground, 1)
    neighbors = neighbors.compress(is_foreground, 1)
    centered = samples - samples.mean(1, np.float64, keepdims=True)
    covariances = np.einsum("iv,jv->ij", centered, centered)  # np.corrcoef would start the BLAS thread pool
    norms = np.sqrt(covariances.diagonal())
    with np.errstate(all="ignore"):
        correlations = (covariances / np.outer(norms, norms))[channel_pairs]
    features = [
        np.percentile(np.sort(samples), FEATURE_PERCENTILES, axis=1).ravel(),
        4 * np.abs(samples - neighbors).mean(1),
        2 * correlations,
    ]
    return np.nan_to_num(np.concatenate(features)).round(4).tolist()


def get_correlations(features: np.ndarray, channel_count: int) -> np.ndarray:
    """Return the correlation of each pair of channels from the result of `compute_intensity_features`."""
    return features[(len(FEATURE_PERCENTILES) + 1) * channel_count :] / 2


def list_feature_indices(order: Sequence[int]) -> list[int]:
    """Return the indices that turn the intensity features of `image` into those of `image[order]`."""
    channel_count = len(order)
    channel_feature_count = (len(FEATURE_PERCENTILES) + 1) * channel_count
    indices = [start + channel for start in range(0, channel_feature_count, channel_count) for channel in order]
    pairs = list(combinations(range(channel_count), 2))
    return indices + [channel_feature_count + pairs.index((min(pair), max(pair))) for pair in combinations(order, 2)]


def compute_enhancement_skewness(before: Tensor, after: Tensor) -> float:
    """Return the skewness of the difference of two volumes where neither is 0, or 0 if it is undefined.

    A contrast agent brightens a few voxels strongly, so the skewness is positive when `after` shows it.
    """
    before = before[::2, ::2, ::2].float().contiguous()
    after = after[::2, ::2, ::2].float().contiguous()
    weights = (before.sign() * after.sign()).abs_()  # a mask that needs no host synchronization
    voxel_count = weights.sum()
    difference = (after - before).mul_(weights)
    difference.sub_(difference.sum() / voxel_count).mul_(weights)
    squares = difference.square()
    skewness = (squares * difference).sum() / voxel_count / (squares.sum() / voxel_count) ** 1.5
    return float(skewness.nan_to_num(0, 0, 0))


def compute_training_statistics(
    intensity_features: Sequence[Sequence[float]], volumes_ml: Sequence[Sequence[float]]
) -> dict[str, Any]:
    """Summarize the training cases for `Confidenced`.

    Args:
        intensity_features: Per case, the result of `compute_intensity_features`.
        volumes_ml: Per case, the volume of each structure.
    """
    if len(intensity_features) < MIN_CASE_COUNT:
        return {}
    low_ml, high_ml = np.percentile(volumes_ml, [5, 95], axis=0)
    statistics = {
        "mean": np.mean(intensity_features, 0),
        "std": np.std(intensity_features, 0),
        "low_ml": low_ml,
        "high_ml": high_ml,
    }
    return {key: value.round(4).tolist() for key, value in statistics.items()}


def compute_ood_score(features: np.ndarray, training_statistics: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the root mean square z-score of intensity features (..., features) among the training cases."""
    z_scores = (features - training_statistics["mean"]) / (training_statistics["std"] + 0.03)
    return np.sqrt(np.square(z_scores).mean(-1))


@dataclass(frozen=True)
class FrameAssessment:
    """What `Confidenced` measured in one frame. Each array but `intensity_features` has one value per structure.

    Attributes:
        plausibility: The factor of `confidence` that is 1 within the range of the training set.
        is_absent: Whether the structure is smaller than `ABSENT_ML`, and than is usual in the training set.
        is_ordinarily_absent: Whether it is absent, as it is in many patients.
        intensity_features: None without training statistics.
        enhancement_skewness: 0 unless the task has channels before and after contrast injection.
    """

    confidence: np.ndarray
    volumes_ml: np.ndarray
    plausibility: np.ndarray
    is_absent: np.ndarray
    is_ordinarily_absent: np.ndarray
    intensity_features: np.ndarray | None
    enhancement_skewness: float


class Confidenced(MapTransform):
    """Add "confidence": per frame and structure, an estimate from 0 to 1 that ranks masks as their Dice would.

    It is the expected Dice under the network's probabilities, times the fraction that post-processing retained. It
    falls when a structure's volume or the scan's intensity features are far from those of the training set, and when
    T1 rather than T1ce shows the contrast agent, which the network reads as a tumor without enhancement. For a
    structure that many patients lack, absence lowers it only as far as the network suspects the structure.

    Also adds "assessments", one `FrameAssessment` per frame.

    Args:
        training_statistics: The result of `compute_training_statistics`.
    """

    def __init__(self, task: Task, training_statistics: Mapping[str, Any] | None = None) -> None:
        super().__init__("pred")
        self.task = task
        self.training_statistics = {key: np.array(value) for key, value in (training_statistics or {}).items()}
        low_ml = self.training_statistics.get("low_ml", np.full(len(task.structures), np.inf))
        self.is_optional = low_ml == 0
        self.is_optional[find_optional_structures(task)] = True
        self.absent_ml = np.clip(0.4 * low_ml, 0.01, ABSENT_ML)

    def _compute_plausibility(self, features: np.ndarray, volumes_ml: np.ndarray) -> np.ndarray:
        """Return a factor per structure, which is 1 within the range of the training set."""
        statistics = self.training_statistics
        volumes_ml = volumes_ml + 1e-3
        ratio_to_low = np.where(self.is_optional, 1, volumes_ml / (0.4 * statistics["low_ml"] + 1e-6))
        ratio_to_high = (2.5 * statistics["high_ml"] + 1) / volumes_ml
        ood_score = float(compute_ood_score(features, statistics))
        return np.minimum(1, np.minimum(ratio_to_low, ratio_to_high)) / (1 + max(0.0, ood_score - 1.5) ** 2 / 2)

    def _assess_frame(
        self, image: Tensor, logits: FrameLogits, retained_fraction: float, voxel_ml: float
    ) -> FrameAssessment:
        intersections, totals, voxel_counts = logits.sum_probabilities().cpu().numpy().astype(float)
        volumes_ml = voxel_counts * voxel_ml
        is_absent = volumes_ml < self.absent_ml
        is_ordinarily_absent = is_absent & self.is_optional
        smoothing = np.where(is_ordinarily_absent, 2 * self.absent_ml / voxel_ml, 1)
        expected_dice = (2 * intersections + smoothing) / (totals + voxel_counts + smoothing)
        features = None
        plausibility = np.ones(len(volumes_ml))
        if self.training_statistics:
            features = np.array(compute_intensity_features(image))
            plausibility = self._compute_plausibility(features, volumes_ml)
        skewness = 0.0
        if self.task.contrast_channel_indices:
            skewness = compute_enhancement_skewness(*(image[index] for index in self.task.contrast_channel_indices))
        confidence = expected_dice * retained_fraction * plausibility / (1 + min(0.0, skewness) ** 2)
        return FrameAssessment(
            confidence.round(4), volumes_ml, plausibility, is_absent, is_ordinarily_absent, features, skewness
        )

    def __call__(self, data: Mapping[str, Any]) -> Item:
        frames = split_frames(data["pred"], self.task)
        images = convert_to_tensor(data["image"], track_meta=False).unflatten(0, (len(frames), -1))
        voxel_ml = compute_voxel_ml(get_affine(data["image"]))
        retained_fractions = data.get("retained_fractions", [1.0] * len(frames))
        assessments = [
            self._assess_frame(image, logits, retained_fraction, voxel_ml)
            for image, logits, retained_fraction in zip(images, frames, retained_fractions, strict=True)
        ]
        confidence = [assessment.confidence.tolist() for assessment in assessments]
        return {**data, "confidence": confidence, "assessments": assessments}
