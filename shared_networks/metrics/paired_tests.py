"""Significance tests for the scores of two methods on the same cases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .statistics import DECIMAL_COUNT

# The sample sizes up to which scipy.stats.wilcoxon computes an exact p-value.
MAX_EXACT_PAIR_COUNT = 50
MAX_EXACT_PAIR_COUNT_WITH_TIES = 13


@dataclass(frozen=True)
class PairedTestResult:
    """The result of a one-sided Wilcoxon signed-rank test.

    Attributes:
        p_value: The p-value for the alternative hypothesis that the improvements are positive.
        is_exact: False if `p_value` comes from the normal approximation.
    """

    p_value: float
    is_exact: bool
    mean_improvement: float
    improved_count: int
    tied_count: int
    worse_count: int

    @property
    def pair_count(self) -> int:
        return self.improved_count + self.tied_count + self.worse_count


def _run_signed_rank_test(differences: np.ndarray) -> tuple[float, bool]:
    """Return the one-sided p-value and whether it is exact. Zero differences are discarded."""
    from scipy.stats import wilcoxon  # The import takes about a second.

    if not differences.any():
        return 1.0, True
    if len(differences) == 1:
        return (0.5 if differences[0] > 0 else 1.0), True
    has_ties = not differences.all() or len(np.unique(np.abs(differences))) < len(differences)
    max_exact_count = MAX_EXACT_PAIR_COUNT_WITH_TIES if has_ties else MAX_EXACT_PAIR_COUNT
    return float(wilcoxon(differences, alternative="greater").pvalue), len(differences) <= max_exact_count


def run_paired_test(improvements: Sequence[float]) -> PairedTestResult:
    """Test whether `improvements`, one per pair of scores, are greater than zero."""
    rounded = np.round(improvements, DECIMAL_COUNT)  # Floating-point error must not break ties.
    p_value, is_exact = _run_signed_rank_test(rounded)
    return PairedTestResult(
        p_value=p_value,
        is_exact=is_exact,
        mean_improvement=float(np.mean(improvements)),
        improved_count=int(np.count_nonzero(rounded > 0)),
        tied_count=int(np.count_nonzero(rounded == 0)),
        worse_count=int(np.count_nonzero(rounded < 0)),
    )


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjust `p_values` for multiple comparisons with Holm's step-down method, keeping their order."""
    order = np.argsort(p_values)
    multipliers = np.arange(len(order), 0, -1)
    adjusted = np.maximum.accumulate(np.asarray(p_values)[order] * multipliers)
    return adjusted[np.argsort(order)].clip(max=1).tolist()


def average_by_patient(case_values: Mapping[str, float], patient_ids: Mapping[str, str]) -> list[float]:
    """Return the mean of each patient's values. Both arguments are keyed by case id."""
    patient_values = defaultdict(list)
    for case_id, value in case_values.items():
        patient_values[patient_ids[case_id]].append(value)
    return [float(np.mean(values)) for values in patient_values.values()]
