"""Which results count as finished, and which files of a result directory may be replaced."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from helpers import assert_input_error, make_cube, read_csv_rows, read_voxels, save_nifti

from shared_networks.datasets.cases import as_case, find_cases
from shared_networks.datasets.loading import read_image
from shared_networks.datasets.tasks import TASKS
from shared_networks.results.directory import ResultDirectory
from shared_networks.results.inputs import hash_image
from shared_networks.results.scoring import score_masks

TASK = TASKS["acdc"]
AFFINE = np.diag([10.0, 10.0, 10.0, 1.0])  # One voxel is 1 ml.


def make_mask(lv_voxel_count=100, shape=(12, 12, 12)):
    """Return 40 voxels of value 1, 60 of value 2 and `lv_voxel_count` of value 3."""
    values = np.repeat([0, 1, 2, 3], [np.prod(shape) - 100 - lv_voxel_count, 40, 60, lv_voxel_count])
    return values.astype(np.uint8).reshape(shape)


def save_scan(path, lv_voxel_count=100, affine=AFFINE, shape=(12, 12, 12)):
    return save_nifti(path, make_mask(lv_voxel_count, shape).astype(np.float32), affine)


def run_cases(output_directory, cases, config_hash="model", **options):
    """Take each scan's values as its mask, and return the ids of the cases that were segmented."""
    results = ResultDirectory(output_directory, TASK, report=False, **options)
    pending_cases = results.plan(cases, config_hash)
    for case in pending_cases:
        scan = read_image(case, TASK)
        results.add_mask(case, scan, scan.voxels.astype(np.uint8), [[0.9] * 3])
    results.finish(cases, {})
    return [case["case"] for case in pending_cases]


def read_lv_rows(path):
    return {row["case"]: row for row in read_csv_rows(path) if row["structure"] == "left ventricle"}


@pytest.fixture
def cases(tmp_path):
    for name in "ab":
        save_scan(tmp_path / "data" / f"{name}.nii")
        save_nifti(tmp_path / "data" / f"{name}_gt.nii", make_mask(), AFFINE)
    return find_cases(tmp_path / "data", TASK, labelled=True)


@pytest.fixture
def output(tmp_path, cases):
    run_cases(tmp_path / "out", cases)
    return tmp_path / "out"


def correct_mask(path, keeps_header=True):
    nib.save(nib.Nifti1Image(make_mask(70), AFFINE, nib.load(path).header if keeps_header else None), path)
    return path.read_bytes()


def convert_to_format_1(output_directory):
    shutil.rmtree(output_directory / ".records" / "files")
    for path in output_directory.glob(".records/*.json"):
        content = json.loads(path.read_text())
        fields = {key: content[key] for key in ("case", "patient", "volumes", "confidence")}
        path.write_text(json.dumps(fields | {"format": 1, "origin": "0" * 32}))


@pytest.mark.parametrize("filename", ["summary.json", "agreement.csv", "metrics.csv", "failures.csv", "report.html"])
@pytest.mark.parametrize("is_format_1", [False, True])
def test_user_file_with_the_name_of_an_output_is_not_deleted(output, cases, filename, is_format_1):
    if is_format_1:
        convert_to_format_1(output)
    (output / filename).write_text("my notes")

    run_cases(output, cases, overwrite=True)

    assert (output / filename).read_text() == "my notes"


def test_modified_table_stops_the_run_before_any_write(output, cases):
    with (output / "volumes.csv").open("a") as file:
        file.write("c,checked,1\n")
    mask_inode = (output / "a.nii.gz").stat().st_ino

    with assert_input_error("volumes.csv", "modified"):
        run_cases(output, cases, overwrite=True)

    assert read_csv_rows(output / "volumes.csv")[-1]["structure"] == "checked"
    assert (output / "a.nii.gz").stat().st_ino == mask_inode


