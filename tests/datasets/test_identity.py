import json
from collections import defaultdict

import numpy as np
import pytest
from helpers import BUNDLES, assert_input_error, make_cube, save_dicom, save_nifti
from scipy.spatial.transform import Rotation

from shared_networks.cli.commands import main
from shared_networks.datasets.cases import as_case, find_cases
from shared_networks.datasets.split_generation import (
    find_official_test_cases,
    make_default_split,
    make_fold_split,
)
from shared_networks.datasets.splits import find_data_leakage
from shared_networks.datasets.tasks import ACDC, BRATS, SYNAPSE, Task
from shared_networks.datasets.validation import build_validated_split

CUSTOM = Task("custom", ["MRI"], ["organ"], {"custom": [1]})
NAMES = ["anna", "ben", "carl", "dora", "emil", "fay"]


def touch_cases(directory, names, task=ACDC):
    """Discover labeled cases in empty files, of which only the paths matter."""
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / f"{name}.nii.gz").touch()
        label_name = name.replace("images", "labels") if "images" in name else f"{name}_gt"
        (directory / label_name).parent.mkdir(parents=True, exist_ok=True)
        (directory / f"{label_name}.nii.gz").touch()
    return find_cases(directory, task, labelled=True)


def expand(pattern, variants):
    """Return the names of each of six people."""
    return [[pattern.format(n=n, name=name, v=v) for v in variants] for n, name in enumerate(NAMES, 1)]


def group_paths(directory, cases, key):
    groups = defaultdict(list)
    for case in cases:
        groups[case[key]].append(case["image"][0].removeprefix(f"{directory}/").removesuffix(".nii.gz"))
    return sorted(map(sorted, groups.values()))


@pytest.mark.parametrize("task", [ACDC, CUSTOM])
@pytest.mark.parametrize(
    ("pattern", "variants", "exam_count"),
    [
        ("subj{n:02d}/{v}", ["ED", "ES"], 6),
        ("subj{n:02d}/frame{v}", [1, 2], 6),
        ("{name}/{v}", ["diastole", "systole"], 6),
        ("{v}/{name}", ["ED", "ES"], 6),
        ("{v}_A{n}", ["ED", "ES"], 6),
        ("{n:03d}/{n:03d}_SA_{v}", ["ED", "ES"], 6),
        ("patient{n:03d}_{v}/patient{n:03d}_{v}", ["frame01", "frame12"], 6),
        ("sub-{n:02d}_ses-{v}", [1, 2], 12),
        ("sub-{name}/ses-{v}/anat/sub-{name}_ses-{v}_cine", ["a", "b"], 12),
        ("patient{n:03d}_{v}", ["2023_ED", "2023_ES", "2025_ED", "2025_ES"], 12),
        ("{v}/patient{n:03d}_ED", [2023, 2025], 12),
        ("{name}/{v}/cine", ["baseline", "followup"], 12),
        ("{name}_visit{v}", [1, 2], 12),
        ("subject_{n}/scan{v}", [1, 2], 12),
        ("subject_{n}/case{v}", [1, 2], 12),
        ("P{n:02d}_{v}", ["a", "b"], 12),
    ],
)
def test_cases_of_one_person_are_one_patient(tmp_path, task, pattern, variants, exam_count):
    people = expand(pattern, variants)
    cases = touch_cases(tmp_path, [name for names in people for name in names], task)
    assert group_paths(tmp_path, cases, "patient") == sorted(map(sorted, people))
    assert len({case["exam"] for case in cases}) == exam_count
    assert not any("ambiguity" in case for case in cases)


def test_equal_names_at_two_sites_are_two_exams(tmp_path):
    sites = [[f"{site}/patient001_frame{frame}" for frame in ("01", "12")] for site in ("siteA", "siteB")]
    cases = touch_cases(tmp_path, sites[0] + sites[1])
    assert group_paths(tmp_path, cases, "exam") == group_paths(tmp_path, cases, "patient") == sites


def test_frames_in_the_root_are_one_exam(tmp_path):
    cases = touch_cases(tmp_path / "anna", ["ED", "ES"])
    assert {(case["patient"], case["exam"]) for case in cases} == {("anna", "anna")}


def test_data_list_item_gets_an_exam():
    case = as_case({"image": "patient007_2023_ED.nii.gz"}, ACDC)
    assert (case["patient"], case["exam"]) == ("patient007", "patient007_2023")


