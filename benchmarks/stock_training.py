"""Time the reference networks in fp32 on a CPU, behind MONAI's `CacheDataset` and trainer.

Usage: python -m benchmarks.stock_training TIMER_SETTINGS_JSON TASK DATA
"""

import json
import sys
from pathlib import Path

import torch
from monai import data, losses, transforms
from monai.engines import SupervisedTrainer

from shared_networks import GETNet, ShiftTransUNet
from shared_networks.datasets.tasks import TASKS

from .reference_networks import run_getnet, run_shift_transunet
from .step_timer import TimerSettings
from .training import attach_timer

KEYS = ["image", "label"]
BATCH_SIZES = {"brats": 1, "acdc": 8, "synapse": 24}


class ReferenceNetwork(torch.nn.Module):
    """Evaluates the papers' formulas directly, with the parameters of `network`."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: data.MetaTensor) -> torch.Tensor:
        run_network = run_getnet if isinstance(self.network, GETNet) else run_shift_transunet
        return run_network(self.network, image.as_tensor())


def _build_volume_transforms() -> list[transforms.Transform]:
    return [
        transforms.ConvertToMultiChannelBasedOnBratsClassesd("label"),
        transforms.CropForegroundd(KEYS, "label", margin=64),
        transforms.SpatialPadd(KEYS, 128),
        transforms.CastToTyped("label", torch.float32),
        transforms.RandSpatialCropd(KEYS, 128),
        transforms.RandRotated(KEYS, 0.5, 0.5, 0.5, prob=0.2, mode=["bilinear", "nearest"]),
    ]


def _build_slice_transforms(task_name: str) -> list[transforms.Transform]:
    task = TASKS[task_name]
    return [
        transforms.MapLabelValued("label", task.label_schemes[task.default_scheme], range(1, task.output_count)),
        transforms.Resized(KEYS, (224, 224, -1), mode=["trilinear", "nearest"]),
        transforms.RandSpatialCropd(KEYS, (224, 224, 1)),
        transforms.SqueezeDimd(KEYS, -1),
        transforms.RandRotated(KEYS, 0.35, prob=0.25, mode=["bilinear", "nearest"]),
        transforms.RandRotate90d(KEYS, prob=0.5),
    ]


def main(timer_settings: str, task_name: str, dataset_directory: str) -> None:
    cases = []
    for label in Path(dataset_directory, "labelsTr").iterdir():
        images = Path(dataset_directory, "imagesTr").glob(f"{label.name.removesuffix('.nii.gz')}_*")
        cases.append({"image": sorted(images), "label": label})
    pipeline = [
        transforms.LoadImaged(KEYS, ensure_channel_first=True),
        transforms.NormalizeIntensityd("image", nonzero=True, channel_wise=True),
    ]
    if task_name == "brats":
        network = ReferenceNetwork(GETNet())
        loss = losses.DiceLoss(sigmoid=True, squared_pred=True)
        pipeline += _build_volume_transforms()
    else:
        network = ReferenceNetwork(ShiftTransUNet(1, TASKS[task_name].output_count))
        loss = losses.DiceCELoss(to_onehot_y=True, softmax=True, squared_pred=True, batch=True)
        pipeline += _build_slice_transforms(task_name)
    dataset = data.CacheDataset(cases, transforms.Compose(pipeline), copy_cache=False, progress=False)
    sampler = torch.utils.data.RandomSampler(dataset, True, 10_000)
    loader = data.DataLoader(dataset, batch_size=BATCH_SIZES[task_name], sampler=sampler, num_workers=1)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    trainer = SupervisedTrainer("cpu", 1, loader, network, optimizer, loss, decollate=False)
    attach_timer(trainer, TimerSettings(**json.loads(timer_settings)))
    trainer.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
