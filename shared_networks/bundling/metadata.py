"""Build a bundle's configs/metadata.json."""

from collections.abc import Mapping
from typing import Any

from .._version import __version__
from ..datasets.tasks import Task
from ..schemas.model_metadata import InferenceConfig
from ..schemas.recipe import Recipe

SCHEMA_URL = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
MASK_KEY = "mask"  # `MonaiLabelOutputd` adds it to the result
FRAMEWORK_VERSIONS = {"monai_version": "1.6.2", "pytorch_version": "2.13.0", "numpy_version": "2.4.6"}
REQUIRED_PACKAGE_VERSIONS = {
    "einops": "0.8.2",
    "filelock": "4.7.0",
    "fire": "0.7.1",
    "h5py": "3.16.0",
    "huggingface_hub": "2.9.0",
    "isal": "1.9.1",
    "itk": "5.4.8",
    "jinja2": "3.1.6",
    "matplotlib": "3.11.2",
    "nibabel": "5.5.0",
    "pillow": "13.1.0",
    "pydicom": "3.0.2",
    "pytorch-ignite": "0.5.5",
    "pyyaml": "6.0.5",
    "safetensors": "0.8.0",
    "scipy": "1.17.1",
    "surface-distance": "0.1",
    "tensorboard": "2.22.0",
    "tqdm": "4.70.2",
}


def _strip_config_syntax(name: str) -> str:
    """Remove the prefixes of expressions, references and macros, since MONAI parses metadata as part of the config."""
    return name.lstrip("$@%")


def _describe_tensor(
    description: str, tensor_format: str, channel_names: Mapping[int, str], spatial_shape: list[Any], **entries: Any
) -> dict[str, Any]:
    """By default, a float32 patch with a channel for each name. An empty `value_range` means that it is unbounded."""
    return {
        "description": description,
        "type": "image",
        "format": tensor_format,
        "num_channels": len(channel_names),
        "spatial_shape": spatial_shape,
        "dtype": "float32",
        "value_range": [],
        "is_patch_data": True,
        "channel_def": {str(index): _strip_config_syntax(name) for index, name in channel_names.items()},
    } | entries


def _describe_input(task: Task, settings: Recipe | InferenceConfig) -> dict[str, Any]:
    intensity = settings.intensity or {}
    value_range = []
    if intensity.get("method") in ("window", "percentile") and not settings.slice_size:  # bicubic resizing overshoots
        mean, std = intensity.get("mean", 0.0), intensity.get("std", 1.0)
        value_range = [(0 - mean) / std, (1 - mean) / std]
    return _describe_tensor(
        "The scan after `preprocessing`, which normalizes it as `intensity` says.",
        "magnitude",
        dict(enumerate(_list_input_names(task, settings.context))),
        settings.patch_size,
        value_range=value_range,
        modality="CT" if task.is_ct else "MR",
        intensity=settings.intensity,
    )


def _list_output_names(task: Task) -> list[str]:
    return list(task.regions) or ["background", *task.classes]


def _get_label_names(task: Task) -> dict[int, str]:
    """Return the class names by mask value, in ascending order."""
    return dict(sorted(zip(task.get_mask_values().tolist(), ["background", *task.classes], strict=True)))


def _list_input_names(task: Task, slice_offset: int | None) -> list[str]:
    if not slice_offset:
        return list(task.channels)
    suffixes = [f", {slice_offset} slice(s) before", "", f", {slice_offset} slice(s) after"]
    return [channel + suffix for channel in task.channels for suffix in suffixes]


def build_data_format(task: Task, settings: Recipe | InferenceConfig) -> dict[str, Any]:
    """Return the `network_data_format` of a network with the `patch_size` and `context` in `settings`.

    MONAI Label takes its label values from the `channel_def` of the first entry of "outputs". Where those differ from
    the network's channel indices, that entry therefore repeats the description of the mask.
    """
    output_names = dict(enumerate(_list_output_names(task)))
    label_names = _get_label_names(task)
    activation = "sigmoid" if task.regions else "softmax"
    outputs = {
        "pred": _describe_tensor(f"Logits for a {activation}.", "segmentation", output_names, settings.patch_size)
    }
    mask = _describe_tensor(
        "The mask on the scan's grid, which `postprocessing` makes and the network itself does not return. "
        "`channel_def` names the values of its one channel.",
        "labels",
        label_names,
        ["*"] * 3,
        num_channels=1,
        dtype="uint8",
        value_range=[0, max(label_names)],
        is_patch_data=False,
    )
    if label_names != output_names:
        outputs = {MASK_KEY: mask} | outputs
    return {
        "inputs": {"image": _describe_input(task, settings)},
        "outputs": outputs,
        "post_processed_outputs": {"pred": mask},
    }


def build_metadata(entries: Mapping[str, Any], task: Task, settings: Recipe) -> dict[str, Any]:
    """Return the content of metadata.json.

    Args:
        entries: The `metadata` section of the bundle's recipe.yaml.
        task: The bundle's task.
        settings: The recipe that the bundle's weights were trained with.
    """
    output_names = _list_output_names(task)
    activation = "sigmoid" if task.regions else "softmax"
    metadata: dict[str, Any] = {
        "schema": SCHEMA_URL,
        "version": __version__,
        "changelog": {__version__: "See CHANGELOG.md in the source repository."},
        **FRAMEWORK_VERSIONS,
        "required_packages_version": REQUIRED_PACKAGE_VERSIONS,
        "supported_apps": {"monai-label": "0.8.5"},
        "authors": "The segbundle contributors",
        "copyright": "Copyright the segbundle contributors. Code under the Apache License 2.0.",
        "intended_use": "Research only. This is not a medical device.",
        "image_classes": f"Channels: {', '.join(task.channels)}",
        "label_classes": ", ".join(f"{value} {name}" for value, name in _get_label_names(task).items()),
        "pred_classes": f"Logits for a {activation}: {', '.join(output_names)}.",
        **entries,
        "network_data_format": build_data_format(task, settings),
    }
    if "name" in metadata:
        metadata["name"] = _strip_config_syntax(str(metadata["name"]))
    return metadata
