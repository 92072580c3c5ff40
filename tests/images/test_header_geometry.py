"""Orientation, units and grids, as the headers of every format state them."""

import nibabel as nib
import numpy as np
import pytest
from helpers import assert_input_error, make_cube, save_nifti

from shared_networks.images.geometry import ImageGeometry, Scan, align_to_reference
from shared_networks.images.nifti import read_result_tag, write_nifti
from shared_networks.images.reader import read_scan

VOXELS = np.arange(120, dtype="<i2").reshape(4, 5, 6)
LPS_FIELDS = "space: left-posterior-superior\nspace directions: (1,0,0) (0,2,0) (0,0,3)"


def save_nrrd(directory, fields, voxels=VOXELS):
    sizes = " ".join(map(str, voxels.shape))
    header = f"NRRD0005\ntype: short\ndimension: {voxels.ndim}\nsizes: {sizes}\nendian: little\nencoding: raw\n"
    (directory / "a.nrrd").write_bytes(f"{header}{fields}\n\n".encode() + voxels.tobytes("F"))
    return directory / "a.nrrd"


def save_metaimage(directory, fields=""):
    header = (
        f"ObjectType = Image\nNDims = 3\nDimSize = 4 5 6\nElementSpacing = 1 2 3\n{fields}ElementType = MET_SHORT\n"
    )
    (directory / "a.mha").write_bytes(f"{header}ElementDataFile = LOCAL\n".encode() + VOXELS.tobytes("F"))
    return directory / "a.mha"


def test_every_format_without_orientation_gets_the_same_axes(tmp_path):
    nifti_path = save_nifti(tmp_path / "a.nii", VOXELS, np.diag([1, 2, 3, 1]), sform_code=0, qform_code=0)
    for path in (nifti_path, save_nrrd(tmp_path, "spacings: 1 2 3"), save_metaimage(tmp_path)):
        geometry = read_scan(path).geometry
        assert np.array_equal(geometry.affine, np.diag([-1, 2, 3, 1])), path
        assert (geometry.has_orientation, geometry.is_orientation_assumed) == (False, True), path


def test_mask_of_a_scan_without_orientation_states_none(tmp_path):
    write_nifti(tmp_path / "mask.nii.gz", VOXELS, read_scan(save_metaimage(tmp_path)).geometry, "acdc")
    header = nib.load(tmp_path / "mask.nii.gz").header
    assert (header["qform_code"], header["sform_code"], header.get_zooms()) == (0, 0, (1, 2, 3))


def test_placeholder_sform_is_not_an_assumed_orientation(tmp_path):
    path = save_nifti(tmp_path / "a.nii", affine=np.diag([-1, -1, 1, 1]), pixdim=[1, 1.5, 1.5, 10, 1, 1, 1, 1])
    assert not read_scan(path).geometry.is_orientation_assumed


@pytest.mark.parametrize(
    ("fields", "expected_axes"),
    [("TransformMatrix = 1 0 0 0 1 0 0 0 1\n", "LPS"), ("AnatomicalOrientation = LPI\n", "RAS")],
)
def test_metaimage_orientation_is_obeyed(tmp_path, fields, expected_axes):
    geometry = read_scan(save_metaimage(tmp_path, fields)).geometry
    assert ("".join(nib.aff2axcodes(geometry.affine)), geometry.is_orientation_assumed) == (expected_axes, False)


@pytest.mark.parametrize(
    ("fields", "expected_spacing"),
    [
        ('spacings: 0.1 0.2 0.3\nunits: "cm" "cm" "cm"', [1, 2, 3]),
        ('spacings: 1 2000 0.3\nunits: "mm" "microns" "centimeters"', [1, 2, 3]),
        (f'{LPS_FIELDS}\nspace units: "cm" "cm" "cm"', [10, 20, 30]),
    ],
)
def test_nrrd_units_are_converted(tmp_path, fields, expected_spacing):
    assert read_scan(save_nrrd(tmp_path, fields)).geometry.spacing == pytest.approx(expected_spacing)


def test_unknown_nrrd_unit_raises(tmp_path):
    with assert_input_error("a.nrrd", "furlong"):
        read_scan(save_nrrd(tmp_path, 'spacings: 1 1 1\nunits: "furlong" "mm" "mm"'))


