"""Train, segment and score in a few minutes, as an end-to-end demonstration."""

import time
from pathlib import Path
from typing import Any

from ..bundling.locate import find_bundle, list_shipped_bundles, read_bundle_task
from ..datasets.phantoms import get_phantom_definition, write_phantoms
from ..errors import InputError
from ..results.records import CaseRecordStore
from ..storage.atomic import write_bytes
from ..storage.documents import read_json
from ..workflows.runner import run_workflow

PHANTOM_MAX_MINUTES = 0.9  # per bundle; reached only on a slow machine
REAL_DATA_MAX_MINUTES = 10


def _copy_overlays(eval_directory: Path, output_directory: Path) -> None:
    for number, path in enumerate(CaseRecordStore(eval_directory).list_overlay_paths(), 1):
        write_bytes(output_directory / f"{number:02d}.jpg", path.read_bytes())


def _train_and_evaluate(
    bundle_root: Path, dataset_dir: Path | None, output_directory: Path, options: dict[str, Any]
) -> float:
    """Return the mean test Dice after training on `dataset_dir` or, if it is None, on generated phantoms."""
    task = read_bundle_task(bundle_root)
    if dataset_dir is None:
        dataset_dir = write_phantoms(task, output_directory / "phantoms")
        defaults = {"max_minutes": PHANTOM_MAX_MINUTES, **get_phantom_definition(task).demo_options}
    else:
        defaults = {"max_minutes": REAL_DATA_MAX_MINUTES}
    run_directory = output_directory / "run"
    eval_directory = output_directory / "eval"
    defaults |= {"dataset_dir": dataset_dir, "output_dir": run_directory, "preset": "small"}
    run_workflow(bundle_root, "train", **(defaults | options))
    run_workflow(
        bundle_root,
        "evaluate",
        dataset_dir=dataset_dir,
        output_dir=eval_directory,
        ckpt_path=run_directory / "model.pt",
    )
    _copy_overlays(eval_directory, output_directory / "overlays")
    return read_json(eval_directory / "summary.json")["mean"]["dice"]


def run_demo(output_directory: Path, bundle: str | None, dataset_dir: Path | None, options: dict[str, Any]) -> None:
    """Run the demo in a new timestamped subdirectory of `output_directory`, so that no earlier output is replaced."""
    if dataset_dir and not bundle:
        raise InputError(f"--data is {dataset_dir}, which requires a bundle. Add --bundle, or BUNDLE= with make.")
    output_directory = output_directory / time.strftime("%Y%m%d-%H%M%S")
    bundle_roots = [find_bundle(bundle)] if bundle else list(list_shipped_bundles().values())
    mean_dice = {
        root.name: _train_and_evaluate(root, dataset_dir, output_directory / root.name, options)
        for root in bundle_roots
    }
    print(f"\nMean Dice on held-out {'scans' if dataset_dir else 'phantoms'}:")
    for name, dice in mean_dice.items():
        report_path = output_directory / name / "eval" / "report.html"
        overlay_directory = output_directory / name / "overlays"
        print(f"  {name}: {dice:.3f}. Open {report_path}, or the images in {overlay_directory}")
