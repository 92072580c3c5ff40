"""`--label_values` in the workflows, on cardiac labels in which the two ventricles are exchanged."""

import shutil

import nibabel as nib
import numpy as np
import pytest
from helpers import FAST_OPTIONS, assert_input_error, read_csv_rows, read_voxels, run_bundle, save_nifti

from shared_networks.datasets.tasks import ACDC
from shared_networks.workflows.runner import open_workflow

MAPPING = {"lv": 1, "myo": 2, "rv": 3}
EXCHANGED_VALUES = np.array([0, 3, 2, 1], np.uint8)


@pytest.fixture(scope="module")
def exchanged_data(tmp_path_factory, data):
    root = shutil.copytree(data("acdc"), tmp_path_factory.mktemp("exchanged") / "data")
    for path in root.rglob("*_gt.nii.gz"):
        save_nifti(path, EXCHANGED_VALUES[read_voxels(path)], nib.load(path).affine)
    return root


def test_training_stops_on_exchanged_values(tmp_path, exchanged_data):
    with assert_input_error('--label_values "left ventricle=1,myocardium=2,right ventricle=3"'):
        run_bundle("train", "acdc", exchanged_data, tmp_path, **FAST_OPTIONS["acdc"])


def test_training_reads_labels_by_label_values(tmp_path, exchanged_data):
    options = {"dataset_dir": exchanged_data, "output_dir": tmp_path, "label_values": MAPPING, **FAST_OPTIONS["acdc"]}
    case = open_workflow("shift_transunet_acdc", "train", **options).parser.get_parsed_content("split")["train"][0]
    assert ACDC.classes[case["values"][1] - 1] == "left ventricle"


def test_evaluation_stops_on_exchanged_values(tmp_path, exchanged_data, trained):
    with assert_input_error("--label_values"):
        run_bundle("evaluate", "acdc", exchanged_data, tmp_path, ckpt_path=trained("acdc"))
    assert not list(tmp_path.rglob("*.nii.gz"))


def test_evaluation_with_label_values_equals_that_of_the_original_labels(tmp_path, data, exchanged_data, trained):
    options = {"ckpt_path": trained("acdc"), "report": False}
    run_bundle("evaluate", "acdc", data("acdc"), tmp_path / "original", **options)
    run_bundle("evaluate", "acdc", exchanged_data, tmp_path / "exchanged", label_values=MAPPING, **options)

    expected_rows = read_csv_rows(tmp_path / "original" / "metrics.csv")
    assert read_csv_rows(tmp_path / "exchanged" / "metrics.csv") == expected_rows
    mask_path = next((tmp_path / "original" / "masks").glob("*.nii.gz"))
    expected_mask = EXCHANGED_VALUES[read_voxels(mask_path)]
    assert expected_mask.any()
    assert np.array_equal(read_voxels(tmp_path / "exchanged" / "masks" / mask_path.name), expected_mask)
