"""The lesion-wise scores of BraTS 2023, with its settings for glioma."""

import math

import numpy as np
from scipy import ndimage

from .overlap import compute_dice, find_joint_bounding_box
from .surfaces import Spacing, SurfaceDistances

PENALTY_DISTANCE_MM = 374.0
DILATION_COUNT = 3
MIN_LESION_VOLUME_MM3 = 50
FULL_CONNECTIVITY = np.ones((3, 3, 3))


def compute_lesion_wise_scores(
    ground_truth: np.ndarray, prediction: np.ndarray, spacing: Spacing
) -> tuple[float, float]:
    """Average Dice and HD95 over the ground-truth lesions and the false positive connected components.

    Components of the ground truth that merge when dilated form one lesion. A predicted component matches every
    dilated lesion that it overlaps. Lesions of at most `MIN_LESION_VOLUME_MM3` are not scored.

    Args:
        ground_truth: Boolean mask of shape (X, Y, Z).
        prediction: Boolean mask of the same shape.
        spacing: Voxel size per axis in millimeters.

    Returns:
        The mean Dice and the mean HD95 in millimeters.
    """
    ground_truth = np.pad(ground_truth, DILATION_COUNT)
    prediction = np.pad(prediction, DILATION_COUNT)
    dilated = ndimage.binary_dilation(ground_truth, ndimage.generate_binary_structure(3, 2), iterations=DILATION_COUNT)
    lesion_labels, lesion_count = ndimage.label(dilated, FULL_CONNECTIVITY)
    component_labels, component_count = ndimage.label(prediction, FULL_CONNECTIVITY)

    is_matched = np.zeros(component_count + 1, bool)  # indexed by component label
    scores = []
    for lesion_label in range(1, lesion_count + 1):
        dilated_lesion = lesion_labels == lesion_label
        overlap_counts = np.bincount(component_labels[dilated_lesion & prediction], minlength=component_count + 1)
        overlaps_lesion = overlap_counts > 0
        is_matched |= overlaps_lesion

        lesion = dilated_lesion & ground_truth
        if np.count_nonzero(lesion) * math.prod(spacing) <= MIN_LESION_VOLUME_MM3:
            continue
        if not overlaps_lesion.any():
            scores.append((0.0, PENALTY_DISTANCE_MM))
            continue
        matched_prediction = overlaps_lesion[component_labels]
        box = find_joint_bounding_box(lesion, matched_prediction)
        distance = SurfaceDistances(lesion[box], matched_prediction[box], spacing).compute_area_weighted_hd95()
        scores.append((compute_dice(lesion[box], matched_prediction[box]), distance))

    false_positive_count = component_count - int(is_matched.sum())
    scores += [(0.0, PENALTY_DISTANCE_MM)] * false_positive_count
    if not scores:
        return 1.0, 0.0
    mean_dice, mean_distance = np.mean(scores, axis=0)
    return float(mean_dice), float(mean_distance)
