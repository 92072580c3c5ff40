"""Find the orientation of a CT from its anatomy, by comparing the network's certainty under several orientations."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.utils import convert_to_tensor
from nibabel.affines import voxel_sizes
from torch import Tensor, nn

from ..datasets.loading import format_orientation_error
from ..datasets.tasks import Task
from ..errors import InputError
from ..images.geometry import Scan
from ..schemas.flags import is_flagged
from ..transforms.anatomy import compute_spleen_share, compute_superior_margin
from ..transforms.context import compute_neighbor_offset, get_neighbor_indices
from ..transforms.flags import add_cause
from ..transforms.logits import split_frames
from ..transforms.preprocessing import ORIENTATION_KEY, Item, get_affine
from .inferers import BatchedSliceInferer

logger = logging.getLogger("segbundle")

# The distance between probed slices in mm, and the least and the greatest number of them.
COARSE_SAMPLING = (45.0, 3, 16)
FINE_SAMPLING = (20.0, 8, 40)
PROBE_SPACING_MM = 1.5  # finer scans are subsampled to about this voxel size for the search
FINALIST_COUNT = 3
MAX_UNCERTAINTY = 0.1
MAX_COARSE_UNCERTAINTY = 2 * MAX_UNCERTAINTY  # above this, the finer probes are not worth their time
MIN_COST_RATIO = 1.2  # between every other orientation and the best one
MAX_ORDINARY_SPLEEN_SHARE = 0.22
AXIS_NAMES = (("inferior", "superior"), ("anterior", "posterior"), ("right", "left"))


@dataclass(frozen=True)
class Probe:
    """The network's response to some slices of a volume.

    Attributes:
        uncertainty: 1 minus the expected Dice, averaged over structures with the square root of their size as weight.
        cost: `uncertainty`, raised if the network finds few organs or more spleen than liver. In a wrong orientation it
            can be certain of either.
        classes: The class indices (probed slices, rows, columns).
    """

    uncertainty: float
    cost: float
    classes: np.ndarray

    def is_better_than(self, other: "Probe") -> bool:
        """Return whether this response is certain, and clearly better than `other`."""
        return self.uncertainty < MAX_UNCERTAINTY and MIN_COST_RATIO * self.cost < other.cost


@dataclass(frozen=True)
class Candidate:
    """An orientation that a scan may have been stored in.

    Attributes:
        order: For each stored axis, the index of the network's axis (slices, rows, columns) that it becomes.
        flipped_axes: The network's axes that are then reversed.
    """

    order: tuple[int, ...]
    flipped_axes: frozenset[int] = frozenset()

    def flip_axis(self, axis: int) -> "Candidate":
        return Candidate(self.order, self.flipped_axes ^ {axis})

    def to_orientation(self) -> np.ndarray:
        """Return the nibabel orientation, of shape (3, 2)."""
        return np.array([[axis, -1 if axis in self.flipped_axes else 1] for axis in self.order])


def _list_axis_orders(spacing: np.ndarray) -> list[tuple[int, ...]]:
    """Return the possible values of `Candidate.order`. CT has square pixels, so one odd spacing is the slices'."""
    orders = list(permutations(range(3)))
    square_orders = [
        order for order in orders if np.isclose(spacing[order.index(1)], spacing[order.index(2)], rtol=0.01)
    ]
    return square_orders or orders


def _subsample_scan(scan: Scan) -> nib.Nifti1Image:
    steps = np.maximum(1, np.round(PROBE_SPACING_MM / (scan.geometry.spacing * scan.stride))).astype(int)
    voxels = scan.voxels[:: steps[0], :: steps[1], :: steps[2]].astype(np.float32)
    return nib.Nifti1Image(voxels, np.diag([*(scan.geometry.spacing * scan.stride * steps), 1]))


