"""Convert a case's files to the network's input, a MetaTensor of shape (channels, slices, rows, columns).

Each transform runs on the device of its input and updates the affine, from which `RestoreGridd` inverts them all.
MONAI's equivalents record their operations and copy the volume at each step, which takes several times as long.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform, RandomizableTrait
from monai.utils import convert_to_tensor
from nibabel.affines import voxel_sizes
from torch import Tensor
from torch.nn import functional as F

from ..datasets.cases import as_case
from ..datasets.loading import compute_fingerprint, read_aligned_label, read_image, require_ct_orientation
from ..datasets.tasks import Task
from ..errors import InputError, require_choice
from ..images.geometry import Scan, compute_standard_orientation, format_shape, reorient_scan, subsample_for_preview
from ..schemas.recipe import check_intensity
from .foreground import (
    compute_signal_mask,
    find_foreground_box,
    find_padding_values,
    remove_background_noise,
    sort_signal,
)

MAX_NETWORK_VOXEL_COUNT = 2**28
MAX_PINNED_BYTES = 2**28  # torch never returns pinned memory to the system, so larger scans do without it
RESIZE_SLICE_COUNT = 16  # slices that are resized at once
DEVICE_KEY = "preprocessing_device"  # the optional entry of an item that `LoadScand` reads its device from
ORIENTATION_KEY = "anatomical_orientation"  # the optional entry that overrides the header's orientation

Item = dict[str, Any]


def get_affine(tensor: MetaTensor) -> np.ndarray:
    return tensor.affine.numpy()


def _replace_voxels(source: MetaTensor, voxels: Tensor, scale: Any = 1.0, offset: Any = 0.0) -> MetaTensor:
    """Return `voxels` with the metadata of `source`, where index i lies at the source's index `scale * i + offset`."""
    index_transform = np.eye(4)
    index_transform[:3, :3] *= scale
    index_transform[:3, 3] = offset
    return MetaTensor(voxels, meta={**source.meta, "affine": torch.from_numpy(get_affine(source) @ index_transform)})


