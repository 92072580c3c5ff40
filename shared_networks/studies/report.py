"""Write the tables and the HTML report of a study from its finished rows."""

import logging
from collections.abc import Sequence

import numpy as np
from filelock import FileLock

from ..datasets.loading import map_values_to_classes, read_aligned_label, read_image
from ..images.geometry import Scan, align_to_reference
from ..images.nifti import read_result_tag
from ..images.reader import read_scan
from ..metrics.statistics import compute_mean
from ..reports.overlays import render_side_by_side
from ..reports.pages import ExampleCase, write_study_page
from ..reports.plots import TradeOffPoint
from ..reports.tables import render_latex, render_markdown
from ..results.comparison import Evaluation
from ..results.directory import MASK_SUBDIRECTORY
from ..results.rows import write_rows
from .aggregation import StudyResults
from .directory import StudyDirectory
from .methods import MethodResult
from .tables import build_method_rows, build_text_tables

logger = logging.getLogger("segbundle")

EXAMPLE_QUANTILES = {"worst": 0.0, "lower quartile": 0.25, "median": 0.5, "best": 1.0}


def _select_example_cases(results: StudyResults) -> dict[str, str]:
    """Return the rank name of each example, by case id. Ranking by the Dice of all rows favors none of them."""
    dice_columns = [
        metrics["dice"] for evaluation in results.row_evaluations.values() for metrics in evaluation.scores.values()
    ]
    mean_dice = {case_id: compute_mean(column[case_id] for column in dice_columns) for case_id in dice_columns[0]}
    ranked_ids = sorted(mean_dice, key=lambda case_id: mean_dice[case_id] or 0.0)
    last_index = len(ranked_ids) - 1
    return {ranked_ids[round(quantile * last_index)]: name for name, quantile in EXAMPLE_QUANTILES.items()}


def _read_row_prediction(results: StudyResults, row: str, case_id: str, scan: Scan) -> np.ndarray:
    """Return the class indices, on the grid of `scan`, from the first job of `row` that scored the case."""
    task = results.study.task
    job = next(job for job, evaluation in results.job_evaluations[row].items() if case_id in evaluation.patient_ids)
    path = results.directory.get_job_directory(job).evaluation_directory / MASK_SUBDIRECTORY / f"{case_id}.nii.gz"
    mask = read_scan(path, "label", task.is_ct)
    value_to_class = task.get_value_to_class(str(read_result_tag(path)))
    return align_to_reference(map_values_to_classes(mask, value_to_class), scan)


def _render_examples(results: StudyResults) -> list[ExampleCase]:
    task = results.study.task
    rows = list(results.row_evaluations)
    cases = {case["case"]: case for case in results.directory.cases}
    examples = []
    for case_id, rank_name in _select_example_cases(results).items():
        scan = read_image(cases[case_id], task)
        ground_truth = read_aligned_label(scan, cases[case_id], task)
        predictions = [_read_row_prediction(results, row, case_id, scan) for row in rows]
        jpegs = render_side_by_side(scan, [ground_truth, *predictions], task)
        examples.append(ExampleCase(case_id, rank_name, list(zip(["Label", *rows], jpegs, strict=True))))
    return examples


def _build_notes(results: StudyResults, evaluation: Evaluation) -> list[str]:
    """Describe how the study was measured. `evaluation` may belong to any finished row."""
    study = results.study
    case_count = len(evaluation.patient_ids)
    patient_count = len(set(evaluation.patient_ids.values()))
    fold_clause = "" if study.folds == [None] else f", each held out in one of {len(study.folds)} fold(s)"
    notes = [
        f"Measured on {case_count} cases of {patient_count} patients{fold_clause}, with {len(study.seeds)} seed(s) and "
        f"the protocol {evaluation.protocol}."
    ]
    if study.published:
        notes.append("Lines marked as published are the results that a paper reports for its data and budget.")
    if study.note:
        notes.append(study.note)
    unfinished_rows = [row for row in study.rows if row not in results.row_evaluations]
    if unfinished_rows:
        notes.append(f"Not finished: {'; '.join(unfinished_rows)}.")
    leaking_rows = results.find_rows_with_leakage()
    if leaking_rows:
        notes.append(
            "Not test scores, because their initial weights were trained or validated on scored patients: "
            f"{'; '.join(leaking_rows)}."
        )
    return notes


def _build_trade_off_points(method_results: Sequence[MethodResult]) -> list[TradeOffPoint]:
    points = []
    for result in method_results:
        metrics = result.metrics
        if result.source != "measured" or result.group or metrics.mean_dice is None:
            continue
        costs = {
            "Parameters (millions)": metrics.parameters_millions,
            "GMAC per patch": metrics.gmac,
            "Seconds per scan": metrics.inference_seconds,
        }
        measured_costs = {label: cost for label, cost in costs.items() if cost is not None}
        points.append(TradeOffPoint(result.row, metrics.mean_dice, measured_costs))
    return points


def _write_report_files(results: StudyResults) -> None:
    study = results.study
    output_directory = results.directory.path
    structures = list(study.task.structures)
    evaluation = next(iter(results.row_evaluations.values()))
    method_results = results.build_method_results()
    comparisons = results.compare_first_row()
    ledger = results.directory.ledger
    with ledger.stage(output_directory / "table.csv") as staging_path:
        write_rows(staging_path, build_method_rows(method_results, structures))
    if comparisons:
        with ledger.stage(output_directory / "comparison.csv") as staging_path:
            write_rows(staging_path, comparisons)
    else:
        ledger.delete(output_directory / "comparison.csv")

    notes = _build_notes(results, evaluation)
    distance_caption = f"{evaluation.distance_name.upper()} ({evaluation.unit})"
    tables = build_text_tables(method_results, comparisons, structures, distance_caption)
    ledger.write_bytes(output_directory / "table.md", render_markdown(study.title, notes, tables).encode())
    ledger.write_bytes(output_directory / "table.tex", render_latex(study.title, notes, tables).encode())

    report_path = output_directory / "report.html"
    points = _build_trade_off_points(method_results)
    with ledger.stage(report_path) as staging_path:
        write_study_page(staging_path, study.title, notes, tables, points, _render_examples(results), study.task)
    logger.info("%d of %d rows are finished. Open %s", len(results.row_evaluations), len(study.rows), report_path)


def write_study_report(directory: StudyDirectory) -> None:
    """Write table.csv, comparison.csv, table.md, table.tex and report.html, if at least one row is finished."""
    with FileLock(directory.lock_path):
        results = StudyResults(directory)
        if results.row_evaluations:
            _write_report_files(results)
