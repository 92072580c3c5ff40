import json

import numpy as np
import pytest
from helpers import assert_input_error, capture_logs, make_cube, save_nifti

from shared_networks.datasets.cases import apply_reader_options, discover_cases, find_cases
from shared_networks.datasets.discovery import SkipReason
from shared_networks.datasets.loading import read_image
from shared_networks.datasets.tasks import ACDC, BRATS, SYNAPSE

SCAN = np.random.default_rng(0).integers(0, 250, (16, 16, 16)).astype(np.uint8)
MASK = make_cube(1, np.uint8)


def save_brats_2023_case(directory, name):
    for number, suffix in enumerate(("t1n", "t1c", "t2w", "t2f", "seg"), 1):
        save_nifti(directory / name / f"{name}-{suffix}.nii.gz", make_cube(number))


def read_channel_values(case):
    return read_image(case, BRATS).voxels[5, 5, 5].tolist()


@pytest.mark.parametrize(
    ("scan_name", "label_name", "expected_id"),
    [
        ("2024_GT", "2024_GT_seg", "2024_GT"),
        ("Segmentation/a", "Segmentation/a_gt", "a"),
        ("label7", "label7_gt", "label7"),
    ],
)
@pytest.mark.parametrize("labelled", [True, False])
def test_scan_named_as_a_label_is_a_scan(tmp_path, scan_name, label_name, expected_id, labelled):
    scan_path = save_nifti(tmp_path / f"{scan_name}.nii.gz", SCAN)
    save_nifti(tmp_path / f"{label_name}.nii.gz", MASK)
    (case,) = find_cases(tmp_path, ACDC, labelled)
    assert (case["case"], case["image"], "label" in case) == (expected_id, [str(scan_path)], labelled)


def test_scan_named_as_the_label_of_another_scan_is_a_scan(tmp_path):
    for name in ("2024", "2024_GT"):
        save_nifti(tmp_path / f"{name}.nii.gz", SCAN)
    assert [case["case"] for case in find_cases(tmp_path, ACDC)] == ["2024", "2024_GT"]


def test_every_skipped_image_is_counted_with_its_reason(tmp_path):
    for name in ("a.nii.gz", "._a.nii.gz", "b.nii.bz2", "c.mgz"):
        save_nifti(tmp_path / name, SCAN)
    for name in ("a_gt.nii.gz", "masks/d.nii.gz"):
        save_nifti(tmp_path / name, MASK)
    skipped_paths = discover_cases(tmp_path, ACDC).skipped_paths
    assert {reason: sorted(path.name for path in paths) for reason, paths in skipped_paths.items()} == {
        SkipReason.HIDDEN: ["._a.nii.gz"],
        SkipReason.UNSUPPORTED_FORMAT: ["b.nii.bz2", "c.mgz"],
        SkipReason.LABEL: ["a_gt.nii.gz", "d.nii.gz"],
    }


def test_unlabeled_test_directory_is_logged(tmp_path):
    for name in ("imagesTr/a", "labelsTr/a", "imagesTs/b", "imagesTs/c"):
        save_nifti(tmp_path / f"{name}.nii.gz")
    with capture_logs() as lines:
        find_cases(tmp_path, ACDC, labelled=True)
    assert lines == [f"Skipped 2 file(s) without a label, such as {tmp_path}/imagesTs/b.nii.gz."]


def test_root_dataset_json_covers_case_directories(tmp_path):
    save_brats_2023_case(tmp_path / "training_data1", "BraTS-GLI-02000-100")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"NETC": 1, "SNFH": 2, "ET": 3, "RC": 4}}))
    (case,) = find_cases(tmp_path, BRATS, labelled=True)
    assert case["values"] == {0: 0, 1: 1, 2: 2, 3: 3, 4: 0}


def test_pediatric_labels_are_read_as_the_error_message_declares(tmp_path):
    save_brats_2023_case(tmp_path, "BraTS-PED-00001-000")
    (case,) = find_cases(tmp_path, BRATS, labelled=True)
    declaration = case["problem"].partition(" with ")[2].partition(" for 2024")[0]
    (tmp_path / "dataset.json").write_text(declaration)
    (case,) = find_cases(tmp_path, BRATS, labelled=True)
    classes = [BRATS.classes[case["values"][value] - 1] for value in (1, 2, 3, 4)]
    assert classes == ["enhancing tumour", "necrotic core", "necrotic core", "oedema"]


