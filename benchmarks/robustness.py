"""Measure a bundle's Dice on perturbed scans, and whether the perturbations that break it are flagged."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import fire
import nibabel as nib
import numpy as np
import torch
from scipy import ndimage
from scipy.stats import spearmanr
from torch.nn import functional as F

from shared_networks import Segmenter
from shared_networks.datasets.cases import find_cases
from shared_networks.datasets.loading import read_aligned_label, read_image
from shared_networks.datasets.splits import read_split
from shared_networks.datasets.tasks import Task
from shared_networks.metrics.overlap import compute_dice, find_bounding_box, get_structure_mask
from shared_networks.schemas.flags import is_flagged

CHANNEL_SWAPS = {"T1 and T1ce": [1, 0, 2, 3], "T2 and FLAIR": [0, 1, 3, 2], "all sequences": [3, 0, 1, 2]}


@dataclass
class Scores:
    dices: list[float]  # per structure
    confidences: list[float]  # per structure
    flag_causes: list[str]


@dataclass
class LabeledScan:
    image: np.ndarray  # (x, y, z, channels)
    classes: np.ndarray  # (x, y, z)
    affine: np.ndarray

    def select(self, *index: slice) -> "LabeledScan":
        return replace(self, image=self.image[index], classes=self.classes[index])

    def get_foreground(self) -> np.ndarray:
        return self.image > self.image.min()


def _resample_scan(scan: LabeledScan, factor: float | Sequence[float]) -> LabeledScan:
    """Multiply the voxel size by `factor`.

    A voxel takes the class with the largest partial volume. Ties, which halving makes common, go to the nearest voxel.
    """
    shape = np.maximum(1, np.divide(scan.classes.shape, factor).round()).astype(int).tolist()

    def resize(volume: np.ndarray, mode: str = "trilinear") -> np.ndarray:
        return F.interpolate(torch.from_numpy(volume.astype(np.float32))[None, None], shape, mode=mode)[0, 0].numpy()

    nearest_classes = resize(scan.classes, "nearest-exact")
    max_fraction = np.zeros(shape, np.float32)
    classes = np.zeros(shape, np.uint8)
    for index in range(scan.classes.max() + 1):
        fraction = resize(scan.classes == index) + np.float32(1e-3) * (nearest_classes == index)
        classes[fraction > max_fraction] = index
        max_fraction = np.maximum(max_fraction, fraction)
    image = np.stack([resize(channel) for channel in np.moveaxis(scan.image, 3, 0)]).transpose(1, 2, 3, 0)
    scale = np.divide(scan.classes.shape, shape)
    return LabeledScan(image, classes, scan.affine @ np.diag([*scale, 1]))


def _add_noise(scan: LabeledScan, std: float, task: Task, generator: np.random.Generator) -> LabeledScan:
    noise = generator.standard_normal(scan.image.shape, np.float32) * std
    if task.regions:  # skull-stripped scans keep their zero background
        noise = noise * scan.get_foreground()
    return replace(scan, image=scan.image + noise)


def generate_mild_perturbations(scan: LabeledScan, task: Task) -> Iterator[tuple[str, LabeledScan]]:
    """Yield the named perturbations that should cost little Dice."""
    yield "unchanged", scan
    yield "half the voxel size", _resample_scan(scan, 0.5)
    yield "twice the voxel size", _resample_scan(scan, 2)
    yield "twice the pixel size", _resample_scan(scan, (2, 2, 1))
    margins = [size // 10 for size in scan.classes.shape]
    yield "cropped by a fifth", scan.select(*(slice(margin, -margin) for margin in margins[:2]))
    padding = [(margin, margin) for margin in margins]
    padded_image = np.pad(scan.image, [*padding, (0, 0)], constant_values=-1000 if task.is_ct else 0)
    yield "padded by a fifth", LabeledScan(padded_image, np.pad(scan.classes, padding), scan.affine)
    noise_std = 15 if task.is_ct else 0.1 * scan.image[scan.get_foreground()].std()
    yield "noise", _add_noise(scan, noise_std, task, np.random.default_rng(0))
    if not task.is_ct:
        x, y, z = np.ix_(*(np.linspace(-1, 1, size, dtype=np.float32) for size in scan.classes.shape))
        yield "bias field", replace(scan, image=scan.image * np.exp(0.3 * x - 0.2 * y**2 + 0.1 * z)[..., None])
        yield "another scale", replace(scan, image=scan.image * 37.5)


def generate_severe_perturbations(scan: LabeledScan, task: Task) -> Iterator[tuple[str, LabeledScan]]:
    """Yield the named perturbations that should be flagged."""
    generator = np.random.default_rng(0)
    foreground_std = scan.image[scan.get_foreground()].std()
    for level in (0.5, 1, 2):
        yield f"noise of {level} deviations", _add_noise(scan, level * foreground_std, task, generator)
    if len(task.channels) == 4:
        for name, order in CHANNEL_SWAPS.items():
            yield f"{name} swapped", replace(scan, image=scan.image[..., order])
        image = scan.image.copy()
        image[..., 1] = np.roll(ndimage.rotate(image[..., 1], 6, reshape=False, order=1), 10, 0)
        yield "T1ce rotated by 6 degrees and shifted by 10 voxels", replace(scan, image=image)
    if task.is_ct:
        yield "mirrored", scan.select(slice(None, None, -1))
        yield "back to front", scan.select(slice(None), slice(None, None, -1))
        lowest_labeled_slice = find_bounding_box(scan.classes)[2].start
        if lowest_labeled_slice > 3:
            yield "the pelvis alone", scan.select(slice(None), slice(None), slice(lowest_labeled_slice))


def _read_out_of_domain_scan(path: str, task: Task) -> LabeledScan:
    """Read another body part, with intensities and channels that pass the task's input checks."""
    source = nib.load(path)
    intensity = source.get_fdata(dtype=np.float32)
    intensity = (intensity - intensity.min()) / np.ptp(intensity)
    if task.is_ct:
        channels = [400 * intensity - 125]
    else:
        channels = [intensity ** (1 + index / 3) for index in range(len(task.channels))]
    return LabeledScan(np.stack(channels, -1), np.zeros(intensity.shape, np.uint8), source.affine)


