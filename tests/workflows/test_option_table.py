"""The table of options agrees with the shipped configs."""

import json

import pytest
from helpers import BUNDLES, get_config_path

from shared_networks.workflows.options import OPTIONS, WORKFLOW_OPTIONS, get_command_options
from shared_networks.workflows.synonyms import OPTION_SYNONYMS

CONFIG_NAMES = {"train": ["train"], "evaluate": ["train", "evaluate"], "segment": ["inference"]}
# Top-level ids that connect components. Ids whose values are dictionaries or lists do so too.
WIRING_IDS = {
    *("workflow", "bundle_root", "code", "overrides", "task_def", "task", "architecture", "spatial_dims"),
    *(
        "weights",
        "settings",
        "dtype",
        "network",
        "load_labels",
        "split",
        "selection",
        "datalist",
        "pretrained_backbone",
    ),
    *("training", "evaluating", "inference"),
}

pytestmark = pytest.mark.parametrize("command", CONFIG_NAMES)


@pytest.fixture(params=BUNDLES)
def config(request, command):
    merged = {}
    for name in CONFIG_NAMES[command]:
        merged |= json.loads(get_config_path(request.param, name).read_text())
    return merged


def test_every_user_facing_id_is_an_option(config):
    scalar_ids = {name for name, value in config.items() if "::" not in name and not isinstance(value, dict | list)}
    assert scalar_ids - WIRING_IDS - WORKFLOW_OPTIONS.keys() == set()


def test_every_option_is_a_config_id(config, command):
    assert get_command_options(command).keys() - config.keys() == {"overlay"}


def test_defaults_equal_the_config_values(config, command):
    for name, option in get_command_options(command).items():
        if name not in config or option.is_positional:
            continue
        if isinstance(config[name], str) and config[name].startswith(("$", "@")):
            assert option.default_text, name
        else:
            assert (option.default, type(option.default)) == (config[name], type(config[name])), name
            assert option.default is None or option.default_text is None, name


def test_command_lists_each_option_once(command):
    names = [option.name for option in OPTIONS if command in option.commands]
    assert len(names) == len(set(names))


def test_no_synonym_is_an_option(command):
    assert OPTION_SYNONYMS.keys() & get_command_options(command).keys() == set()
