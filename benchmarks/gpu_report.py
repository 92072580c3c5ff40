"""Turn the finished items of `make gpu-check` into Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass

from .commands import estimate_seconds_per_case, read_mask_times
from .gpu_items import TRAINING_VARIANTS
from .scheduler import THROUGHPUT_EVENT, Item

MIN_BUSY_FRACTION = 0.8
# An item, the item that it is compared with, and the target ratio of their rates.
COMPARISONS = (
    ("segment-paper", "segment-zoo", 3),
    ("segment-paper", "segment-nnunet", 5),
    ("segment-small", "segment-zoo", 3),
    ("segment-small", "segment-nnunet", 5),
    ("segment-small-no-workers", "segment-small", None),
    ("train-brats-paper", "train-nnunet", 2),
    ("train-brats-paper-cuda-graph", "train-nnunet", 2),
    ("train-brats-paper-compile", "train-nnunet", 2),
    *((name, f"train-{task}-{options['preset']}", None) for name, (task, options) in TRAINING_VARIANTS.items()),
)


@dataclass
class Result:
    """`rate` is in cases or samples a second. An item can have both a rate and an error, such as a late timeout."""

    name: str
    text: str = ""
    rate: float | None = None
    busy_fraction: float | None = None
    error: str | None = None

    def describe(self) -> str:
        parts = [self.text, f"FAILED: {self.error}" if self.error else ""]
        return "; ".join(filter(None, parts)).replace("|", "/") or "done"


def read_result(item: Item) -> Result:
    result = Result(item.name, error=item.get_error())
    if item.job is None:
        return result
    events = item.job.read_events()
    if timing := events.get(THROUGHPUT_EVENT):
        result.rate = timing["samples_per_second"]
        result.busy_fraction = timing["busy_fraction"]
        result.text = f"{result.rate:.2f} samples/s, {timing['steps_per_second']:.2f} steps/s"
        if timing["peak_gpu_gb"] is not None:
            result.text += f", {timing['peak_gpu_gb']:.1f} GB"
            if result.busy_fraction is None:
                result.error = result.error or "NVML gave no utilization; install nvidia-ml-py"
    elif item.mask_directory and len(mask_times := read_mask_times(item.mask_directory)) > 1:
        seconds = estimate_seconds_per_case(mask_times)
        result.rate = 1 / seconds if seconds else None
        result.text = f"{seconds:.3f} s/case; {len(mask_times)} cases"
        if not result.error:
            result.text += f" in {item.job.wall_seconds:.1f} s ({item.job.cpu_seconds:.0f} CPU-s)"
        result.text += f", first after {mask_times[0] - item.job.start_time:.1f} s"
    elif item.kind == "test" and not result.error:
        result.text = item.job.read_last_line().strip("= ")
    if "note" in events:
        result.text += f"; {events['note']['text']}"
    if item.kind in ("training", "command") and result.rate is None:
        result.error = result.error or "no measurement"
    return result


def _format_verdict(value: float, target: float, target_text: str) -> str:
    return f" ({target_text} {'met' if value >= target else 'MISSED'})"


def format_table(results: Sequence[Result]) -> str:
    rates = {result.name: result.rate for result in results}
    lines = ["| Item | Result | GPU busy | Speed ratio |", "|---|---|---|---|"]
    for result in results:
        busy = ""
        if result.busy_fraction is not None:
            busy = f"{result.busy_fraction:.0%}"
            if result.name not in (*TRAINING_VARIANTS, "train-nnunet"):
                busy += _format_verdict(result.busy_fraction, MIN_BUSY_FRACTION, f"{MIN_BUSY_FRACTION:.0%}")
        ratios = []
        for name, baseline, target in COMPARISONS:
            if name == result.name and result.rate and (baseline_rate := rates.get(baseline)):
                ratio = result.rate / baseline_rate
                verdict = _format_verdict(ratio, target, f"{target}x") if target else ""
                ratios.append(f"{ratio:.2f}x {baseline}{verdict}")
        lines.append(f"| {result.name} | {result.describe()} | {busy} | {', '.join(ratios)} |")
    return "\n".join(lines)
