"""Loading ImageNet weights into ShiftTransUNet's backbone."""

import pytest
import torch
from helpers import assert_input_error
from safetensors.torch import save_file

from shared_networks import ShiftTransUNet
from shared_networks.networks.imagenet import load_imagenet
from shared_networks.networks.shift_transunet import PRESETS


@pytest.fixture(scope="module")
def resnet50_state():
    """Random weights with the names and shapes of timm's ResNet-50."""
    torch.manual_seed(0)
    state = {"fc.weight": torch.zeros(2, 2), "layer4.0.conv1.weight": torch.zeros(2)}

    def add_conv_norm(conv_name, norm_name, *shape):
        state[f"{conv_name}.weight"] = torch.randn(shape) / torch.Size(shape[1:]).numel() ** 0.5
        for name in ("weight", "bias", "running_mean", "running_var"):
            state[f"{norm_name}.{name}"] = torch.rand(shape[0]) + 0.1
        state[f"{norm_name}.num_batches_tracked"] = torch.tensor(1)

    add_conv_norm("conv1", "bn1", 64, 3, 7, 7)
    channels = 64
    for layer, (width, block_count) in enumerate([(64, 3), (128, 4), (256, 6)], 1):
        add_conv_norm(f"layer{layer}.0.downsample.0", f"layer{layer}.0.downsample.1", 4 * width, channels, 1, 1)
        for block in (f"layer{layer}.{index}" for index in range(block_count)):
            shapes = [(width, channels, 1, 1), (width, width, 3, 3), (4 * width, width, 1, 1)]
            for index, shape in enumerate(shapes, 1):
                add_conv_norm(f"{block}.conv{index}", f"{block}.bn{index}", *shape)
            channels = 4 * width
    return state


@pytest.fixture(scope="module")
def resnet50_path(tmp_path_factory, resnet50_state):
    path = tmp_path_factory.mktemp("imagenet") / "model.safetensors"
    save_file(resnet50_state, path)
    return path


def load_backbone(path, **arguments):
    network = ShiftTransUNet(mixer_width=24, decoder_widths=[8] * 5, branch_width=8, **arguments).eval()
    load_imagenet(network, path)
    return network.backbone


@pytest.fixture(scope="module")
def backbone(resnet50_path):
    """The paper's backbone, whose last stage has three blocks more than ResNet-50's."""
    return load_backbone(resnet50_path)


def test_tensors_are_copied_to_the_matching_layers(backbone, resnet50_state):
    assert torch.equal(backbone.stages[1][2].conv2[1].running_var, resnet50_state["layer2.2.bn2.running_var"])


def test_extra_blocks_start_as_identities(backbone, resnet50_path):
    image = torch.rand(1, 1, 32, 32)
    assert torch.equal(backbone(image)[3], load_backbone(resnet50_path, **PRESETS["light"])(image)[3])


def test_extra_blocks_keep_nonzero_kernels(backbone):
    assert backbone.stages[2][8].conv3[0].weight.abs().sum() > 0


def test_group_norm_backbone_is_rejected(resnet50_path):
    with assert_input_error("backbone_norm"), torch.device("meta"):
        load_backbone(resnet50_path, backbone_norm="group")


def test_incomplete_file_is_rejected(resnet50_state, tmp_path):
    state = {key: value for key, value in resnet50_state.items() if key != "layer3.5.conv1.weight"}
    save_file(state, tmp_path / "incomplete.safetensors")
    with assert_input_error("incomplete.safetensors", "Missing"):
        load_backbone(tmp_path / "incomplete.safetensors", **PRESETS["light"])


def test_failed_download_suggests_both_alternatives(monkeypatch):
    def raise_connection_error(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    with assert_input_error("--pretrained FILE", "--pretrained false"), torch.device("meta"):
        load_imagenet(ShiftTransUNet())
