"""Render plots as SVG data URIs that a page embeds."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

RC_PARAMS: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "plot",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
FIGURE_WIDTH_INCHES = 9.6
MAX_VECTOR_POINT_COUNT = 1000  # More points are rasterized, to limit the size of the SVG.
MAX_MARKED_POINT_COUNT = 29  # Longer curves have no markers.
METHOD_MARKERS = "osD^v"
METHOD_COLOR_COUNT = 9  # Coprime with the number of markers, so that 45 methods look different.
LEGEND_COLUMN_COUNT = 3


@dataclass(frozen=True)
class TradeOffPoint:
    """The accuracy and the costs of one method. `costs` is keyed by axis label."""

    name: str
    mean_dice_percent: float
    costs: dict[str, float]


def _encode_data_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _draw_strip_plot(axes: Axes, samples: Sequence[Sequence[float]]) -> None:
    """Draw each sample in its own row: the interquartile range, the jittered values and the median."""
    rows = [row for row, sample in enumerate(samples) if len(sample) > 0]
    if not rows:
        return
    lower, median, upper = np.transpose([np.percentile(samples[row], [25, 50, 75]) for row in rows])
    axes.hlines(rows, lower, upper, color="#c9d7ec", linewidth=13)
    values = np.concatenate([samples[row] for row in rows])
    positions = np.repeat(rows, [len(samples[row]) for row in rows])
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
    is_rasterized = len(values) > MAX_VECTOR_POINT_COUNT
    axes.plot(values, positions + jitter, ".", color="#27508f", markersize=4, rasterized=is_rasterized)
    axes.plot(median, rows, "|", color="black", markersize=13)


def plot_distributions(structures: Sequence[str], panels: Mapping[str, Sequence[Sequence[float | None]]]) -> str:
    """Plot the distribution over cases of each measure and structure.

    Args:
        structures: The structure names, one per row of the plot.
        panels: By axis label, the values indexed by [case][structure]. None is omitted.
    """
    with rc_context(RC_PARAMS):
        height = 0.8 + 0.32 * len(structures)
        figure = Figure((FIGURE_WIDTH_INCHES, height))
        figure.subplots_adjust(left=0.14, right=0.98, bottom=0.5 / height, top=1 - 0.1 / height, wspace=0.08)
        panel_axes = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, (label, table) in zip(panel_axes, panels.items(), strict=True):
            samples = [[value for value in column if value is not None] for column in zip(*table, strict=True)]
            _draw_strip_plot(axes, samples)
            axes.set(xlabel=label, ylim=(len(structures) - 0.5, -0.5), yticks=[])
        panel_axes[0].set_yticks(range(len(structures)), structures)
        return _encode_data_uri(figure)


def _draw_training_curve(axes: Axes, log_rows: Sequence[Mapping[str, Any]], column: str) -> None:
    rows = [row for row in log_rows if column in row]
    steps = [row["step"] for row in rows]
    values = [row[column] for row in rows]
    marker = "." if len(rows) <= MAX_MARKED_POINT_COUNT else ""
    if column == "val_dice":
        axes.plot(steps, values, marker=marker, label="mean", color="black")
    else:
        axes.plot(steps, values, marker=marker, label=column.removeprefix("val_"), linewidth=1)


def plot_training_curves(log_rows: Sequence[Mapping[str, Any]]) -> str:
    """Plot the loss, the learning rate and the validation Dice from the rows of log.csv."""
    columns = dict.fromkeys(column for row in log_rows for column in row)
    validation_columns = [column for column in columns if column.startswith("val_")]
    panels = {"Training loss": ["loss"], "Learning rate": ["learning_rate"]}
    if validation_columns:
        panels["Validation Dice"] = validation_columns
    with rc_context(RC_PARAMS):
        figure = Figure((FIGURE_WIDTH_INCHES, 3), layout="constrained")
        panel_axes = figure.subplots(1, len(panels))
        for axes, (title, panel_columns) in zip(panel_axes, panels.items(), strict=True):
            for column in panel_columns:
                _draw_training_curve(axes, log_rows, column)
            axes.set(title=title, xlabel="Step")
        if validation_columns:
            panel_axes[-1].legend(fontsize=7, frameon=False)
        return _encode_data_uri(figure)


def plot_trade_offs(points: Sequence[TradeOffPoint]) -> str:
    """Plot the mean Dice of at least one method against each of its costs."""
    cost_labels = list(points[0].costs)
    with rc_context(RC_PARAMS):
        height = 3 + 0.2 * (len(points) // LEGEND_COLUMN_COUNT)
        figure = Figure((FIGURE_WIDTH_INCHES, height), layout="constrained")
        panel_axes = figure.subplots(1, len(cost_labels), sharey=True, squeeze=False)[0]
        for axes, label in zip(panel_axes, cost_labels, strict=True):
            for index, point in enumerate(points):
                marker = METHOD_MARKERS[index % len(METHOD_MARKERS)]
                color = f"C{index % METHOD_COLOR_COUNT}"
                axes.plot(point.costs[label], point.mean_dice_percent, marker, color=color, clip_on=False)
            max_cost = max(point.costs[label] for point in points)
            axes.set(xlabel=label, xlim=(0, 1.08 * max_cost if max_cost > 0 else 1))
        panel_axes[0].set_ylabel("Mean Dice (%)")
        names = [point.name for point in points]
        figure.legend(panel_axes[0].lines, names, loc="outside lower center", ncols=LEGEND_COLUMN_COUNT, frameon=False)
        return _encode_data_uri(figure)
