"""The definition of a segmentation task, which `segbundle new` stores in a bundle as `task_def`."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, require_choice
from .versions import check_format_version

TASK_FORMAT_VERSION = 2  # version 1, of releases 0.1.0 to 0.3.0, has no "format_version" key
MAX_LABEL_VALUE = 255  # masks are uint8
VALUE_LIST = re.compile(r"(\d+(?:,\d+)*)(?:/(\d+(?:,\d+)*))?")

_VERSION_1_RENAMES = {
    "schemes": "label_schemes",
    "ignored": "background_values",
    "ct": "is_ct",
    "frames": "has_time_axis",
    "sided": "has_laterality",
    "patient": "patient_pattern",
    "patient_name": "patient_id_format",
}


def format_value_list(class_values: Sequence[int], background_values: Sequence[int] = ()) -> str:
    """Format a label scheme that has no name: the classes' values and then any other structures', as in "3,2,1/4"."""
    return "/".join(",".join(map(str, values)) for values in (class_values, background_values) if values)


@dataclass(frozen=True)
class Task:
    """A segmentation problem and the conventions of its dataset.

    Inside the package a label is a class index: 0 for the background, or 1 plus an index into `classes`.

    Attributes:
        name: The name of a built-in dataset or of a custom bundle.
        channels: The names of the input channels, in the network's order.
        classes: The names of the foreground classes.
        label_schemes: Per label scheme, the value of each class in a label file. Masks use the first scheme.
        background_values: Per label scheme, the values of other structures, which count as background.
        regions: Overlapping outputs, each a list of class indices. Without them the outputs are the classes.
        region_classes: The class written for each region. Later regions overwrite earlier ones.
        is_ct: Whether intensities are Hounsfield units.
        plane: The slices that a 2D network takes: "axial" or "acquired".
        has_time_axis: Whether a fourth image axis is time.
        has_laterality: Whether some classes come in left and right.
        contrast_channels: The names of the channels before and after contrast injection, if the task has them.
        patient_pattern: A regular expression whose first group is the patient number in a case id.
        patient_id_format: Formats that number as a patient id.
        visit_pattern: A regular expression for the case id of one of several visits. Its first group is the patient id.
        has_one_case_per_patient: Whether a file named for a patient id identifies a case.
        published_split: The patient numbers of each subset in the literature's split.
        array_label_scheme: The label scheme of .npz and .h5 files.
        label_scheme_by_suffix: Lower-case channel suffixes of file names that imply a label scheme.
        stacked_case_pattern: A regular expression for the ids of cases distributed as one 4D file.
        stacked_channels: The channel order of those files, unless a dataset.json gives it.
        stacked_label_scheme: The label scheme of those cases, unless a dataset.json gives it.
        misnamed_label_prefixes: Prefixes of label files that belong to the only case in their directory.
        class_parts: Per class, the names of structures that belong to it if a dataset.json labels them separately.
        undeclared_label_patterns: Regular expressions for the paths of releases whose label values only a
            dataset.json can tell, each with the explanation and remedy.
    """

    name: str
    channels: list[str]
    classes: list[str]
    label_schemes: dict[str, list[int]]
    background_values: dict[str, list[int]] = field(default_factory=dict)
    regions: dict[str, list[int]] = field(default_factory=dict)
    region_classes: list[int] = field(default_factory=list)
    is_ct: bool = False
    plane: str = "axial"
    has_time_axis: bool = False
    has_laterality: bool = False
    contrast_channels: list[str] = field(default_factory=lambda: ["t1", "t1ce"])
    patient_pattern: str = ""
    patient_id_format: str = ""
    visit_pattern: str = ""
    has_one_case_per_patient: bool = False
    published_split: dict[str, list[int]] = field(default_factory=dict)
    array_label_scheme: str = ""
    label_scheme_by_suffix: dict[str, str] = field(default_factory=dict)
    stacked_case_pattern: str = ""
    stacked_channels: list[str] = field(default_factory=list)
    stacked_label_scheme: str = ""
    misnamed_label_prefixes: list[str] = field(default_factory=list)
    class_parts: dict[str, list[str]] = field(default_factory=dict)
    undeclared_label_patterns: dict[str, str] = field(default_factory=dict)

    @property
    def structures(self) -> dict[str, list[int]]:
        """The structures that are scored and measured, with the class indices of each."""
        return self.regions or {name: [index] for index, name in enumerate(self.classes, 1)}

    @property
    def output_count(self) -> int:
        """The number of output channels of a network."""
        return len(self.regions) or len(self.classes) + 1

    @property
    def default_scheme(self) -> str:
        """The label scheme of masks."""
        return next(iter(self.label_schemes))

    @property
    def contrast_channel_indices(self) -> list[int]:
        """The indices of the channels before and after contrast injection, or [] unless the task has both."""
        if not set(self.contrast_channels) <= set(self.channels):
            return []
        return [self.channels.index(name) for name in self.contrast_channels]

    @property
    def display_channel_index(self) -> int:
        """The index of the channel that overlays show: the one after contrast injection, or else the first."""
        return next((self.channels.index(name) for name in self.contrast_channels[1:] if name in self.channels), 0)

    def has_scheme(self, scheme: str) -> bool:
        """Return whether `scheme` is the name of a label scheme, or a valid result of `format_value_list`."""
        if scheme in self.label_schemes:
            return True
        match = VALUE_LIST.fullmatch(scheme)
        if match is None or len(match[1].split(",")) != len(self.classes):
            return False
        values = [int(value) for value in re.split("[,/]", scheme)]
        return len(set(values)) == len(values) and min(values) > 0 and max(values) <= MAX_LABEL_VALUE

    def _get_scheme_values(self, scheme: str) -> tuple[list[int], list[int]]:
        """Return the value of each class in a label scheme, and the values that count as background."""
        if scheme in self.label_schemes or not self.has_scheme(scheme):
            require_choice("label_values", scheme, self.label_schemes)
            return self.label_schemes[scheme], self.background_values.get(scheme, [])
        values = [int(value) for value in re.split("[,/]", scheme)]
        class_values = values[: len(self.classes)]
        if self.background_values:  # the files of such a task commonly hold many other structures
            return class_values, [value for value in range(MAX_LABEL_VALUE + 1) if value not in class_values]
        return class_values, values[len(self.classes) :]

    def get_value_to_class(self, scheme: str) -> dict[int, int]:
        """Return the class index of every value that a label file of this scheme may hold."""
        class_values, background_values = self._get_scheme_values(scheme)
        background = dict.fromkeys([0, *background_values], 0)
        return background | {value: index for index, value in enumerate(class_values, 1)}

    def get_mask_values(self, scheme: str | None = None) -> np.ndarray:
        """Return the uint8 value that a mask holds for each class index."""
        class_values, _ = self._get_scheme_values(scheme or self.default_scheme)
        return np.array([0, *class_values], np.uint8)

    def match_patient_id(self, case_id: str) -> str | None:
        """Return the patient id of a case that follows the dataset's naming convention, or else None."""
        if self.visit_pattern and (match := re.fullmatch(self.visit_pattern, case_id)):
            return match[1]
        if self.patient_pattern and (match := re.search(self.patient_pattern, case_id, re.IGNORECASE)):
            return self.patient_id_format.format(int(match[1]))
        return None

    def get_patient_id(self, case_id: str) -> str:
        """Return the patient id by the dataset's naming convention, or else the case id without its frame suffix."""
        return self.match_patient_id(case_id) or re.sub(r"[_-](frame\d+|ED|ES|4d)$", "", case_id, flags=re.IGNORECASE)

    def get_published_subsets(self) -> dict[str, str]:
        """Return the subset of each patient id in the published split."""
        return {
            self.patient_id_format.format(number): subset
            for subset, numbers in self.published_split.items()
            for number in numbers
        }

    def get_identity(self) -> dict[str, Any]:
        """Return the fields that weights must share with a bundle. Weights files store the result."""
        return {
            "channels": self.channels,
            "classes": self.classes,
            "regions": [list(pair) for pair in self.regions.items()],
        }

    def to_definition(self) -> dict[str, Any]:
        """Return the stored form of the task, without the fields that have their default value."""
        defaults = asdict(Task(name="", channels=[], classes=[], label_schemes={}))
        changed_fields = {key: value for key, value in asdict(self).items() if value != defaults[key]}
        return {"format_version": TASK_FORMAT_VERSION, **changed_fields}


def _migrate_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    migrated = {_VERSION_1_RENAMES.get(key, key): value for key, value in fields.items()}
    if migrated.get("name") == "brats":  # version 1 grouped visits by the task's name, and splits depend on it
        migrated.setdefault("visit_pattern", r"(BraTS-\w+-\d+)-\d{3}")
    return migrated


def parse_task_definition(definition: dict[str, Any]) -> Task:
    """Build a task from its stored form, in any format version."""
    fields = dict(definition)
    version = fields.pop("format_version", 1)
    check_format_version(Path("task_def"), version, TASK_FORMAT_VERSION)
    if version == 1:
        fields = _migrate_version_1(fields)
    try:
        return Task(**fields)
    except TypeError as error:
        raise InputError(f"task_def is not a valid task: {error}.") from error
