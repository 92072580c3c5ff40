import json
import shutil

import nibabel as nib
import pytest
from helpers import BUNDLES, assert_input_error, save_nifti
from hypothesis import given, settings
from hypothesis import strategies as st

from shared_networks.cli.commands import main
from shared_networks.datasets.selection import hash_patient_id, select_evaluation_cases
from shared_networks.datasets.split_generation import make_default_split, make_fold_split
from shared_networks.datasets.splits import DEFAULT_SPLIT_SEED
from shared_networks.datasets.tasks import ACDC, BRATS, SYNAPSE
from shared_networks.datasets.validation import build_validated_split
from shared_networks.errors import InputError


def make_cases(task, names):
    return [
        {"case": name, "patient": task.get_patient_id(name), "image": [f"{name}.nii.gz"], "label": f"{name}_gt.nii.gz"}
        for name in names
    ]


ACDC_CASES = make_cases(
    ACDC, [f"patient{number:03d}_frame{frame}" for number in range(1, 21) for frame in ("01", "12")]
)
SPLIT_CONTENT = {"train": ["patient001", "patient012"], "val": ["patient003"], "test": ["patient004"]}
EXPECTED_PATIENT_NUMBERS = {"train": {1, 12}, "val": {3}, "test": {4}}


def get_patient_numbers(split):
    return {subset: {int(case["patient"][-3:]) for case in cases} for subset, cases in split.items()}


