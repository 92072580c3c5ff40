"""Anatomical relations between labeled structures. None depends on the orientation or on the scale of a scan."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class StructureShape:
    """Measurements of the voxels that have one label value.

    Attributes:
        voxel_count: Their number.
        centroid: Their mean position in mm. Shape (3,).
        radius: Their root mean square distance from the centroid, in mm.
        exposure: The fraction of their surface that borders on the background.
        volume_rank: The number of other values that have more voxels.
    """

    voxel_count: int
    centroid: np.ndarray
    radius: float
    exposure: float
    volume_rank: int


@dataclass(frozen=True)
class AnatomyRule:
    """A relation that holds in nearly every correctly labeled case.

    Attributes:
        relation: One of this module's predicates.
        classes: The names of the classes whose shapes are its arguments.
    """

    relation: Callable[..., bool]
    classes: tuple[str, ...]


def is_largest(structure: StructureShape) -> bool:
    """Return whether no other structure has more voxels."""
    return structure.volume_rank == 0


def is_larger(first: StructureShape, second: StructureShape) -> bool:
    """Return whether `first` has more voxels than `second`."""
    return first.voxel_count > second.voxel_count


def is_wider(first: StructureShape, second: StructureShape) -> bool:
    """Return whether `first` extends further from its centroid than `second`."""
    return first.radius > second.radius


def is_less_compact(first: StructureShape, second: StructureShape) -> bool:
    """Return whether `first` extends further than `second` for its volume."""
    return first.radius**3 / first.voxel_count > second.radius**3 / second.voxel_count


def is_more_exposed(outer: StructureShape, inner: StructureShape) -> bool:
    """Return whether `outer` borders on the background more than `inner`, as it does if it encloses `inner`."""
    return outer.exposure > inner.exposure


def is_concentric(outer: StructureShape, inner: StructureShape) -> bool:
    """Return whether the centroid of `outer` lies within the radius of `inner`."""
    return bool(np.linalg.norm(outer.centroid - inner.centroid) < inner.radius)


def is_closer(reference: StructureShape, near: StructureShape, far: StructureShape) -> bool:
    """Return whether the centroid of `near` is closer to that of `reference` than the centroid of `far` is."""
    return bool(np.linalg.norm(near.centroid - reference.centroid) < np.linalg.norm(far.centroid - reference.centroid))
