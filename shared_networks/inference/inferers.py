"""Inferers that map volumes (B, C, slices, rows, columns) to logits of the same spatial size."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from monai.utils import convert_to_tensor, fall_back_tuple
from torch import Tensor, nn
from torch.nn import functional as F

from ..datasets.tasks import Task
from ..metrics.overlap import Box
from ..networks.metadata_buffer import METADATA_KEY, decode_metadata
from ..transforms.context import compute_neighbor_offset, get_neighbor_indices
from ..transforms.logits import TOP_K, TopKLogits
from .fallback import HOST, get_processing_device, is_out_of_memory
from .predictor import NetworkPredictor
from .sliding_window import stream_windows

logger = logging.getLogger("segbundle")

MAX_DENSE_GB = 2.0
MAX_BATCH_LOGIT_COUNT = 1 << 28
HOST_ACCUMULATOR_BYTES = 1 << 30

Logits = Tensor | list[TopKLogits]


@dataclass(frozen=True)
class Placement:
    """Where and how one attempt at inference runs.

    Attributes:
        volume_device: Holds the input, the accumulators and the result.
    """

    predictor: NetworkPredictor
    volume_device: torch.device
    batch_size: int


class LogitBuffer:
    """Collects the logits of a batch of volumes box by box, densely or as `TopKLogits`.

    Args:
        volumes: The input (B, C, slices, rows, columns), on the device of the result.
        dtype: The type of dense logits.
        top_k_class_count: The number of classes if only the top k are stored, or else None.
    """

    def __init__(self, volumes: Tensor, frame_count: int, dtype: torch.dtype, top_k_class_count: int | None) -> None:
        self.volumes = volumes
        self.frame_count = frame_count
        self.dtype = dtype
        self.dense: Tensor | None = None
        self.top_k: list[TopKLogits] = []
        if top_k_class_count:
            for volume in volumes:
                self.top_k.append(TopKLogits.allocate(frame_count, top_k_class_count, volume.shape[1:], volume.device))

    def write(self, volume_index: int, frame_index: int, box: Box, logits: Tensor) -> None:
        """Store `logits` (outputs, *box shape)."""
        if self.top_k:
            self.top_k[volume_index].split_frames()[frame_index].write(box, logits.to(self.volumes.device))
            return
        if self.dense is None:
            shape = (len(self.volumes), self.frame_count, len(logits), *self.volumes.shape[2:])
            self.dense = self.volumes.new_empty(shape, dtype=self.dtype)
        self.dense[volume_index, frame_index][(slice(None), *box)] = logits

    def get_logits(self) -> Logits:
        return self.top_k if self.dense is None else self.dense.flatten(1, 2)


class VolumeInferer(Inferer):
    """Runs an optimized copy of the network, which is rebuilt whenever the network's weights change.

    The logits stay on a CUDA device while its memory suffices. When it does not, the inferer halves the batch, then
    keeps the volume on the host, and finally runs the network there too.

    Args:
        dtype: The type that the network computes in.
        mirror: Axes of the volume. The logits are averaged over all their flips.
        batch_size: Windows or slices per forward pass; by default as many as suit the device.
        task: Gives the number of outputs, without which memory is not bounded.
        max_dense_gb: If the logits of a softmax over many classes would take more, the result is a list with one
            `TopKLogits` per volume. Raise it for a post-processing transform that needs a tensor.
    """

    def __init__(
        self, dtype: torch.dtype, mirror: Sequence[int], batch_size: int | None, task: Task | None, max_dense_gb: float
    ) -> None:
        self.dtype = dtype
        self.mirror = list(mirror)
        self.batch_size = batch_size
        self.task = task
        self.max_dense_gb = max_dense_gb
        self.output_count = task.output_count if task else 1
        self._predictor: NetworkPredictor | None = None

    def clear_cache(self) -> None:
        """Drop the optimized copy. Training must call this, because fused optimizers change weights undetectably."""
        self._predictor = None

    def _get_top_k_class_count(self, voxel_count: int, dtype: torch.dtype) -> int | None:
        if not self.task or self.task.regions or self.output_count <= 2 * TOP_K:
            return None
        dense_gb = voxel_count * self.output_count * dtype.itemsize / 1e9
        return self.output_count if dense_gb > self.max_dense_gb else None

    def _limit_batch_size(self, batch_voxel_count: int, sample_voxel_count: int) -> int:
        batch_voxel_count = min(batch_voxel_count, MAX_BATCH_LOGIT_COUNT // self.output_count)
        return self.batch_size or max(1, batch_voxel_count // sample_voxel_count)

    def _choose_batch_size(self, shape: Sequence[int], predictor: NetworkPredictor) -> int:
        raise NotImplementedError

    def _infer(self, volumes: Tensor, affine: Tensor | None, placement: Placement) -> Logits:
        raise NotImplementedError

    def _list_placements(self, shape: Sequence[int], predictor: NetworkPredictor) -> list[Placement]:
        """Return the placements with the network on its device, by decreasing need of GPU memory."""
        batch_size = self._choose_batch_size(shape, predictor)
        placements = []
        for volume_device in dict.fromkeys([get_processing_device(predictor.device), HOST]):
            for shift in range(batch_size.bit_length()):
                placements.append(Placement(predictor, volume_device, batch_size >> shift))
        return placements

    def _infer_with_fallback(self, volumes: Tensor, affine: Tensor | None, predictor: NetworkPredictor) -> Logits:
        placements = self._list_placements(volumes.shape[2:], predictor)
        for placement in placements:
            try:
                return self._infer(volumes.to(placement.volume_device), affine, placement)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
        logger.warning("The network does not fit in the memory of %s, so this scan runs on the CPU.", predictor.device)
        return self._infer(volumes.to(HOST), affine, replace(placements[-1], predictor=predictor.host_predictor))

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Logits:
        affine = inputs.affine.reshape(-1, 4, 4)[0] if isinstance(inputs, MetaTensor) else None
        with torch.inference_mode(False), torch.no_grad():  # other threads modify the logits in place
            if self._predictor is None or not self._predictor.matches(network):
                self._predictor = NetworkPredictor(network, self.dtype, self.mirror)
            return self._infer_with_fallback(convert_to_tensor(inputs, track_meta=False), affine, self._predictor)


class BatchedSliceInferer(VolumeInferer):
    """Runs a 2D network over batches of entire slices. The logits are float16.

    Args:
        channels: The channels of one frame. A volume with more holds several frames, whose logits are concatenated.
        context: The offset in slices of the two neighbors that the network also takes; 0 for none.
        spacing: The voxel size in mm that `context` refers to. Thicker slices get a smaller offset.
    """

    def __init__(
        self,
        channels: int,
        dtype: torch.dtype = torch.float32,
        mirror: Sequence[int] = (),
        batch_size: int | None = None,
        context: int = 0,
        spacing: Sequence[float] | None = None,
        task: Task | None = None,
        max_dense_gb: float = MAX_DENSE_GB,
    ) -> None:
        super().__init__(dtype, mirror, batch_size, task, max_dense_gb)
        self.channels = channels
        self.context = context
        self.spacing = spacing

    def _choose_batch_size(self, shape: Sequence[int], predictor: NetworkPredictor) -> int:
        batch_voxel_count = 1 << 22 if predictor.device.type == "cuda" else 1 << 19
        return min(shape[0], self._limit_batch_size(batch_voxel_count, math.prod(shape[1:])))

    def _extract_slices(self, frame: Tensor, start: int, stop: int, offset: int) -> Tensor:
        """Return the network's input (stop - start, channels * input slices, rows, columns)."""
        if not offset:
            return frame[:, start:stop].transpose(0, 1)
        indices = torch.from_numpy(get_neighbor_indices(np.arange(start, stop), offset, frame.shape[1]))
        return frame[:, indices.to(frame.device, non_blocking=True).T].transpose(0, 1).flatten(1, 2)

    def _infer(self, volumes: Tensor, affine: Tensor | None, placement: Placement) -> Logits:
        offset = round(compute_neighbor_offset(self.context, self.spacing, affine))
        slice_count, row_count, column_count = volumes.shape[2:]
        step = math.ceil(slice_count / math.ceil(slice_count / placement.batch_size))  # batches of even size
        class_count = self._get_top_k_class_count(volumes.numel() // self.channels, torch.float16)
        buffer = LogitBuffer(volumes, volumes.shape[1] // self.channels, torch.float16, class_count)
        for volume_index, volume in enumerate(volumes):
            for frame_index, frame in enumerate(volume.unflatten(0, (-1, self.channels))):
                for start in range(0, slice_count, step):
                    stop = min(start + step, slice_count)
                    slices = self._extract_slices(frame, start, stop, offset)
                    slices = F.pad(slices, (0, -column_count % 16, 0, -row_count % 16))
                    logits = placement.predictor(slices)[:, :, :row_count, :column_count].transpose(0, 1)
                    buffer.write(volume_index, frame_index, (slice(start, stop),), logits)
                    del logits  # before the next batch is allocated
        return buffer.get_logits()


class WindowInferer(VolumeInferer):
    """Runs a 3D network over sliding windows with Gaussian blending. The logits are float32.

    Args:
        overlap: The fraction of a window that its neighbor shares.
        fit_window: Whether a volume of up to `MAX_FITTED_VOXEL_COUNT` voxels is one window of its own size. By default
            the metadata in the network decides, because MONAI Label replaces the weights under a running inferer.
    """

    MAX_FITTED_VOXEL_COUNT = 176 * 208 * 176

    def __init__(
        self,
        patch_size: Sequence[int],
        overlap: float = 0.5,
        fit_window: bool | None = None,
        dtype: torch.dtype = torch.float32,
        mirror: Sequence[int] = (),
        batch_size: int | None = None,
        task: Task | None = None,
        max_dense_gb: float = MAX_DENSE_GB,
    ) -> None:
        super().__init__(dtype, mirror, batch_size, task, max_dense_gb)
        self.patch_size = list(patch_size)
        self.overlap = overlap
        self.fit_window = fit_window
        self._stored_fit_window: tuple[NetworkPredictor, bool] | None = None

    def clear_cache(self) -> None:
        super().clear_cache()
        self._stored_fit_window = None

    def fits_window(self, network: nn.Module) -> bool:
        """Return `fit_window`, or else what the metadata of all members of `network` allows."""
        if self.fit_window is not None:
            return self.fit_window
        buffers = [buffer for name, buffer in network.named_buffers() if name.rpartition(".")[2] == METADATA_KEY]
        return bool(buffers) and all(decode_metadata(buffer).inference_config.fit_window for buffer in buffers)

    def _is_single_window(self, shape: Sequence[int], predictor: NetworkPredictor) -> bool:
        voxel_count = math.prod(shape)
        if voxel_count > min(self.MAX_FITTED_VOXEL_COUNT, MAX_BATCH_LOGIT_COUNT // self.output_count):
            return False
        if self.fit_window is not None:
            return self.fit_window
        if self._stored_fit_window is None or self._stored_fit_window[0] is not predictor:
            self._stored_fit_window = (predictor, self.fits_window(predictor.network))  # it synchronizes a GPU
        return self._stored_fit_window[1]

    def _choose_batch_size(self, shape: Sequence[int], predictor: NetworkPredictor) -> int:
        if self._is_single_window(shape, predictor):
            return 1
        batch_voxel_count = 1 << 23 if predictor.device.type == "cuda" else 1 << 20
        return self._limit_batch_size(batch_voxel_count, math.prod(self.patch_size))

    def _infer(self, volumes: Tensor, affine: Tensor | None, placement: Placement) -> Logits:
        shape = volumes.shape[2:]
        if self._is_single_window(shape, placement.predictor):
            logits = placement.predictor(volumes)
            return volumes.new_empty(logits.shape, dtype=torch.float32).copy_(logits)
        accumulator_bytes = HOST_ACCUMULATOR_BYTES
        if volumes.is_cuda:
            accumulator_bytes = torch.cuda.get_device_properties(volumes.device).total_memory // 4
        class_count = self._get_top_k_class_count(len(volumes) * math.prod(shape), torch.float32)
        buffer = LogitBuffer(volumes, 1, torch.float32, class_count)
        for index, volume in enumerate(volumes):
            stream_windows(
                volume,
                placement.predictor,
                partial(buffer.write, index, 0),
                fall_back_tuple(self.patch_size, shape),
                self.overlap,
                placement.batch_size,
                accumulator_bytes // (4 * self.output_count),
            )
        return buffer.get_logits()
