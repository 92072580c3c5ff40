import json

import h5py
import nibabel as nib
import numpy as np
import pytest
from helpers import assert_input_error, capture_logs, make_cube, save_nifti

from shared_networks.datasets.cases import apply_reader_options, as_case, find_cases
from shared_networks.datasets.loading import read_aligned_label, read_image
from shared_networks.datasets.tasks import ACDC, BRATS, SYNAPSE

SUFFIXES_2021 = ("_t1", "_t1ce", "_t2", "_flair")
SUFFIXES_2023 = ("-t1n", "-t1c", "-t2w", "-t2f")
CT = make_cube(1100) - 1000


def make_tumor_label(necrotic, edema, enhancing, dtype=np.uint8):
    return np.repeat([necrotic, edema, enhancing, 0], [10, 100, 30, 4096 - 140]).reshape(16, 16, 16).astype(dtype)


def save_brats_case(directory, name, channel_suffixes=SUFFIXES_2021, label="_seg", values=(1, 2, 4), suffix=".nii.gz"):
    for number, channel_suffix in enumerate(channel_suffixes, 1):
        save_nifti(directory / name / f"{name}{channel_suffix}{suffix}", make_cube(number))
    return save_nifti(directory / name / f"{name}{label}{suffix}", make_tumor_label(*values))


def summarize_case(directory, task):
    (case,) = find_cases(directory, task, labelled=True)
    scan = read_image(case, task)
    return scan.voxels[5, 5, 5].tolist(), np.bincount(read_aligned_label(scan, case, task).ravel())[1:].tolist()


def write_dataset_json(directory, **content):
    (directory / "dataset.json").write_text(json.dumps(content))


EXPECTED_BRATS_SUMMARY = ([1, 2, 3, 4], [10, 100, 30])


@pytest.mark.parametrize(
    "layout",
    [
        ("HGG/x[1]", "Brats18_2013_2_1"),
        ("MICCAI_BraTS2020_TrainingData", "BraTS20_Training_001", SUFFIXES_2021, "_seg", (1, 2, 4), ".nii"),
        ("", "BraTS2021_00000", ("_T1", "_T1ce", "_T2", "_FLAIR"), "_seg", (1, 2, 4), ".NII.GZ"),
        ("", "BraTS-GLI-00000-000", SUFFIXES_2023, "-seg", (1, 2, 3)),
    ],
)
def test_every_brats_release_gives_the_same_case(tmp_path, layout):
    save_brats_case(tmp_path / layout[0], *layout[1:])
    assert summarize_case(tmp_path, BRATS) == EXPECTED_BRATS_SUMMARY


def test_misnamed_label_of_brats_2020_is_paired(tmp_path):
    label = save_brats_case(tmp_path, "BraTS20_Training_355")
    label.rename(label.with_name("W39_1998.09.19_Segm.nii.gz"))
    assert summarize_case(tmp_path, BRATS) == EXPECTED_BRATS_SUMMARY


@pytest.mark.parametrize("has_dataset_json", [True, False])
def test_decathlon_case_is_converted_to_the_conventions_of_the_task(tmp_path, has_dataset_json):
    save_nifti(tmp_path / "imagesTr" / "BRATS_001.nii.gz", np.stack([make_cube(n) for n in (4, 1, 2, 3)], -1))
    save_nifti(tmp_path / "imagesTs" / "BRATS_500.nii.gz", np.stack([make_cube(n) for n in (4, 1, 2, 3)], -1))
    save_nifti(tmp_path / "labelsTr" / "BRATS_001.nii.gz", make_tumor_label(2, 1, 3))
    (tmp_path / "imagesTr" / "._BRATS_001.nii.gz").write_bytes(b"macOS")
    if has_dataset_json:
        labels = {"0": "background", "1": "edema", "2": "non-enhancing tumor", "3": "enhancing tumour"}
        write_dataset_json(tmp_path, modality={"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"}, labels=labels)
    assert summarize_case(tmp_path, BRATS) == EXPECTED_BRATS_SUMMARY
    assert (
        read_image(as_case(tmp_path / "imagesTs" / "BRATS_500.nii.gz", BRATS), BRATS).voxels[5, 5, 5].tolist()
        == EXPECTED_BRATS_SUMMARY[0]
    )


def test_nnunet_dataset_json_is_matched_by_name(tmp_path):
    for number, value in enumerate((3, 4, 1, 2)):
        save_nifti(tmp_path / "imagesTr" / f"a_0001_{number:04d}.nii.gz", make_cube(value))
    save_nifti(tmp_path / "labelsTr" / "a_0001.nii.gz", make_tumor_label(2, 1, 3))
    regions = {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [2, 3], "enhancing tumor": [3]}
    write_dataset_json(tmp_path, channel_names={"0": "T2", "1": "Flair", "2": "T1", "3": "T1ce"}, labels=regions)
    assert summarize_case(tmp_path, BRATS) == EXPECTED_BRATS_SUMMARY