def _score_scan(segmenter: Segmenter, scan: LabeledScan) -> Scores:
    task = segmenter.task
    class_by_value = np.zeros(256, np.uint8)
    class_by_value[task.get_mask_values()] = range(len(task.classes) + 1)
    mask = segmenter(scan.image, scan.affine)
    confidences = list(mask.extra["confidence"].values())
    if not scan.classes.any():
        return Scores([0.0] * len(task.structures), confidences, mask.extra["flag_causes"])
    prediction = class_by_value[np.asanyarray(mask.dataobj)]
    dices = [
        compute_dice(get_structure_mask(prediction, members), get_structure_mask(scan.classes, members))
        for members in task.structures.values()
    ]
    return Scores(dices, confidences, mask.extra["flag_causes"])


def _stack_scores(scores: Sequence[Scores]) -> tuple[np.ndarray, np.ndarray]:
    """Return the Dice and the confidence, each of shape (scans, structures)."""
    return np.array([score.dices for score in scores]), np.array([score.confidences for score in scores])


def _print_summary(scores_by_perturbation: Mapping[str, list[Scores]]) -> None:
    print("| Scans | Mean Dice | Mean confidence | Flagged | Causes |\n|---|---:|---:|---:|---|")
    for name, scores in scores_by_perturbation.items():
        dices, confidences = _stack_scores(scores)
        mean_dice = 100 * np.nanmean(dices, 0).mean()
        flagged_count = sum(is_flagged(score.flag_causes) for score in scores)
        cause_counts = Counter(cause for score in scores for cause in score.flag_causes)
        causes = ", ".join(f"{cause} {count}" for cause, count in cause_counts.most_common())
        print(f"| {name} | {mean_dice:.1f} | {confidences.mean():.2f} | {flagged_count} of {len(scores)} | {causes} |")
    dices, confidences = _stack_scores(list(chain.from_iterable(scores_by_perturbation.values())))
    by_case = spearmanr(np.nanmean(dices, 1), confidences.mean(1)).statistic
    by_structure = spearmanr(dices.ravel(), confidences.ravel(), nan_policy="omit").statistic
    print(f"\nRank correlation over {len(dices)} scans: {by_case:.2f} by case, {by_structure:.2f} by structure.")


def main(
    bundle: str, data: str, split: str, *other_scans: str, subset: str = "test", every: int = 1, **options: object
) -> None:
    """Print the Dice and confidence under each perturbation as Markdown.

    Args:
        bundle: A bundle's name, directory or zip.
        data: A directory of labeled cases.
        split: A split file.
        other_scans: NIfTI scans of other body parts, whose Dice counts as 0.
        subset: The split's subset to use.
        every: The stride through the subset's cases.
        options: Options of `Segmenter`.
    """
    segmenter = Segmenter(bundle, **options)
    task = segmenter.task
    scores = defaultdict(list)
    subsets, _ = read_split(Path(split), find_cases(data, task, labelled=True), task, None)
    for case in subsets[subset][::every]:
        image = read_image(case, task)
        classes = read_aligned_label(image, case, task)[..., 0]
        scan = LabeledScan(image.voxels.astype(np.float32), classes, image.geometry.affine)
        for name, variant in chain(generate_mild_perturbations(scan, task), generate_severe_perturbations(scan, task)):
            scores[name].append(_score_scan(segmenter, variant))
    for path in other_scans:
        scores["another body part"].append(_score_scan(segmenter, _read_out_of_domain_scan(path, task)))
    _print_summary(scores)


if __name__ == "__main__":
    fire.Fire(main)
