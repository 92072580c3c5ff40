"""The outputs of the inference and evaluation workflows."""

import json

import numpy as np
import pytest
import torch
from helpers import (
    BUNDLES,
    FAST_OPTIONS,
    assert_input_error,
    get_config_path,
    limit_file_size,
    read_csv_rows,
    read_voxels,
    run_bundle,
    run_python,
    save_nifti,
)

from shared_networks import Segmenter
from shared_networks.cli.commands import main
from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import TASKS
from shared_networks.storage.atomic import write_bytes
from shared_networks.weights.files import read_weights
from shared_networks.workflows.recipes import resolve_mirror_axes

PHANTOM_VOXEL_ML = 1.5 * 1.5 * 10 / 1000


def save_cardiac_phantom(path, seed=0):
    image, _, geometry = generate_phantom(TASKS["acdc"], seed)
    return save_nifti(path, image[..., 0], geometry.affine)


@pytest.fixture
def segment(trained):
    def run_inference(scans, output_directory, **options):
        options = {"ckpt_path": trained("acdc"), "report": False} | options
        run_bundle("inference", "acdc", scans, output_directory, **options)

    return run_inference


def test_truncated_scan_fails_without_stopping_the_others(tmp_path, trained):
    scan_directory = tmp_path / "1.10"  # Fire would parse both directory names as Python literals.
    output_directory = tmp_path / "2021_01,a#b"
    for filename in ("a.nii.gz", "b.nii.gz", "C.NII.GZ", "p1/x.nii", "p2/x.nii"):
        save_cardiac_phantom(scan_directory / filename)
    (scan_directory / "b.nii.gz").write_bytes((scan_directory / "b.nii.gz").read_bytes()[:2000])
    command = ["-m", "monai.bundle", "run", "inference", "--config_file", get_config_path("acdc", "inference")]
    command += ["--dataset_dir", scan_directory.name, f"--output-dir={output_directory.name}"]
    command += ["--ckpt_path", trained("acdc"), "--report", "false"]

    result = run_python(*command, cwd=tmp_path)

    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    assert "b.nii.gz is truncated" in result.stderr.splitlines()[-1]
    mask_names = sorted(str(path.relative_to(output_directory)) for path in output_directory.rglob("*.gz"))
    assert mask_names == ["C.nii.gz", "a.nii.gz", "p1/x.nii.gz", "p2/x.nii.gz"]
    assert [row["case"] for row in read_csv_rows(output_directory / "failures.csv")] == ["b"]
    assert not (output_directory / "report.html").exists()


@pytest.mark.parametrize("relative_path", ["scans/a.nii.gz", "labels/a.nii.gz", "tables/volumes.csv"])
def test_foreign_file_is_never_replaced(tmp_path, segment, relative_path):
    save_cardiac_phantom(tmp_path / "scans" / "a.nii.gz")
    path = save_cardiac_phantom(tmp_path / relative_path)
    original_content = path.read_bytes()

    with assert_input_error(relative_path):
        segment(tmp_path / "scans", path.parent, overwrite=True, resume=True)

    assert path.read_bytes() == original_content


@pytest.fixture
def finished_output(tmp_path, segment):
    """The results for a.nii.gz. They are inside the input directory, and must not be taken for scans."""
    save_cardiac_phantom(tmp_path / "a.nii.gz")
    segment(tmp_path, tmp_path / "out")
    return tmp_path / "out"


def test_rerun_raises_by_default(tmp_path, segment, finished_output):
    with assert_input_error("a.nii.gz exists", "--resume"):
        segment(tmp_path, finished_output)


def test_resume_skips_finished_cases(tmp_path, segment, finished_output):
    original_inode = (finished_output / "a.nii.gz").stat().st_ino
    save_cardiac_phantom(tmp_path / "b.nii.gz", seed=1)

    for _ in range(2):  # The second run has no pending case.
        segment(tmp_path, finished_output, resume=True)

        assert (finished_output / "a.nii.gz").stat().st_ino == original_inode
        assert {row["case"] for row in read_csv_rows(finished_output / "volumes.csv")} == {"a", "b"}