def _copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a contiguous tensor. Its axes are permuted and flipped after the transfer."""
    flipped_axes = [axis for axis, stride in enumerate(array.strides) if stride < 0]
    tensor = torch.from_numpy(np.flip(array, tuple(flipped_axes)))
    if device.type == "cuda" and tensor.nbytes <= MAX_PINNED_BYTES:
        tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    tensor = tensor.to(device, non_blocking=True)
    if flipped_axes:
        tensor = tensor.flip(flipped_axes)
    return tensor.contiguous()


class ScanTransform(MapTransform):
    """Acts on "image", and on "label" if it is loaded. `settings` are stored with trained weights.

    So is `transform_id`, which stays the same if a class is renamed.
    """

    transform_id: str

    def __init__(self, **settings: Any) -> None:
        super().__init__(["image", "label"], allow_missing_keys=True)
        self.settings = settings

    def get_loaded_keys(self, item: Item) -> list[str]:
        return [key for key in ("image", "label") if isinstance(item.get(key), Tensor)]


class LoadScand(ScanTransform):
    """Read and validate a case, and reorient it so that slices come first whatever the file's axis order.

    Adds "scan", the case as it was read, after `subsample_for_preview`. The tensors are created on the device in the
    item's `DEVICE_KEY`, or else on the host. Faint noise in the background of a masked MRI becomes 0.

    A CT whose header has no orientation raises InputError unless the item has `ORIENTATION_KEY`: a nibabel orientation
    from the stored axes to (slices, rows, columns), or None if the caller only needs "scan" to find that orientation.

    Args:
        labels: Whether to load "label" as class indices.
        keep_integers: Whether int16 and uint8 voxels keep their type, and may share memory with "scan", so that only
            the cropped volume is converted. Otherwise "image" is float32.
    """

    transform_id = "load_scan"

    def __init__(self, task: Task, labels: bool = False, keep_integers: bool = False) -> None:
        super().__init__()
        self.task = task
        self.labels = labels
        self.keep_integers = keep_integers

    def _convert_scan(
        self, scan: Scan, orientation: np.ndarray, device: torch.device, keep_integers: bool
    ) -> MetaTensor:
        reoriented = reorient_scan(scan, orientation)
        array = np.moveaxis(reoriented.voxels, 3, 0)
        if array.dtype in (np.int16, np.uint8):
            array = np.require(array, requirements=["WRITEABLE", "ALIGNED"])
        elif device.type == "cpu" or array.dtype != np.float32 or not array.flags.writeable:
            array = array.astype(np.float32, order="C")  # a copy, which later transforms may modify
        voxels = _copy_to_device(array, device)
        meta = {
            "original_affine": scan.geometry.affine,
            "spatial_shape": np.array(scan.geometry.shape),
            "filename_or_obj": scan.name,
            "affine": torch.from_numpy(reoriented.geometry.affine),
        }
        return MetaTensor(voxels if keep_integers else voxels.float(), meta=meta)

    def __call__(self, data: Mapping[str, Any]) -> Item:
        fields = dict(data)
        device = torch.device(fields.pop(DEVICE_KEY, "cpu"))
        orientation = fields.pop(ORIENTATION_KEY, None)
        case = as_case(fields, self.task)
        scan = read_image(case, self.task)
        if ORIENTATION_KEY not in data:
            require_ct_orientation(scan, self.task)
        if orientation is None:
            orientation = compute_standard_orientation(scan.geometry, self.task.plane)
        denoised_scan = scan if self.task.is_ct else replace(scan, voxels=remove_background_noise(scan.voxels))
        item: Item = {
            **case,
            "source": case,
            "scan": subsample_for_preview(scan),
            "image": self._convert_scan(denoised_scan, orientation, device, self.keep_integers),
            "image_meta_dict": {"affine": scan.geometry.affine},  # MONAI Label writes its mask with this
        }
        if self.labels and case.get("label"):
            classes = read_aligned_label(scan, case, self.task).astype(np.uint8, copy=False)
            item["label"] = self._convert_scan(replace(scan, voxels=classes), orientation, device, keep_integers=True)
            item["fingerprint"] = compute_fingerprint(scan)
        return item


class CropToBodyd(ScanTransform):
    """Crop the margins that hold only padding or, if `above` is set, only intensities up to it."""

    transform_id = "crop_foreground"

    def __init__(self, enabled: bool = True, above: float | None = None) -> None:
        super().__init__(crop=enabled)
        self.enabled = enabled
        self.above = above

    def __call__(self, data: Mapping[str, Any]) -> Item:
        item = dict(data)
        if not self.enabled:
            return item
        box = find_foreground_box(convert_to_tensor(item["image"], track_meta=False), self.above)
        if box:
            for key in self.get_loaded_keys(item):
                voxels = convert_to_tensor(item[key], track_meta=False)[:, *box]
                item[key] = _replace_voxels(item[key], voxels, offset=[side.start for side in box])
        return item


class NormalizeScand(ScanTransform):
    """Scale each channel, then subtract `mean` and divide by `std`. A float32 image is modified in place.

    Args:
        intensity: "method" is "window" (the values `low` to `high` become 0 to 1), "percentile" (those percentiles
            of the signal do) or "zscore" (the signal is clipped to those percentiles and standardized).
            Padding becomes 0.
    """

    transform_id = "normalize_intensity"

    def __init__(self, intensity: Mapping[str, Any]) -> None:
        super().__init__(intensity=dict(intensity))
        check_intensity("intensity", intensity)
        require_choice("intensity's method", intensity.get("method"), ("window", "percentile", "zscore"))
        self.method = intensity["method"]
        self.low = intensity["low"]
        self.high = intensity["high"]
        self.mean = intensity.get("mean", 0.0)
        self.std = intensity.get("std", 1.0)
        if not (self.low < self.high and self.std > 0):
            raise InputError(f"intensity is {dict(intensity)}, but needs low below high, and a positive std.")

    def _scale_signal(self, volume: Tensor, padding_values: set[float]) -> None:
        signal_mask = compute_signal_mask(volume, padding_values)
        values = sort_signal(volume, signal_mask)
        low = high = 0.0
        if len(values):
            ranks = [round(percentile / 100 * (len(values) - 1)) for percentile in (self.low, self.high)]
            low, high = torch.stack([values[rank] for rank in ranks]).tolist()
        if low == high:  # a binary image
            volume.copy_(signal_mask)
            return
        offset = low
        divisor = high - low
        if self.method == "zscore":
            values.clamp_(low, high).sub_(low).div_(high - low)
            mean = values.mean()
            std = values.sub_(mean).square_().mean().sqrt()  # Tensor.std is several times slower on a CPU
            relative_mean, relative_std = torch.stack([mean, std]).tolist()
            offset += relative_mean * divisor
            divisor *= relative_std
        volume.clamp_(low, high).sub_(offset).div_(divisor).mul_(signal_mask.view(torch.uint8))

    def __call__(self, data: Mapping[str, Any]) -> Item:
        item = dict(data)
        image = convert_to_tensor(item["image"], dtype=torch.float32, track_meta=False)
        if self.method == "window":
            image.clamp_(self.low, self.high).sub_(self.low).div_(self.high - self.low)
        else:
            image = image.contiguous()
            for volume, padding_values in zip(image, find_padding_values(image), strict=True):
                self._scale_signal(volume, padding_values)
        if (self.mean, self.std) != (0, 1):
            image.sub_(self.mean).div_(self.std)
        item["image"] = _replace_voxels(item["image"], image)
        return item


def _resize_image(image: Tensor, shape: Sequence[int], mode: str) -> Tensor:
    """Resize (channels, slices, rows, columns) within the slices with `mode`, then linearly across them."""
    if list(image.shape[2:]) != list(shape[1:]):
        resized = image.new_empty((*image.shape[:2], *shape[1:]))
        for slab, target in zip(image.split(RESIZE_SLICE_COUNT, 1), resized.split(RESIZE_SLICE_COUNT, 1), strict=True):
            target.copy_(F.interpolate(slab, size=list(shape[1:]), mode=mode, antialias=mode == "bilinear"))
        image = resized
    if image.shape[1] != shape[0]:
        flattened = image.flatten(2)[None]  # (1, channels, slices, rows * columns)
        size = [shape[0], flattened.shape[3]]
        image = F.interpolate(flattened, size=size, mode="bilinear", antialias=True).view(-1, *shape)
    return image.contiguous()


class Resampled(ScanTransform):
    """Resize the field of view to a voxel size, or each slice to a number of pixels. Labels take the nearest voxel.

    Args:
        spacing: Millimeters between slices, rows and columns.
        slice_size: Rows and columns of every slice, interpolated cubically as TransUNet does. It replaces `spacing`.
        add_slices: Whether to interpolate between slices that are further apart than `spacing`. A 2D network gains
            nothing from that, so its slices are resampled only when they are much thinner.
    """

    transform_id = "resample"

    def __init__(
        self, spacing: Sequence[float] | None, slice_size: Sequence[int] | None = None, add_slices: bool = True
    ) -> None:
        super().__init__(spacing=spacing, slice_size=slice_size)
        self.spacing = spacing
        self.slice_size = slice_size
        self.add_slices = add_slices

    def _compute_shape(self, image: MetaTensor) -> list[int]:
        shape = list(image.shape[1:])
        if self.slice_size:
            return [shape[0], *self.slice_size]
        if not self.spacing:
            return shape
        ratios = np.round(voxel_sizes(get_affine(image)) / self.spacing, 4)
        if not self.add_slices and ratios[0] > 0.7:
            ratios[0] = 1
        ratios[np.abs(ratios - 1) < 0.05] = 1
        return [max(1, round(length * ratio)) for length, ratio in zip(shape, ratios, strict=True)]

    def __call__(self, data: Mapping[str, Any]) -> Item:
        item = dict(data)
        shape = self._compute_shape(item["image"])
        channel_count, *source_shape = item["image"].shape
        if math.prod(shape) * channel_count > MAX_NETWORK_VOXEL_COUNT:
            raise InputError(
                f"{item['scan'].name} would have {channel_count} x {format_shape(shape)} voxels at the network's "
                f"resolution, over the limit of {MAX_NETWORK_VOXEL_COUNT:,}. Check its spacing, or crop it."
            )
        scale = np.array(source_shape) / shape
        for key in self.get_loaded_keys(item):
            voxels = convert_to_tensor(item[key], track_meta=False)
            if key == "label":
                voxels = F.interpolate(voxels[None], size=shape, mode="nearest-exact")[0]
            else:
                voxels = _resize_image(voxels.float(), shape, "bicubic" if self.slice_size else "bilinear")
            item[key] = _replace_voxels(item[key], voxels, scale, (scale - 1) / 2)
        return item


def _get_deterministic_transforms(preprocessing: Any) -> list[Any]:
    return [step for step in preprocessing.flatten().transforms if not isinstance(step, RandomizableTrait)]


def list_transform_ids(preprocessing: Any) -> list[str]:
    """Return the `transform_id`, or else the class name, of each of a pipeline's deterministic transforms."""
    steps = _get_deterministic_transforms(preprocessing)
    return [vars(type(step)).get("transform_id", type(step).__name__) for step in steps]


def describe_preprocessing(preprocessing: Any) -> dict[str, Any]:
    """Return the fields of `InferenceConfig` that a pipeline determines."""
    description: dict[str, Any] = {"preprocessing_transforms": list_transform_ids(preprocessing)}
    for step in _get_deterministic_transforms(preprocessing):
        if isinstance(step, ScanTransform):
            description |= step.settings
    return description