class OrientationResolver:
    """Orients a CT whose header has no orientation, and detects one that is mirrored under a valid header.

    Its methods run the network, so they belong on the inferer's thread. For other scans they return at once.
    """

    def __init__(self, task: Task, preprocessing: Callable[[Any], Any], inferer: Any, network: nn.Module) -> None:
        self.task = task
        self.preprocessing = preprocessing
        self.inferer = inferer
        self.network = network
        self._probe_inferer = None
        if task.is_ct and isinstance(inferer, BatchedSliceInferer):
            channel_count = inferer.channels * (3 if inferer.context else 1)
            self._probe_inferer = BatchedSliceInferer(channel_count, inferer.dtype, task=task)

    def _lacks_orientation(self, item: Item) -> bool:
        return self.task.is_ct and "scan" in item and item["scan"].geometry.is_orientation_assumed

    def _probe_slices(self, image: MetaTensor, flipped_axes: frozenset[int], sampling: tuple[float, int, int]) -> Probe:
        """Segment evenly spaced slices of `image` (channels, slices, rows, columns) after flipping it."""
        assert self._probe_inferer is not None
        affine = get_affine(image)
        step_mm, min_count, max_count = sampling
        slice_count = image.shape[1]
        probe_count = int(np.clip(slice_count * voxel_sizes(affine)[0] / step_mm, min_count, max_count))
        indices = np.unique(((np.arange(probe_count) + 0.5) * slice_count / probe_count).astype(int))
        offset = round(compute_neighbor_offset(self.inferer.context, self.inferer.spacing, affine))
        neighbor_indices = get_neighbor_indices(indices, offset, slice_count) if offset else indices[None]
        voxels: Tensor = convert_to_tensor(image, track_meta=False)
        slices = voxels[:, torch.from_numpy(neighbor_indices)]  # (channels, neighbors, probed slices, rows, columns)
        flipped_dims = [axis + 2 for axis in flipped_axes]
        if 0 in flipped_axes:
            flipped_dims.append(1)
        prediction = self._probe_inferer(slices.flip(flipped_dims).flatten(0, 1)[None], self.network)[0]
        logits = split_frames(prediction, self.task)[0]
        intersections, totals, voxel_counts = logits.sum_probabilities().cpu().numpy().astype(float)
        sizes = totals + voxel_counts
        expected_dice = np.average(2 * intersections / (sizes + 1), weights=np.sqrt(sizes) + 1e-6)
        uncertainty = 1 - float(expected_dice)
        classes = logits.compute_classes().cpu().numpy()
        foreground_fraction = (voxel_counts.sum() + 1) / classes.size
        cost = uncertainty * (1 + compute_spleen_share(voxel_counts, self.task)) / np.sqrt(foreground_fraction)
        return Probe(uncertainty, float(cost), classes)

    def _is_upside_down(self, probe: Probe, reversed_probe: Probe) -> bool:
        """A 2D network is often indifferent to the order of the slices, and then the order of the organs decides."""
        superior_margin = compute_superior_margin(probe.classes, self.task)
        if superior_margin is None or probe.is_better_than(reversed_probe) or reversed_probe.is_better_than(probe):
            return reversed_probe.cost < probe.cost
        return superior_margin < 0

    def _find_orientation(self, scan: Scan) -> Candidate:
        """Return the orientation in which the network is clearly the most certain, or raise InputError."""
        if self._probe_inferer is None:
            raise InputError(format_orientation_error(scan.name, "only a 2D network can find it from the anatomy"))
        source = _subsample_scan(scan)
        images = {
            order: self.preprocessing({"image": source, ORIENTATION_KEY: Candidate(order).to_orientation()})["image"]
            for order in _list_axis_orders(scan.geometry.spacing)
        }

        def probe(candidate: Candidate, sampling: tuple[float, int, int]) -> Probe:
            return self._probe_slices(images[candidate.order], candidate.flipped_axes, sampling)

        flips = [frozenset(axes) for axes in ((), (1,), (2,), (1, 2))]
        candidates = [Candidate(order, flipped_axes) for order, flipped_axes in product(images, flips)]
        candidates.sort(key=lambda candidate: probe(candidate, COARSE_SAMPLING).cost)
        finalists = dict.fromkeys([*candidates[:FINALIST_COUNT], candidates[0].flip_axis(2)])
        probes = {candidate: probe(candidate, FINE_SAMPLING) for candidate in finalists}
        best = min(probes, key=lambda candidate: probes[candidate].cost)
        if best.flip_axis(2) not in probes:
            probes[best.flip_axis(2)] = probe(best.flip_axis(2), FINE_SAMPLING)
        if not all(probes[best].is_better_than(probes[rival]) for rival in probes if rival != best):
            raise InputError(format_orientation_error(scan.name, "its anatomy does not determine one"))

        return (
            best.flip_axis(0) if self._is_upside_down(probes[best], probe(best.flip_axis(0), FINE_SAMPLING)) else best
        )

    def orient_item(self, item: Item) -> Item:
        """Return a preprocessed item, preprocessed again in the orientation of its anatomy if its header has none."""
        if not self._lacks_orientation(item):
            return item
        orientation = self._find_orientation(item["scan"]).to_orientation()
        directions = ", ".join(AXIS_NAMES[axis][int(sign > 0)] for axis, sign in orientation)
        logger.info("%s has no orientation. By its anatomy, its axes run towards %s.", item["scan"].name, directions)
        fields = {key: value for key, value in item["source"].items() if key != "label"}
        return {**self.preprocessing({**fields, ORIENTATION_KEY: orientation}), "source": item["source"]}

    def _is_mirrored(self, image: MetaTensor) -> bool:
        if self._probe_slices(image, frozenset([2]), COARSE_SAMPLING).uncertainty > MAX_COARSE_UNCERTAINTY:
            return False
        mirrored = self._probe_slices(image, frozenset([2]), FINE_SAMPLING)
        return mirrored.is_better_than(self._probe_slices(image, frozenset(), FINE_SAMPLING))

    def verify_item(self, item: Item) -> Item:
        """Return a post-processed item, with "mirrored" in its "flags" if its mirror image suits the network better.

        Raises:
            InputError: The orientation was found from the anatomy, and the mask is flagged.
        """
        if "flags" not in item:
            return item
        if self._lacks_orientation(item):
            if is_flagged(item["flags"]):
                reason = "the mask in the orientation that best fits its anatomy is unreliable"
                raise InputError(format_orientation_error(item["scan"].name, reason))
            return item
        if self._probe_inferer is None or not self.task.has_laterality:
            return item
        spleen_share = compute_spleen_share(item["assessments"][0].volumes_ml, self.task)
        is_suspect = is_flagged(item["flags"]) or spleen_share > MAX_ORDINARY_SPLEEN_SHARE
        if is_suspect and self._is_mirrored(item["image"]):
            return item | {"flags": add_cause(item["flags"], "mirrored")}
        return item