def test_resume_raises_if_a_scan_changed(tmp_path, segment, finished_output):
    save_cardiac_phantom(tmp_path / "a.nii.gz", seed=1)

    with assert_input_error("a.nii.gz was made from another scan"):
        segment(tmp_path, finished_output, resume=True)


def test_overwrite_replaces_the_mask_of_a_changed_scan(tmp_path, segment, finished_output):
    for filename in ("a.nii.gz", "b.nii.gz"):
        save_cardiac_phantom(tmp_path / filename, seed=1)

    segment(tmp_path, finished_output, overwrite=True)

    assert np.array_equal(read_voxels(finished_output / "a.nii.gz"), read_voxels(finished_output / "b.nii.gz"))


def test_large_scan_is_subsampled_only_for_its_overlay(tmp_path, segment, monkeypatch):
    scan_path = save_cardiac_phantom(tmp_path / "a.nii")
    segment(scan_path, tmp_path / "full")
    monkeypatch.setattr("shared_networks.images.geometry.LARGE_VOXEL_COUNT", 1000)

    segment(scan_path, tmp_path / "subsampled", report=True)

    assert (tmp_path / "full" / "a.nii.gz").read_bytes() == (tmp_path / "subsampled" / "a.nii.gz").read_bytes()
    assert "image/jpeg" in (tmp_path / "subsampled" / "report.html").read_text()


def test_duplicate_case_ids_are_rejected(tmp_path, segment):
    scan_paths = [str(save_cardiac_phantom(tmp_path / patient / "a.nii")) for patient in ("p1", "p2")]

    with assert_input_error("Several scans"):
        segment(None, tmp_path / "out", datalist=scan_paths)


def test_case_id_outside_the_output_directory_is_rejected(tmp_path, segment):
    case = {"image": str(save_cardiac_phantom(tmp_path / "a.nii")), "case": "../a"}

    with assert_input_error("'../a'", "outside"):
        segment(None, tmp_path / "out", datalist=[case])


def test_empty_data_list_is_rejected(tmp_path, segment):
    with assert_input_error("no scans"):
        segment(None, tmp_path / "out")


def test_failed_write_keeps_the_previous_file(tmp_path):
    write_bytes(tmp_path / "mask", b"good")

    with assert_input_error("mask", "File too large"), limit_file_size(4000):
        write_bytes(tmp_path / "mask", bytes(50_000))

    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("mask", b"good")]


@pytest.fixture
def output_with_extras(once, segment):
    def write_output(directory):
        scan_path = save_cardiac_phantom(directory / "a.nii")
        segment(scan_path, directory / "out", save_probabilities=True, save_uncertainty=True, clean_up={})

    return once("results-with-extras", write_output) / "out"


def test_probabilities_agree_with_the_mask(output_with_extras):
    mask = read_voxels(output_with_extras / "a.nii.gz")
    probabilities = read_voxels(output_with_extras / "probabilities" / "a.nii.gz")

    assert (probabilities.dtype, probabilities.shape) == (np.float32, (*mask.shape, 4))
    assert np.allclose(probabilities.sum(-1), 1, atol=1e-4)
    assert np.mean(probabilities.argmax(-1) != mask) < 1e-3


def test_uncertainty_follows_the_highest_probability(output_with_extras):
    probabilities = read_voxels(output_with_extras / "probabilities" / "a.nii.gz")
    uncertainty = read_voxels(output_with_extras / "uncertainty" / "a.nii.gz")

    assert np.allclose(uncertainty, np.minimum(1, 2 * (1 - probabilities.max(-1))), atol=1e-6)


