"""Detect that masks and labels number their structures differently, from the overlap of their values."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..schemas.task import Task
from .label_mappings import format_label_values

MIN_MATCH_DICE = 0.5  # a structure matches another value at this mean Dice or above,
MAX_MISMATCH_DICE = 0.2  # if its mean Dice with its assumed value is below this
MIN_CASE_GAIN = 0.25  # the rise in Dice by which one case supports the other values
MIN_SUPPORTING_FRACTION = 0.8  # the other cases are failures, which fit neither numbering


def compute_dice_matrices(confusions: Sequence[ArrayLike]) -> np.ndarray:
    """Return the Dice of every row with every column, shape (cases, rows, columns). It is NaN for an empty row."""
    counts = np.asarray(confusions, float)
    row_totals = counts.sum(axis=2, keepdims=True)
    column_totals = counts.sum(axis=1, keepdims=True)
    return 2 * counts / (np.where(row_totals > 0, row_totals, np.nan) + column_totals)


def find_better_columns(confusions: Sequence[ArrayLike], assumed_columns: Mapping[int, int]) -> dict[int, int]:
    """Find the rows that match another column far better than their assumed one, with no case to the contrary.

    Args:
        confusions: Per case, voxel counts of shape (rows, columns). Row 0 and column 0 are the background.
        assumed_columns: The column that each foreground row is taken to match.

    Returns:
        The better column of each such row, or nothing if a model could be the cause. An inaccurate model merges,
        misses or mistakes a structure, but does not reproduce several under other values or one under an unused value.
    """
    dice = compute_dice_matrices(confusions)
    better_columns = {}
    for row, assumed_column in assumed_columns.items():
        row_dice = dice[~np.isnan(dice[:, row, 0]), row]
        if not len(row_dice):
            continue
        mean_dice = row_dice.mean(axis=0)
        column = 1 + int(mean_dice[1:].argmax())
        if mean_dice[column] >= MIN_MATCH_DICE and mean_dice[assumed_column] < MAX_MISMATCH_DICE:
            better_columns[row] = column
    columns = set(better_columns.values())
    if len(columns) < len(better_columns) or (len(columns) < 2 and columns <= set(assumed_columns.values())):
        return {}

    rows = list(better_columns)
    dice = dice[~np.isnan(dice[:, rows, 0]).all(axis=1)]
    assumed_dice = np.nanmean(dice[:, rows, [assumed_columns[row] for row in rows]], axis=1)
    gains = np.nanmean(dice[:, rows, list(better_columns.values())], axis=1) - assumed_dice
    is_contradicted = ((gains <= 0) & (assumed_dice >= MAX_MISMATCH_DICE)).any()
    if is_contradicted or np.mean(gains >= MIN_CASE_GAIN) < MIN_SUPPORTING_FRACTION:
        return {}
    return better_columns


def list_class_values(task: Task, value_to_class: Mapping[int, int]) -> list[int]:
    """Return the lowest value of each class, or 0 for a class without one."""
    class_to_value = {class_index: value for value, class_index in sorted(value_to_class.items(), reverse=True)}
    return [class_to_value.get(class_index, 0) for class_index in range(1, len(task.classes) + 1)]


def describe_matches(task: Task, matches: Mapping[int, int], assumed_values: Sequence[int]) -> str:
    """Describe the values that some classes have instead of `assumed_values`, with the option that declares them.

    Args:
        task: The segmentation task.
        matches: The value of each of those classes, by class index.
        assumed_values: The assumed value of every class.
    """
    class_values = [matches.get(index, value) for index, value in enumerate(assumed_values, 1)]
    schemes = [
        values
        for values in task.label_schemes.values()
        if all(values[index - 1] == value for index, value in matches.items())
    ]
    if schemes:
        class_values = max(schemes, key=lambda values: np.count_nonzero(np.equal(values, class_values)))
    description = ", ".join(f"{value} is the {task.classes[index - 1]}" for index, value in matches.items())
    if len(set(class_values)) < len(class_values):
        return f"{description}. Set --label_values to a mapping that gives each of {task.classes} its value"
    return f"{description}. Set --label_values {format_label_values(task, class_values)}"


def check_label_agreement(
    task: Task,
    confusions: Sequence[ArrayLike],
    is_declared: bool,
    value_to_class: Mapping[int, int] | None = None,
) -> None:
    """Raise InputError if the labels' values fit another numbering far better than the assumed one.

    Args:
        task: The segmentation task.
        confusions: Per scored case, voxel counts of shape (label classes, predicted classes), with the background at 0.
        is_declared: Whether the user or the files stated the values, in which case they are not questioned.
        value_to_class: How the labels were read, if not by the task's default scheme.
    """
    if is_declared or not len(confusions):
        return
    class_indices = range(1, len(task.classes) + 1)
    better_columns = find_better_columns(confusions, {index: index for index in class_indices})
    if better_columns:
        assumed_values = list_class_values(task, value_to_class or task.get_value_to_class(task.default_scheme))
        matches = {column: assumed_values[row - 1] for row, column in better_columns.items()}
        assumed_text = format_label_values(task, assumed_values)
        raise InputError(
            f"The labels and the masks use different label values. The labels do not fit {assumed_text}, which is "
            f"assumed. By their overlap with the masks, {describe_matches(task, matches, assumed_values)}, or name the "
            f"values in a dataset.json. To score the masks as they are, set --label_values {assumed_text}."
        )
