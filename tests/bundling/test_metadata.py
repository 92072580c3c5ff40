"""metadata.json describes the tensors that an exported network takes and returns."""

import json

import pytest
from helpers import BUNDLES, ROOT, get_config_path

from shared_networks.datasets.cases import find_cases
from shared_networks.workflows.runner import open_workflow


def read_data_format(task):
    return json.loads(get_config_path(task, "metadata").read_text())["network_data_format"]


@pytest.mark.parametrize(
    ("task", "channel", "name", "label_value"),
    [("synapse", "1", "aorta", "8"), ("acdc", "1", "right ventricle", "1"), ("brats", "2", "enhancing tumour", "4")],
)
def test_logits_are_named_by_channel_and_masks_by_value(task, channel, name, label_value):
    data_format = read_data_format(task)
    logits = data_format["outputs"]["pred"]
    assert list(logits["channel_def"]) == [str(index) for index in range(logits["num_channels"])]
    assert logits["channel_def"][channel] == name
    assert data_format["post_processed_outputs"]["pred"]["channel_def"][label_value] == name
    first_output = next(iter(data_format["outputs"].values()))  # where MONAI Label reads its label values
    assert first_output["channel_def"][label_value] == name


@pytest.mark.parametrize(("task", "expected_range"), [("synapse", [0, 2]), ("acdc", [0, 2]), ("brats", [])])
def test_the_declared_input_range_holds_after_preprocessing(data, task, expected_range):
    assert read_data_format(task)["inputs"]["image"]["value_range"] == expected_range
    get_component = open_workflow(BUNDLES[task], "inference").parser.get_parsed_content
    image = get_component("preprocessing")(find_cases(data(task), get_component("task"))[0])["image"]
    is_in_unit_range = image.min() >= 0 and image.max() <= 2 + 1e-5
    assert is_in_unit_range == bool(expected_range)


def test_the_monai_label_environment_has_every_required_package():
    requirements = {line.split("==")[0] for line in (ROOT / "tests" / "monai-label.txt").read_text().splitlines()}
    metadata = json.loads((ROOT / "bundles" / "getnet_brats" / "configs" / "metadata.json").read_text())
    assert set(metadata["required_packages_version"]) <= requirements
