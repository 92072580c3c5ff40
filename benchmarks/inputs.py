"""Write datasets for timing, named as nnU-Net requires. Runs as a separate process, so that the timer stays small."""

import json
from pathlib import Path

import fire
import nibabel as nib
import numpy as np

from shared_networks.datasets.cases import find_cases
from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import TASKS

from .commands import get_subset_directory

# The shape of the body and its padding in voxels, and the voxel size in mm.
FULL_SIZES = {
    "brats": ((156, 182, 155), ((42, 42), (29, 29), (0, 0)), (1, 1, 1)),
    "acdc": ((216, 256, 10), 0, (1.5625, 1.5625, 10)),
    "synapse": ((512, 512, 40), 0, (0.75, 0.75, 3)),
}


def _write_phantom(paths: list[Path], task_name: str, seed: int, toy: bool) -> None:
    task = TASKS[task_name]
    shape, padding, spacing = FULL_SIZES[task_name]
    if toy:
        shape = None
        padding = 0
    image, classes, geometry = generate_phantom(task, seed, 0.6 if task_name == "brats" else 1.0, shape)
    volumes = [*np.moveaxis(image, 3, 0), task.get_mask_values()[classes]]
    for path, volume in zip(paths, volumes, strict=True):
        nib.save(nib.Nifti1Image(np.pad(volume, padding), np.sign(geometry.affine) * [*spacing, 1]), path)


def write_dataset(
    directory: str,
    task_name: str,
    case_count: int,
    distinct_count: int = 4,
    download: str | None = None,
    toy: bool = False,
    subsets: tuple[int, ...] = (),
) -> None:
    """Write `imagesTr`, `labelsTr`, `dataset.json` and a `split.json` that trains on every case.

    Args:
        directory: The dataset's directory.
        task_name: A key of `FULL_SIZES`.
        case_count: The number of cases. Those after the first `distinct_count` are symbolic links.
        distinct_count: The most cases with different content.
        download: A directory of real labeled cases to link to, instead of phantoms.
        toy: Whether phantoms are tiny instead of full-size.
        subsets: For each number N, `get_subset_directory` links to the images of the first N cases.
    """
    root = Path(directory)
    task = TASKS[task_name]
    subset_directories = {size: get_subset_directory(root, size) for size in subsets}
    for subdirectory in (root / "imagesTr", root / "labelsTr", *subset_directories.values()):
        subdirectory.mkdir(parents=True)
    real_cases = find_cases(download, task, labelled=True)[:distinct_count] if download else []
    sources = [[*case["image"], case["label"]] for case in real_cases]
    case_ids = [f"scan{index:03d}" for index in range(case_count)]
    for index, case_id in enumerate(case_ids):
        image_paths = [root / "imagesTr" / f"{case_id}_{channel:04d}.nii.gz" for channel in range(len(task.channels))]
        paths = [*image_paths, root / "labelsTr" / f"{case_id}.nii.gz"]
        if not download and index < distinct_count:
            _write_phantom(paths, task_name, index, toy)
            sources.append(paths)
        else:
            for path, source in zip(paths, sources[index % len(sources)], strict=True):
                path.symlink_to(Path(source).absolute())
        for size, subset_directory in subset_directories.items():
            if index < size:
                for path in image_paths:
                    (subset_directory / path.name).symlink_to(path)
    labels = {"background": 0} | dict(zip(task.classes, task.label_schemes[task.default_scheme], strict=True))
    description = json.dumps({"channel_names": dict(enumerate(task.channels)), "labels": labels})
    for dataset_directory in (root, *subset_directories.values()):
        (dataset_directory / "dataset.json").write_text(description)
    (root / "split.json").write_text(json.dumps({"train": case_ids, "val": [], "test": []}))


def write_long_ct(path: str, slice_count: int) -> None:
    """Write one abdomen after another, in slices of 1 mm. `slice_count` is a multiple of 200."""
    image = generate_phantom(TASKS["synapse"], 0, 1.0, (512, 512, 50))[0][..., 0]
    voxels = np.tile(np.repeat(image.T, 4, 0), (slice_count // 200, 1, 1)).T
    nib.save(nib.Nifti1Image(voxels, np.diag([-0.75, 0.75, 1, 1])), path)


if __name__ == "__main__":
    fire.Fire({"dataset": write_dataset, "long_ct": write_long_ct})
