import gzip
import resource

import itk
import nibabel as nib
import numpy as np
import pytest
from helpers import assert_input_error, capture_logs, make_cube, run_python, save_nifti
from hypothesis import given, settings
from hypothesis import strategies as st

from shared_networks.datasets.loading import read_image
from shared_networks.datasets.tasks import ACDC, BRATS, SYNAPSE
from shared_networks.errors import InputError
from shared_networks.images.geometry import compute_standard_orientation, reorient_scan
from shared_networks.images.nifti import GEOMETRY_FIELDS, write_nifti
from shared_networks.images.reader import read_scan

NOISE = np.random.default_rng(0).integers(0, 3000, (32, 32, 32)).astype(np.int16)
NAN = float("nan")


@pytest.mark.parametrize("value", [NAN, np.inf])
def test_non_finite_voxels_are_counted(tmp_path, value):
    voxels = make_cube()
    voxels[1, 2, :3] = value
    with assert_input_error("a.nii.gz", "3 non-finite"):
        read_scan(save_nifti(tmp_path / "a.nii.gz", voxels))


def test_flipped_bit_in_the_gzip_stream_raises(tmp_path):
    content = bytearray(save_nifti(tmp_path / "a.nii.gz", NOISE).read_bytes())
    content[len(content) // 2] ^= 4
    (tmp_path / "a.nii.gz").write_bytes(content)
    with assert_input_error("a.nii.gz"):
        read_scan(tmp_path / "a.nii.gz")


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
def test_truncated_file_raises(tmp_path, name, compress):
    path = tmp_path / name
    itk.imwrite(itk.image_from_array(NOISE), path, compression=compress)
    assert np.array_equal(read_scan(path).voxels[..., 0], NOISE.T)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with assert_input_error(name, "truncated"):
        read_scan(path)


@pytest.mark.parametrize(
    ("voxels", "fields", "expected_text"),
    [
        (make_cube(), {"dim": [3, 600, 600, 600, 1, 1, 1, 1]}, "truncated"),
        (make_cube(), {"dim": [3, 2000, 2000, 2000, 1, 1, 1, 1]}, "limit"),
        (make_cube(), {"dim": [3, 15, 16, 8, 1, 1, 1, 1]}, "more data"),
        (make_cube(), {"srow_z": 0}, "affine"),
        (make_cube(), {"srow_z": [0, 0, 1, NAN]}, "affine"),
        (make_cube(), {"xyzt_units": 1}, "spacing"),
        (make_cube(), {"srow_x": [2, 0, 0, 0], "pixdim": [1, 3, 1, 1, 1, 1, 1, 1]}, "two spacings"),
        (make_cube()[5], {}, "16 x 16"),
        (np.ones((4, 4, 4, 2, 3), np.uint8), {}, "4 x 4 x 4 x 2 x 3"),
        (make_cube() * 1j, {}, "complex"),
        (np.zeros((4, 4, 4), [(color, "u1") for color in "RGB"]), {}, "RGB"),
    ],
)
def test_invalid_header_raises(tmp_path, voxels, fields, expected_text):
    with assert_input_error("a.nii.gz", expected_text):
        read_scan(save_nifti(tmp_path / "a.nii.gz", voxels, **fields))


def test_oversized_header_is_rejected_before_allocation(tmp_path):
    save_nifti(tmp_path / "p1.nii.gz", dim=[3, 1000, 1000, 1000, 1, 1, 1, 1])
    save_nifti(tmp_path / "p1_gt.nii.gz", make_cube(1))
    subprocess_options = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))}
    result = run_python("-m", "shared_networks", "check", "shift_transunet_acdc", tmp_path, **subprocess_options)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "p1.nii.gz is truncated" in result.stderr


@pytest.mark.parametrize(
    "content", [b"", nib.Nifti1Image(make_cube(), np.eye(4)).to_bytes(), gzip.compress(b"text" * 200, mtime=0)]
)
def test_content_that_contradicts_the_suffix_raises(tmp_path, content):
    (tmp_path / "a.nii.gz").write_bytes(content)
    with assert_input_error("a.nii.gz"):
        read_scan(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    ("fields", "spacing", "warning"),
    [
        ({"qform_code": 1, "srow_x": [1, 0, 0, 50]}, [1, 1, 1], "disagree"),
        (
            {"srow_x": [-1, 0, 0, 0], "srow_y": [0, -1, 0, 0], "pixdim": [1, 1.5625, 1.5625, 10, 1, 1, 1, 1]},
            [1.5625, 1.5625, 10],
            None,
        ),
        ({"sform_code": 0, "pixdim": [1, 2, 2, 2, 1, 1, 1, 1]}, [2, 2, 2], "no orientation"),
        (
            {"sform_code": 0, "qform_code": 1, "xyzt_units": 1, "pixdim": [1, 0.001, 0.001, 0.003, 1, 1, 1, 1]},
            [1, 1, 3],
            None,
        ),
    ],
    ids=["two forms", "raw ACDC", "no orientation", "metres"],
)
def test_nonstandard_geometry_survives_a_round_trip(tmp_path, fields, spacing, warning):
    source = save_nifti(
        tmp_path / "a.nii",
        descrip=b"Secret Name",
        aux_file=b"Secret",
        db_name=b"Secret",
        intent_name=b"Secret",
        **fields,
    )
    with capture_logs() as lines:
        scan = read_scan(source)
    write_nifti(tmp_path / "mask.nii.gz", make_cube(1, np.uint8), scan.geometry, "acdc")
    before = nib.load(source)
    after = nib.load(tmp_path / "mask.nii.gz")
    assert scan.geometry.spacing == pytest.approx(spacing)
    assert len(lines) == (1 if warning else 0)
    assert all(warning in line for line in lines)
    assert [field for field in GEOMETRY_FIELDS if not np.array_equal(before.header[field], after.header[field])] == []
    assert (after.get_data_dtype(), after.dataobj.slope, after.dataobj.inter) == (np.uint8, 1, 0)
    assert b"Secret" not in gzip.decompress((tmp_path / "mask.nii.gz").read_bytes())


