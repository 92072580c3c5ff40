"""A zip, a wheel and a git URL, each in a clean environment outside the checkout. `make test-install` runs these."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import BUNDLES, FAST_OPTIONS, ROOT, format_flags, read_voxels, run_bundle, save_reoriented_copy

from shared_networks.cli.commands import main

pytestmark = pytest.mark.slow


def run_command(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """An environment with torch, MONAI and the packages that the metadata lists."""
    directory = tmp_path_factory.mktemp("clean")
    metadata = json.loads((ROOT / "bundles" / "getnet_brats" / "configs" / "metadata.json").read_text())
    run_command(sys.executable, "-m", "venv", directory, cwd=directory)
    index_arguments = []
    if "+cpu" in torch.__version__:
        index_arguments = ["--extra-index-url", "https://download.pytorch.org/whl/cpu", "--retries", 0]
    if subprocess.run(
        [directory / "bin" / "pip", "install", f"torch=={torch.__version__}"], capture_output=True
    ).returncode:
        run_command(
            directory / "bin" / "pip", "install", f"torch=={torch.__version__}", *index_arguments, cwd=directory
        )
    run_command(
        directory / "bin" / "pip",
        "install",
        f"monai=={metadata['monai_version']}",
        *metadata["required_packages_version"],
        cwd=directory,
    )
    return directory


@pytest.mark.parametrize("task", BUNDLES)
def test_zip_needs_only_the_listed_packages(environment, tmp_path, data, example, task):
    main(["pack", BUNDLES[task], str(tmp_path)])
    shutil.unpack_archive(next(tmp_path.glob("*.zip")), tmp_path / "with space")
    train, evaluate, inference = (
        str(tmp_path / "with space" / BUNDLES[task] / "configs" / f"{name}.json")
        for name in ("train", "evaluate", "inference")
    )
    runner = [environment / "bin" / "python", "-m", "monai.bundle", "run"]
    scan = save_reoriented_copy(example(task), task, tmp_path / "scan.nii.gz")
    run_command(
        *runner,
        "training",
        "--config_file",
        train,
        "--dataset_dir",
        data(task),
        "--output_dir",
        "run",
        *format_flags(FAST_OPTIONS[task] | {"tensorboard": True}),
        cwd=tmp_path,
    )
    run_command(
        *runner,
        "evaluating",
        "--config_file",
        [train, evaluate],
        "--dataset_dir",
        data(task),
        "--ckpt_path",
        "run/model.pt",
        cwd=tmp_path,
    )
    run_command(
        *runner, "inference", "--config_file", inference, "--dataset_dir", scan, "--output_dir", "out", cwd=tmp_path
    )
    run_bundle("inference", task, scan, tmp_path / "expected")
    assert (tmp_path / "eval" / "metrics.csv").exists()
    assert np.array_equal(*(read_voxels(tmp_path / name / "scan.nii.gz") for name in ("out", "expected")))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_command_runs_without_modifying_site_packages(environment, tmp_path, data, example, source):
    pip = environment / "bin" / "pip"
    segbundle = environment / "bin" / "segbundle"
    run_command(pip, "uninstall", "-y", "segbundle", cwd=tmp_path)
    if source == "wheel":
        run_command(pip, "wheel", "--no-deps", ROOT, cwd=tmp_path)
    run_command(
        pip, "install", next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}", cwd=tmp_path
    )
    before = {path: path.stat().st_mtime_ns for path in environment.rglob("*")}
    scan = save_reoriented_copy(example("acdc"), "acdc", tmp_path / "scan.nii.gz")
    run_command(segbundle, "segment", BUNDLES["acdc"], scan, "out", cwd=tmp_path)
    run_command(
        segbundle, "train", BUNDLES["brats"], data("brats"), "run", *format_flags(FAST_OPTIONS["brats"]), cwd=tmp_path
    )
    assert "report.html" in run_command(segbundle, "demo", "--bundle", BUNDLES["brats"], "--epochs", 1, cwd=tmp_path)
    run_bundle("inference", "acdc", scan, tmp_path / "expected")
    assert np.array_equal(*(read_voxels(tmp_path / name / "scan.nii.gz") for name in ("out", "expected")))
    assert {path: path.stat().st_mtime_ns for path in environment.rglob("*")} == before
