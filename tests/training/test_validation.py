"""Validation during training: how often it runs, and where its metrics appear."""

import itertools
from types import SimpleNamespace

import pytest
from helpers import capture_logs, open_training, read_csv_rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

MEAN_DICE = {
    "_target_": "MeanDice",
    "include_background": False,
    "output_transform": "$monai.handlers.from_engine(['pred', 'label'])",
}


@pytest.mark.parametrize("duration_options", [{"epochs": 2}, {"epochs": 20, "max_minutes": 60}])
def test_validation_count_is_limited_in_a_short_run(tmp_path, data, monkeypatch, duration_options):
    clock = SimpleNamespace(monotonic=itertools.count(0, 100).__next__)  # every validation takes 100 seconds
    monkeypatch.setattr("shared_networks.training.validation_scheduler.time", clock)
    split_path = tmp_path / "lists.json"
    split_path.write_text('{"train": ["patient901"], "val": ["patient902"]}')
    options = {"recipe": "paper", "slice_size": [32, 32], "val_interval": None, "batch_size": 6} | duration_options
    open_training("acdc", data("acdc"), tmp_path / "run", data_list_file_path=split_path, **options).run()
    assert sum(bool(row["val_dice"]) for row in read_csv_rows(tmp_path / "run" / "log.csv")) == 2


@pytest.fixture(scope="module")
def metric_run(tmp_path_factory, data, trained):
    """A run with MONAI's Dice as an additional metric, and the mean Dice that our own code computed."""
    directory = tmp_path_factory.mktemp("additional-metric")
    options = {"ckpt_path": trained("acdc"), "patch_size": [48, 48], "learning_rate": 1e-6, "tensorboard": True}
    options["validate::evaluator::additional_metrics"] = {"monai_dice": MEAN_DICE}
    workflow = open_training("acdc", data("acdc"), directory, **options)
    with capture_logs() as messages:
        workflow.run()
    last_row = read_csv_rows(directory / "log.csv")[-1]
    assert float(last_row["val_dice"]) > 0.3
    return SimpleNamespace(directory=directory, messages=messages, last_row=last_row, dice=float(last_row["val_dice"]))


def test_additional_metric_is_in_the_csv(metric_run):
    assert float(metric_run.last_row["monai_dice"]) == pytest.approx(metric_run.dice, abs=1e-4)


def test_additional_metric_is_in_the_log(metric_run):
    (message,) = [message for message in metric_run.messages if "monai_dice" in message]
    logged_value = message.partition("monai_dice ")[2].partition(",")[0]
    assert float(logged_value) == pytest.approx(metric_run.dice, abs=2e-4)


def test_additional_metric_is_in_tensorboard(metric_run):
    (event,) = EventAccumulator(str(metric_run.directory / "tensorboard")).Reload().Scalars("monai_dice")
    assert event.step == int(metric_run.last_row["step"])
    assert event.value == pytest.approx(metric_run.dice, abs=1e-4)
