"""Read and validate the image and label of one case."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from ..errors import InputError
from ..images.channels import read_channels
from ..images.geometry import (
    Scan,
    align_to_reference,
    compute_standard_orientation,
    format_shape,
    reorient_scan,
    split_into_slabs,
)
from ..images.reader import is_array_file, read_scan
from .cases import Case
from .label_names import has_segment_names, match_segments
from .tasks import Task

OPTION_SOURCE = "label_values"  # the "values_source" of a case that takes precedence over segment names
INVALID_CLASS = 255
SAMPLE_STRIDE = 7  # a comparison reads every voxel only if a sample with this stride cannot decide it
FINGERPRINT_VOXEL_COUNT = 2**18


class UnknownLabelValueError(InputError):
    """A label file holds a value that its label scheme does not define.

    Attributes:
        path: The name of the label, usually its path.
        value: The first undefined value.
        expected_values: The values of the label scheme, in ascending order.
    """

    def __init__(self, path: str, value: int, expected_values: list[int]) -> None:
        super().__init__(path, value, expected_values)
        self.path = path
        self.value = value
        self.expected_values = expected_values

    def __str__(self) -> str:
        return (
            f"{self.path} holds the label value {self.value:g}, but its values should be {self.expected_values}. "
            "Correct it, or declare the values in a dataset.json or with --label_values."
        )


def get_image_sources(case: Case) -> list[Any]:
    """Return the case's "image" entry as a list."""
    return list(case["image"]) if isinstance(case["image"], list | tuple) else [case["image"]]