def read_split_content(tmp_path, content, fold=None):
    (tmp_path / "split.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return build_validated_split(ACDC_CASES, ACDC, lambda case: case["case"], tmp_path / "split.json", fold, 0)


@given(seed=st.integers(0, 2**32 - 1))
def test_generated_splits_keep_related_cases_together(seed):
    fingerprints = {"patient002_frame01": "same", "patient017_frame12": "same"}
    split = get_patient_numbers(make_default_split(ACDC_CASES, fingerprints, ACDC, seed))
    folds = [get_patient_numbers(make_fold_split(ACDC_CASES, fingerprints, fold, seed)) for fold in range(5)]
    assert (
        sorted(n for members in split.values() for n in members)
        == sorted(n for fold in folds for n in fold["val"])
        == list(range(1, 21))
    )
    assert all((2 in members) == (17 in members) for subsets in (split, *folds) for members in subsets.values())


@given(seed=st.integers(0, 2**32 - 1))
def test_default_split_has_the_documented_proportions(seed):
    assert [
        len(members) for members in get_patient_numbers(make_default_split(ACDC_CASES, {}, ACDC, seed)).values()
    ] == [14, 2, 4]


def test_visits_of_one_brats_patient_stay_together():
    assert (
        BRATS.get_patient_id("BraTS-GLI-00008-000")
        == BRATS.get_patient_id("BraTS-GLI-00008-001")
        != BRATS.get_patient_id("BraTS-GLI-00009-000")
    )


def test_published_synapse_split_is_the_default():
    split = get_patient_numbers(
        make_default_split(
            make_cases(SYNAPSE, [f"img{n:04d}" for n in (*range(1, 11), *range(21, 41))]), {}, SYNAPSE, 0
        )
    )
    assert (len(split["train"]), split["val"], split["test"]) == (
        18,
        set(),
        {1, 2, 3, 4, 8, 22, 25, 29, 32, 35, 36, 38},
    )


@pytest.mark.parametrize(
    "content",
    [
        SPLIT_CONTENT,
        json.dumps(SPLIT_CONTENT, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(SPLIT_CONTENT).encode("utf-16"),
        {"Training": [1, "012"], "validation": " Patient003 ", "testing": ["patient4", ""], "note": "mine"},
        {**SPLIT_CONTENT, "test": ["C:\\data\\patient004_frame01.nii.gz", {"image": "./a/patient004_frame12.nii.gz"}]},
        {"brats": {"train": ["BraTS_1"]}, "acdc": {"root": "acdc", **SPLIT_CONTENT}},
        [SPLIT_CONTENT],
    ],
)
def test_split_file_variants_are_accepted(tmp_path, content):
    split = read_split_content(tmp_path, content)
    assert (get_patient_numbers(split), sum(map(len, split.values()))) == (EXPECTED_PATIENT_NUMBERS, 8)


@pytest.mark.parametrize(
    ("content", "expected_texts"),
    [
        ({**SPLIT_CONTENT, "val": ["patient03O"]}, ["patient03O", "Did you mean"]),
        ({**SPLIT_CONTENT, "train": ["patient001", "patient001"]}, ["twice"]),
        ({**SPLIT_CONTENT, "val": ["patient001"]}, ["patient001", "both"]),
        ({"train": ["patient001_frame01"], "test": ["patient001_frame12"]}, ["patient001", "both"]),
        ({"train": ["patient001"], "tets": ["patient002"]}, ["tets", "'test'"]),
        ({"test": ["patient001"]}, ["no training cases"]),
        (b'{"train": ["patient001"], "train": ["patient002"]}', ["twice"]),
        (b'{"train": ["patient001",]}', ["split.json", "line 1"]),
        ([SPLIT_CONTENT, SPLIT_CONTENT], ["--fold"]),
    ],
)
def test_invalid_split_file_raises(tmp_path, content, expected_texts):
    with assert_input_error(*expected_texts):
        read_split_content(tmp_path, content)


def test_folds_keep_the_test_cases_of_the_split_file(tmp_path):
    splits = [
        get_patient_numbers(
            read_split_content(tmp_path, {"train": list(range(1, 9)), "val": [9, 10], "test": [11]}, fold)
        )
        for fold in range(5)
    ]
    assert sorted(n for split in splits for n in split["val"]) == list(range(1, 11))
    assert all(split["test"] == {11} for split in splits)


@settings(max_examples=400)
@given(
    index=st.integers(0, len(json.dumps(SPLIT_CONTENT)) - 1),
    text=st.text("\"',:[]{} 019aet\n", max_size=2),
    deleted_count=st.integers(0, 2),
)
def test_mutated_split_file_is_read_literally_or_raises_input_error(tmp_path, index, text, deleted_count):
    content = json.dumps(SPLIT_CONTENT)[:index] + text + json.dumps(SPLIT_CONTENT)[index + deleted_count :]
    try:
        split = get_patient_numbers(read_split_content(tmp_path, content.encode()))
    except InputError as error:
        assert "split.json" in str(error) or "both" in str(error)
        return
    expected = {
        key.strip(): {int(entry.strip().removeprefix("patient")) for entry in entries}
        for key, entries in json.loads(content).items()
    }
    assert split == expected


def test_check_reports_every_error_at_once(tmp_path, data):
    directory = shutil.copytree(data("acdc"), tmp_path / "data")
    (directory / "patient901" / "patient901_frame01.nii.gz").write_bytes(b"")
    save_nifti(directory / "patient902" / "patient902_frame09_gt.nii.gz")
    for suffix in ("frame01", "frame01_gt"):  # one image twice, the second time flipped and as floats
        duplicate = nib.load(directory / "patient903" / f"patient903_{suffix}.nii.gz").slicer[::-1]
        save_nifti(directory / "patient904" / f"patient904_{suffix}.nii.gz", duplicate.get_fdata(), duplicate.affine)
    (tmp_path / "split.json").write_text(json.dumps({"train": [901, 902, 903], "test": [904, 999]}))
    with assert_input_error(
        "4 problem",
        "patient901_frame01",
        "patient902_frame09_gt",
        "999",
        "patient903_frame01 in 'train' and patient904_frame01 in 'test'",
    ):
        main(["check", BUNDLES["acdc"], str(directory), "--data_list_file_path", str(tmp_path / "split.json")])


def test_evaluation_excludes_training_patients():
    training_hashes = {hash_patient_id(f"patient{number:03d}") for number in range(1, 19)}
    selection = select_evaluation_cases(ACDC_CASES, ACDC, None, None, "auto", 0, None, training_hashes)
    assert get_patient_numbers({"": selection["cases"]})[""] == {19, 20}
    assert (
        select_evaluation_cases(ACDC_CASES, ACDC, None, None, "all", 0, None, training_hashes)["notes"][
            "cases_seen_in_training"
        ]
        == 36
    )


def test_default_seed_gives_the_split_of_earlier_releases():
    fingerprints = {"patient002_frame01": "same", "patient017_frame12": "same"}
    split = get_patient_numbers(make_default_split(ACDC_CASES, fingerprints, ACDC, DEFAULT_SPLIT_SEED))
    assert (split["val"], split["test"]) == ({3, 6}, {1, 12, 13, 18})
