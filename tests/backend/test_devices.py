"""Every agent on an accelerator: the simulated one, and under `make test-gpu` a real one."""

import functools
import os

import lightning as L
import pytest
import simulated
import torch
from helpers import AGENTS, SETUPS, TINY_RUN, agent_flags, assert_same_weights, make_trainer, write_cartpole_data
from lit_rl.callbacks import RunCheckpoint
from probes import SaveAt

import lit_rl
from lit_rl.cli.arguments import read_request
from lit_rl.cli.parser import FitCLI
from lit_rl.policies.export import greedy_policy

pytestmark = pytest.mark.filterwarnings(
    "error:.*(The fast path|Compiling failed|resum)", "ignore:.*(cap of|outside the categorical|deterministic)"
)

PIXELS = ["--model=DQN", "--model.encoder=nature", "--model.augmentation=RandomShift", "--data.env=tasks:Screen-v0"]
RUNS = {**{name: agent_flags(name) for name in AGENTS}, **SETUPS, "pixels": [*PIXELS, *TINY_RUN]}
FAMILIES = ["Rainbow", "CQN", "R2D2", "SAC", "TD3", "PPO", "IC3Net-uneven", "CQL", "PQN", "AlphaZero", "AfterstateTD"]
FAMILIES += ["pixels"]
LEARNING = (
    "agents/",
    "training/",
    "networks/",
    "functional/",
    "callbacks/",
    "metrics/logbook",
    "data/replay/",
    "elsewhere",
)

# By the kind of data: two epochs, of which the first has at least five updates.
LENGTHS = {
    "ReplayDataModule": ["--data.total_steps=72", "--data.steps_per_epoch=64"],
    "RolloutDataModule": ["--data.total_steps=60", "--data.steps_per_epoch=48"],
    "SelfPlayDataModule": ["--data.total_steps=36", "--data.steps_per_epoch=24"],
    "OfflineDataModule": ["--data.total_updates=8", "--data.updates_per_epoch=6"],
}
CHANGES = {
    "PPO": ["--model.max_kl=null", "--model.passes=1"],  # the host waits for max_kl
    "PPO-team": ["--model.passes=1"],
    "MAPPO-attention": ["--model.passes=2"],  # or its first epoch ends among the counted updates
}
COUNTED = {"PPO": (2, 6), "PPO-team": (2, 6)}  # updates between which a rollout is prepared; by default 2 and 4


def cases(quick, on_gpu, kinds=("cuda",), names=RUNS):
    slow = pytest.mark.exhaustive
    simulations = [pytest.param(n, k, marks=[] if (n, k) in quick else slow) for k in kinds for n in names]
    return pytest.mark.parametrize(
        ("name", "kind"), simulations + [pytest.param(name, "gpu", marks=pytest.mark.gpu) for name in on_gpu]
    )


@functools.lru_cache(1)
def parsed(name, *further):
    flags = [*RUNS[name], *CHANGES.get(name, ()), "--data.seed=0", "--evaluation.max_episode_steps=2", *further]
    return FitCLI(read_request([*flags, *LENGTHS[read_request(flags).data_class], "--evaluation.sampled=true"]))


class OnTheDevice(L.Callback):
    def on_train_start(self, trainer, agent):
        assert {tensor.device for tensor in agent.state_dict().values()} == {simulated.device()}


def train(command, *callbacks, source=None, fast=False, **options):
    L.seed_everything(0 if source is None else 1, verbose=False)
    made = command.parser.instantiate(command.config)
    made.model.fast, own = fast, (made.evaluation, *(made.trainer.callbacks or ()))
    trainer = make_trainer(OnTheDevice(), *own, *callbacks, log_every_n_steps=1000, **options)
    trainer.fit(made.model, made.data, ckpt_path=source, weights_only=True)
    return made.model


def assert_no_waits(name, events):
    waits = events.of(*simulated.WAITS, within=LEARNING)
    if name == "self-play":  # a new opponent is copied to the CPU, where the games are played
        waits -= waits.of(*simulated.WAITS, within="training/acting.py")
    assert not waits