@pytest.fixture
def three_volume_case(tmp_path):
    volumes = np.stack([make_cube(value) - 1000 for value in (1100, 1200, 1300)], -1)
    return {"image": save_nifti(tmp_path / "a.nii", volumes[:, :, :, None])}


def test_extra_axis_is_time_for_a_task_with_frames(three_volume_case):
    assert read_image(three_volume_case, ACDC).voxels.shape == (16, 16, 16, 3)


@pytest.mark.parametrize("task", [BRATS, SYNAPSE], ids=["brats", "synapse"])
def test_wrong_channel_count_raises(three_volume_case, task):
    with assert_input_error("a.nii", "3 channel"):
        read_image(three_volume_case, task)


@pytest.mark.parametrize(
    "rescale",
    [
        lambda hu: (hu.clip(-125, 275) + 125) / 400,
        lambda hu: hu + 1024,
        lambda hu: np.where(hu < -1500, hu, hu + 1024),
        lambda hu: hu / 500,
    ],
)
def test_ct_must_be_in_hounsfield_units(tmp_path, rescale):
    hu = np.full((24, 24, 6), -1000.0)
    hu[:3] = -2000
    hu[6:20, 6:20] = 40
    hu[10:14, 10:14] = 150
    assert read_image({"image": save_nifti(tmp_path / "good.nii", hu)}, SYNAPSE).voxels.max() == 150
    with assert_input_error("bad.nii", "Hounsfield"):
        read_image({"image": save_nifti(tmp_path / "bad.nii", rescale(hu))}, SYNAPSE)


def test_blank_scan_raises(tmp_path):
    with assert_input_error("a.nii", "blank"):
        read_image({"image": save_nifti(tmp_path / "a.nii", make_cube(0))}, ACDC)


@pytest.mark.parametrize(("task", "expected_axes"), [(ACDC, "LSP"), (SYNAPSE, "SPL")], ids=["acquired", "axial"])
def test_slice_axis_follows_the_plane_of_the_task(tmp_path, task, expected_axes):
    sagittal = np.array([[0, 0, 5, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1.0]])
    scan = read_scan(save_nifti(tmp_path / "a.nii", np.ones((14, 16, 6), np.uint8), sagittal))
    reoriented = reorient_scan(scan, compute_standard_orientation(scan.geometry, task.plane))
    assert "".join(nib.aff2axcodes(reoriented.geometry.affine)) == expected_axes


def test_multichannel_nrrd_in_meters_is_read(tmp_path):
    header = "NRRD0004\ntype: short\ndimension: 4\nsizes: 2 4 5 6\nkinds: list domain domain domain\n"
    header += "space: right-anterior-superior\n"
    header += 'space directions: none (0.002,0,0) (0,0.002,0) (0,0,0.003)\nspace units: "m" "m" "m"\n'
    header += "encoding: raw\nendian: little\n\n"
    voxels = np.arange(240, dtype="<i2").reshape(6, 5, 4, 2)
    (tmp_path / "a.nrrd").write_bytes(header.encode() + voxels.tobytes())
    scan = read_scan(tmp_path / "a.nrrd")
    assert np.allclose(scan.geometry.affine, np.diag([2, 2, 3, 1]))
    assert np.array_equal(scan.voxels, voxels.transpose(2, 1, 0, 3))


@settings(max_examples=400)
@given(changes=st.lists(st.tuples(st.integers(0, 351), st.integers(0, 255)), min_size=1, max_size=3))
def test_mutated_header_matches_nibabel_or_raises_input_error(tmp_path, changes):
    path = save_nifti(tmp_path / "a.nii", NOISE[:12, :10, :8].copy(), np.diag([-1.5, 1.5, 3, 1]), qform_code=1)
    content = bytearray(path.read_bytes())
    for index, byte in changes:
        content[index] = byte
    path.write_bytes(content)
    try:
        scan = read_scan(path)
    except InputError as error:
        assert "a.nii" in str(error)
        return
    header = nib.Nifti1Header(bytes(content[:348]), check=False)
    slope, intercept = header.get_slope_inter()
    stored = NOISE[:12, :10, :8].view(header.get_data_dtype()).astype(float)
    assert np.allclose(
        scan.voxels[..., 0],
        stored if slope is None else stored * slope + intercept,
        rtol=1e-5,
        atol=1e-3 + 1e-6 * abs(intercept or 0),
    )
    write_nifti(tmp_path / "mask.nii.gz", np.ones(scan.geometry.shape, np.uint8), scan.geometry, "acdc")
    assert np.allclose(read_scan(tmp_path / "mask.nii.gz").geometry.affine, scan.geometry.affine)
