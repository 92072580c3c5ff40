"""settings.json of release 0.3.0. See fixtures/settings/README.md."""

import json
import shutil

import pytest
from helpers import NARROW_2D, ROOT, assert_input_error, run_bundle

from shared_networks.schemas.run_settings import read_run_settings, write_run_settings
from shared_networks.weights.files import read_weights


def copy_settings(name, run_directory):
    return shutil.copy(ROOT / "tests" / "fixtures" / "settings" / f"{name}.json", run_directory / "settings.json")


def test_fine_tuning_settings_are_migrated(tmp_path):
    stored = json.loads(copy_settings("fine_tuning", tmp_path).read_text())
    settings = read_run_settings(tmp_path)
    assert settings.overrides["loss::lambda_dice"] == stored["overrides"]["loss::dice"]
    assert settings.recipe_settings.spacing == stored["recipe_settings"]["spacing"]
    assert settings.recipe_settings.warp.elastic_magnitude == stored["recipe_settings"]["warp"]["bend"]
    assert settings.network.arguments == stored["network"]["arguments"]
    assert settings.preprocessing.mirror_axes == stored["preprocessing"]["mirrored"]
    expected_transforms = ["load_scan", "crop_foreground", "normalize_intensity", "resample"]
    assert settings.preprocessing.preprocessing_transforms == expected_transforms


def test_run_that_never_started_resumes_with_its_overrides(tmp_path, data):
    copy_settings("never_started", tmp_path)
    assert read_run_settings(tmp_path).network is None
    run_bundle("train", "acdc", data("acdc") / "patient901", tmp_path, resume=True, **NARROW_2D)
    assert read_weights(tmp_path).metadata.inference_config.patch_size == [32, 32]
    assert read_run_settings(tmp_path).recipe_settings.intensity_augmentation.highlight_scaling_prob == 0.5


@pytest.mark.parametrize("name", ["fine_tuning", "never_started"])
def test_migrated_settings_survive_a_round_trip(tmp_path, name):
    copy_settings(name, tmp_path)
    settings = read_run_settings(tmp_path)
    write_run_settings(tmp_path, settings)
    assert read_run_settings(tmp_path) == settings


def test_future_format_is_rejected(tmp_path):
    (tmp_path / "settings.json").write_text('{"format": 99, "overrides": {}}')
    with assert_input_error("settings.json", "version 99", "Upgrade"):
        read_run_settings(tmp_path)


def test_settings_file_of_another_program_is_ignored(tmp_path):
    (tmp_path / "settings.json").write_text('{"theme": "dark"}')
    assert read_run_settings(tmp_path) is None
