"""cuDNN's flags while a network runs, and afterwards. They are global, so no GPU is needed to observe them."""

import pytest
import torch
from helpers import BUNDLES, open_training
from torch.backends import cudnn

from shared_networks import Segmenter
from shared_networks.runtime.device import configure_cudnn

CALLER_FLAGS = {"enabled": True, "benchmark": True, "deterministic": True, "allow_tf32": True}


def get_flags():
    return {name: getattr(cudnn, name) for name in CALLER_FLAGS}


@pytest.fixture(autouse=True)
def _set_caller_flags():
    with cudnn.flags(**CALLER_FLAGS):
        yield


class FlagRecorder(torch.overrides.TorchFunctionMode):
    """Records `allow_tf32` at every convolution and backward pass."""

    def __init__(self):
        super().__init__()
        self.calls = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.conv2d, torch.Tensor.backward):
            self.calls.add((function.__name__, cudnn.allow_tf32))
        return function(*args, **(kwargs or {}))


def test_tf32_is_disabled_only_during_training(tmp_path, data):
    workflow = open_training("acdc", data("acdc"), tmp_path, precision="fp32")
    with FlagRecorder() as recorder:
        workflow.run()
    assert recorder.calls == {("conv2d", False), ("backward", False)}
    assert get_flags() == CALLER_FLAGS


def test_tf32_is_disabled_only_during_inference(data):
    segmenter = Segmenter(BUNDLES["acdc"], precision="fp32")
    observed_values = []
    segmenter.network.register_forward_hook(lambda *_: observed_values.append(cudnn.allow_tf32))
    segmenter(data("acdc") / "patient901" / "patient901_frame01.nii.gz")
    assert set(observed_values) == {False}
    assert get_flags() == CALLER_FLAGS


def test_flags_are_restored_after_an_exception():
    with pytest.raises(ZeroDivisionError), configure_cudnn(benchmark=False):
        raise ZeroDivisionError
    assert get_flags() == CALLER_FLAGS


def test_caller_may_use_the_per_operator_precision_api():
    previous_precision = cudnn.conv.fp32_precision
    cudnn.conv.fp32_precision = "ieee"
    try:
        with configure_cudnn(benchmark=False):
            assert cudnn.conv.fp32_precision != "tf32"
        assert cudnn.conv.fp32_precision == "ieee"
    finally:
        cudnn.conv.fp32_precision = previous_precision
