"""The summary and the cardiac tables, against hand calculations."""

import json
import math

import pytest
from helpers import assert_input_error

from shared_networks.metrics.protocols import PROTOCOLS
from shared_networks.results.cardiac import build_agreement_rows, build_cardiac_rows
from shared_networks.results.rows import MetricsRow
from shared_networks.results.summary import summarize_scores
from shared_networks.schemas.case_record import CaseEvaluation, CaseRecord, StructureScores
from shared_networks.schemas.evaluation_summary import EvaluationSummary


def make_metrics_row(case_id, structure, dice, status, unit="mm"):
    scores = StructureScores(dice, distance=1, sensitivity=1, specificity=1, surface_dice=1, status=status)
    return MetricsRow(case_id, case_id, structure, scores, "strict", unit)


@pytest.fixture
def summary():
    rows = [
        make_metrics_row("a", "liver", 0.9, "found"),
        make_metrics_row("a", "spleen", None, "absent"),
        make_metrics_row("b", "liver", 0.0, "invented"),
        make_metrics_row("b", "spleen", 0.65, "found"),
    ]
    return summarize_scores(rows, PROTOCOLS["strict"], tolerance=1.0)


@pytest.fixture
def summary_json(tmp_path, summary):
    summary.write(tmp_path / "summary.json")
    return json.loads((tmp_path / "summary.json").read_text())


def test_summary_averages_over_cases_before_structures(summary_json):
    assert [structure["dice"] for structure in summary_json["structures"].values()] == [0.45, 0.65]
    assert summary_json["mean"]["dice"] == 0.55


def test_summary_counts_each_status(summary_json):
    counts = [
        [structure[key] for key in ("cases", "missed", "invented", "absent")]
        for structure in summary_json["structures"].values()
    ]

    assert counts == [[2, 0, 1, 0], [1, 0, 0, 1]]


def test_bootstrap_interval_of_two_patients_spans_their_scores(summary_json):
    assert summary_json["structures"]["liver"]["dice_interval"] == [0, 0.9]


def test_summary_survives_a_round_trip(tmp_path, summary):
    summary.write(tmp_path / "summary.json")

    assert EvaluationSummary.read(tmp_path / "summary.json") == summary


def test_summary_rejects_mixed_units():
    rows = [make_metrics_row("a", "liver", 1, "found"), make_metrics_row("b", "liver", 1, "found", "voxels")]

    with assert_input_error("mm", "voxels"):
        summarize_scores(rows, PROTOCOLS["strict"], tolerance=1.0)


def make_frame_record(patient_id, lv_ml, true_lv_ml):
    volumes = {"left ventricle": lv_ml, "right ventricle": lv_ml + 20, "myocardium": lv_ml / 2}
    evaluation = CaseEvaluation("mm", {}, volumes | {"left ventricle": true_lv_ml})
    return CaseRecord(f"{patient_id}_{lv_ml}", patient_id, [volumes], evaluation)


@pytest.fixture
def cardiac_rows():
    frames = [("a", 40, 40), ("a", 100, 98), ("b", 200, 194), ("b", 150, 150), ("single_frame", 9, 9)]
    return build_cardiac_rows([make_frame_record(*frame) for frame in frames])


def test_cardiac_function_uses_the_extreme_frames(cardiac_rows):
    columns = ("patient", "lv_edv_ml", "lv_esv_ml", "lv_ef_percent", "myocardial_mass_g", "true_lv_edv_ml")

    actual = [[row.to_columns()[column] for column in columns] for row in cardiac_rows]

    assert actual == [["a", 100, 40, 60, 52.5, 98], ["b", 200, 150, 25, 105, 194]]


def test_agreement_has_bland_altman_limits(cardiac_rows):
    margin = 1.96 * math.sqrt(8)  # The differences are 2 and 6.

    assert build_agreement_rows(cardiac_rows)[0].to_columns() == pytest.approx(
        {"measure": "lv_edv_ml", "patients": 2, "bias": 4, "lower_limit": 4 - margin, "upper_limit": 4 + margin}
    )
