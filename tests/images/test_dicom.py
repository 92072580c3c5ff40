import highdicom
import numpy as np
import pydicom
import pytest
from helpers import assert_input_error, read_voxels, run_bundle, save_dicom

from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import SYNAPSE
from shared_networks.images.dicom import is_dicom_image
from shared_networks.images.dicom_seg import write_dicom_seg
from shared_networks.images.reader import read_scan

VOXELS = np.random.default_rng(0).integers(-1000, 1000, (12, 8, 6)).astype(np.int16)
AFFINE = np.diag([-0.8, -0.5, 2, 1])


def test_slices_are_sorted_by_position(tmp_path):
    save_dicom(tmp_path, VOXELS, AFFINE, order=[2, 0, 5, 1, 4, 3])
    scan = read_scan(tmp_path)
    assert np.array_equal(scan.voxels[..., 0], VOXELS)
    assert np.allclose(scan.geometry.affine, AFFINE)


def test_non_image_files_are_skipped(tmp_path):
    save_dicom(tmp_path, VOXELS, AFFINE)
    save_dicom(
        tmp_path, VOXELS[:4, :4, :1], AFFINE, "1.2.9", "dose", SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage
    )
    (tmp_path / "notes.txt").write_text("contrast given")
    assert np.array_equal(read_scan(tmp_path).voxels[..., 0], VOXELS)


@pytest.fixture
def two_series(tmp_path):
    save_dicom(tmp_path, VOXELS, AFFINE)
    save_dicom(tmp_path, VOXELS[:, :, :3], AFFINE, "1.2.2", "t")
    return tmp_path


def test_ambiguous_series_error_lists_the_series(two_series):
    with assert_input_error("2 DICOM series", "1.2.3", "1.2.2", "--series"):
        read_scan(two_series)


def test_series_is_selected_by_number_or_uid(two_series):
    assert [read_scan(two_series, series=name).geometry.shape[2] for name in ("3", "1.2.2")] == [6, 3]


def test_missing_slice_raises(tmp_path):
    save_dicom(tmp_path, VOXELS, AFFINE)[3].unlink()
    with assert_input_error("missing slice", "4 and 8"):
        read_scan(tmp_path)


@pytest.mark.parametrize("index", [3, 5])
@pytest.mark.parametrize("length", [0, 200, -20])
def test_truncated_slice_raises(tmp_path, index, length):
    path = save_dicom(tmp_path, VOXELS, AFFINE)[index]
    path.write_bytes(path.read_bytes()[:length])
    with assert_input_error(path.name, "damaged"):
        read_scan(tmp_path)


def test_repeated_positions_without_trigger_times_raise(tmp_path):
    save_dicom(tmp_path / "plain", VOXELS, AFFINE, order=[0, 1, 2] * 2)
    with assert_input_error("repeated slice positions"):
        read_scan(tmp_path / "plain")


def test_phases_are_sorted_by_trigger_time(tmp_path):
    save_dicom(tmp_path / "cine", VOXELS + 1, AFFINE, prefix="a", TriggerTime=300)
    save_dicom(tmp_path / "cine", VOXELS, AFFINE, prefix="b", TriggerTime=0)
    assert np.array_equal(read_scan(tmp_path / "cine").voxels, np.stack([VOXELS, VOXELS + 1], -1))


def test_gantry_tilt_raises(tmp_path):
    save_dicom(tmp_path, VOXELS, AFFINE + 0.6 * np.outer(np.eye(4)[1], np.eye(4)[2]))
    with assert_input_error("gantry tilt"):
        read_scan(tmp_path)


def test_single_file_of_a_series_raises(tmp_path):
    with assert_input_error("s000", "Pass its directory"):
        read_scan(save_dicom(tmp_path, VOXELS, AFFINE)[0])


@pytest.mark.parametrize("has_file_meta", [False, True])
def test_series_without_preamble_or_suffix_is_read(tmp_path, has_file_meta):
    for path in save_dicom(tmp_path, VOXELS, AFFINE):
        dataset = pydicom.dcmread(path)
        dataset.preamble = None
        if not has_file_meta:
            dataset = pydicom.Dataset(dataset)
        dataset.save_as(path, implicit_vr=not has_file_meta)
        assert b"DICM" not in path.read_bytes()
    assert np.array_equal(read_scan(tmp_path).voxels[..., 0], VOXELS)


def test_raw_voxels_that_start_like_a_tag_are_not_dicom(tmp_path):
    np.tile(np.array([8, 5, 10, 0], "<i2"), 200).tofile(tmp_path / "scan.raw")
    assert not is_dicom_image(tmp_path / "scan.raw")


CORONAL_AFFINE = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
LOCALIZER_TYPE = ["ORIGINAL", "PRIMARY", "LOCALIZER"]


