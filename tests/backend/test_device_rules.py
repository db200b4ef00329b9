"""Where an accelerator differs from the CPU: generators, kernels, precision, and which one is taken."""

import functools
import os

import lightning as L
import pytest
import simulated
import torch
from helpers import (
    CARTPOLE,
    SMALL,
    assert_same_weights,
    cli,
    fit,
    free_port,
    keeping,
    make_agent,
    make_data,
    make_trainer,
)
from lightning.pytorch.accelerators import MPSAccelerator
from lit_rl.callbacks import RunCheckpoint, SelfPlay
from probes import SaveAt
from torch import nn

import lit_rl
from lit_rl.backend.devices import generator_state, seeded_generators
from lit_rl.errors import DivergenceError
from lit_rl.networks.units import RewardScaler
from lit_rl.training import statistics
from lit_rl.training.compile import tracing as compilation
from lit_rl.types.batches import fields_of, from_fields, map_fields
from lit_rl.types.clock import Clock

pytestmark = pytest.mark.filterwarnings("ignore:.*(cap of|outside the categorical)")


class Board(nn.Linear):
    def forward(self, obs):
        return super().forward(obs["observation"].flatten(1))


@simulated.on("cuda", "gpu")
def test_an_encoder_that_was_passed_as_an_object_plays_itself_and_is_exported():
    agent = lit_rl.DQN(**SMALL, encoder=Board(18, 8))
    fit(agent, "classic/tictactoe-v3", 52, [self_play := SelfPlay(every_steps=4)])
    assert self_play.pool and {tensor.device.type for tensor in self_play.pool[0].parameters()} == {"cpu"}
    board, mask = torch.ones(3, 3, 3, 2, dtype=torch.int8), torch.ones(3, 9, dtype=torch.bool)
    expected = agent({"observation": board, "action_mask": mask})
    lit_rl.export(agent.to(simulated.device()), "policy.pt2")
    assert torch.equal(torch.export.load("policy.pt2").module()(board, mask)[0], expected)


@simulated.on("mps", "gpu")
def test_sampled_scoring_and_a_save_after_fit_keep_the_devices_generator():
    device, trainer = simulated.device(), make_trainer()
    trainer.fit(agent := make_agent("SAC"), make_data("Pendulum-v1", 48))
    state = generator_state(device)
    trainer.save_checkpoint("after.ckpt")
    score = functools.partial(lit_rl.evaluate, agent.to(device), episodes=1, max_episode_steps=2)
    assert score(sampled=True) == score(sampled=True) != score()
    assert torch.equal(generator_state(device), state)

    torch.manual_seed(1)
    seen = []
    look = L.pytorch.callbacks.LambdaCallback(on_train_epoch_start=lambda *_: seen.append(generator_state(device)))
    make_trainer(look).fit(make_agent("SAC"), make_data("Pendulum-v1", 52), ckpt_path="after.ckpt")
    assert torch.equal(seen[0], state)


@simulated.on("cuda", "gpu")
def test_seeding_for_a_while_moves_no_generator():
    device = simulated.device()
    before, draws = (torch.get_rng_state(), generator_state(device)), []
    for seed, where in ((3, device), (3, device), (4, device), (3, torch.device("cpu"))):
        with seeded_generators(seed, where):
            draws.append((torch.rand(()).item(), torch.rand((), device=where).item()))
    assert draws[0] == draws[1] and not set(draws[0]) & set(draws[2])
    torch.testing.assert_close((torch.get_rng_state(), generator_state(device)), before, rtol=0, atol=0)


def train_with_adagrad(steps, source=None):
    agent = make_agent("DQN", optimizer="Adagrad")
    make_trainer(RunCheckpoint(f"to-{steps}")).fit(agent, make_data("CartPole-v1", steps), ckpt_path=source)
    return agent.global_step, agent.optimization.optimizer.param_groups[0]["fused"]


def test_adagrad_trains_on_mps_even_from_a_checkpoint_of_its_fused_form():
    assert train_with_adagrad(48) == (2, True)
    assert simulated.run(train_with_adagrad, 52, kind="mps") == (3, None)
    assert simulated.run(train_with_adagrad, 56, "to-48/last.ckpt", kind="mps") == (4, None)


