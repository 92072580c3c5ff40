"""The C allocator's settings."""

import ctypes
import platform

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MMAP_THRESHOLDS = (256 << 20, 32 << 20)  # glibc before 2.35 rejects the first
TRIM_THRESHOLD = 1 << 30


def configure_malloc() -> None:
    """Make glibc reuse a network's large temporaries, whose page faults would cost as much as the arithmetic.

    This affects the whole process, so only our own commands call it.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    # Setting the trim threshold alone would freeze the mmap threshold at its low initial value.
    if any(libc.mallopt(M_MMAP_THRESHOLD, threshold) for threshold in MMAP_THRESHOLDS):
        libc.mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD)
