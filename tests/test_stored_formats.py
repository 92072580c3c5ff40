"""Files written by releases 0.1.0 to 0.3.0 give the results that 0.3.0 gave. See fixtures/releases/README.md."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import BUNDLES, read_csv_rows, read_voxels, run_bundle

from shared_networks import Segmenter
from shared_networks.cli.commands import main

ARCHIVE_DIRECTORY = Path(__file__).parent / "fixtures" / "releases"
ORIGINAL_DIRECTORY = "/tmp/fixtures/work"  # the prefix of the paths that the releases recorded
RUNTIME_OPTIONS = {"device": "cpu", "precision": "fp32"}
LOSS_TOLERANCE = 1e-3  # absolute; dropping the optimizer state or the gamma override changes a loss by about 0.02
MASK_TOLERANCE = 0.01  # differing voxels, as a fraction of the expected foreground

TASK_RUNS = [(version, task) for version in ("0.1.0", "0.2.0", "0.3.0") for task in ("synapse", "brats")]
RUNS = [*TASK_RUNS, ("0.3.0", "synapse-paper")]
GAMMA_RUNS = [(version, "synapse-gamma") for version in ("0.1.0", "0.2.0")]
STUDY_VERSIONS = ["0.2.0", "0.3.0"]


@pytest.fixture(scope="module")
def extracted_directory(tmp_path_factory):
    """The contents of all archives. Tests must not change them."""
    directory = tmp_path_factory.mktemp("releases")
    for path in ARCHIVE_DIRECTORY.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def root(extracted_directory, tmp_path, version):
    """A writable copy of one release's files and of the phantoms, with the recorded paths relocated."""
    for name in (version, "phantoms"):
        shutil.copytree(extracted_directory / name, tmp_path / name)
    for path in tmp_path.rglob("*.json"):
        path.write_text(path.read_text().replace(ORIGINAL_DIRECTORY, str(tmp_path)))
    return tmp_path


@pytest.fixture
def expected_directory(extracted_directory, version):
    return extracted_directory / "expected" / version


def get_task(run_name):
    return run_name.split("-")[0]