def normalise_sequences_in_bf16():
    means = []
    for precision in ("32-true", "bf16-mixed"):
        agent = make_agent("R2D2", normalize_obs=True)
        make_trainer(precision=precision, max_steps=1).fit(agent, make_data("CartPole-v1"))
        means.append(agent.inputs.leaves[0].mean)
    assert means[0].abs().min() > 0 and torch.equal(*means)


def test_sequences_are_normalised_in_float32_under_mixed_precision():
    normalise_sequences_in_bf16()


@pytest.mark.gpu
def test_sequences_are_normalised_in_float32_on_a_gpu():
    simulated.run(normalise_sequences_in_bf16, kind="gpu")


@simulated.on("cuda", "gpu")
def test_an_agent_in_evaluation_mode_trains_its_lstm_and_not_its_targets():
    agent = make_agent("R2D2", recurrence={"cell": "lstm", "hidden_size": 8, "sequence_length": 3})
    agent.build(make_data("CartPole-v1").find_spaces())
    modes = []

    def look(*_):
        modes.append([{part.training for part in memory.modules()} for memory in (agent.memory, agent.target_memory)])

    fit(agent.eval(), "CartPole-v1", 44, [L.pytorch.callbacks.LambdaCallback(on_train_batch_start=look)])
    assert modes == [[{True}, {False}]]


@pytest.fixture(params=["none", "tf32"])
def outside(request):
    """The precision of CUDA's products that a program has set for itself."""
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = request.param
    yield request.param
    torch.backends.cuda.matmul.fp32_precision = before


def test_the_precision_of_products_holds_for_the_run_and_is_stored(outside):
    seen = []

    def look(*_):
        seen.append((torch.get_float32_matmul_precision(), torch.backends.cuda.matmul.fp32_precision))

    def fail(*_):
        raise KeyError

    looking = L.pytorch.callbacks.LambdaCallback(on_train_batch_start=look)
    fit(make_agent("DQN", matmul_precision="high"), "CartPole-v1", 44, [looking, RunCheckpoint("run")])
    assert torch.backends.cuda.matmul.fp32_precision == outside
    assert lit_rl.load("run/last.ckpt").matmul_precision == "high"
    with pytest.raises(KeyError):
        fit(make_agent("DQN"), "CartPole-v1", 44, [looking, L.pytorch.callbacks.LambdaCallback(on_train_end=fail)])
    assert torch.backends.cuda.matmul.fp32_precision == outside
    assert seen == [("high", "tf32"), ("highest", "ieee")]
    with pytest.raises(lit_rl.ConfigError, match="matmul_precision"):
        lit_rl.DQN(matmul_precision="tf32")


def train_twice(name, options, deterministic):
    """Whether two runs end with the same weights."""
    simulated.allow_races()
    agents = []
    for _ in range(2):
        agents.append(make_agent(name, **options))
        data = make_data("CartPole-v1", 56, batch_size=64)  # so some rows are drawn twice
        make_trainer(deterministic=deterministic).fit(agents[-1], data)
    return all(map(torch.equal, agents[0].parameters(), agents[1].parameters()))


# C51 adds up its projection in any order. IQN gives a row that is drawn twice two errors, and either may be kept.
RACING = pytest.mark.parametrize(("name", "options"), [("C51", {}), ("IQN", {"prioritized": True})])


@RACING
def test_racing_kernels_make_runs_differ_unless_the_trainer_is_deterministic(name, options):
    assert not simulated.run(train_twice, name, options, deterministic=False)
    assert simulated.run(train_twice, name, options, deterministic=True)


@RACING
@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.gpu
def test_a_deterministic_trainer_repeats_a_run_on_a_gpu(name, options, fast):
    assert simulated.run_alone(train_twice, name, {**options, "fast": fast}, deterministic=True, kind="gpu")


def no_triton(*_):
    raise RuntimeError("Cannot find a working triton installation")


