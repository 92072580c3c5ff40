"""The compute device and its floating-point format."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from ..errors import InputError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_device(name: Any = "auto") -> torch.device:
    """The named device if it exists. "auto" is this process's CUDA GPU, or the CPU if there is none."""
    name = str(name).lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    valid_names = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        valid_names.append("mps")
    if name not in valid_names:
        raise InputError(f"device is {name!r}, but this machine has only: {', '.join(valid_names)}.")
    return torch.device(name)


def is_bf16_supported(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16, without emulation."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def resolve_precision(precision: str, device: Any) -> str:
    """A key of `DTYPES`. "auto" is bf16 where the hardware has it, fp16 on other CUDA GPUs, and otherwise fp32."""
    if precision != "auto":
        return precision
    device = resolve_device(device)
    if is_bf16_supported(device):
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


def resolve_dtype(precision: str, device: Any) -> torch.dtype:
    return DTYPES[resolve_precision(precision, device)]


def configure_cudnn(benchmark: bool) -> AbstractContextManager[None]:
    """A context in which cuDNN computes fp32 as fp32 rather than TF32, and times its algorithms if `benchmark`."""
    cudnn = torch.backends.cudnn
    try:
        _ = cudnn.allow_tf32
    except RuntimeError:  # the caller has set an `fp32_precision`, which `flags` can neither read nor restore
        return nullcontext()
    return cudnn.flags(enabled=cudnn.enabled, benchmark=benchmark, deterministic=cudnn.deterministic, allow_tf32=False)


def copy_to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """`array` as a tensor on `device`. The copy to a GPU goes through pinned memory, so the host does not wait."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
