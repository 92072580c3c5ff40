"""The migration of state dict keys. Weights of formats 1 and 2 and checkpoints of format 1 have earlier layer names."""

import re
from collections.abc import Mapping
from typing import TypeVar

Value = TypeVar("Value")

_RENAMED_LAYERS = {
    "bias_table": "relative_position_bias_table",
    "deepest": "bottleneck",
    "embed": "patch_embed",
    "finest": "final_stage",
    "join": "skip_proj",
    "narrow": "linear2",
    "plain": "unshifted",
    "positions": "pos_embed",
    "project": "proj",
    "reduce": "conv1",
    "restore": "conv3",
    "spatial": "conv2",
    "widen": "linear1",
}
_NORM_BEFORE_MLP = re.compile(r"\b(unshifted|shifted|block|bottleneck\.\d+|mixer\.\d+)\.norm\.")


def migrate_parameter_name(name: str) -> str:
    """The present name of a tensor of GETNet or ShiftTransUNet. A present name is returned unchanged."""
    name = ".".join(_RENAMED_LAYERS.get(part, part) for part in name.split("."))
    return _NORM_BEFORE_MLP.sub(r"\1.mlp_norm.", name)


def migrate_state_dict(state: Mapping[str, Value]) -> dict[str, Value]:
    return {migrate_parameter_name(name): value for name, value in state.items()}
