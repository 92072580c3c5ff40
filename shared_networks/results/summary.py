"""Summarize the scores of an evaluation."""

from collections import Counter
from collections.abc import Sequence

from ..errors import InputError
from ..metrics.protocols import Protocol
from ..metrics.statistics import PatientBootstrap
from ..schemas.evaluation_summary import EvaluationSummary, MeanEstimate, StructureSummary
from .rows import MetricsRow


def require_single_unit(units: set[str]) -> None:
    """Raise `InputError` if distances in different `units` would be averaged."""
    if len(units) > 1:
        raise InputError(
            f"Distances in {' and '.join(sorted(units))} cannot be averaged: some labels have a spacing and others "
            "have none. Score them separately."
        )


def summarize_scores(rows: Sequence[MetricsRow], protocol: Protocol, tolerance: float) -> EvaluationSummary:
    """Average scores over cases for each structure, and then over structures.

    Args:
        rows: One row for every structure of every case.
        protocol: The protocol with which the cases were scored.
        tolerance: The tolerance of surface Dice.
    """
    require_single_unit({row.unit for row in rows})
    patient_ids = {row.case_id: row.patient_id for row in rows}
    structures = list(dict.fromkeys(row.structure for row in rows))
    scores = {(row.case_id, row.structure): row.scores for row in rows}
    bootstrap = PatientBootstrap(list(patient_ids.values()))

    overall_means = {}
    structure_means: dict[str, dict[str, MeanEstimate]] = {structure: {} for structure in structures}
    for metric in rows[0].scores.metrics:
        table = [[scores[case_id, structure].metrics[metric] for structure in structures] for case_id in patient_ids]
        estimates, overall_means[metric] = bootstrap.estimate_means(table)
        for structure, estimate in zip(structures, estimates, strict=True):
            structure_means[structure][metric] = estimate

    structure_summaries = {}
    for structure in structures:
        case_scores = [scores[case_id, structure] for case_id in patient_ids]
        status_counts = Counter(entry.status for entry in case_scores)
        structure_summaries[structure] = StructureSummary(
            means=structure_means[structure],
            case_count=sum(entry.dice is not None for entry in case_scores),
            false_negative_count=status_counts["missed"],
            false_positive_count=status_counts["invented"],
            true_negative_count=status_counts["absent"],
        )

    return EvaluationSummary(
        protocol=protocol.name,
        protocol_description=protocol.description,
        unit=rows[0].unit,
        surface_dice_tolerance=tolerance,
        case_count=len(patient_ids),
        patient_count=bootstrap.patient_count,
        means=overall_means,
        structures=structure_summaries,
    )
