"""Measure one mask: its volumes, its scores against the label, and its overlay image."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from ..datasets.cases import Case
from ..datasets.loading import read_label
from ..datasets.tasks import Task
from ..errors import InputError
from ..images.geometry import ImageGeometry, Scan, align_to_reference, compute_voxel_ml
from ..metrics.overlap import CHUNK_VOXEL_COUNT, count_foreground_voxels, find_joint_bounding_box
from ..metrics.protocols import Protocol, score_structures
from ..schemas.case_record import CaseEvaluation, CaseRecord, GridExtent, StructureVolumes


def compute_volumes_ml(classes: np.ndarray, geometry: ImageGeometry, task: Task) -> list[StructureVolumes]:
    """Return the volume of each structure, per frame, from class indices of shape (X, Y, Z, frames)."""
    frames = np.moveaxis(classes, 3, 0)
    if geometry.unit != "mm":
        return [dict.fromkeys(task.structures) for _ in frames]
    voxel_ml = compute_voxel_ml(geometry.affine)
    volumes: list[StructureVolumes] = []
    for frame in frames:
        counts = count_foreground_voxels(frame, len(task.classes) + 1)
        volumes.append({name: int(counts[indices].sum()) * voxel_ml for name, indices in task.structures.items()})
    return volumes


def compute_grid_extent(geometry: ImageGeometry) -> GridExtent:
    corners = apply_affine(geometry.affine, list(product(*((0, length - 1) for length in geometry.shape))))
    bounds_mm = np.round([corners.min(axis=0), corners.max(axis=0)], 3)
    return GridExtent(sorted(map(int, geometry.shape)), bounds_mm.ravel().tolist())


def compute_confusion(ground_truth: np.ndarray, prediction: np.ndarray, class_count: int) -> list[list[int]]:
    """Count the voxels of two arrays of class indices (X, Y, Z), indexed by [label class][predicted class]."""
    box = find_joint_bounding_box(ground_truth, prediction)
    # Transposed, because NIfTI volumes are in Fortran order and boolean indexing iterates in C order.
    cropped_volumes = [ground_truth[box].T, prediction[box].T]
    chunk_count = max(1, math.ceil(cropped_volumes[0].size / CHUNK_VOXEL_COUNT))
    counts = np.zeros(class_count**2, np.int64)
    for label_chunk, mask_chunk in zip(
        *(np.array_split(volume, chunk_count) for volume in cropped_volumes), strict=True
    ):
        is_foreground = (label_chunk | mask_chunk) > 0
        pair_indices = label_chunk[is_foreground].astype(np.intp) * class_count + mask_chunk[is_foreground]
        counts += np.bincount(pair_indices, minlength=class_count**2)
    counts[0] = ground_truth.size - counts.sum()
    return counts.reshape(class_count, class_count).tolist()


class MeasuredCase(NamedTuple):
    """The record of a case and, if one was rendered, its JPEG overlay."""

    record: CaseRecord
    overlay: bytes | None


@dataclass(frozen=True)
class CaseMeasurer:
    """Measures masks. It has no mutable state, so several threads may share it.

    Attributes:
        protocol: The scoring rules, or None to skip scoring.
        tolerance: The tolerance of surface Dice.
        render_overlays: Whether to render an overlay of each case that has a scan.
    """

    task: Task
    protocol: Protocol | None
    tolerance: float
    render_overlays: bool

    def measure_case(self, case: Case, prediction: Scan, scan: Scan | None) -> MeasuredCase:
        """Measure the mask of one case.

        Args:
            case: The case, with a label if there is a protocol.
            prediction: Class indices of shape (X, Y, Z, frames), on the grid of `scan`.
            scan: The image. If it is None, the geometry of the label is used instead of the prediction's.
        """
        ground_truth = None
        evaluation = None
        if self.protocol is not None:
            label = read_label(case, self.task)
            if scan is None:
                prediction = replace(prediction, voxels=align_to_reference(prediction, label), geometry=label.geometry)
            ground_truth = align_to_reference(label, prediction)
            if ground_truth.shape[3] > 1 or prediction.voxels.shape[3] > 1:
                raise InputError(f"{label.name} and {prediction.name} must be one frame each to be scored.")
            unit = "voxels" if self.protocol.ignores_spacing else label.geometry.unit
            evaluation = self._evaluate_prediction(ground_truth, prediction, self.protocol, unit)

        overlay = None
        if self.render_overlays and scan is not None:
            from ..reports.overlays import render_overlay  # `score` starts faster without Pillow.

            overlay = render_overlay(scan, prediction.voxels, ground_truth, self.task)

        volumes = compute_volumes_ml(prediction.voxels, prediction.geometry, self.task)
        grid = compute_grid_extent(prediction.geometry)
        record = CaseRecord(case["case"], case["patient"], volumes, evaluation, exam_id=case.get("exam"), grid=grid)
        return MeasuredCase(record, overlay)

    def _evaluate_prediction(
        self, ground_truth: np.ndarray, prediction: Scan, protocol: Protocol, unit: str
    ) -> CaseEvaluation:
        spacing = prediction.geometry.spacing.tolist() if unit == "mm" else [1, 1, 1]
        scores = score_structures(
            ground_truth[..., 0], prediction.voxels[..., 0], self.task.structures, spacing, protocol, self.tolerance
        )
        ground_truth_volumes = compute_volumes_ml(ground_truth, prediction.geometry, self.task)[0]
        confusion = compute_confusion(ground_truth[..., 0], prediction.voxels[..., 0], len(self.task.classes) + 1)
        return CaseEvaluation(unit, scores, ground_truth_volumes, confusion)
