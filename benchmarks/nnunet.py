"""nnU-Net v2 with random weights and the plans that it makes for BraTS and ACDC. Needs only nnU-Net's environment."""

import argparse
import json
import os
from dataclasses import dataclass, replace
from typing import Any

import SimpleITK
import torch
from nnunetv2.configuration import default_num_processes
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training.loss.compound_losses import DC_and_CE_loss
from nnunetv2.training.loss.deep_supervision import DeepSupervisionWrapper
from nnunetv2.training.loss.dice import MemoryEfficientSoftDiceLoss
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from .processes import report_event, wait_at_barrier
from .step_timer import TimerSettings, time_steps

STAGE_COUNT = 6
CLASS_COUNT = 4
NETWORK_CLASS = "dynamic_network_architectures.architectures.unet.PlainConvUNet"
IMPORTED_ARGUMENTS = ["conv_op", "norm_op", "dropout_op", "nonlin"]


@dataclass
class Plan:
    channel_count: int
    patch_size: list[int]
    spacing: list[float]
    max_features: int
    batch_size: int
    use_mask_for_norm: bool


PLANS = {
    "brats": Plan(4, [128, 128, 128], [1.0, 1.0, 1.0], 320, 2, True),
    "acdc": Plan(1, [256, 224], [1.5625, 1.5625], 512, 8, False),
}


def _build_network_arguments(plan: Plan) -> dict[str, Any]:
    dims = len(plan.patch_size)
    return {
        "n_stages": STAGE_COUNT,
        "features_per_stage": [min(32 << stage, plan.max_features) for stage in range(STAGE_COUNT)],
        "conv_op": f"torch.nn.modules.conv.Conv{dims}d",
        "kernel_sizes": [[3] * dims] * STAGE_COUNT,
        "strides": [[1] * dims] + [[2] * dims] * (STAGE_COUNT - 1),
        "n_conv_per_stage": [2] * STAGE_COUNT,
        "n_conv_per_stage_decoder": [2] * (STAGE_COUNT - 1),
        "conv_bias": True,
        "norm_op": f"torch.nn.modules.instancenorm.InstanceNorm{dims}d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "dropout_op": None,
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    }


def _build_network(plan: Plan, deep_supervision: bool) -> torch.nn.Module:
    arguments = _build_network_arguments(plan)
    return get_network_from_plans(
        NETWORK_CLASS, arguments, IMPORTED_ARGUMENTS, plan.channel_count, CLASS_COUNT, deep_supervision=deep_supervision
    )


