"""Faint noise around a masked MRI does not change its preprocessing."""

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.transforms import Compose

from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import BRATS
from shared_networks.images.reader import read_scan
from shared_networks.transforms.foreground import remove_background_noise
from shared_networks.transforms.preprocessing import CropToBodyd, LoadScand, NormalizeScand

NOISES = {
    "normal": lambda random, shape: random.normal(0, 0.001, shape),
    "uniform": lambda random, shape: random.uniform(0, 0.001, shape),
    "integer": lambda random, shape: random.integers(0, 2, shape),
    "strong": lambda random, shape: np.abs(random.normal(0, 1, shape)),
}


def preprocess_image(voxels, affine):
    intensity = {"method": "zscore", "low": 0.1, "high": 99.9}
    transform = Compose([LoadScand(BRATS), CropToBodyd(), NormalizeScand(intensity)])
    return transform({"image": nib.Nifti1Image(voxels.astype(np.float32), affine)})["image"]


@pytest.mark.parametrize("noise", NOISES)
def test_faint_background_noise_gives_the_same_network_input(noise):
    image, _, geometry = generate_phantom(BRATS, 0)
    noisy = np.where(image == 0, NOISES[noise](np.random.default_rng(0), image.shape), image)
    assert torch.equal(preprocess_image(noisy, geometry.affine), preprocess_image(image, geometry.affine))


def test_a_clean_scan_is_not_copied():
    image, _, _ = generate_phantom(BRATS, 0)
    assert remove_background_noise(image) is image


@pytest.mark.parametrize("is_outlier", [True, False], ids=["outliers", "fill value"])
def test_tissue_beside_huge_values_is_not_taken_for_noise(is_outlier):
    image = generate_phantom(BRATS, 0)[0].astype(np.float32)
    if is_outlier:
        image[:4, :4, :4] = np.random.default_rng(0).uniform(1e9, 2e9, (4, 4, 4, 4))
    else:
        image[image == 0] = -32768
    assert remove_background_noise(image) is image


@pytest.mark.parametrize("name", ["T1_AX_10", "T2_AX_2", "FLAIR_AX_5"])
def test_the_background_of_a_scanner_is_retained(real, name):
    voxels = read_scan(real / "other" / "native_glioma" / "scanner" / f"{name}.nii.gz").voxels
    assert remove_background_noise(voxels) is voxels
