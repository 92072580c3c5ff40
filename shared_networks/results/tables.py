"""The CSV files of a result directory, built from the case records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..schemas.case_record import CaseRecord
from ..schemas.flags import is_flagged, list_causes
from .cardiac import build_agreement_rows, build_cardiac_rows
from .rows import AgreementRow, CardiacRow, FailureRow, MetricsRow, ResultRow, VolumeRow

VOLUMES_FILENAME = "volumes.csv"
CARDIAC_FILENAME = "cardiac.csv"
AGREEMENT_FILENAME = "agreement.csv"
METRICS_FILENAME = "metrics.csv"
SUMMARY_FILENAME = "summary.json"
FAILURES_FILENAME = "failures.csv"
REPORT_FILENAME = "report.html"


@dataclass(frozen=True)
class ResultTables:
    """The rows of each CSV file. A table without rows has no file."""

    volumes: list[VolumeRow]
    cardiac: list[CardiacRow]
    agreement: list[AgreementRow]
    metrics: list[MetricsRow]
    failures: list[FailureRow]

    def get_rows_by_filename(self) -> dict[str, Sequence[ResultRow]]:
        """Return the tables that have rows."""
        tables: dict[str, Sequence[ResultRow]] = {
            VOLUMES_FILENAME: self.volumes,
            CARDIAC_FILENAME: self.cardiac,
            AGREEMENT_FILENAME: self.agreement,
            METRICS_FILENAME: self.metrics,
            FAILURES_FILENAME: self.failures,
        }
        return {filename: rows for filename, rows in tables.items() if rows}


def _generate_volume_rows(record: CaseRecord, has_external_masks: bool) -> Iterator[VolumeRow]:
    case_confidence = record.case_confidence
    for frame_index, volumes in enumerate(record.volumes):
        for structure_index, (structure, volume_ml) in enumerate(volumes.items()):
            yield VolumeRow(
                case_id=record.case_id,
                structure=structure,
                volume_ml=volume_ml,
                confidence=record.confidence[frame_index][structure_index] if record.confidence else None,
                case_confidence=case_confidence,
                is_flagged=is_flagged(record.flags),
                flag_causes=list_causes(record.flags, structure),
                frame_number=frame_index + 1 if len(record.volumes) > 1 else None,
                is_external=record.is_external if has_external_masks else None,
            )


def _generate_metrics_rows(record: CaseRecord, protocol_name: str | None) -> Iterator[MetricsRow]:
    if protocol_name is None or record.evaluation is None:
        return
    for structure, scores in record.evaluation.scores.items():
        yield MetricsRow(record.case_id, record.patient_id, structure, scores, protocol_name, record.evaluation.unit)


def build_result_tables(
    records: Sequence[CaseRecord], failures: Mapping[str, str], protocol_name: str | None
) -> ResultTables:
    """Build all tables of a result directory.

    Args:
        records: The finished cases, in row order.
        failures: The error message of each failed case, by case id.
        protocol_name: The protocol with which the cases were scored, or None if they were not.
    """
    cardiac_rows = build_cardiac_rows(records)
    has_external_masks = any(record.is_external for record in records)
    return ResultTables(
        volumes=[row for record in records for row in _generate_volume_rows(record, has_external_masks)],
        cardiac=cardiac_rows,
        agreement=build_agreement_rows(cardiac_rows),
        metrics=[row for record in records for row in _generate_metrics_rows(record, protocol_name)],
        failures=[FailureRow(case_id, message) for case_id, message in failures.items()],
    )
