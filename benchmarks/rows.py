"""The default rows of `make bench`: the bundles against their baselines on a CPU."""

import json
import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from . import BUNDLES
from .commands import (
    build_dataset_command,
    build_runner_command,
    build_training_command,
    get_subset_directory,
    read_mask_times,
)
from .processes import Job, build_module_command
from .workspace import Workspace, print_row

TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "16000000000"}
# With a GPU the windows are blended there. Blending them in a thread pool here would leave its threads spinning.
NO_INTRA_OP_THREADS = {"OMP_NUM_THREADS": "1"}
CT_SLICE_COUNT = 40
TRAINING_STEP_COUNTS = {"acdc": 4, "synapse": 2, "brats": 2}
SCORED_CASE_COUNT = 16
HOST_CASE_COUNTS = (4, 24)
HOST_TARGET_CPU_SECONDS = 0.3


def _summarize_segmentation(job: Job, mask_directory: Path, units_per_case: int) -> tuple[float, str]:
    """Return the seconds a unit (case or slice) from the first mask to the last, and notes."""
    mask_times = read_mask_times(mask_directory)
    seconds = (mask_times[-1] - mask_times[0]) / (len(mask_times) - 1)
    start_up = mask_times[0] - job.start_time - seconds
    notes = f"{len(mask_times)} cases in {job.wall_seconds:.1f} s, start-up {start_up:.1f} s"
    return seconds / units_per_case, f"{notes}, peak {job.peak_memory_gb:.2f} GB"


def _time_segmentation(workspace: Workspace, work: str, task: str, preset: str, units_per_case: int = 1) -> float:
    scans = workspace.prepare_dataset(task) / "imagesTr"
    options = workspace.prepare_weights_options(task, preset)

    def measure(checkout: Path) -> tuple[float, str]:
        masks = workspace.make_directory()
        job = workspace.run_command(build_runner_command(checkout, task, scans, masks, **options), checkout)
        return _summarize_segmentation(job, masks, units_per_case)

    return workspace.time_checkouts(work, f"`{preset}` {BUNDLES[task]}", measure)


def _time_baseline_segmentation(
    workspace: Workspace,
    subject: str,
    command: Sequence[object],
    our_seconds: float,
    options: Sequence[object] = (),
    environment: dict[str, str] | None = None,
    units_per_case: int = 1,
) -> float:
    """Run `command` with an output directory and `options` appended, and return its seconds a unit."""
    masks = workspace.make_directory()
    job = workspace.run_command([*command, masks, *options], environment=environment)
    seconds, notes = _summarize_segmentation(job, masks, units_per_case)
    print_row("", subject, f"{seconds:.3f} s", notes, seconds / our_seconds)
    return seconds


def time_brats(workspace: Workspace) -> None:
    dataset = workspace.prepare_dataset("brats")
    zoo = build_module_command("benchmarks.baselines", "zoo", dataset / "imagesTr")
    seconds = _time_segmentation(workspace, "BraTS case", "brats", "paper")
    if workspace.with_baselines:
        _time_baseline_segmentation(workspace, "zoo pipeline", zoo, seconds)
    if workspace.nnunet_python:
        nnunet = workspace.build_nnunet_command("segment", "brats", get_subset_directory(dataset, 2))
        _time_baseline_segmentation(workspace, "nnU-Net 3d_fullres", nnunet, seconds)
    seconds = _time_segmentation(workspace, "BraTS case", "brats", "small")
    if workspace.with_baselines:
        subject = "zoo pipeline, bf16, tuned allocator"
        _time_baseline_segmentation(workspace, subject, zoo, seconds, ["--mixed"], TUNED_ALLOCATOR)


def time_ct(workspace: Workspace) -> None:
    seconds = _time_segmentation(workspace, "512 x 512 CT slice", "synapse", "paper", CT_SLICE_COUNT)
    if workspace.with_baselines:
        scans = get_subset_directory(workspace.prepare_dataset("synapse"), 2)
        command = build_module_command("benchmarks.baselines", "transunet", scans)
        subject = "TransUNet, slice by slice"
        _time_baseline_segmentation(workspace, subject, command, seconds, units_per_case=CT_SLICE_COUNT)


def time_acdc(workspace: Workspace) -> None:
    paper_seconds = _time_segmentation(workspace, "ACDC volume", "acdc", "paper")
    small_seconds = _time_segmentation(workspace, "ACDC volume", "acdc", "small")
    if workspace.nnunet_python:
        command = workspace.build_nnunet_command("segment", "acdc", workspace.prepare_dataset("acdc") / "imagesTr")
        seconds = _time_baseline_segmentation(workspace, "nnU-Net 2d, against `paper`", command, paper_seconds)
        print_row("", "nnU-Net 2d, against `small`", f"{seconds:.3f} s", "", seconds / small_seconds)


def _summarize_training(job: Job) -> tuple[float, str]:
    """Return the seconds a sample, and notes."""
    rate = job.read_events()["timed"]["samples_per_second"]
    return 1 / rate, f"{rate:.3f} samples a second, peak {job.peak_memory_gb:.1f} GB"


