"""The learning-rate schedule."""

import itertools
from types import SimpleNamespace

import pytest
from helpers import open_training, read_csv_rows

from shared_networks.weights.files import read_weights


def test_paper_recipe_decays_the_learning_rate_polynomially(tmp_path, data):
    options = {"epochs": 2, "recipe": "paper", "slice_size": [32, 32], "batch_size": 4}
    open_training("acdc", data("acdc") / "patient901", tmp_path, **options).run()
    learning_rates = [float(row["learning_rate"]) for row in read_csv_rows(tmp_path / "log.csv")]
    assert learning_rates == pytest.approx([0.01 * (1 - index / 6) ** 0.9 for index in range(6)], rel=1e-4)


def test_max_minutes_fits_the_schedule_to_the_clock(tmp_path, data, monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count(1, 3).__next__)  # every step takes 3 seconds
    monkeypatch.setattr("shared_networks.training.schedule.time", clock)
    open_training("acdc", data("acdc") / "patient901", tmp_path, max_minutes=1, epochs=None, batch_size=2).run()
    last_row = read_csv_rows(tmp_path / "log.csv")[-1]
    assert int(last_row["step"]) == read_weights(tmp_path).metadata.iteration == 20
    assert float(last_row["minutes"]) == 1.0
    assert float(last_row["learning_rate"]) == pytest.approx(6e-3 * 0.05 / 0.96, rel=1e-4)