def _build_plans_manager(plan: Plan, reader: str) -> PlansManager:
    configuration = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": plan.patch_size,
        "spacing": plan.spacing,
        "normalization_schemes": ["ZScoreNormalization"] * plan.channel_count,
        "use_mask_for_norm": [plan.use_mask_for_norm] * plan.channel_count,
        "architecture": {
            "network_class_name": NETWORK_CLASS,
            "arch_kwargs": _build_network_arguments(plan),
            "_kw_requires_import": IMPORTED_ARGUMENTS,
        },
    }
    for kind, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        configuration[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        configuration[f"resampling_fn_{kind}_kwargs"] = {
            "is_seg": kind == "seg",
            "order": order,
            "order_z": 0,
            "force_separate_z": None,
        }
    plans = {
        "dataset_name": "benchmark",
        "plans_name": "nnUNetPlans",
        "image_reader_writer": reader,
        "transpose_forward": [0, 1, 2],
        "transpose_backward": [0, 1, 2],
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {str(channel): {} for channel in range(plan.channel_count)},
        "configurations": {"benchmark": configuration},
    }
    return PlansManager(plans)


def segment_scans(plan: Plan, device: torch.device, scans: str, output_directory: str) -> None:
    """Predict without mirroring. Thread counts are those of nnU-Net's command.

    On a GPU the process counts are those of `predict_from_files`, which exceed the command's 3 and 3.
    """
    if device.type == "cuda":
        torch.set_num_threads(1)
        torch.set_num_interop_threads(1)
        reader_count = writer_count = default_num_processes
    else:
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        reader_count = 1
        writer_count = 2
    reader = "SimpleITKIO" if hasattr(SimpleITK, "ReadImage") else "NibabelIO"
    report_event("note", text=f"{reader}, {reader_count} + {writer_count} processes")
    plans = _build_plans_manager(plan, reader)
    dataset = {
        "channel_names": {str(channel): "MR" for channel in range(plan.channel_count)},
        "file_ending": ".nii.gz",
        "labels": {"background": 0, "a": 1, "b": 2, "c": 3},
    }
    network = _build_network(plan, deep_supervision=False)
    predictor = nnUNetPredictor(
        use_mirroring=False, perform_everything_on_device=device.type == "cuda", device=device, allow_tqdm=False
    )
    predictor.manual_initialization(
        network, plans, plans.get_configuration("benchmark"), [network.state_dict()], dataset, "nnUNetTrainer", None
    )
    predictor.predict_from_files(
        scans,
        output_directory,
        num_processes_preprocessing=reader_count,
        num_processes_segmentation_export=writer_count,
    )


def time_training(plan: Plan, device: torch.device, settings: TimerSettings) -> None:
    """Time the step of `nnUNetTrainer` on one pinned batch, with no loading or augmentation to slow it."""
    is_cuda = device.type == "cuda"
    torch.backends.cudnn.benchmark = True
    network = _build_network(plan, deep_supervision=True).to(device)
    dice_arguments = {"batch_dice": len(plan.patch_size) == 2, "smooth": 1e-5, "do_bg": False, "ddp": False}
    level_loss = DC_and_CE_loss(dice_arguments, {}, dice_class=MemoryEfficientSoftDiceLoss)
    weights = [0.5**level for level in range(STAGE_COUNT - 2)] + [0.0]
    loss_function = DeepSupervisionWrapper(level_loss, [weight / sum(weights) for weight in weights])
    optimizer = torch.optim.SGD(network.parameters(), 0.01, weight_decay=3e-5, momentum=0.99, nesterov=True)
    scaler = torch.amp.GradScaler(device.type, enabled=is_cuda)

    image = torch.randn(plan.batch_size, plan.channel_count, *plan.patch_size, pin_memory=is_cuda)
    label_shapes = [[size >> level for size in plan.patch_size] for level in range(len(weights))]
    labels = [torch.randint(CLASS_COUNT, (plan.batch_size, 1, *shape), dtype=torch.int16) for shape in label_shapes]
    if is_cuda:
        labels = [label.pin_memory() for label in labels]

    def run_step(model: torch.nn.Module) -> None:
        device_image = image.to(device, non_blocking=True)
        device_labels = [label.to(device, non_blocking=True) for label in labels]
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast(device.type, enabled=is_cuda):
            loss = loss_function(model(device_image), device_labels)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 12)
        scaler.step(optimizer)
        scaler.update()
        loss.detach().cpu().numpy()  # the trainer reads every loss

    wait_at_barrier("ready")
    model = network
    if is_cuda:  # nnU-Net compiles only on a GPU
        run_step(network)  # cuDNN selects its kernels now, while no other process uses the GPU
        report_event("compiling")
        model = torch.compile(network)
        level_loss.dc = torch.compile(level_loss.dc)
    timer = time_steps(device, plan.batch_size, settings)
    while True:
        run_step(model)
        next(timer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["segment", "train"])
    parser.add_argument("task", choices=PLANS)
    parser.add_argument("device", type=torch.device)
    parser.add_argument("operands", nargs="+", help="segment: SCANS OUTPUT_DIRECTORY; train: TIMER_SETTINGS_JSON")
    parser.add_argument("--toy", choices=["True", "False"], default="False", help="use a tiny network and patch")
    arguments = parser.parse_args()
    plan = PLANS[arguments.task]
    if arguments.toy == "True":
        plan = replace(plan, patch_size=[64] * len(plan.patch_size), max_features=4)
    if arguments.action == "segment":
        segment_scans(plan, arguments.device, *arguments.operands)
    else:
        time_training(plan, arguments.device, TimerSettings(**json.loads(*arguments.operands)))


if __name__ == "__main__":
    main()
