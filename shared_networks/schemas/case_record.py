"""The record of one finished case, stored in the `.records` subdirectory of a result directory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from ..storage.documents import write_json
from .flags import Flags, compute_case_confidence, derive_confidence_flags
from .versions import open_record

FORMAT_VERSION = 2
GRID_TOLERANCE_MM = 0.5

# Whether a structure is in both masks, only in the label, only in the prediction, or in neither.
DetectionStatus = Literal["found", "missed", "invented", "absent"]
# Milliliters by structure name. The values are None if the image has no spacing.
StructureVolumes = dict[str, float | None]


@dataclass(frozen=True)
class StructureScores:
    """The scores of one structure in one case. A score is None if the protocol leaves it undefined.

    Attributes:
        distance: The surface distance, in the unit of the case.
        distance_name: "hd95" or "hd", which is the key of `distance` in stored files.
    """

    dice: float | None
    distance: float | None
    sensitivity: float | None
    specificity: float | None
    surface_dice: float | None
    status: DetectionStatus
    distance_name: str = "hd95"

    @property
    def metrics(self) -> dict[str, float | None]:
        """The numeric scores by their stored names, in the column order of metrics.csv."""
        return {
            "dice": self.dice,
            self.distance_name: self.distance,
            "sensitivity": self.sensitivity,
            "specificity": self.specificity,
            "surface_dice": self.surface_dice,
        }

    def to_dict(self) -> dict[str, Any]:
        return {**self.metrics, "status": self.status}

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        distance_name = "hd" if "hd" in content else "hd95"
        return cls(
            dice=content["dice"],
            distance=content[distance_name],
            sensitivity=content["sensitivity"],
            specificity=content["specificity"],
            surface_dice=content["surface_dice"],
            status=content["status"],
            distance_name=distance_name,
        )


@dataclass(frozen=True)
class CaseEvaluation:
    """The comparison of one mask with its label.

    Attributes:
        unit: The unit of distances, "mm" or "voxels".
        scores: The scores by structure name.
        ground_truth_volumes: The volumes of the label.
        confusion: Voxel counts, indexed by [label class][predicted class]. None in records of format 1.
    """

    unit: str
    scores: dict[str, StructureScores]
    ground_truth_volumes: StructureVolumes
    confusion: list[list[int]] | None = None


@dataclass(frozen=True)
class Provenance:
    """The hashes of everything that a record depends on.

    Attributes:
        config_hash: Of the weights and the resolved config. None if the mask is not an unmodified output.
        image_hash: Of the scan and of how it is read.
        measurement_hash: Of what affects the record but not the mask: the label, the protocol and the patient.
        mask_hash: Of the mask file.
    """

    config_hash: str | None
    image_hash: str
    measurement_hash: str
    mask_hash: str


@dataclass(frozen=True)
class GridExtent:
    """An image grid, independent of the order and the direction in which its axes are stored.

    Attributes:
        axis_lengths: The number of voxels along each axis, in ascending order.
        bounds_mm: The three minimal and the three maximal RAS coordinates of its corners.
    """

    axis_lengths: list[int]
    bounds_mm: list[float]

    def matches(self, other: "GridExtent") -> bool:
        is_close = math.dist(self.bounds_mm, other.bounds_mm) <= GRID_TOLERANCE_MM
        return is_close and self.axis_lengths == other.axis_lengths


@dataclass(frozen=True)
class CaseRecord:
    """Everything that the tables and the report need to know about one case.

    Attributes:
        volumes: The volumes of the mask, per frame.
        evaluation: None if the mask was not scored.
        confidence: Values from 0 to 1, indexed by [frame][structure]. None if no estimate was made.
        provenance: None for masks that were only scored, and in records of format 1.
        legacy_origin: What format 1 stored instead. See `compute_legacy_origin`.
        flags: The causes of doubt about the mask.
        exam_id: None in records of format 1, as is `grid`.
    """

    case_id: str
    patient_id: str
    volumes: list[StructureVolumes]
    evaluation: CaseEvaluation | None = None
    confidence: list[list[float]] | None = None
    provenance: Provenance | None = None
    legacy_origin: str | None = None
    flags: Flags = field(default_factory=dict)
    exam_id: str | None = None
    grid: GridExtent | None = None

    @property
    def is_external(self) -> bool:
        """Whether the mask was modified after it was written, or was found in the directory without a record."""
        return self.provenance is not None and self.provenance.config_hash is None

    @property
    def has_volumes(self) -> bool:
        return None not in self.volumes[0].values()

    def matches_volumes(self, volumes: Sequence[StructureVolumes]) -> bool:
        """Return whether `volumes` are those of this record, up to the float32 precision of a NIfTI affine."""
        stored_values = [value or 0 for frame in self.volumes for value in frame.values()]
        values = [value or 0 for frame in volumes for value in frame.values()]
        if len(values) != len(stored_values):
            return False
        return all(math.isclose(*pair, rel_tol=1e-6) for pair in zip(values, stored_values, strict=True))

    @property
    def case_confidence(self) -> float | None:
        return compute_case_confidence(self.confidence)

    def write(self, path: Path) -> None:
        content: dict[str, Any] = {"format": FORMAT_VERSION, "case": self.case_id, "patient": self.patient_id}
        if self.evaluation is not None:
            content["unit"] = self.evaluation.unit
            content["scores"] = {name: scores.to_dict() for name, scores in self.evaluation.scores.items()}
            content["true_volumes"] = self.evaluation.ground_truth_volumes
            content["confusion"] = self.evaluation.confusion
        content["volumes"] = self.volumes
        content["exam"] = self.exam_id
        content["grid"] = None if self.grid is None else asdict(self.grid)
        content["provenance"] = None if self.provenance is None else asdict(self.provenance)
        content["confidence"] = self.confidence
        content["flags"] = self.flags
        write_json(path, content)

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_record(path, FORMAT_VERSION, "case record", "Delete it and run again.") as content:
            if content["format"] == 1:
                content["flags"] = derive_confidence_flags(content.get("confidence"))
            evaluation = None
            if "scores" in content:
                scores = {name: StructureScores.from_dict(entry) for name, entry in content["scores"].items()}
                evaluation = CaseEvaluation(content["unit"], scores, content["true_volumes"], content.get("confusion"))
            return cls(
                case_id=content["case"],
                patient_id=content["patient"],
                volumes=content["volumes"],
                evaluation=evaluation,
                confidence=content.get("confidence"),
                provenance=Provenance(**content["provenance"]) if content.get("provenance") else None,
                legacy_origin=content.get("origin"),
                exam_id=content.get("exam"),
                grid=GridExtent(**content["grid"]) if content.get("grid") else None,
                flags=content["flags"],
            )
