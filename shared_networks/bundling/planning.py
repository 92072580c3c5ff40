"""Derive the task and the recipes of a new bundle from its dataset."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..datasets.cases import Case
from ..datasets.dataset_json import DatasetJson
from ..datasets.loading import compute_fingerprint, read_aligned_label, read_image
from ..datasets.splits import raise_if_errors
from ..datasets.tasks import Task
from ..datasets.validation import inspect_cases
from ..errors import InputError
from ..images.geometry import compute_standard_orientation, reorient_scan
from ..metrics.overlap import find_bounding_box

LATERALITY_PATTERN = re.compile(r"(?<![a-z])(left|right|l|r)(?![a-z])|^(left|right)|(left|right)$", re.IGNORECASE)
MAX_LABEL_VALUE = 254
MAX_SAMPLED_CASES = 100
MAX_SAMPLED_VOXELS = 10_000  # per case
PATCH_SIZE_MULTIPLE = 16
# In voxels, by the network's number of spatial dimensions.
MAX_MEDIAN_EXTENT = {2: 224, 3: 192}  # the spacing is increased until the median foreground fits
MIN_PATCH_SIZE = {2: 32, 3: 16}
MAX_PAPER_PATCH_SIZE = {2: 224, 3: 128}
MAX_TUNED_PATCH_SIZE = {2: 112, 3: 48}


@dataclass
class DatasetStatistics:
    """One entry per sampled case, with axes in the task's standard orientation (slice axis first).

    Attributes:
        spacings: Voxel sizes in mm, each of shape (3,).
        extents: Sizes of the foreground's bounding box in mm, each of shape (3,).
        intensities: Samples of the first channel's intensities at labeled voxels.
    """

    spacings: list[np.ndarray] = field(default_factory=list)
    extents: list[np.ndarray] = field(default_factory=list)
    intensities: list[np.ndarray] = field(default_factory=list)


def _add_regions(task: Task, dataset: DatasetJson) -> Task:
    class_by_value = {value: index for index, value in enumerate(dataset.label_values, 1)}
    class_order = dataset.regions_class_order
    if len(class_order) != len(dataset.structures) or not set(class_order) <= class_by_value.keys():
        raise InputError(
            f"{dataset.path} has overlapping regions, so it needs a regions_class_order with a label value for each."
        )
    regions = {name: [class_by_value[value] for value in values] for name, values in dataset.structures.items()}
    return replace(task, regions=regions, region_classes=[class_by_value[value] for value in class_order])


def build_task(dataset: DatasetJson) -> Task:
    """Return the task that a dataset.json describes."""
    label_values = dataset.label_values
    if max(label_values) > MAX_LABEL_VALUE:
        raise InputError(
            f"{dataset.path} has the label value {max(label_values)}. Masks are uint8, so use values up to "
            f"{MAX_LABEL_VALUE}."
        )
    name_by_value = {values[0]: name for name, values in dataset.structures.items() if len(values) == 1}
    class_names = [name_by_value.get(value, f"label {value}") for value in label_values]
    task = Task("custom", dataset.channels, class_names, {"dataset": label_values})
    if any(len(values) > 1 for values in dataset.structures.values()):
        task = _add_regions(task, dataset)
    is_ct = [channel.casefold() for channel in dataset.channels] == ["ct"]
    has_laterality = any(LATERALITY_PATTERN.search(name) for name in dataset.structures)
    return replace(task, is_ct=is_ct, plane="axial" if is_ct else "acquired", has_laterality=has_laterality)


def compute_dataset_statistics(cases: list[Case], task: Task) -> DatasetStatistics:
    """Read up to `MAX_SAMPLED_CASES` evenly spaced cases, raising one `InputError` that lists all invalid ones."""
    statistics = DatasetStatistics()

    def record_case(case: Case) -> str:
        scan = read_image(case, task)
        label = read_aligned_label(scan, case, task)
        reoriented = reorient_scan(scan, compute_standard_orientation(scan.geometry, task.plane))
        first_channel = reoriented.voxels[..., 0]
        bounding_box = find_bounding_box(first_channel > first_channel.min())
        intensities = scan.voxels[..., 0][label[..., 0] > 0]
        statistics.spacings.append(reoriented.geometry.spacing)
        statistics.extents.append(reoriented.geometry.spacing * [axis.stop - axis.start for axis in bounding_box])
        statistics.intensities.append(intensities[:: 1 + len(intensities) // MAX_SAMPLED_VOXELS].astype(float))
        return compute_fingerprint(scan)

    discovery_errors = [case["problem"] for case in cases if "problem" in case]
    _, read_errors = inspect_cases(cases[:: math.ceil(len(cases) / MAX_SAMPLED_CASES)], record_case)
    raise_if_errors(discovery_errors + read_errors)
    if not any(map(len, statistics.intensities)):
        raise InputError(
            f"{cases[0]['label']} and the other label files contain nothing but background. Check their values."
        )
    return statistics


def _plan_normalization(task: Task, statistics: DatasetStatistics) -> dict[str, Any]:
    if not task.is_ct:
        return {"method": "zscore", "low": 0.5, "high": 99.5}
    low, high = np.percentile(np.concatenate(statistics.intensities), [0.5, 99.5])
    margin = max(0.2 * (high - low), 50)  # Hounsfield units
    return {"method": "window", "low": round(low - margin), "high": round(high + margin), "std": 0.5}


def _plan_patch_size(foreground_shape: np.ndarray, max_size: int) -> list[int]:
    sizes = PATCH_SIZE_MULTIPLE * np.ceil(foreground_shape / PATCH_SIZE_MULTIPLE)
    return np.clip(sizes, MIN_PATCH_SIZE[len(sizes)], max_size).astype(int).tolist()


def plan_recipes(task: Task, spatial_dims: int, statistics: DatasetStatistics) -> dict[str, Any]:
    """Return the `recipes` section of recipe.yaml, with spacing, normalization and patch sizes fitted to the data."""
    network_axes = slice(3 - spatial_dims, None)
    spacing = np.median(statistics.spacings, axis=0)
    extent = np.median(statistics.extents, axis=0)[network_axes]
    spacing[network_axes] = np.maximum(spacing[network_axes], extent.max() / MAX_MEDIAN_EXTENT[spatial_dims])
    foreground_shape = extent / spacing[network_axes]
    preprocessing = {"spacing": spacing.round(3).tolist(), "intensity": _plan_normalization(task, statistics)}

    paper = {
        "base": f"paper_{spatial_dims}d",
        **preprocessing,
        "patch_size": _plan_patch_size(foreground_shape, MAX_PAPER_PATCH_SIZE[spatial_dims]),
    }
    if spatial_dims == 2:
        paper |= {
            "slice_size": None,
            "batch_size": 12,
            "weight_decay": 1e-4,
            "warp": {"dihedral": 0.0 if task.has_laterality else 0.5},
        }
    mirror_axes = [] if task.has_laterality or task.is_ct else list(range(spatial_dims))
    tuned = {
        "base": f"tuned_{spatial_dims}d",
        **preprocessing,
        "patch_size": _plan_patch_size(foreground_shape, MAX_TUNED_PATCH_SIZE[spatial_dims]),
        "warp": {"mirror": mirror_axes},
    }
    return {"paper": paper, "tuned": tuned}
