"""The row types of the CSV files. The keys that `to_columns` returns are the documented column names."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..metrics.paired_tests import PairedTestResult
from ..metrics.statistics import BlandAltmanAgreement
from ..schemas.case_record import StructureScores
from ..storage.tables import write_csv


class ResultRow(ABC):
    """One row of a CSV file."""

    @abstractmethod
    def to_columns(self) -> dict[str, Any]:
        """Return the cells by column name, in column order."""


def write_rows(path: Path, rows: Sequence[ResultRow]) -> None:
    write_csv(path, [row.to_columns() for row in rows])


@dataclass(frozen=True)
class VolumeRow(ResultRow):
    """A row of volumes.csv: one structure in one frame of a case.

    Attributes:
        confidence: The confidence of the structure, or None if no estimate was made.
        is_flagged: Whether the case needs review.
        flag_causes: The causes that concern the whole case or this structure.
        frame_number: Counted from 1. None if the case has a single frame.
        is_external: Whether the mask is not the model's unmodified output. None if that is so for no case.
    """

    case_id: str
    structure: str
    volume_ml: float | None
    confidence: float | None
    case_confidence: float | None
    is_flagged: bool
    flag_causes: list[str]
    frame_number: int | None
    is_external: bool | None = None

    def to_columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {"case": self.case_id, "structure": self.structure, "volume_ml": self.volume_ml}
        if self.confidence is not None:
            columns["confidence"] = self.confidence
            columns["case_confidence"] = self.case_confidence
        if self.confidence is not None or self.is_flagged or self.flag_causes:
            columns["flagged"] = self.is_flagged
            columns["flag_causes"] = " ".join(self.flag_causes)
        if self.frame_number is not None:
            columns["frame"] = self.frame_number
        if self.is_external is not None:
            columns["external_mask"] = self.is_external
        return columns


@dataclass(frozen=True)
class MetricsRow(ResultRow):
    """A row of metrics.csv: the scores of one structure in one case."""

    case_id: str
    patient_id: str
    structure: str
    scores: StructureScores
    protocol: str
    unit: str

    def to_columns(self) -> dict[str, Any]:
        return {
            "case": self.case_id,
            "structure": self.structure,
            **self.scores.to_dict(),
            "protocol": self.protocol,
            "unit": self.unit,
            "patient": self.patient_id,
        }


@dataclass(frozen=True)
class FailureRow(ResultRow):
    """A row of failures.csv: a case that could not be processed."""

    case_id: str
    error_message: str

    def to_columns(self) -> dict[str, Any]:
        return {"case": self.case_id, "cause": self.error_message}


@dataclass(frozen=True)
class CardiacFunction:
    """End-diastolic volume, end-systolic volume and ejection fraction of both ventricles, and the myocardial mass."""

    lv_edv_ml: float
    lv_esv_ml: float
    lv_ef_percent: float | None
    rv_edv_ml: float
    rv_esv_ml: float
    rv_ef_percent: float | None
    myocardial_mass_g: float


@dataclass(frozen=True)
class CardiacRow(ResultRow):
    """A row of cardiac.csv: the cardiac function of one exam, from the masks and from the labels if they exist."""

    patient_id: str
    frame_count: int
    prediction: CardiacFunction
    ground_truth: CardiacFunction | None
    exam_id: str
    case_ids: list[str]

    def to_columns(self) -> dict[str, Any]:
        columns = {"patient": self.patient_id, "frames": self.frame_count, **asdict(self.prediction)}
        if self.ground_truth is not None:
            columns |= {f"true_{measure}": value for measure, value in asdict(self.ground_truth).items()}
        return columns | {"exam": self.exam_id, "cases": " ".join(self.case_ids)}


@dataclass(frozen=True)
class AgreementRow(ResultRow):
    """A row of agreement.csv: the agreement of masks and labels in one field of `CardiacFunction`."""

    measure: str
    agreement: BlandAltmanAgreement

    def to_columns(self) -> dict[str, Any]:
        return {
            "measure": self.measure,
            "patients": self.agreement.pair_count,
            "bias": self.agreement.bias,
            "lower_limit": self.agreement.lower_limit,
            "upper_limit": self.agreement.upper_limit,
        }


@dataclass(frozen=True)
class ComparisonRow(ResultRow):
    """A row of comparison.csv: one paired test of two methods.

    Attributes:
        holm_p_value: The p-value, adjusted for all rows of the file.
        patient_p_value: The p-value of the test on patient means, if `test` is on cases and some share a patient.
        first_method: In a study, the row that is tested for being better.
        second_method: In a study, the row that it is tested against.
    """

    structure: str
    metric: str
    test: PairedTestResult
    holm_p_value: float | None = None
    patient_p_value: float | None = None
    first_method: str | None = None
    second_method: str | None = None

    @property
    def improved_percent(self) -> float:
        return 100 * self.test.improved_count / self.test.pair_count

    def to_columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        if self.first_method is not None:
            columns["first"] = self.first_method
            columns["second"] = self.second_method
        columns |= {
            "structure": self.structure,
            "metric": self.metric,
            "improved_percent": self.improved_percent,
            "p": self.test.p_value,
            "p_holm": self.holm_p_value,
            "pairs": self.test.pair_count,
            "improved": self.test.improved_count,
            "tied": self.test.tied_count,
            "worse": self.test.worse_count,
            "mean_gain": self.test.mean_improvement,
            "p_is": "exact" if self.test.is_exact else "approximate",
        }
        if self.patient_p_value is not None:
            columns["p_by_patient"] = self.patient_p_value
        return columns
