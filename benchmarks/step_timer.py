"""Time and profile a training loop in steady state. Needs only torch, so that nnU-Net's environment can import it."""

import cProfile
import os
import pstats
import statistics
import threading
import time
import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.profiler import ProfilerActivity, profile

from .processes import PROFILE_HEADING, report_event, wait_at_barrier

UTILIZATION_INTERVAL_SECONDS = 0.1


@dataclass
class TimerSettings:
    """
    Attributes:
        warm_up_steps: Steps before the timing, for compilation, autotuning and graph capture.
        settle_seconds: Untimed steps after the barrier, which drain prefetched batches and refresh NVML's average.
        min_seconds: The shortest timed window.
        min_steps: The fewest steps in the timed window.
        profile_steps: Steps for each profiler, after the timing. With 0 there is no profile.
    """

    warm_up_steps: int = 12
    settle_seconds: float = 1.2
    min_seconds: float = 3.0
    min_steps: int = 2
    profile_steps: int = 3


def _synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def _sample_utilization(device: torch.device) -> Iterator[list[int]]:
    """Collect NVML's percentages of time with a running kernel. The list stays empty on a CPU."""
    samples: list[int] = []
    finished = threading.Event()

    def sample() -> None:
        while device.type == "cuda" and not finished.wait(UTILIZATION_INTERVAL_SECONDS):
            samples.append(torch.cuda.utilization(device))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        finished.set()


def _run_steps(min_steps: int, min_seconds: float = 0.0) -> Generator[None, None, int]:
    deadline = time.perf_counter() + min_seconds
    step_count = 0
    while step_count < min_steps or time.perf_counter() < deadline:
        yield
        step_count += 1
    return step_count


def print_kernel_table(profiler: profile, device: torch.device) -> None:
    sort_key = "self_device_time_total" if device.type == "cuda" else "self_cpu_time_total"
    print(profiler.key_averages().table(sort_by=sort_key, row_limit=50, max_name_column_width=100))


def create_profiler(device: torch.device) -> profile:
    activities = [ProfilerActivity.CPU]
    if device.type == "cuda":
        activities.append(ProfilerActivity.CUDA)
    return profile(activities=activities)


def _profile_steps(device: torch.device, step_count: int) -> Iterator[None]:
    with cProfile.Profile() as host_profiler:
        yield from _run_steps(step_count)
    _synchronize(device)
    print(f"{PROFILE_HEADING} of {step_count} steps: host, then kernels")
    pstats.Stats(host_profiler).sort_stats("cumulative").print_stats(40)
    with create_profiler(device) as kernel_profiler:
        yield from _run_steps(step_count)
        _synchronize(device)
    report_event("profiled")
    print_kernel_table(kernel_profiler, device)


def time_steps(device: torch.device, batch_size: int, settings: TimerSettings) -> Iterator[None]:
    """Report the event "timed", print the profiles and end the process. Advance it once after every training step.

    The device is synchronized only at the two ends of the timed window.
    """
    yield from _run_steps(settings.warm_up_steps - 1)
    _synchronize(device)
    memory = {}
    if device.type == "cuda":
        torch.cuda.empty_cache()
        memory = {
            "free_gpu_gb": torch.cuda.mem_get_info(device)[0] / 1e9,
            "peak_gpu_gb": torch.cuda.max_memory_reserved(device) / 1e9,
        }
    wait_at_barrier("warm", **memory)

    if settings.settle_seconds:
        yield from _run_steps(2)  # a checkpoint can be due after a long wait at the barrier
        yield from _run_steps(0, settings.settle_seconds)
    _synchronize(device)
    with _sample_utilization(device) as samples:
        start_time = time.perf_counter()
        step_count = yield from _run_steps(settings.min_steps, settings.min_seconds)
        _synchronize(device)
        seconds = time.perf_counter() - start_time
    wait_at_barrier(
        "timed",
        steps_per_second=step_count / seconds,
        samples_per_second=step_count * batch_size / seconds,
        busy_fraction=statistics.mean(samples) / 100 if samples else None,
        peak_gpu_gb=memory.get("peak_gpu_gb"),
    )

    exit_status = 0
    try:
        if settings.profile_steps:
            yield from _profile_steps(device, settings.profile_steps)
    except Exception:
        traceback.print_exc()
        exit_status = 1
    print(end="", flush=True)
    os._exit(exit_status)  # an orderly end would validate and save
