"""However a scan was saved, its mask is the same in patient space."""

from itertools import permutations

import itk
import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import BUNDLES, read_voxels, run_bundle, save_dicom, save_nifti
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.transforms import Compose, Flipd, LoadImage, SpatialPadd
from scipy import ndimage
from scipy.spatial.transform import Rotation

from shared_networks import Segmenter
from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import ACDC, BRATS, SYNAPSE, TASKS
from shared_networks.images.nifti import write_nifti
from shared_networks.images.reader import read_scan
from shared_networks.metrics.overlap import compute_dice
from shared_networks.transforms.preprocessing import CropToBodyd, LoadScand, NormalizeScand, Resampled
from shared_networks.transforms.restore import RestoreGridd

ORIENTATIONS = st.builds(
    lambda order, signs: np.array([order, signs]).T,
    st.sampled_from(list(permutations(range(3)))),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
)
FORMS = ["int16", ">i2", "float32", ">f8", "scaled", "nifti2", "spare axes", "padding", "nrrd", "mha", "dicom"]
PADDING = {"synapse": -3024, "acdc": -1000, "brats": 377.5}


def make_oblique_phantom(task, degrees):
    image, classes, grid = generate_phantom(TASKS[task], 7)
    rotation = nib.affines.from_matvec(Rotation.from_euler("z", degrees, degrees=True).as_matrix(), [-31, 12, 80])
    return nib.Nifti1Image(image, rotation @ grid.affine), classes


def save_in_format(directory, image, form, task):
    voxels, affine = np.asanyarray(image.dataobj), image.affine
    if form == "dicom" and voxels.shape[3] == 1:
        save_dicom(directory / "series", voxels[..., 0], affine)
        return directory / "series"
    if form in ("nrrd", "mha", "dicom"):
        for channel, name in enumerate(TASKS[task].channels):
            path = directory / "case" / f"scan_{name}.{'mha' if form == 'mha' else 'nrrd'}"
            itk.imwrite(
                itk.imread(save_nifti(directory / "case" / ".source.nii", voxels[..., channel], affine)),
                path,
                compression=True,
            )
        return directory / "case"
    path = directory / "Scan (1) é.NII"
    if form == "scaled":
        return save_nifti(path, (voxels.astype(np.int32) + 2000) * 2, affine, scl_slope=0.5, scl_inter=-2000)
    if form == "padding":
        return save_nifti(path, np.where(voxels == voxels.min(), PADDING[task], voxels), affine)
    if form in ("nifti2", "spare axes"):
        return (
            save_nifti(path, voxels, affine, nib.Nifti2Image)
            if form == "nifti2"
            else save_nifti(path, voxels[:, :, :, None], affine)
        )
    header = nib.Nifti1Header(endianness=">" if form.startswith(">") else "<")
    header.set_data_dtype(np.dtype(form).newbyteorder("="))
    path.write_bytes(nib.Nifti1Image(voxels.astype(form), affine, header).to_bytes())
    return path


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=4)
@given(orientation=ORIENTATIONS, degrees=st.sampled_from([0, 12, 45]))
def test_the_mask_is_the_same_in_patient_space(tmp_path_factory, segmenter, task, form, orientation, degrees):
    directory, (image, _) = tmp_path_factory.mktemp("form"), make_oblique_phantom(task, degrees)
    expected = segmenter(task)(image).as_reoriented(orientation)
    source = save_in_format(directory, image.as_reoriented(orientation), form, task)
    mask = segmenter(task)(source)
    mask.to_filename(directory / "mask.nii.gz")
    reoriented = mask.as_reoriented(
        nib.io_orientation(np.linalg.inv(expected.affine) @ mask.affine)
    )  # DICOM sorts its slices
    assert np.asanyarray(expected.dataobj).any()
    assert np.allclose(reoriented.affine, expected.affine, atol=1e-3)
    assert np.array_equal(reoriented.dataobj, expected.dataobj)
    itk_image = itk.imread(directory / "mask.nii.gz")
    for corner in ([0, 0, 0], [n - 1 for n in mask.shape]):
        assert np.allclose(
            np.multiply(itk_image.TransformIndexToPhysicalPoint(corner), [-1, -1, 1]),
            nib.affines.apply_affine(mask.affine, corner),
            atol=1e-2,
        )


@pytest.mark.parametrize("task", TASKS)
def test_masks_land_on_the_anatomy_in_the_datasets_values(segmenter, task):
    image, classes = make_oblique_phantom(task, 0)
    values = {"synapse": [0, 8, 4, 3, 2, 6, 11, 1, 7], "acdc": [0, 1, 2, 3], "brats": [0, 1, 2, 4]}[task]
    mask = np.asanyarray(segmenter(task)(image).dataobj)
    assert (mask.dtype, set(np.unique(mask)) <= set(values)) == (np.uint8, True)
    assert np.mean([compute_dice(mask == value, classes == index) for index, value in enumerate(values) if index]) > 0.6


def test_each_frame_of_a_cine_gets_the_mask_that_it_would_get_alone(tmp_path, trained, segmenter):
    frames = [generate_phantom(ACDC, 3, size) for size in (1.0, 0.9, 0.8)]
    affine = frames[0][2].affine
    save_nifti(
        tmp_path / "cine.nii.gz", np.concatenate([image * n for n, (image, _, _) in enumerate(frames, 1)], 3), affine
    )
    run_bundle(
        "inference", "acdc", tmp_path / "cine.nii.gz", tmp_path / "out", ckpt_path=trained("acdc"), precision="fp32"
    )
    alone = np.stack([segmenter("acdc")(image, affine).dataobj for image, _, _ in frames], 3)
    assert np.mean(read_voxels(tmp_path / "out" / "cine.nii.gz") != alone) < 1e-4
    assert "lv_ef_percent" in (tmp_path / "out" / "cardiac.csv").read_text()


