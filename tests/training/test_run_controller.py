"""Complete training runs: their files, their best weights, and what a failure leaves behind."""

import math
import os
import shutil
from contextlib import ExitStack

import pytest
from helpers import assert_input_error, limit_file_size, open_training
from ignite.engine import Events

from shared_networks.training.validation import ValidationEvaluator
from shared_networks.weights.files import read_weights


def read_tensor_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.pt")}


@pytest.mark.parametrize(
    ("failure", "expected_texts"),
    [("non-finite loss", ["step 5", "patient9"]), ("full disk", ["checkpoint.pt", "too large"])],
)
def test_failure_preserves_the_last_saved_state(tmp_path, data, failure, expected_texts):
    workflow = open_training("acdc", data("acdc"), tmp_path, epochs=3, val_interval=1)
    saved_files = {}
    contexts = ExitStack()

    @workflow.trainer.on(Events.ITERATION_STARTED(once=5))
    def inject_failure():
        saved_files.update(read_tensor_files(tmp_path))
        if failure == "full disk":
            contexts.enter_context(limit_file_size(20_000))
        else:
            workflow.trainer.state.batch["image"].fill_(math.nan)

    with assert_input_error(*expected_texts), contexts:
        workflow.run()
    assert saved_files.keys() == {"checkpoint.pt", "model.pt", "model_last.pt"}
    assert read_tensor_files(tmp_path) == saved_files


def test_best_weights_have_the_highest_finite_score(tmp_path, data, monkeypatch):
    scores = iter([math.nan, 0.5, 0.9, 0.1])
    monkeypatch.setattr(ValidationEvaluator, "compute_dice", lambda *_: next(scores))
    open_training("acdc", data("acdc"), tmp_path, epochs=4, val_interval=1).run()
    best_metadata = read_weights(tmp_path / "model.pt").metadata
    assert best_metadata.val_dice == 0.9
    assert best_metadata.iteration == 9
    assert read_weights(tmp_path / "model_last.pt").metadata.iteration == 12


def test_batch_larger_than_the_dataset_gives_one_step(tmp_path, data):
    open_training("brats", data("brats") / "Phantom_901", tmp_path, batch_size=8).run()
    assert read_weights(tmp_path).metadata.iteration == 1


def get_change_times(directory):
    """Return the times of a directory tree. Even a temporary file changes those of its directory."""
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in [directory, *directory.rglob("*")]}


def test_training_writes_nothing_to_a_read_only_dataset(tmp_path, data):
    storage_directory = tmp_path / "storage"
    case_directory = shutil.copytree(data("brats") / "Phantom_901", storage_directory / "case")
    for path in get_change_times(storage_directory):
        os.utime(path, ns=(0, 0))
        path.chmod(0o555)  # root ignores this, so the times are the evidence
    expected_times = get_change_times(storage_directory)

    open_training("brats", case_directory, tmp_path / "run").run()
    assert (tmp_path / "run" / "model.pt").is_file()
    assert get_change_times(storage_directory) == expected_times
