"""The settings of glibc's allocator."""

import ctypes
import platform

import pytest
from helpers import BUNDLES

from shared_networks import Segmenter
from shared_networks.runtime.allocator import configure_malloc

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MEGABYTE = 1 << 20


class FakeLibc:
    """Records the settings that `mallopt` accepts."""

    def __init__(self):
        self.max_mmap_threshold = 1024 * MEGABYTE
        self.settings = {}

    def mallopt(self, parameter, value):
        if parameter == M_MMAP_THRESHOLD and value > self.max_mmap_threshold:
            return 0
        self.settings[parameter] = value
        return 1


@pytest.fixture
def libc(monkeypatch):
    fake_libc = FakeLibc()
    load_library = ctypes.CDLL
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.28"))
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, *args, **kwargs: load_library(name, *args, **kwargs) if name else fake_libc
    )
    return fake_libc


@pytest.mark.parametrize(("max_megabytes", "expected_megabytes"), [(1024, 256), (32, 32)])
def test_largest_accepted_mmap_threshold_is_set(libc, max_megabytes, expected_megabytes):
    libc.max_mmap_threshold = max_megabytes * MEGABYTE
    configure_malloc()
    assert libc.settings == {M_MMAP_THRESHOLD: expected_megabytes * MEGABYTE, M_TRIM_THRESHOLD: 1024 * MEGABYTE}


def test_trim_threshold_is_not_set_without_an_mmap_threshold(libc):
    libc.max_mmap_threshold = 0
    configure_malloc()
    assert libc.settings == {}


def test_other_c_libraries_are_not_configured(libc, monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("musl", "1.2"))
    configure_malloc()
    assert libc.settings == {}


def test_segmenter_does_not_configure_the_allocator(data, libc):
    Segmenter(BUNDLES["acdc"])(data("acdc") / "patient901" / "patient901_frame01.nii.gz")
    assert libc.settings == {}