def get_file_identity(path):
    """Return values that change when the file is rewritten."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def assert_mask_matches(mask, expected_path):
    expected = read_voxels(expected_path)
    assert len(np.unique(expected)) > 2, "The reference needs at least two foreground classes."
    assert mask.shape == expected.shape
    assert np.count_nonzero(mask != expected) <= MASK_TOLERANCE * np.count_nonzero(expected)


def assert_weights_give_masks(root, task, weights, mask_directory):
    segmenter = Segmenter(BUNDLES[task], ckpt_path=weights, **RUNTIME_OPTIONS)
    scans = sorted((root / "phantoms" / task / "test").glob("img/*" if task == "synapse" else "*"))
    expected_paths = sorted(mask_directory.glob("*.nii.gz"))
    assert len(scans) == 2
    for scan, expected_path in zip(scans, expected_paths, strict=True):
        assert_mask_matches(np.asanyarray(segmenter(scan).dataobj), expected_path)


def read_column(rows, name):
    return [float(row[name]) for row in rows]


def assert_log_matches(path, expected_path):
    rows = read_csv_rows(path)
    expected_rows = read_csv_rows(expected_path)
    assert read_column(rows, "step") == read_column(expected_rows, "step")
    assert read_column(rows, "learning_rate") == pytest.approx(read_column(expected_rows, "learning_rate"), rel=1e-4)
    assert read_column(rows, "loss") == pytest.approx(read_column(expected_rows, "loss"), abs=LOSS_TOLERANCE)


def read_study_dice(path):
    return {(row["row"], row["structure"]): float(row["dice"]) for row in read_csv_rows(path)}


def run_study(root, version, *arguments):
    study_file = root / version / "study.json"  # the user's file, which needs the changelog's upgrade step
    renamed = (
        study_file.read_text().replace("::grey::", "::intensity_augmentation::").replace("::dice", "::lambda_dice")
    )
    study_file.write_text(renamed)
    paths = (root / version / "study.json", root / "phantoms" / "synapse" / "train", root / version / "study")
    main(["study", *map(str, paths), "--device", "cpu", *arguments])


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_weights_give_the_expected_masks(root, expected_directory, version, name):
    weights = root / version / "runs" / name / "model.pt"
    assert_weights_give_masks(root, get_task(name), weights, expected_directory / "weights" / name)


@pytest.mark.parametrize(("version", "name"), RUNS + GAMMA_RUNS)
def test_interrupted_run_resumes_to_the_expected_result(root, expected_directory, version, name):
    task = get_task(name)
    run_directory = root / version / "runs" / name
    result_directory = expected_directory / "resumed" / name
    assert len(read_csv_rows(run_directory / "log.csv")) < len(read_csv_rows(result_directory / "log.csv"))
    run_bundle("train", task, root / "phantoms" / task / "train", run_directory, resume=True, device="cpu")
    assert_log_matches(run_directory / "log.csv", result_directory / "log.csv")
    assert_weights_give_masks(root, task, run_directory / "model_last.pt", result_directory)


@pytest.mark.parametrize(("version", "task"), TASK_RUNS)
@pytest.mark.parametrize(
    ("workflow", "command", "table_name", "column"),
    [("inference", "segment", "volumes.csv", "volume_ml"), ("evaluate", "evaluate", "metrics.csv", "dice")],
    ids=["segment", "evaluate"],
)
def test_resumed_results_recompute_only_the_missing_case(
    root, expected_directory, version, task, workflow, command, table_name, column
):
    output_directory = root / version / command / task
    finished_mask, missing_mask = sorted(output_directory.rglob("*.nii.gz"))
    finished_identity = get_file_identity(finished_mask)
    expected_rows = read_csv_rows(output_directory / table_name)
    missing_mask.unlink()
    (output_directory / table_name).unlink()

    options = RUNTIME_OPTIONS | {"ckpt_path": root / version / "runs" / task / "model.pt", "resume": True}
    run_bundle(workflow, task, root / "phantoms" / task / "test", output_directory, report=False, **options)

    assert get_file_identity(finished_mask) == finished_identity
    assert_mask_matches(read_voxels(missing_mask), expected_directory / "weights" / task / missing_mask.name)
    rows = read_csv_rows(output_directory / table_name)
    assert [row["case"] for row in rows] == [row["case"] for row in expected_rows]
    assert read_column(rows, column) == pytest.approx(read_column(expected_rows, column), rel=0.01, abs=0.02)


@pytest.mark.parametrize("version", STUDY_VERSIONS)
def test_study_rebuilds_the_tables_of_its_finished_row(root, version):
    study_directory = root / version / "study"
    expected_dice = read_study_dice(study_directory / "table.csv")
    for path in list(study_directory.glob("table.*")):
        path.unlink()
    run_study(root, version, "--row", "Finished")
    assert read_study_dice(study_directory / "table.csv") == pytest.approx(expected_dice)
    assert "Interrupted" in (study_directory / "table.md").read_text()


@pytest.mark.parametrize("version", STUDY_VERSIONS)
def test_study_continues_only_its_interrupted_row(root, expected_directory, version):
    study_directory = root / version / "study"
    finished_weights = study_directory / "rows" / "finished" / "seed1234" / "run" / "model.pt"
    finished_identity = get_file_identity(finished_weights)
    job_directory = study_directory / "rows" / "interrupted" / "seed1234"
    earlier_minutes = read_column(read_csv_rows(job_directory / "run" / "log.csv"), "minutes")

    run_study(root, version)

    assert get_file_identity(finished_weights) == finished_identity
    minutes = read_column(read_csv_rows(job_directory / "run" / "log.csv"), "minutes")
    assert minutes[: len(earlier_minutes)] == earlier_minutes  # a restarted run would have logged other values
    assert_log_matches(job_directory / "run" / "log.csv", expected_directory / "study" / "log.csv")
    (expected_mask,) = (expected_directory / "study").glob("*.nii.gz")
    assert_mask_matches(read_voxels(job_directory / "eval" / "masks" / expected_mask.name), expected_mask)
    expected_dice = read_study_dice(expected_directory / "study" / "table.csv")
    assert read_study_dice(study_directory / "table.csv") == pytest.approx(expected_dice, abs=2)
