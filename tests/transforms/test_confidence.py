"""What lowers a mask's confidence."""

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from scipy.stats import skew

from shared_networks.datasets.tasks import BRATS
from shared_networks.transforms.confidence import Confidenced, compute_enhancement_skewness


def test_enhancement_is_the_skewness_within_the_brain_and_0_where_there_is_none():
    random = np.random.default_rng(0)
    before, added = random.normal(size=(20, 20, 20)), random.exponential(size=(20, 20, 20))
    pair = torch.tensor(np.stack([before, before + added]))
    pair[:, :8] = 0
    assert compute_enhancement_skewness(*pair) == pytest.approx(skew(added[8::2, ::2, ::2], None), rel=1e-4)
    assert compute_enhancement_skewness(pair[0], pair[0]) == compute_enhancement_skewness(*pair[:, :8]) == 0


@pytest.mark.parametrize(("bright", "low", "high"), [(1, 0.99, 1), (0, 0, 0.3)])
def test_confidence_falls_when_t1_shows_the_enhancement(bright, low, high):
    image = 0.2 * torch.randn(4, 20, 20, 20, generator=torch.Generator().manual_seed(0))
    image[bright, :2] += 3
    item = Confidenced(BRATS)({"image": MetaTensor(image), "pred": torch.full((3, 20, 20, 20), 12.0)})
    assert all(low <= value <= high for value in item["confidence"][0])
