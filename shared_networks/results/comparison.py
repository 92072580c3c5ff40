"""Read the scores of two methods on the same cases, and test whether the first is better."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from ..metrics.paired_tests import apply_holm_correction, average_by_patient, run_paired_test
from ..metrics.statistics import DECIMAL_COUNT
from ..storage.tables import read_csv
from .aggregates import has_prefix
from .ledger import FileLedger
from .rows import ComparisonRow, write_rows
from .tables import METRICS_FILENAME

COMPARISON_FILENAME = "comparison.csv"
COMPARISON_PREFIX = b"structure,metric,improved_percent"
REQUIRED_COLUMNS = {"case", "structure", "dice"}
MAX_METRIC_VALUES = {"dice": 1.0, "hd95": math.inf, "hd": math.inf, "sensitivity": 1.0}
OPTIMAL_SCORES = {"dice": 1.0, "hd95": 0.0, "hd": 0.0}
MAX_LISTED_NAME_COUNT = 5
UNDEFINED_CELLS = ("", "na", "n/a", "nan")  # R and pandas write an empty cell back as one of the others.

ScoreTable = dict[str, dict[str, dict[str, float | None]]]


@dataclass(frozen=True)
class Evaluation:
    """The scores of one method.

    Attributes:
        name: The path that the scores were read from.
        scores: Indexed by [structure][metric][case id]. A score is None if the protocol leaves it undefined.
        patient_ids: The patient of each case, by case id.
        protocol: The name of the protocol, or "" if the file has no such column.
        unit: The unit of distances, or "" if the file has no such column.
    """

    name: str
    scores: ScoreTable
    patient_ids: dict[str, str]
    protocol: str
    unit: str

    @property
    def distance_name(self) -> str:
        metrics = next(iter(self.scores.values()))
        return "hd" if "hd" in metrics else "hd95"


def _parse_score(path: Path, row: Mapping[str, str], metric: str) -> float | None:
    may_be_undefined = metric == "sensitivity" or row.get("status", "absent") == "absent"
    if row[metric].lower() in UNDEFINED_CELLS and may_be_undefined:
        return None
    try:
        value = float(row[metric].replace(",", "."))  # No score is large enough for a thousands separator.
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and 0 <= value <= MAX_METRIC_VALUES[metric]):
        raise InputError(
            f"{path} has {metric}={row[metric]!r} for {row['structure']} in {row['case']}, but it must be a finite "
            f"number from 0 to {MAX_METRIC_VALUES[metric]:g}. Score the masks again."
        )
    return value


def read_evaluation(source: Path) -> Evaluation:
    """Read the scores from `source`, which is a CSV file or a result directory that contains metrics.csv."""
    path = source if source.is_file() else source / METRICS_FILENAME
    if not path.is_file():
        raise InputError(f"{path} does not exist. Pass a directory that `evaluate` or `score` wrote.")
    rows = [{column: cell.strip() for column, cell in row.items()} for row in read_csv(path, REQUIRED_COLUMNS)]
    if not rows:
        raise InputError(f"{path} must have rows with the columns case, structure and dice.")

    metrics = [metric for metric in MAX_METRIC_VALUES if metric in rows[0]]
    scores: ScoreTable = {}
    for row in rows:
        structure_scores = scores.setdefault(row["structure"], {metric: {} for metric in metrics})
        if row["case"] in structure_scores["dice"]:
            raise InputError(f"{path} scores {row['structure']} in {row['case']} twice. Remove one row.")
        for metric in metrics:
            structure_scores[metric][row["case"]] = _parse_score(path, row, metric)

    protocols_and_units = {(row.get("protocol", "").lower(), row.get("unit", "").lower()) for row in rows}
    if len(protocols_and_units) > 1:
        raise InputError(f"{path} mixes protocols or units: {sorted(protocols_and_units)}. Score its masks in one run.")
    protocol, unit = protocols_and_units.pop()

    patient_ids = {row["case"]: row.get("patient") or row["case"] for row in rows}
    for structure, structure_scores in scores.items():
        missing_case_ids = sorted(patient_ids.keys() - structure_scores["dice"].keys())
        if missing_case_ids:
            raise InputError(f"{path} has no row for {structure} in {missing_case_ids[0]}. Score the masks again.")
    return Evaluation(str(source), scores, patient_ids, protocol, unit)


def _require_subset(noun: str, names: Collection[str], other_names: Collection[str], source: str, other: str) -> None:
    unpaired_names = sorted(set(names) - set(other_names))
    if unpaired_names:
        raise InputError(
            f"{source} has {len(unpaired_names)} {noun}(s) that {other} lacks: "
            f"{', '.join(unpaired_names[:MAX_LISTED_NAME_COUNT])}. Score both on the same cases."
        )


def _require_paired_scores(first: Evaluation, second: Evaluation) -> None:
    if first.protocol and second.protocol and (first.protocol, first.unit) != (second.protocol, second.unit):
        raise InputError(
            f"{first.name} has the protocol {first.protocol} in {first.unit}, but {second.name} has {second.protocol} "
            f"in {second.unit}. Score both with the same protocol."
        )
    for source, other in ((first, second), (second, first)):
        _require_subset("structure", source.scores, other.scores, source.name, other.name)
        _require_subset("case", source.patient_ids, other.patient_ids, source.name, other.name)


def compute_improvements(first: Evaluation, second: Evaluation, structure: str, metric: str) -> dict[str, float]:
    """Return by how much `first` is better than `second`, by case id.

    An undefined score means that the structure is correctly absent, so it counts as the optimal score. A case is
    excluded if both scores are undefined.
    """
    sign = 1 if metric == "dice" else -1
    improvements = {}
    for case_id, first_score in first.scores[structure][metric].items():
        second_score = second.scores[structure][metric][case_id]
        if first_score is None and second_score is None:
            continue
        if first_score is None:
            first_score = OPTIMAL_SCORES[metric]
        if second_score is None:
            second_score = OPTIMAL_SCORES[metric]
        improvements[case_id] = round(sign * first_score - sign * second_score, DECIMAL_COUNT)
    return improvements


def add_holm_p_values(rows: Sequence[ComparisonRow]) -> list[ComparisonRow]:
    """Return `rows` with their p-values adjusted as one family of tests."""
    p_values = apply_holm_correction([row.test.p_value for row in rows])
    return [replace(row, holm_p_value=p_value) for row, p_value in zip(rows, p_values, strict=True)]


def build_comparison_rows(first: Evaluation, second: Evaluation) -> list[ComparisonRow]:
    """Test the Dice and the distance of each structure."""
    _require_paired_scores(first, second)
    # A file without a patient column has one patient per case, so prefer the grouping with fewer patients.
    patient_ids = min(first.patient_ids, second.patient_ids, key=lambda ids: len(set(ids.values())))
    has_repeated_patients = len(set(patient_ids.values())) < len(patient_ids)

    rows = []
    for structure in first.scores:
        for metric in OPTIMAL_SCORES:
            if metric not in first.scores[structure] or metric not in second.scores[structure]:
                continue
            improvements = compute_improvements(first, second, structure, metric)
            if not improvements:
                continue
            patient_p_value = None
            if has_repeated_patients:
                patient_p_value = run_paired_test(average_by_patient(improvements, patient_ids)).p_value
            test = run_paired_test(list(improvements.values()))
            rows.append(ComparisonRow(structure, metric, test, patient_p_value=patient_p_value))
    if not rows:
        raise InputError(f"{first.name} and {second.name} contain no scores: every structure is absent.")
    return add_holm_p_values(rows)


def write_comparison(first: Path, second: Path, output_directory: Path, overwrite: bool) -> list[ComparisonRow]:
    """Compare two evaluations, write comparison.csv to `output_directory`, and return its rows.

    Args:
        first: A CSV file, or a result directory that contains metrics.csv.
        second: The same for the method that the first is tested against.
        output_directory: The directory of comparison.csv.
        overwrite: Whether to replace an earlier comparison. A file that was modified is never replaced.
    """
    path = output_directory / COMPARISON_FILENAME
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Use --overwrite true to replace it, or choose another directory.")
    rows = build_comparison_rows(read_evaluation(first), read_evaluation(second))
    ledger = FileLedger(output_directory)
    if not ledger.has_record(path) and has_prefix(path, COMPARISON_PREFIX):
        ledger.back_up([path])
    with ledger.stage(path) as staging_path:
        write_rows(staging_path, rows)
    return rows