@pytest.mark.parametrize("series", [None, "3"])
@pytest.mark.parametrize(
    ("tags", "deleted_keywords"),
    [
        ({"ImageType": LOCALIZER_TYPE}, []),
        ({"ImageType": LOCALIZER_TYPE, "series": "1.2.4"}, []),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"], "series": "1.2.999"}, ["ImagePositionPatient"]),
        ({"SOPClassUID": "1.3.12.2.1107.5.9.1"}, ["PixelData"]),
        ({"SOPClassUID": pydicom.uid.GeneralECGWaveformStorage}, ["PixelData"]),
        ({"SOPClassUID": pydicom.uid.XRayRadiationDoseSRStorage}, ["PixelData"]),
    ],
    ids=["localizer in the series", "localizer series", "dose screen", "private object", "waveform", "report"],
)
def test_auxiliary_object_is_skipped(tmp_path, tags, deleted_keywords, series):
    save_dicom(tmp_path, VOXELS, AFFINE)
    (path,) = save_dicom(tmp_path, VOXELS[:6, :6, :1], CORONAL_AFFINE, prefix="a", **tags)
    dataset = pydicom.dcmread(path)
    for keyword in deleted_keywords:
        delattr(dataset, keyword)
    dataset.save_as(path)
    assert np.array_equal(read_scan(tmp_path, series=series).voxels[..., 0], VOXELS)


def test_copy_of_a_slice_is_skipped(tmp_path):
    paths = save_dicom(tmp_path, VOXELS, AFFINE)
    (tmp_path / "s002 (1)").write_bytes(paths[2].read_bytes())
    assert np.array_equal(read_scan(tmp_path).voxels[..., 0], VOXELS)


def write_and_read_dicom_seg(directory, class_name="liver", **tags):
    save_dicom(directory / "in", VOXELS, AFFINE, **tags)
    write_dicom_seg(directory / "seg.dcm", np.ones((*VOXELS.shape, 1), np.uint8), [class_name], directory / "in", None)
    return highdicom.seg.segread(directory / "seg.dcm")


def test_dicom_seg_takes_its_spacing_from_the_positions(tmp_path):
    volume = write_and_read_dicom_seg(tmp_path, SpacingBetweenSlices=1, SliceThickness=1).get_volume()
    assert volume.array.all()
    assert volume.array.sum() * volume.voxel_volume == pytest.approx(VOXELS.size * 0.8 * 0.5 * 2)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
@pytest.mark.parametrize("tags", [{"PatientSex": "U"}, {"PatientBirthDate": "00000000"}])
def test_dicom_seg_omits_invalid_patient_attributes(tmp_path, tags):
    segmentation = write_and_read_dicom_seg(tmp_path, **tags)
    assert [keyword for keyword in tags if segmentation.get(keyword)] == []


@pytest.mark.parametrize("character_set", [{}, {"SpecificCharacterSet": "ISO_IR 100"}])
def test_dicom_seg_keeps_names_outside_latin_1(tmp_path, character_set):
    patient_name = "M\u00fcller^J" if character_set else "Miller^J"
    segmentation = write_and_read_dicom_seg(tmp_path, "\u809d\u81d3", PatientName=patient_name, **character_set)
    assert segmentation.get_segment_description(1).segment_label == "\u809d\u81d3"
    assert segmentation.PatientName == patient_name


@pytest.fixture(scope="module")
def dicom_seg_run(tmp_path_factory, trained):
    """The output directory of a run on two copies of a series, and the files of the second copy."""
    root = tmp_path_factory.mktemp("dicom_seg")
    image, _, geometry = generate_phantom(SYNAPSE, 1)
    for directory_name in ("1.2.840.1", "1.2.840.2"):
        paths = save_dicom(root / "in" / directory_name, image[..., 0], geometry.affine)
    run_bundle("inference", "synapse", root / "in", root / "out", ckpt_path=trained("synapse"), dicom_seg=True)
    return root / "out", paths


def test_dicom_seg_equals_the_nifti_mask(dicom_seg_run):
    output_directory, paths = dicom_seg_run
    segmentation = highdicom.seg.segread(output_directory / "dicom_seg" / "1.2.840.2.dcm")
    sources = [pydicom.dcmread(path).SOPInstanceUID for path in paths[::-1]]  # this series' normal points down
    classes = segmentation.get_pixels_by_source_instance(
        sources, combine_segments=True, assert_missing_frames_are_empty=True
    )
    mask = read_voxels(output_directory / "1.2.840.1.nii.gz")
    assert mask.any()
    assert np.array_equal(np.array([0, 8, 4, 3, 2, 6, 11, 1, 7])[classes].T, mask)
    assert segmentation.get_segment_description(5).segment_label == "liver"


def test_only_the_dicom_seg_holds_the_patient_name(dicom_seg_run):
    output_directory, _ = dicom_seg_run
    paths = [path for path in output_directory.rglob("*.*") if path.is_file()]
    assert {path.suffix for path in paths if b"Secret" in path.read_bytes()} == {".dcm"}
