"""Training and validation samples from the cache. Sample number n depends on the seed and on n alone."""

import copy
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from monai.data import Dataset, MetaTensor
from monai.transforms import Compose
from monai.utils import convert_to_tensor
from torch import Tensor

from ..datasets.cases import as_case
from ..datasets.splits import raise_if_errors
from ..datasets.validation import inspect_cases
from ..errors import InputError
from ..schemas.cache_entry import CacheEntry
from ..schemas.recipe import Recipe
from ..transforms.context import compute_neighbor_offset, get_neighbor_indices
from .cache import CaseCache

SINGLE_SLICE_PROB = 0.05  # of a slice that stands in for its own neighbors, as in a scan of one slice


class CachedVolumes(Dataset):
    """Whole preprocessed volumes with their labels."""

    def __init__(self, data: Sequence[Any], cache: CaseCache) -> None:
        super().__init__(data)
        self.cache = cache
        if data:
            _, errors = inspect_cases([as_case(item, cache.task) for item in data], cache.get_fingerprint)
            raise_if_errors(errors)
        self.entries = [cache.get_entry(item) for item in data]

    def __getitem__(self, index: Any) -> dict[str, Any]:
        entry = self.entries[index]
        image = torch.from_numpy(self.cache.get_array(entry, "image").astype(np.float32))
        meta = {"affine": torch.tensor(entry.affine, dtype=torch.float64), "filename_or_obj": entry.case}
        return {"image": MetaTensor(image, meta=meta), "label": np.array(self.cache.get_array(entry, "label"))}


