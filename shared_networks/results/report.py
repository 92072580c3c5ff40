"""Select and order the content of report.html. The `reports` package renders it."""

from collections.abc import Sequence
from pathlib import Path

from ..datasets.tasks import Task
from ..metrics.statistics import compute_mean
from ..reports.pages import CaseEntry, write_results_page
from ..schemas.case_record import CaseRecord
from ..schemas.evaluation_summary import EvaluationSummary
from ..schemas.flags import is_flagged, list_causes
from .records import CaseRecordStore, collect_remedies, describe_flags, sort_worst_first
from .tables import ResultTables

MAX_OVERLAY_COUNT = 60


def _build_case_entry(record: CaseRecord, structures: Sequence[str], overlay_path: Path | None) -> CaseEntry:
    scores = [] if record.evaluation is None else [record.evaluation.scores[name] for name in structures]
    dice_scores = [entry.dice for entry in scores]
    distances = [entry.distance for entry in scores]
    return CaseEntry(
        case_id=record.case_id,
        volumes_ml=[record.volumes[0][name] for name in structures],
        confidences=record.confidence[0] if record.confidence else [None] * len(structures),
        dice_scores=dice_scores,
        distances=distances,
        case_confidence=record.case_confidence,
        mean_dice=compute_mean(dice_scores),
        mean_distance=compute_mean(distances),
        is_flagged=is_flagged(record.flags),
        flag_description=describe_flags(record),
        is_external=record.is_external,
        is_truncated=["truncated" in list_causes(record.flags, name) for name in structures],
        overlay=None if overlay_path is None else overlay_path.read_bytes(),
    )


def write_report(
    path: Path,
    task: Task,
    records: Sequence[CaseRecord],
    summary: EvaluationSummary | None,
    tables: ResultTables,
    record_store: CaseRecordStore,
) -> None:
    """Write the HTML report. The worst cases come first, and the first `MAX_OVERLAY_COUNT` have an overlay."""
    entries = []
    for index, record in enumerate(sort_worst_first(records)):
        overlay_path = record_store.find_overlay_path(record.case_id) if index < MAX_OVERLAY_COUNT else None
        entries.append(_build_case_entry(record, list(task.structures), overlay_path))
    write_results_page(
        path,
        task,
        entries,
        summary,
        failure_rows=[row.to_columns() for row in tables.failures],
        cardiac_rows=[row.to_columns() for row in tables.agreement or tables.cardiac],
        remedies=collect_remedies(records),
        max_overlay_count=MAX_OVERLAY_COUNT,
    )
