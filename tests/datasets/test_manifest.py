import json
import shutil

import numpy as np
import pytest
from helpers import BUNDLES, assert_input_error, capture_logs, make_cube, save_dicom, save_nifti
from hypothesis import given, settings
from hypothesis import strategies as st

from shared_networks.cli.commands import main
from shared_networks.datasets.cases import find_cases
from shared_networks.datasets.loading import read_image
from shared_networks.datasets.split_generation import make_default_split
from shared_networks.datasets.tasks import ACDC, BRATS, SYNAPSE
from shared_networks.errors import InputError

MANIFEST = "case,image,label,patient,fold\nx,d/1_gt.nii,d/2.nii,Zoë,0\ny,d/3.nii,d/4.nii,Zoë,0\nz,d/5.nii,d/6.nii,7,1\n"
EXPECTED_ROWS = [("x", "1_gt", "2", "Zoë", 0), ("y", "3", "4", "Zoë", 0), ("z", "5", "6", "7", 1)]


@pytest.fixture
def directory(tmp_path):
    for value, name in enumerate(["1_gt", "2", "3", "4", "5", "6"], 1):
        save_nifti(tmp_path / "d" / f"{name}.nii", make_cube(value))
    return tmp_path


def read_cases(directory, content, task=ACDC, labelled=True):
    is_json = isinstance(content, dict | list)
    path = directory / ("cases.json" if is_json else "cases.csv")
    content = json.dumps(content) if is_json else content
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return find_cases(path, task, labelled)


def summarize(directory, cases):
    def shorten(path):
        return path.removeprefix(f"{directory}/d/").removesuffix(".nii")

    return [(c["case"], shorten(c["image"][0]), shorten(c["label"]), c["patient"], c["fold"]) for c in cases]


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST,
        MANIFEST.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.replace(",", "\t").encode("utf-16"),
        MANIFEST.replace("\n", "\r"),
        MANIFEST.replace(",", " , ").replace("\n", ",,\n,,,\n"),
        "sep=;\nOur cases, 2024;;\n\n" + MANIFEST.replace(",", ";"),
        MANIFEST.replace("case,image,label,patient,fold", '"Case ID",IMAGE,Mask,Patient_ID, Fold'),
        MANIFEST.replace("d/", ".\\d\\"),
        MANIFEST.replace("d/", "C:\\Users\\me\\d\\"),
        MANIFEST.replace(",0\n", ",0.0\n").replace("4.nii,Zoë", "4.nii,zoë"),
    ],
)
def test_spreadsheet_variants_give_the_same_cases(directory, content):
    assert summarize(directory, read_cases(directory, content)) == EXPECTED_ROWS


def test_data_list_gives_the_same_cases(directory):
    entries = [
        {"case": case_id, "image": f"./d/{image}.nii", "label": f"d/{label}.nii", "patient": patient_id, "fold": fold}
        for case_id, image, label, patient_id, fold in EXPECTED_ROWS
    ]
    assert summarize(directory, read_cases(directory, {"training": entries})) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "expected_texts"),
    [
        (MANIFEST.replace("image", "picture"), ["'image' column"]),
        (MANIFEST.replace("patient", "pateint"), ["'pateint'", "'patient'"]),
        (MANIFEST.replace("fold", "image"), ["Keep one"]),
        (MANIFEST.replace("\ny,", "\nX,"), ["Line 3", "repeats", "Line 2"]),
        (MANIFEST.replace("\ny,", "\n../y,"), ["Line 3", "'../y'"]),
        (MANIFEST.replace(",7,", ",,"), ["Line 4", "no patient"]),
        (MANIFEST.replace(",7,", ",#N/A,"), ["Line 4", "no patient"]),
        (MANIFEST.replace(",7,1", ",7,one"), ["Line 4", "'one'"]),
        (MANIFEST.replace(",7,1", ",7,1,2"), ["Line 4", "more cells"]),
        (MANIFEST.encode("cp1252"), ["UTF-8"]),
        ("image\nd/3.nii\n", ["'label' column"]),
        ("image,label\n", ["no cases"]),
        ({"trainig": [{"image": "d/3.nii"}]}, ["'trainig'"]),
    ],
)
def test_invalid_manifest_raises(directory, content, expected_texts):
    with assert_input_error("cases.", *expected_texts):
        read_cases(directory, content)


