"""Render self-contained HTML pages. Jinja escapes every value, so names from files cannot inject markup."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..datasets.tasks import Task
from ..schemas.evaluation_summary import EvaluationSummary
from ..storage.atomic import write_bytes
from .overlays import ERROR_COLORS, get_class_colors
from .plots import TradeOffPoint, plot_distributions, plot_trade_offs, plot_training_curves
from .tables import TextTable, format_number

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


@dataclass(frozen=True)
class CaseEntry:
    """One case on the results page.

    Each sequence has one value per structure of the first frame. `dice_scores` and `distances` are empty if the case
    was not scored. `overlay` is a JPEG.
    """

    case_id: str
    volumes_ml: Sequence[float | None]
    confidences: Sequence[float | None]
    dice_scores: Sequence[float | None]
    distances: Sequence[float | None]
    case_confidence: float | None
    mean_dice: float | None
    mean_distance: float | None
    is_flagged: bool
    flag_description: str
    is_external: bool
    is_truncated: Sequence[bool]
    overlay: bytes | None


@dataclass(frozen=True)
class ExampleCase:
    """One case on the study page.

    Attributes:
        rank_name: Its rank among the cases, such as "median".
        panels: The caption and the JPEG of the label and of each method's mask.
    """

    case_id: str
    rank_name: str
    panels: list[tuple[str, bytes]]


def _encode_jpeg_uri(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


def _write_page(path: Path, template_name: str, **context: Any) -> None:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"format_number": format_number, "encode_jpeg_uri": _encode_jpeg_uri}
    write_bytes(path, environment.get_template(template_name).render(context).encode())


def write_training_page(path: Path, log_rows: Sequence[Mapping[str, Any]], settings: Mapping[str, Any]) -> None:
    """Write the report of a training run from the rows of its log.csv and the entries of its settings.json."""
    _write_page(
        path,
        "training.html",
        plot=plot_training_curves(log_rows),
        last_row=log_rows[-1],
        validation_rows=[row for row in log_rows if "val_dice" in row],
        settings={name: json.dumps(value, default=str) for name, value in settings.items()},
    )


def write_study_page(
    path: Path,
    title: str,
    notes: Sequence[str],
    tables: Sequence[TextTable],
    trade_off_points: Sequence[TradeOffPoint],
    examples: Sequence[ExampleCase],
    task: Task,
) -> None:
    """Write the report of a study: its notes, its tables, a plot of Dice against cost, and example masks."""
    _write_page(
        path,
        "study.html",
        title=title,
        notes=notes,
        tables=tables,
        plot=plot_trade_offs(trade_off_points) if trade_off_points else None,
        examples=examples,
        class_colors=get_class_colors(task),
    )


def write_results_page(
    path: Path,
    task: Task,
    cases: Sequence[CaseEntry],
    summary: EvaluationSummary | None,
    failure_rows: Sequence[Mapping[str, Any]],
    cardiac_rows: Sequence[Mapping[str, Any]],
    remedies: Mapping[str, str],
    max_overlay_count: int,
) -> None:
    """Write the report of a segmentation or an evaluation.

    Args:
        path: The HTML file.
        task: Provides the structure names and the class colors.
        cases: The cases in display order.
        summary: The mean scores, or None if the cases were not scored.
        failure_rows: The table of failed cases, by column name. It may be empty.
        cardiac_rows: The table of cardiac function, by column name. It may be empty.
        remedies: The remedy of each flag cause that occurs in `cases`.
        max_overlay_count: Number of cases beyond which `cases` has no overlays.
    """
    structures = list(task.structures)
    if summary is None:
        panels = {
            "Volume (ml)": [case.volumes_ml for case in cases],
            "Confidence": [case.confidences for case in cases],
        }
    else:
        panels = {
            "Dice": [case.dice_scores for case in cases],
            f"{summary.distance_name.upper()} ({summary.unit})": [case.distances for case in cases],
        }
    _write_page(
        path,
        "results.html",
        structures=structures,
        cases=cases,
        summary=summary,
        failure_rows=failure_rows,
        cardiac_rows=cardiac_rows,
        remedies=remedies,
        plot=plot_distributions(structures, panels) if len(cases) > 1 else None,
        class_colors=get_class_colors(task),
        error_colors=ERROR_COLORS,
        max_overlay_count=max_overlay_count,
    )
