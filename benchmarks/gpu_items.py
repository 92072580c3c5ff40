"""The processes of `make gpu-check`."""

import json
from dataclasses import dataclass
from pathlib import Path

from . import ROOT
from .commands import (
    build_dataset_command,
    build_random_weights_command,
    build_segment_arguments,
    build_training_command,
    get_subset_directory,
)
from .processes import build_module_command, format_options
from .scheduler import Item

PRESETS = {"brats": ("paper", "small"), "acdc": ("paper", "light", "small"), "synapse": ("paper", "light", "small")}
# Each differs from its preset's default run in one option. On a GPU with bf16, the defaults are the other values.
TRAINING_VARIANTS = {
    "train-brats-paper-compile": ("brats", {"preset": "paper", "compile": True}),
    "train-brats-paper-cuda-graph": ("brats", {"preset": "paper", "cuda_graph": True}),
    "train-brats-small-cuda-graph": ("brats", {"preset": "small", "cuda_graph": True}),
    "train-acdc-paper-cuda-graph": ("acdc", {"preset": "paper", "cuda_graph": True}),
    "train-acdc-small-cuda-graph": ("acdc", {"preset": "small", "cuda_graph": True}),
    "train-brats-paper-fp16": ("brats", {"preset": "paper", "precision": "fp16"}),
    "train-brats-paper-fp32": ("brats", {"preset": "paper", "precision": "fp32"}),
    "train-acdc-small-compile": ("acdc", {"preset": "small", "compile": True}),
}
CASE_COUNTS = {"brats": 4, "acdc": 400, "synapse": 160}  # hundreds of steps an epoch
SEGMENT_CASE_COUNTS = {"default": 96, "zoo": 32, "nnunet": 40, "no-workers": 12, "profile": 32}
TOY_CASE_COUNT = 3
TOY_TIMER_SETTINGS = {"warm_up_steps": 1, "settle_seconds": 0.01, "min_seconds": 0, "min_steps": 1, "profile_steps": 1}
COMPILE_ENVIRONMENT = {"TORCHINDUCTOR_COMPILE_THREADS": "6"}


@dataclass
class ItemBuilder:
    """
    Attributes:
        directory: A temporary directory for inputs and outputs.
        device: "cuda", or "cpu" to exercise the check itself at toy sizes.
        brats: A directory of real labeled BraTS cases, or None for phantoms.
        nnunet_python: The interpreter that has nnU-Net.
    """

    directory: Path
    device: str
    brats: str | None
    nnunet_python: str

    @property
    def toy(self) -> bool:
        return self.device == "cpu"

    def _get_case_count(self, full_count: int) -> int:
        return TOY_CASE_COUNT if self.toy else full_count

    def _get_scans(self, purpose: str) -> Path:
        return get_subset_directory(self.directory / "scans", self._get_case_count(SEGMENT_CASE_COUNTS[purpose]))

    def _get_size_options(self, task: str) -> dict[str, object]:
        if not self.toy:
            return {}
        return {"batch_size": 2, "patch_size": [32] * (3 if task == "brats" else 2)}

    def _get_timer_settings(self) -> dict[str, float]:
        return TOY_TIMER_SETTINGS if self.toy else {}

    def _build_setup_items(self) -> list[Item]:
        items = []
        for task, case_count in CASE_COUNTS.items():
            download = self.brats if task == "brats" else None
            command = build_dataset_command(
                self.directory / task, task, self._get_case_count(case_count), download=download, toy=self.toy
            )
            items.append(Item(f"data-{task}", "setup", command))
        subsets = sorted({self._get_case_count(count) for count in SEGMENT_CASE_COUNTS.values()})
        scans = build_dataset_command(
            self.directory / "scans", "brats", subsets[-1], download=self.brats, toy=self.toy, subsets=subsets
        )
        tiny_dataset = build_dataset_command(self.directory / "tiny", "brats", 1, toy=True)
        weights = build_random_weights_command(
            "brats", self.directory / "tiny", self.directory / "weights", **self._get_size_options("brats")
        )
        return [
            *items,
            Item("data-scans", "setup", scans),
            Item("data-tiny", "setup", tiny_dataset),
            Item("weights", "setup", weights, ["data-tiny"], {"OMP_NUM_THREADS": "4"}),
        ]

    def _build_test_items(self) -> list[Item]:
        options = ["--noconftest", "-m", "gpu", "-v", "-ra", "--tb=short", "--durations=5", "-p", "no:cacheprovider"]
        environment = {"OMP_NUM_THREADS": "4", **COMPILE_ENVIRONMENT}
        return [
            Item(path.stem.replace("_", "-"), "test", build_module_command("pytest", *options, path), (), environment)
            for path in sorted((ROOT / "tests" / "gpu").glob("test_*.py"))
        ]

    def _build_training_items(self) -> list[Item]:
        timer_settings = self._get_timer_settings()
        arguments = ["train", "brats", self.device, json.dumps(timer_settings), *format_options({"toy": self.toy})]
        command = build_module_command("benchmarks.nnunet", *arguments, python=self.nnunet_python)
        items = [Item("train-nnunet", "training", command, (), COMPILE_ENVIRONMENT, exclusive_warm_up=True)]
        defaults = {
            f"train-{task}-{preset}": (task, {"preset": preset}) for task in PRESETS for preset in PRESETS[task]
        }
        for name, (task, options) in (defaults | TRAINING_VARIANTS).items():
            options = {**options, **self._get_size_options(task), "device": self.device}
            command = build_training_command(
                task, self.directory / task, self.directory / name, timer_settings, **options
            )
            items.append(Item(name, "training", command, [f"data-{task}"], COMPILE_ENVIRONMENT))
        return items

    def _build_segment_item(self, name: str, preset: str, purpose: str, **options: object) -> Item:
        requires = ["data-scans"]
        if preset == "paper":
            requires.append("weights")
            options["ckpt_path"] = self.directory / "weights" / "model.pt"
        masks = self.directory / name
        arguments = build_segment_arguments("brats", self._get_scans(purpose), masks, **options, device=self.device)
        if purpose == "profile":
            return Item(name, "profile", build_module_command("benchmarks.segment_profile", *arguments), requires)
        command = build_module_command("shared_networks", "segment", *arguments)
        return Item(name, "command", command, requires, mask_directory=masks)

    def _build_segment_items(self) -> list[Item]:
        zoo_masks = self.directory / "segment-zoo"
        zoo_options = format_options({"mixed": not self.toy, "device": self.device, "num_workers": 4, "toy": self.toy})
        zoo = build_module_command("benchmarks.baselines", "zoo", self._get_scans("zoo"), zoo_masks, *zoo_options)
        nnunet_masks = self.directory / "segment-nnunet"
        arguments = ["brats", self.device, self._get_scans("nnunet"), nnunet_masks, "--toy", self.toy]
        nnunet = build_module_command("benchmarks.nnunet", "segment", *arguments, python=self.nnunet_python)
        return [
            self._build_segment_item("segment-paper", "paper", "default"),
            self._build_segment_item("segment-small", "small", "default"),
            Item("segment-zoo", "command", zoo, ["data-scans"], mask_directory=zoo_masks),
            Item("segment-nnunet", "command", nnunet, ["data-scans"], mask_directory=nnunet_masks),
            self._build_segment_item("segment-small-no-workers", "small", "no-workers", num_workers=0),
            self._build_segment_item("profile-segment-paper", "paper", "profile"),
        ]

    def build_items(self) -> list[Item]:
        return [
            *self._build_setup_items(),
            *self._build_test_items(),
            *self._build_training_items(),
            *self._build_segment_items(),
        ]
