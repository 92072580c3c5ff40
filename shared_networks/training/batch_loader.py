"""Batches of training samples. Batch number n depends on the seed and on n alone, which makes resuming exact."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import torch

from ..runtime.distributed import get_rank, get_world_size
from ..runtime.threads import prefetch_map


class TrainingBatchLoader:
    """An endless stream of batches, from `start_iteration` on. Each process gets its own `batch_size` samples a step.

    Args:
        dataset: Takes indices beyond its length, as `PatchDataset` does.
        num_workers: Threads that load ahead.
        pin_memory: Whether batches are pinned, for an asynchronous copy to a GPU.
    """

    def __init__(self, dataset: Any, batch_size: int, num_workers: int = 0, pin_memory: bool = False) -> None:
        self.dataset = dataset
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.pin_memory = pin_memory
        self.start_iteration = 0

    def __len__(self) -> int:
        """The number of steps in an epoch."""
        return math.ceil(len(self.dataset) / (self.batch_size * get_world_size()))

    def _load_batch(self, iteration: int) -> dict[str, Any]:
        first_index = (iteration * get_world_size() + get_rank()) * self.batch_size
        samples = [self.dataset[first_index + offset] for offset in range(self.batch_size)]
        batch: dict[str, Any] = {key: [sample[key] for sample in samples] for key in samples[0]}
        for key in ("image", "label"):
            first = batch[key][0]
            stacked = torch.empty((len(samples), *first.shape), dtype=first.dtype, pin_memory=self.pin_memory)
            # NumPy copies in the calling thread; torch would start an OpenMP team in each worker.
            np.stack([tensor.numpy() for tensor in batch[key]], out=stacked.numpy())
            batch[key] = stacked
        return batch

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return prefetch_map(self._load_batch, count(self.start_iteration), self.num_workers)
