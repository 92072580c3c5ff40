"""The inputs, checkouts and output table that the rows of `make bench` share."""

import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from . import ROOT
from .commands import build_dataset_command, build_random_weights_command
from .processes import Job, build_module_command

CASE_COUNTS = {"brats": 4, "acdc": 12, "synapse": 3}
MAX_SLOWDOWN = 0.1  # the fraction of the other checkout's speed that a row may lose


def print_row(work: str, subject: str, figure: str, notes: str = "", ratio: float | None = None) -> None:
    ratio_text = "" if ratio is None else f"{ratio:.2f}x"
    print(f"| {work} | {subject} | {figure} | {notes} | {ratio_text} |", flush=True)


class Workspace:
    """
    Args:
        directory: A temporary directory for inputs and outputs.
        downloads: Directories of real scans by task name, and a CT series under "dicom". None selects phantoms.
        nnunet_python: The interpreter that has nnU-Net, or None to omit nnU-Net.
        other_checkout: Another checkout of this project to compare with, or None.
        with_baselines: Whether to time the other tools.
    """

    def __init__(
        self,
        directory: Path,
        downloads: Mapping[str, str | None],
        nnunet_python: str | None,
        other_checkout: Path | None,
        with_baselines: bool,
    ) -> None:
        self.directory = directory
        self.downloads = downloads
        self.nnunet_python = nnunet_python if with_baselines else None
        self.other_checkout = other_checkout
        self.with_baselines = with_baselines
        self.regressions: list[str] = []
        # Commands start here, so that they import this checkout's benchmarks with any checkout's package.
        self.working_directory = self.make_directory()
        (self.working_directory / "benchmarks").symlink_to(ROOT / "benchmarks")

    def make_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory))

    def run_command(
        self, command: Sequence[object], checkout: Path = ROOT, environment: Mapping[str, str] | None = None
    ) -> Job:
        """Run `command` to its end with the package of `checkout`, and exit if it fails."""
        job = Job(command, self.make_directory() / "log.txt", environment, checkout, self.working_directory)
        try:
            job.wait()
        finally:
            job.kill("interrupted")
        if job.get_error():
            sys.exit(f"{command} failed:\n{job.read_log()[-3000:]}")
        return job

    def build_nnunet_command(self, action: str, task: str, *operands: object) -> list[object]:
        return build_module_command("benchmarks.nnunet", action, task, "cpu", *operands, python=str(self.nnunet_python))

    def prepare_dataset(self, task: str) -> Path:
        """Return the task's dataset, writing it and a subset of two cases on first use."""
        dataset = self.directory / task
        if not dataset.exists():
            count = CASE_COUNTS[task]
            options = {"distinct_count": count, "download": self.downloads.get(task), "subsets": [2]}
            self.run_command(build_dataset_command(dataset, task, count, **options))
        return dataset

    def prepare_weights_options(self, task: str, preset: str) -> dict[str, object]:
        """Return the options that select the shipped `small` weights, or random `paper` weights.

        The other checkout writes them if there is one, because a newer release reads an older one's files.
        """
        if preset == "small":
            return {}
        run_directory = self.directory / f"{task}-weights"
        if not run_directory.exists():
            dataset = self.make_directory()
            self.run_command(build_dataset_command(dataset, task, 1, toy=True))
            self.run_command(build_random_weights_command(task, dataset, run_directory), self.other_checkout or ROOT)
        return {"ckpt_path": run_directory / "model.pt"}

    def time_checkouts(self, work: str, subject: str, measure: Callable[[Path], tuple[float, str]]) -> float:
        """Print a row for each checkout, and return this checkout's seconds.

        `measure` takes a checkout and returns its seconds and the row's notes.
        """
        seconds, notes = measure(ROOT)
        print_row(work, subject, f"{seconds:.3f} s", notes)
        if self.other_checkout:
            other_seconds, notes = measure(self.other_checkout)
            ratio = other_seconds / seconds
            if ratio < 1 - MAX_SLOWDOWN:
                self.regressions.append(f"{work}, {subject}")
                notes += "; REGRESSION"
            print_row("", "the other checkout", f"{other_seconds:.3f} s", notes, ratio)
        return seconds
