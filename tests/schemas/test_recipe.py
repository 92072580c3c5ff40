"""The validation of recipes, directly and through `segbundle configs`."""

import json
import shutil
from dataclasses import asdict

import pytest
from helpers import BUNDLES, ROOT, assert_input_error

from shared_networks.cli.commands import main
from shared_networks.schemas.recipe import parse_recipe

MINIMAL_RECIPE = {
    "intensity": {"method": "zscore", "low": 0, "high": 100},
    "patch_size": [32, 32],
    "epochs": 1,
    "batch_size": 2,
    "optimizer": "sgd",
    "learning_rate": 0.01,
    "lr_schedule": "poly",
    "num_validations": 1,
}


def test_omitted_settings_get_their_defaults():
    recipe = parse_recipe("tuned", MINIMAL_RECIPE | {"warp": {"degrees": 10}})
    assert (recipe.warp.degrees, recipe.warp.scale, recipe.max_grad_norm) == (10, 1, None)


def test_recipe_survives_a_json_round_trip():
    content = json.dumps(asdict(parse_recipe("tuned", MINIMAL_RECIPE)))
    assert json.dumps(asdict(parse_recipe("tuned", json.loads(content)))) == content


@pytest.mark.parametrize(
    ("settings", "expected_texts"),
    [
        ({"warp": {"degres": 3}}, ["tuned::warp", "'degres'", "'degrees'"]),
        ({"grey": {}}, ["'grey'", "'intensity_augmentation'"]),
        ({"loss": {"dice": 1}}, ["'dice'", "'lambda_dice'"]),
        ({"loss": "dice"}, ["tuned::loss", "mapping"]),
        ({"crop": "maybe"}, ["tuned::crop", "'maybe'", "true or false"]),
        ({"epochs": 1.5}, ["tuned::epochs", "1.5", "integer"]),
        ({"epochs": True}, ["tuned::epochs", "True"]),
        ({"epochs": None}, ["tuned::epochs", "None"]),
        ({"learning_rate": -1}, ["tuned::learning_rate", "-1"]),
        ({"learning_rate": "0,01"}, ["tuned::learning_rate", "'0,01'"]),
        ({"learning_rate": "nan"}, ["tuned::learning_rate", "'nan'"]),
        ({"max_grad_norm": "inf"}, ["tuned::max_grad_norm", "'inf'"]),
    ],
)
def test_invalid_setting_is_rejected(settings, expected_texts):
    with assert_input_error(*expected_texts):
        parse_recipe("tuned", MINIMAL_RECIPE | settings)


@pytest.mark.parametrize("name", MINIMAL_RECIPE)
def test_missing_required_setting_is_rejected(name):
    with assert_input_error(f"needs the setting '{name}'"):
        parse_recipe("tuned", {key: value for key, value in MINIMAL_RECIPE.items() if key != name})


@pytest.fixture
def bundle_root(tmp_path):
    shutil.copy(ROOT / "bundles" / BUNDLES["acdc"] / "recipe.yaml", tmp_path)
    return tmp_path


def generate_tuned_recipe(bundle_root, new_line, old_line="foreground: 0.7"):
    """Replace a line of recipe.yaml, run `segbundle configs`, and return the tuned recipe of train.json."""
    path = bundle_root / "recipe.yaml"
    assert old_line in path.read_text()
    path.write_text(path.read_text().replace(old_line, new_line))
    main(["configs", str(bundle_root)])
    return json.loads((bundle_root / "configs" / "train.json").read_text())["recipes"]["tuned"]


@pytest.mark.parametrize(("key", "suggestion"), [("learnig_rate", "learning_rate"), ("batch-size", "batch_size")])
def test_configs_rejects_a_misspelled_key(bundle_root, key, suggestion):
    with assert_input_error("recipe.yaml", f"'{key}'", f"'{suggestion}'"):
        generate_tuned_recipe(bundle_root, f"{key}: 1")
    assert not (bundle_root / "configs").exists()


def test_configs_reads_scientific_notation_as_a_number(bundle_root):
    assert generate_tuned_recipe(bundle_root, "learning_rate: 1e-4")["learning_rate"] == 0.0001


def test_configs_reads_scientific_notation_in_a_list(bundle_root):
    recipe = generate_tuned_recipe(bundle_root, "intensity_augmentation: {noise_std: [0, 1e-1]}")
    assert recipe["intensity_augmentation"]["noise_std"] == [0, 0.1]


@pytest.mark.parametrize(
    ("new_line", "old_line", "name"),
    [
        ("batch_size: 0", "foreground: 0.7", "batch_size"),
        ("foreground: 70", "foreground: 0.7", "foreground"),
        ("patch_size: 160, 160", "patch_size: [160, 160]", "patch_size"),
        ("patch_size: [160, 160, 160]", "patch_size: [160, 160]", "patch_size"),
        ("spacing: [1.2, 1.2]", "spacing: [5.0, 1.2, 1.2]", "spacing"),
        ("sdt: 0.5", "std: 0.5", "sdt"),
        ("high: 99", "low: 0.5, high: 99", "low"),
        ("warp: {mirror: 1}", "warp: {degrees: 45, scale: 1.45, dihedral: 0.2}", "mirror"),
        ("scale: 0", "scale: 1.45", "scale"),
        ("network: {ShiftTransUnet: {dropout: 0.2}}", "foreground: 0.7", "ShiftTransUnet"),
    ],
)
def test_configs_validates_a_setting_like_an_option(bundle_root, new_line, old_line, name):
    with assert_input_error("recipe.yaml", name):
        generate_tuned_recipe(bundle_root, new_line, old_line)


def test_configs_rejects_an_unknown_base(bundle_root):
    with assert_input_error("recipe.yaml", "'tuned'", "tuned_2d"):
        generate_tuned_recipe(bundle_root, "base: tuned", "base: tuned_2d")


def test_configs_rejects_an_empty_file(bundle_root):
    (bundle_root / "recipe.yaml").write_text("")
    with assert_input_error("recipe.yaml", "must contain", "recipes"):
        main(["configs", str(bundle_root)])
