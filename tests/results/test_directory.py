"""`ResultDirectory` and its record store, with masks that need no network."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_input_error, read_csv_rows, save_nifti

from shared_networks.datasets.cases import as_case
from shared_networks.datasets.loading import read_image
from shared_networks.datasets.tasks import TASKS
from shared_networks.results.directory import ResultDirectory
from shared_networks.results.measurements import compute_confusion
from shared_networks.results.records import CaseRecordStore
from shared_networks.schemas.flags import FLAG_CAUSES

TASK = TASKS["acdc"]
CONFIDENCES = [0.9, 0.5, 0.8, 0.95, 0.6, 0.75, 0.85, 0.99]


@pytest.fixture
def cases(tmp_path):
    rng = np.random.default_rng(0)
    paths = [tmp_path / "scans" / f"case{index}.nii" for index in range(len(CONFIDENCES))]
    return [as_case(save_nifti(path, rng.random((24, 20, 6), np.float32)), TASK) for path in paths]


def write_results(output_directory, cases, thread_count=1):
    results = ResultDirectory(output_directory, TASK)

    def add_case(case, confidence):
        scan = read_image(case, TASK)
        results.add_mask(case, scan, (4 * scan.voxels).astype(np.uint8), [[confidence] * 3])

    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(add_case, results.plan(cases, "model hash"), CONFIDENCES))
    results.finish(cases, {})


def read_all_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_concurrent_add_mask_writes_the_same_files_as_sequential(tmp_path, cases):
    write_results(tmp_path / "concurrent", cases, thread_count=8)
    write_results(tmp_path / "sequential", cases)

    assert read_all_files(tmp_path / "concurrent") == read_all_files(tmp_path / "sequential")


def test_overlays_are_listed_least_confident_first(tmp_path, cases):
    write_results(tmp_path / "out", cases)
    store = CaseRecordStore(tmp_path / "out")

    listed_ids = [json.loads(path.with_suffix(".json").read_text())["case"] for path in store.list_overlay_paths()]

    assert listed_ids == [f"case{index}" for index in np.argsort(CONFIDENCES)]


def test_low_confidence_cases_are_flagged(tmp_path, cases):
    write_results(tmp_path / "out", cases)

    rows = read_csv_rows(tmp_path / "out" / "volumes.csv")

    assert {row["case"] for row in rows if row["flagged"] == "True"} == {"case1", "case4"}


@pytest.fixture
def flagged_directory(tmp_path, cases, caplog):
    results = ResultDirectory(tmp_path / "out", TASK)
    all_flags = [{"truncated": ["myocardium"], "mirrored": []}, {"truncated": ["myocardium"]}, {}]
    for case, flags in zip(results.plan(cases[:3], "model hash"), all_flags, strict=True):
        scan = read_image(case, TASK)
        results.add_mask(case, scan, (4 * scan.voxels).astype(np.uint8), [[0.5] * 3], flags=flags)
    results.finish(cases[:3], {})
    return tmp_path / "out"


def test_volume_row_has_the_causes_of_its_case_or_structure(flagged_directory):
    rows = read_csv_rows(flagged_directory / "volumes.csv")

    cells = {(row["case"], row["structure"]): (row["flagged"], row["flag_causes"]) for row in rows}

    assert cells["case0", "myocardium"] == ("True", "mirrored truncated")
    assert cells["case0", "left ventricle"] == ("True", "mirrored")
    assert cells["case1", "myocardium"] == ("False", "truncated")
    assert cells["case1", "left ventricle"] == cells["case2", "myocardium"] == ("False", "")


def test_report_shows_the_remedies_of_occurring_causes(flagged_directory):
    page = (flagged_directory / "report.html").read_text()

    assert [cause for cause, remedy in FLAG_CAUSES.items() if remedy in page] == ["mirrored", "truncated"]
    assert page.count("+</td>") == 2


def test_record_of_format_1_derives_low_confidence(tmp_path):
    store = CaseRecordStore(tmp_path)
    store.directory.mkdir()
    content = {"format": 1, "case": "a", "patient": "a", "volumes": [{"liver": 1.0}], "confidence": [[0.6]]}
    (store.directory / "a.json").write_text(json.dumps(content))

    assert store.read_all_records()[0].flags == {"low_confidence": []}


def test_confusion_matches_a_2d_histogram():
    label, prediction = np.pad(np.random.default_rng(0).integers(0, 20, (2, 9, 8, 7), np.uint8), 2)[2:4]

    expected, _, _ = np.histogram2d(label.ravel(), prediction.ravel(), bins=[range(21)] * 2)

    assert compute_confusion(label, prediction, 20) == expected.tolist()


@pytest.mark.parametrize(
    ("content", "expected_words"), [({"format": 99}, ["version 99"]), ({"format": 1}, ["case record", "Delete"])]
)
def test_unreadable_record_raises_with_its_path(tmp_path, cases, content, expected_words):
    write_results(tmp_path / "out", cases[:1])
    (record_path,) = (tmp_path / "out" / ".records").glob("*.json")
    record_path.write_text(json.dumps(content))

    with assert_input_error(record_path, *expected_words):
        ResultDirectory(tmp_path / "out", TASK, resume=True).plan(cases, "model hash")
