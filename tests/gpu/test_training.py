"""Training on a GPU."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from ignite.engine import Events

from shared_networks import Segmenter
from shared_networks.datasets.phantoms import generate_phantom, write_phantoms
from shared_networks.datasets.tasks import TASKS
from shared_networks.errors import InputError
from shared_networks.storage.documents import read_json
from shared_networks.storage.tables import read_csv
from shared_networks.training.cuda_graph import record_synchronizations
from shared_networks.training.optimizers import Muon
from shared_networks.transforms.augmentation import RandomIntensity, RandomWarp
from shared_networks.workflows.runner import open_workflow, run_workflow

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]

BUNDLES = {"acdc": "shift_transunet_acdc", "brats": "getnet_brats"}
TASK_OPTIONS = {
    "acdc": {"epochs": 14, "patch_size": [64, 64]},
    "brats": {"epochs": 12, "patch_size": [32, 32, 32], "patches_per_case": 12},
}


@pytest.fixture(scope="module")
def open_training(tmp_path_factory):
    datasets = {task: write_phantoms(TASKS[task], tmp_path_factory.mktemp(task)) for task in BUNDLES}

    def open_training_workflow(task, run_directory, **options):
        options = {"preset": "small", "tensorboard": False, "val_interval": 100} | TASK_OPTIONS[task] | options
        return open_workflow(BUNDLES[task], "train", dataset_dir=datasets[task], output_dir=run_directory, **options)

    open_training_workflow.datasets = datasets
    return open_training_workflow


def read_losses(run_directory):
    return [float(row["loss"]) for row in read_csv(run_directory / "log.csv")]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("task", BUNDLES)
def test_weights_trained_on_a_gpu_segment_on_a_cpu(tmp_path, open_training, task, precision):
    workflow = open_training(task, tmp_path / "run", precision=precision, cuda_graph=True)
    workflow.run()
    assert workflow.trainer.step_function.graph is not None
    options = {"dataset_dir": open_training.datasets[task], "ckpt_path": tmp_path / "run", "precision": precision}
    run_workflow(BUNDLES[task], "evaluate", output_dir=tmp_path / "eval", **options)
    assert read_json(tmp_path / "eval" / "summary.json")["mean"]["dice"] > 0.7
    image, _, geometry = generate_phantom(TASKS[task], 0)
    gpu_mask, cpu_mask = (
        Segmenter(BUNDLES[task], ckpt_path=tmp_path / "run", device=device)(image, geometry.affine).dataobj
        for device in ("cuda", "cpu")
    )
    assert np.mean(gpu_mask != cpu_mask) < 2e-3


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
@pytest.mark.parametrize("task", BUNDLES)
def test_graph_replays_give_the_eager_losses(tmp_path, open_training, task, recipe):
    options = {"recipe": recipe, "epochs": 1, "precision": "fp32", "pretrained": False}
    if (task, recipe) == ("acdc", "paper"):
        options["slice_size"] = [64, 64]
    for cuda_graph in (True, False):
        open_training(task, tmp_path / str(cuda_graph), cuda_graph=cuda_graph, **options).run()
    assert len(read_losses(tmp_path / "True")) >= 10
    assert read_losses(tmp_path / "True") == pytest.approx(read_losses(tmp_path / "False"), rel=0.02)


@pytest.mark.parametrize(("cuda_graph", "precision"), [(True, "bf16"), (False, "fp16")])
@pytest.mark.parametrize("task", BUNDLES)
def test_an_ordinary_step_does_not_synchronize(tmp_path, open_training, task, cuda_graph, precision):
    workflow = open_training(task, tmp_path, cuda_graph=cuda_graph, precision=precision, epochs=1)
    recording = record_synchronizations()
    locations = []
    workflow.trainer.add_event_handler(
        Events.ITERATION_STARTED(once=5), lambda: locations.append(recording.__enter__())
    )
    workflow.trainer.add_event_handler(Events.ITERATION_STARTED(once=11), lambda: recording.__exit__(None, None, None))
    workflow.run()
    assert locations == [[]]
    with record_synchronizations() as expected_locations:
        torch.ones(1, device="cuda").item()
    assert len(expected_locations) == 1


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_a_non_finite_step_is_not_applied(tmp_path, open_training, cuda_graph):
    workflow = open_training("acdc", tmp_path, cuda_graph=cuda_graph)
    trainer = workflow.trainer
    expected = []

    @trainer.on(Events.ITERATION_STARTED(once=7))
    def corrupt_batch():
        expected.extend(parameter.detach().clone() for parameter in trainer.network.parameters())
        trainer.state.batch["image"].fill_(math.nan)

    with pytest.raises(InputError, match="step 7,"):
        workflow.run()
    torch.testing.assert_close(
        [parameter.detach() for parameter in trainer.network.parameters()], expected, rtol=0, atol=0
    )


@pytest.mark.parametrize(
    "network",
    [
        {"architecture": "UNet", "channels": [16, 32], "strides": [2]},
        {"architecture": "SwinUNETR", "feature_size": 12},
        {"architecture": "SegResNet"},
    ],
    ids=lambda network: network["architecture"],
)
def test_monais_networks_train_with_a_cuda_graph_where_they_can(tmp_path, open_training, network):
    options = {f"network_def::{name}": value for name, value in (network | {"spatial_dims": 2}).items()}
    open_training("acdc", tmp_path, epochs=4, cuda_graph=True, **options).run()
    losses = read_losses(tmp_path)
    assert losses[-1] < 0.8 * losses[0]


def test_muon_steps_as_on_a_cpu():
    states = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Conv2d(16, 24, 3), torch.nn.Linear(40, 16), torch.nn.Linear(40, 16))
        optimizer = Muon(network.to(device, memory_format=torch.channels_last), 0.01, 0.1, torch.float32)
        for step in range(8):
            optimizer.param_groups[1]["lr"] = 0.01 * step
            for parameter in network.parameters():
                parameter.grad = torch.empty_like(parameter).copy_(torch.randn(parameter.shape))
            optimizer.step()
        states.append(network.cpu().state_dict())
    torch.testing.assert_close(*states, atol=1e-4, rtol=0)


@pytest.mark.parametrize("axis_count", [2, 3])
def test_augmentation_equals_the_cpus(axis_count):
    image = torch.randn(16, 3, *[28] * axis_count)
    warp = RandomWarp([20] * axis_count, 0.7, 30, 1.3, 3, range(axis_count), 0.2, transpose=True)
    transform_names = (
        "blur",
        "gamma",
        "contrast",
        "bias_field",
        "low_resolution_prob",
        "highlight_scaling_prob",
        "class_intensity_shift_prob",
    )
    intensity = RandomIntensity(**dict.fromkeys(transform_names, 0.5))

    def augment(image):
        rngs = [np.random.default_rng(seed) for seed in range(16)]
        return intensity(warp({"image": image, "label": (image[:, :1] > 0).byte(), "rng": rngs}))

    expected, actual = augment(image), augment(image.cuda())
    assert (actual["image"].cpu() - expected["image"]).abs().mean() < 1e-4
    assert (actual["label"].cpu() != expected["label"]).float().mean() < 1e-4


def test_a_run_trained_through_nccl_resumes_on_a_cpu(tmp_path):
    dataset = write_phantoms(TASKS["acdc"], tmp_path / "data", 4)
    configs = [f"bundles/{BUNDLES['acdc']}/configs/{name}.json" for name in ("train", "multi_gpu_train")]
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    options = ["--dataset_dir", dataset, "--output_dir", tmp_path / "run", "--preset", "small", "--epochs", "2"]
    subprocess.run(
        [*launch, "-m", "monai.bundle", "run", "training", "--config_file", str(configs), *options], check=True
    )
    step_count = int(read_csv(tmp_path / "run" / "log.csv")[-1]["step"])
    run_workflow(
        BUNDLES["acdc"], "train", dataset_dir=dataset, output_dir=tmp_path / "run", resume=True, epochs=3, device="cpu"
    )
    assert int(read_csv(tmp_path / "run" / "log.csv")[-1]["step"]) == step_count * 3 // 2
