"""Data augmentation."""

import itertools

import numpy as np
import pytest
import torch
from helpers import open_training
from scipy import ndimage
from scipy.linalg import expm
from torch.nn import functional as F

from shared_networks.datasets.tasks import ACDC, BRATS
from shared_networks.errors import InputError
from shared_networks.transforms.augmentation import RandomIntensity, RandomWarp
from shared_networks.transforms.augmentation.filters import apply_gaussian_blur, simulate_low_resolution
from shared_networks.transforms.augmentation.spatial import _compute_rotations
from shared_networks.transforms.fading import RandomFading


def apply_transform(transform, image, label=None):
    label = torch.zeros_like(image[:, :1], dtype=torch.uint8) if label is None else label
    return transform({"image": image.clone(), "label": label, "rng": [*map(np.random.default_rng, range(len(image)))]})


@pytest.mark.parametrize("spatial_dims", [2, 3])
def test_warp_keeps_the_label_aligned_with_the_image(spatial_dims):
    label = torch.zeros(8, 1, *[40] * spatial_dims, dtype=torch.uint8)
    label[:, :, 8:22, 14:30] = 8
    warp = RandomWarp([32] * spatial_dims, 1.0, 30, 1.3, 3, range(spatial_dims), dihedral=0.3, transpose=True)
    batch = apply_transform(warp, label.float(), label)
    assert batch["label"].unique().tolist() == [0, 8]
    assert ((batch["image"] > 4) != (batch["label"] > 0)).float().mean() < 0.01
    assert len({int(sample.count_nonzero()) for sample in batch["label"]}) > 4


@pytest.mark.parametrize("size", [(3, 3, 3), (3, 2, 3), (2, 3, 4)])
def test_transposing_gives_every_shape_preserving_permutation(size):
    volume = torch.arange(np.prod(size)).view(size)
    batch = apply_transform(RandomWarp(size, transpose=True), *[volume.expand(60, 1, *size)] * 2)
    orders = [volume.permute(order) for order in itertools.permutations(range(3))]
    assert {tuple(sample.flatten().tolist()) for sample in batch["image"]} == {
        tuple(order.flatten().tolist()) for order in orders if order.shape == size
    }
    assert torch.equal(batch["image"], batch["label"].float())


def test_highlight_scaling_changes_only_the_slope_of_high_intensities():
    ramp = torch.linspace(-3, 3, 61).expand(50, 4, 1, -1)
    result = apply_transform(RandomIntensity(highlight_scaling_prob=0.4), ramp)["image"]
    slopes = result[..., 60] - result[..., 50]
    assert torch.equal(result[..., :30], ramp[..., :30])
    assert (result.diff() > 0).all()
    assert 0.3 <= slopes.min() < 0.4
    assert 1.3 < slopes.max() <= 1.5
    assert 0.3 < ((slopes - 1).abs() > 1e-4).float().mean() < 0.5


def test_class_intensity_shift_offsets_each_class_separately():
    label = torch.tensor([0, 1, 8], dtype=torch.uint8).repeat_interleave(20).expand(30, 1, 4, -1)
    result = apply_transform(
        RandomIntensity(class_intensity_shift_prob=1, max_intensity_change=0.2, context=1),
        torch.zeros(30, 3, 4, 60),
        label,
    )["image"]
    first_offsets = result[:, 0, 0, 30]
    second_offsets = result[:, 0, 0, 50]
    assert not result[..., :16].any()
    assert 0.15 < result.abs().max() <= 0.2001
    assert (first_offsets != second_offsets).all()
    torch.testing.assert_close(result[..., 25:35], first_offsets.view(-1, 1, 1, 1).expand(-1, 3, 4, 10))


def test_neighboring_slices_get_the_same_intensity_augmentation():
    image = torch.randn(4, 2, 1, 24, 24).expand(-1, -1, 3, -1, -1).flatten(1, 2)
    transform = RandomIntensity(
        blur=1, gamma=1, contrast=1, bias_field=1, low_resolution_prob=1, highlight_scaling_prob=1, context=1
    )
    result = apply_transform(transform, image)["image"]
    assert not torch.allclose(result, image)
    torch.testing.assert_close(result, result[:, [1, 1, 1, 4, 4, 4]])


