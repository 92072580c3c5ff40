"""Run the unfinished jobs of a study, one subprocess per device, and write its report."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from ..datasets.cases import find_cases
from ..errors import InputError, find_user_error_message, format_error_list
from ..workflows.runner import open_workflow
from .directory import StudyDirectory
from .job import select_training_options
from .plan import Job, Study
from .report import write_study_report

logger = logging.getLogger("segbundle")

POLL_INTERVAL_SECONDS = 0.1


def _resolve_devices(device_option: str | Sequence[str]) -> list[str]:
    """Return one device per concurrent job. "auto" means every GPU or else the CPU, and a device may be repeated."""
    import torch

    from ..runtime.device import resolve_device

    if device_option in ("auto", "cuda") and torch.cuda.is_available():
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    names = device_option.split(",") if isinstance(device_option, str) else device_option
    return [str(resolve_device(name.strip())) for name in names]


def _validate_row(directory: StudyDirectory, job: Job) -> None:
    """Build the network of the job's row, so that an invalid option is reported before any training."""
    options = select_training_options(directory.build_job_options(job))
    options.update(device="cpu", output_dir=directory.get_job_directory(job).run_directory)
    try:
        open_workflow(directory.study.bundle_root, "train", **options).parser.get_parsed_content("network_def")
    except Exception as error:
        raise InputError(f"The row {job.row}: {find_user_error_message(error) or error.__cause__ or error}") from error


def _start_job(
    directory: StudyDirectory, job: Job, device: str, submission_scans: Path | None, concurrent_job_count: int
) -> subprocess.Popen:
    """Start the subprocess of a job. Concurrent jobs divide the CPU threads, and each writes to its own log file."""
    import torch

    job_directory = directory.write_job_record(job)
    logger.info("Running %s on %s, in %s", job, device, job_directory.path)
    command = [sys.executable, "-m", f"{__package__}.job", str(job_directory.path), device]
    if submission_scans is not None:
        command.append(str(submission_scans))
    thread_count = max(1, torch.get_num_threads() // concurrent_job_count)
    environment = os.environ | {"OMP_NUM_THREADS": str(thread_count)}
    with job_directory.log_path.open("ab") if concurrent_job_count > 1 else nullcontext() as log_file:
        return subprocess.Popen(command, stdout=log_file, stderr=log_file, env=environment)


def _run_jobs(directory: StudyDirectory, jobs: Mapping[Job, Path | None], devices: Sequence[str]) -> list[Job]:
    """Run `jobs`, each with its submission scans, and return those that failed.

    On SIGTERM or an exception the subprocesses are terminated and awaited, so that they save their checkpoints.
    """
    pending_jobs = deque(jobs)
    running_jobs: dict[int, tuple[Job, subprocess.Popen]] = {}  # by index into `devices`
    failed_jobs = []
    concurrent_job_count = min(len(devices), len(jobs))
    previous_handler = signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        while pending_jobs or running_jobs:
            for device_index, (job, process) in list(running_jobs.items()):
                if process.poll() is not None:
                    del running_jobs[device_index]
                    if process.returncode != 0:
                        failed_jobs.append(job)
            for device_index, device in enumerate(devices):
                if pending_jobs and device_index not in running_jobs:
                    job = pending_jobs.popleft()
                    process = _start_job(directory, job, device, jobs[job], concurrent_job_count)
                    running_jobs[device_index] = (job, process)
            time.sleep(POLL_INTERVAL_SECONDS)
    finally:
        for _, process in running_jobs.values():
            process.terminate()
        for _, process in running_jobs.values():
            process.wait()
        signal.signal(signal.SIGTERM, previous_handler)
    return failed_jobs


def _select_pending_jobs(
    directory: StudyDirectory, rows: Sequence[str], submission_scans: Path | None
) -> dict[Job, Path | None]:
    """Return the jobs to run with their submission scans, starting with the first fold and seed of every row."""
    jobs_by_row = [directory.study.list_jobs(row) for row in rows]
    pending_jobs: dict[Job, Path | None] = {}
    for index, jobs in enumerate(zip(*jobs_by_row, strict=True)):
        for job in jobs:
            if index == 0 and submission_scans is not None:
                pending_jobs[job] = submission_scans
            elif not directory.get_job_directory(job).is_finished():
                pending_jobs[job] = None
    return pending_jobs


def run_study(
    study: Study,
    dataset_directory: Path,
    output_directory: Path,
    row: str | None = None,
    submission_scans: Path | None = None,
) -> None:
    """Run or resume a study, and write its tables and its report.

    Args:
        study: The study.
        dataset_directory: The labeled dataset, as an absolute path.
        output_directory: The output directory, as an absolute path.
        row: The name or index of the only row to run. Defaults to all rows.
        submission_scans: Unlabeled scans that the first job of each row segments, for a challenge submission.

    Raises:
        InputError: If the study is invalid or, after the report is written, if a job failed.
    """
    rows = list(study.rows) if row is None else [study.resolve_row(row)]
    directory = StudyDirectory(study, dataset_directory, output_directory)
    directory.check_existing_results()
    if submission_scans is not None:
        find_cases(submission_scans, study.task)  # An invalid directory must raise before any training.

    pending_jobs = _select_pending_jobs(directory, rows, submission_scans)
    devices = []
    if pending_jobs:
        devices = _resolve_devices(study.common_options.get("device", "auto"))
        job_per_row = {job.row: job for job in pending_jobs}
        for job in job_per_row.values():
            _validate_row(directory, job)
    directory.initialize()
    failed_jobs = _run_jobs(directory, pending_jobs, devices) if pending_jobs else []

    write_study_report(directory)
    if failed_jobs:
        heading = f"{len(failed_jobs)} run(s) failed. The cause is above, or in its output.log:"
        messages = [f"{job}, in {directory.get_job_directory(job).path}" for job in failed_jobs]
        raise InputError(format_error_list(heading, messages))
