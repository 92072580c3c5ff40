"""Generate synthetic scans with known labels, in the layout of each dataset's download. They are not anatomy."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import require_choice
from ..images.geometry import ImageGeometry
from ..images.nifti import write_nifti
from .definition import PhantomDefinition
from .tasks import DATASETS, Task

FIRST_PATIENT_NUMBER = 901  # above the ids of the real datasets
NOISE_STD = 8


def get_phantom_definition(task: Task) -> PhantomDefinition:
    """Return the phantom of a built-in task. Raise InputError for a custom task."""
    require_choice("A task with phantoms", task.name, DATASETS)
    return DATASETS[task.name].phantom


def generate_phantom(
    task: Task, seed: int, size: float = 1.0, shape: Sequence[int] | None = None
) -> tuple[np.ndarray, np.ndarray, ImageGeometry]:
    """Generate one case.

    Args:
        task: A built-in task.
        seed: Determines the noise and the position and size of the structures.
        size: Scales the labeled structures.
        shape: The number of voxels along (x, y, z), if not the phantom's default.

    Returns:
        The int16 image (x, y, z, channels), its uint8 class indices (x, y, z) and their geometry.
    """
    phantom = get_phantom_definition(task)
    shape = tuple(shape or phantom.shape)
    rng = np.random.default_rng(seed)
    lps_signs = np.sign(phantom.affine_diagonal) * [-1, -1, 1]
    coordinates = np.ix_(
        *(np.linspace(-1, 1, length, dtype=np.float32) * sign for length, sign in zip(shape, lps_signs, strict=True))
    )
    image = np.full((*shape, len(task.channels)), phantom.background_intensity, np.float32)
    classes = np.zeros(shape, np.uint8)
    shift = rng.uniform(-0.07, 0.07, 3)
    zoom = size * rng.uniform(0.88, 1.08, 3)
    for ellipsoid in phantom.ellipsoids:
        center = np.array(ellipsoid.center, float)
        radii = np.array(ellipsoid.radii, float)
        if ellipsoid.class_index:
            center += shift
            radii *= zoom
        mask = sum(((coordinates[axis] - center[axis]) / radii[axis]) ** 2 for axis in range(3)) < 1
        image[mask] = ellipsoid.intensities
        classes[mask] = ellipsoid.class_index
    foreground_mask = image[..., 0] != phantom.background_intensity
    noise = rng.standard_normal(image[foreground_mask].shape, np.float32).clip(-2.5, 2.5)
    image[foreground_mask] += NOISE_STD * noise
    return image.astype(np.int16), classes, ImageGeometry(shape, np.diag([*phantom.affine_diagonal, 1.0]))


def write_phantoms(task: Task, output_directory: Path, patients: int = 10) -> Path:
    """Write a labeled dataset with this number of `patients`, and return `output_directory`."""
    phantom = get_phantom_definition(task)
    mask_values = task.get_mask_values()
    for number in range(FIRST_PATIENT_NUMBER, FIRST_PATIENT_NUMBER + patients):
        for frame, scale in phantom.frame_scales.items():
            image, classes, geometry = generate_phantom(task, 100 * frame + number, scale)
            for index, channel in enumerate(task.channels):
                image_path = phantom.image_path.format(number=number, frame=frame, channel=channel)
                write_nifti(output_directory / f"{image_path}.nii.gz", image[..., index], geometry, None)
            label_path = phantom.label_path.format(number=number, frame=frame)
            write_nifti(output_directory / f"{label_path}.nii.gz", mask_values[classes], geometry, None)
    return output_directory
