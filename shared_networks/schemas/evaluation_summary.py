"""summary.json: the mean scores of an evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..storage.documents import write_json
from .versions import open_record

FORMAT_VERSION = 1
INTERVAL_SUFFIX = "_interval"


@dataclass(frozen=True)
class MeanEstimate:
    """The mean of one metric.

    Attributes:
        value: None if no case has a score.
        interval: The lower and upper bound of the 95% bootstrap confidence interval. None for a single patient.
    """

    value: float | None
    interval: list[float] | None


def _serialize_means(means: Mapping[str, MeanEstimate]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for metric, estimate in means.items():
        content[metric] = estimate.value
        content[metric + INTERVAL_SUFFIX] = estimate.interval
    return content


def _deserialize_means(content: Mapping[str, Any]) -> dict[str, MeanEstimate]:
    metrics = [key for key in content if key + INTERVAL_SUFFIX in content]
    return {metric: MeanEstimate(content[metric], content[metric + INTERVAL_SUFFIX]) for metric in metrics}


@dataclass(frozen=True)
class StructureSummary:
    """The scores of one structure over all cases.

    Attributes:
        means: The means over cases, by metric name.
        case_count: Number of cases with a Dice score.
        false_negative_count: Number of cases with the status "missed".
        false_positive_count: Number of cases with the status "invented".
        true_negative_count: Number of cases with the status "absent".
    """

    means: dict[str, MeanEstimate]
    case_count: int
    false_negative_count: int
    false_positive_count: int
    true_negative_count: int

    def to_dict(self) -> dict[str, Any]:
        return {
            **_serialize_means(self.means),
            "cases": self.case_count,
            "missed": self.false_negative_count,
            "invented": self.false_positive_count,
            "absent": self.true_negative_count,
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        return cls(
            means=_deserialize_means(content),
            case_count=content["cases"],
            false_negative_count=content["missed"],
            false_positive_count=content["invented"],
            true_negative_count=content["absent"],
        )


@dataclass(frozen=True)
class EvaluationSummary:
    """The scores of an evaluation, averaged over cases for each structure and then over structures.

    Attributes:
        protocol: The name of the scoring protocol.
        protocol_description: The rules of that protocol.
        unit: The unit of distances and of `surface_dice_tolerance`, "mm" or "voxels".
        means: The means over structures, by metric name.
        notes: Additional top-level entries of the file, such as "subset".
    """

    protocol: str
    protocol_description: str
    unit: str
    surface_dice_tolerance: float
    case_count: int
    patient_count: int
    means: dict[str, MeanEstimate]
    structures: dict[str, StructureSummary]
    failed_case_ids: list[str] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def distance_name(self) -> str:
        return "hd" if "hd" in self.means else "hd95"

    @property
    def leaked_case_count(self) -> int:
        """Number of scored cases whose patients were in the training or validation set of the weights."""
        return self.notes.get("cases_seen_in_training", 0)

    def write(self, path: Path) -> None:
        content = {
            "format": FORMAT_VERSION,
            "protocol": self.protocol,
            "definition": self.protocol_description,
            "unit": self.unit,
            "surface_dice_tolerance": self.surface_dice_tolerance,
            "cases": self.case_count,
            "patients": self.patient_count,
            "mean": _serialize_means(self.means),
            "structures": {name: structure.to_dict() for name, structure in self.structures.items()},
            "failed": self.failed_case_ids,
            **self.notes,
        }
        write_json(path, content)

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_record(path, FORMAT_VERSION, "summary", "Score the masks again.") as content:
            del content["format"]
            structures = content.pop("structures")
            return cls(
                protocol=content.pop("protocol"),
                protocol_description=content.pop("definition"),
                unit=content.pop("unit"),
                surface_dice_tolerance=content.pop("surface_dice_tolerance"),
                case_count=content.pop("cases"),
                patient_count=content.pop("patients"),
                means=_deserialize_means(content.pop("mean")),
                structures={name: StructureSummary.from_dict(entry) for name, entry in structures.items()},
                failed_case_ids=content.pop("failed"),
                notes=content,
            )
