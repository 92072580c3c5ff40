"""Networks built from weights: fine-tuning, MONAI's architectures and ensembles."""

from dataclasses import replace

import torch
from helpers import BUNDLES, FAST_2D_OPTIONS, remove_network_options, run_bundle
from torch.testing import assert_close

from shared_networks import Segmenter
from shared_networks.weights.files import read_weights, save_weights


def test_fine_tuning_starts_from_the_initial_weights(tmp_path, data, trained):
    options = {"ckpt_path": trained("acdc"), "epochs": 1, "learning_rate": 1e-9, "tensorboard": False}
    run_bundle("train", "acdc", data("acdc") / "patient901", tmp_path, **options)
    initial_weights = read_weights(trained("acdc"))
    tuned_weights = read_weights(tmp_path)
    assert_close(tuned_weights.state["patch_embed.weight"], initial_weights.state["patch_embed.weight"])
    for name in ("network", "inference_config", "preset"):
        assert getattr(tuned_weights.metadata, name) == getattr(initial_weights.metadata, name)


def test_monai_architecture_is_rebuilt_from_its_weights(tmp_path, data):
    arguments = {"architecture": "UNet", "spatial_dims": 2, "channels": [8, 16], "strides": [2]}
    network_options = {f"network_def::{name}": value for name, value in arguments.items()}
    run_bundle("train", "acdc", data("acdc"), tmp_path, **remove_network_options(FAST_2D_OPTIONS), **network_options)
    segmenter = Segmenter(BUNDLES["acdc"], ckpt_path=tmp_path)
    assert type(segmenter.network).__name__ == "UNet"
    assert segmenter(data("acdc") / "patient901" / "patient901_frame01.nii.gz").shape == (60, 64, 6)


def test_custom_network_with_several_files_is_an_ensemble(tmp_path, trained):
    torch.manual_seed(0)
    metadata = replace(read_weights(trained("acdc")).metadata, network=None)
    members = [torch.nn.Conv2d(1, 4, 1) for _ in range(3)]
    paths = [tmp_path / f"member{index}.pt" for index in range(3)]
    for member, path in zip(members, paths, strict=True):
        save_weights(path, member.state_dict(), metadata)
    network_def = {"_target_": "torch.nn.Conv2d", "in_channels": 1, "out_channels": 4, "kernel_size": 1}
    segmenter = Segmenter(BUNDLES["acdc"], ckpt_path=paths, network_def=network_def, device="cpu")
    image = torch.randn(2, 1, 8, 8)
    assert_close(segmenter.network(image), sum(member(image) for member in members) / 3)
