"""The dictionary that describes one case."""

from typing import Any, TypedDict


class Case(TypedDict, total=False):
    """An item of a MONAI data list. Only "image" is required."""

    case: str  # the case id
    patient: str  # the patient id
    exam: str  # the id of one visit of one patient, shared by the frames of a cine and unique in the dataset
    grouping_rule: str  # the source of the patient id
    ambiguity: str  # why the case may belong to another case's patient. No split is generated from such a case
    subset: str  # "train", "val" or "test", if the dataset declares it
    fold: int  # the cross-validation fold that validates on the case, if the dataset declares it
    image: Any  # a source, or a list of them: one per channel, or one volume's .npz slices
    numbered_images: list[str]  # the files _0000, _0001 and so on, if no dataset.json names their channels
    label: str
    values: dict[int, int]  # the class index of each value in the label file
    values_source: str  # what declares "values". Without it they are assumed
    order: list[int]  # the index in a 4D file of each of the task's channels
    series: str  # the number or UID of a DICOM series
    problem: str  # the error message, if the case is invalid
