"""Convert the network's logits to a mask on the scan's grid."""

from collections.abc import Iterator, Mapping
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from torch import Tensor

from ..datasets.tasks import Task
from ..errors import InputError
from ..images.geometry import MAX_VOXEL_COUNT, Scan, reorient_scan
from ..metrics.overlap import Box, find_bounding_box
from .logits import FrameLogits, logits_to_classes, logits_to_probabilities, split_frames
from .preprocessing import Item, get_affine

SLAB_VOXEL_COUNT = 1 << 21  # output voxels that are interpolated at once
MAX_SLAB_LOGIT_COUNT = 1 << 25

# Per axis of the network's grid, the coordinate on that grid of each voxel of the scan.
Coordinates = list[np.ndarray]


def _is_unit_range(coordinates: np.ndarray) -> bool:
    return np.array_equal(coordinates, np.floor(coordinates[0]) + np.arange(len(coordinates)))


def _interpolate(logits: Tensor, coordinates: Coordinates) -> Tensor:
    """Interpolate `logits` (outputs, slices, rows, columns) linearly, replicating the border."""
    for axis in (3, 1, 2):  # gathering columns is the slowest step, so it precedes any upsampling
        last_index = logits.shape[axis] - 1
        clipped = coordinates[axis - 1].clip(0, last_index)
        if _is_unit_range(clipped):
            logits = logits.narrow(axis, int(clipped[0]), len(clipped))
            continue
        lower = np.floor(clipped).astype(np.int64)
        lower_indices = torch.from_numpy(lower).to(logits.device)
        upper_indices = (lower_indices + 1).clamp(max=last_index)
        weights = torch.from_numpy((clipped - lower).astype(np.float32)).to(logits.device).view(-1, *[1] * (3 - axis))
        logits = logits.index_select(axis, lower_indices).lerp_(logits.index_select(axis, upper_indices), weights)
    return logits


def get_mask_array(item: Item) -> np.ndarray:
    """Return "pred" after `RestoreGridd` as an array (x, y, z, frames), without a copy."""
    return np.moveaxis(torch.as_tensor(item["pred"]).as_subclass(Tensor).cpu().numpy(), 0, 3)


