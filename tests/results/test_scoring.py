"""`segbundle score`, on masks that other tools wrote."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from helpers import BUNDLES, assert_input_error, make_cube, read_csv_rows, run_python, save_nifti

from shared_networks.cli.commands import main


def run_score(task, *arguments):
    main(["score", BUNDLES[task], *map(str, arguments)])


@pytest.fixture
def brats_2023_masks(tmp_path, data):
    """Three labels of the dataset, reoriented and with the label values of BraTS 2023."""
    for label_path in sorted(data("brats").rglob("*_seg.nii.gz"))[:3]:
        image = nib.load(label_path).as_reoriented([[1, -1], [0, 1], [2, -1]])
        mask_path = tmp_path / "masks" / label_path.parent.name / label_path.name
        save_nifti(mask_path, np.minimum(image.get_fdata(), 3), image.affine)
    return tmp_path / "masks"


def test_unknown_label_value_suggests_label_values(tmp_path, data, brats_2023_masks):
    with assert_input_error("_seg.nii.gz", "value 3", "[0, 1, 2, 4]", "--label_values"):
        run_score("brats", brats_2023_masks, data("brats"), tmp_path / "out")


def test_reoriented_copies_of_labels_get_perfect_scores(tmp_path, data, brats_2023_masks):
    run_score("brats", brats_2023_masks, data("brats"), tmp_path / "out", "--label_values", "2023")

    scores = [(row["dice"], row["hd95"]) for row in read_csv_rows(tmp_path / "out" / "metrics.csv")]
    assert scores == [("1.0", "0.0")] * 9
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["labelled_cases_without_a_mask"] == 7


def test_score_does_not_import_torch(tmp_path, data, brats_2023_masks):
    arguments = [brats_2023_masks, data("brats"), tmp_path / "out", "--label_values", "2023", "--report", "true"]

    result = run_python("-X", "importtime", "-m", "shared_networks", "score", BUNDLES["brats"], *arguments)

    assert result.returncode == 0, result.stderr
    assert " torch\n" not in result.stderr
    assert (tmp_path / "out" / "report.html").read_text().count("data:image/jpeg") == 3


def test_mask_with_placeholder_affine_is_scored_with_the_label_spacing(tmp_path):
    placeholder_affine = np.diag([-1, -1, 1, 1])
    for filename in ("p.nii", "p_gt.nii"):
        save_nifti(tmp_path / "data" / filename, make_cube(1), placeholder_affine, pixdim=[1, 1.5, 1.5, 10, 1, 1, 1, 1])
    save_nifti(tmp_path / "masks" / "p.nii", np.roll(make_cube(1), 2, axis=2), placeholder_affine)

    run_score("acdc", tmp_path / "masks", tmp_path / "data", tmp_path / "out")

    assert float(read_csv_rows(tmp_path / "out" / "metrics.csv")[0]["hd95"]) == 20
    assert float(read_csv_rows(tmp_path / "out" / "volumes.csv")[0]["volume_ml"]) == pytest.approx(216 * 0.0225)


@pytest.fixture
def transunet_masks(tmp_path, data):
    """The mask of img0901, named as TransUNet names it."""
    (tmp_path / "masks").mkdir()
    shutil.copy(data("synapse") / "label" / "label0901.nii.gz", tmp_path / "masks" / "case0901_pred.nii.gz")
    return tmp_path / "masks"


def test_listed_case_without_a_mask_fails(tmp_path, data, transunet_masks):
    split_path = tmp_path / "split.json"
    split_path.write_text('{"test": [901, 902]}')

    with assert_input_error("1 case(s) failed", "img0902", "0 masks"):
        run_score("synapse", transunet_masks, data("synapse"), tmp_path / "out", "--data_list_file_path", split_path)


def test_mask_without_a_case_fails(tmp_path, data, transunet_masks):
    save_nifti(transunet_masks / "unknown.nii")

    with assert_input_error("1 case(s) failed", "unknown.nii"):
        run_score("synapse", transunet_masks, data("synapse"), tmp_path / "out")