def _validate_hounsfield_units(name: str, volume: np.ndarray) -> None:
    minimum = volume.min()
    maximum = volume.max()
    sample = volume[::3, ::3, :: max(1, volume.shape[2] // 64)]
    dense_count = np.count_nonzero(sample > 200)
    # Without the rescale intercept of -1024, soft tissue lies near 1000 and much of the body looks like bone.
    shifted_tissue_count = np.count_nonzero((sample > 900) & (sample < 1200))
    has_offset = shifted_tissue_count > 0.25 * dense_count and dense_count > 0.1 * np.count_nonzero(sample > minimum)
    if minimum > -30 or maximum < 30 or has_offset:
        raise InputError(
            f"{name} does not look like CT in Hounsfield units (air -1000, water 0): its values run from "
            f"{minimum:g} to {maximum:g}. Undo any windowing, scaling or offset."
        )


def _sample_volume(volume: np.ndarray) -> np.ndarray:
    return volume[::SAMPLE_STRIDE, ::SAMPLE_STRIDE, ::SAMPLE_STRIDE]


def _is_constant(volume: np.ndarray) -> bool:
    sample = _sample_volume(volume)
    return sample.min() == sample.max() and volume.min() == volume.max()


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    return np.array_equal(_sample_volume(first), _sample_volume(second)) and np.array_equal(first, second)


def _validate_volumes(scan: Scan, source_names: Sequence[str], task: Task) -> None:
    """Check the number of volumes, and that none is constant or a duplicate channel."""
    volumes = np.moveaxis(scan.voxels, 3, 0)  # (volumes, x, y, z)
    if len(volumes) != len(task.channels) and not task.has_time_axis:
        raise InputError(
            f"{scan.name} has {len(volumes)} channel(s), with the shape {format_shape(scan.voxels.shape)}, but "
            f"this bundle takes {len(task.channels)}: {', '.join(task.channels)}. Give one file per channel, named "
            "for it, or one file with them all."
        )
    is_4d_file = len(source_names) < len(volumes)
    volume_names = [scan.name] * len(volumes) if is_4d_file else source_names
    for index, volume in enumerate(volumes):
        if _is_constant(volume):
            location = f" in volume {index + 1}" if is_4d_file else ""
            raise InputError(
                f"{volume_names[index]} is blank{location}: every voxel is {volume.flat[0]:g}. Export it again."
            )
    for first, second in combinations(range(len(task.channels)), 2):
        if _are_equal(volumes[first], volumes[second]):
            raise InputError(
                f"{volume_names[first]} gives {task.channels[first]} the same voxels as {task.channels[second]}. "
                "One of them is a copy."
            )


def read_image(case: Case, task: Task) -> Scan:
    """Read and validate a case's image. Thread-safe.

    Returns:
        A scan with voxels (x, y, z, volumes): the channels in the task's order, or the time frames.
    """
    if "problem" in case:
        raise InputError(case["problem"])
    sources = get_image_sources(case)
    if len(sources) > 1 and not is_array_file(sources[0]):
        scan, source_names = read_channels(sources, task.is_ct, case.get("series"))
    else:
        scan = read_scan(sources if is_array_file(sources[0]) else sources[0], "image", task.is_ct, case.get("series"))
        source_names = [scan.name]
        order = case.get("order")
        if order and max(order) < scan.voxels.shape[3] and order != list(range(scan.voxels.shape[3])):
            scan = replace(scan, voxels=scan.voxels.T[order].T)
    _validate_volumes(scan, source_names, task)
    if task.is_ct:
        _validate_hounsfield_units(scan.name, scan.voxels[..., 0])
    return scan


def _round_label_values(values: np.ndarray, label: Scan) -> np.ndarray:
    """Round to integers in float64. Raise InputError if a value is further off than the file's quantization allows."""
    rounded = np.rint(values.astype(np.float64))
    deviations = np.abs(values - rounded)
    tolerance = min(max(1e-3, 0.51 * label.quantization_step), 0.1)
    if deviations.max() > tolerance:
        raise InputError(
            f"{label.name} holds {values[deviations.argmax()]:g}, which is not an integer. Save labels, not "
            "probabilities, and resample them with nearest-neighbor interpolation."
        )
    return rounded


def map_values_to_classes(label: Scan, value_to_class: Mapping[int, int]) -> Scan:
    """Convert the values of a label to uint8 class indices. Only the non-zero voxels of one slab are ever widened.

    Raises:
        UnknownLabelValueError: The label holds a value that is not a key of `value_to_class`.
    """
    # The last entry is for out-of-range values.
    lookup_table = np.full(max(value_to_class) + 2, INVALID_CLASS, np.uint8)
    lookup_table[list(value_to_class)] = list(value_to_class.values())
    classes = np.zeros(label.voxels.shape, np.uint8, order="F")
    for label_slab, class_slab in zip(split_into_slabs(label.voxels), split_into_slabs(classes), strict=True):
        foreground_mask = label_slab != 0
        values = label_slab[foreground_mask]
        if not values.size:
            continue
        values = _round_label_values(values, label) if values.dtype.kind == "f" else values.astype(np.intp)
        foreground_classes = lookup_table[np.clip(values, -1, len(lookup_table) - 1).astype(np.intp, copy=False)]
        if foreground_classes.max() == INVALID_CLASS:
            raise UnknownLabelValueError(label.name, int(values[foreground_classes.argmax()]), sorted(value_to_class))
        class_slab[foreground_mask] = foreground_classes
    return replace(label, voxels=classes)


def map_segments_to_classes(label: Scan, task: Task) -> Scan:
    """Convert a label to class indices by its segment names. Where layers overlap, the smaller structure is kept."""
    segment_classes = match_segments(label, task)
    layer_count = max(segment.layer for segment in segment_classes) + 1
    value_to_class_by_layer = [{0: 0} for _ in range(layer_count)]
    for segment, class_index in segment_classes.items():
        value_to_class_by_layer[segment.layer][segment.value] = class_index
    if layer_count == 1:
        return map_values_to_classes(label, value_to_class_by_layer[0])

    masks = []
    for layer, value_to_class in enumerate(value_to_class_by_layer):
        layer_classes = map_values_to_classes(replace(label, voxels=label.voxels[..., [layer]]), value_to_class).voxels
        masks += [(layer_classes == index, index) for index in set(value_to_class.values()) - {0}]
    classes = np.zeros((*label.geometry.shape, 1), np.uint8, order="F")
    for mask, class_index in sorted(masks, key=lambda pair: -np.count_nonzero(pair[0])):
        classes[mask] = class_index
    return replace(label, voxels=classes)


def get_value_to_class(case: Case, task: Task) -> dict[int, int]:
    """Return the class index of each value in a case's label, unless the file names its values."""
    return case.get("values") or task.get_value_to_class(task.default_scheme)


def read_label_values(case: Case, task: Task) -> Scan:
    """Read a case's label with the values of its file."""
    if "problem" in case:
        raise InputError(case["problem"])
    image_sources = get_image_sources(case)
    is_stored_with_image = is_array_file(case["label"]) and str(case["label"]) in map(str, image_sources)
    return read_scan(image_sources if is_stored_with_image else case["label"], "label", task.is_ct)


def read_label(case: Case, task: Task) -> Scan:
    """Read a case's class indices on the grid of the label file, by segment names if the file has them."""
    label = read_label_values(case, task)
    if has_segment_names(label) and case.get("values_source") != OPTION_SOURCE:
        return map_segments_to_classes(label, task)
    return map_values_to_classes(label, get_value_to_class(case, task))


def read_aligned_label(scan: Scan, case: Case, task: Task) -> np.ndarray:
    """Read a case's class indices in the axis order of `scan`, with shape (x, y, z, 1)."""
    label = read_label(case, task)
    if label.voxels.shape[3] > 1 or scan.voxels.shape[3] > len(task.channels):
        raise InputError(
            f"{scan.name} and its label {label.name} must be one frame each. Save each labelled frame separately."
        )
    return align_to_reference(label, scan)


def compute_fingerprint(scan: Scan) -> str:
    """Hash an image independently of its axis order and data type. Checkpoints store the result."""
    voxels = reorient_scan(scan, compute_standard_orientation(scan.geometry, "axial")).voxels
    stride = max(1, round((voxels.size / FINGERPRINT_VOXEL_COUNT) ** (1 / 3)))
    sample = np.ascontiguousarray(voxels[::stride, ::stride, ::stride], np.float32)
    return hashlib.sha256(repr(voxels.shape).encode() + sample.tobytes()).hexdigest()[:16]


def format_orientation_error(name: str, reason: str) -> str:
    """Return the message for a CT whose header has no orientation, with the `reason` that none was found for it."""
    return (
        f"{name} is a CT without an orientation in its header, and {reason}. Its left and right could be exchanged. "
        "Export it again from DICOM, or write its orientation into the header (in NIfTI, the sform or qform)."
    )


def require_ct_orientation(scan: Scan, task: Task) -> None:
    """Raise an InputError if `scan` is a CT whose header has no orientation."""
    if task.is_ct and scan.geometry.is_orientation_assumed:
        reason = "only `segment`, `evaluate` and `Segmenter` can find it from the anatomy"
        raise InputError(format_orientation_error(scan.name, reason))
