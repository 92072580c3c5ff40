import copy
import pickle
import sys

import monai.bundle
import pytest
import torch
from helpers import BUNDLES, FAST_OPTIONS, assert_input_error, get_config_path, run_bundle

from shared_networks import Segmenter
from shared_networks.workflows import overrides
from shared_networks.workflows.command_line import extract_raw_arguments
from shared_networks.workflows.options import OPTIONS, validate_option
from shared_networks.workflows.runner import open_workflow
from shared_networks.workflows.synonyms import OPTION_SYNONYMS

DUPLICATE_KEY_OVERLAYS = [("a.yaml", "epochs: 1\nepochs: 2\n"), ("a.json", '{"epochs": 1, "epochs": 2}')]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"epoch": 5}, ["'epoch'", "'epochs'"]),
        ({"output_dirr": "x"}, ["'output_dir'"]),
        ({"train::trainer::max_epoch": 5}, ["'max_epochs'"]),
        ({"train::trainr::max_epochs": 5}, ["train::trainr"]),
        ({"preprocessing::transforms::0::lables": True}, ["'labels'"]),
        ({"train::augmentation::map_item": True}, ["'map_items'"]),
        ({"network_def::widht": 8}, ["'width'"]),
        ({"network_def::fuse_deepest": "maybe"}, ["true or false"]),
        ({"preset": "smal"}, ["'small'"]),
        ({"recipe": "tunde"}, ["'tuned'"]),
        ({"epochs": -3}, ["epochs", "-3"]),
        ({"epochs": 2.5}, ["integer"]),
        ({"epochs": True}, ["epochs"]),
        ({"max_minutes": 0}, ["above 0"]),
        ({"learning_rate": "nan"}, ["learning_rate"]),
        ({"patch_size": [32, 32, 32]}, ["2 numbers"]),
        ({"resume": "maybe"}, ["true or false"]),
        ({"clean_up": False}, ["clean_up", "{}"]),
        ({"precision": "fp8"}, ["bf16", "fp16"]),
        ({"device": "cuda:99"}, ["cuda:99", "cpu"]),
        ({"pretrained": True}, ["width 64"]),
        ({"distributed": True}, ["torchrun"]),
    ],
)
def test_invalid_option_raises_before_writing_output(tmp_path, data, options, words):
    with assert_input_error(*words):
        run_bundle("train", "acdc", data("acdc"), tmp_path / "run", **FAST_OPTIONS["acdc"] | options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [("precision", "FP16", "fp16"), ("device", "mps", "mps"), ("cuda_graph", "off", False), ("cuda_graph", None, None)],
)
def test_valid_value_is_converted(name, value, expected):
    assert validate_option(name, value) == expected


def test_every_suggested_name_is_an_option():
    suggested_names = {name for names in OPTION_SYNONYMS.values() for name in names}
    assert suggested_names - {option.name for option in OPTIONS} == set()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tta": True}, "'mirror'"),
        ({"weights": "model.pt"}, "'ckpt_path'"),
        ({"postprocessing": "false"}, "'clean_up'"),
    ],
)
@pytest.mark.parametrize("entry_point", ["monai", "Segmenter"])
def test_synonym_gets_a_suggestion(entry_point, options, expected):
    with assert_input_error(f"Did you mean {expected}?"):
        if entry_point == "monai":
            monai.bundle.run("inference", config_file=str(get_config_path("acdc", "inference")), **options)
        else:
            Segmenter(BUNDLES["acdc"], **options)


@pytest.mark.parametrize(
    ("run_id", "config_name", "expected"), [("predict", "inference", "'inference'"), ("train", "train", "'training'")]
)
def test_wrong_run_id_gets_a_suggestion(run_id, config_name, expected):
    with assert_input_error(f"Did you mean {expected}?"):
        monai.bundle.run(run_id, config_file=str(get_config_path("acdc", config_name)))


def test_strings_in_an_overlay_are_converted(tmp_path):
    lines = [
        "learning_rate: 1e-4",
        "amp: 'FALSE'",
        "my_rate: 0.25",
        "network_def::dropout: '@my_rate'",
        "network_def::fuse_deepest: 'false'",
    ]
    overlay_path = tmp_path / "overlay.yaml"
    overlay_path.write_text("\n".join(lines))
    parser = open_workflow(BUNDLES["acdc"], "train", overlay_path, dataset_dir=tmp_path, preset="small").parser
    arguments = parser.get_parsed_content("network_def").network_config.arguments
    assert [parser.get_parsed_content(name) for name in ("learning_rate", "dtype")] == [1e-4, torch.float32]
    assert (arguments["dropout"], arguments["fuse_deepest"]) == (0.25, False)


def test_synonym_that_an_overlay_refers_to_is_accepted(tmp_path):
    (tmp_path / "overlay.yaml").write_text("lr: 0.5\nlearning_rate: '@lr'\n")
    parser = open_workflow(BUNDLES["acdc"], "train", tmp_path / "overlay.yaml", lr=0.25).parser
    assert parser.get_parsed_content("learning_rate") == 0.25


@pytest.mark.parametrize(("name", "text"), DUPLICATE_KEY_OVERLAYS)
def test_segbundle_rejects_duplicate_keys(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with assert_input_error(name, "twice"):
        open_workflow(BUNDLES["acdc"], "train", tmp_path / name)


@pytest.mark.filterwarnings("ignore:Duplicate key")
@pytest.mark.parametrize(("name", "text"), DUPLICATE_KEY_OVERLAYS)
def test_monai_command_line_rejects_duplicate_keys(tmp_path, monkeypatch, name, text):
    (tmp_path / name).write_text(text)
    config_files = [str(get_config_path("acdc", "train")), str(tmp_path / name)]
    monkeypatch.setattr(overrides, "is_monai_cli_process", lambda: True)
    monkeypatch.setattr(sys, "argv", ["monai.bundle", "run", "training", "--config_file", str(config_files)])
    with assert_input_error(name, "twice"):
        monai.bundle.create_workflow(config_file=config_files)


def test_raw_arguments_preserve_unquoted_paths():
    line = "--dataset_dir 2021_01 --output-dir=1.10 --series 1.2 --epochs 3 --ckpt_path ['a','b'] --cache_dir 'q'"
    assert extract_raw_arguments(line.split()) == {"dataset_dir": "2021_01", "output_dir": "1.10", "series": "1.2"}


@pytest.fixture
def training_parser(tmp_path, data):
    options = {"dataset_dir": data("acdc"), "output_dir": tmp_path, **FAST_OPTIONS["acdc"]}
    return open_workflow(BUNDLES["acdc"], "train", **options).parser


def test_spawned_worker_returns_the_same_sample(training_parser):
    dataset = training_parser.get_parsed_content("train::dataset")
    loader = torch.utils.data.DataLoader(dataset, None, sampler=[5], num_workers=1, multiprocessing_context="spawn")
    assert torch.equal(next(iter(loader))["image"], dataset[5]["image"])


def test_pickled_augmentation_returns_the_same_batch(training_parser):
    augmentation = training_parser.get_parsed_content("train::augmentation")
    batch = next(iter(training_parser.get_parsed_content("train::dataloader")))
    expected = augmentation(copy.deepcopy(batch))
    actual = pickle.loads(pickle.dumps(augmentation))(copy.deepcopy(batch))
    assert expected["image"].shape != batch["image"].shape  # the margin is cropped, so the transforms did run
    assert torch.equal(actual["image"], expected["image"])
    assert torch.equal(actual["label"], expected["label"])
