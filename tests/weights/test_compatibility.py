"""Weights must match the bundle's task and preprocessing."""

from dataclasses import replace

from helpers import BUNDLES, assert_input_error

from shared_networks import Segmenter
from shared_networks.datasets.tasks import ACDC, BRATS
from shared_networks.weights.compatibility import read_task_weights
from shared_networks.weights.files import read_weights, save_weights


def test_weights_of_another_task_are_rejected(trained):
    with assert_input_error("myocardium", "oedema"):
        read_task_weights(trained("acdc"), BRATS)


def test_other_preprocessing_is_rejected(trained):
    with assert_input_error("trained with the preprocessing"):
        Segmenter(BUNDLES["acdc"], ckpt_path=trained("acdc"), **{"preprocessing::transforms::1::_disabled_": True})


def test_ensemble_with_different_spacings_is_rejected(tmp_path, trained):
    weights = read_weights(trained("acdc"))
    inference_config = replace(weights.metadata.inference_config, spacing=[5, 3, 3])
    save_weights(tmp_path / "other.pt", weights.state, replace(weights.metadata, inference_config=inference_config))
    with assert_input_error("spacing is [5, 3, 3]", "other.pt"):
        read_task_weights([weights.path, tmp_path / "other.pt"], ACDC)
