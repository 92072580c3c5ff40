"""Hooks that let a plain, strict `load_state_dict` take the weights files of every release.

The weights' metadata is JSON text, stored as one more uint8 tensor of their state dict.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..schemas.model_metadata import ModelMetadata, parse_model_metadata
from ..schemas.parameter_names import migrate_parameter_name

METADATA_KEY = "card"


def encode_metadata(metadata: ModelMetadata) -> Tensor:
    encoded = bytearray(json.dumps(metadata.to_dict(), sort_keys=True).encode())
    return torch.frombuffer(encoded, dtype=torch.uint8).clone()


def decode_metadata(tensor: Tensor, source: str | Path = "The state dict") -> ModelMetadata:
    """The metadata of any format version. `source` names the tensor's origin in error messages."""
    try:
        return parse_model_metadata(source, json.loads(tensor.to("cpu", torch.uint8).numpy().tobytes()))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{source} has a damaged '{METADATA_KEY}'. Use a run's model.pt, unchanged.") from error


def _register_metadata_buffer(module: nn.Module, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    if prefix + METADATA_KEY in state:
        module.register_buffer(METADATA_KEY, state[prefix + METADATA_KEY].to(torch.uint8, copy=True))


def register_metadata_hook(network: nn.Module) -> None:
    """Make `network` keep the metadata of a state dict that it loads, as a buffer."""
    network.register_load_state_dict_pre_hook(_register_metadata_buffer)


def _migrate_names(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        state[prefix + migrate_parameter_name(key.removeprefix(prefix))] = state.pop(key)


def register_migration_hook(network: nn.Module) -> None:
    """Make GETNet or ShiftTransUNet load a state dict with the layer names of an earlier release."""
    network.register_load_state_dict_pre_hook(_migrate_names)
