"""The command lines that both benchmarks run. They use only the public interface, so any checkout can run them."""

import json
import statistics
from collections.abc import Mapping
from pathlib import Path

from . import BUNDLES
from .processes import build_module_command, format_options


def get_subset_directory(dataset: Path, case_count: int) -> Path:
    """Return the directory beside `dataset` that links to the images of its first `case_count` cases."""
    return dataset.with_name(f"{dataset.name}-first{case_count}")


def build_dataset_command(directory: Path, task: str, case_count: int, **options: object) -> list[object]:
    """`options` are those of `inputs.write_dataset`."""
    return build_module_command("benchmarks.inputs", "dataset", directory, task, case_count, *format_options(options))


def build_random_weights_command(task: str, dataset: Path, run_directory: Path, **options: object) -> list[object]:
    """Train the `paper` preset for one step on one sample, which leaves `model.pt` in `run_directory`."""
    options = {"pretrained": False, "device": "cpu", "batch_size": 1, "max_minutes": 1e-5, **options}
    options["data_list_file_path"] = dataset / "split.json"
    arguments = [BUNDLES[task], dataset, run_directory, *format_options(options)]
    return build_module_command("shared_networks", "train", *arguments)


def build_segment_arguments(task: str, scans: Path, output_directory: Path, **options: object) -> list[object]:
    return [BUNDLES[task], scans, output_directory, *format_options(options)]


def build_runner_command(
    checkout: Path, task: str, scans: Path, output_directory: Path, run_id: str = "inference", **options: object
) -> list[object]:
    """Evaluate `run_id` of the bundle's inference config with MONAI's runner, on a CPU."""
    config_file = checkout / "bundles" / BUNDLES[task] / "configs" / "inference.json"
    options |= {"config_file": config_file, "dataset_dir": scans, "output_dir": output_directory, "device": "cpu"}
    return build_module_command("monai.bundle", "run", run_id, *format_options(options))


def build_training_command(
    task: str, dataset: Path, run_directory: Path, timer_settings: Mapping[str, float], **options: object
) -> list[object]:
    """Time `segbundle train` from random weights, with long epochs and without validation.

    `timer_settings` holds fields of `step_timer.TimerSettings`.
    """
    options = {"pretrained": False, "epochs": 10_000, "data_list_file_path": dataset / "split.json", **options}
    options["val_interval"] = options["epochs"]
    if task == "brats":
        options["patches_per_case"] = 1000  # a few cases stand for the dataset's 1,251
    arguments = [BUNDLES[task], dataset, run_directory, *format_options(options)]
    return build_module_command("benchmarks.training", json.dumps(timer_settings), *arguments)


def read_mask_times(mask_directory: Path) -> list[float]:
    """Return the masks' modification times in seconds, ascending."""
    return sorted(path.stat().st_mtime for path in mask_directory.glob("[!.]*.nii.gz"))


def estimate_seconds_per_case(mask_times: list[float]) -> float:
    """Return the steady-state interval between masks, from at least two ascending `mask_times`.

    Workers finish in bursts, so this is a least-squares slope. It excludes the first third of the masks, which were
    prefetched during the warm-up, and the last tenth, which no longer compete with reading.
    """
    count = len(mask_times)
    steady_times = mask_times[count // 3 : count - count // 10]
    return statistics.linear_regression(range(len(steady_times)), steady_times).slope
