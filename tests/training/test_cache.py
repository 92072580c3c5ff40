"""The cache of preprocessed cases."""

import shutil

import numpy as np
import pytest
from helpers import open_training, read_voxels, save_nifti


@pytest.fixture
def patient_directory(tmp_path, data):
    return shutil.copytree(data("acdc") / "patient901", tmp_path / "data")


@pytest.fixture
def load_image(patient_directory, tmp_path):
    """Returns the path and the voxels of the first case's cached image, through a new workflow each time."""

    def load_cached_image(**options):
        workflow = open_training("acdc", patient_directory, tmp_path / "run", **options)
        dataset = workflow.parser.get_parsed_content("train::dataset")
        entry = dataset.entries[0]
        path = tmp_path / "run" / "cache" / f"{entry.key}.image.npy"
        return path, np.array(dataset.cache.get_array(entry, "image"))

    return load_cached_image


def test_unchanged_case_is_not_rewritten(load_image):
    path, _ = load_image()
    status = path.stat()
    assert load_image()[0] == path
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (status.st_ino, status.st_mtime_ns)


def test_truncated_entry_is_rebuilt(load_image):
    path, expected = load_image()
    path.write_bytes(path.read_bytes()[:500])
    assert np.array_equal(load_image()[1], expected)


def test_changed_preprocessing_invalidates_the_entry(load_image):
    _, initial_image = load_image()
    assert load_image(spacing=[5, 3, 3])[1].shape != initial_image.shape


def test_changed_voxels_invalidate_the_entry(load_image, patient_directory):
    _, initial_image = load_image()
    scan_path = patient_directory / "patient901_frame01.nii.gz"
    save_nifti(scan_path, read_voxels(scan_path)[::-1], np.diag([-1.5, -1.5, 10, 1]))
    assert not np.array_equal(load_image()[1], initial_image)
