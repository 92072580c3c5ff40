"""The causes for which a mask is flagged, from synthetic images and logits."""

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from scipy import ndimage

from shared_networks.datasets.tasks import ACDC, BRATS, SYNAPSE
from shared_networks.images.geometry import ImageGeometry, Scan
from shared_networks.transforms.confidence import (
    Confidenced,
    compute_intensity_features,
    compute_training_statistics,
    list_feature_indices,
)
from shared_networks.transforms.flags import FlagCausesd

SHAPE = (56, 64, 56)
AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
RADIUS = np.sqrt(sum(axis**2 for axis in np.ix_(*(np.linspace(-1, 1, length) for length in SHAPE))))
BRAIN_MASK = RADIUS < 0.8
# The intensity of fluid, gray matter and white matter in T1, T1ce, T2 and FLAIR.
TISSUE_INTENSITIES = np.array([[-2, 0, 1], [-1.5, 0, 0.5], [2.5, 0, -0.7], [-2, 0.8, 0]])


def make_brain(seed):
    """Return normalized intensities (4, *SHAPE) of random tissues, before any brain mask."""
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.normal(size=SHAPE), 1.5)
    tissues = np.digitize(field, np.quantile(field, [0.15, 0.55]))
    image = ndimage.gaussian_filter(TISSUE_INTENSITIES[:, tissues], (0, 0.6, 0.6, 0.6))
    image[1] += 4 * (random.random(SHAPE) < 0.02)  # vessels
    return (image + random.normal(0, 0.05, image.shape)).astype(np.float32)


def make_tumor_logits(radii=(0.3, 0.2, 0.15), magnitude=12.0):
    return np.stack([np.where(radius > RADIUS, magnitude, -12) for radius in radii])


def assess_mask(task, image, logits, statistics=None, scan_shape=None):
    affine = AFFINE.copy()
    scan_shape = scan_shape or image.shape[1:]
    affine[:3, 3] = 1.5 * np.subtract(scan_shape, image.shape[1:])  # a centered crop
    item = {
        "image": MetaTensor(torch.tensor(image).float(), affine=torch.tensor(affine)),
        "pred": torch.tensor(logits).float(),
        "scan": Scan("scan", np.empty(0), ImageGeometry(scan_shape, AFFINE)),
    }
    return FlagCausesd(task, statistics)(Confidenced(task, statistics)(item))


def make_class_logits(task, classes):
    return 12.0 * (classes == np.arange(task.output_count).reshape(-1, 1, 1, 1))


@pytest.fixture(scope="module")
def statistics():
    features = [compute_intensity_features(torch.tensor(make_brain(seed) * BRAIN_MASK)) for seed in range(1, 6)]
    return compute_training_statistics(features, [[70, 20, 10]] * 5)


@pytest.fixture
def find_flags(statistics):
    return lambda image, **options: assess_mask(BRATS, image, make_tumor_logits(**options), statistics)["flags"]


def test_an_ordinary_brain_has_no_flags(find_flags):
    assert find_flags(make_brain(0) * BRAIN_MASK) == {}


@pytest.mark.parametrize("radii", [(0.3, 0.2, 0), (0.3, 0, 0)], ids=["no enhancement", "no core"])
def test_a_glioma_without_enhancement_is_ordinary(statistics, radii):
    item = assess_mask(BRATS, make_brain(0) * BRAIN_MASK, make_tumor_logits(radii), statistics)
    assert item["flags"] == {}
    assert min(item["confidence"][0]) > 0.9


def test_a_brain_without_a_tumor_is_unlike_the_training_data(find_flags):
    assert find_flags(make_brain(0) * BRAIN_MASK, radii=(0, 0, 0)) == {"unlike_training": []}


def test_uncertain_logits_alone_give_low_confidence(find_flags):
    assert find_flags(make_brain(0) * BRAIN_MASK, magnitude=0.05) == {"low_confidence": []}


