"""Reduced copies of real scans, which SEGBUNDLE_DATA names."""

import json

import highdicom
import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import BUNDLES, get_config_path, read_csv_rows, read_voxels, run_bundle, save_reoriented_copy

from shared_networks import Segmenter
from shared_networks.datasets.cases import find_cases
from shared_networks.datasets.loading import read_image, read_label
from shared_networks.datasets.splits import find_data_leakage
from shared_networks.datasets.tasks import ACDC, SYNAPSE, TASKS
from shared_networks.datasets.validation import inspect_case
from shared_networks.metrics.overlap import compute_dice, find_joint_bounding_box
from shared_networks.runtime.device import resolve_precision
from tests.metrics.test_metrics import assert_matches_reference_libraries

DIRECTORIES = {"synapse": "btcv", "acdc": "acdc", "brats": "brats"}


@pytest.mark.parametrize(("task", "cases", "patients"), [("synapse", 14, 14), ("acdc", 170, 85), ("brats", 26, 26)])
def test_the_downloads_are_found(real, task, cases, patients):
    found = [case for case in find_cases(real / DIRECTORIES[task], TASKS[task], labelled=True) if "problem" not in case]
    assert (len(found), len({case["patient"] for case in found})) == (cases, patients)


@pytest.mark.parametrize("task", BUNDLES)
def test_the_shipped_weights_reach_their_cards_score_in_both_precisions(real, tmp_path, task):
    expected_dice = json.loads(get_config_path(task, "metadata").read_text())["eval_metrics"]["mean_dice"]
    scores = []
    for precision in {resolve_precision("auto", torch.device("cpu")), "fp32"}:
        options = {"data_list_file_path": real / "splits.json", "precision": precision}
        run_bundle("evaluate", task, real / DIRECTORIES[task], tmp_path / precision, **options)
        summary = json.loads((tmp_path / precision / "summary.json").read_text())
        assert summary["mean"]["dice"] == pytest.approx(expected_dice, abs=0.003)
        assert summary["cases_seen_in_training"] == 0
        scores.append(summary["mean"]["dice"])
    assert max(scores) - min(scores) < 0.001


def test_the_two_acdc_patients_with_one_image_cannot_be_split(real):
    twins = [
        case
        for case in find_cases(real / "acdc", ACDC, labelled=True)
        if case["patient"] in ("patient074", "patient076")
    ]
    fingerprints = {case["case"]: inspect_case(case, ACDC) for case in twins}
    assert "are the same image" in find_data_leakage({"train": twins[:2], "test": twins[2:]}, fingerprints)[0]


def test_acdcs_other_forms_give_the_same_mask(real):
    segment, name = Segmenter(BUNDLES["acdc"]), "patient001_frame01"
    clean, raw, array = (
        segment(real / directory / f"{name}{suffix}")
        for directory, suffix in (
            ("acdc/training/patient001", ".nii.gz"),
            ("other/acdc_header_imitation", ".nii.gz"),
            ("other/acdc_h5", ".h5"),
        )
    )
    assert np.array_equal(clean.dataobj, raw.dataobj)
    assert np.array_equal(raw.affine, nib.load(real / "other" / "acdc_header_imitation" / f"{name}.nii.gz").affine)
    assert compute_dice(clean.dataobj > 0, array.dataobj > 0) > 0.98


def test_transunets_slices_have_the_downloads_anatomy_and_orientation(real):
    (case,) = find_cases(real / "other" / "synapse_npz", SYNAPSE, labelled=True)
    segment = Segmenter(BUNDLES["synapse"], label_values="transunet")
    mask, label = segment(case["image"]).dataobj, read_label(case, SYNAPSE).voxels[..., 0]
    assert read_image(case, SYNAPSE).geometry.shape == (512, 512, 2)
    assert compute_dice((mask == label) & (mask > 0), label > 0) > 0.85


def test_a_jpeg_2000_series_without_suffixes_or_uids(real, tmp_path):
    run_bundle("inference", "synapse", real / "other" / "example_ct_dicom", tmp_path, dicom_seg=True)
    mask = nib.load(tmp_path / "example_ct_dicom.nii.gz")
    liver, spleen = (
        nib.affines.apply_affine(mask.affine, np.argwhere(np.asanyarray(mask.dataobj) == value).mean(0))
        for value in (6, 1)
    )
    assert mask.shape == (512, 512, 20)
    assert liver[0] > spleen[0] + 80  # towards the patient's right
    assert highdicom.seg.segread(tmp_path / "dicom_seg" / "example_ct_dicom.dcm").pixel_array.sum() == np.count_nonzero(
        mask.dataobj
    )


def test_a_series_of_20_slices_has_a_truncated_liver_but_no_flag(real, tmp_path):
    run_bundle("inference", "synapse", real / "other" / "example_ct_dicom", tmp_path)
    (liver,) = [row for row in read_csv_rows(tmp_path / "volumes.csv") if row["structure"] == "liver"]
    assert (liver["flag_causes"], liver["flagged"]) == ("truncated", "False")


def test_a_ct_that_runs_into_the_pelvis_has_all_its_organs_above_it(real):
    mask = np.asanyarray(Segmenter(BUNDLES["synapse"])(real / "other" / "example_ct.nii.gz").dataobj)
    assert not mask[:, :, :40].any()  # its lowest 12 cm
    assert set(np.unique(mask)) == set(SYNAPSE.get_mask_values())


def test_a_brats_2023_case_is_trusted_and_its_swapped_sequences_are_not(real, tmp_path):
    directory = real / "other" / "BraTS-GLI-00001-000"
    run_bundle("inference", "brats", directory, tmp_path, label_values="2023")
    assert set(np.unique(read_voxels(tmp_path / f"{directory.name}.nii.gz"))) == {0, 1, 2, 3}
    assert {row["flagged"] for row in read_csv_rows(tmp_path / "volumes.csv")} == {"False"}
    swapped = [nib.load(directory / f"{directory.name}-{name}.nii.gz") for name in ("t1c", "t1n", "t2w", "t2f")]
    assert Segmenter(BUNDLES["brats"])(swapped).extra["flag_causes"] == ["wrong_sequence"]


@pytest.mark.parametrize("scan", ["other/example_ct.nii.gz", "btcv/RawData/Training/img/img0027.nii.gz"])
def test_the_wrong_body_part_is_flagged(real, tmp_path, scan):
    run_bundle("inference", "acdc", real / scan, tmp_path)
    assert {row["flagged"] for row in read_csv_rows(tmp_path / "volumes.csv")} == {"True"}


@pytest.mark.parametrize("task", ["acdc", "synapse"])
def test_a_real_mask_ignores_axis_order_and_scores_as_the_references_do(tmp_path, example, task):
    segment, scan = Segmenter(BUNDLES[task]), example(task)
    mask, reoriented = segment(scan), segment(save_reoriented_copy(scan, task, tmp_path / "reoriented.nii"))
    assert np.array_equal(nib.as_closest_canonical(mask).dataobj, nib.as_closest_canonical(reoriented).dataobj)
    label = read_voxels(str(scan).replace("img/img", "label/label").replace("frame01", "frame01_gt"))
    for value in (1, 2, 3):
        pair = label == value, mask.dataobj == value
        box = find_joint_bounding_box(*pair)
        assert_matches_reference_libraries(pair[0][box], pair[1][box], tuple(map(float, mask.header.get_zooms())))
