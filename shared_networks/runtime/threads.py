"""Run work ahead in threads. Decompression, hashing, NumPy and torch all release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def get_cpu_count() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def prefetch_map(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """Like `map`, in order, with at most `workers` results computed before they are requested."""
    if workers < 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@dataclass
class Job:
    """Work in a thread pool, and the memory that it holds."""

    future: Future
    byte_count: int


@dataclass
class Pipeline:
    """Three overlapping stages: `load` and `finish` run in a thread pool, and `compute` in the consumer's thread.

    Attributes:
        estimate_bytes: The memory that an input will need, before it is loaded.
        measure_bytes: The memory that a result of `compute` holds. It replaces a lower estimate.
        max_bytes: No input is loaded that would take the total above this, unless the pipeline is empty.
        max_queue_length: The most items that wait before `compute`, and the most after it.
    """

    load: Callable[[Any], Any]
    compute: Callable[[Any], Any]
    finish: Callable[[Any], Any]
    estimate_bytes: Callable[[Any], int]
    measure_bytes: Callable[[Any], int]
    max_bytes: float
    max_queue_length: int

    def run(self, inputs: Iterable[Any], pool: Executor) -> Generator[Any, None, None]:
        """Yield the result of each input, in order."""
        remaining = ((source, self.estimate_bytes(source)) for source in inputs)
        upcoming = next(remaining, None)
        loading: deque[Job] = deque()
        finishing: deque[Job] = deque()
        while upcoming or loading or finishing:
            used_bytes = sum(job.byte_count for job in (*loading, *finishing))
            has_capacity = len(loading) <= self.max_queue_length  # one of them is about to be computed
            is_empty = not (loading or finishing)
            if upcoming and (is_empty or (has_capacity and used_bytes + upcoming[1] <= self.max_bytes)):
                loading.append(Job(pool.submit(self.load, upcoming[0]), upcoming[1]))
                upcoming = next(remaining, None)
            elif finishing and (
                not loading
                or finishing[0].future.done()
                or len(finishing) > self.max_queue_length
                or used_bytes > self.max_bytes
            ):
                yield finishing.popleft().future.result()
            else:
                finishing.append(self._compute_job(loading.popleft(), pool))

    def _compute_job(self, job: Job, pool: Executor) -> Job:
        result = self.compute(job.future.result())
        byte_count = max(job.byte_count, self.measure_bytes(result))
        return Job(pool.submit(self.finish, result), byte_count)
