"""The training step: skipped updates, loss scaling and compilation."""

import math

import pytest
import torch
from helpers import assert_input_error, open_training
from monai.engines import IterationEvents
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from shared_networks.errors import InputError
from shared_networks.training.loss import DiceCrossEntropy
from shared_networks.training.optimizers import build_optimizer
from shared_networks.training.trainer import Trainer

OPTIMIZERS = ["sgd", "adam", "adamw", "muon"]


def make_trainer(optimizer_name, step_count=4, **options):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3, padding=1), torch.nn.Conv2d(16, 3, 1))
    batches = [
        {"image": torch.randn(2, 16, 8, 8), "label": torch.randint(3, (2, 1, 8, 8)), "case": [f"case{index}"]}
        for index in range(step_count)
    ]
    if optimizer_name == "rmsprop":
        optimizer = torch.optim.RMSprop(network.parameters())
    else:
        optimizer = build_optimizer(optimizer_name, network, 0.01, 0.1)
    arguments = {"network": network, "optimizer": optimizer, "loss_function": DiceCrossEntropy()}
    return Trainer("cpu", 0, max_epochs=1, train_data_loader=batches, **arguments, **options)


def overflow_gradient_at(trainer, iteration):
    @trainer.on(IterationEvents.BACKWARD_COMPLETED)
    def overflow_gradient():
        if trainer.state.iteration == iteration:
            trainer.network[0].weight.grad[0, 0, 0, 0] = math.inf


@pytest.mark.parametrize("optimizer_name", [*OPTIMIZERS, "rmsprop"])
def test_updates_stop_at_the_first_non_finite_step(optimizer_name, monkeypatch):
    expected = make_trainer(optimizer_name, step_count=1)
    expected.run()
    trainer = make_trainer(optimizer_name)
    overflow_gradient_at(trainer, 2)
    with monkeypatch.context() as patch:  # as on a GPU, the host learns of the failure only later
        patch.setattr(trainer.step_monitor, "_collect", lambda _: None)
        trainer.run()
    assert trainer.state.iteration == 4
    assert_close(trainer.network.state_dict(), expected.network.state_dict(), rtol=0, atol=0)
    with assert_input_error("step 2", "case1"):
        trainer.step_monitor.synchronize()


@pytest.mark.parametrize("optimizer_name", OPTIMIZERS)
@pytest.mark.parametrize("iteration", [1, 2])
def test_an_fp16_overflow_only_lowers_the_loss_scale(optimizer_name, iteration):
    trainer = make_trainer(optimizer_name, dtype=torch.float16, max_grad_norm=1.0)
    trainer.grad_scaler = torch.amp.GradScaler("cpu", init_scale=256)
    overflow_gradient_at(trainer, iteration)
    expected = make_trainer(optimizer_name, max_grad_norm=1.0)
    del expected.data_loader[iteration - 1]
    expected.state.epoch_length = 3
    trainer.run()
    expected.run()
    assert trainer.grad_scaler.get_scale() == 128
    for actual, reference in zip(trainer.network.parameters(), expected.network.parameters(), strict=True):
        assert (actual - reference).abs().mean() < 2e-4


def test_fp16_fails_when_no_loss_scale_is_low_enough():
    trainer = make_trainer("adam", dtype=torch.float16)
    trainer.grad_scaler = torch.amp.GradScaler("cpu", init_scale=1)
    overflow_gradient_at(trainer, 1)
    with assert_input_error("step 1"):
        trainer.run()


def test_a_failed_first_step_promises_no_checkpoint():
    trainer = make_trainer("adam")
    trainer.data_loader[0]["image"].fill_(math.nan)
    with pytest.raises(InputError, match="step 1, on case0") as exception_info:
        trainer.run()
    assert "checkpoint" not in str(exception_info.value)


class ScalarReadCounter(TorchDispatchMode):
    """Counts the operators whose result the host must wait for on a GPU."""

    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten.index.Tensor:
            self.count += any(index.dtype == torch.bool for index in args[1])
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags):
            self.count += 1
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("task", ["acdc", "brats"])
def test_compiled_training_never_recompiles(tmp_path, data, monkeypatch, task):
    graphs = []
    compile_function = torch.compile

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda *args, **kwargs: compile_function(*args, **kwargs, backend=record_graph)
    )
    torch.compiler.reset()
    open_training(task, data(task), tmp_path, epochs=2, val_interval=1, compile=True).run()
    assert len(graphs) == 2  # the network and the loss


@pytest.mark.parametrize("task", ["synapse", "brats"])
def test_a_step_reads_no_value_from_the_device(tmp_path, data, task):
    trainer = open_training(task, data(task), tmp_path).trainer
    batch = next(iter(trainer.data_loader))
    with ScalarReadCounter() as counter:
        trainer._iteration(trainer, batch)
    assert counter.count == 0
    with counter:
        batch["label"].max().item()
    assert counter.count == 1
