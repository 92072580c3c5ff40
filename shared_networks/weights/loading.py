"""Build the network that a config asks for, or the one that its weights belong to."""

import copy
import inspect
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.networks import nets
from monai.networks.utils import copy_model_state
from torch import nn

from ..datasets.tasks import Task
from ..errors import InputError, require_choice
from ..networks import getnet, shift_transunet
from ..networks.ensemble import Ensemble
from ..networks.imagenet import load_imagenet, supports_imagenet
from ..networks.memory_format import convert_to_channels_last
from ..networks.metadata_buffer import METADATA_KEY, register_metadata_hook
from ..runtime.device import resolve_device
from ..schemas.model_metadata import NetworkConfig
from .files import Weights

logger = logging.getLogger("segbundle")

PRESETS = {"ShiftTransUNet": shift_transunet.PRESETS, "GETNet": getnet.PRESETS}
MONAI_ARCHITECTURES = ("UNet", "AttentionUnet", "VNet", "UNETR", "SwinUNETR", "SegResNet", "DynUNet", "BasicUNet")
ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "ShiftTransUNet": shift_transunet.ShiftTransUNet,
    "GETNet": getnet.GETNet,
    **{name: getattr(nets, name) for name in MONAI_ARCHITECTURES},
}
CLASSIFIER_KEY_PATTERN = r"^(output\.)?head\."


def _construct_network(architecture: str, arguments: dict[str, Any]) -> nn.Module:
    """The network, with the `NetworkConfig` that rebuilds it as its attribute `network_config`."""
    require_choice("network_def::architecture", architecture, ARCHITECTURES)
    parameters = inspect.signature(ARCHITECTURES[architecture]).parameters
    for name, value in arguments.items():
        require_choice(f"An argument of {architecture}", name, parameters)
        if isinstance(parameters[name].default, bool) and value not in (True, False):
            raise InputError(f"network_def::{name} is {value!r}, but must be true or false.")
    try:
        network: Any = ARCHITECTURES[architecture](**arguments)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{architecture} cannot be built: {str(error).rstrip('.')}. Its arguments were {arguments}."
        ) from error
    if architecture in MONAI_ARCHITECTURES:
        register_metadata_hook(network)
    network.network_config = NetworkConfig(architecture, json.loads(json.dumps(arguments)))
    return network


def _load_strictly(network: nn.Module, weights: Weights, assign: bool = False) -> nn.Module:
    try:
        network.load_state_dict(weights.state, assign=assign)
    except RuntimeError as error:
        causes = " ".join(line.strip()[:200] for line in str(error).splitlines()[1:4])
        raise InputError(
            f"{weights.path} does not fit the network. {causes} Weights bring their own architecture."
        ) from error
    return network


def _load_for_another_task(network: nn.Module, weights: Weights) -> nn.Module:
    """Copy the tensors whose shapes match, except the classifier's."""
    initial_state = network.state_dict()
    matching_state = {
        key: tensor
        for key, tensor in weights.state.items()
        if key in initial_state and tensor.shape == initial_state[key].shape
    }
    *_, unchanged_keys = copy_model_state(network, matching_state, exclude_vars=CLASSIFIER_KEY_PATTERN)
    logger.info("Fine-tuning from %s. These are newly initialized: %s.", weights.path, ", ".join(unchanged_keys))
    return network


def _build_from_weights(weights: Weights, task: Task, overrides: dict[str, Any]) -> nn.Module:
    config = weights.metadata.network
    if config is None:
        raise InputError(f"{weights.path} was trained with a network_def of your own. Pass the same overlay here.")
    arguments = config.arguments | overrides
    if not weights.matches_task(task):
        return _load_for_another_task(_construct_network(config.architecture, arguments), weights)
    with torch.device("meta" if config.architecture in PRESETS else "cpu"):  # ours have no tensor outside the file
        network = _construct_network(config.architecture, arguments)
    return _load_strictly(network, weights, assign=True)


def build_network(
    architecture: str,
    task: Task,
    preset: str = "paper",
    weights: Sequence[Weights] = (),
    recipe_arguments: dict[str, dict[str, Any]] | None = None,
    seed: int = 0,
    slice_count: int = 1,
    **overrides: Any,
) -> nn.Module:
    """The network of `weights`, an `Ensemble` of several, or without any a preset with seeded random weights.

    Args:
        architecture: A key of `ARCHITECTURES`.
        recipe_arguments: By architecture, the constructor arguments that the recipe sets.
        slice_count: The number of slices that a 2D network takes as channels.
        overrides: Further constructor arguments.
    """
    channels = {"in_channels": len(task.channels) * slice_count, "out_channels": task.output_count}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if weights:
            if preset != weights[0].metadata.preset:
                raise InputError(
                    f"preset is {preset!r}, but {weights[0].path} holds the {weights[0].metadata.preset!r} one. "
                    "Leave preset out."
                )
            members = [_build_from_weights(member, task, channels | overrides) for member in weights]
            return members[0] if len(members) == 1 else Ensemble(members)
        arguments = dict(channels)
        if architecture in PRESETS:
            require_choice("preset", preset, PRESETS[architecture])
            arguments |= PRESETS[architecture][preset]
        arguments |= (recipe_arguments or {}).get(architecture, {})
        return _construct_network(architecture, arguments | overrides)


def _load_custom_network(network: nn.Module, weights: Sequence[Weights]) -> nn.Module:
    """Load weights into a `network_def` of the user's own, or into a copy of it for each member of an ensemble."""
    members = [network, *(copy.deepcopy(network) for _ in weights[1:])]
    for member, member_weights in zip(members, weights, strict=True):
        member.register_buffer(METADATA_KEY, member_weights.state[METADATA_KEY])
        _load_strictly(member, member_weights)
    return network if len(members) == 1 else Ensemble(members)


def initialize_network(
    network: nn.Module, weights: Sequence[Weights], device: Any, pretrained: bool | str | Path = False
) -> nn.Module:
    """Load the initial weights that `network` lacks, and move it to `device`.

    Args:
        pretrained: True or a file to load the ImageNet backbone, or "auto" to load it if the network can take it.
    """
    if weights:
        if pretrained not in (False, "auto"):
            raise InputError("Both ckpt_path and pretrained are set. Training starts from one of them.")
        if not hasattr(network, "network_config") and not isinstance(network, Ensemble):
            network = _load_custom_network(network, weights)
    elif pretrained is True or (pretrained == "auto" and supports_imagenet(network)):
        load_imagenet(network)
    elif pretrained and pretrained != "auto":
        load_imagenet(network, Path(pretrained))
    return convert_to_channels_last(network.to(resolve_device(device)))
