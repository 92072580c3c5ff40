"""Repeat work on the host when it fails on a GPU."""

import logging
from collections.abc import Callable
from typing import TypeVar

import torch

from ..errors import find_user_error_message

logger = logging.getLogger("segbundle")

HOST = torch.device("cpu")
OUT_OF_MEMORY_MESSAGES = ("out of memory", "_ALLOC_FAILED", "ALLOCATION_FAILED")  # of CUDA or MPS, cuBLAS and cuDNN

Result = TypeVar("Result")


def get_root_cause(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether a failed allocation on a GPU caused `error`."""
    cause = get_root_cause(error)
    if isinstance(cause, torch.OutOfMemoryError):
        return True
    return isinstance(cause, RuntimeError) and any(message in str(cause) for message in OUT_OF_MEMORY_MESSAGES)


def get_processing_device(network_device: torch.device) -> torch.device:
    """Return the device for volumes and transforms. MPS lacks some of their operators, so only CUDA is used."""
    return network_device if network_device.type == "cuda" else HOST


def run_with_host_fallback(function: Callable[[torch.device], Result], device: torch.device, name: str) -> Result:
    """Return `function(device)`, or `function(HOST)` if that fails for any reason but invalid input.

    This covers a lack of GPU memory, and a user's transform that supports only host tensors.

    Args:
        name: What to call the work in the warning.
    """
    if device != HOST:
        try:
            return function(device)
        except Exception as error:
            if find_user_error_message(error):
                raise
            logger.warning(
                "%s failed on %s and is repeated on the CPU: %.120s", name, device, repr(get_root_cause(error))
            )
    return function(HOST)  # outside the handler, whose traceback keeps the GPU's tensors alive
