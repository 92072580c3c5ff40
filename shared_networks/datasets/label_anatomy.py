"""Measure labeled structures, and find the label values under which they satisfy a task's anatomical rules."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from ..images.geometry import Scan
from ..schemas.task import MAX_LABEL_VALUE, Task
from .label_rules import StructureShape
from .label_schemes import MIN_SUPPORTING_FRACTION
from .tasks import DATASETS

MAX_SAMPLED_AXIS_LENGTH = 160
RULE_GAIN = 2  # the rise in a case's score when a violated rule becomes satisfied
MIN_SCORE_GAIN = 2 * RULE_GAIN
MAX_VIOLATED_FRACTION = 0.05  # of the rules, for values to be recommended
RESTART_COUNT = 16

Shapes = dict[int, StructureShape]  # by label value


def _count_faces(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, per value, the number of voxel faces that border on another value, and on the background."""
    face_counts = np.zeros((2, MAX_LABEL_VALUE + 1), np.int64)
    for axis in range(3):
        view = np.moveaxis(values, axis, 0)
        is_boundary = view[1:] != view[:-1]
        sides = np.stack([view[1:][is_boundary], view[:-1][is_boundary]])
        face_counts[0] += np.bincount(sides.ravel(), minlength=MAX_LABEL_VALUE + 1)
        face_counts[1] += np.bincount(sides[sides[::-1] == 0], minlength=MAX_LABEL_VALUE + 1)
    return face_counts[0], face_counts[1]


def measure_shapes(label: Scan) -> Shapes:
    """Measure each foreground value of a label's first volume, on a subsampled grid."""
    strides = [math.ceil(length / MAX_SAMPLED_AXIS_LENGTH) for length in label.geometry.shape]
    sample = label.voxels[:: strides[0], :: strides[1], :: strides[2], 0]
    values = np.rint(sample.astype(np.float32)).clip(0, MAX_LABEL_VALUE).astype(np.uint8)
    indices = np.nonzero(values)
    foreground_values = values[indices]
    positions = np.transpose(indices) * (label.geometry.spacing * strides)
    voxel_counts = np.bincount(foreground_values)
    boundary_counts, exposed_counts = _count_faces(values)
    shapes = {}
    for value in np.flatnonzero(voxel_counts):
        structure_positions = positions[foreground_values == value]
        shapes[int(value)] = StructureShape(
            voxel_count=int(voxel_counts[value]),
            centroid=structure_positions.mean(axis=0),
            radius=math.sqrt(structure_positions.var(axis=0).sum()),
            exposure=exposed_counts[value] / max(boundary_counts[value], 1),
            volume_rank=int(np.count_nonzero(voxel_counts > voxel_counts[value])),
        )
    return shapes


class AnatomyScorer:
    """Scores assignments of label values to classes: +1 for each satisfied rule and -1 for each violated one.

    Args:
        task: Only a built-in task has rules.
        samples: The shapes in the label of each case.
    """

    def __init__(self, task: Task, samples: Sequence[Shapes]) -> None:
        self._task = task
        self._samples = samples
        self._rules = DATASETS[task.name].anatomy_rules if task.name in DATASETS else []
        self._outcomes: dict[tuple[int, ...], list[int]] = {}

    def _evaluate_rule(self, rule_index: int, values: list[int]) -> list[int]:
        key = (rule_index, *values)
        if key not in self._outcomes:
            self._outcomes[key] = [0] * len(self._samples)
            for case_index, shapes in enumerate(self._samples):
                if all(value in shapes for value in values):
                    is_satisfied = self._rules[rule_index].relation(*(shapes[value] for value in values))
                    self._outcomes[key][case_index] = 1 if is_satisfied else -1
        return self._outcomes[key]

    def evaluate_rules(self, class_values: Sequence[int]) -> np.ndarray:
        """Return +1, -1, or 0 for a rule about an absent class, with shape (rules, cases)."""
        value_by_class = dict(zip(self._task.classes, class_values, strict=False))
        outcomes = [
            self._evaluate_rule(index, [value_by_class[name] for name in rule.classes])
            for index, rule in enumerate(self._rules)
        ]
        return np.array(outcomes, int).reshape(len(self._rules), len(self._samples))

    def compute_mean_score(self, class_values: Sequence[int]) -> float:
        """Return the score per case. Values beyond the task's classes are ignored."""
        return float(self.evaluate_rules(class_values).sum()) / len(self._samples)

    def _append_unused_values(self, class_values: Sequence[int]) -> list[int]:
        return [*class_values, *sorted(set().union(*self._samples) - set(class_values))]

    def _generate_exchanges(self, values: list[int]) -> Iterator[list[int]]:
        for first, second in combinations(range(len(values)), 2):
            if first < len(self._task.classes):
                exchanged = values.copy()
                exchanged[first], exchanged[second] = values[second], values[first]
                yield exchanged

    def _climb_to_optimum(self, values: list[int]) -> list[int]:
        """Apply the best exchange of two values until none raises the score."""
        while (best := max([values, *self._generate_exchanges(values)], key=self.compute_mean_score)) is not values:
            values = best
        return values[: len(self._task.classes)]

    def _is_far_better(self, class_values: Sequence[int], assumed_values: Sequence[int]) -> bool:
        gains = (self.evaluate_rules(class_values) - self.evaluate_rules(assumed_values)).sum(axis=0)
        return bool(gains.min() >= 0 and np.mean(gains >= MIN_SCORE_GAIN) >= MIN_SUPPORTING_FRACTION)

    def find_better_values(self, assumed_values: list[int]) -> list[int] | None:
        """Return the values of the classes that fit far better than `assumed_values`, if no case fits them worse."""
        best_scheme = max(self._task.label_schemes.values(), key=self.compute_mean_score)
        starts = [self._append_unused_values(values) for values in (assumed_values, best_scheme)]
        optima = [self._climb_to_optimum(start) for start in starts]
        if not any(self._is_far_better(values, assumed_values) for values in (best_scheme, *optima)):
            return None
        rng = np.random.default_rng(0)
        for _ in range(RESTART_COUNT):
            if any(map(self.is_conclusive, optima)):
                break
            optima.append(self._climb_to_optimum(rng.permutation(starts[0]).tolist()))
        best_values = max(optima, key=self.compute_mean_score)
        if self.compute_mean_score(best_values) - self.compute_mean_score(best_scheme) < RULE_GAIN:
            best_values = best_scheme
        return best_values if self._is_far_better(best_values, assumed_values) else None

    def is_conclusive(self, class_values: list[int]) -> bool:
        """Return whether these values satisfy nearly every rule, and no exchange of two of them fits as well."""
        outcomes = self.evaluate_rules(class_values)
        if np.count_nonzero(outcomes < 0) > MAX_VIOLATED_FRACTION * np.count_nonzero(outcomes):
            return False
        present_values = set().union(*self._samples)
        if present_values - set(class_values) and set(class_values) - present_values:
            return False  # an unassigned value may be the absent class
        exchanges = self._generate_exchanges(self._append_unused_values(class_values))
        return max(map(self.compute_mean_score, exchanges)) < self.compute_mean_score(class_values)
