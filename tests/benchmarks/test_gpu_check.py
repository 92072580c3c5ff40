"""The orchestration of `make gpu-check`, with small scripts as its items."""

import sys

import pytest

from benchmarks.commands import estimate_seconds_per_case
from benchmarks.gpu_check import run_items, select_items
from benchmarks.scheduler import Item, Timeouts

TRAINING_SCRIPT = """
from benchmarks.processes import wait_at_barrier
wait_at_barrier("ready")
wait_at_barrier("warm")
wait_at_barrier("timed", samples_per_second={rate}, steps_per_second=1, busy_fraction={busy}, peak_gpu_gb=1)
print("== Profile of a script")
"""
HANGING_SCRIPT = """
import signal
from benchmarks.processes import report_event
report_event("compiling")
signal.pause()
"""


def make_item(name, kind, script, requires=()):
    return Item(name, kind, [sys.executable, "-S", "-c", script], requires)


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    directory = tmp_path_factory.mktemp("check")
    items = [
        make_item("data", "setup", "raise SystemExit('no data')"),
        make_item("dependent", "command", "pass", ["data"]),
        make_item("hanging", "training", HANGING_SCRIPT),
        make_item("failing", "training", "raise ValueError('bad kernel')"),
        make_item("train-nnunet", "training", TRAINING_SCRIPT.format(rate=10, busy=0.99)),
        make_item("train-brats-paper", "training", TRAINING_SCRIPT.format(rate=25, busy=0.5)),
    ]
    succeeded = run_items(items, directory, directory / "output", Timeouts(total=6))
    return succeeded, directory / "output"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("data", "FAILED: exit status 1: no data"),
        ("dependent", "FAILED: not started"),
        ("hanging", "FAILED: timeout after the stage 'compiling'"),
        ("failing", "ValueError: bad kernel"),
        ("train-brats-paper", "| 50% (80% MISSED) | 2.50x train-nnunet (2x met) |"),
    ],
)
def test_every_item_has_its_row_despite_failures(check, name, expected):
    (row,) = [line for line in (check[1] / "results.md").read_text().splitlines() if line.startswith(f"| {name} |")]
    assert expected in row


def test_a_failed_item_fails_the_check(check):
    assert check[0] is False


def test_profiles_are_saved_apart_from_logs(check):
    assert "train-brats-paper\n== Profile of a script" in (check[1] / "profiles.txt").read_text()


def test_selecting_an_item_selects_its_requirements():
    items = [
        Item("a", "setup", []),
        Item("b", "setup", [], ["a"]),
        Item("c1", "test", [], ["b"]),
        Item("d", "test", []),
    ]
    assert [item.name for item in select_items(items, ["c*"])] == ["a", "b", "c1"]


def test_seconds_per_case_ignore_prefetching_bursts():
    prefetched = [20.0] * 32
    bursts_of_four = [21.0 + index // 4 for index in range(64)]
    assert estimate_seconds_per_case(prefetched + bursts_of_four) == pytest.approx(0.25, rel=0.02)
