"""An ImageNet ResNet-50 as ShiftTransUNet's backbone."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from .shift_transunet import ShiftTransUNet

REPOSITORY = "timm/resnet50.a1_in1k"
RESNET50_BLOCK_COUNTS = (3, 4, 6)


def supports_imagenet(network: nn.Module) -> bool:
    if not isinstance(network, ShiftTransUNet):
        return False
    conv, norm = network.backbone.stem
    stages: Any = network.backbone.stages
    has_all_blocks = all(len(stage) >= count for stage, count in zip(stages, RESNET50_BLOCK_COUNTS, strict=True))
    return isinstance(norm, nn.BatchNorm2d) and (conv.in_channels, conv.out_channels) == (3, 64) and has_all_blocks


def _download_weights() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(REPOSITORY, "model.safetensors"))
    except Exception as error:  # the hub's, its HTTP client's or the system's
        raise InputError(
            f"The ImageNet weights could not be downloaded ({type(error).__name__}). Fetch model.safetensors from "
            f"https://huggingface.co/{REPOSITORY} elsewhere and give it with --pretrained FILE, or train from scratch "
            "with --pretrained false."
        ) from error


def _convert_timm_key(key: str) -> str:
    """The backbone's name for a tensor of timm's ResNet-50."""
    key = re.sub(r"^layer(\d)\.", lambda match: f"stages.{int(match[1]) - 1}.", key)
    key = re.sub(r"^conv1\.", "stem.0.", key)
    key = re.sub(r"^bn1\.", "stem.1.", key)
    key = re.sub(r"\.conv(\d)\.", r".conv\1.0.", key)
    key = re.sub(r"\.bn(\d)\.", r".conv\1.1.", key)
    return key.replace("downsample", "shortcut")


def _make_identity_blocks(backbone: nn.Module) -> dict[str, Tensor]:
    """The state of the blocks beyond ResNet-50's, with their last normalization zeroed."""
    state = {}
    for key, value in backbone.state_dict().items():
        match = re.match(r"stages\.(\d)\.(\d+)\.", key)
        if match and int(match[2]) >= RESNET50_BLOCK_COUNTS[int(match[1])]:
            is_last_norm = key.endswith(("conv3.1.weight", "conv3.1.bias"))
            state[key] = torch.zeros_like(value) if is_last_norm else value
    return state


def load_imagenet(network: nn.Module, file: Path | None = None) -> None:
    """Copy the stem and first three stages. Blocks beyond ResNet-50's start as exact identities."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    if not isinstance(network, ShiftTransUNet) or not supports_imagenet(network):
        raise InputError(
            "ImageNet weights need a ShiftTransUNet with backbone_norm 'batch', width 64, blocks of at least (3, 4, 6) "
            "and one or three channels. Use --pretrained false."
        )
    file = file or _download_weights()
    try:
        timm_state = load_file(file)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{file} is not a readable safetensors file of {REPOSITORY}: {error}.") from error
    state = {
        _convert_timm_key(key): value for key, value in timm_state.items() if not key.startswith(("layer4.", "fc."))
    }
    try:
        network.backbone.load_state_dict(state | _make_identity_blocks(network.backbone))
    except RuntimeError as error:
        raise InputError(f"{file} is not the ResNet-50 of {REPOSITORY}: {str(error)[:300]}") from error
