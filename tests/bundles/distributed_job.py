"""The program that test_distributed.py starts under torchrun. Its argument is a directory with job.json."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from helpers import record_first_gradients
from ignite.engine import Events
from monai.bundle import create_workflow

FAILING_RANK = 1


def run_job(directory):
    job = json.loads((directory / "job.json").read_text())
    rank = int(os.environ["RANK"])

    def create_training(name, job_name="training", **options):
        return create_workflow(**job[job_name], output_dir=str(directory / name), **options)

    def send_signal():
        if rank == FAILING_RANK:
            signal.raise_signal(signal.SIGTERM)

    def raise_error():
        if rank == FAILING_RANK:
            raise ZeroDivisionError

    torch.save(record_first_gradients(create_training("gradients", "gradients")), directory / f"gradients{rank}.pt")

    create_training("uninterrupted").run()
    workflow = create_training("interrupted")
    workflow.trainer.add_event_handler(Events.ITERATION_STARTED(once=4), send_signal)
    try:
        workflow.run()
    except SystemExit:
        create_training("interrupted", resume=True).run()

    create_workflow(**job["evaluation"]).run()
    create_training("unetr", "unetr").run()

    workflow = create_training("failing")
    workflow.trainer.add_event_handler(Events.ITERATION_STARTED(once=2), raise_error)
    workflow.run()


if __name__ == "__main__":
    run_job(Path(sys.argv[1]))
