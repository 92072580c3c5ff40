"""Streamed windows and top-k logits give the results of their dense counterparts."""

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.inferers import sliding_window_inference
from monai.transforms import Compose

from shared_networks.datasets.tasks import Task
from shared_networks.images.geometry import ImageGeometry, Scan
from shared_networks.inference.inferers import BatchedSliceInferer, WindowInferer
from shared_networks.transforms.confidence import Confidenced
from shared_networks.transforms.postprocessing import CleanUpd
from shared_networks.transforms.restore import RestoreGridd

TASK = Task("custom", ["CT"], [f"class {index}" for index in range(1, 20)], {"custom": list(range(1, 20))})


@pytest.mark.parametrize("shape", [(21, 19, 23), (5, 30, 7), (8, 8, 8)])
@pytest.mark.parametrize("overlap", [0.0, 0.33, 0.75])
@pytest.mark.parametrize("accumulator_bytes", [1 << 30, 4 * 8 * 100], ids=["one tile", "several tiles"])
def test_streamed_windows_equal_monai_sliding_windows(monkeypatch, shape, overlap, accumulator_bytes):
    monkeypatch.setattr("shared_networks.inference.inferers.HOST_ACCUMULATOR_BYTES", accumulator_bytes)
    torch.manual_seed(0)
    network = torch.nn.Conv3d(2, 3, 3, padding=1)
    volumes = torch.randn(2, 2, *shape)
    expected = sliding_window_inference(volumes, [8, 8, 8], 4, network, overlap, "gaussian")
    torch.testing.assert_close(WindowInferer([8, 8, 8], overlap, batch_size=5)(volumes, network), expected)


@pytest.mark.parametrize("dims", [2, 3])
def test_top_k_logits_give_the_dense_result(dims):
    network = (torch.nn.Conv2d if dims == 2 else torch.nn.Conv3d)(1, 20, 1)
    indices = torch.arange(20.0)
    network.weight.data.view(-1)[:] = 4 * indices  # the class nearest to the intensity has the largest logit
    network.bias.data[:] = -2 * indices**2
    ramp = torch.linspace(0, 9, 24).expand(1, 10, 12, 24).clone()
    ramp[0, 0, 0, 0] = 8  # a second component of class 8
    image = MetaTensor(ramp, affine=torch.diag(torch.tensor([2.0, 2, 2, 1])))
    scan = Scan("scan", np.zeros((1, 1, 1, 1)), ImageGeometry((13, 16, 32), np.diag([1.5, 1.5, 1.5, 1])))
    rules = {"pieces": "each", "favour": {"class 3": 0.3}}
    postprocessing = Compose([CleanUpd(TASK, rules), Confidenced(TASK), RestoreGridd(TASK)])
    network.register_forward_hook(lambda module, inputs, logits: logits.log_softmax(1))  # precise in float16
    results = []
    for max_dense_gb in (1, 0):
        options = {"task": TASK, "max_dense_gb": max_dense_gb}
        inferer = BatchedSliceInferer(1, **options) if dims == 2 else WindowInferer([8, 8, 8], **options)
        logits = inferer(image[None], network)[0]
        results.append((logits.nbytes, postprocessing({"image": image, "scan": scan, "pred": logits})))
    (dense_bytes, dense), (top_k_bytes, top_k) = results
    assert top_k_bytes == 12 * image.numel() < dense_bytes
    assert top_k["retained_fractions"] == dense["retained_fractions"] != [1.0]
    assert len(dense["pred"].unique()) == 10
    assert (top_k["pred"] != dense["pred"]).float().mean() < 2e-3
    assert np.allclose(top_k["confidence"], dense["confidence"], atol=0.02)
