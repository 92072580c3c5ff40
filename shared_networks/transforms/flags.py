"""Decide for which causes a mask is flagged."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

import numpy as np
from monai.transforms import MapTransform
from monai.utils import convert_to_tensor
from nibabel.affines import voxel_sizes
from torch import Tensor

from ..datasets.tasks import Task
from ..images.geometry import compute_voxel_ml
from ..schemas.flags import LOW_CONFIDENCE_THRESHOLD, Flags
from .anatomy import find_brain_channels
from .brain_checks import SAMPLE_SPACING_MM, compute_vessel_skewness, has_skull, is_misregistered
from .confidence import FrameAssessment, compute_ood_score, get_correlations, list_feature_indices
from .logits import split_frames
from .preprocessing import Item, get_affine
from .truncation import find_truncated_structures

UNSPECIFIC_CAUSES = ("unlike_training", "low_confidence")
MIN_PLAUSIBILITY = 0.85
MAX_TYPICAL_OOD_SCORE = 1.1
MAX_REORDERED_OOD_SCORE = 2.0
MIN_REORDERING_GAIN = 1.25
MAX_PERMUTED_CHANNEL_COUNT = 5
MIN_ENHANCEMENT_SKEWNESS = -0.65
DUPLICATE_CORRELATION = 0.99


def add_cause(flags: Flags, cause: str) -> Flags:
    """Return `flags` with a specific `cause` for the whole case, which replaces `UNSPECIFIC_CAUSES`."""
    return {key: structures for key, structures in flags.items() if key not in UNSPECIFIC_CAUSES} | {cause: []}


class FlagCausesd(MapTransform):
    """Add "flags": the structures that each cause concerns, or [] for the whole case. It must follow `Confidenced`.

    "mirrored" takes further passes of the network, so `OrientationResolver` adds it.

    Args:
        training_statistics: The result of `compute_training_statistics`.
    """

    def __init__(self, task: Task, training_statistics: Mapping[str, Any] | None = None) -> None:
        super().__init__("pred")
        self.task = task
        self.training_statistics = {key: np.array(value) for key, value in (training_statistics or {}).items()}
        self.brain_channels = find_brain_channels(task)
        channel_count = len(task.channels)
        orders = list(permutations(range(channel_count))) if channel_count <= MAX_PERMUTED_CHANNEL_COUNT else []
        self.reordered_feature_indices = np.array([list_feature_indices(order) for order in orders[1:]])

    def _has_wrong_sequence(self, assessment: FrameAssessment, brain_sample: np.ndarray | None) -> bool:
        if assessment.enhancement_skewness < MIN_ENHANCEMENT_SKEWNESS:
            return True
        features = assessment.intensity_features
        if features is None or not len(self.reordered_feature_indices):
            return False
        channel_count = len(self.task.channels)
        is_duplicate = get_correlations(features, channel_count) > DUPLICATE_CORRELATION
        if (is_duplicate & (get_correlations(self.training_statistics["mean"], channel_count) < 0.9)).any():
            return True
        score = compute_ood_score(features, self.training_statistics)
        reordered_score = compute_ood_score(features[self.reordered_feature_indices], self.training_statistics).min()
        if reordered_score > min(score, MAX_REORDERED_OOD_SCORE):
            return False
        if score > max(MAX_TYPICAL_OOD_SCORE, MIN_REORDERING_GAIN * reordered_score):
            return True
        if brain_sample is None:
            return False
        _, t1ce, _, flair = brain_sample  # their features are alike, but only T1ce has bright vessels
        return compute_vessel_skewness(flair) > compute_vessel_skewness(t1ce)

    def _is_atypical(self, assessment: FrameAssessment) -> bool:
        """Return whether the scan may differ from the training data, which for a custom model may contain skulls."""
        if assessment.intensity_features is None:
            return bool(assessment.confidence.mean() < LOW_CONFIDENCE_THRESHOLD)
        return bool(compute_ood_score(assessment.intensity_features, self.training_statistics) > MAX_TYPICAL_OOD_SCORE)

    def _find_input_causes(self, image: Tensor, affine: np.ndarray, assessment: FrameAssessment) -> list[str]:
        """Return the causes that lie in one frame's `image` (channels, slices, rows, columns)."""
        causes = []
        sample = None
        if self.brain_channels:
            steps = np.maximum(1, np.round(SAMPLE_SPACING_MM / voxel_sizes(affine))).astype(int)
            sample = image[:, :: steps[0], :: steps[1], :: steps[2]].float().contiguous().cpu().numpy()
            sample = sample[self.brain_channels]
            if self._is_atypical(assessment) and has_skull(sample, compute_voxel_ml(affine) * steps.prod()):
                causes.append("skull")
            if is_misregistered(sample):
                causes.append("misregistered")
        # Either cause distorts the features by which a sequence is recognized.
        if not causes and self._has_wrong_sequence(assessment, sample):
            causes.append("wrong_sequence")
        return causes

    def _find_unspecific_cause(self, assessment: FrameAssessment, is_outside: np.ndarray) -> str | None:
        """Judge the structures that should be there: neither ordinarily absent nor outside the field of view."""
        is_judged = ~(assessment.is_ordinarily_absent | is_outside)
        if not is_judged.any():
            is_judged[:] = True
        if assessment.confidence[is_judged].mean() >= LOW_CONFIDENCE_THRESHOLD:
            return None
        return "unlike_training" if assessment.plausibility[is_judged].mean() < MIN_PLAUSIBILITY else "low_confidence"

    def __call__(self, data: Mapping[str, Any]) -> Item:
        frames = split_frames(data["pred"], self.task)
        images = convert_to_tensor(data["image"], track_meta=False).unflatten(0, (len(frames), -1))
        affine = get_affine(data["image"])
        is_truncated = np.zeros(len(self.task.structures), bool)
        input_causes = []
        unspecific_causes = []
        for image, logits, assessment in zip(images, frames, data["assessments"], strict=True):
            is_cut = find_truncated_structures(logits, affine, data["scan"].geometry, assessment.volumes_ml, self.task)
            # One cut structure, such as the aorta, is ordinary. Beyond that, an absent one may lie outside the scan.
            is_outside = assessment.is_absent & (is_cut.sum() > 1)
            is_truncated |= is_cut | is_outside
            input_causes += self._find_input_causes(image, affine, assessment)
            unspecific_causes.append(self._find_unspecific_cause(assessment, is_outside))
        causes = input_causes or [cause for cause in UNSPECIFIC_CAUSES if cause in unspecific_causes][:1]
        flags: Flags = {cause: [] for cause in causes}
        if is_truncated.any():
            flags["truncated"] = [
                name for name, is_cut in zip(self.task.structures, is_truncated, strict=True) if is_cut
            ]
        return {**data, "flags": flags}
