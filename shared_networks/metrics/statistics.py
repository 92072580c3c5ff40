"""Descriptive statistics of scores: means, bootstrap confidence intervals and Bland-Altman agreement."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..schemas.evaluation_summary import MeanEstimate

DECIMAL_COUNT = 6  # The precision of scores in metrics.csv and summary.json.
BOOTSTRAP_RESAMPLE_COUNT = 1000
BOOTSTRAP_SEED = 0
NORMAL_QUANTILE_95 = 1.96


def compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there are none."""
    defined_values = [value for value in values if value is not None]
    return float(np.mean(defined_values)) if defined_values else None


def compute_standard_deviation(values: Iterable[float | None]) -> float | None:
    """Return the sample standard deviation of the values that are not None, or None if there are fewer than two."""
    defined_values = [value for value in values if value is not None]
    return float(np.std(defined_values, ddof=1)) if len(defined_values) > 1 else None


class PatientBootstrap:
    """Estimates means with 95% percentile intervals. Patients are resampled, because their cases are correlated.

    Args:
        patient_ids: The patient of each case.
    """

    def __init__(self, patient_ids: Sequence[str]) -> None:
        unique_ids, patient_indices = np.unique(patient_ids, return_inverse=True)
        self.patient_count = len(unique_ids)
        probabilities = np.full(self.patient_count, 1 / self.patient_count)
        rng = np.random.default_rng(BOOTSTRAP_SEED)
        patient_weights = rng.multinomial(self.patient_count, probabilities, BOOTSTRAP_RESAMPLE_COUNT)
        self.case_weights = patient_weights[:, patient_indices]  # (resamples, cases)

    def estimate_means(self, scores: Sequence[Sequence[float | None]]) -> tuple[list[MeanEstimate], MeanEstimate]:
        """Average `scores`, indexed by [case][structure], over cases and then over structures. None is excluded.

        Returns:
            The mean of each structure, and the mean of those means.
        """
        table = np.ma.masked_invalid(np.array(scores, float))  # (cases, structures)
        means = table.mean(axis=0)  # (structures,)
        resampled_sums = self.case_weights @ table.filled(0)  # (resamples, structures)
        resampled_counts = self.case_weights @ (~table.mask).astype(float)
        resampled_means = np.ma.divide(resampled_sums, resampled_counts)
        structure_estimates = [
            self._build_estimate(mean, samples) for mean, samples in zip(means, resampled_means.T, strict=True)
        ]
        return structure_estimates, self._build_estimate(means.mean(), resampled_means.mean(axis=1))

    def _build_estimate(self, mean: float, resampled_means: np.ma.MaskedArray) -> MeanEstimate:
        if mean is np.ma.masked:
            return MeanEstimate(None, None)
        interval = None
        if self.patient_count > 1:
            interval = np.percentile(resampled_means.compressed(), [2.5, 97.5]).round(DECIMAL_COUNT).tolist()
        return MeanEstimate(round(float(mean), DECIMAL_COUNT), interval)


@dataclass(frozen=True)
class BlandAltmanAgreement:
    """The mean difference between two measurements, with its 95% limits of agreement (None for a single pair)."""

    pair_count: int
    bias: float
    lower_limit: float | None
    upper_limit: float | None


def compute_bland_altman(differences: Sequence[float]) -> BlandAltmanAgreement:
    """Compute the agreement of two methods from at least one difference between their measurements."""
    bias = float(np.mean(differences))
    standard_deviation = compute_standard_deviation(differences)
    if standard_deviation is None:
        return BlandAltmanAgreement(len(differences), bias, None, None)
    margin = NORMAL_QUANTILE_95 * standard_deviation
    return BlandAltmanAgreement(len(differences), bias, bias - margin, bias + margin)
