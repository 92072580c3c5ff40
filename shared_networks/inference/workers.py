"""Worker threads: their number, their intra-op threads and their CUDA streams."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

from ..runtime.device import resolve_device
from ..runtime.threads import get_cpu_count

MAX_DEFAULT_WORKER_COUNT = 12  # more would only contend for the GIL

_thread_state = threading.local()


def compute_default_worker_count(device: Any) -> int:
    """Return the number of this process's cores that the network leaves idle."""
    core_count = get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if resolve_device(device).type == "cpu":
        idle_count = max(0, core_count - torch.get_num_threads())
    else:
        idle_count = max(1, core_count)  # the thread that launches the network mostly waits
    return min(idle_count, MAX_DEFAULT_WORKER_COUNT)


def _disable_intra_op_threads() -> None:
    torch.get_num_threads()  # a thread's first call sets its count from the process default, so it must come first
    torch.set_num_threads(1)


@contextmanager
def open_worker_pool(worker_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a thread pool whose torch operations use one core each. The caller's thread keeps its intra-op threads."""
    thread_count = torch.get_num_threads()
    pool = ThreadPoolExecutor(worker_count, "segbundle", _disable_intra_op_threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)  # the workers also changed the default of future threads


@contextmanager
def use_thread_stream(device: torch.device) -> Iterator[None]:
    """Run the block on this thread's CUDA stream, so that its synchronizations do not wait for the network.

    The stream is synchronized on exit. Tensors therefore pass between streams without `record_stream`, provided that
    the caller keeps the block's inputs alive until then.
    """
    if device.type != "cuda":
        yield
        return
    streams = vars(_thread_state)  # reused, because the caching allocator keeps a pool for each stream
    if str(device) not in streams:
        streams[str(device)] = torch.cuda.Stream(device, priority=-1)
    stream = streams[str(device)]
    with torch.cuda.device(device), torch.cuda.stream(stream):
        try:
            yield
        finally:
            stream.synchronize()


def record_event(device: torch.device) -> torch.cuda.Event | None:
    """Return an event that completes with the work queued on the current stream, or None if `device` is not CUDA."""
    if device.type != "cuda":
        return None
    event = torch.cuda.Event(blocking=True)  # a waiting thread sleeps instead of spinning
    event.record(torch.cuda.current_stream(device))
    return event
