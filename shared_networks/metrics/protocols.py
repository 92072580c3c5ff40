"""Scoring protocols: the distance metric, its unit and the scores of empty masks that each benchmark uses."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import require_choice
from ..schemas.case_record import DetectionStatus, StructureScores
from .overlap import compute_dice, find_joint_bounding_box, get_structure_mask
from .surfaces import Spacing, SurfaceDistances

IMAGE_DIAGONAL = math.inf  # A placeholder that is replaced by the length of the image diagonal.


class FallbackScores(NamedTuple):
    """The scores of a structure for which at least one mask is empty. None excludes it from means."""

    dice: float | None
    distance: float | None


@dataclass(frozen=True)
class Protocol:
    """The rules for scoring one structure.

    Attributes:
        compute_distance: The surface distance of two non-empty masks.
        empty_prediction: The scores if only the prediction is empty.
        empty_ground_truth: The scores if only the ground truth is empty.
        both_empty: The scores if both masks are empty.
        ignores_spacing: Whether distances are in voxels.
        distance_name: The column of the distance in metrics.csv.
        is_lesion_wise: Whether Dice and distance are averaged over lesions.
        defines_empty_sensitivity: Whether an empty ground truth has a sensitivity: 1 if the prediction is also
            empty, and otherwise 0.
    """

    name: str
    description: str
    compute_distance: Callable[[SurfaceDistances], float]
    empty_prediction: FallbackScores
    empty_ground_truth: FallbackScores
    both_empty: FallbackScores
    ignores_spacing: bool = False
    distance_name: str = "hd95"
    is_lesion_wise: bool = False
    defines_empty_sensitivity: bool = True


_PROTOCOL_LIST = [
    Protocol(
        name="strict",
        description="Pooled HD95. A missed or invented structure scores Dice 0 and the grid's diagonal; one absent "
        "from both is left out.",
        compute_distance=SurfaceDistances.compute_pooled_hd95,
        empty_prediction=FallbackScores(0, IMAGE_DIAGONAL),
        empty_ground_truth=FallbackScores(0, IMAGE_DIAGONAL),
        both_empty=FallbackScores(None, None),
        defines_empty_sensitivity=False,
    ),
    Protocol(
        name="transunet",
        description="Pooled HD95 without spacing. An invented organ scores Dice 1, a missed or absent one 0, and all "
        "three distance 0.",
        compute_distance=SurfaceDistances.compute_pooled_hd95,
        empty_prediction=FallbackScores(0, 0),
        empty_ground_truth=FallbackScores(1, 0),
        both_empty=FallbackScores(0, 0),
        ignores_spacing=True,
    ),
    Protocol(
        name="acdc",
        description="The full Hausdorff distance. A missed or invented structure scores Dice 0 and distance 1; an "
        "absent one 1 and 0.",
        compute_distance=SurfaceDistances.compute_hausdorff,
        empty_prediction=FallbackScores(0, 1),
        empty_ground_truth=FallbackScores(0, 1),
        both_empty=FallbackScores(1, 0),
        distance_name="hd",
    ),
    Protocol(
        name="brats2021",
        description="Pooled HD95 without spacing. A missed or invented region scores Dice 0 and the diagonal; an "
        "absent one 1 and 0.",
        compute_distance=SurfaceDistances.compute_pooled_hd95,
        empty_prediction=FallbackScores(0, IMAGE_DIAGONAL),
        empty_ground_truth=FallbackScores(0, IMAGE_DIAGONAL),
        both_empty=FallbackScores(1, 0),
        ignores_spacing=True,
    ),
    Protocol(
        name="brats2023",
        description="Lesion-wise Dice and area-weighted HD95. Each missed lesion and each false positive component "
        "scores 0 and 374.",
        compute_distance=SurfaceDistances.compute_area_weighted_hd95,
        empty_prediction=FallbackScores(0, 374),
        empty_ground_truth=FallbackScores(0, 374),
        both_empty=FallbackScores(1, 0),
        is_lesion_wise=True,
    ),
    Protocol(
        name="brats2023_legacy",
        description="Region-wise Dice and area-weighted HD95. A missed or invented region scores Dice 0 and 374; an "
        "absent one 1 and 0.",
        compute_distance=SurfaceDistances.compute_area_weighted_hd95,
        empty_prediction=FallbackScores(0, 374),
        empty_ground_truth=FallbackScores(0, 374),
        both_empty=FallbackScores(1, 0),
    ),
]
PROTOCOLS = {protocol.name: protocol for protocol in _PROTOCOL_LIST}
PROTOCOL_ALIASES = {"synapse": "transunet"}


def get_protocol(name: str) -> Protocol:
    """Return the protocol with this name or alias, or raise `InputError`."""
    name = PROTOCOL_ALIASES.get(name, name)
    require_choice("protocol", name, PROTOCOLS)
    return PROTOCOLS[name]


def _get_detection_status(ground_truth_count: int, prediction_count: int) -> DetectionStatus:
    if ground_truth_count > 0:
        return "found" if prediction_count > 0 else "missed"
    return "invented" if prediction_count > 0 else "absent"


def _score_structure(
    ground_truth: np.ndarray,
    prediction: np.ndarray,
    image_shape: Sequence[int],
    spacing: Spacing,
    protocol: Protocol,
    tolerance: float,
) -> StructureScores:
    """Score two boolean masks that were cropped from an image of `image_shape`."""
    ground_truth_count = int(np.count_nonzero(ground_truth))
    prediction_count = int(np.count_nonzero(prediction))
    true_positive_count = int(np.count_nonzero(ground_truth & prediction))
    status = _get_detection_status(ground_truth_count, prediction_count)

    surface_dice = None if status == "absent" else 0.0
    if status == "found":
        surface_distances = SurfaceDistances(ground_truth, prediction, spacing)
        surface_dice = surface_distances.compute_surface_dice(tolerance)

    dice: float | None
    distance: float | None
    if protocol.is_lesion_wise:
        from .lesions import compute_lesion_wise_scores  # Only this protocol needs scipy.ndimage.

        dice, distance = compute_lesion_wise_scores(ground_truth, prediction, spacing)
    elif status == "found":
        dice = compute_dice(ground_truth, prediction)
        distance = protocol.compute_distance(surface_distances)
    elif status == "missed":
        dice, distance = protocol.empty_prediction
    elif status == "invented":
        dice, distance = protocol.empty_ground_truth
    else:
        dice, distance = protocol.both_empty
    if distance == IMAGE_DIAGONAL:
        distance = float(np.linalg.norm(np.multiply(image_shape, spacing)))

    sensitivity = None
    if ground_truth_count > 0:
        sensitivity = true_positive_count / ground_truth_count
    elif protocol.defines_empty_sensitivity:
        sensitivity = float(prediction_count == 0)

    specificity = None
    negative_count = math.prod(image_shape) - ground_truth_count
    if negative_count > 0:
        specificity = 1 - (prediction_count - true_positive_count) / negative_count

    return StructureScores(dice, distance, sensitivity, specificity, surface_dice, status, protocol.distance_name)


def score_structures(
    ground_truth: np.ndarray,
    prediction: np.ndarray,
    structures: Mapping[str, Sequence[int]],
    spacing: Sequence[float],
    protocol: Protocol,
    tolerance: float = 1.0,
) -> dict[str, StructureScores]:
    """Score every structure of a prediction against the ground truth.

    Args:
        ground_truth: Class indices of shape (X, Y, Z).
        prediction: Class indices of the same shape.
        structures: The class indices that make up each structure, by name.
        spacing: Voxel size per axis in millimeters.
        protocol: The scoring rules.
        tolerance: The tolerance of surface Dice, in the unit of the protocol's distances.
    """
    voxel_size = (1.0, 1.0, 1.0) if protocol.ignores_spacing else tuple(map(float, spacing))
    image_shape = ground_truth.shape
    foreground_box = find_joint_bounding_box(ground_truth, prediction)
    scores = {}
    for name, class_indices in structures.items():
        ground_truth_mask = get_structure_mask(ground_truth[foreground_box], class_indices)
        prediction_mask = get_structure_mask(prediction[foreground_box], class_indices)
        box = find_joint_bounding_box(ground_truth_mask, prediction_mask)
        ground_truth_mask = np.ascontiguousarray(ground_truth_mask[box])
        prediction_mask = np.ascontiguousarray(prediction_mask[box])
        scores[name] = _score_structure(
            ground_truth_mask, prediction_mask, image_shape, voxel_size, protocol, tolerance
        )
    return scores