@pytest.mark.parametrize("order", [[1, 0, 2, 3], [0, 1, 3, 2], [2, 1, 0, 3], [3, 0, 1, 2]])
def test_exchanged_sequences_are_named(find_flags, order):
    assert find_flags(make_brain(0)[order] * BRAIN_MASK) == {"wrong_sequence": []}


def test_a_rescaled_copy_of_another_sequence_is_named(find_flags):
    image = make_brain(0)
    image[1] = 1.1 * image[0]
    assert find_flags(image * BRAIN_MASK) == {"wrong_sequence": []}


def test_feature_indices_give_the_features_of_reordered_channels():
    image = torch.tensor(make_brain(0))
    reordered = np.take(compute_intensity_features(image), list_feature_indices([2, 0, 3, 1]))
    assert reordered == pytest.approx(compute_intensity_features(image[[2, 0, 3, 1]]), abs=2e-4)


@pytest.mark.parametrize("channels", [[1], [2, 3]])
def test_displaced_sequences_are_named_under_a_common_brain_mask(find_flags, channels):
    image = make_brain(0)
    image[channels] = np.roll(ndimage.rotate(image[channels], 6, (2, 3), reshape=False, order=1), 3, 2)
    assert find_flags(image * BRAIN_MASK) == {"misregistered": []}


def test_noise_is_not_taken_for_misregistration(find_flags):
    image = make_brain(0) + np.random.default_rng(0).normal(size=(4, *SHAPE))
    assert "misregistered" not in find_flags(image * BRAIN_MASK)


def test_a_scalp_is_named(find_flags):
    image = make_brain(0) * BRAIN_MASK
    image[:, (RADIUS > 0.66) & BRAIN_MASK] = -2.5
    image[:, (RADIUS > 0.74) & BRAIN_MASK] = 2.5
    assert find_flags(image) == {"skull": []}


def test_an_unmasked_background_is_taken_for_a_skull(find_flags):
    assert find_flags(np.where(BRAIN_MASK, make_brain(0), -2.5)) == {"skull": []}


def make_abdomen():
    """Return classes (20, 20, 36) with a block for each organ. Only the aorta reaches an end slice."""
    classes = np.zeros((20, 20, 36), int)
    for index in range(1, 9):
        classes[4:14, 4:14, 4 * index - 2 : 4 * index + 2] = index
    classes[14:, 4:14, 2:6] = 1
    return classes


def test_only_the_structure_at_the_border_is_truncated():
    classes = make_abdomen()
    flags = assess_mask(SYNAPSE, np.ones((1, *classes.shape)), make_class_logits(SYNAPSE, classes))["flags"]
    assert flags == {"truncated": ["aorta"]}


def test_an_organ_absent_from_a_partial_scan_is_truncated():
    classes = make_abdomen()[8:]
    classes[~np.isin(classes, [1, 5])] = 0
    flags = assess_mask(SYNAPSE, np.ones((1, *classes.shape)), make_class_logits(SYNAPSE, classes))["flags"]
    assert flags == {"truncated": SYNAPSE.classes}


@pytest.mark.parametrize(("scan_shape", "is_truncated"), [((28, 64, 56), True), ((40, 64, 56), False)])
def test_a_tumor_is_truncated_at_the_border_of_the_scan_but_not_of_the_crop(scan_shape, is_truncated):
    item = assess_mask(BRATS, make_brain(0)[:, 28:], make_tumor_logits()[:, 28:], scan_shape=scan_shape)
    assert ("truncated" in item["flags"]) == is_truncated


@pytest.mark.parametrize(("slice_count", "expected"), [(10, {}), (3, {"truncated": ["left ventricle"]})])
def test_a_cine_stack_is_truncated_only_if_it_lacks_the_apex(slice_count, expected):
    classes = np.zeros((10, 16, 16), int)
    for index in range(10):
        classes[index, 2 : 12 - index, 2 : 12 - index] = 3
    classes = classes[:slice_count]
    assert assess_mask(ACDC, np.ones((1, *classes.shape)), make_class_logits(ACDC, classes))["flags"] == expected
