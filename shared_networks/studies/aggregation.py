"""Aggregate the scores and costs of the finished rows of a study over folds and seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..metrics.paired_tests import average_by_patient, run_paired_test
from ..metrics.statistics import compute_mean, compute_standard_deviation
from ..results.comparison import Evaluation, ScoreTable, add_holm_p_values, compute_improvements, read_evaluation
from ..results.rows import ComparisonRow
from ..results.summary import require_single_unit
from ..results.tables import SUMMARY_FILENAME
from ..schemas.cost_record import CostRecord
from ..schemas.evaluation_summary import EvaluationSummary
from ..storage.tables import read_csv
from .directory import StudyDirectory
from .methods import MethodMetrics, MethodResult, format_method_name

PERCENT = 100


def pool_evaluations(evaluations: Sequence[Evaluation]) -> Evaluation:
    """Merge the cases of different folds, and average the scores that a case has under different seeds."""
    require_single_unit({evaluation.unit for evaluation in evaluations})
    patient_ids: dict[str, str] = {}
    for evaluation in evaluations:
        patient_ids |= evaluation.patient_ids
    scores: ScoreTable = {}
    for structure, metrics in evaluations[0].scores.items():
        scores[structure] = {}
        for metric in metrics:
            columns = [evaluation.scores[structure][metric] for evaluation in evaluations]
            scores[structure][metric] = {
                case_id: compute_mean(column.get(case_id) for column in columns) for case_id in patient_ids
            }
    return replace(evaluations[0], scores=scores, patient_ids=patient_ids)


def _select_scores(
    evaluation: Evaluation, metric: str, case_ids: Sequence[str], scale: float = 1
) -> dict[str, list[float]]:
    """Return the defined scores of `case_ids`, multiplied by `scale`, by structure name."""
    selected = {}
    for structure, metrics in evaluation.scores.items():
        scores = [metrics[metric][case_id] for case_id in case_ids]
        selected[structure] = [scale * score for score in scores if score is not None]
    return selected


def _average_by_structure(scores: Mapping[str, Sequence[float]]) -> dict[str, float | None]:
    return {structure: compute_mean(values) for structure, values in scores.items()}


def _compute_accuracy_metrics(evaluation: Evaluation, case_ids: Sequence[str]) -> MethodMetrics:
    dice_scores = _select_scores(evaluation, "dice", case_ids, PERCENT)
    dice = _average_by_structure(dice_scores)
    distance = _average_by_structure(_select_scores(evaluation, evaluation.distance_name, case_ids))
    return MethodMetrics(
        mean_dice=compute_mean(dice.values()),
        mean_distance=compute_mean(distance.values()),
        dice=dice,
        dice_std={structure: compute_standard_deviation(values) for structure, values in dice_scores.items()},
        sensitivity=_average_by_structure(_select_scores(evaluation, "sensitivity", case_ids, PERCENT)),
        distance=distance,
        case_count=len(case_ids),
    )


def _compute_dice_improvements(first: Evaluation, second: Evaluation) -> list[tuple[str, dict[str, float]]]:
    """Return the improvements by case id for the mean over structures, named "mean", and for each structure."""
    by_structure = {structure: compute_improvements(first, second, structure, "dice") for structure in first.scores}
    mean_improvements = {}
    for case_id in first.patient_ids:
        mean = compute_mean(improvements.get(case_id) for improvements in by_structure.values())
        if mean is not None:
            mean_improvements[case_id] = mean
    return [("mean", mean_improvements), *by_structure.items()]


class StudyResults:
    """The results of the rows whose folds and seeds are all finished, so that every mean is over the same cases.

    Attributes:
        job_evaluations: The scores of each job, by row.
        row_evaluations: The scores pooled over folds and seeds, by row.
    """

    def __init__(self, directory: StudyDirectory) -> None:
        self.directory = directory
        self.study = directory.study
        self.job_evaluations = {}
        self.row_evaluations = {}
        for row in self.study.rows:
            job_directories = {job: directory.get_job_directory(job) for job in self.study.list_jobs(row)}
            if not all(job_directory.is_finished() for job_directory in job_directories.values()):
                continue
            self.job_evaluations[row] = {
                job: read_evaluation(job_directory.evaluation_directory)
                for job, job_directory in job_directories.items()
            }
            self.row_evaluations[row] = pool_evaluations(list(self.job_evaluations[row].values()))

    def find_rows_with_leakage(self) -> list[str]:
        """Return the rows whose initial weights were trained or validated on a scored patient."""
        rows = []
        for row, jobs in self.job_evaluations.items():
            paths = [self.directory.get_job_directory(job).evaluation_directory / SUMMARY_FILENAME for job in jobs]
            if any(EvaluationSummary.read(path).leaked_case_count > 0 for path in paths):
                rows.append(row)
        return rows

    def build_method_results(self) -> list[MethodResult]:
        """Return each row and its groups, each followed by its published result, and then the other published ones."""
        results = []
        published = dict(self.study.published)
        for row in self.study.rows:
            for group in ("", *self.study.groups):
                case_ids = self._select_case_ids(row, group)
                if case_ids:
                    results.append(MethodResult(row, group, "measured", self._compute_row_metrics(row, case_ids)))
                name = format_method_name(row, group)
                if name in published:
                    results.append(MethodResult(row, group, "published", published.pop(name)))
        results += [MethodResult(name, "", "published", metrics) for name, metrics in published.items()]
        return results

    def compare_first_row(self) -> list[ComparisonRow]:
        """Test over patients whether the first row has a higher Dice than each other finished row."""
        first_row, *other_rows = self.study.rows
        if first_row not in self.row_evaluations:
            return []
        first = self.row_evaluations[first_row]
        comparisons = []
        for other_row in other_rows:
            if other_row not in self.row_evaluations:
                continue
            for structure, improvements in _compute_dice_improvements(first, self.row_evaluations[other_row]):
                if improvements:
                    test = run_paired_test(average_by_patient(improvements, first.patient_ids))
                    comparisons.append(
                        ComparisonRow(structure, "dice", test, first_method=first_row, second_method=other_row)
                    )
        return add_holm_p_values(comparisons)

    def _select_case_ids(self, row: str, group: str) -> list[str]:
        """Return the scored cases of a row that are in `group`, or all of them if `group` is empty."""
        if row not in self.row_evaluations:
            return []
        case_ids = list(self.row_evaluations[row].patient_ids)
        if not group:
            return case_ids
        return [case_id for case_id in case_ids if case_id in self.directory.group_case_ids[group]]

    def _compute_row_metrics(self, row: str, case_ids: Sequence[str]) -> MethodMetrics:
        job_evaluations = self.job_evaluations[row]
        seed_mean_dice = []
        for seed in self.study.seeds:
            folds = [evaluation for job, evaluation in job_evaluations.items() if job.seed == seed]
            seed_mean_dice.append(_compute_accuracy_metrics(pool_evaluations(folds), case_ids).mean_dice)

        job_directories = [self.directory.get_job_directory(job) for job in job_evaluations]
        costs = [CostRecord.read(job_directory.cost_path) for job_directory in job_directories]
        last_log_rows = [read_csv(job_directory.run_directory / "log.csv")[-1] for job_directory in job_directories]
        return replace(
            _compute_accuracy_metrics(self.row_evaluations[row], case_ids),
            mean_dice_std=compute_standard_deviation(seed_mean_dice),
            parameters_millions=compute_mean(cost.parameters_millions for cost in costs),
            gmac=compute_mean(cost.gmac for cost in costs),
            inference_seconds=compute_mean(cost.inference_seconds for cost in costs),
            step_count=compute_mean(float(log_row["step"]) for log_row in last_log_rows),
            training_minutes=compute_mean(float(log_row["minutes"]) for log_row in last_log_rows),
            device_name=", ".join(sorted({cost.device_name for cost in costs})),
        )
