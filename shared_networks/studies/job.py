"""Run one job of a study: train, evaluate and measure the cost. This module is the entry point of the subprocess."""

import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..bundling.locate import read_bundle_task
from ..datasets.cases import find_cases
from ..datasets.filenames import detect_label_scheme
from ..results.ledger import FileLedger
from ..schemas.job_record import JobRecord
from ..schemas.run_settings import FILENAME as SETTINGS_FILENAME
from ..storage.atomic import open_atomic
from ..storage.documents import read_json, write_json
from ..workflows.process import configure_cli_process
from ..workflows.runner import open_workflow, run_workflow
from .directory import JobDirectory
from .plan import PATH_OPTIONS

EVALUATION_ONLY_OPTIONS = (
    "protocol",
    "tolerance",
    "report",
    "label_values",
    "save_probabilities",
    "save_uncertainty",
    "dicom_seg",
)


def select_training_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in EVALUATION_ONLY_OPTIONS}


def _relocate_run(job_directory: JobDirectory, options: Mapping[str, Any]) -> None:
    """Update the paths that an interrupted run has stored, since the study or its inputs may have been moved.

    The study has already compared those files by content. The format of settings.json is kept, because a bundle's
    embedded code reads it.
    """
    settings_path = job_directory.run_directory / SETTINGS_FILENAME
    settings = read_json(settings_path)
    moved_paths = {name: options[name] for name in PATH_OPTIONS if name in options and name in settings["overrides"]}
    if any(settings["overrides"][name] != path for name, path in moved_paths.items()):
        settings["overrides"] |= moved_paths
        write_json(settings_path, settings)


def _build_unlabeled_overrides(bundle_root: Path) -> dict[str, Any]:
    """Return the overrides that turn the evaluation workflow into a segmentation of unlabeled scans.

    Unlike the inference workflow, it accepts every option of training. The case list is that of the bundle's own
    inference config, so it suits the code that the bundle embeds.
    """
    datalist = read_json(bundle_root / "configs" / "inference.json")["datalist"]
    return {"datalist": datalist, "results::protocol": "$None", "results::notes": "$None"}


def _train_and_evaluate(job_directory: JobDirectory, bundle_root: Path, options: Mapping[str, Any]) -> None:
    from .cost import measure_cost  # It imports torch.

    if job_directory.has_checkpoint():
        _relocate_run(job_directory, options)
    run_workflow(
        bundle_root,
        "train",
        **select_training_options(options),
        output_dir=job_directory.run_directory,
        resume=job_directory.has_checkpoint(),
    )
    evaluation_options = {
        **options,
        "ckpt_path": job_directory.weights_path,
        "output_dir": job_directory.evaluation_directory,
        "overwrite": True,
        "resume": True,
    }
    workflow = open_workflow(bundle_root, "evaluate", **evaluation_options)
    workflow.run()
    measure_cost(workflow.parser.get_parsed_content).write(job_directory.cost_path)
    workflow.finalize()


def _write_submission(
    job_directory: JobDirectory, bundle_root: Path, options: Mapping[str, Any], scan_directory: Path
) -> None:
    """Segment `scan_directory` into a flat archive of CASE.nii.gz files, in the label scheme of those scans."""
    output_directory = job_directory.path.parent / "submission"
    task = read_bundle_task(bundle_root)
    cases = find_cases(scan_directory, task)
    segmentation_options = {
        "label_values": detect_label_scheme(cases[0]["image"], task),
        **options,
        **_build_unlabeled_overrides(bundle_root),
        "dataset_dir": scan_directory,
        "ckpt_path": job_directory.weights_path,
        "output_dir": output_directory,
        "overwrite": True,
        "resume": True,
    }
    run_workflow(bundle_root, "evaluate", **segmentation_options)

    archive_path = output_directory.with_suffix(".zip")
    ledger = FileLedger(archive_path.parent)
    if archive_path.exists() and not ledger.has_record(archive_path):
        ledger.back_up([archive_path])
    with ledger.stage(archive_path) as path, open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        for case in cases:
            filename = f"{case['case']}.nii.gz"
            archive.write(output_directory / filename, filename.replace("/", "_"))


def run_job(job_directory: JobDirectory, device: str, submission_scans: Path | None = None) -> None:
    """Run or resume the job that job.json describes.

    Args:
        job_directory: The directory of the job.
        device: The device for training and inference.
        submission_scans: Unlabeled scans to segment with the trained weights, for a challenge submission.
    """
    record = JobRecord.read(job_directory.record_path)
    options = record.options | {"device": device}
    if not job_directory.is_finished():
        _train_and_evaluate(job_directory, record.bundle_root, options)
    if submission_scans is not None:
        _write_submission(job_directory, record.bundle_root, options, submission_scans)


if __name__ == "__main__":
    configure_cli_process()
    run_job(JobDirectory(Path(sys.argv[1])), sys.argv[2], Path(sys.argv[3]) if len(sys.argv) > 3 else None)
