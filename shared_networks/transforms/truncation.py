"""Find the structures that the field of view cuts."""

from itertools import product

import numpy as np
import torch
from nibabel.affines import apply_affine, voxel_sizes

from ..datasets.tasks import Task
from ..images.geometry import ImageGeometry
from .logits import FrameLogits, logits_to_classes

# Areas are relative to a structure's volume to the power of 2/3. The largest section of a sphere has 1.2.
MIN_CUT_AREA = 0.05
MIN_APICAL_CUT_AREA = 0.6


def find_open_faces(shape: tuple[int, ...], affine: np.ndarray, geometry: ImageGeometry, task: Task) -> np.ndarray:
    """Return (3, 2): whether the anatomy may continue beyond the first and the last plane along each network axis.

    Cropping removes only background, so a cropped face is the body's surface, unless it is an end slice of a CT.

    Args:
        shape: The network's grid (slices, rows, columns).
        affine: That grid's affine.
        geometry: The grid of the scan.
    """
    corners = np.array(list(product(*((-0.5, length - 0.5) for length in geometry.shape))))
    coordinates = apply_affine(np.linalg.inv(affine) @ geometry.affine, corners)
    is_open = np.stack([coordinates.min(0) > -0.6, coordinates.max(0) < np.array(shape) - 0.4], 1)
    is_open[0] |= task.is_ct
    return is_open


def _measure_face_areas(logits: FrameLogits, is_open: np.ndarray, spacing: np.ndarray, task: Task) -> np.ndarray:
    """Return (3, 2, structures): the area in mm² of each structure on each open face."""
    areas = np.zeros((3, 2, len(task.structures)))
    faces = np.argwhere(is_open).tolist()
    if not faces:
        return areas
    face_logits = []
    for axis, side in faces:
        box = [slice(None)] * 3
        box[axis] = slice(-1, None) if side else slice(1)
        face_logits.append(logits.crop(tuple(box)).flatten(1))
    classes = logits_to_classes(torch.cat(face_logits, 1)[:, None, None], task).cpu().numpy().ravel()
    boundaries = np.cumsum([face.shape[1] for face in face_logits])[:-1]
    for (axis, side), face_classes in zip(faces, np.split(classes, boundaries), strict=True):
        counts = np.bincount(face_classes, minlength=len(task.classes) + 1)
        areas[axis, side] = [counts[members].sum() for members in task.structures.values()]
        areas[axis, side] *= spacing.prod() / spacing[axis]
    return areas


def find_truncated_structures(
    logits: FrameLogits, affine: np.ndarray, geometry: ImageGeometry, volumes_ml: np.ndarray, task: Task
) -> np.ndarray:
    """Return whether each structure has a sizable section on a border of the field of view.

    A cine stack is planned from the base of the heart to its apex, so it counts as cut only if both ends are wide.
    """
    is_open = find_open_faces(logits.values.shape[1:], affine, geometry, task)
    areas = _measure_face_areas(logits, is_open, voxel_sizes(affine), task)
    relative_areas = areas / (1000 * volumes_ml + 1) ** (2 / 3)
    if task.has_time_axis and relative_areas[0].min(0).max() < MIN_APICAL_CUT_AREA:
        relative_areas[0] = 0
    return relative_areas.max((0, 1)) > MIN_CUT_AREA
