import gzip
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest
from helpers import assert_input_error, save_nifti

from shared_networks.images.channels import read_channels
from shared_networks.images.geometry import ImageGeometry
from shared_networks.images.nifti import build_nifti_image, read_result_tag, write_nifti
from shared_networks.images.reader import read_scan

VOXELS = np.random.default_rng(0).integers(0, 200, (9, 8, 7, 3)).astype(np.int16)
GEOMETRY = ImageGeometry((9, 8, 7), np.diag([-1.0, 2.0, 3.0, 1.0]))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Make the small test images span several chunks."""
    monkeypatch.setattr("shared_networks.images.nifti.CHUNK_BYTE_COUNT", 301)
    monkeypatch.setattr("shared_networks.images.geometry.SLAB_VOXEL_COUNT", 150)


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "voxels",
    [VOXELS, VOXELS[::-1, :, :, :1], VOXELS[..., 0].astype(np.uint8, order="F"), VOXELS.astype(">f4")],
    ids=["4D", "flipped view", "Fortran order", "big-endian"],
)
def test_written_bytes_equal_those_of_nibabel(tmp_path, voxels):
    write_nifti(tmp_path / "a.nii.gz", voxels, GEOMETRY, None)
    assert gzip.decompress((tmp_path / "a.nii.gz").read_bytes()) == build_nifti_image(voxels, GEOMETRY).to_bytes()


def test_big_endian_nifti2_is_read(tmp_path):
    header = nib.Nifti2Header(endianness=">")
    nib.save(nib.Nifti2Image(VOXELS, np.eye(4), header, dtype=np.int16), tmp_path / "a.nii.gz")
    assert np.array_equal(read_scan(tmp_path / "a.nii.gz").voxels, VOXELS)


def test_multi_member_gzip_is_read(tmp_path):
    content = nib.Nifti1Image(VOXELS, np.eye(4)).to_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content[:1000]) + gzip.compress(content[1000:]))
    assert np.array_equal(read_scan(tmp_path / "a.nii.gz").voxels, VOXELS)


@pytest.mark.parametrize("byte_index", [10, -8, -4], ids=["deflate block", "CRC", "length"])
def test_corrupted_gzip_stream_raises(tmp_path, byte_index):
    content = bytearray(save_nifti(tmp_path / "a.nii.gz", VOXELS).read_bytes())
    content[byte_index] = 0xFF
    (tmp_path / "a.nii.gz").write_bytes(content)
    with assert_input_error("a.nii.gz", "damaged"):
        read_scan(tmp_path / "a.nii.gz")
    assert read_result_tag(tmp_path / "a.nii.gz") is None


def test_data_beyond_the_declared_size_is_not_decompressed(tmp_path):
    path = save_nifti(tmp_path / "a.nii.gz", VOXELS)
    path.write_bytes(path.read_bytes() + 256 * gzip.compress(bytes(2**20)))

    def read_invalid_file():
        with assert_input_error("a.nii.gz", "more data"):
            read_scan(path)

    assert measure_peak_bytes(read_invalid_file) < 2**24


def test_concurrent_round_trips_do_not_interfere(tmp_path):
    def round_trip(offset):
        paths = [tmp_path / f"{offset}_{channel}.nii.gz" for channel in range(3)]
        for channel, path in enumerate(paths):
            write_nifti(path, VOXELS[..., channel] + offset, GEOMETRY, None)
        return read_channels(paths, False, None)[0].voxels

    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(round_trip, range(16)))
    assert np.array_equal(results, [VOXELS + offset for offset in range(16)])


@pytest.mark.parametrize("channel", [0, 2])
@pytest.mark.parametrize("variant", ["uint16", "float32", "scaled", "flipped", "transposed"])
def test_channels_stored_differently_are_stacked(tmp_path, channel, variant):
    paths = [save_nifti(tmp_path / f"{index}.nii.gz", VOXELS[..., index]) for index in range(3)]
    volume = VOXELS[..., channel]
    if variant == "scaled":
        save_nifti(paths[channel], 2 * volume, scl_slope=0.5, scl_inter=0)
    elif variant in ("uint16", "float32"):
        save_nifti(paths[channel], volume.astype(variant))
    else:
        orientation = [[0, -1], [1, 1], [2, 1]] if variant == "flipped" else [[1, 1], [0, 1], [2, 1]]
        nib.save(nib.Nifti1Image(volume, np.eye(4)).as_reoriented(orientation), paths[channel])

    scan, _ = read_channels(paths, False, None)

    canonical = nib.as_closest_canonical(nib.Nifti1Image(scan.voxels, scan.geometry.affine))
    assert np.array_equal(canonical.get_fdata(), VOXELS)


def test_matching_channels_are_stacked_without_a_copy(tmp_path):
    volume = np.zeros((64, 64, 64), np.float32)
    paths = [save_nifti(tmp_path / f"{index}.nii", volume) for index in range(4)]
    assert measure_peak_bytes(lambda: read_channels(paths, False, None)) < 1.25 * 4 * volume.nbytes