@pytest.mark.parametrize(
    ("fields", "time_axis"),
    [
        (f"{LPS_FIELDS} none\nkinds: domain domain domain time", 3),
        (f"{LPS_FIELDS} none\nkinds: domain domain domain list", 3),
        (f"{LPS_FIELDS.replace('ions:', 'ions: none')}\nkinds: time space space space", 0),
        ('spacings: 1 2 3 40\nunits: "mm" "mm" "mm" "ms"\nkinds: space space space time', 3),
        ("space: LPST\nspace directions: (1,0,0,0) (0,2,0,0) (0,0,3,0) (0,0,0,40)", 3),
    ],
)
def test_nrrd_time_axis_becomes_the_frames(tmp_path, fields, time_axis):
    scan = read_scan(save_nrrd(tmp_path, fields, np.stack([VOXELS, -VOXELS], time_axis)))
    assert np.array_equal(scan.voxels, np.stack([VOXELS, -VOXELS], 3))
    assert scan.geometry.spacing == pytest.approx([1, 2, 3])


def save_with_two_forms(path, qform_diagonal, sform_diagonal, sform_code=1):
    image = nib.Nifti1Image(make_cube(), None)
    image.set_qform(nib.affines.from_matvec(np.diag(qform_diagonal), [5, 6, 7]), 1)
    image.set_sform(nib.affines.from_matvec(np.diag(sform_diagonal), [5, 6, 7]), sform_code)
    nib.save(image, path)
    return path


@pytest.mark.parametrize(("qform_diagonal", "qform_axes"), [([-2, 2, 2], "LAS"), ([-2, -2, 2], "LPS")])
def test_forms_that_name_different_sides_raise(tmp_path, qform_diagonal, qform_axes):
    with assert_input_error("a.nii", f"{qform_axes} in its qform", "RAS in its sform"):
        read_scan(save_with_two_forms(tmp_path / "a.nii", qform_diagonal, [2, 2, 2]))


def test_sform_that_registers_to_a_template_may_rotate(tmp_path):
    path = save_with_two_forms(tmp_path / "a.nii", [-2, -2, 2], [2, 2, 2], sform_code=4)
    assert nib.aff2axcodes(read_scan(path).geometry.affine) == ("R", "A", "S")


def test_rounded_quaternion_beside_a_valid_sform_is_accepted(tmp_path):
    affine = np.array([[0, 2, 0, 0], [2, 0, 0, 0], [0, 0, -2, 0], [0, 0, 0, 1]])
    path = save_nifti(tmp_path / "a.nii", affine=affine, qform_code=1, quatern_b=0.708, quatern_c=0.708, quatern_d=0)
    scan = read_scan(path)
    write_nifti(tmp_path / "mask.nii.gz", scan.voxels, scan.geometry, "acdc")
    assert np.array_equal(nib.load(tmp_path / "mask.nii.gz").affine, affine)


def test_sheared_sform_of_a_tilted_ct_is_accepted(tmp_path):
    affine = np.array([[2, 0, 0, 0], [0, 2, 1.5, 0], [0, 0, 4, 0], [0, 0, 0, 1]])
    path = save_nifti(tmp_path / "a.nii", affine=affine, pixdim=[1, 2, 2, 4, 1, 1, 1, 1])
    assert np.array_equal(read_scan(path).geometry.affine, affine)


def make_scan(matrix):
    shape = (512, 512, 2)
    return Scan("a", np.zeros((*shape, 1), np.uint8), ImageGeometry(shape, nib.affines.from_matvec(matrix)))


SHEARED_MATRIX = np.array([[1, 0.002, 0], [0, 1, 0], [0, 0, 1]])


@pytest.mark.parametrize("method", ["qr", "svd"])
def test_orthonormalized_grid_matches_its_sheared_source(method):
    left, _, right = np.linalg.svd(SHEARED_MATRIX)
    label = make_scan(left @ right if method == "svd" else np.eye(3))
    assert np.shares_memory(align_to_reference(label, make_scan(SHEARED_MATRIX)), label.voxels)


def test_slightly_rotated_grid_raises_with_the_offset():
    with assert_input_error("up to 1 voxels apart"):
        align_to_reference(make_scan(np.array([[1, 0.002, 0], [-0.002, 1, 0], [0, 0, 1]])), make_scan(np.eye(3)))


def test_result_tag_longer_than_the_description_field_is_stored(tmp_path):
    tag = ",".join(map(str, range(117, 0, -1)))
    write_nifti(tmp_path / "a.nii.gz", VOXELS, ImageGeometry(VOXELS.shape, np.eye(4)), tag)
    assert read_result_tag(tmp_path / "a.nii.gz") == tag
    assert np.array_equal(nib.load(tmp_path / "a.nii.gz").dataobj, VOXELS)
