"""Bounding boxes and voxel counts, against SciPy and NumPy."""

import numpy as np
import pytest
from scipy import ndimage

from shared_networks.metrics import overlap


def make_classes(order):
    classes = np.zeros((20, 17, 9), np.uint8, order=order)
    classes[3:15, 5:17, 0:6] = np.random.default_rng(0).integers(0, 4, (12, 12, 6))
    return classes


@pytest.mark.parametrize("order", ["C", "F"])
def test_bounding_box_matches_scipy(order):
    classes = make_classes(order)[::-1]

    assert overlap.find_bounding_box(classes) == ndimage.find_objects((classes > 0).astype(int))[0]


def test_joint_bounding_box_ignores_empty_masks():
    classes = make_classes("C")

    assert overlap.find_joint_bounding_box(np.zeros_like(classes), classes) == np.s_[3:15, 5:17, 0:6]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("chunk_voxel_count", [50, 10**6])
def test_foreground_counts_match_direct_counts(monkeypatch, order, chunk_voxel_count):
    monkeypatch.setattr(overlap, "CHUNK_VOXEL_COUNT", chunk_voxel_count)
    classes = make_classes(order)

    counts = overlap.count_foreground_voxels(classes, class_count=5)

    assert counts.tolist() == [0, *(np.count_nonzero(classes == index) for index in range(1, 5))]


def test_empty_mask_has_zero_counts():
    assert overlap.count_foreground_voxels(np.zeros((4, 4, 4), np.uint8), class_count=3).tolist() == [0, 0, 0]
