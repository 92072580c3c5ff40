"""Assign each case its patient and exam, from its path and its header."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from .ambiguity import NamePath, find_ambiguous_groups
from .case_type import Case
from .headers import read_dicom_identifiers, read_oblique_grid
from .path_terms import (
    BIDS_SUBJECT_TERM,
    CASE_TERM,
    DATE_TERM,
    FRAME_TERM,
    PATIENT_TERM,
    VISIT_TERM,
    parse_subset,
    remove_term,
)
from .tasks import Task

MANIFEST_RULE = "the manifest's patient column"
DICOM_RULE = "the DICOM patient id"
GRID_RULE = "an identical oblique image grid"
TASK_RULE = "the dataset's naming convention"
BIDS_RULE = "the BIDS subject"
NUMBER_RULE = "the patient or case number in the path"
PATH_RULE = "the path, without frame and visit terms"


@dataclass
class _Identity:
    """The evidence on one case. Cases with equal `patient_path` are one patient, and likewise for `exam_path`."""

    case: Case
    exam_path: NamePath
    patient_path: NamePath
    rule: str


def _remove_empty_and_repeated(names: Sequence[str]) -> NamePath:
    """Drop empty names, and each directory whose name starts the next name, as in `p1/p1_ct`."""
    names = [name for name in names if name]
    directories = [name for name, child in pairwise(names) if not f"{child}_".startswith(f"{name}_")]
    return (*directories, *names[-1:])


def _parse_exam_path(path: NamePath) -> NamePath:
    """Remove the frame term from the innermost name that has one, and from a directory of the same name."""
    frame_name = next((name for name in reversed(path) if FRAME_TERM.search(name)), None)
    return _remove_empty_and_repeated([remove_term(FRAME_TERM, name) if name == frame_name else name for name in path])


def _find_patient_name(path: NamePath, task: Task) -> tuple[int, str, str] | None:
    """Return the index in `path` of the name that states a patient id, that id, and the rule that matched."""
    if patient_id := task.match_patient_id(path[-1]):
        is_numbered_in_patient_directory = any(map(PATIENT_TERM.search, path[:-1])) and not PATIENT_TERM.search(
            path[-1]
        )
        if not is_numbered_in_patient_directory:
            return len(path) - 1, patient_id, TASK_RULE
    for term, rule in ((BIDS_SUBJECT_TERM, BIDS_RULE), (PATIENT_TERM, NUMBER_RULE), (CASE_TERM, NUMBER_RULE)):
        for index in reversed(range(len(path))):
            if match := term.search(path[index]):
                patient_id = path[index][: match.end()]
                return index, task.match_patient_id(patient_id) or patient_id, rule
    return None


def _parse_patient_path(exam_path: NamePath, task: Task) -> tuple[NamePath, str]:
    """Return the names that identify the patient of an exam, and the rule that selected them."""
    if patient_name := _find_patient_name(exam_path, task):
        index, patient_id, rule = patient_name
        directories = [
            remove_term(DATE_TERM, remove_term(VISIT_TERM, name))
            for name in exam_path[:index]
            if not parse_subset([name]) and not exam_path[index].startswith(name) and not name.startswith(patient_id)
        ]
        if CASE_TERM.search(exam_path[index]) and rule == NUMBER_RULE:  # each subset may number its cases from 1
            directories += [name for name in exam_path[:index] if parse_subset([name])]
        return (*filter(None, directories), patient_id), rule
    return _remove_empty_and_repeated([remove_term(VISIT_TERM, name) for name in exam_path]) or exam_path, PATH_RULE


def _name_paths(paths: Sequence[NamePath]) -> dict[NamePath, str]:
    """Return a unique id for each path: its last name if no other path ends in it, or else the full path."""
    unique_paths = set(paths)
    name_counts = Counter(path[-1].casefold() for path in unique_paths)
    return {path: path[-1] if name_counts[path[-1].casefold()] == 1 else "/".join(path) for path in unique_paths}


def _merge_patients(identities: Sequence[_Identity], keys: Sequence[Hashable], rule: str) -> None:
    """Merge the patients whose cases share a key. A key that all cases share is a constant and identifies nobody."""
    if len(set(filter(None, keys))) < 2:
        return
    members_by_key = defaultdict(list)
    for identity, key in zip(identities, keys, strict=True):
        if key:
            members_by_key[key].append(identity)
    for members in members_by_key.values():
        patient_paths = {member.patient_path for member in members}
        if len(patient_paths) > 1:
            for identity in identities:
                if identity.patient_path in patient_paths:
                    identity.patient_path = min(patient_paths)
        if len(patient_paths) > 1 or rule == DICOM_RULE:
            for member in members:
                member.rule = rule


def _apply_headers(identities: Sequence[_Identity]) -> None:
    dicom_identities = [identity for identity in identities if Path(identity.case["image"][0]).is_dir()]
    if len(dicom_identities) > 1:
        headers = [read_dicom_identifiers(Path(identity.case["image"][0])) for identity in dicom_identities]
        _merge_patients(dicom_identities, [header and header.patient_id for header in headers], DICOM_RULE)
    unnamed_identities = [identity for identity in identities if identity.rule == PATH_RULE]
    if len(unnamed_identities) > 2:
        grids = [read_oblique_grid(Path(identity.case["image"][0])) for identity in unnamed_identities]
        _merge_patients(unnamed_identities, grids, GRID_RULE)


def _mark_ambiguous_cases(identities: Sequence[_Identity]) -> None:
    named_paths = {item.patient_path for item in identities if item.rule in (TASK_RULE, BIDS_RULE, NUMBER_RULE)}
    other_paths = {item.patient_path for item in identities if item.rule == PATH_RULE}
    cases_by_patient = defaultdict(list)
    for identity in identities:
        cases_by_patient[identity.patient_path].append(identity.case)
    for group in find_ambiguous_groups(sorted(named_paths), sorted(other_paths)):
        first_image, second_image = (cases_by_patient[path][0]["image"][0] for path in group[:2])
        for path in group:
            for case in cases_by_patient[path]:
                case.setdefault("ambiguity", f"{first_image} and {second_image} may show one patient or two.")


def _prefer_case_names(identities: Sequence[_Identity], task: Task) -> None:
    """In a Decathlon or nnU-Net dataset, use the ids that weights files hash if they give the same patients."""
    if not all(Path(identity.case["image"][0]).parent.name.startswith("imagesT") for identity in identities):
        return
    id_pairs = {(identity.case["patient"], task.get_patient_id(identity.case["case"])) for identity in identities}
    if len(id_pairs) == len({pair[0] for pair in id_pairs}) == len({pair[1] for pair in id_pairs}):
        for identity in identities:
            identity.case["patient"] = task.get_patient_id(identity.case["case"])


def assign_identities(cases: Sequence[Case], paths: Mapping[str, NamePath], root_name: str, task: Task) -> None:
    """Set "patient", "exam", "grouping_rule" and, where it applies, "ambiguity" in every case.

    Args:
        cases: The cases of one dataset. A "patient" or "exam" that is already set comes from a manifest.
        paths: By case id, the names of the directories below the dataset's root, and then the case's name.
        root_name: The name of the root, which identifies files that are named only for their frame.
        task: Defines the dataset's naming convention.
    """
    identities = []
    for case in cases:
        path = paths[case["case"]]
        exam_path = _parse_exam_path(path) or (root_name,)
        if "patient" not in case:
            identities.append(_Identity(case, exam_path, *_parse_patient_path(exam_path, task)))
            continue
        has_terms = any(term.search(name) for term in (FRAME_TERM, VISIT_TERM, DATE_TERM) for name in path)
        if task.has_time_axis and not has_terms:
            exam_path = (case["patient"],)
        identities.append(_Identity(case, exam_path, (case["patient"],), MANIFEST_RULE))

    inferred_identities = [identity for identity in identities if identity.rule != MANIFEST_RULE]
    _apply_headers(inferred_identities)
    _mark_ambiguous_cases(inferred_identities)
    patient_ids = _name_paths([identity.patient_path for identity in inferred_identities])
    for identity in identities:
        identity.case["grouping_rule"] = identity.rule
        if identity.rule != MANIFEST_RULE:
            identity.case["patient"] = patient_ids[identity.patient_path]
    _prefer_case_names(inferred_identities, task)
    _assign_exams(identities)


def _assign_exams(identities: Sequence[_Identity]) -> None:
    """Name each exam by its path, prefixed with the patient id where several patients share the path."""
    exam_paths = [(item.case["exam"],) if "exam" in item.case else item.exam_path for item in identities]
    exam_ids = _name_paths(exam_paths)
    patients_by_exam = defaultdict(set)
    for identity, exam_path in zip(identities, exam_paths, strict=True):
        patients_by_exam[exam_path].add(identity.case["patient"])
    for identity, exam_path in zip(identities, exam_paths, strict=True):
        prefix = f"{identity.case['patient']}/" if len(patients_by_exam[exam_path]) > 1 else ""
        identity.case["exam"] = prefix + exam_ids[exam_path]


def parse_identity(case_id: str, task: Task) -> tuple[str, str]:
    """Return the patient id and the exam id of a case that is not part of a dataset."""
    exam_path = _parse_exam_path(tuple(case_id.split("/"))) or (case_id,)
    patient_path, _ = _parse_patient_path(exam_path, task)
    return "/".join(patient_path), "/".join(exam_path)