@settings(max_examples=150)
@given(index=st.integers(0, len(MANIFEST)), text=st.text('",;\\/:.~\n\0 0x', max_size=2), count=st.integers(0, 3))
def test_mutated_manifest_raises_only_input_errors_that_name_it(directory, index, text, count):
    try:
        cases = read_cases(directory, MANIFEST[:index] + text + MANIFEST[index + count :])
    except InputError as error:
        assert "cases.csv" in str(error)
    else:
        assert all("problem" in case or case["image"][0].startswith(str(directory)) for case in cases)


def test_missing_file_is_a_problem_of_its_case(directory):
    cases = read_cases(directory, MANIFEST.replace("5.nii", "9.nii"))
    assert ["problem" in case for case in cases] == [False, False, True]
    assert "Line 4" in cases[2]["problem"]


def test_unused_entries_are_logged(directory):
    with capture_logs() as lines:
        read_cases(directory, "image,label,age\nd/3.nii,d/4.nii,50\nd/5.nii,,60\n")
    assert "1 file(s) without a label" in lines[0]
    assert "column(s) age" in lines[1]


@pytest.mark.parametrize(
    "content",
    [
        "FLAIR,T1c,t2,T1\nd/5.nii,d/3.nii,d/4.nii,d/2.nii\n",
        [{"image": ["d/2.nii", "d/3.nii", "d/4.nii", "d/5.nii"]}],
        {
            "modality": ["flair", "t2", "t1", "t1ce"],
            "labels": {"necrosis": 1, "edema": 2, "enhancing": 3},
            "testing": [{"image": ["d/5.nii", "d/4.nii", "d/2.nii", "d/3.nii"]}],
        },
    ],
)
def test_channels_are_put_in_the_order_of_the_task(directory, content):
    (case,) = read_cases(directory, content, BRATS, labelled=False)
    assert read_image(case, BRATS).voxels[5, 5, 5].tolist() == [2, 3, 4, 5]


def test_image_may_be_a_dicom_directory(tmp_path):
    voxels = make_cube(1100) - 1000
    save_dicom(tmp_path / "export" / "SE1", voxels, np.eye(4))
    (case,) = read_cases(tmp_path, "case,image\nliver,export\\SE1\\\n", SYNAPSE, labelled=False)
    assert case["case"] == "liver"
    assert np.array_equal(read_image(case, SYNAPSE).voxels[..., 0], voxels)


@pytest.mark.parametrize(
    ("rows", "expected_exams"),
    [
        (["a,p,", "b,p,", "c,q,"], ["p", "p", "q"]),
        (["a,p,1", "b,p,2", "c,q,1"], ["p/1", "2", "q/1"]),
        (["a_2023_ED,p,", "a_2023_ES,p,", "a_2025_ED,p,"], ["a_2023", "a_2023", "a_2025"]),
    ],
)
def test_exams_follow_the_manifest(directory, rows, expected_exams):
    content = "\n".join(["image,case,patient,exam", *(f"d/{number}.nii,{row}" for number, row in enumerate(rows, 2))])
    assert [case["exam"] for case in read_cases(directory, content, labelled=False)] == expected_exams


def test_patient_column_resolves_an_ambiguous_grouping(tmp_path):
    rows = ["image,label,patient"]
    for name in (f"A{number}_{visit}" for number in range(5) for visit in (1, 2)):
        for suffix in ("", "_gt"):
            (tmp_path / f"{name}{suffix}.nii").touch()
        rows.append(f"{name}.nii,{name}_gt.nii,{name[:2]}")
    split = make_default_split(read_cases(tmp_path, "\n".join(rows)), {}, ACDC, 0)
    assert [len(cases) for cases in split.values()] == [6, 2, 2]


def test_check_accepts_a_manifest(tmp_path, data, capsys):
    rows = ["image;label;patient;split"]
    for number, subset in enumerate(["train", "val", "test"], 901):
        for index, suffix in enumerate(["", "_gt"]):
            source = data("acdc") / f"patient{number}" / f"patient{number}_frame01{suffix}.nii.gz"
            shutil.copy(source, tmp_path / f"{number}{index}.nii.gz")
        rows.append(f"{number}0.nii.gz;{number}1.nii.gz;{number};{subset}")
    (tmp_path / "cases.csv").write_text("\n".join(rows))
    main(["check", BUNDLES["acdc"], str(tmp_path / "cases.csv")])
    assert "Split: the dataset's own subsets.\nNo errors found. Cases: train 1" in capsys.readouterr().out