def test_fading_removes_only_the_tumor_enhancement():
    row = torch.tensor([0, 0, 2, 3, 1, 0], dtype=torch.uint8).repeat_interleave(10)
    label = row.expand(60, 1, 3, 3, -1).clone()
    image = torch.full((60, 4, 3, 3, 60), -0.5)
    image[:, 1] = torch.tensor([4.0, -0.5, -0.5, 3.0, -2.0, 0.0]).repeat_interleave(10)  # the first segment is a vessel
    image[..., 50:] = 0  # outside the brain
    batch = apply_transform(RandomFading(BRATS, 0.5), image, label.clone())
    faded = (batch["label"] != label).flatten(1).any(1)
    assert 15 < faded.sum() < 45
    assert torch.equal(batch["image"][~faded], image[~faded])
    assert (batch["label"][faded] == row.where(row != 3, 1)).all()
    assert ((batch["image"][faded, 1, ..., 30:40] + 0.4).abs() <= 0.301).all()
    assert torch.equal(batch["image"][:, [0, 2, 3]], image[:, [0, 2, 3]])
    assert all(torch.equal(batch["image"][..., part], image[..., part]) for part in (slice(15), slice(40, None)))


def test_fading_rejects_a_task_without_brats_sequences():
    with pytest.raises(InputError, match="needs BraTS's sequences"):
        RandomFading(ACDC, 0.2)


@pytest.mark.parametrize("size", [(9, 14), (5, 8, 11)])
def test_batched_blur_equals_scipy(size):
    images = torch.randn(3, 2, 1, *size)
    sigmas = np.array([[0.5], [1.1], [2.0]])
    for actual, image, (sigma,) in zip(apply_gaussian_blur(images, sigmas), images.numpy(), sigmas, strict=True):
        axes = range(2, image.ndim)
        expected = ndimage.gaussian_filter(image, sigma, mode="nearest", radius=int(np.ceil(2 * sigma)), axes=axes)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("size", "mode"), [((9, 14), "bilinear"), ((5, 8, 11), "trilinear")])
def test_batched_low_resolution_equals_interpolating_each_sample(size, mode):
    images = torch.randn(3, 2, 1, *size)
    factors = np.random.default_rng(0).uniform(1.1, 2.5, (3, len(size)))
    for actual, image, factor in zip(simulate_low_resolution(images, factors), images, factors, strict=True):
        downsampled = F.interpolate(image, np.round(size / factor).astype(int).tolist(), mode=mode)
        torch.testing.assert_close(actual, F.interpolate(downsampled, size, mode=mode))


@pytest.mark.parametrize("axis_count", [2, 3])
def test_rotations_equal_the_matrix_exponential(axis_count):
    angles = np.random.default_rng(0).uniform(-3, 3, (8, axis_count, axis_count))
    angles[0] = 0
    upper = np.triu(angles, 1)
    np.testing.assert_allclose(_compute_rotations(angles), expm(upper - upper.swapaxes(1, 2)), atol=1e-12)


def test_augmentation_of_a_sample_is_independent_of_its_batch():
    warp = RandomWarp([12] * 3, 0.6, 30, 1.3, 2, range(3), transpose=True)
    intensity = RandomIntensity(blur=0.6, gamma=0.6, contrast=0.6, bias_field=0.6, noise=0.6)
    image = torch.randn(8, 2, 16, 16, 16)
    in_large_batch = intensity(apply_transform(warp, image))["image"]
    in_small_batch = intensity(apply_transform(warp, image[:3]))["image"]
    torch.testing.assert_close(in_large_batch[:3], in_small_batch, atol=1e-4, rtol=0)


def compute_handedness(label):
    """Return the sign of the area of the triangle between the centroids of classes 1, 2 and 3 in a 2D label."""
    centroids = np.array([np.argwhere(label.numpy() == index).mean(0) for index in (1, 2, 3)])
    return int(np.sign(np.linalg.det(centroids[1:] - centroids[0])))


@pytest.mark.parametrize(("recipe", "expected_handedness"), [("tuned", {1}), ("paper", {1, -1})])
def test_only_the_paper_recipe_mirrors_the_abdomen(tmp_path, recipe, expected_handedness):
    parser = open_training("synapse", tmp_path, tmp_path / "run", recipe=recipe, patch_size=[128, 128]).parser
    size = 128 + 2 * parser.get_parsed_content("settings").margin
    label = torch.zeros(32, 1, size, size, dtype=torch.uint8)
    for index, (row, column) in enumerate([(-32, -32), (20, -32), (-32, 20)], 1):
        row = row + size // 2
        column = column + size // 2
        label[..., row : row + 12, column : column + 12] = index
    assert compute_handedness(label[0, 0]) == 1
    image = torch.zeros(32, parser.get_parsed_content("network_def::slice_count"), size, size)
    batch = apply_transform(parser.get_parsed_content("train::augmentation"), image, label)
    assert {compute_handedness(sample[0]) for sample in batch["label"]} == expected_handedness
