"""Facts of anatomy, looked up by the names of a task's structures and channels so that custom tasks share them."""

from collections.abc import Sequence

import numpy as np

from ..datasets.names import normalize_name
from ..datasets.tasks import Task

# Many low-grade gliomas do not enhance and have no separate core, and the gallbladder is often removed.
OPTIONAL_STRUCTURES = ("enhancing tumour", "tumour core", "gallbladder")
SUPERIOR_ORGANS = ("liver", "spleen", "stomach")
INFERIOR_ORGANS = ("left kidney", "right kidney", "pancreas", "gallbladder")
BRAIN_SEQUENCES = ("t1", "t1ce", "t2", "flair")


def _find_indices(names: Sequence[str], available_names: Sequence[str]) -> list[int]:
    """Return the index in `available_names` of each of `names` that it contains."""
    keys = [normalize_name(name) for name in available_names]
    return [keys.index(key) for key in map(normalize_name, names) if key in keys]


def find_optional_structures(task: Task) -> list[int]:
    """Return the indices of the structures whose absence is ordinary."""
    return _find_indices(OPTIONAL_STRUCTURES, list(task.structures))


def find_brain_channels(task: Task) -> list[int]:
    """Return the indices of T1, T1ce, T2 and FLAIR, or [] unless the task has all four."""
    indices = _find_indices(BRAIN_SEQUENCES, task.channels)
    return indices if len(indices) == len(BRAIN_SEQUENCES) else []


def compute_spleen_share(volumes: np.ndarray, task: Task) -> float:
    """Return the spleen's fraction of the volume of spleen and liver, or 0 unless the task has both.

    It is high in a mirrored scan, where a network takes much of the liver for the spleen.
    """
    indices = _find_indices(("spleen", "liver"), list(task.structures))
    if len(indices) < 2:
        return 0.0
    return float(volumes[indices[0]] / (volumes[indices].sum() + 1e-6))


def compute_superior_margin(classes: np.ndarray, task: Task) -> float | None:
    """Return by how many slices `SUPERIOR_ORGANS` follow `INFERIOR_ORGANS`, or None if either group is absent.

    Args:
        classes: Class indices of shape (slices, rows, columns).
    """
    centers = []
    for organs in (SUPERIOR_ORGANS, INFERIOR_ORGANS):
        areas = np.isin(classes, np.add(_find_indices(organs, task.classes), 1)).sum((1, 2))
        if not areas.any():
            return None
        centers.append(np.average(np.arange(len(classes)), weights=areas))
    return float(centers[0] - centers[1])
