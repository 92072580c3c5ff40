"""Storage of the record and the overlay image of each finished case."""

import hashlib
import math
from collections.abc import Iterable
from pathlib import Path

from ..metrics.statistics import compute_mean
from ..schemas.case_record import CaseRecord
from ..schemas.flags import FLAG_CAUSES, LOW_CONFIDENCE_THRESHOLD, list_causes
from ..storage.atomic import write_bytes
from .ledger import RECORDS_SUBDIRECTORY


def describe_flags(record: CaseRecord) -> str:
    """Return the causes of a case with their structures, as in "skull, truncated (liver, spleen)"."""
    descriptions = []
    for cause in list_causes(record.flags):
        details = list(record.flags[cause])
        confidence = record.case_confidence
        if cause == "low_confidence" and confidence is not None and confidence < LOW_CONFIDENCE_THRESHOLD:
            details.append(f"confidence {confidence:.2f}")
        descriptions.append(f"{cause} ({', '.join(details)})" if details else cause)
    return ", ".join(descriptions)


def collect_remedies(records: Iterable[CaseRecord]) -> dict[str, str]:
    """Return the remedy of each cause that occurs in `records`."""
    causes = {cause for record in records for cause in record.flags}
    return {cause: remedy for cause, remedy in FLAG_CAUSES.items() if cause in causes}


def sort_worst_first(records: Iterable[CaseRecord]) -> list[CaseRecord]:
    """Sort by mean Dice or, for cases that were not scored, by confidence. Cases with neither come last."""

    def get_sort_key(record: CaseRecord) -> tuple[float, str]:
        if record.evaluation is None:
            quality = record.case_confidence
        else:
            quality = compute_mean(scores.dice for scores in record.evaluation.scores.values())
        return (math.inf if quality is None else quality), record.case_id

    return sorted(records, key=get_sort_key)


class CaseRecordStore:
    """The `.records` subdirectory of a result directory. Files are named by the hash of their case id.

    Args:
        output_directory: The result directory.
        subdirectory: Separates these records from others of the same cases.
    """

    def __init__(self, output_directory: Path, subdirectory: str = "") -> None:
        self.directory = output_directory / RECORDS_SUBDIRECTORY / subdirectory

    def _get_path(self, case_id: str, suffix: str) -> Path:
        case_hash = hashlib.sha256(case_id.encode()).hexdigest()[:20]
        return self.directory / f"{case_hash}{suffix}"

    def get_record_path(self, case_id: str) -> Path:
        return self._get_path(case_id, ".json")

    def read_record(self, case_id: str) -> CaseRecord | None:
        """Return the record of a case, or None if the case is not finished."""
        path = self.get_record_path(case_id)
        return CaseRecord.read(path) if path.exists() else None

    def read_all_records(self) -> list[CaseRecord]:
        return [CaseRecord.read(path) for path in self.directory.glob("*.json")]

    def write_record(self, record: CaseRecord, overlay: bytes | None) -> None:
        """Write the JPEG `overlay`, or delete an earlier one, and then the record that marks the case as finished."""
        overlay_path = self._get_path(record.case_id, ".jpg")
        if overlay is None:
            overlay_path.unlink(missing_ok=True)
        else:
            write_bytes(overlay_path, overlay)
        record.write(self.get_record_path(record.case_id))

    def delete_record(self, case_id: str) -> None:
        self.get_record_path(case_id).unlink(missing_ok=True)

    def delete_overlay(self, case_id: str) -> None:
        self._get_path(case_id, ".jpg").unlink(missing_ok=True)

    def find_overlay_path(self, case_id: str) -> Path | None:
        """Return the JPEG overlay of a case, or None if it has none."""
        path = self._get_path(case_id, ".jpg")
        return path if path.exists() else None

    def list_overlay_paths(self) -> list[Path]:
        """Return the JPEG overlays of all finished cases in the order of the report, with the worst case first."""
        paths = [self.find_overlay_path(record.case_id) for record in sort_worst_first(self.read_all_records())]
        return [path for path in paths if path is not None]

    def has_dicom_seg_marker(self, case_id: str) -> bool:
        """Return whether a release up to 0.3.0 recorded that it wrote the DICOM SEG of a case."""
        return self._get_path(case_id, ".seg").exists()
