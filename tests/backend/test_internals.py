"""Each private call into torch, tensordict or Lightning does what we take it to do."""

import inspect
import warnings
from pathlib import Path

import lightning as L
import pytest
import tasks
import torch
from helpers import SMALL, fit, make_data, make_trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from lit_rl.callbacks import Evaluation
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.optim.optimizer import register_optimizer_step_pre_hook

import lit_rl
from lit_rl.backend import lightning_internals, torch_internals


def test_operations_on_lists():
    first, second = [torch.ones(2), torch.ones(())], [torch.full((2,), 5.0), torch.tensor(9.0)]
    torch_internals.lerp_each_(first, second, 0.25)
    torch_internals.add_to_each_(first, 1)
    torch_internals.multiply_each_(first, torch.tensor(2.0))
    torch_internals.copy_each_(second, first)
    assert [tensor.tolist() for tensor in second] == [[6, 6], 8]


@pytest.mark.parametrize(
    "register",
    [
        nn.Module.register_forward_hook,
        nn.Module.register_forward_pre_hook,
        nn.Module.register_full_backward_hook,
        nn.Module.register_full_backward_pre_hook,
        lambda _, hook: nn.modules.module.register_module_forward_hook(hook),
    ],
)
def test_every_kind_of_module_hook_is_seen_and_called(register):
    network, calls = lit_rl.networks.MLP(1, [1], 1), []
    layer, tables = network.trunk[0], torch_internals.module_hook_tables(network)
    assert not any(tables)
    with register(layer, lambda module, *_: calls.append(module)):
        assert any(tables)
        network(torch.ones(1, 1, requires_grad=True)).backward()
    assert layer in calls and not any(tables)


def test_the_period_of_a_stock_checkpoint():
    savers = [L.pytorch.callbacks.ModelCheckpoint(every_n_train_steps=period) for period in (None, 7)]
    assert list(map(lightning_internals.updates_between_saves, savers)) == [0, 7]


def test_a_compiled_layer_is_called_as_compiled():
    network, graphs = lit_rl.networks.MLP(1, [1], 1), []
    network.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    network(torch.ones(1, 1))
    assert graphs


def test_optimizers_tensors_and_schedules():
    weight = nn.Parameter(torch.ones(1))
    optimizer, version = torch.optim.SGD([weight]), torch_internals.version_of(weight)
    tables = torch_internals.step_hook_tables(optimizer)
    for register in (optimizer.register_step_post_hook, register_optimizer_step_pre_hook):
        with register(lambda *_: None):
            assert any(tables)
    assert not any(tables) and not torch_internals.has_gradient_hooks(weight)
    weight.register_post_accumulate_grad_hook(lambda _: None)
    weight.detach().add_(1)
    assert torch_internals.has_gradient_hooks(weight) and torch_internals.version_of(weight) > version
    inner = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    assert list(torch_internals.nested_schedulers(torch.optim.lr_scheduler.ChainedScheduler([inner]))) == [inner]
    torch_internals.mark_as_stepped(optimizer)
    with warnings.catch_warnings(action="error"):
        inner.step()


def test_the_tracer():
    seen, ones = [], torch.ones(2)
    with torch_internals.without_fake_values():
        graph = make_fx(lambda x: seen.append(torch_internals.is_being_traced()) or x + 1)(ones)
    assert seen == [True] and not torch_internals.is_being_traced()
    assert [node.meta["val"].tolist() for node in list(graph.graph.nodes)[:2]] == [[1, 1], [2, 2]]


def test_the_trainers_loops_and_hook_names():
    seen = []

    def note(trainer, agent, *_):
        seen.append((vars(agent)[lightning_internals.HOOK_NAME], lightning_internals.logging_levels(agent, None, None)))

    watch = LambdaCallback(on_train_batch_end=note, on_validation_epoch_end=note)
    data = fit(agent := lit_rl.DQN(**SMALL), tasks.Counter, 44, [watch, Evaluation(1)])
    assert seen == [("on_train_batch_end", (True, False)), ("on_validation_epoch_end", (False, True))]
    lightning_internals.update_counter(agent.trainer)()
    assert agent.global_step == 2 and lightning_internals.datamodule_of(agent.trainer) is data
    assert lightning_internals.callbacks_of(agent.trainer, LambdaCallback) == [watch]
    assert inspect.getfullargspec(agent.training_step).args == ["self", "batch", "batch_idx"]


def test_launchers_and_ranks(monkeypatch):
    assert lightning_internals.launches_by_script(make_trainer(strategy="ddp", devices=2))
    assert not lightning_internals.launches_by_script(L.Trainer(strategy="ddp_spawn", devices=2, accelerator="cpu"))
    monkeypatch.setattr(rank_zero_only, "rank", 3)
    lightning_internals.act_as_rank_zero()
    assert rank_zero_only(lambda: "ran")() == "ran"


def test_the_checkpoint_of_a_fit_is_known_early_and_can_be_given_late():
    seen = []

    def note(trainer, agent, stage):
        seen.append(lightning_internals.requested_checkpoint())
        if seen[-1] is None:
            lightning_internals.resume_from(trainer, Path("first.ckpt"))

    data = fit(agent := lit_rl.DQN(**SMALL), tasks.Counter, 44)
    data.trainer.save_checkpoint("first.ckpt")
    for source in (Path("first.ckpt"), None):
        trainer = make_trainer(LambdaCallback(setup=note))
        trainer.fit(lit_rl.DQN(**SMALL), make_data(tasks.Counter, 48), ckpt_path=source)
        assert trainer.ckpt_path == Path("first.ckpt")
    assert seen == ["first.ckpt", None] and lightning_internals.trainer_of(agent) is data.trainer


@pytest.mark.parametrize("cls", [CSVLogger, TensorBoardLogger])
@pytest.mark.parametrize("folder", ["logs/runs/version_3", "logs/runs/version_03", "elsewhere"])
def test_a_logger_is_pointed_at_a_folder_and_back_without_opening_it(cls, folder):
    logger = cls("logs", "runs")
    point_back = lightning_internals.point_logger(logger, Path(folder).absolute())
    assert Path(logger.log_dir).absolute() == Path(folder).absolute()
    point_back()
    assert lightning_internals.version_of(logger) is None and not list(Path().iterdir())
