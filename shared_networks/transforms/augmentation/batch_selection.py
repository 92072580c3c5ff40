"""The samples of a training batch that an augmentation applies to, and their random numbers.

A batch holds "image" (B, C, *spatial), "label" (B, 1, *spatial) and "rng", one NumPy generator per sample. All
randomness comes from those generators, so a sample's augmentation does not depend on its batch, worker or process.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...runtime.device import copy_to_device

Batch = dict[str, Any]


class BatchSelection:
    """The samples that an augmentation applies to, so that it runs as one batched operation.

    Args:
        batch: The whole batch.
        selected: Boolean mask of length B.
    """

    def __init__(self, batch: Batch, selected: Sequence[bool]) -> None:
        self.device: torch.device = batch["image"].device
        self.indices = [index for index, is_selected in enumerate(selected) if is_selected]
        self.rngs: list[np.random.Generator] = [batch["rng"][index] for index in self.indices]

    @classmethod
    def from_probability(cls, batch: Batch, probability: float) -> "BatchSelection":
        return cls(batch, [probability > 0 and rng.random() < probability for rng in batch["rng"]])

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def rows(self) -> Tensor:
        """`indices` on the device."""
        return self.to_tensor(self.indices, np.int64)

    def to_tensor(self, values: Any, dtype: type = np.float32) -> Tensor:
        return copy_to_device(np.array(values, dtype), self.device)

    def sample_uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        """Shape: (samples, *shape)."""
        return np.array([rng.uniform(low, high, shape) for rng in self.rngs])

    def sample_smooth_field(self, channels: int, knot_count: int, max_std: float, size: Sequence[int]) -> Tensor:
        """Interpolate normal values at `knot_count` points per axis. Shape: (samples, channels, *size).

        Each sample has its own standard deviation, uniform up to `max_std`.
        """
        shape = (channels, *[knot_count] * len(size))
        knots = self.to_tensor([max_std * rng.random() * rng.standard_normal(shape) for rng in self.rngs])
        return F.interpolate(knots, list(size), mode="bicubic" if len(size) == 2 else "trilinear", align_corners=True)
