"""Run `segbundle segment` under a stack sampler and torch's profiler.

Usage: python -m benchmarks.segment_profile BUNDLE SCANS OUTPUT_DIRECTORY [OPTIONS] --device DEVICE
"""

import runpy
import sys
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

import torch

from .processes import PROFILE_HEADING
from .step_timer import create_profiler, print_kernel_table

SAMPLE_INTERVAL_SECONDS = 0.01


def sample_stacks(mask_directory: Path, counts: Counter[str]) -> None:
    """From the first mask on, count each thread's innermost line in the package and the function that it is in."""
    while not any(mask_directory.glob("*.nii.gz")):
        time.sleep(0.05)
    while True:
        for thread_id, innermost_frame in sys._current_frames().items():
            thread = "main" if thread_id == threading.main_thread().ident else "worker"
            for frame, line_number in traceback.walk_stack(innermost_frame):
                _, is_in_package, path = frame.f_code.co_filename.rpartition("shared_networks/")
                if is_in_package:
                    counts[f"{thread} {path}:{line_number} in {innermost_frame.f_code.co_qualname}"] += 1
                    break
        time.sleep(SAMPLE_INTERVAL_SECONDS)


def main(*arguments: str) -> None:
    device = torch.device(arguments[-1])
    counts: Counter[str] = Counter()
    threading.Thread(target=sample_stacks, args=(Path(arguments[2]), counts), daemon=True).start()
    sys.argv = ["segbundle", "segment", *arguments]
    with create_profiler(device) as profiler:
        runpy.run_module("shared_networks", run_name="__main__")
    print(f"{PROFILE_HEADING}: stack samples, then kernels")
    for location, count in counts.copy().most_common(60):
        print(f"{count:6d} {location}")
    print_kernel_table(profiler, device)


if __name__ == "__main__":
    main(*sys.argv[1:])