@pytest.mark.parametrize(
    "names",
    [
        [f"A{n:02d}_{visit}" for n in range(1, 7) for visit in (1, 2)],
        [f"A{n:02d}{visit}" for n in range(1, 7) for visit in "ab"],
        [f"A{n:02d}_{visit}/mri" for n in range(1, 7) for visit in (1, 2)],
        [f"{name}/{scan}" for name in NAMES for scan in ("first", "second")],
        [f"{name}/x{10 * n + scan}" for n, name in enumerate(NAMES) for scan in (1, 2)],
        [f"{name}_20{n}{year}-03-1{n}" for n, name in enumerate(NAMES[:3]) for year in (1, 2)],
        [f"{group}/patient{n:03d}" for group in ("a", "b") for n in range(1, 7)],
        [f"{group}/{prefix}{n}" for group in ("a", "b") for prefix in "XY" for n in range(1, 7)],
        ["A01", "A02", "A03", "A03_repeat"],
        ["train/A01_ED", "train/A02_ED", "train/A03_ED", "val/A04_ED", "test/A01_ES"],
    ],
)
def test_ambiguous_grouping_asks_for_a_manifest(tmp_path, names):
    cases = touch_cases(tmp_path, names, CUSTOM)
    with assert_input_error("one patient or two", "manifest", tmp_path):
        make_default_split(cases, {}, CUSTOM, 0)


@pytest.mark.parametrize(
    "names",
    [
        [f"imagesTr/hippocampus_{n:03d}" for n in range(1, 30)],
        [f"imagesTr/patient_{n}_mri" for n in range(1, 12)],
        [f"case_{n:04d}" for n in range(1990, 2030)],
        [f"{organ}_{n}" for organ in ("liver", "lung", "colon") for n in range(1, 9)],
        [f"site{site}_{n}" for site in range(1, 11) for n in range(1, 4)],
        [f"TCGA-{site:02d}-{7 * site + n:04d}" for site in range(1, 7) for n in range(3)],
        [f"{grade}/Brats18_TCIA0{n % 4}_{n + offset}_1" for grade, offset in (("H", 0), ("L", 50)) for n in range(12)],
        [f"{name}_t2/{name}_t2" for name in NAMES],
        [str(n) for n in range(20)],
    ],
)
def test_flat_dataset_keeps_its_case_ids_as_patient_ids(tmp_path, names):
    cases = touch_cases(tmp_path, names, CUSTOM)
    assert sorted(case["patient"] for case in cases) == sorted(name.split("/")[-1] for name in names)
    assert not any("ambiguity" in case for case in cases)


@pytest.mark.parametrize("pattern", ["{name}/t2", "s{n:04d}/ct", "{v}/img_{n}", "{v}/case_{n}", "site_{v}/{n}"])
def test_generic_names_are_distinct_patients(tmp_path, pattern):
    names = {name for names in expand(pattern, ["train", "test"]) for name in names}
    cases = touch_cases(tmp_path, names, CUSTOM)
    assert len({case["patient"] for case in cases}) == len(names)
    assert not any("ambiguity" in case for case in cases)


@pytest.mark.parametrize(
    ("task", "name", "expected_id"),
    [
        (ACDC, "training/patient007/patient007_frame01", "patient007"),
        (SYNAPSE, "Training/images/img0021", "case0021"),
        (BRATS, "BraTS-GLI-00008-001/BraTS-GLI-00008-001", "BraTS-GLI-00008"),
        (BRATS, "HGG/Brats18_2013_2_1/Brats18_2013_2_1", "Brats18_2013_2_1"),
    ],
)
def test_downloads_keep_the_patient_ids_that_weights_hash(tmp_path, task, name, expected_id):
    assert [case["patient"] for case in touch_cases(tmp_path, [name], task)] == [expected_id]


def test_dicom_patient_id_groups_series_without_being_exposed(tmp_path):
    for name, patient_id in [("x", "MRN4711"), ("y", "MRN0815"), ("z", "MRN4711")]:
        save_dicom(tmp_path / name, make_cube()[:, :, :2], np.eye(4), PatientID=patient_id)
    cases = find_cases(tmp_path, SYNAPSE)
    assert [(case["patient"], case["exam"]) for case in cases] == [("x", "x"), ("y", "y"), ("x", "z")]
    assert "MRN" not in repr(cases)


def test_constant_dicom_patient_id_groups_nothing(tmp_path):
    for name in "xyz":
        save_dicom(tmp_path / name, make_cube()[:, :, :2], np.eye(4), PatientID="trial7")
    assert [case["patient"] for case in find_cases(tmp_path, SYNAPSE)] == ["x", "y", "z"]


