"""Cardiac function, computed from the volumes of the ventricles and the myocardium."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

from ..errors import format_error_list
from ..metrics.statistics import compute_bland_altman
from ..schemas.case_record import CaseRecord, StructureVolumes
from .rows import AgreementRow, CardiacFunction, CardiacRow

logger = logging.getLogger("segbundle")

MYOCARDIUM_DENSITY_G_PER_ML = 1.05


class HeartVolumes(NamedTuple):
    """The volumes of one frame in milliliters."""

    left_ventricle: float
    right_ventricle: float
    myocardium: float


def _select_heart_volumes(frames: Sequence[StructureVolumes]) -> list[HeartVolumes]:
    """Return the frames that have all three cardiac volumes. Other tasks and images without spacing have none."""
    heart_volumes = []
    for frame in frames:
        left_ventricle = frame.get("left ventricle")
        right_ventricle = frame.get("right ventricle")
        myocardium = frame.get("myocardium")
        if left_ventricle is not None and right_ventricle is not None and myocardium is not None:
            heart_volumes.append(HeartVolumes(left_ventricle, right_ventricle, myocardium))
    return heart_volumes


def _compute_ejection_fraction_percent(end_diastolic_ml: float, end_systolic_ml: float) -> float | None:
    if end_diastolic_ml == 0 or end_systolic_ml == 0:
        return None
    return 100 * (1 - end_systolic_ml / end_diastolic_ml)


def _compute_cardiac_function(frames: Sequence[HeartVolumes]) -> CardiacFunction:
    """Take the frames with the largest and the smallest left ventricle as end-diastole and end-systole."""
    diastole = max(frames, key=lambda frame: frame.left_ventricle)
    systole = min(frames, key=lambda frame: frame.left_ventricle)
    return CardiacFunction(
        lv_edv_ml=diastole.left_ventricle,
        lv_esv_ml=systole.left_ventricle,
        lv_ef_percent=_compute_ejection_fraction_percent(diastole.left_ventricle, systole.left_ventricle),
        rv_edv_ml=diastole.right_ventricle,
        rv_esv_ml=systole.right_ventricle,
        rv_ef_percent=_compute_ejection_fraction_percent(diastole.right_ventricle, systole.right_ventricle),
        myocardial_mass_g=MYOCARDIUM_DENSITY_G_PER_ML * diastole.myocardium,
    )


def _has_same_grid(first: CaseRecord, second: CaseRecord) -> bool:
    if first.grid is None or second.grid is None:
        return first.grid is second.grid
    return first.grid.matches(second.grid)


def _group_by_exam(records: Sequence[CaseRecord]) -> list[list[CaseRecord]]:
    """Group single frames that share their patient, their exam and their image grid. A cine series is a group."""
    groups: list[list[CaseRecord]] = []
    groups_by_exam: dict[tuple[str, str | None], list[list[CaseRecord]]] = defaultdict(list)
    for record in records:
        if len(record.volumes) > 1:
            groups.append([record])
            continue
        exam_groups = groups_by_exam[record.patient_id, record.exam_id]
        group = next((group for group in exam_groups if _has_same_grid(group[0], record)), None)
        if group is None:
            group = []
            exam_groups.append(group)
            groups.append(group)
        group.append(record)

    unpaired_ids = [
        group[0].case_id
        for exam_groups in groups_by_exam.values()
        for group in exam_groups
        if len(group) == 1 and len(exam_groups) > 1
    ]
    if unpaired_ids:
        heading = "These frames give no ejection fraction, because no other frame of their exam has their image grid:"
        logger.warning(format_error_list(heading, unpaired_ids))
    return groups


def build_cardiac_rows(records: Sequence[CaseRecord]) -> list[CardiacRow]:
    """Return a row for each cine series, and for each exam with two or more single-frame cases on one grid."""
    rows = []
    for group in _group_by_exam([record for record in records if _select_heart_volumes(record.volumes)]):
        frames = _select_heart_volumes([frame for record in group for frame in record.volumes])
        if len(frames) < 2:
            continue
        evaluations = [record.evaluation for record in group if record.evaluation is not None]
        true_frames = _select_heart_volumes([evaluation.ground_truth_volumes for evaluation in evaluations])
        first = group[0]
        rows.append(
            CardiacRow(
                patient_id=first.case_id if len(group) == 1 else first.patient_id,
                frame_count=len(frames),
                prediction=_compute_cardiac_function(frames),
                ground_truth=_compute_cardiac_function(true_frames) if len(true_frames) == len(frames) else None,
                exam_id=first.exam_id or first.patient_id,
                case_ids=[record.case_id for record in group],
            )
        )
    return rows


def build_agreement_rows(cardiac_rows: Sequence[CardiacRow]) -> list[AgreementRow]:
    """Return the Bland-Altman agreement (prediction minus ground truth) of each measure that has a ground truth."""
    labeled_rows = [row for row in cardiac_rows if row.ground_truth is not None]
    agreement_rows = []
    for measure in fields(CardiacFunction):
        differences = []
        for row in labeled_rows:
            predicted_value = getattr(row.prediction, measure.name)
            true_value = getattr(row.ground_truth, measure.name)
            if predicted_value is not None and true_value is not None:
                differences.append(predicted_value - true_value)
        if differences:
            agreement_rows.append(AgreementRow(measure.name, compute_bland_altman(differences)))
    return agreement_rows
