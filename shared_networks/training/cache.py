"""Preprocess each case once, onto disk. Entries are named by content, so none goes stale and runs can share them."""

import inspect
import json
import pickle
import secrets
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import monai
import numpy as np
from monai.transforms import Compose, RandomizableTrait
from monai.utils import convert_to_tensor

from ..datasets.cases import Case, as_case
from ..datasets.loading import get_image_sources
from ..datasets.tasks import Task
from ..errors import InputError, find_user_error_message
from ..images.geometry import compute_voxel_ml
from ..schemas.cache_entry import CacheEntry
from ..storage.atomic import open_atomic, write_bytes
from ..storage.documents import write_json
from ..storage.hashing import hash_files
from ..transforms.confidence import compute_intensity_features
from ..transforms.preprocessing import get_affine

LOCATIONS_PER_CLASS = 1024  # voxel locations stored per class, for foreground sampling
PACKAGE_DIRECTORY = Path(__file__).parents[1]


def _hash_transforms(transforms: list[Any]) -> str:
    """Return a hash of the transforms' settings and source code."""
    packages = ("schemas", "images", "datasets", "transforms", "training")
    source_files = [path for package in packages for path in sorted((PACKAGE_DIRECTORY / package).rglob("*.py"))]
    try:
        transform_files = [inspect.getfile(getattr(item, "func", None) or type(item)) for item in transforms]
        return hash_files([*source_files, *transform_files], pickle.dumps(transforms).hex(), monai.__version__)
    except (pickle.PicklingError, AttributeError, TypeError, InputError):
        return secrets.token_hex()  # a transform such as a lambda, whose changes cannot be detected


def _list_case_files(case: Case) -> list[Path]:
    """The case's files, followed by the voxel files of any .mhd or .nhdr headers."""
    paths = [Path(path) for path in (*get_image_sources(case), case["label"])]
    for header in [path for path in paths if path.suffix.lower() in (".mhd", ".nhdr")]:
        paths += [path for path in sorted(header.parent.iterdir()) if path.name.startswith(f"{header.stem}.")]
    return paths


def _sample_class_locations(label: np.ndarray, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Random voxels of each class that is present, of shape (classes, locations, 3), and each class's voxel count."""
    foreground_indices = np.flatnonzero(label)
    classes = label.ravel()[foreground_indices]
    voxel_counts = np.bincount(classes, minlength=class_count)
    sampled_indices = [
        np.random.default_rng(0).choice(foreground_indices[classes == index], LOCATIONS_PER_CLASS)
        for index in np.flatnonzero(voxel_counts)
    ]
    flat_indices = np.array(sampled_indices, np.int64).reshape(-1, LOCATIONS_PER_CLASS)
    return np.stack(np.unravel_index(flat_indices, label.shape[1:]), -1).astype(np.int32), voxel_counts


class CaseCache:
    """Runs `preprocessing` up to its first random transform, and keeps the results on disk.

    Unlike MONAI's `PersistentDataset`, its keys cover the files' content and the code, and a patch can be read from an
    entry without loading the volume.

    Args:
        memory_gb: How much of the arrays stays in memory. Reopening them for every sample would stall a GPU.

    Attributes:
        random_transforms: The rest of `preprocessing`.
    """

    def __init__(self, preprocessing: Compose, task: Task, directory: str | Path, memory_gb: float = 0.0) -> None:
        transforms = list(preprocessing.flatten().transforms)
        deterministic = list(takewhile(lambda transform: not isinstance(transform, RandomizableTrait), transforms))
        self.deterministic_transforms = Compose(deterministic)
        self.random_transforms = transforms[len(deterministic) :]
        self.task = task
        self.directory = Path(directory)
        self._transform_hash = _hash_transforms(deterministic)
        self._entries: dict[str, CacheEntry] = {}
        self._loaded_arrays: dict[tuple[str, str], np.ndarray] = {}
        self._free_bytes = memory_gb * 1e9

    def _get_array_path(self, key: str, name: str) -> Path:
        return self.directory / f"{key}.{name}.npy"

    def _preprocess_case(self, case: Case) -> dict[str, Any]:
        try:
            return self.deterministic_transforms(dict(case))
        except RuntimeError as error:
            fallback_message = f"{get_image_sources(case)[0]} failed in `preprocessing`: {error.__cause__!r}"
            raise InputError(find_user_error_message(error) or fallback_message) from error

    def _write_entry(self, case: Case, key: str) -> CacheEntry:
        item = self._preprocess_case(case)
        image = convert_to_tensor(item["image"], track_meta=False)
        label = convert_to_tensor(item["label"], track_meta=False).numpy().astype(np.uint8, copy=False)
        class_locations, voxel_counts = _sample_class_locations(label, len(self.task.classes) + 1)
        affine = get_affine(item["image"])
        if not (self.directory / ".segbundle-cache").exists():
            write_bytes(self.directory / ".segbundle-cache", b"")
        file_sizes = {}
        for name, array in {"image": image.half().numpy(), "label": label, "class_locations": class_locations}.items():
            with open_atomic(self._get_array_path(key, name)) as file:
                np.save(file, array)
                file_sizes[name] = file.tell()
        voxel_ml = compute_voxel_ml(affine)
        entry = CacheEntry(
            key=key,
            file_sizes=file_sizes,
            shape=list(image.shape[1:]),
            affine=affine.tolist(),
            fingerprint=item["fingerprint"],
            volumes_ml=[float(voxel_counts[members].sum() * voxel_ml) for members in self.task.structures.values()],
            intensity_features=compute_intensity_features(image),
        )
        write_json(self.directory / f"{key}.json", asdict(entry))  # last, because it marks the entry as complete
        return entry

    def _read_entry(self, key: str) -> CacheEntry | None:
        """Return None for an entry that is missing or damaged."""
        try:
            entry = CacheEntry(**json.loads((self.directory / f"{key}.json").read_bytes()))
            file_sizes = {name: self._get_array_path(key, name).stat().st_size for name in entry.file_sizes}
        except (OSError, ValueError, TypeError):
            return None
        return entry if file_sizes == entry.file_sizes else None

    def get_entry(self, item: Any) -> CacheEntry:
        """Return a case's entry, and create it if it is missing."""
        case = as_case(item, self.task)
        if "problem" in case or "label" not in case:
            raise InputError(case.get("problem", f"{get_image_sources(case)[0]} has no label."))
        if repr(case) not in self._entries:
            reader_options = [case.get(option) for option in ("values", "order", "series")]
            key = hash_files(_list_case_files(case), self._transform_hash, reader_options)
            entry = self._read_entry(key) or self._write_entry(case, key)
            self._entries[repr(case)] = replace(entry, case=case["case"], patient=case["patient"])
        return self._entries[repr(case)]

    def get_fingerprint(self, case: Case) -> str:
        return self.get_entry(case).fingerprint

    def get_array(self, entry: CacheEntry, name: str) -> np.ndarray:
        """Return one of an entry's arrays. Beyond `memory_gb` it is memory-mapped instead of read."""
        if (entry.key, name) not in self._loaded_arrays:
            path = self._get_array_path(entry.key, name)
            if entry.file_sizes[name] > self._free_bytes:
                return np.load(path, mmap_mode="r")
            self._free_bytes -= entry.file_sizes[name]
            self._loaded_arrays[entry.key, name] = np.load(path)
        return self._loaded_arrays[entry.key, name]