class RestoreGridd(MapTransform):
    """Interpolate the logits at the scan's voxels and classify them there. Cropped margins become background.

    "pred" becomes uint8 label values of shape (frames, x, y, z), on the host. The inverse mapping is read from the
    affine of "image", so any cropping, padding, flipping or resizing transform may precede the network.

    Args:
        label_values: The label scheme of the mask.
        keep_probabilities: Whether to add "probabilities", float32 of shape (x, y, z, frames, outputs).
    """

    def __init__(self, task: Task, label_values: str | None = None, keep_probabilities: bool = False) -> None:
        super().__init__("pred")
        self.task = task
        self.keep_probabilities = keep_probabilities
        self.mask_values = task.get_mask_values(label_values)

    def _iterate_slabs(
        self, classes: np.ndarray, coordinates: Coordinates
    ) -> Iterator[tuple[Box, Coordinates, np.ndarray]]:
        """Yield boxes of the scan, each with its coordinates and the part of `classes` around it.

        Unless probabilities are kept, the boxes cover only the voxels near the foreground.
        """
        slices, rows, columns = (
            np.flatnonzero((axis_coordinates > -0.501) & (axis_coordinates < length - 0.499))
            for axis_coordinates, length in zip(coordinates, classes.shape, strict=True)
        )
        slab_voxel_count = min(SLAB_VOXEL_COUNT, MAX_SLAB_LOGIT_COUNT // self.task.output_count)
        step = max(1, slab_voxel_count // (len(coordinates[1]) * len(coordinates[2])))
        for start in range(0, len(slices), step):
            indices = [slices[start : start + step], rows, columns]
            first, last = coordinates[0][indices[0][[0, -1]]]
            nearby_classes = classes[max(0, int(first)) : int(last) + 2]
            if not self.keep_probabilities:
                foreground = find_bounding_box(nearby_classes)
                nearby_classes = nearby_classes[foreground]
                for axis in (1, 2):
                    positions = coordinates[axis][indices[axis]]
                    is_near = (positions > foreground[axis].start - 1) & (positions < foreground[axis].stop)
                    indices[axis] = indices[axis][is_near]
                if not (nearby_classes.size and len(indices[1]) and len(indices[2])):
                    continue
            box = tuple(slice(axis_indices[0], axis_indices[-1] + 1) for axis_indices in indices)
            yield box, [coordinates[axis][box[axis]] for axis in range(3)], nearby_classes

    def _restore_frame(
        self, logits: FrameLogits, coordinates: Coordinates, mask: np.ndarray, probabilities: np.ndarray | None
    ) -> None:
        """Fill `mask` (slices, rows, columns) and `probabilities` (slices, rows, columns, outputs)."""
        classes = logits.compute_classes().cpu().numpy()
        needs_logits = probabilities is not None or not all(map(_is_unit_range, coordinates))
        for box, slab_coordinates, nearby_classes in self._iterate_slabs(classes, coordinates):
            if not needs_logits:
                source_box = tuple(slice(int(axis[0]), int(axis[-1]) + 1) for axis in slab_coordinates)
                mask[box] = self.mask_values.take(classes[source_box])
                continue
            source_box = tuple(slice(max(0, int(axis[0])), int(axis[-1]) + 2) for axis in slab_coordinates)
            local_coordinates = [axis - side.start for axis, side in zip(slab_coordinates, source_box, strict=True)]
            candidates = None  # only a class that is predicted nearby can be predicted in the slab
            if not self.task.regions:
                candidates = [0, *np.flatnonzero(np.bincount(nearby_classes[nearby_classes > 0])).tolist()]
            if probabilities is None:
                slab = _interpolate(logits.crop(source_box, candidates), local_coordinates)
            else:
                slab = _interpolate(logits.crop(source_box), local_coordinates)
                probabilities[box] = logits_to_probabilities(slab, self.task).movedim(0, 3).cpu().numpy()
                slab = slab if candidates is None else slab[candidates]
            mask[box] = self.mask_values.take(logits_to_classes(slab, self.task, candidates).cpu().numpy())

    def _allocate_probabilities(self, name: str, mask: np.ndarray) -> np.ndarray:
        if mask.size * self.task.output_count > MAX_VOXEL_COUNT:
            raise InputError(f"{name} would have over {MAX_VOXEL_COUNT:,} probabilities. Crop it, or do not save them.")
        probabilities = np.zeros((*mask.shape, self.task.output_count), np.float32, order="F")
        if not self.task.regions:
            probabilities[..., 0] = 1
        return probabilities

    def __call__(self, data: Mapping[str, Any]) -> Item:
        item = dict(data)
        geometry = data["scan"].geometry
        frames = split_frames(data["pred"], self.task)
        world_to_network = np.linalg.inv(get_affine(data["image"]))
        orientation = nib.io_orientation(world_to_network @ geometry.affine)
        mask = np.zeros((*geometry.shape, len(frames)), np.uint8, order="F")
        mask_view = reorient_scan(Scan("", mask, geometry), orientation)  # with the network's axis order
        scan_to_network = np.round(world_to_network @ mask_view.geometry.affine, 9)
        scales = np.diag(scan_to_network)[:3]
        is_axis_aligned = np.allclose(scan_to_network[:3, :3], np.diag(scales), atol=1e-5)
        if frames[0].values.shape[1:] != data["image"].shape[1:] or not is_axis_aligned:
            raise InputError(
                "`preprocessing` must not rotate the scan, and the network must return logits of its input's size."
            )
        coordinates = [
            np.round(scales[axis] * np.arange(length) + scan_to_network[axis, 3], 4)
            for axis, length in enumerate(mask_view.geometry.shape)
        ]
        probability_view = None
        if self.keep_probabilities:
            item["probabilities"] = self._allocate_probabilities(data["scan"].name, mask)
            probability_view = reorient_scan(Scan("", item["probabilities"], geometry), orientation).voxels
        for index, logits in enumerate(frames):
            probabilities = None if probability_view is None else probability_view[:, :, :, index]
            self._restore_frame(logits, coordinates, mask_view.voxels[:, :, :, index], probabilities)
        item["pred"] = MetaTensor(torch.from_numpy(mask).movedim(3, 0), affine=torch.from_numpy(geometry.affine))
        return item
