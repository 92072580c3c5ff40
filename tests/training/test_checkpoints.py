"""Interrupted runs resume to the result of an uninterrupted run."""

import signal
import subprocess
import sys
import time

import pytest
import torch
from helpers import assert_same_run, get_config_path, open_training, run_bundle
from ignite.engine import Events

from shared_networks.weights.files import read_weights


def interrupt_workflow(workflow, iteration, signal_number):
    workflow.trainer.add_event_handler(
        Events.ITERATION_STARTED(once=iteration), lambda: signal.raise_signal(signal_number)
    )
    with pytest.raises(SystemExit) as exception_info:
        workflow.run()
    assert exception_info.value.code == 128 + signal_number


def resume_until_killed(task, run_directory):
    """Resume in a new process, and kill it shortly after its first checkpoint."""
    checkpoint_path = run_directory / "checkpoint.pt"
    initial_mtime = checkpoint_path.stat().st_mtime_ns
    command = [sys.executable, "-m", "monai.bundle", "run", "training", "--config_file", get_config_path(task, "train")]
    with subprocess.Popen([*command, "--output_dir", run_directory, "--resume", "true"]) as process:
        while process.poll() is None and checkpoint_path.stat().st_mtime_ns == initial_mtime:
            time.sleep(0.01)
        time.sleep(0.05)
        process.kill()
    assert process.returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("task", "stochastic_options"),
    [
        ("acdc", {"network_def::dropout": 0.1, "batch_size": 16}),
        ("brats", {"network_def::drop_path": 0.2, "batch_size": 4}),
    ],
)
def test_killed_run_resumes_bit_identically(tmp_path, data, task, stochastic_options):
    options = stochastic_options | {"epochs": 4, "val_interval": 2, "num_workers": 2, "cache_dir": tmp_path / "cache"}
    open_training(task, data(task), tmp_path / "uninterrupted", **options).run()
    interrupt_workflow(open_training(task, data(task), tmp_path / "interrupted", **options), 2, signal.SIGTERM)
    resume_until_killed(task, tmp_path / "interrupted")
    run_bundle("train", task, data(task), tmp_path / "interrupted", resume=True)
    assert_same_run(tmp_path / "interrupted", tmp_path / "uninterrupted")


def test_sigint_in_the_middle_of_an_epoch_loses_no_step(tmp_path, data):
    options = {"epochs": 2, "recipe": "paper", "slice_size": [32, 32], "val_interval": 1}
    open_training("acdc", data("acdc"), tmp_path / "uninterrupted", **options).run()
    interrupt_workflow(open_training("acdc", data("acdc"), tmp_path / "interrupted", **options), 2, signal.SIGINT)
    assert read_weights(tmp_path / "interrupted").metadata.iteration == 2
    run_bundle("train", "acdc", data("acdc"), tmp_path / "interrupted", resume=True)
    assert_same_run(tmp_path / "interrupted", tmp_path / "uninterrupted")


def test_fp16_run_resumes_with_its_loss_scale(tmp_path, data):
    def open_fp16_training(name, **options):
        patient_directory = data("acdc") / "patient901"
        return open_training("acdc", patient_directory, tmp_path / name, precision="fp16", batch_size=3, **options)

    uninterrupted = open_fp16_training("uninterrupted")
    interrupted = open_fp16_training("interrupted")
    for workflow in (uninterrupted, interrupted):
        workflow.trainer.grad_scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=3)
    uninterrupted.run()
    interrupt_workflow(interrupted, 2, signal.SIGTERM)
    resumed = open_fp16_training("interrupted", resume=True)
    resumed.run()
    assert resumed.trainer.grad_scaler.get_scale() == 8  # doubled at step 3 of 4
    assert_same_run(tmp_path / "interrupted", tmp_path / "uninterrupted")
