"""The process group of a `torchrun` job."""

import os
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from ..errors import InputError
from .device import resolve_device


def get_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def all_gather_object(value: Any) -> list[Any]:
    """Every process's value, by rank. No process returns before all have called."""
    values = [value] * get_world_size()
    if get_world_size() > 1:
        distributed.all_gather_object(values, value)
    return values


def init_distributed(enabled: bool, device: Any) -> None:
    device = resolve_device(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if enabled and not distributed.is_initialized():
        if "RANK" not in os.environ:
            raise InputError("This run is set to use several processes. Start it with torchrun.")
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(hours=6))  # ranks may finish their cases far apart


def destroy_distributed(enabled: bool) -> None:
    if enabled and distributed.is_initialized():
        distributed.destroy_process_group()


def barrier() -> None:
    """Wait for all processes, without involving a GPU."""
    all_gather_object(None)