@pytest.mark.parametrize("fails_when_called", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
@simulated.on("cuda", "gpu")
def test_without_a_compiler_the_graphs_are_still_recorded(fails_when_called, monkeypatch):
    monkeypatch.setattr(compilation, "compile_graph", (lambda *_: no_triton) if fails_when_called else no_triton)
    steady = {"optimizer": {"class_path": "Adam", "init_args": {"eps": 1e-3}}}
    fit(default := make_agent("DQN", **steady), "CartPole-v1", 52)
    with pytest.warns(UserWarning, match="triton.*uncompiled kernels") as caught:
        fit(fast := make_agent("DQN", fast=True, **steady), "CartPole-v1", 52)
    assert sum("fast path" in str(warning.message) for warning in caught) == 1
    assert fast.run_state.fast_path.compilations == 2
    torch.testing.assert_close(default.state_dict(), fast.state_dict(), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("communication", ["gated", pytest.param("none", marks=pytest.mark.exhaustive)])
@simulated.on("cuda", "gpu")
def test_ic3net_has_the_cpus_loss_and_gradients_on_episodes_of_uneven_length(communication):
    batches, options = [], {"size": 2, "predators": 2, "max_episode_steps": 8}
    agent = lit_rl.IC3Net(8, communication=communication, backprop_steps=3, entropy_weight=0.1)
    data = lit_rl.RolloutDataModule("lit_rl/PredatorPrey-v0", 1, env_kwargs=options, num_envs=24, seed=0)
    keep = keeping(batches)
    make_trainer(keep).fit(agent, data)
    assert not batches[0].running.all()
    results = []
    for device in ("cpu", simulated.device()):
        fields = map_fields(lambda tensor, device=device: tensor.to(device), fields_of(batches[0]))
        loss = agent.to(device).loss(from_fields(type(batches[0]), fields))
        results.append([loss.total, loss.stats, torch.autograd.grad(loss.total, list(agent.parameters()))])
    torch.testing.assert_close(*results, check_device=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("room", [1000, 5])
@simulated.on("mps", "gpu")
def test_statistics_stay_on_the_device_until_a_row_while_they_fit(room, monkeypatch):
    monkeypatch.setattr(statistics, "MAX_LOOSE_UPDATES", 3)
    monkeypatch.setattr(statistics, "MAX_PACKED_NUMBERS", room)
    kept = statistics.Statistics(clock := Clock(), ["q"], lambda: {"": RewardScaler(1.0)})

    def add(losses):
        for loss in losses:
            clock.updates += 1
            kept.add({"loss": loss, **({"q": torch.stack([loss, -loss])} if clock.updates % 2 else {})})

    losses = torch.arange(10.0, device=simulated.device())
    with simulated.counting() as events:
        add(losses)
    assert bool(events.of(*simulated.WAITS)) == (room == 5)
    assert kept.take() == {"train/loss": 4.5, "train/q_mean": 0, "train/q_min": -8, "train/q_max": 8}
    add(1 / (losses - 4))
    with pytest.raises(DivergenceError, match="at update 15"):
        kept.take()


class Logs(L.Callback):
    def on_train_batch_end(self, trainer, agent, *_):
        agent.log("number", torch.full((), trainer.global_step, device=agent.device), prog_bar=True, on_epoch=True)


@simulated.on("mps", "gpu")
def test_logged_tensors_wait_for_their_row_and_survive_a_resume():
    counter, agents = simulated.CountUpdates(2, 4), [make_agent("DQN"), make_agent("DQN")]
    whole, resumed = make_trainer(Logs(), counter, RunCheckpoint("."), SaveAt(1, "one.ckpt")), make_trainer(Logs())
    whole.fit(agents[0], make_data("CartPole-v1", 60))
    assert not counter.events.of(*simulated.WAITS, within=("agents/", "training/", "metrics/logbook"))
    resumed.fit(agents[1], make_data("CartPole-v1", 60), ckpt_path="one.ckpt")
    assert_same_weights(*agents)
    assert whole.callback_metrics["number_epoch"] == resumed.callback_metrics["number_epoch"] == 3
    assert whole.progress_bar_metrics["number"] == 5


@simulated.on("cuda", "gpu")
def test_the_command_line_names_the_device():
    status, _, err = cli("fit", *CARTPOLE, "--trainer.max_steps=1")
    name = torch.get_device_module(simulated.device()).get_device_name()
    assert status == 0 and f"Device: {simulated.device()} ({name}).\n" in err


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--config=ddp"], ""),
        (
            ["--model.hidden_sizes=[1024,1024]"],
            " A network of this size may train faster with --trainer.accelerator mps.",
        ),
    ],
)
def test_a_mac_takes_mps_only_when_asked(flags, advice, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setenv("MASTER_PORT", str(free_port()))
    monkeypatch.setattr(os, "environ", dict(os.environ))  # DDP leaves its variables there
    status, _, err = cli("fit", *CARTPOLE, "--trainer.accelerator=auto", "--trainer.max_steps=1", *flags)
    assert status == 0 and f"Device: cpu.{advice}\n" in err
