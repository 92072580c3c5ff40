"""A zip packed by release 0.3.0, whose configs fit only the code that it embeds."""

import io
import subprocess
import tarfile

import numpy as np
import pytest
from helpers import BUNDLES, ROOT, run_python

from shared_networks import Segmenter

RELEASE_COMMIT = "4d29df9"
BUNDLE = BUNDLES["acdc"]


@pytest.fixture
def release_zip(tmp_path):
    paths = ["shared_networks", f"bundles/{BUNDLE}"]
    process = subprocess.run(["git", "archive", RELEASE_COMMIT, *paths], cwd=ROOT, capture_output=True)
    if process.returncode:
        pytest.skip(f"The checkout lacks commit {RELEASE_COMMIT}")
    checkout = tmp_path / "checkout"
    with tarfile.open(fileobj=io.BytesIO(process.stdout)) as archive:
        archive.extractall(checkout, filter="data")
    run_python("-m", "shared_networks", "pack", BUNDLE, tmp_path, cwd=checkout, check=True)
    return tmp_path / f"{BUNDLE}_v0.3.0.zip"


def test_segmenter_runs_a_zip_of_an_earlier_release(release_zip, data):
    scan_path = data("acdc") / "patient901" / "patient901_frame01.nii.gz"
    packed_segmenter = Segmenter(release_zip, precision="fp32")
    assert hasattr(packed_segmenter.network, "embed")  # a layer name of 0.3.0
    weights_path = release_zip.parent / "checkout" / "bundles" / BUNDLE / "models" / "model.pt"
    expected = np.asanyarray(Segmenter(BUNDLE, ckpt_path=weights_path, precision="fp32")(scan_path).dataobj)
    actual = np.asanyarray(packed_segmenter(scan_path).dataobj)
    assert expected.any()
    assert np.count_nonzero(actual != expected) <= 0.01 * np.count_nonzero(expected)
