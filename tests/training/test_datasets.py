"""The sampling of training slices."""

import json

import pytest
from helpers import get_config_path, open_training

SLICE_COUNT = 14 * 6  # 14 training frames


@pytest.fixture(scope="module")
def epochs(tmp_path_factory, data):
    """The images of two epochs, with a random intensity offset as the last step of `preprocessing`."""
    transforms = json.loads(get_config_path("acdc", "train").read_text())["preprocessing"]["transforms"]
    transforms.append({"_target_": "RandShiftIntensityd", "keys": "image", "offsets": 1.0, "prob": 1.0})
    options = {"recipe": "paper", "slice_size": [32, 32], "preprocessing::transforms": transforms}
    workflow = open_training("acdc", data("acdc"), tmp_path_factory.mktemp("sampling"), **options)
    dataset = workflow.parser.get_parsed_content("train::dataset")
    images = [dataset[index]["image"] for index in range(2 * len(dataset))]
    return images[: len(dataset)], images[len(dataset) :]


def test_every_epoch_visits_every_slice(epochs):
    first_stds, second_stds = (sorted(float(image.std()) for image in images) for images in epochs)
    assert len(first_stds) == SLICE_COUNT
    assert first_stds == pytest.approx(second_stds, abs=2e-4)  # an offset does not change a standard deviation


def test_random_transforms_are_not_cached(epochs):
    assert len({float(image.min()) for images in epochs for image in images}) == 2 * SLICE_COUNT
