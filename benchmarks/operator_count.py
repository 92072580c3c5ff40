"""Count the operators that a training pass dispatches. On a GPU, each is about one kernel launch."""

from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from shared_networks.networks import getnet, shift_transunet


class _OperatorCounter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not operator.is_view:
            self.counts[operator.overloadpacket.__name__] += 1
        return operator(*args, **(kwargs or {}))


def count_operators(function: Callable[[], Any]) -> tuple[Counter[str], int]:
    """The operators that are not views, by name, and the number of attention calls.

    The meta device has no fused attention, so each call also counts as the operators of its plain formula.
    """
    attention = patch.object(F, "scaled_dot_product_attention", wraps=F.scaled_dot_product_attention)
    with attention as calls, _OperatorCounter() as counter:
        function()
    return counter.counts, calls.call_count


def main() -> None:
    print("| Network | Batch | Operators, not views | Attention calls |\n|---|---|---:|---:|")
    for network_class, presets, preset, shape in (
        (getnet.GETNet, getnet.PRESETS, "paper", (1, 4, 128, 128, 128)),
        (getnet.GETNet, getnet.PRESETS, "small", (8, 4, 48, 48, 48)),
        (shift_transunet.ShiftTransUNet, shift_transunet.PRESETS, "paper", (24, 1, 224, 224)),
        (shift_transunet.ShiftTransUNet, shift_transunet.PRESETS, "small", (8, 1, 160, 160)),
    ):
        with torch.device("meta"):
            network = network_class(**presets[preset])
            image = torch.empty(shape)
        counts, attention_count = count_operators(lambda network=network, image=image: network(image).sum().backward())
        print(f"| `{preset}` {network_class.__name__} | {shape} | {counts.total():,} | {attention_count} |")


if __name__ == "__main__":
    main()