def test_volumes_match_the_voxel_counts_of_the_mask(output_with_extras):
    mask = read_voxels(output_with_extras / "a.nii.gz")

    volumes = [float(row["volume_ml"]) for row in read_csv_rows(output_with_extras / "volumes.csv")]

    assert volumes == pytest.approx([(mask == value).sum() * PHANTOM_VOXEL_ML for value in (1, 2, 3)])


@pytest.fixture
def evaluation_output(once, data, trained):
    def write_output(directory):
        run_bundle("evaluate", "acdc", data("acdc"), directory, ckpt_path=trained("acdc"))

    return once("results-evaluation", write_output)


def test_evaluate_writes_the_same_metrics_as_score(tmp_path, data, evaluation_output):
    main(["score", BUNDLES["acdc"], str(evaluation_output / "masks"), str(data("acdc")), str(tmp_path)])

    rows = read_csv_rows(evaluation_output / "metrics.csv")
    assert rows == read_csv_rows(tmp_path / "metrics.csv")
    assert list(rows[0])[:4] == ["case", "structure", "dice", "hd95"]


def test_evaluate_selects_the_test_cases_of_the_run(trained, evaluation_output):
    split = json.loads(trained("acdc").with_name("split.json").read_text())

    assert sorted({row["case"] for row in read_csv_rows(evaluation_output / "metrics.csv")}) == split["test"]


def test_summary_describes_the_metrics_table(evaluation_output):
    summary = json.loads((evaluation_output / "summary.json").read_text())
    dice_scores = [float(row["dice"]) for row in read_csv_rows(evaluation_output / "metrics.csv")]

    assert [summary[key] for key in ("protocol", "unit", "cases", "cases_seen_in_training")] == ["strict", "mm", 4, 0]
    assert summary["mean"]["dice"] == pytest.approx(np.mean(dice_scores), abs=1e-5)


def test_evaluate_does_not_overwrite_by_default(data, trained, evaluation_output):
    with assert_input_error("exists"):
        run_bundle("evaluate", "acdc", data("acdc"), evaluation_output, ckpt_path=trained("acdc"))


def test_case_id_is_escaped_in_every_output(tmp_path, segment):
    case_id = "=SUM(1)<img src=x onerror=alert(1)>"

    segment(save_cardiac_phantom(tmp_path / f"{case_id}.nii"), tmp_path / "out", report=True)

    page = (tmp_path / "out" / "report.html").read_text()
    assert read_csv_rows(tmp_path / "out" / "volumes.csv")[0]["case"] == f"'{case_id}"
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
    assert "data:image/jpeg" in page


@pytest.fixture
def volume():
    return torch.rand(1, 1, 2, 32, 48, generator=torch.Generator().manual_seed(0))


def compute_logits(volume, **options):
    segmenter = Segmenter(BUNDLES["acdc"], precision="fp32", **options)
    return segmenter.inferer(volume, segmenter.network).float()


def test_ensemble_averages_logits(tmp_path, data, trained, volume):
    run_bundle("train", "acdc", data("acdc"), tmp_path, **FAST_OPTIONS["acdc"] | {"patch_size": [48, 48]})
    member_paths = [trained("acdc"), tmp_path / "model.pt"]
    expected = sum(compute_logits(volume, ckpt_path=path) for path in member_paths) / 2

    torch.testing.assert_close(compute_logits(volume, ckpt_path=member_paths), expected, atol=0.02, rtol=0)


def test_mirroring_averages_logits_over_flips(trained, volume):
    flips = ([], [3], [4], [3, 4])
    expected = sum(compute_logits(volume.flip(axes), ckpt_path=trained("acdc")).flip(axes) for axes in flips) / 4

    actual = compute_logits(volume, ckpt_path=trained("acdc"), mirror=True)

    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)


def test_mirroring_skips_the_lateral_axis_of_lateral_classes(trained):
    assert resolve_mirror_axes(True, [read_weights(trained("acdc"))], TASKS["synapse"]) == [1]
