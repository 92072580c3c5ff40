"""What may be written to a run's directory, and what may change when the run is resumed."""

import json
import shutil

import numpy as np
import pytest
from helpers import (
    assert_input_error,
    assert_same_run,
    open_training,
    read_csv_rows,
    read_voxels,
    run_bundle,
    save_nifti,
)


@pytest.fixture(scope="module")
def finished_run(once, data):
    """The directory of a run of one epoch. Tests must not modify it."""
    return once(
        "finished-run", lambda directory: open_training("acdc", data("acdc"), directory, tensorboard=True).run()
    )


@pytest.fixture
def run_directory(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_finished_run_has_all_output_files(finished_run):
    expected_names = {"model.pt", "log.csv", "split.json", "settings.json", "report.html", "tensorboard"}
    assert expected_names <= {path.name for path in finished_run.iterdir()}


def test_resuming_a_missing_run_is_rejected(tmp_path, data):
    with assert_input_error("no run to resume"):
        open_training("acdc", data("acdc"), tmp_path / "run", resume=True).run()


def test_existing_run_is_not_overwritten(run_directory, finished_run, data):
    with assert_input_error("already holds", "--resume"):
        open_training("acdc", data("acdc"), run_directory, seed=1).run()
    assert_same_run(run_directory, finished_run)


def test_resuming_a_finished_run_changes_nothing(run_directory, finished_run, data):
    run_bundle("train", "acdc", data("acdc"), run_directory, resume=True)
    assert_same_run(run_directory, finished_run)


def test_resuming_with_another_batch_size_is_rejected(run_directory, data):
    with assert_input_error("batch_size", "began with 32"):
        run_bundle("train", "acdc", data("acdc"), run_directory, resume=True, batch_size=4)


def test_resuming_with_more_epochs_extends_the_run(run_directory, finished_run, data):
    run_bundle("train", "acdc", data("acdc"), run_directory, resume=True, epochs=3)
    assert (run_directory / "model_last.pt").read_bytes() != (finished_run / "model_last.pt").read_bytes()
    rows = read_csv_rows(run_directory / "log.csv")
    assert [row["epoch"] for row in rows if float(row["learning_rate"]) > 0] == list("111222333")


def test_resuming_with_a_modified_label_is_rejected(run_directory, tmp_path, data):
    dataset_directory = shutil.copytree(data("acdc"), tmp_path / "data")
    case_name = json.loads((run_directory / "split.json").read_text())["train"][0]
    label_path = next(dataset_directory.rglob(f"{case_name}_gt.nii.gz"))
    save_nifti(label_path, read_voxels(label_path) // 2, np.diag([-1.5, -1.5, 10, 1]))
    with assert_input_error("other scans or labels"):
        run_bundle("train", "acdc", dataset_directory, run_directory, resume=True, epochs=2)


def test_locked_directory_is_rejected(tmp_path, data):
    locked_directory = open_training("acdc", data("acdc"), tmp_path).parser.get_parsed_content("run_directory")
    locked_directory.acquire()
    with assert_input_error("locked"):
        open_training("acdc", data("acdc"), tmp_path).run()