@lru_cache(maxsize=4)
def _get_epoch_permutation(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(length)


def _crop_with_padding(volume: np.ndarray, start: Sequence[int], size: Sequence[int]) -> np.ndarray:
    """The box at `start` in the last axes of `volume`, with zeros where it extends beyond the volume."""
    source: list[Any] = [Ellipsis]
    target: list[Any] = [Ellipsis]
    for first, length, volume_length in zip(start, size, volume.shape[-len(size) :], strict=True):
        low = min(max(first, 0), volume_length)
        high = max(min(first + length, volume_length), low)
        source.append(slice(low, high))
        target.append(slice(low - first, high - first))
    patch = np.zeros((*volume.shape[: -len(size)], *size), volume.dtype)
    patch[tuple(target)] = volume[tuple(source)]
    return patch


class PatchDataset(CachedVolumes):
    """Slices or patches of the cases in `data`. An epoch visits every slice, or every volume `patches_per_case` times.

    Indices beyond the length belong to later epochs, each with its own permutation.

    Args:
        patch_size: Two numbers for slices, three for volumes.
        margin: Extra voxels on every side, which the augmentation warps in and then crops.
        foreground: The fraction of samples that are moved onto a random voxel of a random class.
        max_out_of_bounds_fraction: How far a random patch may extend beyond the volume, as a fraction of its size.
        context: The mean offset, in slices, of the two neighbors that a slice is stacked with; 0 for none.
        spacing: The voxel size that `context` is counted in.
    """

    def __init__(
        self,
        data: Sequence[Any],
        cache: CaseCache,
        patch_size: Sequence[int],
        seed: int,
        margin: int = Recipe.margin,
        foreground: float = Recipe.foreground,
        max_out_of_bounds_fraction: float = Recipe.max_out_of_bounds_fraction,
        patches_per_case: int = Recipe.patches_per_case,
        context: int = Recipe.context,
        spacing: Sequence[float] | None = None,
    ) -> None:
        if not data:
            raise InputError("There are no training cases. Set dataset_dir to a directory of labelled scans.")
        super().__init__(data, cache)
        if not any(any(entry.volumes_ml) for entry in self.entries):
            raise InputError("The training labels hold nothing but background. Check their values.")
        self.is_2d = len(patch_size) == 2
        self.size = np.array([1, *patch_size] if self.is_2d else patch_size)
        self.margin = np.array([0 if self.is_2d else margin, margin, margin])
        self.foreground = foreground
        self.max_out_of_bounds = (max_out_of_bounds_fraction * self.size).astype(int)
        self.seed = seed
        self.context = context
        self.neighbor_offsets = [compute_neighbor_offset(context, spacing, entry.affine) for entry in self.entries]
        sample_counts = [entry.shape[0] if self.is_2d else patches_per_case for entry in self.entries]
        self.first_sample_indices = np.cumsum([0, *sample_counts])

    def __len__(self) -> int:
        return int(self.first_sample_indices[-1])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def _sample_start(self, entry: CacheEntry, slice_index: int, rng: np.random.Generator) -> np.ndarray:
        """The first voxel of a patch, without its margin."""
        if rng.random() < self.foreground:
            class_locations = self.cache.get_array(entry, "class_locations")  # (classes present, locations, 3)
            if len(class_locations):
                center = class_locations[rng.integers(len(class_locations)), rng.integers(class_locations.shape[1])]
                return center - self.size // 2 + rng.integers(-(self.size // 4), self.size // 4 + 1)
        slack = np.subtract(entry.shape, self.size)
        lowest = np.minimum(0, slack) - self.max_out_of_bounds
        highest = np.maximum(0, slack) + self.max_out_of_bounds
        start = rng.integers(lowest, highest + 1)
        if self.is_2d:
            start[0] = slice_index
        return start

    def _sample_neighbor_offset(self, case_index: int, rng: np.random.Generator) -> int:
        """It varies as slice gaps do. A stack that was acquired at an angle may run in either direction."""
        offset = 0
        if rng.random() >= SINGLE_SLICE_PROB:
            offset = round(self.neighbor_offsets[case_index] * rng.uniform(0.4, 1.6))
        if self.cache.task.plane == "acquired":
            offset *= int(rng.choice([-1, 1]))
        return offset

    def _apply_random_transforms(self, sample: dict[str, Tensor], rng: np.random.Generator) -> dict[str, Tensor]:
        transform = Compose(copy.deepcopy(self.cache.random_transforms)).set_random_state(int(rng.integers(2**31)))
        transformed = transform({"image": sample["image"].float(), "label": sample["label"]})
        return {key: convert_to_tensor(transformed[key], track_meta=False) for key in sample}

    def __getitem__(self, index: Any) -> dict[str, Any]:
        epoch, index_in_epoch = divmod(index, len(self))
        sample_index = _get_epoch_permutation(self.seed, epoch, len(self))[index_in_epoch]
        case_index = int(self.first_sample_indices.searchsorted(sample_index, side="right")) - 1
        entry = self.entries[case_index]
        rng = np.random.default_rng([self.seed, 1, index])
        start = self._sample_start(entry, sample_index - self.first_sample_indices[case_index], rng)
        start = (start - self.margin).tolist()
        size = (self.size + 2 * self.margin).tolist()

        image_volume = self.cache.get_array(entry, "image")
        label = _crop_with_padding(self.cache.get_array(entry, "label"), start, size)
        if self.is_2d:
            slice_indices = start[:1]
            if self.context:
                offset = self._sample_neighbor_offset(case_index, rng)
                slice_indices = get_neighbor_indices(start[0], offset, entry.shape[0]).tolist()
            slices = [_crop_with_padding(image_volume[:, index], start[1:], size[1:]) for index in slice_indices]
            image = np.stack(slices, axis=1).reshape(-1, *size[1:])  # the slices of one channel are adjacent
            label = label[:, 0]
        else:
            image = _crop_with_padding(image_volume, start, size)
        sample = {"image": torch.from_numpy(image), "label": torch.from_numpy(label)}
        if self.cache.random_transforms:
            sample = self._apply_random_transforms(sample, rng)
        return {**sample, "rng": rng, "case": entry.case}
