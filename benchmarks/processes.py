"""Child processes that log to a file, report events and wait at barriers."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import ROOT

EVENT_PATTERN = re.compile(r"^@event (\w+) (.*)\n", re.MULTILINE)
PROFILE_HEADING = "== Profile"  # starts the part of a log that holds profiler tables


def report_event(name: str, **fields: object) -> None:
    """In a child process, add an entry to what `Job.read_events` returns."""
    os.write(1, f"\n@event {name} {json.dumps(fields)}\n".encode())


def wait_at_barrier(name: str, **fields: object) -> None:
    """In a child process, report an event and block until `Job.release` or the end of standard input."""
    report_event(name, **fields)
    sys.stdin.readline()


def build_module_command(module: str, *arguments: object, python: str = sys.executable) -> list[object]:
    return [python, "-m", module, *arguments]


def format_options(options: Mapping[str, object]) -> list[str]:
    return [word for name, value in options.items() for word in (f"--{name}", str(value))]


class Job:
    """A running command in a process group that includes its workers.

    Args:
        command: The program and its arguments.
        log_path: The file for standard output and standard error.
        environment: Variables to add to this process's environment.
        checkout: The checkout whose package the command imports.
        working_directory: Where the command starts.
        interactive: Whether the command blocks in `wait_at_barrier`.
    """

    def __init__(
        self,
        command: Sequence[object],
        log_path: Path,
        environment: Mapping[str, str] | None = None,
        checkout: Path = ROOT,
        working_directory: Path = ROOT,
        interactive: bool = False,
    ) -> None:
        self.log_path = log_path
        self.start_time = time.time()
        self.wall_seconds = 0.0
        self.cpu_seconds = 0.0
        self.peak_memory_gb = 0.0
        self.kill_reason: str | None = None
        arguments = [str(word) for word in command]
        search_path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
        with log_path.open("a") as log:
            print("$", *arguments, file=log, flush=True)
            self.process = subprocess.Popen(
                arguments,
                stdin=subprocess.PIPE if interactive else subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                bufsize=0,
                cwd=working_directory,
                env={**os.environ, "PYTHONPATH": search_path, "PYTHONUNBUFFERED": "1", **(environment or {})},
                process_group=0,
            )

    def _reap(self, flags: int) -> None:
        if self.process.returncode is not None:
            return
        pid, status, usage = os.wait4(self.process.pid, flags)
        if not pid:
            return
        self.send_signal(signal.SIGKILL)  # workers that outlive the command
        self.process.returncode = os.waitstatus_to_exitcode(status)
        self.wall_seconds = time.time() - self.start_time
        self.cpu_seconds = usage.ru_utime + usage.ru_stime
        self.peak_memory_gb = usage.ru_maxrss / 1e6
        if self.process.stdin:
            self.process.stdin.close()

    def is_running(self) -> bool:
        self._reap(os.WNOHANG)
        return self.process.returncode is None and self.kill_reason is None

    def wait(self) -> None:
        self._reap(0)

    def send_signal(self, signal_number: int) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal_number)

    def kill(self, reason: str) -> None:
        """Kill the process group if it is running. Does not wait, since a GPU driver can delay the exit."""
        if self.is_running():
            self.kill_reason = reason
            self.send_signal(signal.SIGKILL)

    def release(self) -> None:
        """Let the command pass one barrier."""
        if self.process.stdin and self.is_running():
            with suppress(BrokenPipeError):
                self.process.stdin.write(b"\n")

    def read_log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def read_events(self) -> dict[str, dict[str, Any]]:
        """Return the fields of each event so far, by name, oldest first."""
        return {name: json.loads(fields) for name, fields in EVENT_PATTERN.findall(self.read_log())}

    def read_last_line(self) -> str:
        return self.read_log().strip().splitlines()[-1][:200]

    def get_error(self) -> str | None:
        """Return why the finished command failed, or None if it succeeded."""
        if self.kill_reason:
            return self.kill_reason
        if self.process.returncode:
            return f"exit status {self.process.returncode}: {self.read_last_line()}"
        return None