def test_channel_order_reorders_a_4d_file(tmp_path):
    cases = find_cases(save_nifti(tmp_path / "a.nii", np.stack([make_cube(n) for n in (1, 2, 3, 4)], -1)), BRATS)
    assert read_image(cases[0], BRATS).voxels[5, 5, 5].tolist() == [1, 2, 3, 4]
    assert read_image(apply_reader_options(cases, BRATS, ["FLAIR", "t1", "T1c", "t2"], None)[0], BRATS).voxels[
        5, 5, 5
    ].tolist() == [2, 3, 4, 1]


@pytest.mark.parametrize(
    ("channel_suffixes", "values", "expected_text"),
    [(SUFFIXES_2021, (1, 2, 3), "value 3"), (SUFFIXES_2023, (1, 2, 4), "value 4")],
)
def test_value_of_another_label_scheme_raises(tmp_path, channel_suffixes, values, expected_text):
    save_brats_case(tmp_path, "a", channel_suffixes, values=values)
    with assert_input_error("a_seg", expected_text):
        summarize_case(tmp_path, BRATS)


@pytest.mark.parametrize(
    ("corrupt", "expected_texts"),
    [
        (lambda path: path.unlink(), ["no t2", "case a"]),
        (lambda path: save_nifti(path, make_cube(1)), ["same voxels", "t1", "t2"]),
        (lambda path: save_nifti(path.with_suffix(""), make_cube(3)), ["a_t2.nii,", "Keep one"]),
        (
            lambda path: save_nifti(path, make_cube(3), nib.affines.from_matvec(np.eye(3), [20, 0, 0])),
            ["a_t2", "a_t1", "20.00"],
        ),
    ],
)
def test_missing_duplicate_or_misaligned_channel_raises(tmp_path, corrupt, expected_texts):
    save_brats_case(tmp_path, "a")
    corrupt(tmp_path / "a" / "a_t2.nii.gz")
    with assert_input_error(*expected_texts):
        summarize_case(tmp_path, BRATS)


def test_rounded_origin_is_tolerated(tmp_path):
    save_brats_case(tmp_path, "a")
    save_nifti(tmp_path / "a" / "a_t2.nii.gz", make_cube(3), nib.affines.from_matvec(np.eye(3), [1e-4, 0, 0]))
    assert summarize_case(tmp_path, BRATS) == EXPECTED_BRATS_SUMMARY


def test_scaled_label_is_rounded(tmp_path):
    label = save_brats_case(tmp_path, "a")
    nib.save(nib.Nifti1Image(make_tumor_label(1, 2, 4, np.float32), np.eye(4), dtype=np.uint8), label)
    assert 1 not in nib.load(label).get_fdata()
    assert summarize_case(tmp_path, BRATS) == EXPECTED_BRATS_SUMMARY


def test_label_is_reoriented_to_its_image(tmp_path):
    save_nifti(tmp_path / "p.nii")
    nib.save(nib.Nifti1Image(make_cube(1), np.eye(4)).as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "p_gt.nii")
    (case,) = find_cases(tmp_path, ACDC, labelled=True)
    assert np.array_equal(read_aligned_label(read_image(case, ACDC), case, ACDC)[..., 0], make_cube(1))


@pytest.mark.parametrize(
    ("label", "expected_texts"),
    [
        (np.ones((20, 20, 20), np.uint8), ["20 x 20 x 20", "16 x 16 x 16"]),
        *((make_cube(v), [f"value {v}"]) for v in (13, 255, -1)),
        (make_cube(0.91), ["0.91"]),
    ],
)
def test_invalid_label_raises(tmp_path, label, expected_texts):
    save_nifti(tmp_path / "p.nii")
    save_nifti(tmp_path / "p_gt.nii", label)
    with assert_input_error("p_gt.nii", *expected_texts):
        summarize_case(tmp_path, ACDC)


def test_btcv_labels_map_to_the_eight_synapse_organs(tmp_path):
    save_nifti(tmp_path / "Training" / "img" / "img0001.nii.gz", CT)
    save_nifti(tmp_path / "Testing" / "img" / "img0061.nii.gz", CT)
    save_nifti(
        tmp_path / "Training" / "label" / "label0001.nii.gz",
        np.resize(np.repeat(np.arange(14), np.arange(14)).tolist() + [0] * 4005, (16, 16, 16)).astype(np.uint8),
    )
    counts = dict(zip(SYNAPSE.classes, summarize_case(tmp_path, SYNAPSE)[1], strict=True))
    assert counts == {
        "spleen": 1,
        "right kidney": 2,
        "left kidney": 3,
        "gallbladder": 4,
        "liver": 6,
        "stomach": 7,
        "aorta": 8,
        "pancreas": 11,
    }


