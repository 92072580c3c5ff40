"""Validation during training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from ignite.metrics import Metric
from monai.engines import SupervisedEvaluator

from ..datasets.tasks import Task
from ..inference.evaluators import VolumeEvaluator, add_logits, postprocess_item
from ..inference.fallback import HOST, run_with_host_fallback
from ..inference.inferers import VolumeInferer
from ..metrics.overlap import compute_dice, get_structure_mask
from ..runtime.distributed import all_gather_object, get_rank, get_world_size
from ..transforms.logits import split_frames
from .datasets import CachedVolumes


class ValidationEvaluator(VolumeEvaluator):
    """Computes Dice on entire preprocessed volumes, which are sharded over the processes.

    After `run`, `state.metrics` holds "val_dice", "val_<structure>" and the results of any other metrics.

    Args:
        key_val_metric, additional_metrics: More Ignite metrics, by name. In the output that they see, "pred" and
            "label" are binary masks with a channel for each of the network's outputs.
    """

    def __init__(
        self,
        dataset: CachedVolumes,
        task: Task,
        key_val_metric: Mapping[str, Metric] | None = None,
        additional_metrics: Mapping[str, Metric] | None = None,
        **kwargs: Any,
    ) -> None:
        self.local_indices = range(get_rank(), len(dataset), get_world_size())
        super().__init__(val_data_loader=self.local_indices, **kwargs)
        self.dataset = dataset
        self.task = task
        self._case_scores: list[list[float]] = []
        self.add_event_handler(Events.ITERATION_COMPLETED, self._score_case)
        self.extra_metrics = {**(key_val_metric or {}), **(additional_metrics or {})}
        for name, metric in self.extra_metrics.items():
            metric.attach(self, name)

    def _iteration(self, engine: SupervisedEvaluator, batchdata: Any) -> Any:
        self.state.output = None  # release the previous case's logits
        item = add_logits(self.dataset[batchdata], self.inferer, self.network)
        return [postprocess_item(item, self.postprocessing, self.processing_device)]

    def _score_case(self) -> None:
        item = self.state.output[0]

        def compute_classes(device: torch.device) -> np.ndarray:
            prediction = item["pred"].to(HOST) if device == HOST else item["pred"]
            return split_frames(prediction, self.task)[0].compute_classes().cpu().numpy()

        classes = run_with_host_fallback(compute_classes, self.processing_device, "Validation")
        scores = [
            compute_dice(get_structure_mask(classes, members), get_structure_mask(item["label"][0], members))
            for members in self.task.structures.values()
        ]
        self._case_scores.append(scores)
        if self.extra_metrics:
            item["pred"] = self._convert_to_binary_masks(classes)
            item["label"] = self._convert_to_binary_masks(item["label"][0])

    def _convert_to_binary_masks(self, classes: np.ndarray) -> torch.Tensor:
        outputs = list(self.task.regions.values()) or [[index] for index in range(self.task.output_count)]
        return torch.from_numpy(np.stack([np.isin(classes, members) for members in outputs])).float()

    def _clear_inferer_cache(self) -> None:
        if isinstance(self.inferer, VolumeInferer):
            self.inferer.clear_cache()

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self._case_scores = []
        self._clear_inferer_cache()
        if self.local_indices:
            super().run(global_epoch)
        self._clear_inferer_cache()
        self.state.output = None
        case_scores = [scores for process_scores in all_gather_object(self._case_scores) for scores in process_scores]
        mean_scores = np.ma.masked_invalid(case_scores).mean(0).tolist()  # None for a structure that no case has
        metrics = {
            f"val_{name}": score
            for name, score in zip(self.task.structures, mean_scores, strict=True)
            if score is not None
        }
        self.state.metrics |= {"val_dice": float(np.mean(list(metrics.values()) or [0.0])), **metrics}

    def compute_dice(self, epoch: int = 1) -> float:
        """Validate, and return the mean Dice."""
        self.run(epoch)
        return self.state.metrics["val_dice"]

    def get_scalar_metrics(self) -> dict[str, float]:
        """The last run's metrics. One with several values, such as one for each class, is numbered."""
        scalars = {}
        for name, metric in self.state.metrics.items():
            values = torch.as_tensor(metric, dtype=torch.float64).flatten().tolist()
            for index, value in enumerate(values):
                scalars[name if len(values) == 1 else f"{name}_{index}"] = value
        return scalars