def test_user_file_is_not_replaced_by_a_conditional_table(output, cases):
    (output / "failures.csv").write_text("my notes")
    results = ResultDirectory(output, TASK, resume=True, report=False)
    results.plan(cases, "model")

    with assert_input_error("failures.csv", "will not be replaced", "b: unreadable"):
        results.finish(cases, {"b": "unreadable"})

    assert (output / "failures.csv").read_text() == "my notes"


def test_table_without_a_record_is_backed_up(output, cases):
    convert_to_format_1(output)
    original = (output / "volumes.csv").read_bytes()

    run_cases(output, cases, overwrite=True)

    assert (output / "volumes.csv.1.bak").read_bytes() == original


@pytest.mark.parametrize("keeps_header", [True, False])
@pytest.mark.parametrize("records", ["present", "deleted", "format 1"])
def test_corrected_mask_is_measured_again(output, cases, records, keeps_header):
    if records == "deleted":
        shutil.rmtree(output / ".records")
    elif records == "format 1":
        convert_to_format_1(output)
    corrected_content = correct_mask(output / "a.nii.gz", keeps_header)

    for _ in range(2):  # The first run must not make the mask replaceable.
        run_cases(output, cases, "new model", resume=True, overwrite=True)

        row = read_lv_rows(output / "volumes.csv")["a"]
        assert (float(row["volume_ml"]), row["external_mask"]) == (pytest.approx(70), "True")
        assert not row.get("confidence")
        assert (output / "a.nii.gz").read_bytes() == corrected_content


def test_overwrite_does_not_replace_a_corrected_mask(output, cases):
    corrected_content = correct_mask(output / "a.nii.gz")

    with assert_input_error("a.nii.gz", "modified", "--resume"):
        run_cases(output, cases, overwrite=True)

    assert (output / "a.nii.gz").read_bytes() == corrected_content


def test_corrected_mask_of_an_earlier_run_is_measured_again(output, cases):
    correct_mask(output / "a.nii.gz")

    run_cases(output, cases[1:], resume=True)

    assert float(read_lv_rows(output / "volumes.csv")["a"]["volume_ml"]) == pytest.approx(70)


def test_corrected_mask_of_a_changed_scan_is_rejected(output, cases):
    correct_mask(output / "a.nii.gz")
    save_scan(Path(cases[0]["image"][0]), 90)

    with assert_input_error("a.nii.gz", "another scan"):
        run_cases(output, cases, resume=True, overwrite=True)


@pytest.mark.parametrize("failing_index", range(7))
def test_run_that_is_killed_at_any_rename_resumes(output, cases, monkeypatch, failing_index):
    save_scan(Path(cases[0]["image"][0]), 90)
    remaining_renames = iter(range(failing_index, -1, -1))
    replace_file = Path.replace

    def replace_until_interrupt(path, target):
        if next(remaining_renames) == 0:
            raise KeyboardInterrupt
        return replace_file(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_until_interrupt)
        run_cases(output, cases, resume=True, overwrite=True)
    run_cases(output, cases, resume=True, overwrite=True)

    row = read_lv_rows(output / "volumes.csv")["a"]
    assert (float(row["volume_ml"]), row["confidence"]) == (pytest.approx(90), "0.9")
    assert np.array_equal(read_voxels(output / "a.nii.gz"), make_mask(90))


def test_changed_label_mapping_is_scored_without_segmenting(tmp_path, cases):
    declaration = {"values": {0: 0, 1: 3, 2: 2, 3: 1}, "values_source": "dataset.json"}
    swapped_cases = [case | declaration for case in cases]
    options = {"protocol": "strict", "resume": True}
    run_cases(tmp_path / "eval", swapped_cases, **options)
    assert read_lv_rows(tmp_path / "eval" / "metrics.csv")["a"]["dice"] == "0.0"

    assert run_cases(tmp_path / "eval", cases, **options) == []

    assert read_lv_rows(tmp_path / "eval" / "metrics.csv")["a"]["dice"] == "1.0"
    assert read_lv_rows(tmp_path / "eval" / "volumes.csv")["a"]["confidence"] == "0.9"


