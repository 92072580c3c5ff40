import pickle

import nibabel as nib
import numpy as np
import pytest
from helpers import assert_input_error, make_cube

from shared_networks.datasets.loading import (
    UnknownLabelValueError,
    compute_fingerprint,
    map_values_to_classes,
    read_image,
)
from shared_networks.datasets.tasks import BRATS
from shared_networks.images.geometry import ImageGeometry, Scan

VALUE_TO_CLASS = {0: 0, 1: 2, 2: 0, 4: 1}


def make_label(voxels):
    return Scan("a_seg.nii", voxels, ImageGeometry(voxels.shape[:3], np.eye(4)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64, np.float32])
@pytest.mark.parametrize("order", ["C", "F"])
def test_mapping_equals_a_lookup_per_voxel(monkeypatch, dtype, order):
    monkeypatch.setattr("shared_networks.images.geometry.SLAB_VOXEL_COUNT", 70)
    voxels = np.random.default_rng(0).choice([0, 1, 2, 4], (6, 5, 7, 2))
    classes = map_values_to_classes(make_label(voxels.astype(dtype, order=order)), VALUE_TO_CLASS).voxels
    assert classes.dtype == np.uint8
    assert np.array_equal(classes, np.vectorize(VALUE_TO_CLASS.get)(voxels))


@pytest.mark.parametrize(("value", "dtype"), [(3, np.uint8), (255, np.uint8), (-2, np.int8), (260, np.float32)])
def test_unknown_value_error_has_fields(value, dtype):
    with pytest.raises(UnknownLabelValueError) as caught:
        map_values_to_classes(make_label(make_cube(value, dtype)[..., None]), VALUE_TO_CLASS)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.path, error.value, error.expected_values) == ("a_seg.nii", value, [0, 1, 2, 4])


def test_channels_that_differ_in_one_voxel_are_accepted():
    voxels = np.zeros((16, 16, 16, 4), np.int16)
    voxels[1, 2, 3] = [1, 2, 3, 4]
    assert np.array_equal(read_image({"image": nib.Nifti1Image(voxels, np.eye(4))}, BRATS).voxels, voxels)


def test_blank_volume_of_a_4d_file_is_named():
    voxels = np.stack([make_cube(value) for value in (1, 2, 0, 4)], -1)
    with assert_input_error("blank in volume 3"):
        read_image({"image": nib.Nifti1Image(voxels, np.eye(4))}, BRATS)


def test_fingerprint_is_stable_because_checkpoints_store_it():
    scan = Scan("a.nii", np.arange(120).reshape(4, 5, 6, 1), ImageGeometry((4, 5, 6), np.eye(4)))
    assert compute_fingerprint(scan) == "c56bab5649fd47af"
