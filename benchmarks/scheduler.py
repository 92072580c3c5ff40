"""Run benchmark items concurrently while they start, and exclusively while they are timed.

A training process passes three barriers: "ready" before its warm-up, "warm" before its timing and "timed" before its
profile. One that compiles reports "compiling" and continues in the background. During a timing every other process
group is suspended, so a slow compilation delays no other item and gets all the time that they leave.
"""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .processes import Job

POLL_SECONDS = 0.1
MIN_FREE_GPU_GB = 24  # with less, warm processes are timed and ended before another one warms up
THROUGHPUT_EVENT = "timed"


@dataclass
class Item:
    """One process of the check.

    Attributes:
        kind: "setup" and "test" start at once, untimed. "training" follows the barriers. "command" is timed from start
            to exit. "profile" starts after the commands, untimed.
        requires: The names of the "setup" items that must succeed first.
        exclusive_warm_up: Whether other processes are suspended during the warm-up, so that autotuning is undisturbed.
        mask_directory: Where the command writes masks.
    """

    name: str
    kind: Literal["setup", "test", "training", "command", "profile"]
    command: Sequence[object]
    requires: Sequence[str] = ()
    environment: dict[str, str] = field(default_factory=dict)
    exclusive_warm_up: bool = False
    mask_directory: Path | None = None
    job: Job | None = None

    def is_running(self) -> bool:
        return self.job is not None and self.job.is_running()

    def get_stage(self) -> str:
        """Return the running process's last event, or "starting" before its first."""
        if self.job is None:
            return "pending"
        if not self.job.is_running():
            return "finished"
        return next(reversed(self.job.read_events()), "starting")

    def get_error(self) -> str | None:
        return self.job.get_error() if self.job else "not started"

    def kill_after_timeout(self) -> None:
        if self.job:
            self.job.kill(f"timeout after the stage '{self.get_stage()}'")


@dataclass
class Timeouts:
    """Seconds. `start_up` and `tests` count from the start of the check, and bound only how long others wait."""

    total: float = 520
    start_up: float = 120
    tests: float = 140
    warm_up: float = 60
    timing: float = 25
    profile: float = 20
    command: float = 80


class Scheduler:
    """Runs `items`, and calls `on_result` with each one as soon as it has been timed or has ended."""

    def __init__(
        self, items: Sequence[Item], log_directory: Path, timeouts: Timeouts, on_result: Callable[[Item], None]
    ) -> None:
        self.items = items
        self.log_directory = log_directory
        self.timeouts = timeouts
        self.on_result = on_result
        self.start_time = time.monotonic()
        self.reported_names: set[str] = set()

    def get_elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def _has_time(self) -> bool:
        return self.get_elapsed_seconds() < self.timeouts.total

    def _select(self, kind: str, *stages: str) -> list[Item]:
        return [item for item in self.items if item.kind == kind and item.get_stage() in stages]

    def _get_requirements(self, item: Item) -> list[Item]:
        return [other for other in self.items if other.name in item.requires]

    def _is_startable(self, item: Item) -> bool:
        requirements = self._get_requirements(item)
        is_satisfied = all(other.get_stage() == "finished" and not other.get_error() for other in requirements)
        return item.job is None and is_satisfied and self._has_time()

    def _start(self, item: Item) -> None:
        item.job = Job(item.command, self.log_directory / f"{item.name}.log", item.environment, interactive=True)

    def _start_items(self, *kinds: str) -> None:
        for item in self.items:
            if item.kind in kinds and self._is_startable(item):
                self._start(item)

    def _report_results(self) -> None:
        for item in self.items:
            if item.name not in self.reported_names and item.get_stage() in ("finished", THROUGHPUT_EVENT):
                self.reported_names.add(item.name)
                self.on_result(item)

    def _wait_until(self, predicate: Callable[[], object], timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while not predicate():
            if time.monotonic() > deadline or not self._has_time():
                return False
            time.sleep(POLL_SECONDS)
        return True

    def _poll(self) -> None:
        self._start_items("setup", "test", "training")
        self._report_results()
        time.sleep(POLL_SECONDS)

    @contextmanager
    def _suspend_others(self, item: Item) -> Iterator[None]:
        jobs = [other.job for other in self.items if other.job and other is not item]
        for job in jobs:
            job.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for job in jobs:
                job.send_signal(signal.SIGCONT)

    def _advance(self, item: Item, timeout: float) -> bool:
        """Release `item` from its barrier, and return whether it reached another stage within `timeout` seconds."""
        stage = item.get_stage()
        if item.job is None or stage == "finished":
            return True
        item.job.release()
        return self._wait_until(lambda: item.get_stage() != stage, timeout)

    def _warm_up(self, item: Item) -> None:
        with self._suspend_others(item) if item.exclusive_warm_up else nullcontext():
            if not self._advance(item, self.timeouts.warm_up):
                item.kill_after_timeout()
        if item.job and item.job.read_events().get("warm", {}).get("free_gpu_gb", MIN_FREE_GPU_GB) < MIN_FREE_GPU_GB:
            self._time_warm_items()

    def _time_warm_items(self) -> None:
        for item in self._select("training", "warm"):
            with self._suspend_others(item):
                if not self._advance(item, self.timeouts.timing):
                    item.kill_after_timeout()
            self._report_results()
        items = self._select("training", THROUGHPUT_EVENT)
        for item in items:  # profiles are recorded one at a time, and formatted concurrently
            if not self._advance(item, self.timeouts.profile):
                item.kill_after_timeout()
        self._wait_until(lambda: not any(item.is_running() for item in items), self.timeouts.profile)
        for item in items:
            item.kill_after_timeout()

    def _is_starting(self) -> bool:
        """Return whether processes are still starting or testing, within the timeouts for that."""
        elapsed = self.get_elapsed_seconds()
        if elapsed < self.timeouts.tests and self._select("test", "starting"):
            return True
        is_pending = any(self._is_startable(item) for item in self.items if item.kind in ("setup", "test", "training"))
        is_starting = self._select("setup", "starting") or self._select("training", "starting")
        return elapsed < self.timeouts.start_up and bool(is_pending or is_starting)

    def _warm_up_items(self) -> None:
        while self._has_time():
            is_starting = self._is_starting()
            if ready_items := self._select("training", "ready"):
                self._warm_up(max(ready_items, key=lambda item: item.exclusive_warm_up))
            elif not is_starting:
                return
            self._poll()

    def _time_commands(self) -> None:
        for item in self._select("command", "pending"):
            self._time_warm_items()  # a compilation may have finished meanwhile
            if self._is_startable(item):
                with self._suspend_others(item):
                    self._start(item)
                    self._wait_until(lambda item=item: not item.is_running(), self.timeouts.command)
                    item.kill_after_timeout()
                self._report_results()

    def run(self) -> None:
        try:
            while self._has_time() and any(item.is_running() or self._is_startable(item) for item in self.items):
                self._poll()
                self._warm_up_items()
                self._time_warm_items()
                self._time_commands()
                self._start_items("profile")
        finally:
            for item in self.items:
                item.kill_after_timeout()
            self._report_results()
