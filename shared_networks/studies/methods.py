"""The accuracy and cost of one method, either measured by a study or published in a paper."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class MethodMetrics:
    """Means over cases, then over structures. Dice and sensitivity are in percent, and unknown values are None.

    Attributes:
        mean_dice_std: The standard deviation of `mean_dice` over seeds.
        dice: By structure name, as are `dice_std` (over cases), `sensitivity` and `distance`.
        gmac: Multiply-accumulate operations for one patch, in billions.
        inference_seconds: Time of the inferer on one scan.
        step_count: Number of training steps, averaged over the jobs, as is `training_minutes`.
    """

    mean_dice: float | None = None
    mean_dice_std: float | None = None
    mean_distance: float | None = None
    dice: dict[str, float | None] = field(default_factory=dict)
    dice_std: dict[str, float | None] = field(default_factory=dict)
    sensitivity: dict[str, float | None] = field(default_factory=dict)
    distance: dict[str, float | None] = field(default_factory=dict)
    case_count: int | None = None
    parameters_millions: float | None = None
    gmac: float | None = None
    inference_seconds: float | None = None
    step_count: float | None = None
    training_minutes: float | None = None
    device_name: str = ""

    @property
    def has_structure_metrics(self) -> bool:
        return bool(self.dice or self.dice_std or self.sensitivity or self.distance)


def format_method_name(row: str, group: str) -> str:
    """Return the name under which a row, or one group of its cases, appears in tables and in `published`."""
    return f"{row}, {group}" if group else row


@dataclass(frozen=True)
class MethodResult:
    """One line of a study's tables.

    Attributes:
        row: The name of the method.
        group: The group of cases, or "" for all cases.
    """

    row: str
    group: str
    source: Literal["measured", "published"]
    metrics: MethodMetrics

    @property
    def label(self) -> str:
        name = format_method_name(self.row, self.group)
        return f"{name} (published)" if self.source == "published" else name