def _time_task_training(workspace: Workspace, task: str, step_count: int) -> None:
    dataset = workspace.prepare_dataset(task)
    settings = {"warm_up_steps": 1, "settle_seconds": 0, "min_seconds": 0, "min_steps": step_count, "profile_steps": 0}

    def measure(checkout: Path) -> tuple[float, str]:
        command = build_training_command(task, dataset, workspace.make_directory(), settings, device="cpu")
        return _summarize_training(workspace.run_command(command, checkout))

    our_seconds = workspace.time_checkouts(f"Training sample, {task}", "`paper` preset and recipe", measure)
    baselines = {}
    if workspace.with_baselines:
        command = build_module_command("benchmarks.stock_training", json.dumps(settings), task, dataset)
        baselines["reference network, stock pipeline"] = command
    if workspace.nnunet_python and task == "acdc":
        baselines["nnU-Net 2d, without loading"] = workspace.build_nnunet_command("train", task, json.dumps(settings))
    for subject, command in baselines.items():
        seconds, notes = _summarize_training(workspace.run_command(command))
        print_row("", subject, f"{seconds:.3f} s", notes, seconds / our_seconds)


def time_training(workspace: Workspace) -> None:
    for task, step_count in TRAINING_STEP_COUNTS.items():
        _time_task_training(workspace, task, step_count)


def time_startup(workspace: Workspace) -> None:
    """Build all that the first case needs: the network with its weights, the case list and the engine.

    Every process exits immediately, so that the interpreter's slow shutdown is not counted.
    """

    def measure_median(command: Sequence[object], checkout: Path) -> float:
        command = [*command, "--finalize", "$os._exit(0)"]
        return statistics.median(workspace.run_command(command, checkout).wall_seconds for _ in range(3))

    empty_config = workspace.make_directory() / "empty.json"
    empty_config.write_text('{"imports": ["$import os"], "run": []}')
    empty_command = build_module_command("monai.bundle", "run", "--config_file", empty_config)
    empty_seconds = measure_median(empty_command, workspace.directory)
    print_row("Start-up", "an empty bundle", f"{empty_seconds:.3f} s")

    def measure(task: str, preset: str, checkout: Path) -> tuple[float, str]:
        scans = workspace.prepare_dataset(task) / "imagesTr"
        options = workspace.prepare_weights_options(task, preset)
        command = build_runner_command(checkout, task, scans, workspace.make_directory(), "evaluator", **options)
        seconds = measure_median(command, checkout)
        return seconds, f"{seconds / empty_seconds:.2f} times the empty bundle"

    for task, preset in (("acdc", "small"), ("brats", "small"), ("brats", "paper")):
        workspace.time_checkouts("Start-up", f"`{preset}` {BUNDLES[task]}", partial(measure, task, preset))


def time_scoring(workspace: Workspace) -> None:
    """Time complete commands, on masks that are the labels shifted by a few voxels."""
    labels = sorted((workspace.prepare_dataset("brats") / "labelsTr").iterdir())
    masks = workspace.make_directory()
    dataset = workspace.make_directory()
    for subdirectory in ("labelsTr", "imagesTr"):
        (dataset / subdirectory).mkdir()
    for index in range(SCORED_CASE_COUNT):
        label_path = labels[index % len(labels)]
        label = nib.load(label_path)
        shifted = np.roll(np.asanyarray(label.dataobj), (2, 1, 1 + index // 4), (0, 1, 2))
        name = f"scan{index:03d}.nii.gz"
        nib.save(nib.Nifti1Image(shifted.astype(np.uint8), label.affine), masks / name)
        for subdirectory in ("labelsTr", "imagesTr"):
            (dataset / subdirectory / name).symlink_to(label_path)

    def run_score(checkout: Path) -> float:
        arguments = [BUNDLES["brats"], masks, dataset, workspace.make_directory()]
        command = build_module_command("shared_networks", "score", *arguments)
        return workspace.run_command(command, checkout).wall_seconds

    def measure(checkout: Path) -> tuple[float, str]:
        return statistics.median(run_score(checkout) for _ in range(3)), "median of 3"

    our_seconds = workspace.time_checkouts(f"Scoring {SCORED_CASE_COUNT} BraTS cases", "`segbundle score`", measure)
    if workspace.with_baselines:
        job = workspace.run_command(build_module_command("benchmarks.baselines", "medpy", masks, dataset / "labelsTr"))
        print_row("", "MedPy", f"{job.wall_seconds:.1f} s", "", job.wall_seconds / our_seconds)


def time_host(workspace: Workspace) -> None:
    """Time the work outside the network for a BraTS case, on one core and on two."""
    dataset = workspace.make_directory()
    options = {"download": workspace.downloads.get("brats"), "subsets": list(HOST_CASE_COUNTS)}
    workspace.run_command(build_dataset_command(dataset, "brats", HOST_CASE_COUNTS[-1], **options))
    batches = [get_subset_directory(dataset, count) for count in HOST_CASE_COUNTS]

    def measure(checkout: Path) -> tuple[float, str]:
        logits_path = workspace.make_directory() / "logits.pickle"
        timings = []
        for core_count in (1, 2):
            command = build_module_command("benchmarks.host", *batches, logits_path, core_count)
            timings.append(workspace.run_command(command, checkout, NO_INTRA_OP_THREADS).read_events()["timed"])
        one_core, two_cores = timings
        verdict = "met" if one_core["cpu_seconds"] <= HOST_TARGET_CPU_SECONDS else "MISSED"
        notes = (
            f"target {HOST_TARGET_CPU_SECONDS} {verdict}; wall {one_core['wall_seconds']:.3f} s on one core and "
            f"{two_cores['wall_seconds']:.3f} s on two ({one_core['wall_seconds'] / two_cores['wall_seconds']:.2f}x); "
            f"all include {one_core['replay_seconds']:.3f} s of replaying logits"
        )
        return one_core["cpu_seconds"], notes

    workspace.time_checkouts("CPU time of a BraTS case outside the network", "`small` getnet_brats", measure)
