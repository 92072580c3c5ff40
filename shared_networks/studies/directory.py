"""The output directory of a study: the splits that all rows share, and one subdirectory per job."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..datasets.cases import Case, apply_reader_options, find_cases
from ..datasets.splits import DEFAULT_SPLIT_SEED
from ..datasets.validation import build_validated_split, inspect_case
from ..errors import InputError
from ..results.ledger import FileLedger
from ..schemas.job_record import JobRecord
from ..schemas.study_record import StudyRecord
from ..storage.documents import write_json
from .groups import find_group_case_ids
from .plan import ROWS_SUBDIRECTORY, Job, Study, make_slug
from .signatures import (
    compute_content_signature,
    compute_dataset_signature,
    compute_option_signature,
    require_same_signature,
)

REPORT_FILENAMES = ("table.csv", "comparison.csv", "table.md", "table.tex", "report.html")


@dataclass(frozen=True)
class JobDirectory:
    """The paths of one job."""

    path: Path

    @property
    def record_path(self) -> Path:
        return self.path / "job.json"

    @property
    def cost_path(self) -> Path:
        return self.path / "cost.json"

    @property
    def log_path(self) -> Path:
        return self.path / "output.log"

    @property
    def run_directory(self) -> Path:
        return self.path / "run"

    @property
    def weights_path(self) -> Path:
        return self.run_directory / "model.pt"

    @property
    def evaluation_directory(self) -> Path:
        return self.path / "eval"

    def has_checkpoint(self) -> bool:
        return (self.run_directory / "checkpoint.pt").exists()

    def is_finished(self) -> bool:
        """Return whether the cost record exists, which is the last file that a job writes."""
        return self.cost_path.exists()


class StudyDirectory:
    """Checks and prepares the output directory of a study. The constructor writes nothing.

    Args:
        study: The study.
        dataset_directory: The labeled dataset.
        path: The output directory.
    """

    def __init__(self, study: Study, dataset_directory: Path, path: Path) -> None:
        self.study = study
        self.dataset_directory = dataset_directory
        self.path = path
        self.record_path = path / "study.json"
        self.lock_path = path / ".lock"
        self.ledger = FileLedger(path)

        options = study.common_options
        cases = find_cases(dataset_directory, study.task, labelled=True, skip=[path])
        self.cases = apply_reader_options(cases, study.task, options.get("channel_order"), options.get("series"))
        self.group_case_ids = {
            group: find_group_case_ids(group, self.cases, dataset_directory) for group in study.groups
        }
        self._signature = {
            **compute_option_signature(options),
            "bundle": study.bundle_root.name,
            "data": compute_dataset_signature(cases),
            **compute_content_signature(cases, study.bundle_root),
        }
        self._row_signatures = {
            row: self._signature | compute_option_signature(row_options) for row, row_options in study.rows.items()
        }

    def get_split_path(self, fold: int | None) -> Path:
        filename = "split.json" if fold is None else f"fold{fold}.json"
        return self.path / "splits" / filename

    def get_job_directory(self, job: Job) -> JobDirectory:
        return JobDirectory(self.path / job.relative_directory)

    def check_existing_results(self) -> None:
        """Raise `InputError` if the directory contains other files, or results that were made with other settings."""
        if self.record_path.exists():
            stored = StudyRecord.read(self.record_path).signature
            require_same_signature(self.path, stored, self._signature, "Choose another directory.")
        elif self.path.is_file() or any(entry.name != ROWS_SUBDIRECTORY for entry in self.path.glob("[!.]*")):
            raise InputError(f"{self.path} is not empty, and contains no study. Choose another directory.")

        remedy = "Restore the earlier value, rename the row, or choose another directory."
        for row, signature in self._row_signatures.items():
            for path in sorted((self.path / ROWS_SUBDIRECTORY / make_slug(row)).glob("[!.]*/")):
                job_directory = JobDirectory(path)
                has_results = job_directory.has_checkpoint() or job_directory.is_finished()
                if has_results and job_directory.record_path.exists():
                    stored = JobRecord.read(job_directory.record_path).signature
                    require_same_signature(path, stored, signature, remedy)

    def initialize(self) -> None:
        """Write study.json and the missing splits. The processes of a job array may call this concurrently."""
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.lock_path):
            self.check_existing_results()
            splits = self._build_splits([fold for fold in self.study.folds if not self.get_split_path(fold).exists()])
            self._check_report_files()
            StudyRecord(self._signature).write(self.record_path)
            for fold, split in splits.items():
                write_json(self.get_split_path(fold), split)

    def _check_report_files(self) -> None:
        """Raise `InputError` if a report file was modified. Those of a study without a ledger are backed up."""
        paths = [self.path / filename for filename in REPORT_FILENAMES]
        if not any(self.ledger.has_record(path) for path in paths):
            self.ledger.back_up([path for path in paths if path.exists()])
        for path in paths:
            self.ledger.require_replaceable(path)

    def build_job_options(self, job: Job) -> dict[str, Any]:
        """Return the workflow options of a job, except for its device and its output directories."""
        common_options = {name: value for name, value in self.study.common_options.items() if name != "device"}
        return {
            "cache_dir": self.path / "cache",
            **self.study.rows[job.row],
            **common_options,
            "dataset_dir": self.dataset_directory,
            "data_list_file_path": self.get_split_path(job.fold),
            "seed": job.seed,
        }

    def write_job_record(self, job: Job) -> JobDirectory:
        job_directory = self.get_job_directory(job)
        record = JobRecord(self._row_signatures[job.row], self.study.bundle_root, self.build_job_options(job))
        record.write(job_directory.record_path)
        return job_directory

    def _build_splits(self, folds: Sequence[int | None]) -> dict[int | None, dict[str, list[str]]]:
        """Return the case ids of each subset, by fold.

        The scored cases are always the "test" subset, so that no checkpoint is selected on them.
        """
        task = self.study.task
        split_file = self.study.common_options.get("data_list_file_path")
        split_seed = self.study.common_options.get("split_seed", DEFAULT_SPLIT_SEED)
        fingerprints: dict[str, str] = {}

        def get_fingerprint(case: Case) -> str:
            if case["case"] not in fingerprints:
                fingerprints[case["case"]] = inspect_case(case, task)
            return fingerprints[case["case"]]

        splits = {}
        for fold in folds:
            split = build_validated_split(self.cases, task, get_fingerprint, split_file, fold, split_seed)
            if fold is not None or not split["test"]:
                split = {"train": split["train"], "val": [], "test": split["val"]}
            if not split["test"]:
                raise InputError(
                    f"{split_file or self.dataset_directory} leaves no cases to score. List some under 'test'."
                )
            splits[fold] = {subset: [case["case"] for case in cases] for subset, cases in split.items()}
        return splits