def live(name, kind):
    counter = simulated.CountUpdates(*COUNTED.get(name, (2, 4)))
    if kind == "gpu":  # the deterministic kernels that an exact resume needs there may wait
        train(parsed(name), counter)
    saving = (RunCheckpoint("whole"), SaveAt(1, "early.ckpt"))
    whole = train(parsed(name), *saving, *([counter] if kind != "gpu" else []), deterministic="warn")
    assert_no_waits(name, counter.events)

    resumed = train(parsed(name), source="whole/early.ckpt", deterministic="warn")
    assert_same_weights(whole, resumed)
    scores = [{k: float(v) for k, v in a.trainer.callback_metrics.items() if "eval/" in k} for a in (whole, resumed)]
    assert scores[0] == scores[1] and (scores[0] or whole.make_env is None)
    with pytest.raises(AssertionError):
        assert_same_weights(whole, "whole/early.ckpt")

    on_host, on_device = (lit_rl.load("whole/last.ckpt", device=device) for device in ("cpu", simulated.device()))
    if whole.make_env is not None:
        scores = [lit_rl.evaluate(agent, episodes=2, max_episode_steps=2).returns for agent in (on_host, on_device)]
        assert scores[1] == pytest.approx(scores[0], abs=0.01)

    expected, exported = (greedy_policy(agent) for agent in (on_host, on_device.snapshot()))
    if kind != "cuda":  # what is exported is that snapshot, and tracing it takes seconds
        lit_rl.export(on_device, "policy.pt2")
        exported = torch.export.load("policy.pt2").module()
    torch.testing.assert_close(exported(*expected.examples.values()), expected(*expected.examples.values()))
    assert on_device.device == simulated.device()


@cases(
    [("Rainbow", "cuda"), ("SAC", "mps"), ("IC3Net-uneven", "cuda"), ("CQL", "cuda")], FAMILIES, kinds=("cuda", "mps")
)
def test_it_learns_without_waiting_resumes_exactly_is_scored_and_is_exported(name, kind):
    write_cartpole_data()
    simulated.run(live, name, kind, kind=kind)


def replay_graphs(name):
    command = parsed(name, "--model.optimizer={class_path: Adam, init_args: {eps: 0.001}}", "--evaluation.episodes=0")
    counter = simulated.CountUpdates(3, 5)
    default, fast = train(command, max_steps=5), train(command, counter, fast=True, max_steps=5)
    torch.testing.assert_close(default.state_dict(), fast.state_dict(), rtol=1e-3, atol=2e-5)
    assert fast.run_state.fast_path.compilations >= len(fast.phases())
    assert_no_waits(name, counter.events)
    return counter.events.of("replay").total()


@cases([("PPO", "cuda"), ("pixels", "cuda")], ("Rainbow", "R2D2", "SAC", "PPO", "pixels"))
def test_the_fast_path_replays_graphs_that_match_the_default_path(name, kind):
    write_cartpole_data()
    replays = simulated.run(replay_graphs, name, kind=kind)
    assert replays >= 2 or kind == "gpu"  # which does not count them


def replay_graphs_in_bf16(name):
    command = parsed(name, "--model.optimizer=SGD", "--evaluation.episodes=0")
    weights = []
    for options in ({"max_steps": 1}, {"max_steps": 5}, {"max_steps": 5, "fast": True}):
        agent = train(command, precision="bf16-mixed", **options)
        weights.append(torch.cat([weight.detach().flatten() for weight in agent.parameters()]))
    assert agent.run_state.fast_path.compilations >= len(agent.phases())
    early, default, fast = weights
    assert fast.dtype == torch.float32
    assert (fast - default).norm() < 0.1 * (default - early).norm()


@cases([("SAC", "cuda")], ("SAC", "R2D2", "pixels"), names=("SAC", "pixels"))
def test_graphs_in_bf16_learn_what_the_uncompiled_path_learns(name, kind):
    simulated.run(replay_graphs_in_bf16, name, kind=kind)


def train_on_this_rank(names, fast):
    """Returns each agent's weights."""
    weights = {}
    for name in names:
        saving = (RunCheckpoint(os.path.abspath(name)), SaveAt(1, "early.ckpt"))
        options = {"deterministic": "warn", "max_steps": 3, "fast": fast}
        whole = train(parsed(name), *saving, **options)
        resumed = train(parsed(name), source=f"{name}/early.ckpt", **options)
        assert not fast or whole.run_state.fast_path.compilations >= len(whole.phases())
        assert_same_weights(whole, resumed)
        assert whole.trainer.world_size == 2 and whole.global_step > 1
        weights[name] = {key: tensor.cpu().numpy() for key, tensor in whole.state_dict().items()}
    return weights


@pytest.mark.parametrize(
    ("names", "fast", "kind"),
    [
        pytest.param(["TD3", "PPO"], False, "cuda", id="quick"),
        pytest.param(["R2D2"], True, "cuda", id="graphs"),
        pytest.param(list(RUNS), False, "cuda", id="all", marks=pytest.mark.exhaustive),
        pytest.param(FAMILIES, False, "gpu", id="gpu", marks=pytest.mark.gpu),
        pytest.param(["R2D2", "SAC", "PPO"], True, "gpu", id="gpu-graphs", marks=pytest.mark.gpu),
    ],
)
def test_two_ranks_keep_the_same_weights_and_resume_exactly(names, fast, kind):
    write_cartpole_data()
    first, second = simulated.on_two_ranks(train_on_this_rank, names, fast, kind=kind)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
