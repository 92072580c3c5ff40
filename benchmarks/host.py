"""Time `segbundle segment` on BraTS with the network replaced by a replay of its logits."""

import os
import pickle
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import fire
import numpy as np

from . import BUNDLES
from .processes import report_event

if TYPE_CHECKING:
    from torch import Tensor, nn


class LogitsReplay:
    """Stores the logits of each distinct input while `is_recording`, and afterwards only returns copies of them."""

    def __init__(self, forward: Callable[["nn.Module", "Tensor"], "Tensor"]) -> None:
        self.forward = forward
        self.logits: dict[tuple[tuple[int, ...], bytes], Tensor] = {}
        self.is_recording = True
        self.cpu_seconds = 0.0

    def __call__(self, network: "nn.Module", image: "Tensor") -> "Tensor":
        start_time = time.thread_time()
        key = (tuple(image.shape), image[..., ::16, ::16, ::16].float().numpy().tobytes())
        if key not in self.logits:
            if not self.is_recording:
                raise RuntimeError(f"No logits were recorded for an input of shape {key[0]}.")
            self.logits[key] = self.forward(network, image)
        logits = self.logits[key].clone()  # the caller may change them in place
        self.cpu_seconds += time.thread_time() - start_time
        return logits


def _segment_scans(scans: str, num_workers: int, replay: LogitsReplay) -> np.ndarray:
    """Return the command's case count, CPU seconds, wall seconds and CPU seconds of `replay`."""

    def read_clocks() -> np.ndarray:
        return np.array([sum(os.times()[:4]), time.perf_counter(), replay.cpu_seconds])

    with tempfile.TemporaryDirectory() as masks:
        options = ["--device", "cpu", "--num_workers", str(num_workers)]
        sys.argv = ["segbundle", "segment", BUNDLES["brats"], scans, masks, *options]
        start_times = read_clocks()
        runpy.run_module("shared_networks", run_name="__main__")
        seconds = read_clocks() - start_times
        return np.array([len(list(Path(masks).glob("*.nii.gz"))), *seconds])


def main(short_batch: str, long_batch: str, logits_path: str, core_count: int) -> None:
    """Report the seconds that each further case adds to the command, the report included.

    Args:
        short_batch: A directory of scans that has every distinct scan of `long_batch`.
        long_batch: A directory of more scans.
        logits_path: A file that keeps the recorded logits between calls.
        core_count: The number of cores to pin the process to.
    """
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < core_count:
        sys.exit(f"core_count is {core_count}, but only {len(cores)} cores are available. Omit the row `host`.")
    os.sched_setaffinity(0, cores[:core_count])
    from shared_networks import GETNet  # after pinning, because torch sizes its thread pool on import

    replay = LogitsReplay(GETNet.forward)
    GETNet.forward = lambda network, image: replay(network, image)
    num_workers = core_count  # the default with a GPU
    if Path(logits_path).exists():
        replay.logits = pickle.loads(Path(logits_path).read_bytes())
    _segment_scans(short_batch, num_workers, replay)
    if not replay.logits:
        sys.exit("The command did not call GETNet.forward, so the network cannot be replaced.")
    Path(logits_path).write_bytes(pickle.dumps(replay.logits))
    replay.is_recording = False
    short_totals = _segment_scans(short_batch, num_workers, replay)
    difference = _segment_scans(long_batch, num_workers, replay) - short_totals
    cpu_seconds, wall_seconds, replay_seconds = difference[1:] / difference[0]
    report_event("timed", cpu_seconds=cpu_seconds, wall_seconds=wall_seconds, replay_seconds=replay_seconds)


if __name__ == "__main__":
    fire.Fire(main)
