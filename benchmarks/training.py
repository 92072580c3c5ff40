"""Run `segbundle train` with a step timer attached.

Usage: python -m benchmarks.training TIMER_SETTINGS_JSON BUNDLE DATA RUN [OPTIONS]
"""

import json
import runpy
import sys
from typing import Any

import torch
from ignite.engine import Engine, Events

from .processes import report_event, wait_at_barrier
from .step_timer import TimerSettings, time_steps


def attach_timer(trainer: Engine, settings: TimerSettings) -> None:
    timer = None

    @trainer.on(Events.ITERATION_COMPLETED)
    def advance_timer() -> None:
        nonlocal timer
        if timer is None:
            batch_size = len(trainer.state.batch["image"])
            print(f"batch size {batch_size}, {trainer.state.epoch_length} steps an epoch")
            timer = time_steps(torch.device(trainer.state.device), batch_size, settings)
        next(timer)


def main(timer_settings: str, *arguments: str) -> None:
    original_run = Engine.run

    def run_with_timer(trainer: Engine, *args: Any, **kwargs: Any) -> Any:
        Engine.run = original_run  # the first engine to run is the trainer
        attach_timer(trainer, TimerSettings(**json.loads(timer_settings)))
        if "--compile" in arguments:
            report_event("compiling")
        else:
            wait_at_barrier("ready")
        return original_run(trainer, *args, **kwargs)

    Engine.run = run_with_timer
    sys.argv = ["segbundle", "train", *arguments]
    runpy.run_module("shared_networks", run_name="__main__")
    sys.exit("Training ended before the timer did. Increase --epochs.")


if __name__ == "__main__":
    main(*sys.argv[1:])
