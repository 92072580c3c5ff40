import os
from functools import cache
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import BUNDLES, FAST_OPTIONS, run_bundle
from hypothesis import HealthCheck, settings

from shared_networks import Segmenter
from shared_networks.datasets.phantoms import write_phantoms
from shared_networks.datasets.tasks import TASKS
from shared_networks.runtime.allocator import configure_malloc

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
configure_malloc()  # as the commands do; it makes training faster

CONVERGENCE_OPTIONS = {
    "synapse": {"epochs": 22, "patch_size": [64, 64], "batch_size": 8},
    "acdc": {"epochs": 12, "patch_size": [48, 48], "batch_size": 8},
    "brats": {"epochs": 3, "patch_size": [32, 32, 32], "patches_per_case": 16, "batch_size": 4},
}


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Returns the directory `name`, after exactly one of all test processes has called `populate` with its path."""
    base = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base = base.parent

    def get_directory(name, populate):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                populate(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return get_directory


@pytest.fixture(scope="session")
def data(once):
    """Returns the directory of a task's ten phantom patients. Tests must not modify it."""
    return lambda task: once(f"data-{task}", lambda directory: write_phantoms(TASKS[task], directory))


@pytest.fixture(scope="session")
def trained(once, data):
    """Returns the model.pt of a narrow network trained on a task's phantoms."""

    def get_weights_path(task):
        def train_network(directory):
            run_bundle("train", task, data(task), directory, **FAST_OPTIONS[task] | CONVERGENCE_OPTIONS[task])

        return once(f"run-{task}", train_network) / "model.pt"

    return get_weights_path


@pytest.fixture(scope="session")
def segmenter(trained):
    """Returns the fp32 `Segmenter` of a task's `trained` weights."""
    return cache(lambda task: Segmenter(BUNDLES[task], ckpt_path=trained(task), precision="fp32"))


@pytest.fixture(scope="session")
def real():
    """The directory of real scans."""
    if not os.environ.get("SEGBUNDLE_DATA"):
        pytest.skip("SEGBUNDLE_DATA does not name a directory of real scans")
    return Path(os.environ["SEGBUNDLE_DATA"]).absolute()


@pytest.fixture(autouse=True)
def _isolate_user_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "user-cache"))


@pytest.fixture(scope="session")
def example(real):
    """Returns the path of a real test case of a task."""
    cases = {
        "acdc": "acdc/training/patient002/patient002_frame01.nii.gz",
        "synapse": "btcv/RawData/Training/img/img0021.nii.gz",
        "brats": "brats/BraTS2021_Training_Data/BraTS2021_01148",
    }
    return lambda task: real / cases[task]
