"""Scoring protocols, against reference values, MedPy and surface-distance."""

import numpy as np
import pytest
import surface_distance
from hypothesis import given
from hypothesis import strategies as st
from medpy.metric import binary
from scipy import ndimage

from shared_networks.metrics.protocols import PROTOCOLS, score_structures

# Each box is (x_start, x_stop, y_start, y_stop, z_start, z_stop).
CUBE = (10, 30) * 3
DISTANT_BOX = (50, 57) * 3
SMALL_BOX = (45, 50, 45, 50, 45, 47)
# The boxes of the ground truth and of the prediction.
BOX_PAIRS = {
    "shift": ([CUBE], [(12, 32, 10, 30, 10, 30)]),
    "thick slices": ([CUBE], [(10, 30, 10, 30, 12, 32)]),
    "false positive component": ([CUBE], [CUBE, DISTANT_BOX]),
    "empty prediction": ([CUBE], []),
    "empty ground truth": ([], [CUBE]),
    "both empty": ([], []),
    "small lesions": ([CUBE, SMALL_BOX, (45, 49, 10, 14, 10, 14)], [CUBE]),
    "merged lesions": ([(10, 20) * 3, (26, 36, 10, 20, 10, 20)], [(10, 20) * 3]),
}
DIAGONAL = 110.851252
EXPECTED_SCORES = {
    ("strict", "dice"): [0.9, 0.9, 0.979012, 0, 0, None, 0.992925, 0.666667],
    ("strict", "hd95"): [2, 20, 0, DIAGONAL, DIAGONAL, None, 0, 16],
    ("strict", "surface_dice"): [0.697458, 0.863335, 0.945470, 0, 0, None, 0.967518, 0.666667],
    ("transunet", "dice"): [0.9, 0.9, 0.979012, 0, 1, 0, 0.992925, 0.666667],
    ("transunet", "hd95"): [2, 2, 0, 0, 0, 0, 0, 16],
    ("acdc", "dice"): [0.9, 0.9, 0.979012, 0, 0, 1, 0.992925, 0.666667],
    ("acdc", "hd"): [2, 20, 46.765372, 1, 1, 0, 33, 16],
    ("brats2021", "hd95"): [2, 2, 0, DIAGONAL, DIAGONAL, 0, 0, 16],
    ("brats2023_legacy", "dice"): [0.9, 0.9, 0.979012, 0, 0, 1, 0.992925, 0.666667],
    ("brats2023_legacy", "hd95"): [2, 20, 41.218928, 374, 374, 0, 16, 16],
    ("brats2023_legacy", "sensitivity"): [0.9, 0.9, 1, 0, 0, 1, 0.985950, 0.5],
    ("brats2023_legacy", "specificity"): [0.996852, 0.996852, 0.998650, 1, 0.969482, 1, 1, 1],
    ("brats2023", "dice"): [0.9, 0.9, 0.5, 0, 0, 1, 0.5, 0.666667],
    ("brats2023", "hd95"): [2, 20, 187, 374, 374, 0, 187, 16],
}


def make_box_mask(boxes):
    mask = np.zeros((64, 64, 64), np.uint8)
    for x_start, x_stop, y_start, y_stop, z_start, z_stop in boxes:
        mask[x_start:x_stop, y_start:y_stop, z_start:z_stop] = 1
    return mask


def score_binary_masks(ground_truth, prediction, protocol, spacing=(1, 1, 1), tolerance=1.0):
    scores = score_structures(ground_truth, prediction, {"foreground": [1]}, spacing, PROTOCOLS[protocol], tolerance)
    return scores["foreground"]


@pytest.mark.parametrize(("protocol", "metric"), EXPECTED_SCORES)
def test_protocol_matches_reference_values(protocol, metric):
    actual = []
    for name, (ground_truth_boxes, prediction_boxes) in BOX_PAIRS.items():
        spacing = (1.5625, 1.5625, 10) if name == "thick slices" else (1, 1, 1)
        masks = make_box_mask(ground_truth_boxes), make_box_mask(prediction_boxes)
        actual.append(score_binary_masks(*masks, protocol, spacing).metrics[metric])

    assert actual == pytest.approx(EXPECTED_SCORES[protocol, metric], abs=1e-5)


@pytest.mark.parametrize(
    ("pair", "expected_status"),
    [("shift", "found"), ("empty prediction", "missed"), ("empty ground truth", "invented"), ("both empty", "absent")],
)
def test_status_names_the_empty_masks(pair, expected_status):
    assert score_binary_masks(*map(make_box_mask, BOX_PAIRS[pair]), "strict").status == expected_status


@pytest.mark.parametrize(
    ("ground_truth_boxes", "prediction_boxes", "expected"),
    [
        ([(10, 20) * 3, (27, 37, 10, 20, 10, 20)], [(10, 20) * 3], (0.5, 187)),
        ([CUBE], [CUBE, (50, 51) * 3], (0.5, 187)),
        ([SMALL_BOX], [], (1, 0)),
    ],
    ids=["lesions just beyond merging", "false positive of one voxel", "lesion at the volume threshold"],
)
def test_lesion_wise_scores_at_their_thresholds(ground_truth_boxes, prediction_boxes, expected):
    scores = score_binary_masks(make_box_mask(ground_truth_boxes), make_box_mask(prediction_boxes), "brats2023")

    assert (scores.dice, scores.distance) == expected


def assert_matches_reference_libraries(ground_truth, prediction, spacing, tolerance=1.0):
    strict_scores = score_binary_masks(ground_truth, prediction, "strict", spacing, tolerance)
    actual = strict_scores.metrics | {
        "hd": score_binary_masks(ground_truth, prediction, "acdc", spacing).distance,
        "area_weighted_hd95": score_binary_masks(ground_truth, prediction, "brats2023_legacy", spacing).distance,
    }
    surface_distances = surface_distance.compute_surface_distances(ground_truth, prediction, spacing)
    expected = {
        "dice": binary.dc(prediction, ground_truth),
        "hd95": binary.hd95(prediction, ground_truth, spacing),
        "sensitivity": binary.sensitivity(prediction, ground_truth),
        "specificity": binary.specificity(prediction, ground_truth),
        "surface_dice": surface_distance.compute_surface_dice_at_tolerance(surface_distances, tolerance),
        "hd": binary.hd(prediction, ground_truth, spacing),
        "area_weighted_hd95": surface_distance.compute_robust_hausdorff(surface_distances, 95),
    }
    assert actual == pytest.approx(expected, abs=1e-5)


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(4, 20), st.integers(4, 20), st.integers(1, 9)),
    spacing=st.tuples(*[st.sampled_from([0.5, 0.73, 1.0, 1.5625, 5.0])] * 3),
    tolerance=st.sampled_from([1.0, 2.0, 6.0]),
)
def test_random_masks_agree_with_reference_libraries(seed, shape, spacing, tolerance):
    fields = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, *shape)), (0, 1.5, 1.5, 1))
    ground_truth, prediction = (field > np.quantile(field, 0.7) for field in fields)

    assert_matches_reference_libraries(ground_truth, np.asfortranarray(prediction), spacing, tolerance)
