"""Run the GPU tests and timings within one timeout, and print a Markdown table. Installs nothing."""

import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import astuple, replace
from fnmatch import fnmatch
from pathlib import Path

import fire

from .gpu_items import ItemBuilder
from .gpu_report import format_table, read_result
from .processes import PROFILE_HEADING
from .scheduler import Item, Scheduler, Timeouts


def select_items(items: Sequence[Item], patterns: Sequence[str]) -> list[Item]:
    """Return the items whose names match a shell-style pattern, with the items that they require."""
    all_names = [item.name for item in items]
    names = set()
    for pattern in patterns:
        matches = [name for name in all_names if fnmatch(name, pattern)]
        if not matches:
            sys.exit(f"rows has {pattern!r}, which matches no item. Choose from: {', '.join(all_names)}.")
        names.update(matches)
    for item in reversed(items):  # requirements precede the items that need them
        if item.name in names:
            names.update(item.requires)
    return [item for item in items if item.name in names]


def _write_logs(items: Sequence[Item], output_directory: Path) -> None:
    with (output_directory / "logs.txt").open("w") as logs, (output_directory / "profiles.txt").open("w") as profiles:
        for item in items:
            if item.job:
                log, heading, profile = item.job.read_log().partition(PROFILE_HEADING)
                logs.write(f"\n######## {item.name}\n{log}")
                if heading:
                    profiles.write(f"\n######## {item.name}\n{heading}{profile}")


def run_items(items: Sequence[Item], log_directory: Path, output_directory: Path, timeouts: Timeouts) -> bool:
    """Run `items` and return whether all succeeded. A missed target is not a failure.

    Writes `results.md`, `logs.txt` and `profiles.txt` into `output_directory`, also when interrupted.
    """

    def print_result(item: Item) -> None:
        result = read_result(item)
        busy = "" if result.busy_fraction is None else f", GPU busy {result.busy_fraction:.0%}"
        print(f"[{scheduler.get_elapsed_seconds():3.0f} s] {item.name}: {result.describe()}{busy}", flush=True)

    output_directory.mkdir(parents=True, exist_ok=True)
    scheduler = Scheduler(items, log_directory, timeouts, print_result)
    try:
        scheduler.run()
    finally:
        _write_logs(items, output_directory)
        results = [read_result(item) for item in items if item.kind != "setup" or item.get_error()]
        table = format_table(results)
        (output_directory / "results.md").write_text(f"{table}\n")
        print(f"\nLogs and profiles are in {output_directory}\n\n{table}", flush=True)
    return not any(result.error for result in results)


def main(
    output: str = "gpu-check",
    rows: str | tuple[str, ...] = "*",
    brats: str | None = None,
    device: str = "cuda",
    nnunet: str = sys.executable,
    timeout: float = Timeouts.total,
) -> None:
    """Run the check, and exit with status 1 if an item fails.

    Args:
        output: The directory for the table, logs and profiles.
        rows: Comma-separated names or shell-style patterns of items, such as `test-*,train-brats-*,segment-small`.
        brats: A directory of real labeled BraTS cases, to use instead of phantoms.
        device: "cuda", or "cpu" to exercise the check itself at toy sizes.
        nnunet: The interpreter that has nnU-Net.
        timeout: Seconds for the whole check. A value above the default also scales the timeouts of its stages.
    """
    if device not in ("cuda", "cpu"):
        sys.exit(f"device is {device!r}. Use cuda or cpu.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scale = max(1, timeout / Timeouts.total)
    timeouts = replace(Timeouts(*(scale * seconds for seconds in astuple(Timeouts()))), total=timeout)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        builder = ItemBuilder(Path(directory), device, brats and os.path.abspath(brats), os.path.abspath(nnunet))
        items = select_items(builder.build_items(), rows.split(",") if isinstance(rows, str) else rows)
        succeeded = run_items(items, Path(directory), Path(output), timeouts)
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    fire.Fire(main)