def test_identical_oblique_grid_is_one_patient(tmp_path):
    for number, angle in enumerate([20, 35, 20, 0, 0]):
        affine = np.eye(4)
        affine[:3, :3] = Rotation.from_euler("x", angle, degrees=True).as_matrix()
        save_nifti(tmp_path / f"x{number}.nii.gz", affine=affine)
    assert [case["patient"] for case in find_cases(tmp_path, ACDC)] == ["x0", "x1", "x0", "x3", "x4"]


def test_cine_with_one_series_per_slice_is_one_invalid_case(tmp_path):
    for index in range(3):
        affine = np.eye(4)
        affine[2, 3] = 10 * index
        for phase in range(2):
            save_dicom(
                tmp_path / f"sax_{index}", make_cube()[:, :, :1], affine, f"1.2.{index}", f"t{phase}", TriggerTime=phase
            )
    (case,) = find_cases(tmp_path, ACDC)
    assert "one DICOM series per slice" in case["problem"]


def list_patients(cases):
    return sorted({case["patient"] for case in cases})


@pytest.mark.parametrize(
    ("train_pattern", "test_pattern"),
    [
        ("database/training/patient{0:03d}/patient{0:03d}", "database/testing/patient{0:03d}/patient{0:03d}"),
        ("imagesTr/patient{0:03d}", "imagesTs/patient{0:03d}"),
        ("images/train/patient{0:03d}", "images/test/patient{0:03d}"),
    ],
)
def test_official_test_set_is_the_test_set(tmp_path, train_pattern, test_pattern):
    names = [train_pattern.format(n) for n in range(1, 11)] + [test_pattern.format(n) for n in (101, 102, 103)]
    cases = touch_cases(tmp_path, names)
    split = make_default_split(cases, {}, ACDC, 0)
    assert [len(members) for members in split.values()] == [9, 1, 3]
    for test_cases in (split["test"], make_fold_split(cases, {}, 2, 0)["test"], find_official_test_cases(cases, ACDC)):
        assert list_patients(test_cases) == ["patient101", "patient102", "patient103"]


def test_validation_directory_is_the_validation_set(tmp_path):
    split = make_default_split(touch_cases(tmp_path, ["train/a", "train/b", "val/c", "test/d"]), {}, ACDC, 0)
    assert list(map(list_patients, split.values())) == [["a", "b"], ["c"], ["d"]]


def test_patient_in_two_subset_directories_is_leakage(tmp_path):
    cases = touch_cases(tmp_path, ["train/patient001_ED", "test/patient001_ES"])
    assert "patient001 is in both" in find_data_leakage(make_default_split(cases, {}, ACDC, 0), {})[0]


def test_published_split_is_the_official_test_set(tmp_path):
    cases = touch_cases(tmp_path, ["img0001", "img0005", "img0006"], SYNAPSE)
    assert list_patients(find_official_test_cases(cases, SYNAPSE)) == ["case0001"]


@pytest.mark.parametrize("is_split_file", [True, False])
def test_folds_of_a_data_list_are_obeyed(tmp_path, is_split_file):
    cases = touch_cases(tmp_path, [f"imagesTr/{name}" for name in NAMES])
    entries = [
        {"image": f"imagesTr/{name}.nii.gz", "label": f"labelsTr/{name}.nii.gz", "fold": index % 3}
        for index, name in enumerate(NAMES)
    ]
    path = tmp_path / "list.json"
    path.write_text(json.dumps({"training": entries, "test": ["./imagesTs/gus.nii.gz", {"image": "new/hal.nii.gz"}]}))
    if not is_split_file:
        cases = find_cases(path, ACDC, labelled=True)
    split = build_validated_split(cases, ACDC, lambda case: case["case"], path if is_split_file else None, 1, 0)
    assert list(map(list_patients, split.values())) == [["anna", "carl", "dora", "fay"], ["ben", "emil"], []]


def test_undeclared_fold_raises():
    cases = [{"case": name, "patient": name, "fold": fold} for fold, name in enumerate("ab", 1)]
    with assert_input_error("fold is 0", "[1, 2]"):
        make_fold_split(cases, {}, 0, 0)


def test_check_prints_the_grouping(data, capsys):
    main(["check", BUNDLES["acdc"], str(data("acdc"))])
    output = capsys.readouterr().out
    assert "10 patients, 10 exams, 20 cases" in output
    assert "patient patient901: patient901_frame01 (exam patient901)" in output
    assert "Split: generated by patient, with split_seed 1234." in output
