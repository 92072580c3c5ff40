"""The output directory of a segmentation or an evaluation."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.cases import Case
from ..datasets.label_declaration import are_labels_declared
from ..datasets.label_schemes import check_label_agreement
from ..datasets.loading import map_values_to_classes
from ..datasets.tasks import Task
from ..errors import InputError, format_error_list, require_choice
from ..images.geometry import Scan
from ..metrics.protocols import get_protocol
from ..schemas.case_record import CaseRecord
from ..schemas.evaluation_summary import EvaluationSummary
from ..schemas.flags import FLAG_CAUSES, Flags, derive_confidence_flags
from ..schemas.legacy_origin import compute_legacy_origin
from ..storage.hashing import hash_files
from .aggregates import AggregateFiles
from .existing_masks import ExistingMaskReader
from .inputs import hash_label
from .ledger import FileLedger
from .measurements import CaseMeasurer
from .outputs import CaseOutputWriter
from .overwrite import OverwritePolicy, RunFingerprint, WorkPlan
from .records import CaseRecordStore, collect_remedies, describe_flags
from .rows import write_rows
from .summary import summarize_scores
from .tables import (
    METRICS_FILENAME,
    REPORT_FILENAME,
    SUMMARY_FILENAME,
    VOLUMES_FILENAME,
    ResultTables,
    build_result_tables,
)

logger = logging.getLogger("segbundle")

MASK_SUBDIRECTORY = "masks"
SCORE_RECORDS_SUBDIRECTORY = "score"


class ResultDirectory:
    """Writes masks, tables and a report to one directory.

    Call `plan` once, `add_mask` for each case that it returns, and `finish` once. Several threads or processes may
    call `add_mask` concurrently for different cases.

    Args:
        path: The output directory. Masks are written to it or, if they are scored, to its `masks` subdirectory.
        task: The segmentation task.
        label_values: The label scheme of the masks' values. Defaults to the task's first.
        protocol: The name of the scoring protocol, or None to skip scoring.
        tolerance: The tolerance of surface Dice, in the unit of the protocol's distances.
        resume: Whether to skip finished cases whose scan, weights and config are unchanged. A mask that was
            modified, or whose label has changed, is measured again.
        overwrite: Whether to replace earlier results. Only unmodified outputs of this package are ever replaced.
        report: Whether to render overlays and write report.html.
        extras: Whether to write "probabilities", "uncertainty" and "dicom_seg", each to a subdirectory of that name.
        notes: Additional entries for summary.json.

    Attributes:
        record_store: The records that `finish` reads. Until `plan` is called, these are the records of masks that are
            only scored, which are stored apart so that they never replace those of a segmentation.
        has_declared_values: Whether the user stated the label values, so that they are not questioned.
    """

    def __init__(
        self,
        path: str | Path,
        task: Task,
        label_values: str | None = None,
        protocol: str | None = None,
        tolerance: float = 1.0,
        resume: bool = False,
        overwrite: bool = False,
        report: bool = True,
        extras: Mapping[str, bool] | None = None,
        notes: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = Path(path)
        self.task = task
        self.label_scheme = label_values or task.default_scheme
        self.value_to_class = task.get_value_to_class(self.label_scheme)
        self.protocol = get_protocol(protocol) if protocol else None
        self.protocol_name = None if self.protocol is None else self.protocol.name
        self.tolerance = tolerance
        self.report = report
        self.extras = [name for name, enabled in (extras or {}).items() if enabled]
        self.notes = dict(notes or {})
        self.has_declared_values = label_values is not None
        self._fingerprint = self._build_fingerprint("", lambda: None)
        self._work_plan: WorkPlan | None = None

        is_evaluation = self.protocol is not None
        mask_directory = self.path / MASK_SUBDIRECTORY if is_evaluation else self.path
        self.measurer = CaseMeasurer(task, self.protocol, tolerance, render_overlays=report)
        self.ledger = FileLedger(self.path)
        self.record_store = CaseRecordStore(self.path, SCORE_RECORDS_SUBDIRECTORY)
        self._segmentation_store = CaseRecordStore(self.path)
        self.output_writer = CaseOutputWriter(
            self.path, mask_directory, task, self.label_scheme, self.extras, self.ledger
        )
        required_filenames = [VOLUMES_FILENAME]
        if is_evaluation:
            required_filenames += [METRICS_FILENAME, SUMMARY_FILENAME]
        if report:
            required_filenames.append(REPORT_FILENAME)
        self._aggregate_files = AggregateFiles(
            self.ledger, required_filenames, has_earlier_results=self._segmentation_store.directory.is_dir()
        )
        self.overwrite_policy = OverwritePolicy(
            self.ledger, self.output_writer, self._segmentation_store, self._aggregate_files, resume, overwrite
        )

    def plan(
        self, cases: Sequence[Case], config_hash: str, get_legacy_model_hash: Callable[[], str | None] = lambda: None
    ) -> list[Case]:
        """Check that every output may be written, and return the cases that must be segmented. Writes nothing.

        Args:
            cases: All cases of the run.
            config_hash: The hash of the weights and of the resolved config.
            get_legacy_model_hash: Returns `compute_legacy_model_hash` for this run, or None if the config has an
                override which that hash does not cover. It is called only for records of format 1.

        Raises:
            InputError: If an output would replace a file that the overwrite policy protects.
        """
        self.record_store = self._segmentation_store
        self._fingerprint = self._build_fingerprint(config_hash, cache(get_legacy_model_hash))
        self._work_plan = self.overwrite_policy.plan_work(cases, self._fingerprint)
        self.overwrite_policy.check_aggregate_files()
        pending_cases = self._work_plan.pending_cases
        if len(pending_cases) < len(cases):
            logger.info("Skipping %d finished cases.", len(cases) - len(pending_cases))
        return pending_cases

    def add_mask(
        self,
        case: Case,
        scan: Scan,
        mask: np.ndarray,
        confidence: list[list[float]] | None = None,
        probabilities: np.ndarray | None = None,
        flags: Flags | None = None,
    ) -> None:
        """Measure the mask of one case and write its outputs.

        Args:
            case: One of the cases that `plan` returned.
            scan: The image that was segmented.
            mask: Label values of shape (X, Y, Z, frames) on the grid of `scan`. Fortran order is the fastest.
            confidence: Values from 0 to 1, indexed by [frame][structure].
            probabilities: float32 of shape (X, Y, Z, frames, outputs), if `extras` requires them.
            flags: The structures that each of `FLAG_CAUSES` concerns, with an empty list for the whole case. If None,
                the only possible cause is a low `confidence`.
        """
        if flags is None:
            flags = derive_confidence_flags(confidence)
        for cause in flags:
            require_choice("A key of flags", cause, FLAG_CAUSES)
        prediction = map_values_to_classes(Scan(f"The mask of {scan.name}", mask, scan.geometry), self.value_to_class)
        record, overlay = self.measurer.measure_case(case, prediction, scan)
        self._register_legacy_outputs(record.case_id)
        # The record is deleted first and written last, so that an interrupted case never counts as finished.
        self.record_store.delete_record(record.case_id)
        self.output_writer.write_outputs(case, scan, mask, prediction.voxels, probabilities)
        mask_hash = hash_files([self.output_writer.get_mask_path(record.case_id)])
        provenance = self._fingerprint.build_provenance(case, mask_hash)
        record = replace(record, confidence=confidence, flags=flags, provenance=provenance)
        self.record_store.write_record(record, overlay)

    def finish(self, cases: Sequence[Case], failures: Mapping[str, str]) -> None:
        """Write the tables, the summary and the report.

        Args:
            cases: All cases of the run, including those that were skipped.
            failures: The error message of each failed case, by case id.

        Raises:
            InputError: If the labels use another numbering than the masks or, after all files are written, if a case
                has failed or a table would replace a file of the user.
        """
        mask_reader = ExistingMaskReader(self.output_writer, self.measurer, self.record_store)
        failures = dict(failures)
        if self._work_plan is not None:
            for case, _ in self._work_plan.existing_masks:
                self._register_legacy_outputs(case["case"])
            failures |= mask_reader.measure_masks(self._work_plan.existing_masks)
        records = self._read_finished_records(cases, failures, mask_reader)

        tables = build_result_tables(records, failures, self.protocol_name)
        summary = None
        if self.protocol is not None and tables.metrics:
            self._check_label_agreement(cases, records)
            summary = summarize_scores(tables.metrics, self.protocol, self.tolerance)
            summary = replace(summary, failed_case_ids=sorted(failures), notes=dict(self.notes))
            if external_ids := [record.case_id for record in records if record.is_external]:
                summary.notes["external_masks"] = external_ids
        error_messages = self._write_aggregate_files(records, tables, summary)
        self._log_results(records, summary)
        if failures:
            messages = [f"{case_id}: {message}" for case_id, message in failures.items()]
            error_messages.append(format_error_list(f"{len(failures)} case(s) failed:", messages))
        if error_messages:
            raise InputError("\n".join(error_messages))

    def _build_fingerprint(self, config_hash: str, get_legacy_model_hash: Callable[[], str | None]) -> RunFingerprint:
        def hash_measurement(case: Case) -> str:
            scoring = None if self.protocol is None else [hash_label(case), self.protocol_name, float(self.tolerance)]
            return hash_files([], case["patient"], case.get("exam"), scoring)

        def matches_legacy_origin(case: Case, origin: str) -> bool:
            model_hash = get_legacy_model_hash()
            options = (self.label_scheme, self.extras, self.protocol_name, self.tolerance)
            return model_hash is not None and origin == compute_legacy_origin(case, model_hash, *options)

        run_hash = hash_files([], config_hash, self.value_to_class, self.extras)
        return RunFingerprint(run_hash, hash_measurement, matches_legacy_origin)

    def _register_legacy_outputs(self, case_id: str) -> None:
        """Enter the outputs of an earlier release in the ledger, before their record of format 1 is replaced."""
        if self._work_plan is not None:
            for path, content_hash in self._work_plan.legacy_outputs.get(case_id, {}).items():
                self.ledger.register(path, [content_hash])

    def _read_finished_records(
        self, cases: Sequence[Case], failures: Mapping[str, str], mask_reader: ExistingMaskReader
    ) -> list[CaseRecord]:
        """Return the records of `cases` and, unless they are scored, those of the other masks in the directory."""
        case_ids = {case["case"] for case in cases}
        records = [self.record_store.read_record(case_id) for case_id in case_ids - failures.keys()]
        if self.protocol is None:
            other_records = [
                record for record in self.record_store.read_all_records() if record.case_id not in case_ids
            ]
            records += map(mask_reader.refresh_record, other_records)
        return sorted((record for record in records if record is not None), key=lambda record: record.case_id)

    def _check_label_agreement(self, cases: Sequence[Case], records: Sequence[CaseRecord]) -> None:
        """Question the numbering of the labels whose values are assumed rather than declared by a file."""
        declared_ids = {case["case"] for case in cases if "values_source" in case}
        evaluations = [
            record.evaluation for record in records if record.evaluation and record.case_id not in declared_ids
        ]
        confusions = [evaluation.confusion for evaluation in evaluations if evaluation.confusion is not None]
        is_declared = self.has_declared_values or are_labels_declared(cases, self.task)
        try:
            check_label_agreement(self.task, confusions, is_declared, cases[0].get("values"))
        except InputError:
            self._aggregate_files.write({})  # The tables of an earlier run do not describe these masks.
            raise

    def _write_aggregate_files(
        self, records: Sequence[CaseRecord], tables: ResultTables, summary: EvaluationSummary | None
    ) -> list[str]:
        """Write the files that describe all cases, and return an error message for each that cannot be replaced."""
        writers: dict[str, Callable[[Path], None]] = {
            filename: partial(write_rows, rows=rows) for filename, rows in tables.get_rows_by_filename().items()
        }
        if summary is not None:
            writers[SUMMARY_FILENAME] = summary.write
        if self.report and records:
            from .report import write_report  # `score` starts faster without Matplotlib and Jinja.

            writers[REPORT_FILENAME] = lambda path: write_report(
                path, self.task, records, summary, tables, self.record_store
            )
        return self._aggregate_files.write(writers)

    def _log_results(self, records: Sequence[CaseRecord], summary: EvaluationSummary | None) -> None:
        if summary is not None:
            mean_dice = summary.means["dice"].value
            logger.info("Mean Dice %s over %d cases (protocol %s).", mean_dice, summary.case_count, summary.protocol)
        flagged_cases = [f"{record.case_id}: {describe_flags(record)}" for record in records if record.flags]
        if flagged_cases:
            remedies = [f"{cause}: {remedy}" for cause, remedy in collect_remedies(records).items()]
            logger.warning("\n".join([format_error_list("Check these masks:", flagged_cases), *remedies]))
        if external_ids := [record.case_id for record in records if record.is_external]:
            heading = (
                "These masks were modified after they were written, or have no record. They were kept and measured as "
                "they are. Delete one to segment its scan again:"
            )
            logger.warning(format_error_list(heading, external_ids))
        logger.info("Results for %d case(s) are in %s", len(records), self.path)
