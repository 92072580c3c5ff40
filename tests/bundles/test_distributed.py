"""Two gloo processes under torchrun. One launch of distributed_job.py serves all tests."""

import json
import os
from pathlib import Path

import pytest
import torch
from helpers import (
    FAST_2D_OPTIONS,
    ROOT,
    assert_same_run,
    find_free_port,
    format_flags,
    get_config_path,
    open_training,
    read_csv_rows,
    record_first_gradients,
    remove_network_options,
    run_bundle,
    run_python,
)

from shared_networks.weights.files import read_weights

GRADIENT_OPTIONS = {"epochs": 1, "precision": "fp32", "train::trainer::max_grad_norm": None}
UNETR_ARGUMENTS = {
    "architecture": "UNETR",
    "spatial_dims": 2,
    "img_size": [32, 32],
    "feature_size": 4,
    "hidden_size": 16,
    "mlp_dim": 16,
    "num_heads": 2,
}


def build_job(directory, dataset_directory, weights_path):
    """Return the arguments of `create_workflow` for each workflow of the job."""
    training = FAST_2D_OPTIONS | {
        "config_file": [str(get_config_path("acdc", name)) for name in ("train", "multi_gpu_train")],
        "dataset_dir": dataset_directory,
        "cache_dir": directory / "cache",
        "batch_size": 16,
    }
    unetr_options = {f"network_def::{name}": value for name, value in UNETR_ARGUMENTS.items()}
    unetr_options |= {"recipe": "paper", "slice_size": [32, 32]}  # UNETR accepts only inputs of its img_size
    return {
        "gradients": training | GRADIENT_OPTIONS,
        "training": training | {"epochs": 2, "val_interval": 1},
        "unetr": remove_network_options(training) | unetr_options,
        "evaluation": {
            "config_file": [get_config_path("acdc", name) for name in ("train", "evaluate")],
            "dataset_dir": dataset_directory,
            "output_dir": directory / "evaluation",
            "ckpt_path": weights_path,
            "data_list_file_path": directory / "split.json",
        },
    }


@pytest.fixture(scope="module")
def job_directory(once, data, trained):
    def launch_job(directory):
        directory.mkdir()
        split = {"test": ["patient901", "patient902", "patient903_frame01"]}
        (directory / "split.json").write_text(json.dumps(split))
        job = build_job(directory, data("acdc"), trained("acdc"))
        (directory / "job.json").write_text(json.dumps(job, default=str))
        addresses = {"master_addr": "127.0.0.1", "local_addr": "127.0.0.1", "master_port": find_free_port()}
        launcher = ["-m", "torch.distributed.run", "--nproc_per_node", 2, *format_flags(addresses)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
        process = run_python(*launcher, Path(__file__).with_name("distributed_job.py"), directory, env=environment)
        (directory / "exit_status.txt").write_text(str(process.returncode))
        (directory / "stderr.txt").write_text(process.stderr)

    return once("distributed", launch_job)


def test_gradients_equal_those_of_one_process_with_twice_the_batch(job_directory, tmp_path, data):
    expected = record_first_gradients(open_training("acdc", data("acdc"), tmp_path, batch_size=32, **GRADIENT_OPTIONS))
    assert expected
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(job_directory / f"gradients{rank}.pt"), expected, atol=1e-6, rtol=1e-3)


def test_signal_to_one_rank_stops_the_run(job_directory):
    assert "Stopped after step 4" in (job_directory / "stderr.txt").read_text()


def test_resumed_run_equals_the_uninterrupted_run(job_directory):
    assert_same_run(job_directory / "interrupted", job_directory / "uninterrupted")


def test_network_with_unused_parameters_trains(job_directory):
    metadata = read_weights(job_directory / "unetr").metadata
    assert metadata.network.architecture == "UNETR"
    assert metadata.iteration == 3  # an unfinished gradient reduction is detected at the second step


def test_odd_number_of_cases_is_scored_once_each(job_directory, tmp_path, data, trained):
    split_path = job_directory / "split.json"
    run_bundle("evaluate", "acdc", data("acdc"), tmp_path, ckpt_path=trained("acdc"), data_list_file_path=split_path)
    rows = read_csv_rows(job_directory / "evaluation" / "metrics.csv")
    expected_rows = read_csv_rows(tmp_path / "metrics.csv")
    assert len(rows) == 15
    assert [row["case"] for row in rows] == [row["case"] for row in expected_rows]
    expected_dice = [float(row["dice"]) for row in expected_rows]
    assert [float(row["dice"]) for row in rows] == pytest.approx(expected_dice, abs=1e-3)


def test_failure_of_one_rank_ends_the_job(job_directory):
    assert (job_directory / "exit_status.txt").read_text() == "1"
    assert "ZeroDivisionError" in (job_directory / "stderr.txt").read_text()
    assert not (job_directory / "failing" / "model.pt").exists()
