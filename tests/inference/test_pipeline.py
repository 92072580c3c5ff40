"""The order and memory limit of the pipeline, and its fallbacks when a device runs out of memory."""

from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import BUNDLES
from monai.data import MetaTensor
from monai.transforms import Compose, Lambdad

from shared_networks import Segmenter
from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import ACDC, BRATS
from shared_networks.inference.case_loader import InferenceCaseLoader
from shared_networks.inference.evaluators import postprocess_item
from shared_networks.inference.inferers import BatchedSliceInferer, WindowInferer
from shared_networks.runtime.threads import Pipeline
from shared_networks.transforms.foreground import sort_signal
from shared_networks.transforms.logits import fill_positive
from shared_networks.transforms.preprocessing import LoadScand

DEVICE = torch.device("cpu", 0)  # unequal to the host, so it takes the path of a GPU


class LimitedNetwork(torch.nn.Module):
    """Runs out of memory in bfloat16 above `max_batch_size`. The host copy computes in float32."""

    def __init__(self, layer, max_batch_size):
        super().__init__()
        self.layer = layer
        self.max_batch_size = max_batch_size

    def forward(self, x):
        if x.dtype == torch.bfloat16 and len(x) > self.max_batch_size:
            raise torch.OutOfMemoryError("injected")
        return self.layer(x)


def make_failing_once():
    errors = [torch.OutOfMemoryError("injected")]

    def fail_once(value):
        if errors:
            raise errors.pop()
        return value

    return fail_once


def test_pipeline_keeps_order_within_its_memory_limit():
    sizes = [1, 2, 3, 50, 50, 4, 4, 4, 1, 1]
    in_progress = []
    snapshots = []

    class RecordingPool(ThreadPoolExecutor):
        def submit(self, function, size):
            if function is abs:
                in_progress.append(size)
                snapshots.append(list(in_progress))
            return super().submit(function, size)

    with RecordingPool(3) as pool:
        for result in Pipeline(abs, int, str, int, int, max_bytes=10, max_queue_length=3).run(sizes, pool):
            assert result == str(in_progress.pop(0))
    assert [snapshot[-1] for snapshot in snapshots] == sizes and not in_progress
    assert [1, 2, 3] in snapshots
    assert all(sum(snapshot) <= 10 or len(snapshot) == 1 for snapshot in snapshots)


@pytest.mark.parametrize("max_batch_size", [2, 0], ids=["smaller batch", "host network"])
@pytest.mark.parametrize("dims", [2, 3])
def test_inferer_survives_out_of_memory(dims, max_batch_size):
    torch.manual_seed(0)
    volumes = torch.randn(1, 1, 12, 16, 16)
    layer = torch.nn.Conv2d(1, 2, 1) if dims == 2 else torch.nn.Conv3d(1, 2, 1)
    options = {"dtype": torch.bfloat16, "batch_size": 8}
    inferer = BatchedSliceInferer(1, **options) if dims == 2 else WindowInferer([8, 8, 8], **options)
    logits = inferer(volumes, LimitedNetwork(layer, max_batch_size))
    expected = volumes * layer.weight.view(2, 1, 1, 1) + layer.bias.view(2, 1, 1, 1)
    torch.testing.assert_close(logits.float(), expected, atol=0.05 if max_batch_size else 3e-3, rtol=0)


def test_preprocessing_is_repeated_on_the_host():
    voxels, _, geometry = generate_phantom(BRATS, 0)
    case = {"case": "phantom", "patient": "phantom", "image": [nib.Nifti1Image(voxels, geometry.affine)]}
    loader = InferenceCaseLoader([case], Compose([LoadScand(BRATS), Lambdad("image", make_failing_once())]), BRATS)
    assert torch.equal(loader.load_case(case, DEVICE)["image"], LoadScand(BRATS)(case)["image"])


def test_postprocessing_is_repeated_on_unmodified_logits():
    postprocessing = Compose([Lambdad("pred", lambda logits: logits.add_(1)), Lambdad("pred", make_failing_once())])
    item = {"image": MetaTensor(torch.zeros(1, 2, 2, 2)), "pred": torch.zeros(1, 2, 2, 2)}
    assert postprocess_item(item, postprocessing, DEVICE)["pred"].unique().tolist() == [1]


def test_numpy_sort_equals_the_device_sort():
    volume = torch.randn(9, 8, 7, generator=torch.Generator().manual_seed(0))
    assert torch.equal(sort_signal(volume, volume > 0), sort_signal(volume, volume > 0, use_numpy=False))


@pytest.mark.parametrize("use_numpy", [True, False])
def test_only_positive_logits_are_filled(use_numpy):
    classes = torch.ones(4, dtype=torch.uint8)
    fill_positive(classes, torch.tensor([-1.0, 0.0, 1e-6, 5.0]), 3, use_numpy)
    assert classes.tolist() == [1, 1, 3, 3]


@pytest.fixture(scope="module")
def cardiac_segmenter():
    with torch.inference_mode():
        return Segmenter(BUNDLES["acdc"], precision="fp32")


def test_segmenter_works_in_inference_mode(cardiac_segmenter):
    voxels, _, geometry = generate_phantom(ACDC, 0)
    with torch.inference_mode():
        mask = cardiac_segmenter(voxels, geometry.affine).dataobj
    assert mask.any()
    assert np.array_equal(mask, cardiac_segmenter(voxels, geometry.affine).dataobj)


def test_segmenter_keeps_the_cause_of_an_unexpected_error(cardiac_segmenter, monkeypatch):
    voxels, _, geometry = generate_phantom(ACDC, 0)
    monkeypatch.setattr(cardiac_segmenter, "postprocessing", Compose([lambda item: item["missing"]]))
    with pytest.raises(RuntimeError) as caught:
        cardiac_segmenter(voxels, geometry.affine)
    assert isinstance(caught.value.__cause__, KeyError)
