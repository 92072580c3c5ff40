"""`segbundle compare`, against reference values."""

import numpy as np
import pytest
from helpers import assert_input_error, read_csv_rows, run_python

from shared_networks.cli.commands import main
from shared_networks.results.comparison import read_evaluation, write_comparison
from shared_networks.storage.tables import write_csv


def write_evaluation(directory, dice_scores, distances=None, **columns):
    """Write a metrics.csv for one structure. Each of `columns` is one value, or a list with a value per case."""
    rows = []
    for index, (dice, distance) in enumerate(zip(dice_scores, distances or dice_scores, strict=True)):
        row = {"case": f"c{index}", "structure": "liver", "dice": dice, "hd95": distance}
        row |= {"status": "absent" if dice is None else "found", "protocol": "strict", "unit": "mm"}
        row |= {column: value[index] if isinstance(value, list) else value for column, value in columns.items()}
        rows.append(row)
    write_csv(directory / "metrics.csv", rows)
    return directory


def run_compare(first, second):
    main(["compare", str(first), str(second), str(first.parent / "out"), "--overwrite", "true"])
    return {row["metric"]: row for row in read_csv_rows(first.parent / "out" / "comparison.csv")}


@pytest.mark.parametrize(
    ("improvements", "improved_percent", "p_value", "p_value_type"),
    [
        ([1, 2, 3, 4, 5, 6, 7, -8, 9, 10], 90, 0.0244140625, "exact"),
        ([0, 0, 1, 1, 2, -2, 3, 4, 4, 5], 70, 0.0234375, "exact"),
        ([0] * 10, 0, 1, "exact"),
        ([-n if n % 3 == 1 else n for n in range(1, 61)], 66.666667, 0.008367, "approximate"),
    ],
)
def test_compare_matches_reference_values(tmp_path, improvements, improved_percent, p_value, p_value_type):
    base = np.random.default_rng(0).uniform(0.3, 0.6, len(improvements)).round(4)  # adds floating-point error to ties
    first = write_evaluation(
        tmp_path / "a", (base + np.divide(improvements, 200)).tolist(), (70 + base - improvements).tolist()
    )
    rows = run_compare(first, write_evaluation(tmp_path / "b", base.tolist(), (70 + base).tolist()))
    for row in rows["dice"], rows["hd95"]:  # A shorter distance is better.
        assert (float(row["improved_percent"]), float(row["p"])) == pytest.approx((improved_percent, p_value), rel=1e-4)
        assert (float(row["p_holm"]), row["p_is"]) == (pytest.approx(min(1, 2 * p_value), rel=1e-4), p_value_type)


def test_cases_are_paired_by_id_in_a_resaved_file(tmp_path):
    first, second = write_evaluation(tmp_path / "a", [0.2, 0.5, 0.8]), write_evaluation(tmp_path / "b", [0.1, 0.4, 0.7])
    header, *lines = (second / "metrics.csv").read_text().splitlines()
    (second / "metrics.csv").write_text("\n".join([header, *lines[::-1], "", ""]), encoding="utf-8-sig")
    assert run_compare(first, second)["dice"]["p"] == "0.125"


def test_undefined_score_is_optimal_unless_both_are_undefined(tmp_path):
    first = write_evaluation(tmp_path / "a", [None, None, 0.5], [None, None, 3])
    for row in run_compare(first, write_evaluation(tmp_path / "b", [None, 0.0, 0.5], [None, 300, 3])).values():
        assert [row[column] for column in ("pairs", "improved", "tied", "worse")] == ["2", "1", "1", "0"]


def test_p_by_patient_counts_each_patient_once(tmp_path):
    first = write_evaluation(tmp_path / "a", [0.6, 0.7, 0.8, 0.9], patient=["p", "p", "q", "q"])
    row = run_compare(first, write_evaluation(tmp_path / "b", [0.5] * 4))["dice"]
    assert (float(row["p"]), float(row["p_by_patient"])) == (1 / 16, 1 / 4)


@pytest.mark.parametrize(
    ("dice", "columns", "expected_words"),
    [
        ([0.5], {}, ["c1", "same cases"]),
        ([0.5, float("nan")], {}, ["nan", "c1"]),
        ([0.5, 87.0], {}, ["87.0", "c1"]),
        ([0.5, None], {"status": "found"}, ["c1"]),
        ([0.5, 0.5], {"protocol": "acdc"}, ["strict", "acdc"]),
        ([0.5, 0.5], {"unit": "voxels"}, ["mm", "voxels"]),
        ([0.5, 0.5], {"structure": "spleen"}, ["liver"]),
        ([0.5, 0.5], {"case": "c0"}, ["c0", "twice"]),
    ],
)
def test_invalid_scores_raise_before_writing_output(tmp_path, dice, columns, expected_words):
    with assert_input_error(tmp_path / "b", *expected_words):
        run_compare(write_evaluation(tmp_path / "a", [0.6, 0.7]), write_evaluation(tmp_path / "b", dice, **columns))
    assert not (tmp_path / "out").exists()


@pytest.fixture
def compare_arguments(tmp_path):
    return write_evaluation(tmp_path / "a", [0.6, 0.7]), write_evaluation(tmp_path / "b", [0.5, 0.5]), tmp_path / "out"


def test_compare_does_not_import_torch(compare_arguments):
    result = run_python("-X", "importtime", "-m", "shared_networks", "compare", *compare_arguments)

    assert result.returncode == 0, result.stderr
    assert " torch\n" not in result.stderr


def test_compare_does_not_overwrite_by_default(compare_arguments):
    main(["compare", *map(str, compare_arguments)])

    with assert_input_error("comparison.csv", "--overwrite"):
        main(["compare", *map(str, compare_arguments)])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("sep=;\r\ncase;structure;dice;hd95\r\na;liver;0,75;1,5E+01\r\n", "utf-8-sig"),
        ("Scores, final\n\nCase\tStructure\tDice\tHD95\t\na\tliver\t0.75\t15\n", "utf-16"),
        ('case,structure,dice,hd95\na, liver, "0,75",15,\n', "utf-8"),
    ],
)
def test_scores_are_read_as_spreadsheets_save_them(tmp_path, text, encoding):
    (tmp_path / "metrics.csv").write_bytes(text.encode(encoding))

    assert read_evaluation(tmp_path).scores == {"liver": {"dice": {"a": 0.75}, "hd95": {"a": 15.0}}}


def test_overwrite_does_not_replace_a_modified_comparison(tmp_path):
    (tmp_path / "metrics.csv").write_text("case,structure,dice\na,liver,0.5\n")
    for overwrite in (False, True):
        write_comparison(tmp_path, tmp_path, tmp_path, overwrite)
    edited_text = (tmp_path / "comparison.csv").read_text() + "my notes"
    (tmp_path / "comparison.csv").write_text(edited_text)

    with assert_input_error("comparison.csv", "modified"):
        write_comparison(tmp_path, tmp_path, tmp_path, overwrite=True)

    assert (tmp_path / "comparison.csv").read_text() == edited_text


def test_undefined_score_may_be_written_as_r_does(tmp_path):
    (tmp_path / "metrics.csv").write_text('"","case","structure","dice","status"\n"1","a","liver",NA,"absent"\n')

    assert read_evaluation(tmp_path).scores == {"liver": {"dice": {"a": None}}}