def test_every_kind_of_python_input_gives_one_mask(tmp_path, segmenter):
    image, _ = make_oblique_phantom("brats", 12)
    stacked = save_nifti(tmp_path / "all.nii", np.asanyarray(image.dataobj), image.affine)
    files = [
        save_nifti(tmp_path / "a" / f"a_{name}.nii", image.dataobj[..., n], image.affine)
        for n, name in enumerate(BRATS.channels)
    ]
    segment = segmenter("brats")
    expected = segment(image).dataobj
    for scan in (
        stacked,
        tmp_path / "a",
        sorted(files),
        [nib.load(file) for file in files],
        LoadImage(ensure_channel_first=True)(stacked),
    ):
        assert np.array_equal(segment(scan).dataobj, expected)
    assert np.array_equal(segment(image.get_fdata(), image.affine).dataobj, expected)


def test_the_2023_values_on_request(trained, segmenter):
    image, _ = make_oblique_phantom("brats", 0)
    recent = Segmenter(BUNDLES["brats"], ckpt_path=trained("brats"), label_values=2023, precision="fp32")(image)
    assert np.array_equal(np.array([0, 1, 2, 4])[recent.dataobj], segmenter("brats")(image).dataobj)


@given(
    spacing=st.tuples(*[st.floats(0.8, 4)] * 3),
    seed=st.integers(0, 99),
    task=st.sampled_from([ACDC, BRATS]),
    extra=st.booleans(),
)
def test_restoring_equals_plain_interpolation_and_margins_are_background(spacing, seed, task, extra):
    random = np.random.default_rng(seed)
    voxels = np.pad(random.uniform(1, 2, (12, 10, 7, len(task.channels))), [(3, 2), (1, 4), (2, 0), (0, 0)])
    steps = [
        LoadScand(task),
        CropToBodyd(),
        Resampled(spacing),
        *([Flipd("image", 1), SpatialPadd("image", 9)] if extra else []),
    ]
    item = Compose(steps)({"image": nib.Nifti1Image(voxels, np.diag([1.5, -1, 3, 1]))})
    logits = ndimage.gaussian_filter(
        random.normal(size=(task.output_count, *item["image"].shape[1:])), (0, 1, 1, 1)
    ).astype(np.float32)
    result = RestoreGridd(task, keep_probabilities=True)(item | {"pred": torch.from_numpy(logits)})
    coordinates = nib.affines.apply_affine(
        np.linalg.inv(item["image"].affine.numpy()) @ item["scan"].geometry.affine,
        np.moveaxis(np.indices(voxels.shape[:3]), 0, -1),
    )
    inside = ((coordinates > -0.501) & (coordinates < np.array(logits.shape[1:]) - 0.499)).all(-1)
    fine = np.stack(
        [ndimage.map_coordinates(plane, np.moveaxis(coordinates, -1, 0), order=1, mode="nearest") for plane in logits],
        -1,
    )
    if task.regions:
        classes, probabilities = (
            np.select([fine[..., 2] > 0, fine[..., 1] > 0, fine[..., 0] > 0], [4, 1, 2]),
            1 / (1 + np.exp(-fine)),
        )
    else:
        classes, probabilities = fine.argmax(-1), np.exp(fine) / np.exp(fine).sum(-1, keepdims=True)
    mask = RestoreGridd(task)(item | {"pred": torch.from_numpy(logits)})["pred"][0].numpy()
    assert np.allclose(result["probabilities"][:, :, :, 0][inside], probabilities[inside], atol=1e-3)
    assert not mask[~inside].any()
    assert np.mean(mask != classes * inside) < 0.01  # a class that wins at no network voxel nearby is not considered


@pytest.mark.parametrize("resample", [Resampled([0.7] * 3), Resampled([3, 2, 2]), Resampled(None, [11, 224])])
def test_resampling_keeps_constants_and_invents_no_labels(tmp_path, resample):
    image, classes, grid = generate_phantom(SYNAPSE, 0)
    write_nifti(tmp_path / "label.nii.gz", 8 * (classes > 0).astype(np.uint8), grid, None)
    item = LoadScand(SYNAPSE, labels=True)(
        {"image": nib.Nifti1Image(image, grid.affine), "label": tmp_path / "label.nii.gz"}
    )
    item["image"].fill_(1.0)
    item = resample(item)
    assert np.allclose(item["image"].numpy(), 1.0, atol=1e-5)
    assert item["label"].unique().tolist() == [0, 1]
    assert read_scan(tmp_path / "label.nii.gz").voxels.max() == 8


def test_zscores_follow_the_papers_formula():
    image, _, grid = generate_phantom(BRATS, 0)
    item = NormalizeScand({"method": "zscore", "low": 1, "high": 99})(
        LoadScand(BRATS)({"image": nib.Nifti1Image(image, grid.affine)})
    )
    for channel, result in zip(image.T.astype(float), item["image"].numpy(), strict=True):
        brain = channel != 0
        clipped = channel.clip(*np.percentile(channel[brain], [1, 99], method="nearest"))
        assert np.allclose(result, brain * (clipped - clipped[brain].mean()) / clipped[brain].std(), atol=1e-3)
