"""Weights files: a bare state dict, with its `ModelMetadata` as one more tensor."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ..datasets.tasks import Task
from ..errors import InputError
from ..networks.metadata_buffer import METADATA_KEY, decode_metadata, encode_metadata
from ..schemas.model_metadata import ModelMetadata
from ..schemas.parameter_names import migrate_state_dict
from ..schemas.training_images import read_training_fingerprints
from ..storage.atomic import write_bytes
from .tensor_files import load_tensors, serialize_tensors


@dataclass(frozen=True)
class Weights:
    """The contents of a weights file, in the present format and in float32. `state` includes the metadata tensor."""

    path: Path
    state: dict[str, Tensor]
    metadata: ModelMetadata

    def matches_task(self, task: Task) -> bool:
        return self.metadata.task == task.get_identity()


def serialize_weights(state: Mapping[str, Tensor], metadata: ModelMetadata, half: bool = False) -> bytes:
    """With `half`, matrices and kernels are stored in float16. Statistics and biases, which may be large, are not."""
    stored = {}
    for key, tensor in state.items():
        is_halved = half and tensor.is_floating_point() and tensor.dim() > 1
        stored[key] = tensor.detach().to("cpu", torch.float16 if is_halved else tensor.dtype).contiguous()
    return serialize_tensors(stored | {METADATA_KEY: encode_metadata(metadata)})


def save_weights(path: Path, state: Mapping[str, Tensor], metadata: ModelMetadata) -> None:
    write_bytes(path, serialize_weights(state, metadata))


def read_weights(path: str | Path) -> Weights:
    """Read a weights file of any format version, or the model.pt in a directory."""
    path = Path(path)
    if path.is_dir():
        path /= "model.pt"
    state = load_tensors(path)
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise InputError(f"{path} is not a bare state dict. Use a run's model.pt or model_last.pt.")
    if METADATA_KEY not in state:
        first_keys = ", ".join(map(str, list(state)[:3]))
        raise InputError(
            f"{path} has no '{METADATA_KEY}' among its keys ({first_keys}, ...), so its network and preprocessing "
            "are unknown. Use a run's model.pt."
        )
    metadata = decode_metadata(state[METADATA_KEY], path)
    if not metadata.training_image_fingerprints:
        metadata = replace(metadata, training_image_fingerprints=read_training_fingerprints(path))
    if metadata.network and metadata.network.architecture in ("GETNet", "ShiftTransUNet"):
        state = migrate_state_dict(state)
    for key, tensor in state.items():
        if tensor.is_floating_point():
            state[key] = tensor.float()
            if not state[key].sum().isfinite():
                raise InputError(f"{path} has non-finite values in {key}. Use other weights.")
    return Weights(path, state | {METADATA_KEY: encode_metadata(metadata)}, metadata)