def test_transunet_arrays_are_read_by_key(tmp_path):
    image, label = np.random.default_rng(0).random((3, 8, 6), np.float32), np.full((3, 8, 6), 5, np.float32)
    for index in range(3):
        np.savez(tmp_path / f"case0005_slice{9 + index}.npz", label=label[index], image=image[index])
    with h5py.File(tmp_path / "case0001.npy.h5", "w") as file:
        file["image"], file["label"] = image, label
    cases = find_cases(tmp_path, SYNAPSE, labelled=True)
    assert [case["case"] for case in cases] == ["case0001", "case0005"]
    for case in cases:
        scan = read_image(case, SYNAPSE)
        assert np.allclose(scan.voxels[..., 0], image.transpose(1, 2, 0) * 400 - 125)
        assert SYNAPSE.classes[read_aligned_label(scan, case, SYNAPSE).max() - 1] == "liver"


def test_npz_with_pickled_objects_raises(tmp_path):
    np.savez(tmp_path / "case0005_slice9.npz", image=np.array([{}], object))
    with assert_input_error("case0005_slice9.npz"):
        read_image(find_cases(tmp_path, SYNAPSE)[0], SYNAPSE)


def test_acdc_cine_series_needs_no_label(tmp_path):
    for name in ("4d", "frame01", "frame01_gt", "frame12", "frame12_gt"):
        save_nifti(tmp_path / "training" / "patient001" / f"patient001_{name}.nii.gz")
    (tmp_path / "training" / "patient001" / "Info.cfg").write_text("ED: 1")
    labeled_cases = find_cases(tmp_path, ACDC, labelled=True)
    assert [(case["case"], case["patient"], "problem" in case) for case in labeled_cases] == [
        (f"patient001_frame{n}", "patient001", False) for n in ("01", "12")
    ]
    assert len(find_cases(tmp_path, ACDC)) == 3


def test_labels_are_paired_by_id(tmp_path):
    for number in (1, 2, 3):
        save_nifti(tmp_path / "img" / f"img000{number}.nii.gz")
    for number in (1, 3, 4):
        save_nifti(tmp_path / "label" / f"label000{number}.nii.gz")
    first, unlabeled, third, unpaired = find_cases(tmp_path, SYNAPSE, labelled=True)
    assert (first["label"][-11:], third["label"][-11:]) == ("0001.nii.gz", "0003.nii.gz")
    assert "img0002.nii.gz has no label" in unlabeled["problem"]
    assert "label0004.nii.gz is a label without a scan" in unpaired["problem"]


def test_colliding_names_get_their_directory_as_a_prefix(tmp_path):
    for name in (
        "a.nii.gz",
        "B.NII.GZ",
        "c.1.nii",
        "p1/ct.nii.gz",
        "p2/ct.nii.gz",
        "p3/ct.nii.gz",
        "p3/ct.nii",
        "a_seg.nii.gz",
    ):
        save_nifti(tmp_path / name)
    (tmp_path / "loop").symlink_to(tmp_path)
    cases = find_cases(tmp_path, SYNAPSE)
    assert [case["case"] for case in cases] == ["B", "a", "c.1", "p1/ct", "p2/ct", "p3/ct"]
    assert [case["case"] for case in cases if "problem" in case] == ["p3/ct"]


def test_unsupported_formats_are_logged(tmp_path):
    save_nifti(tmp_path / "a.nii")
    save_nifti(tmp_path / "old.img")
    with capture_logs() as lines:
        find_cases(tmp_path, SYNAPSE)
    assert "old.img" in lines[0]


@pytest.mark.parametrize("directory", [".", "absent"])
def test_directory_without_cases_raises(tmp_path, directory):
    with assert_input_error(tmp_path):
        find_cases(tmp_path / directory, ACDC)


@pytest.mark.parametrize(
    "text",
    [
        '{"channel_names": {"0": "cine"}, "labels": {"background": 0, "LV": 1, "myo": 2, "RV": "3"}}',
        '\ufeff{"Modality": ["MRI"],\r\n "labels": {"3": "R.V.", "2": "Myocardium ", "1": "left_ventricle"}}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_dataset_json_variants_are_accepted(tmp_path, text, encoding):
    save_nifti(tmp_path / "imagesTr" / "a_0000.nii.gz")
    save_nifti(tmp_path / "labelsTr" / "a.nii.gz", make_tumor_label(1, 2, 3))
    (tmp_path / "dataset.json").write_text(text, encoding)
    assert summarize_case(tmp_path, ACDC)[1] == [30, 100, 10]


def test_dataset_json_without_the_classes_of_the_task_raises(tmp_path):
    save_nifti(tmp_path / "imagesTr" / "a_0000.nii.gz")
    save_nifti(tmp_path / "labelsTr" / "a.nii.gz", make_cube(1))
    write_dataset_json(tmp_path, channel_names={"0": "MRI"}, labels={"background": 0, "atrium": 1})
    with assert_input_error("dataset.json", "segbundle new"):
        summarize_case(tmp_path, ACDC)
