"""The types with which a module of `builtin` describes a dataset."""

from dataclasses import dataclass, field
from typing import Any

from ..schemas.task import Task
from .label_rules import AnatomyRule


@dataclass(frozen=True)
class Ellipsoid:
    """One shape of a phantom.

    Attributes:
        class_index: Its class, or 0 for unlabeled tissue.
        center: Along (left, posterior, superior), as fractions of half the field of view.
        radii: In the same units.
        intensities: One value per channel.
    """

    class_index: int
    center: tuple[float, float, float]
    radii: tuple[float, float, float]
    intensities: tuple[float, ...]


@dataclass(frozen=True)
class PhantomDefinition:
    """How to generate synthetic cases with the layout of a dataset's download.

    Attributes:
        ellipsoids: Later ones overwrite earlier ones.
        shape: The default number of voxels along (x, y, z).
        affine_diagonal: The signed voxel size along (x, y, z), in RAS mm.
        background_intensity: The value outside every ellipsoid.
        image_path: A format string with the fields `number`, `frame` and `channel`, without a suffix.
        label_path: A format string with the fields `number` and `frame`, without a suffix.
        demo_options: The training options with which `segbundle demo` learns these phantoms.
        frame_scales: The size of the labeled structures in each time frame, by frame number.
    """

    ellipsoids: list[Ellipsoid]
    shape: tuple[int, int, int]
    affine_diagonal: tuple[float, float, float]
    background_intensity: float
    image_path: str
    label_path: str
    demo_options: dict[str, Any]
    frame_scales: dict[int, float] = field(default_factory=lambda: {1: 1.0})


@dataclass(frozen=True)
class DatasetDefinition:
    """Everything that the package knows about a built-in dataset.

    Attributes:
        task: Its channels, classes and file conventions.
        synonyms: Other spellings of its channel and structure names. Custom tasks recognize them too.
        phantom: Its synthetic stand-in.
        anatomy_rules: Relations between its classes, by which exchanged label values are detected.
    """

    task: Task
    synonyms: dict[str, list[str]]
    phantom: PhantomDefinition
    anatomy_rules: list[AnatomyRule] = field(default_factory=list)
