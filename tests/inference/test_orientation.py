"""A CT without an orientation gets the mask of its anatomy or none, and a mirrored one is flagged."""

import nibabel as nib
import numpy as np
import pytest
from helpers import BUNDLES, assert_input_error, read_csv_rows, read_voxels, run_bundle

from shared_networks import Segmenter
from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import ACDC, SYNAPSE
from shared_networks.datasets.validation import inspect_case
from shared_networks.transforms.preprocessing import LoadScand


def save_without_orientation(path, voxels, spacing):
    image = nib.Nifti1Image(np.ascontiguousarray(voxels), None)
    image.header["pixdim"][1:4] = spacing
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


@pytest.fixture(scope="module")
def ct_segmenter():
    return Segmenter(BUNDLES["synapse"])


@pytest.fixture(scope="module")
def scan(real):
    """A small abdominal CT in RAS order, with 3 mm slices."""
    return nib.load(real / "other" / "totalsegmentator" / "s0009.nii.gz").slicer[:, :, ::2]


@pytest.fixture(scope="module")
def expected_mask(ct_segmenter, scan):
    return ct_segmenter(scan)


def test_training_and_its_check_reject_a_ct_without_orientation(tmp_path):
    image, _, geometry = generate_phantom(SYNAPSE, 0)
    path = save_without_orientation(tmp_path / "ct.nii", image[..., 0], geometry.spacing)
    with assert_input_error("ct.nii", "without an orientation"):
        LoadScand(SYNAPSE)({"image": path})
    with assert_input_error("ct.nii", "without an orientation"):
        inspect_case({"case": "ct", "image": str(path), "label": str(path)}, SYNAPSE)


def test_preprocessing_accepts_an_mri_without_orientation(tmp_path):
    image, _, geometry = generate_phantom(ACDC, 0)
    path = save_without_orientation(tmp_path / "mri.nii", image[..., 0], geometry.spacing)
    assert LoadScand(ACDC)({"image": path})["image"].numel() == image.size


def test_a_ct_without_orientation_or_anatomy_gets_no_mask(tmp_path, ct_segmenter):
    voxels = np.random.default_rng(0).normal(0, 100, (32, 32, 6)).astype(np.int16)
    with assert_input_error("noise.nii", "without an orientation"):
        ct_segmenter(save_without_orientation(tmp_path / "noise.nii", voxels, [1.5, 1.5, 3]))


def test_a_ct_with_a_valid_header_is_not_flagged(expected_mask):
    assert (expected_mask.extra["flag_causes"], expected_mask.extra["flagged"]) == (["truncated"], False)


def test_ras_voxels_without_orientation_get_the_same_mask(tmp_path, ct_segmenter, scan, expected_mask):
    mask = ct_segmenter(save_without_orientation(tmp_path / "ct.nii", scan.dataobj, scan.header.get_zooms()))
    assert np.array_equal(mask.dataobj, expected_mask.dataobj)


def test_the_workflow_orients_permuted_axes(tmp_path, scan, expected_mask):
    def reorder(voxels):
        return np.asanyarray(voxels)[:, ::-1, ::-1].transpose(2, 1, 0)

    path = save_without_orientation(tmp_path / "in" / "ct.nii", reorder(scan.dataobj), scan.header.get_zooms()[::-1])
    run_bundle("inference", "synapse", path, tmp_path / "out", num_workers=1)
    assert np.array_equal(read_voxels(tmp_path / "out" / "ct.nii.gz"), reorder(expected_mask.dataobj))


def test_the_workflow_flags_a_ct_that_is_mirrored_under_its_header(tmp_path, scan):
    nib.Nifti1Image(np.asanyarray(scan.dataobj)[::-1], scan.affine).to_filename(tmp_path / "ct.nii")
    run_bundle("inference", "synapse", tmp_path / "ct.nii", tmp_path / "out", num_workers=1)
    rows = read_csv_rows(tmp_path / "out" / "volumes.csv")
    assert all("mirrored" in row["flag_causes"] and row["flagged"] == "True" for row in rows)
