"""Builds the metadata that a run's weights will carry."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._version import __version__
from ..datasets.selection import hash_patient_id
from ..datasets.tasks import Task
from ..schemas.model_metadata import InferenceConfig, ModelMetadata
from ..transforms.confidence import compute_training_statistics
from ..transforms.preprocessing import describe_preprocessing
from ..weights.files import Weights
from .datasets import CachedVolumes


def get_training_patient_hashes(weights: Iterable[Weights]) -> set[str]:
    return {patient for member in weights for patient in member.metadata.training_patient_hashes}


def get_training_fingerprints(weights: Iterable[Weights]) -> set[str]:
    return {fingerprint for member in weights for fingerprint in member.metadata.training_image_fingerprints}


def _find_mirror_axes(augmentation: Any, spatial_dims: int) -> list[int]:
    """The axes that `augmentation` mirrors, as axes of a volume."""
    axes: set[int] = set()
    for transform in getattr(augmentation, "transforms", ()):
        axes.update(axis + 3 - spatial_dims for axis in getattr(transform, "mirror_axes", ()))
    return sorted(axes)


def build_model_metadata(
    network: Any,
    task: Task,
    preset: str,
    recipe: str,
    preprocessing: Any,
    augmentation: Any,
    inference: Mapping[str, Any],
    train_dataset: CachedVolumes,
    val_dataset: CachedVolumes,
    initial_weights: Sequence[Weights],
) -> ModelMetadata:
    """`inference` holds the fields of `InferenceConfig` that `preprocessing` and `augmentation` do not determine."""
    inference_settings = {
        **describe_preprocessing(preprocessing),
        **inference,
        "mirror_axes": _find_mirror_axes(augmentation, len(inference["patch_size"])),
    }
    entries = [*train_dataset.entries, *val_dataset.entries]
    patient_hashes = {hash_patient_id(entry.patient) for entry in entries}
    fingerprints = {entry.fingerprint for entry in entries}
    return ModelMetadata(
        version=__version__,
        network=getattr(network, "network_config", None),
        preset=preset,
        recipe=recipe,
        task=task.get_identity(),
        inference_config=InferenceConfig(**json.loads(json.dumps(inference_settings))),  # tuples become lists
        training_patient_hashes=sorted(patient_hashes | get_training_patient_hashes(initial_weights)),
        training_image_fingerprints=sorted(fingerprints | get_training_fingerprints(initial_weights)),
        training_statistics=compute_training_statistics(
            [entry.intensity_features for entry in train_dataset.entries],
            [entry.volumes_ml for entry in train_dataset.entries],
        ),
    )
