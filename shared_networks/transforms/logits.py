"""The logits of one frame, dense or as the top k of each voxel, and the operations of post-processing on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..datasets.tasks import Task
from ..metrics.overlap import Box

SATURATED_LOGIT = 12.0  # its sigmoid differs from 1 by less than 1e-5
CHUNK_VOXEL_COUNT = 1 << 20  # voxels per operation on a CPU, sized for its cache
GPU_CHUNK_VOXEL_COUNT = 1 << 25
MIN_PROBABILITY = 0.02  # smaller ones count as 0 in `sum_probabilities`
TOP_K = 4


def count_chunk_slices(volume: Tensor, divisor: int = 1) -> int:
    """Return how many slices of `volume` (..., slices, rows, columns) to process in one operation."""
    voxel_count = CHUNK_VOXEL_COUNT if volume.is_cpu else GPU_CHUNK_VOXEL_COUNT
    return max(1, voxel_count // divisor // math.prod(volume.shape[-2:]))


def logits_to_probabilities(logits: Tensor, task: Task) -> Tensor:
    """Apply a sigmoid to regions, or a softmax to classes, of `logits` (outputs, *spatial)."""
    return logits.float().sigmoid() if task.regions else logits.float().softmax(0)


def compute_argmax(logits: Tensor, outputs: Sequence[int]) -> Tensor:
    """Return the entry of ascending `outputs` with the largest logit, as uint8. It is faster than `Tensor.argmax`."""
    winners = torch.zeros(logits.shape[1:], dtype=torch.uint8, device=logits.device)
    maximum = logits[0]
    for output, channel in zip(outputs[1:], logits[1:], strict=True):
        torch.maximum(winners, (channel > maximum).view(torch.uint8) * output, out=winners)
        maximum = torch.maximum(maximum, channel)
    return winners


def fill_positive(classes: Tensor, logits: Tensor, class_index: int, use_numpy: bool = True) -> None:
    """Set `classes` to `class_index` where `logits` are positive. On the host, NumPy is several times faster."""
    if use_numpy and logits.is_cpu and logits.dtype == torch.float32:
        np.copyto(classes.numpy(), class_index, where=logits.detach().numpy() > 0)
    else:
        classes.masked_fill_(logits > 0, class_index)


def logits_to_classes(logits: Tensor, task: Task, outputs: Sequence[int] | None = None) -> Tensor:
    """Return the uint8 class index of each voxel.

    Args:
        logits: Shape (outputs, slices, rows, columns).
        outputs: The ascending class indices, from 0, of the channels of a softmax, if it has only some of them.
    """
    classes = torch.zeros(logits.shape[1:], dtype=torch.uint8, device=logits.device)
    step = count_chunk_slices(logits)
    for chunk, chunk_classes in zip(logits.split(step, 1), classes.split(step), strict=True):
        if task.regions:
            for region, class_index in zip(chunk, task.region_classes, strict=True):
                fill_positive(chunk_classes, region, class_index)
        else:
            chunk_classes.copy_(compute_argmax(chunk, outputs or range(len(chunk))))
    return classes


@dataclass
class DenseLogits:
    """Every logit of one frame. The methods modify `values` (outputs, slices, rows, columns) in place."""

    values: Tensor
    task: Task

    def compute_classes(self) -> Tensor:
        return logits_to_classes(self.values, self.task)

    def add_bias(self, output: int, bias: float) -> None:
        self.values[output].add_(bias)

    def set_background(self, voxels: Sequence[Tensor]) -> None:
        """Make the voxels at three index tensors background."""
        slices, rows, columns = voxels
        self.values[:, slices, rows, columns] = -SATURATED_LOGIT
        if not self.task.regions:
            self.values[0, slices, rows, columns] = SATURATED_LOGIT

    def count_voxels(self, output: int) -> int:
        mask = self.values[output] > 0 if self.task.regions else self.compute_classes() == output
        return int(torch.count_nonzero(mask))

    def remove_output(self, output: int) -> None:
        self.values[output] = -SATURATED_LOGIT if self.task.regions else self.values[0] - SATURATED_LOGIT

    def crop(self, box: Box, outputs: list[int] | None = None) -> Tensor:
        """Return the float32 logits of `outputs`, or of all outputs, inside `box`."""
        values = self.values[:, *box]
        return (values if outputs is None else values[outputs]).float()

    def sum_probabilities(self) -> Tensor:
        """Return (3, structures): the probability inside the mask, the total probability, and the mask's voxel count.

        Every second row and column is sampled.
        """
        values = self.values[:, :, ::2, ::2]
        sums = torch.zeros(3, len(self.task.structures), device=values.device)
        for chunk in values.split(count_chunk_slices(values, 8), 1):
            chunk = chunk.float().contiguous()
            probabilities = logits_to_probabilities(chunk, self.task)
            if self.task.regions:
                masks = chunk.sign().clamp_(min=0)
            else:
                probabilities = probabilities[1:]
                indices = torch.arange(1, len(chunk), device=chunk.device, dtype=torch.uint8)
                masks = logits_to_classes(chunk, self.task) == indices.view(-1, 1, 1, 1)
            probabilities = torch.threshold(probabilities, MIN_PROBABILITY, 0.0).flatten(1)
            masks = masks.flatten(1).float()
            sums += torch.stack([(probabilities * masks).sum(1), probabilities.sum(1), masks.sum(1)])
        return 4 * sums


@dataclass
class TopKLogits:
    """The `TOP_K` largest logits of each voxel, whose memory does not depend on the number of classes.

    It has the methods of `DenseLogits`, for one frame of a softmax output.

    Attributes:
        values: float16 of shape (frames * TOP_K, slices, rows, columns), up to a constant per voxel.
        indices: The uint8 class index of each value.
        class_count: The number of classes, with the background.
    """

    values: Tensor
    indices: Tensor
    class_count: int

    @classmethod
    def allocate(cls, frame_count: int, class_count: int, shape: Sequence[int], device: torch.device) -> "TopKLogits":
        values = torch.empty((frame_count * TOP_K, *shape), dtype=torch.float16, device=device)
        return cls(values, torch.empty_like(values, dtype=torch.uint8), class_count)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.indices.nbytes

    def to(self, device: torch.device, copy: bool = False) -> "TopKLogits":
        return replace(self, values=self.values.to(device, copy=copy), indices=self.indices.to(device, copy=copy))

    def split_frames(self) -> list["TopKLogits"]:
        """Return a view of each frame."""
        pairs = zip(self.values.split(TOP_K), self.indices.split(TOP_K), strict=True)
        return [TopKLogits(values, indices, self.class_count) for values, indices in pairs]

    def write(self, box: Box, logits: Tensor) -> None:
        """Store the largest of `logits` (classes, *box shape). NaN counts as largest, so it stays detectable."""
        step = count_chunk_slices(logits, 8)
        targets = zip(self.values[:, *box].split(step, 1), self.indices[:, *box].split(step, 1), strict=True)
        for chunk, (values, indices) in zip(logits.split(step, 1), targets, strict=True):
            largest = chunk.movedim(0, -1).contiguous().topk(TOP_K)
            relative_values = largest.values - largest.values[..., :1]  # float16 is most precise near 0
            values.copy_(relative_values.movedim(-1, 0))
            indices.copy_(largest.indices.movedim(-1, 0))

    def _split_chunks(self) -> list[tuple[Tensor, Tensor]]:
        step = count_chunk_slices(self.values)
        return list(zip(self.values.split(step, 1), self.indices.split(step, 1), strict=True))

    def compute_classes(self) -> Tensor:
        classes = torch.empty_like(self.indices[0])
        targets = classes.split(count_chunk_slices(self.values))
        for (values, indices), target in zip(self._split_chunks(), targets, strict=True):
            target.copy_(indices.gather(0, compute_argmax(values, range(TOP_K))[None].long())[0])
        return classes

    def add_bias(self, output: int, bias: float) -> None:
        for values, indices in self._split_chunks():
            values.add_(indices == output, alpha=bias)

    def set_background(self, voxels: Sequence[Tensor]) -> None:
        slices, rows, columns = voxels
        for rank in range(TOP_K):
            self.values[rank, slices, rows, columns] = -SATURATED_LOGIT if rank else SATURATED_LOGIT
            self.indices[rank, slices, rows, columns] = rank

    def count_voxels(self, output: int) -> int:
        return int(torch.count_nonzero(self.compute_classes() == output))

    def remove_output(self, output: int) -> None:
        for values, indices in self._split_chunks():
            values.copy_(torch.where(indices == output, values.amin(0) - SATURATED_LOGIT, values))

    def crop(self, box: Box, outputs: list[int] | None = None) -> Tensor:
        """Return dense float32 logits inside `box`. The omitted classes share the smallest stored probability."""
        values = self.values[:, *box].float()
        outputs = outputs or list(range(self.class_count))
        channel_of_class = torch.full((self.class_count,), len(outputs))  # the last channel collects the other classes
        channel_of_class[outputs] = torch.arange(len(outputs))
        channels = channel_of_class.to(values.device)[self.indices[:, *box].long()]
        floor = values.amin(0) - math.log(self.class_count)
        return floor.repeat(len(outputs) + 1, 1, 1, 1).scatter_(0, channels, values)[:-1]

    def sum_probabilities(self) -> Tensor:
        sums = torch.zeros(3, self.class_count, dtype=torch.float64, device=self.values.device)
        for values, indices in self._split_chunks():
            probabilities = values[:, :, ::2, ::2].flatten(1).float().softmax(0)
            probabilities = torch.threshold(probabilities, MIN_PROBABILITY, 0.0).double()
            indices = indices[:, :, ::2, ::2].flatten(1)
            largest, ranks = probabilities.max(0, keepdim=True)
            classes = indices.gather(0, ranks)[0]
            sums[0] += classes.bincount(largest[0], self.class_count)
            sums[1] += indices.flatten().bincount(probabilities.flatten(), self.class_count)
            sums[2] += classes.bincount(minlength=self.class_count)
        return 4 * sums[:, 1:]


FrameLogits = DenseLogits | TopKLogits


def split_frames(prediction: Any, task: Task) -> Sequence[FrameLogits]:
    """Return a view of each frame of an inferer's output (frames * outputs, slices, rows, columns)."""
    if isinstance(prediction, TopKLogits):
        return prediction.split_frames()
    logits = torch.as_tensor(prediction).as_subclass(Tensor)  # a view whatever the strides, unlike convert_to_tensor
    return [DenseLogits(frame, task) for frame in logits.unflatten(0, (-1, task.output_count))]
