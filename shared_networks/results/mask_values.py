"""Interpret the label values of masks that another tool wrote."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..datasets.case_type import Case
from ..datasets.dataset_json import read_dataset_json
from ..datasets.label_mappings import format_label_values
from ..datasets.label_names import find_class_index, has_segment_names
from ..datasets.label_schemes import describe_matches, find_better_columns, list_class_values
from ..datasets.loading import UnknownLabelValueError, map_segments_to_classes, map_values_to_classes, read_label
from ..datasets.tasks import Task
from ..errors import InputError
from ..images.geometry import Scan, align_to_reference, split_into_slabs
from ..images.nifti import read_result_tag
from ..images.reader import get_image_stem, get_image_suffix, read_scan
from ..images.segments import Segment
from ..schemas.task import MAX_LABEL_VALUE

VALUE_COUNT = MAX_LABEL_VALUE + 1


class UndeclaredMaskValueError(InputError):
    """A mask that declares no label scheme holds a value outside the assumed ones."""


class Prediction(NamedTuple):
    """The class indices of a mask and, unless it declares its values, the class that each was assumed to denote."""

    classes: Scan
    assumed_values: Mapping[int, int] | None = None


def list_structure_files(directory: Path, task: Task) -> list[Path]:
    """Return the images in a directory that are named for a structure of the task, as TotalSegmentator writes them."""
    paths = [path for path in sorted(directory.iterdir()) if get_image_suffix(path.name)]
    return [path for path in paths if find_class_index(get_image_stem(path.name), task)]


def _read_structure_files(directory: Path, task: Task) -> Scan:
    """Read one binary mask per structure as the layers of a segmentation."""
    layers: list[Scan] = []
    segments = []
    for layer_index, path in enumerate(list_structure_files(directory, task)):
        mask = read_scan(path, "label", task.is_ct)
        is_foreground = mask.voxels != 0
        if mask.voxels.shape[3] > 1 or (mask.voxels[is_foreground] != mask.voxels.max()).any():
            raise InputError(f"{path} is named for one structure, but is not a binary mask. Save it with 0 and 1.")
        layers.append(replace(mask, voxels=is_foreground.view(np.uint8)))
        segments.append(Segment(get_image_stem(path.name), 1, layer_index))
    voxels = np.concatenate([align_to_reference(layer, layers[0]).T for layer in layers]).T
    return Scan(str(directory), voxels, layers[0].geometry, segments=tuple(segments))


def read_prediction(path: Path, case: Case, task: Task, label_scheme: str | None) -> Prediction:
    """Read a mask, or a directory with one binary mask per structure, as class indices.

    Its values are those of the first that exists: `label_scheme`, its segment names, the scheme in its header, and a
    dataset.json beside it, as nnU-Net writes. Otherwise the values of its label are tried, and then the default scheme.
    """
    if path.is_dir():
        return Prediction(map_segments_to_classes(_read_structure_files(path, task), task))
    mask = read_scan(path, "label", task.is_ct)
    if not label_scheme and has_segment_names(mask):
        return Prediction(map_segments_to_classes(mask, task))
    if label_scheme := label_scheme or read_result_tag(path):
        return Prediction(map_values_to_classes(mask, task.get_value_to_class(label_scheme)))
    if (dataset_json_path := path.with_name("dataset.json")).is_file():
        return Prediction(map_values_to_classes(mask, read_dataset_json(dataset_json_path).get_value_to_class(task)))
    errors = []
    for value_to_class in (case["values"], task.get_value_to_class(task.default_scheme)):
        try:
            return Prediction(map_values_to_classes(mask, value_to_class), value_to_class)
        except UnknownLabelValueError as error:
            errors.append(error.with_traceback(None))
    raise UndeclaredMaskValueError(
        f"{path} contains the label value {errors[0].value:g}, but the dataset's values are "
        f"{errors[0].expected_values}. Set --label_values to its label scheme ({', '.join(task.label_schemes)}) or to "
        "a mapping from structure names to values."
    )


def count_value_overlaps(path: Path, case: Case, task: Task) -> np.ndarray:
    """Return the voxel counts of a label and a mask, with shape (label classes, mask values)."""
    label = read_label(case, task)
    mask = read_scan(path, "label", task.is_ct)
    if label.segments:  # 3D Slicer may have cropped it
        label = replace(label, voxels=align_to_reference(label, mask), geometry=mask.geometry)
    counts = np.zeros((len(task.classes) + 1) * VALUE_COUNT, np.int64)
    mask_slabs = split_into_slabs(align_to_reference(mask, label)[..., 0])
    for label_slab, mask_slab in zip(split_into_slabs(label.voxels[..., 0]), mask_slabs, strict=True):
        is_foreground = (label_slab != 0) | (mask_slab != 0)
        values = np.rint(mask_slab[is_foreground].astype(np.float32)).clip(0, MAX_LABEL_VALUE).astype(np.intp)
        counts += np.bincount(label_slab[is_foreground].astype(np.intp) * VALUE_COUNT + values, minlength=len(counts))
    return counts.reshape(-1, VALUE_COUNT)


def describe_better_values(task: Task, overlaps: Sequence[np.ndarray], value_to_class: Mapping[int, int]) -> str | None:
    """Return an error message if masks fit other values far better than `value_to_class`, by their `overlaps`."""
    assumed_values = list_class_values(task, value_to_class)
    matches = find_better_columns(overlaps, dict(enumerate(assumed_values, 1)))
    if not matches:
        return None
    assumed_text = format_label_values(task, assumed_values)
    return (
        f"The masks' values do not fit {assumed_text}, which is assumed. By their overlap with the labels, "
        f"{describe_matches(task, matches, assumed_values)}. If the labels' values are the unusual ones, name them in "
        f"a dataset.json. To score the masks as they are, set --label_values {assumed_text}."
    )
