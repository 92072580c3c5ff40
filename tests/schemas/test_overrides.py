"""Overrides stored by releases 0.1.0 to 0.3.0 reach the same components in the present config."""

import json

import pytest
from helpers import BUNDLES, ROOT, open_training

from shared_networks.schemas.overrides import migrate_overrides

AUGMENTATIONS = "train::augmentation::transforms"
PAPER_2D_RECIPE = {
    "intensity": {"method": "zscore", "low": 0, "high": 100},
    "patch_size": [32, 32],
    "epochs": 1,
    "batch_size": 2,
    "optimizer": "sgd",
    "learning_rate": 0.01,
    "curve": "cosine",
    "validations": 7,
    "grey": {"squash": 0.125},
}

# The stored name and value, and an expression that reads the value from the component that must receive it.
SINGLE_VALUE_OVERRIDES = [
    ("train::handlers::0::curve", "cosine", "@train::schedule.name"),
    ("train::handlers::0::max_minutes", 77, "@train::schedule.max_minutes"),
    ("train::handlers::1::folder", "logs", "str(@train::log.directory)"),
    ("train::handlers::1::interval", 3, "@train::log.interval"),
    ("train::handlers::2::epoch_interval", 6, "@train::validation_scheduler.epoch_interval"),
    ("train::handlers::2::validations", 9, "@train::validation_scheduler.num_validations"),
    ("train::handlers::2::save_minutes", 11, "@train::checkpoint_handler.save_minutes"),
    ("train::handlers::2::ckpt_dir", "models", "@train::run_controller.ckpt_dir"),
    ("train::trainer::clip", 2.5, "@train::trainer.max_grad_norm"),
    ("train::dataset::overhang", 0.125, "@train::dataset.max_out_of_bounds[-1] / 32"),
    ("network_def::head_start", 1.5, "@network.network_config.arguments['background_bias_init']"),
    ("network_def::context", 2, "@train::dataset.context"),
    ("loss::dice", 0.25, "@loss.lambda_dice"),
    (f"{AUGMENTATIONS}::0::bend", 1.25, "@train::augmentation.transforms[0].elastic_magnitude"),
    (f"{AUGMENTATIONS}::1::probability", 0.0, "@train::augmentation.transforms[1].probability"),
    (f"{AUGMENTATIONS}::2::squash", 0.375, "@train::intensity_augmentation::highlight_scaling_prob"),
    ("recipes::tuned::grey::uptake", 0.625, "@settings.intensity_augmentation.class_intensity_shift_prob"),
    ("recipes::tuned::overhang", 0.0625, "@settings.max_out_of_bounds_fraction"),
    (
        "recipes::tuned::network::ShiftTransUNet::head_start",
        2.5,
        "@settings.network['ShiftTransUNet']['background_bias_init']",
    ),
]


@pytest.fixture
def open_migrated(tmp_path, data):
    """Returns the training workflow of one patient with the migrated form of stored overrides."""

    def open_workflow(overrides, has_fading=True):
        migrated = migrate_overrides(overrides, has_fading)
        bundle_root = str(ROOT / "bundles" / BUNDLES["acdc"])  # explicit, for `evaluate_expressions` to parse again
        return open_training("acdc", data("acdc") / "patient901", tmp_path, bundle_root=bundle_root, **migrated)

    return open_workflow


def evaluate_expressions(workflow, expressions):
    workflow.parser["expressions"] = [f"${expression}" for expression in expressions]
    return workflow.parser.get_parsed_content("expressions", lazy=False)


def test_single_values_reach_their_components(open_migrated):
    names, values, expressions = zip(*SINGLE_VALUE_OVERRIDES, strict=True)
    actual_values = evaluate_expressions(open_migrated(dict(zip(names, values, strict=True))), expressions)
    assert dict(zip(names, actual_values, strict=True)) == dict(zip(names, values, strict=True))


@pytest.mark.parametrize(
    ("overrides", "expression", "expected"),
    [
        ({"recipes::tuned::loss": {"dice": 0.25}}, "@loss.lambda_dice", 0.25),
        ({"recipes::tuned": PAPER_2D_RECIPE}, "@settings.intensity_augmentation.highlight_scaling_prob", 0.125),
        ({"recipes": {"tuned": PAPER_2D_RECIPE}}, "@train::schedule.name", "cosine"),
        ({"loss": {"_target_": "$@code.DiceCrossEntropy", "cross_entropy": 0.75}}, "@loss.lambda_ce", 0.75),
        ({"loss::dice": "$2 * @settings['grey']['coarse']"}, "@loss.lambda_dice", 0.4),
        ({"loss::dice": "$@settings['intensity']['high']"}, "@loss.lambda_dice", 99),
        ({"cache::folder": "$@output_dir / 'other'"}, "@cache.directory.name", "other"),
        (
            {"network_def::tuning": {"ShiftTransUNet": {"dropout": 0.3}}},
            "@network.network_config.arguments['dropout']",
            0.3,
        ),
        (
            {"network_def::tuning": {"ShiftTransUNet": {"head_start": 1.5}}},
            "@network.network_config.arguments['background_bias_init']",
            1.5,
        ),
    ],
)
def test_compound_value_is_migrated(open_migrated, overrides, expression, expected):
    assert evaluate_expressions(open_migrated(overrides), [expression]) == [expected]


def test_arguments_of_the_plain_network_class_are_migrated(open_migrated):
    network_def = {"_target_": "shared_networks.ShiftTransUNet", "out_channels": 4, "head_start": 1.5}
    (bias,) = evaluate_expressions(open_migrated({"network_def": network_def}), ["@network.head[-1].bias.detach()"])
    assert bias[0] - bias[1:].mean() == pytest.approx(1.5, abs=0.3)


def test_index_1_is_the_intensity_augmentation_before_fading_existed(open_migrated):
    workflow = open_migrated({f"{AUGMENTATIONS}::1::gamma": 0.875}, has_fading=False)
    assert workflow.parser.get_parsed_content("train::intensity_augmentation::gamma") == 0.875


def test_run_with_extended_lists_trains(open_migrated):
    workflow = open_migrated(json.loads((ROOT / "tests" / "fixtures" / "settings" / "extended_lists.json").read_text()))
    workflow.run()
    get_component = workflow.parser.get_parsed_content
    assert workflow.trainer.state.iteration == 1
    assert get_component("train::log").interval == 3
    handler_names = [type(handler).__name__ for handler in get_component("train::trainer::train_handlers")]
    assert handler_names == ["RunController", "GarbageCollector"]
    transform_names = [type(transform).__name__ for transform in workflow.trainer.augmentation.transforms]
    assert transform_names == ["RandomWarp", "RandomFading", "RandomIntensity", "Identityd"]


def test_run_with_a_disabled_augmentation_trains(open_migrated):
    workflow = open_migrated({f"{AUGMENTATIONS}::2::_disabled_": True})
    workflow.run()
    transform_names = [type(transform).__name__ for transform in workflow.trainer.augmentation.transforms]
    assert transform_names == ["RandomWarp", "RandomFading"]


def test_unrelated_overrides_are_unchanged():
    overrides = {"epochs": 3, "train::handlers::10::curve": "poly", "loss": {"_target_": "DiceLoss", "dice": 1}}
    assert migrate_overrides(overrides) == overrides
