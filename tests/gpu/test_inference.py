"""Segmentation on a GPU gives the CPU's masks, also when the GPU's memory runs out."""

import gc
import logging

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.inferers import sliding_window_inference

from shared_networks import Segmenter
from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import TASKS, Task
from shared_networks.inference.inferers import WindowInferer
from shared_networks.workflows.runner import open_workflow

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]

BUNDLES = {"synapse": "shift_transunet_synapse", "acdc": "shift_transunet_acdc", "brats": "getnet_brats"}


def make_image(task, seed=0):
    voxels, _, geometry = generate_phantom(TASKS[task], seed, shape=(128, 128, 96 if task == "brats" else 12))
    return nib.Nifti1Image(voxels, geometry.affine)


@pytest.fixture
def warnings():
    messages = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("segbundle").addHandler(handler)
    yield messages
    logging.getLogger("segbundle").removeHandler(handler)


@pytest.mark.parametrize("task", BUNDLES)
def test_threaded_pipeline_gives_the_cpu_masks_without_fallback(tmp_path, warnings, task):
    images = [make_image(task, seed) for seed in range(2)]
    (tmp_path / "scans").mkdir()
    for index in range(12):
        images[index % 2].to_filename(tmp_path / "scans" / f"scan{index}.nii")
    options = {"dataset_dir": tmp_path / "scans", "output_dir": tmp_path / "masks", "precision": "fp32"}
    workflow = open_workflow(BUNDLES[task], "inference", device="cuda", num_workers=4, **options)
    devices = []
    workflow.parser.get_parsed_content("postprocessing").transforms += (
        lambda item: devices.append(item["image"].device.type) or item,
    )
    workflow.run()
    assert devices == ["cuda"] * 12, warnings
    segmenter = Segmenter(BUNDLES[task], device="cpu", precision="fp32")
    expected = [segmenter(image).dataobj for image in images]
    assert expected[0].any()
    for index in range(12):
        mask = np.asarray(nib.load(tmp_path / "masks" / f"scan{index}.nii.gz").dataobj)
        assert np.mean(mask != expected[index % 2]) < 1e-3


@pytest.mark.parametrize("task", ["acdc", "brats"])
@pytest.mark.parametrize("spare_megabytes", [0, 100])
def test_lack_of_gpu_memory_does_not_change_the_mask(task, spare_megabytes):
    image = make_image(task)
    expected = Segmenter(BUNDLES[task], device="cpu", precision="fp32")(image).dataobj
    segmenter = Segmenter(BUNDLES[task], device="cuda", precision="fp32")
    gc.collect()
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + spare_megabytes * 1e6
    failure_count = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.get_device_properties(0).total_memory)
    try:
        mask = segmenter(image).dataobj
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert spare_megabytes or torch.cuda.memory_stats()["num_ooms"] > failure_count
    assert np.mean(mask != expected) < 1e-3


def test_top_k_windows_give_the_classes_of_monai_sliding_windows():
    torch.manual_seed(0)
    task = Task("custom", ["CT"], [f"class {index}" for index in range(1, 20)], {"custom": list(range(1, 20))})
    network = torch.nn.Conv3d(1, 20, 3, padding=1).cuda()
    volumes = torch.randn(1, 1, 40, 37, 29).cuda()
    expected = sliding_window_inference(volumes, [16] * 3, 4, network, 0.5, "gaussian")[0].argmax(0)
    logits = WindowInferer([16] * 3, task=task, max_dense_gb=0)(volumes, network)[0]
    assert (logits.compute_classes() != expected).float().mean() < 1e-2
