"""The post-processing rules that modify logits on the network's grid."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform
from scipy import ndimage

from ..datasets.tasks import Task
from ..errors import InputError, require_choice
from ..images.geometry import compute_voxel_ml
from ..metrics.overlap import Box, find_bounding_box
from .logits import FrameLogits, split_frames
from .preprocessing import Item, get_affine


@dataclass(frozen=True)
class PostprocessingRules:
    """The validated `clean_up` option.

    Attributes:
        component_mode: Its "pieces": "each" finds connected components per class, and "all" in the foreground.
        min_component_ml: Its "keep_ml": components of this volume stay, as the largest one always does.
        min_volumes_ml: Its "least_ml": per output index, the volume below which the structure is removed.
        biases: Its "favour": per output index, a constant that is added to the logits first.
    """

    component_mode: str | None
    min_component_ml: float
    min_volumes_ml: dict[int, float]
    biases: dict[int, float]

    @classmethod
    def from_config(cls, rules: Mapping[str, Any], task: Task) -> "PostprocessingRules":
        for rule in rules:
            require_choice("A rule of clean_up", rule, ("pieces", "keep_ml", "least_ml", "favour"))
        require_choice("clean_up's pieces", rules.get("pieces", "all"), ("each", "all"))
        output_indices = {name: index for index, name in enumerate(task.structures, 0 if task.regions else 1)}

        def index_by_output(rule: str) -> dict[int, float]:
            for name in rules.get(rule, {}):
                require_choice(f"A structure in clean_up's {rule}", name, task.structures)
            return {output_indices[name]: value for name, value in rules.get(rule, {}).items()}

        return cls(
            component_mode=rules.get("pieces"),
            min_component_ml=rules.get("keep_ml", math.inf),
            min_volumes_ml=index_by_output("least_ml"),
            biases=index_by_output("favour"),
        )


def _find_small_components(mask: np.ndarray, box: Box, min_voxel_count: float) -> np.ndarray:
    """Return the indices (3, voxels) of the components that are neither the largest nor of `min_voxel_count` voxels.

    Args:
        mask: The part of a boolean volume inside `box`. The indices refer to the volume.
    """
    components, component_count = ndimage.label(mask, np.ones((3, 3, 3)))
    if component_count < 2:
        return np.empty((3, 0), np.intp)
    foreground_components = components[mask]
    sizes = np.bincount(foreground_components)
    is_small = (sizes < min_voxel_count) & (sizes < sizes.max())
    flat_indices = np.flatnonzero(mask)[is_small[foreground_components]]
    return np.stack(np.unravel_index(flat_indices, mask.shape)) + [[side.start] for side in box]


class CleanUpd(MapTransform):
    """Remove false positives from the logits in "pred", in place.

    Adds "retained_fractions": per frame, the fraction of the foreground that the component rule retains.

    Args:
        rules: The `clean_up` option; see `PostprocessingRules`.
    """

    def __init__(self, task: Task, rules: Mapping[str, Any] | None) -> None:
        super().__init__("pred")
        self.task = task
        self.rules = PostprocessingRules.from_config(rules or {}, task)

    def _remove_small_components(self, logits: FrameLogits, voxel_ml: float) -> float:
        """Return the fraction of the foreground that is retained."""
        classes = logits.compute_classes().cpu().numpy()
        foreground_count = np.count_nonzero(classes)
        if not foreground_count:
            return 1.0
        min_voxel_count = self.rules.min_component_ml / voxel_ml
        if self.rules.component_mode == "each":
            removed = [
                _find_small_components(classes[box] == class_index, box, min_voxel_count)
                for class_index, box in enumerate(ndimage.find_objects(classes), 1)
                if box
            ]
        else:
            box = find_bounding_box(classes)
            removed = [_find_small_components(classes[box] > 0, box, min_voxel_count)]
        voxels = np.concatenate(removed, 1)
        if voxels.size:
            logits.set_background(torch.from_numpy(voxels).to(logits.values.device).unbind())
        return float(1 - voxels.shape[1] / foreground_count)

    def _apply_rules(self, logits: FrameLogits, voxel_ml: float) -> float:
        for output, bias in self.rules.biases.items():
            logits.add_bias(output, bias)
        retained_fraction = self._remove_small_components(logits, voxel_ml) if self.rules.component_mode else 1.0
        for output, min_volume_ml in self.rules.min_volumes_ml.items():
            if logits.count_voxels(output) * voxel_ml < min_volume_ml:
                logits.remove_output(output)
        return retained_fraction

    def __call__(self, data: Mapping[str, Any]) -> Item:
        voxel_ml = compute_voxel_ml(get_affine(data["image"]))
        retained_fractions = []
        for logits in split_frames(data["pred"], self.task):
            if not torch.stack(logits.values.aminmax()).isfinite().all():
                filename = data["image"].meta.get("filename_or_obj")
                raise InputError(f"{filename} gave non-finite logits. Try --precision fp32.")
            retained_fractions.append(self._apply_rules(logits, voxel_ml))
        return {**data, "retained_fractions": retained_fractions}
