"""Arrange the results of a study as the rows of table.csv and as tables of text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..reports.tables import TextTable, format_number
from ..results.rows import ComparisonRow, ResultRow
from .aggregation import PERCENT
from .methods import MethodResult


@dataclass(frozen=True)
class MethodRow(ResultRow):
    """A row of table.csv: one structure of a method or, if `structure` is None, the mean over structures."""

    result: MethodResult
    structure: str | None

    def to_columns(self) -> dict[str, Any]:
        metrics = self.result.metrics
        scores: dict[str, Any]
        if self.structure is None:
            scores = {
                "structure": "mean",
                "dice": metrics.mean_dice,
                "deviation": metrics.mean_dice_std,
                "distance": metrics.mean_distance,
                "sensitivity": None,
            }
        else:
            scores = {
                "structure": self.structure,
                "dice": metrics.dice.get(self.structure),
                "deviation": metrics.dice_std.get(self.structure),
                "distance": metrics.distance.get(self.structure),
                "sensitivity": metrics.sensitivity.get(self.structure),
            }
        return {
            "row": self.result.row,
            "group": self.result.group,
            "source": self.result.source,
            **scores,
            "cases": metrics.case_count,
            "parameters": metrics.parameters_millions,
            "gmac": metrics.gmac,
            "seconds": metrics.inference_seconds,
            "steps": metrics.step_count,
            "minutes": metrics.training_minutes,
            "device": metrics.device_name,
        }


def build_method_rows(results: Sequence[MethodResult], structures: Sequence[str]) -> list[MethodRow]:
    """Return the rows of table.csv in long format."""
    rows = []
    for result in results:
        rows.append(MethodRow(result, None))
        if result.metrics.has_structure_metrics:
            rows += [MethodRow(result, structure) for structure in structures]
    return rows


def _build_method_table(caption: str, columns: Sequence[str], rows: Sequence[list[str]]) -> TextTable:
    """Build a table whose first column is the method. Methods without any value are omitted."""
    return TextTable(caption, ["Method", *columns], [row for row in rows if any(row[1:])])


def _format_structure_cells(values: Mapping[str, float | None], structures: Sequence[str]) -> list[str]:
    return [format_number(values.get(structure)) for structure in structures]


def _build_dice_table(results: Sequence[MethodResult], structures: Sequence[str]) -> TextTable:
    rows = []
    for result in results:
        metrics = result.metrics
        mean_cell = format_number(metrics.mean_dice, 2, metrics.mean_dice_std)
        structure_cells = [format_number(metrics.dice.get(name), 2, metrics.dice_std.get(name)) for name in structures]
        rows.append([result.label, mean_cell, *structure_cells, format_number(metrics.case_count, 0)])
    caption = "Dice (%), with the standard deviation over cases for a structure and over seeds for the mean"
    return _build_method_table(caption, ["Mean", *structures, "Cases"], rows)


def _build_distance_table(results: Sequence[MethodResult], structures: Sequence[str], caption: str) -> TextTable:
    rows = []
    for result in results:
        structure_cells = _format_structure_cells(result.metrics.distance, structures)
        rows.append([result.label, format_number(result.metrics.mean_distance), *structure_cells])
    return _build_method_table(caption, ["Mean", *structures], rows)


def _build_sensitivity_table(results: Sequence[MethodResult], structures: Sequence[str]) -> TextTable:
    rows = [[result.label, *_format_structure_cells(result.metrics.sensitivity, structures)] for result in results]
    return _build_method_table("Sensitivity (%)", structures, rows)


def _build_cost_table(results: Sequence[MethodResult]) -> TextTable:
    rows = [
        [
            result.label,
            format_number(result.metrics.parameters_millions),
            format_number(result.metrics.gmac),
            format_number(result.metrics.inference_seconds, 3),
            format_number(result.metrics.step_count, 0),
            format_number(result.metrics.training_minutes, 1),
            result.metrics.device_name,
        ]
        for result in results
        if not result.group
    ]
    caption = "Cost: multiply-adds for one patch, the network's time for one scan, and the length of training"
    return _build_method_table(caption, ["Parameters (M)", "GMAC", "Seconds", "Steps", "Minutes", "Device"], rows)


def _build_comparison_table(comparisons: Sequence[ComparisonRow]) -> TextTable:
    rows = [
        [
            str(comparison.second_method),
            comparison.structure,
            f"{PERCENT * comparison.test.mean_improvement:+.2f}",
            format_number(comparison.improved_percent, 1),
            f"{comparison.test.p_value:.2g}",
            f"{comparison.holm_p_value:.2g}",
        ]
        for comparison in comparisons
    ]
    caption = f"Whether {comparisons[0].first_method} has the higher Dice: one-sided Wilcoxon tests over patients"
    return TextTable(caption, ["Against", "Structure", "Gain", "Improved (%)", "p", "p, Holm"], rows)


def build_text_tables(
    results: Sequence[MethodResult],
    comparisons: Sequence[ComparisonRow],
    structures: Sequence[str],
    distance_caption: str,
) -> list[TextTable]:
    """Return the non-empty tables of Dice, distance, sensitivity, cost and paired tests."""
    tables = [
        _build_dice_table(results, structures),
        _build_distance_table(results, structures, distance_caption),
        _build_sensitivity_table(results, structures),
        _build_cost_table(results),
    ]
    if comparisons:
        tables.append(_build_comparison_table(comparisons))
    return [table for table in tables if table.rows]
