"""Match the segment names in a label file to the classes of a task."""

import re
from collections.abc import Sequence

from ..errors import InputError
from ..images.geometry import Scan
from ..images.segments import Segment
from ..schemas.task import Task
from .names import normalize_name

GENERATED_NAME = re.compile(r"((segment(ation)?|label|class|l)[\W_]*)?[\d_ ]*", re.IGNORECASE)  # such as Segment_1


def find_class_index(name: str, task: Task) -> int:
    """Return the class with this name or part, the class written for the region with this name, or else 0."""
    key = normalize_name(name)
    for class_index, class_name in enumerate(task.classes, 1):
        if key in map(normalize_name, [class_name, *task.class_parts.get(class_name, [])]):
            return class_index
    for region, class_index in zip(task.regions, task.region_classes, strict=False):
        if key == normalize_name(region):
            return class_index
    return 0


def has_segment_names(label: Scan) -> bool:
    """Return whether a file names its values, other than by the names that an editor generates."""
    return not all(GENERATED_NAME.fullmatch(segment.name) for segment in label.segments)


def _follows_label_scheme(classes: dict[Segment, int], task: Task) -> bool:
    """Return whether one label scheme gives every segment its class, and so confirms which are other structures."""
    return any(classes.values()) and any(
        all(value_to_class.get(segment.value) == class_index for segment, class_index in classes.items())
        for value_to_class in map(task.get_value_to_class, task.label_schemes)
    )


def _validate_unambiguous(label_name: str, segments: Sequence[Segment], classes: dict[Segment, int]) -> None:
    segment_by_key: dict[object, Segment] = {}
    for segment in segments:
        keys: list[object] = [(segment.layer, segment.value)]
        if classes[segment]:
            keys.append(normalize_name(segment.name))
        for key in keys:
            other = segment_by_key.setdefault(key, segment)
            if other != segment:
                raise InputError(
                    f"{label_name} is ambiguous: its segments '{other.name}' (value {other.value}) and "
                    f"'{segment.name}' (value {segment.value}) share a structure or a value. Rename or remove one."
                )


def match_segments(label: Scan, task: Task) -> dict[Segment, int]:
    """Return the class index of each segment of a label file. Other structures are background.

    Raises:
        InputError: A name is ambiguous, or is unknown while a class has no segment, which it might denote.
    """
    classes = {segment: find_class_index(segment.name, task) for segment in label.segments}
    _validate_unambiguous(label.name, label.segments, classes)
    unknown_names = [segment.name for segment, class_index in classes.items() if not class_index]
    missing_classes = [name for index, name in enumerate(task.classes, 1) if index not in classes.values()]
    has_generated_name = any(GENERATED_NAME.fullmatch(name) for name in unknown_names)
    if unknown_names and missing_classes and (has_generated_name or not _follows_label_scheme(classes, task)):
        raise InputError(
            f"{label.name} has segments with unknown names, {unknown_names[:8]}, and none for {missing_classes}. "
            "Rename the segments, or state the values with --label_values."
        )
    return classes
