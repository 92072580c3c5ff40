"""The code that a GPU runs, forced on a CPU: padded windows, torch operators throughout, and worker threads."""

import numpy as np
import pytest
import torch
from helpers import read_csv_rows, read_voxels, run_bundle
from torch.nn import functional as F


def assert_gpu_path_gives_the_cpu_masks(monkeypatch, directory, task, scans, **options):
    """Return the number of fused attention calls that the GPU's path made."""
    options["precision"] = "fp32"
    run_bundle("inference", task, scans, directory / "cpu", num_workers=0, **options)
    attention_calls = []
    attend = F.scaled_dot_product_attention

    def record_attention(*args, **kwargs):
        attention_calls.append(args[0].shape)
        return attend(*args, **kwargs)

    monkeypatch.setattr(F, "scaled_dot_product_attention", record_attention)
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda _: False))  # what every CPU substitute asks
    run_bundle("inference", task, scans, directory / "gpu", num_workers=3, **options)

    expected_paths = sorted((directory / "cpu").glob("*.nii.gz"))
    assert expected_paths
    for path in expected_paths:
        expected = read_voxels(path)
        assert np.count_nonzero(expected) > 100
        assert np.count_nonzero(read_voxels(directory / "gpu" / path.name) != expected) <= 1e-3 * np.count_nonzero(
            expected
        )
    cpu_rows, gpu_rows = (read_csv_rows(directory / name / "volumes.csv") for name in ("cpu", "gpu"))
    assert [row["flag_causes"] for row in gpu_rows] == [row["flag_causes"] for row in cpu_rows]
    expected_confidence = [float(row["confidence"]) for row in cpu_rows]
    assert [float(row["confidence"]) for row in gpu_rows] == pytest.approx(expected_confidence, abs=2e-3)
    return len(attention_calls)


@pytest.mark.parametrize("task", ["brats", "synapse"])
def test_phantoms_get_the_cpu_masks(tmp_path, monkeypatch, data, trained, task):
    call_count = assert_gpu_path_gives_the_cpu_masks(monkeypatch, tmp_path, task, data(task), ckpt_path=trained(task))
    assert (call_count > 0) == (task == "brats")


def test_a_real_brats_case_gets_the_cpu_mask(tmp_path, monkeypatch, example):
    assert assert_gpu_path_gives_the_cpu_masks(monkeypatch, tmp_path, "brats", example("brats")) > 0