def test_pediatric_download_of_2023_needs_no_declaration(tmp_path):
    save_brats_2023_case(tmp_path / "ASNR-MICCAI-BraTS2023-PED-Challenge-TrainingData", "BraTS-PED-00001-000")
    assert find_cases(tmp_path, BRATS, labelled=True)[0]["values"] == {0: 0, 1: 1, 2: 2, 3: 3}


def test_kaggle_directories_named_as_files_are_unwrapped(tmp_path):
    for number, suffix in enumerate(("t1n", "t1c", "t2w", "t2f"), 1):
        save_nifti(tmp_path / "A" / f"A-{suffix}.nii" / f"0000011{number}_brain_t1.nii", make_cube(number))
    save_nifti(tmp_path / "A" / "A-seg.nii", MASK)
    (case,) = find_cases(tmp_path, BRATS, labelled=True)
    assert (case["case"], read_channel_values(case), case["values"][3]) == ("A", [1, 2, 3, 4], 3)


def test_kaggle_copy_of_acdc_keeps_its_case_ids(tmp_path):
    save_nifti(tmp_path / "patient001" / "patient001_frame01.nii" / "CMD03Gate1.nii")
    save_nifti(tmp_path / "patient001" / "patient001_frame01_gt.nii" / "CMD03Gate1.nii", MASK)
    (case,) = find_cases(tmp_path, ACDC, labelled=True)
    assert (case["case"], case["patient"], "problem" in case) == ("patient001_frame01", "patient001", False)


@pytest.mark.parametrize(
    ("name", "channel_order", "expected_values"),
    [
        ("case", None, [1, 2, 3, 4]),
        ("BRATS_500", None, [2, 3, 4, 1]),
        ("case", ["t2", "flair", "t1", "t1ce"], [3, 4, 1, 2]),
        ("BRATS_500", ["t1", "t1ce", "t2", "flair"], [1, 2, 3, 4]),
    ],
)
def test_nnunet_inference_directory_needs_no_dataset_json(tmp_path, name, channel_order, expected_values):
    for number in range(4):
        save_nifti(tmp_path / f"{name}_{number:04d}.nii.gz", make_cube(number + 1))
    (case,) = apply_reader_options(find_cases(tmp_path, BRATS), BRATS, channel_order, None)
    assert (case["case"], read_channel_values(case)) == (name, expected_values)


@pytest.mark.parametrize(
    ("task", "names", "expected_ids"),
    [
        (SYNAPSE, ["case_0000", "case_0001"], ["case_0000", "case_0001"]),
        (SYNAPSE, ["kits23_0000/kits23_0000", "kits23_0001/kits23_0001"], ["kits23_0000", "kits23_0001"]),
        (SYNAPSE, ["anna_0000", "ben_0000"], ["anna", "ben"]),
        (BRATS, ["case_0000", "case_0001"], ["case_0000", "case_0001"]),
    ],
)
def test_case_numbers_are_told_from_channel_numbers(tmp_path, task, names, expected_ids):
    for name in names:
        save_nifti(tmp_path / f"{name}.nii.gz", np.stack([MASK] * len(task.channels), -1))
    assert [case["case"] for case in find_cases(tmp_path, task)] == expected_ids


@pytest.mark.parametrize(
    ("task", "labels", "expected_values"),
    [
        (ACDC, {"LVBP": 1, "LVM": 2, "RV": 3}, {0: 0, 1: 3, 2: 2, 3: 1}),
        (BRATS, {"edema": 1, "non_enhancing_and_necrosis": 2, "enhancing_tumor": 3}, {0: 0, 1: 2, 2: 1, 3: 3}),
    ],
)
def test_nnunet_label_names_are_recognized(tmp_path, task, labels, expected_values):
    save_nifti(tmp_path / "imagesTr" / "a.nii.gz")
    save_nifti(tmp_path / "labelsTr" / "a.nii.gz")
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": task.channels, "labels": labels}))
    assert find_cases(tmp_path, task, labelled=True)[0]["values"] == expected_values


def test_error_without_cases_counts_the_skipped_files(tmp_path):
    save_nifti(tmp_path / "a_gt.nii.gz", MASK)
    with assert_input_error("Found no scans", "Skipped 1 file(s) taken for labels"):
        find_cases(tmp_path, ACDC)
