"""Settle the values of a dataset's labels: apply the option `label_values`, or verify the assumed values."""

import math
from collections.abc import Iterator, Mapping, Sequence

from ..errors import InputError
from ..images.geometry import Scan
from ..schemas.task import Task
from .case_type import Case
from .label_anatomy import MIN_SCORE_GAIN, AnatomyScorer, Shapes, measure_shapes
from .label_mappings import LabelValues, format_label_values, resolve_label_scheme
from .label_names import has_segment_names
from .label_schemes import list_class_values
from .loading import OPTION_SOURCE, get_value_to_class, read_label_values
from .tasks import DATASETS

MAX_SAMPLED_CASES = 12
MIN_CASE_COUNT = 3  # fewer cases may all be atypical
MASK_OPTION_SOURCE = "label_values of the masks"
UNDEFINED_VALUE_SCORE = -1000  # below any anatomy score


def _read_undeclared_labels(cases: Sequence[Case], task: Task) -> Iterator[tuple[Case, Scan]]:
    """Yield evenly spaced cases whose values are only assumed. An unreadable label is reported when it is used."""
    undeclared_cases = [case for case in cases if "label" in case and "values_source" not in case]
    stride = max(1, math.ceil(len(undeclared_cases) / MAX_SAMPLED_CASES))
    for case in undeclared_cases[::stride]:
        try:
            label = read_label_values(case, task)
        except InputError:
            continue
        if not has_segment_names(label):
            yield case, label


def find_label_value_errors(cases: Sequence[Case], task: Task) -> list[str]:
    """Return an error message if the labels' anatomy contradicts their assumed values. Correct labels cost one read."""
    if task.name not in DATASETS:
        return []
    samples = []
    for case, label in _read_undeclared_labels(cases, task):
        assumed_values = list_class_values(task, get_value_to_class(case, task))
        shapes = measure_shapes(label)
        outcomes = AnatomyScorer(task, [shapes]).evaluate_rules(assumed_values)
        if outcomes.min() >= 0 and outcomes.mean() > 0.5:
            return []
        if len(shapes) > 1:
            samples.append(shapes)
    if len(samples) < MIN_CASE_COUNT:
        return []
    scorer = AnatomyScorer(task, samples)
    better_values = scorer.find_better_values(assumed_values)
    if better_values is None:
        return []
    assumed_text = format_label_values(task, assumed_values)
    if better_values in task.label_schemes.values() or scorer.is_conclusive(better_values):
        better_text = format_label_values(task, better_values)
        finding = f"fit {better_text} far better. Confirm that in a viewer and set --label_values {better_text}"
    else:
        finding = "contradict it. Set --label_values to a mapping that gives each structure its value"
    return [
        f"The label values in {label.name} and the other labels do not fit {assumed_text}, which is assumed. The "
        f"structures' sizes and positions in {len(samples)} sampled cases {finding}, or name the values in a "
        f"dataset.json. To keep the assumed values, set --label_values {assumed_text}."
    ]


def are_labels_declared(cases: Sequence[Case], task: Task) -> bool:
    """Return whether the labels' values come from an option, a dataset.json or the files themselves."""
    return next(_read_undeclared_labels(cases, task), None) is None


def declare_label_values(cases: Sequence[Case], task: Task, label_values: LabelValues) -> list[Case]:
    """Return the cases with the option `label_values`, if it is set, as the values of their labels."""
    scheme = resolve_label_scheme(task, label_values)
    if scheme is None:
        return list(cases)
    declaration: Case = {"values": task.get_value_to_class(scheme), "values_source": OPTION_SOURCE}
    return [case | declaration for case in cases]


def _compute_fit(task: Task, shapes: Shapes, value_to_class: Mapping[int, int]) -> float:
    if not set(shapes) <= set(value_to_class):
        return UNDEFINED_VALUE_SCORE
    return AnatomyScorer(task, [shapes]).compute_mean_score(list_class_values(task, value_to_class))


def prepare_scored_cases(cases: Sequence[Case], task: Task, label_values: LabelValues, is_written: bool) -> list[Case]:
    """Settle the values of the labels that masks will be scored against.

    `label_values` describes the masks. Labels that declare no values share it if they fit it better than their
    assumed values. Without it, labels that contradict their assumed values raise InputError.

    Args:
        cases: The labeled cases.
        task: Their task.
        label_values: The option's value.
        is_written: Whether the masks are yet to be written. Labels that fit both equally then share their values.
    """
    scheme = resolve_label_scheme(task, label_values)
    if scheme is None:
        if errors := find_label_value_errors(cases, task):
            raise InputError(errors[0])
        return list(cases)

    value_to_class = task.get_value_to_class(scheme)
    gain = 0.0
    other_cases = [case for case in cases if get_value_to_class(case, task) != value_to_class]
    for case, label in _read_undeclared_labels(other_cases, task):
        shapes = measure_shapes(label)
        gain += _compute_fit(task, shapes, value_to_class)
        gain -= _compute_fit(task, shapes, get_value_to_class(case, task))
        if abs(gain) >= MIN_SCORE_GAIN * MIN_CASE_COUNT:
            break
    declaration: Case = {"values_source": MASK_OPTION_SOURCE}
    if gain >= MIN_SCORE_GAIN or (is_written and gain >= 0):
        declaration["values"] = value_to_class
    return [case if "values_source" in case else case | declaration for case in cases]