def test_labels_in_another_numbering_give_no_tables(tmp_path, cases):
    swapped_cases = [case | {"values": {0: 0, 1: 3, 2: 2, 3: 1}} for case in cases]

    with assert_input_error("different label values"):
        run_cases(tmp_path / "eval", swapped_cases, protocol="strict")

    assert not (tmp_path / "eval" / "metrics.csv").exists()


def test_segmentation_resumes_after_scoring_into_its_directory(output, cases):
    original_rows = read_csv_rows(output / "volumes.csv")
    score_masks(output, cases, None, ResultDirectory(output, TASK, protocol="strict", overwrite=True), None)

    assert run_cases(output, cases, resume=True) == []

    assert read_csv_rows(output / "volumes.csv") == original_rows


@pytest.mark.parametrize(
    ("filename", "field"),
    [
        ("a.mhd", "ElementDataFile = a 1.raw"),
        ("a.mhd", "ElementDataFile = LIST 2D\na 0.raw\na 1.raw"),
        ("a.nhdr", "data file: ./a 1.raw"),
        ("a.nhdr", "datafile: a %d.raw 0 1 1"),
    ],
)
def test_image_hash_covers_detached_voxels(tmp_path, filename, field):
    (tmp_path / filename).write_text(f"type: short\n{field}\n")
    hashes = set()
    for content in (b"first", b"other"):
        (tmp_path / "a 1.raw").write_bytes(content)
        hashes.add(hash_image({"image": [str(tmp_path / filename)]}))

    assert len(hashes) == 2


def test_image_hash_covers_the_channel_order(cases):
    assert hash_image(cases[0] | {"order": [1, 0]}) != hash_image(cases[0] | {"order": [0, 1]})


def test_image_hash_covers_an_image_in_memory():
    first, second = (as_case(nib.Nifti1Image(make_cube(value), AFFINE), TASK) for value in (1, 2))

    assert hash_image(first) != hash_image(second)


@pytest.mark.parametrize(
    "name_pattern", ["site{exam}/patient001_frame0{frame}", "patient007_202{exam}_{phase}", "p_frame{exam}{frame}"]
)
@pytest.mark.parametrize("second_grid", [{"shape": (12, 12, 13)}, {"affine": AFFINE + np.eye(4, k=3) * 7}])
def test_each_exam_has_a_separate_ejection_fraction(tmp_path, name_pattern, second_grid):
    for exam, volumes, grid in ((3, (200, 150), {}), (5, (100, 20), second_grid)):
        for frame, (phase, volume) in enumerate(zip(("ED", "ES"), volumes, strict=True), start=1):
            name = name_pattern.format(exam=exam, frame=frame, phase=phase)
            save_scan(tmp_path / "scans" / f"{name}.nii", volume, **grid)

    run_cases(tmp_path / "out", find_cases(tmp_path / "scans", TASK))

    rows = read_csv_rows(tmp_path / "out" / "cardiac.csv")
    assert [float(row["lv_ef_percent"]) for row in rows] == pytest.approx([25, 80])


def test_exams_on_one_grid_are_not_merged(tmp_path):
    frames = [("first", 200), ("first", 150), ("second", 100), ("second", 20)]
    paths = [save_scan(tmp_path / f"scan{volume}.nii", volume) for _, volume in frames]
    cases = [
        as_case(path, TASK) | {"patient": "p", "exam": exam} for path, (exam, _) in zip(paths, frames, strict=True)
    ]

    run_cases(tmp_path / "out", cases)

    rows = read_csv_rows(tmp_path / "out" / "cardiac.csv")
    assert {row["exam"]: float(row["lv_ef_percent"]) for row in rows} == pytest.approx({"first": 25, "second": 80})
