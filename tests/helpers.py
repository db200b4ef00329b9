import contextlib
import dataclasses
import io
import itertools
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from forking import forked
from lit_rl.callbacks import Evaluation

import lit_rl
from lit_rl.cli.main import main
from lit_rl.runs.metrics_rows import read_rows

CHECKOUT = Path(__file__).parents[1]
TIMINGS = ("wall_time", "steps_per_second", "updates_per_second")
UNSCALED = {"reward_scale": 1, "normalize_obs": False}  # for twins that read a network's outputs as they are
SMALL = {"hidden_sizes": [16]}
TINY_RUN = [
    "--model.hidden_sizes=[16]",
    "--data.total_steps=240",
    "--data.steps_per_epoch=80",
    "--data.warmup_steps=40",
    "--data.num_envs=2",
    "--data.batch_size=16",
    "--data.updates_per_step=0.25",
    "--evaluation.episodes=2",
    "--trainer.accelerator=cpu",
    "--trainer.log_every_n_steps=7",
    "--trainer.enable_progress_bar=false",
]
CARTPOLE = ["--model=QRDQN", "--data.env=CartPole-v1", *TINY_RUN]
# Without schedules that follow its length, a run that is extended equals a longer one.
STEADY = "--model.lr_scheduler=null"
STEADY_PRIORITIES = lit_rl.PrioritizedSampler(anneal_steps=1000)

# Each agent with the parts that make its state hardest to keep. The first of each family is in `make test`.
ATTENTION = {"cell": "attention", "hidden_size": 8, "heads": 2, "window": 4, "last_reward": True}
AGENTS = {
    "Rainbow": ("CartPole-v1", {"normalize_obs": True}),
    "CQNAS": ("Pendulum-v1", {"plan_length": 2}),
    "SAC": ("Pendulum-v1", {}),
    "R2D2": ("Taxi-v4", {"recurrence": {"cell": "gru", "hidden_size": 8, "sequence_length": 4, "burn_in": 2}}),
    "TD3": ("Pendulum-v1", {"prioritized": True, "actor_every_updates": 3}),
    "DQN": ("Taxi-v4", {}),
    "QRDQN": ("LunarLander-v3", {}),
    "C51": ("CartPole-v1", {}),
    "IQN": ("CartPole-v1", {}),
    "FQF": ("CartPole-v1", {}),
    "CQN": ("Pendulum-v1", {"prioritized": True}),
    "SAC-discrete": ("Taxi-v4", {"prioritized": True}),
    "SAC-RLPD": ("Pendulum-v1", {"ensemble": {"members": 3, "subset": 2}, "actor_every_updates": 3, "residual": True}),
    "SimbaV2": ("Pendulum-v1", {"recurrence": {"cell": "gru", "hidden_size": 8, "sequence_length": 3}}),
    "CQN-mixed": ("tasks:Gripper-v0", {}),
    "SAC-memory": ("Pendulum-v1", {"recurrence": {"hidden_size": 8, "sequence_length": 4, "burn_in": 2}}),
    "R2D2-attention": ("Taxi-v4", {"recurrence": {**ATTENTION, "layers": 2, "sequence_length": 4}}),
    "SAC-attention": ("Pendulum-v1", {"recurrence": {**ATTENTION, "sequence_length": 3}}),
    "TD3-memory": ("Pendulum-v1", {"recurrence": {"cell": "gru", "hidden_size": 8, "sequence_length": 3}}),
}


QUIET = [*TINY_RUN[-4:], "--evaluation.max_episode_steps=12"]
ROLLOUTS = ["--data.total_steps=400", "--data.steps_per_epoch=150", "--data.num_envs=2", *QUIET]
BY_RULES = [
    "--model.hidden_sizes=[8]",
    "--data.rollout_length=6",
    "--data.capacity=50",
    "--data.batch_size=8",
    "--data.updates_per_step=0.25",
    *ROLLOUTS,
]
OFFLINE = ["--data.dataset=data.npz", "--data.total_updates=50", "--data.updates_per_epoch=20", *QUIET]
MEMORY = "--model.recurrence={hidden_size: 8, sequence_length: 3, burn_in: 1, last_reward: true}"
SELF_PLAY = "--trainer.callbacks+={class_path: lit_rl.callbacks.SelfPlay, init_args: {every_steps: 20, pool_size: 2}}"
CURRICULUM = "{class_path: lit_rl.callbacks.AddRateCurriculum, init_args: {start: 0, hold_steps: 20, ramp_steps: 300}}"

# Runs whose data has state of its own. Those with a data set need `write_cartpole_data` first.
SETUPS = {
    "self-play": ["--model=R2D2", MEMORY, "--data.env=classic/tictactoe-v3", *TINY_RUN, SELF_PLAY],
    "live": ["--model=Rainbow", "--data.env=trees:Dice", "--data.opponent=live", *TINY_RUN],
    "live-by-seat": [
        "--model=DQN",
        "--data.env=openspiel/leduc_poker",
        "--data.opponent=live",
        *TINY_RUN,
        "--data.capacity=100",
        "--trainer.callbacks+=lit_rl.callbacks.PenaltyCurriculum",
    ],
    "live-secrets": [
        "--model=PPO",
        "--model.passes=2",
        "--data.env=openspiel/kuhn_poker",
        "--data.opponent=live",
        "--data.rollout_length=12",
        *ROLLOUTS,
        "--trainer.callbacks+=lit_rl.callbacks.Exploitability",
    ],
    "AlphaZero": ["--model=AlphaZero", "--model.simulations=4", "--data.env=openspiel/tic_tac_toe", *BY_RULES],
    "AfterstateTD": ["--model=AfterstateTD", "--data.env=trees:Dice", *BY_RULES],
    "VDN": [
        "--model=R2D2",
        MEMORY,
        "--model.vdn=true",
        "--data.env=openspiel/hanabi",
        "--data.cooperative=true",
        *TINY_RUN,
    ],
    "PPO": [
        "--model=PPO",
        "--model.passes=3",
        "--model.max_kl=1e-4",
        "--model.normalize_obs=true",
        "--data.env=Pendulum-v1",
        "--data.rollout_length=12",
        *ROLLOUTS,
    ],
    "PPO-team": [
        "--model=PPO",
        "--model.passes=3",
        "--data.env=lit_rl/TrafficJunction-v0",
        "--data.rollout_length=7",
        *ROLLOUTS,
    ],
    "PPO-memory": [
        "--model=PPO",
        "--model.passes=1",
        "--model.recurrence={hidden_size: 8, sequence_length: 5, last_reward: true}",
        "--data.env=Taxi-v4",
        "--data.rollout_length=12",
        *ROLLOUTS,
    ],
    "PPO-attention": [
        "--model=PPO",
        "--model.passes=1",
        f"--model.recurrence={json.dumps({**ATTENTION, 'layers': 2, 'sequence_length': 5})}",
        "--data.env=Taxi-v4",
        "--data.rollout_length=12",
        *ROLLOUTS,
    ],
    "PPO-talk": [
        "--model=PPO",
        "--model.passes=1",
        "--model.communication={hidden_size: 8, message_size: 8, rounds: 2, gated: true}",
        "--model.saturation_weight=0.01",
        "--data.env=zoo:Radio-v0",
        "--data.rollout_length=12",
        *ROLLOUTS,
    ],
    "MAPPO-talk": [
        "--model=MAPPO",
        "--model.passes=1",
        "--model.communication={join: max, hidden_size: 8, message_size: 8, gated: true}",
        "--model.recurrence={cell: gru, hidden_size: 8, sequence_length: 3}",
        "--data.env=zoo:Radio-v0",
        "--data.env_kwargs={steer: true}",
        "--data.rollout_length=12",
        *ROLLOUTS,
    ],
    "MAPPO-attention": [
        "--model=MAPPO",
        "--model.passes=1",
        f"--model.recurrence={json.dumps(ATTENTION)}",
        "--data.env=zoo:Unlike-v0",
        "--data.rollout_length=12",
        *ROLLOUTS,
    ],
    "PQN-attention": [
        "--model=PQN",
        "--model.hidden_sizes=[16]",
        "--model.passes=1",
        f"--model.recurrence={json.dumps(ATTENTION)}",
        "--data.env=lit_rl/TrafficJunction-v0",
        "--data.rollout_length=14",
        *ROLLOUTS,
    ],
    "MAPPO": [
        "--model=MAPPO",
        "--model.passes=1",
        "--model.recurrence={cell: gru, hidden_size: 8, sequence_length: 3}",
        "--data.env=zoo:Unlike-v0",
        "--data.rollout_length=12",
        *ROLLOUTS,
    ],
    "QMIX": [
        "--model=QMIX",
        MEMORY,
        "--model.prioritized=true",
        "--data.env=zoo:Unlike-v0",
        "--data.env_kwargs={steers: false}",
        "--data.opponent={runner: random}",
        *TINY_RUN,
    ],
    "SAC-groups": ["--model=SAC", "--data.env=zoo:Unlike-v0", "--data.critic_state=true", *TINY_RUN],
    "DQN-joining": ["--model=DQN", "--data.env=lit_rl/TrafficJunction-v0", *TINY_RUN],
    "PQN": [
        "--model=PQN",
        "--model.hidden_sizes=[16]",
        "--model.codec=CoarseToFine",
        "--model.normalize_obs=true",
        "--data.env=Pendulum-v1",
        "--data.rollout_length=25",
        *ROLLOUTS,
    ],
    "PQN-team": [
        "--model=PQN",
        "--model.hidden_sizes=[16]",
        "--model.passes=1",
        "--model.recurrence={cell: gru, hidden_size: 8, sequence_length: 3, last_reward: true}",
        "--model.exploration=EpsilonZGreedy",
        "--data.env=lit_rl/TrafficJunction-v0",
        "--data.rollout_length=14",
        *ROLLOUTS,
    ],
    "IC3Net": [
        "--model=IC3Net",
        "--model.hidden_size=8",
        "--data.env=lit_rl/TrafficJunction-v0",
        "--data.env_kwargs={max_episode_steps: 5}",
        "--data.batch_size=1",
        *ROLLOUTS,
        f"--trainer.callbacks+={CURRICULUM}",
    ],
    "IC3Net-uneven": [
        "--model=IC3Net",
        "--model.hidden_size=8",
        "--data.env=lit_rl/PredatorPrey-v0",
        "--data.env_kwargs={size: 2, predators: 2, max_episode_steps: 6}",
        *ROLLOUTS,
    ],
    "CQL": ["--model=CQL", "--model.prioritized=true", "--data.env=CartPole-v1", *OFFLINE],
    "BCQ": ["--model=BCQ", *OFFLINE],
    "IQL": ["--model=IQL", "--model.prioritized=true", "--data.env=CartPole-v1", *OFFLINE],
    "BC": ["--model=BC", *OFFLINE],
    "BC-memory": ["--model=BC", MEMORY, *OFFLINE],
    "FlowBC": [
        "--model=FlowBC",
        "--model.action_sequence={length: 3, played: 2, temporal_ensemble: false}",
        "--data.env=tasks:Pushes-v0",
        "--data.validation_share=0.2",
        *OFFLINE,
    ],
    "BC-plans": ["--model=BC", "--model.action_sequence.length=3", MEMORY, "--data.validation_share=0.2", *OFFLINE],
    "takeovers": [
        "--model=CQNAS",
        "--model.temporal_ensemble=false",
        "--model.imitation={}",
        "--data.env=lit_rl/Slalom-v0",
        "--data.wrappers=[{class_path: SlalomOperator, init_args: {chance: 0.2, steps: 7}}]",
        "--data.frame_stack=2",
        "--data.demonstrations={in_replay: true}",
        *TINY_RUN,
    ],
    "TD3BC": ["--model=TD3BC", "--data.env=tasks:Pushes-v0", *OFFLINE],
    "hindsight": [
        "--model=Rainbow",
        "--data.env=tasks:Line-v0",
        "--data.env_kwargs={tells_ends: false}",
        *TINY_RUN,
        "--data.hindsight.strategy=episode",
        "--data.capacity=70",
    ],
    "demonstrations": [
        "--model=Rainbow",
        "--model.imitation={dominance_weight: 1}",
        "--data.env=CartPole-v1",
        *TINY_RUN,
        "--data.demonstrations={dataset: data.npz, pretrain_updates: 4, relabel: true, success_return: 0}",
        "--data.demonstrations.relabel_capacity=100",
    ],
}


def agent_names(quick, table=AGENTS):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.exhaustive) for name in table]


def write_cartpole_data(path="data.npz", steps=200):
    rng = np.random.default_rng(0)
    arrays = {"observations": rng.normal(size=(steps, 4)), "actions": rng.integers(2, size=steps)}
    np.savez(path, **arrays, rewards=rng.random(steps), terminals=rng.random(steps) < 0.1)


def make_agent(name, **options):
    torch.manual_seed(0)
    return getattr(lit_rl, name.partition("-")[0])(**{**SMALL, **AGENTS[name][1], **options})


def agent_flags(name):
    env, options = AGENTS[name]
    flags = [f"--model.{key}={json.dumps(value)}" for key, value in options.items()]
    return [f"--model={name.partition('-')[0]}", f"--data.env={env}", *flags, *TINY_RUN]


def make_trainer(*callbacks, **options):
    if not any(isinstance(callback, Evaluation) for callback in callbacks):
        callbacks = (*callbacks, Evaluation(episodes=0))
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "accelerator": "cpu",
    }
    saves = any(isinstance(callback, L.pytorch.callbacks.Checkpoint) for callback in callbacks)
    return L.Trainer(**{"max_epochs": -1, "enable_checkpointing": saves, **quiet, **options}, callbacks=list(callbacks))


def make_data(env, steps=120, **options):
    tiny = {"num_envs": 2, "warmup_steps": 40, "batch_size": 16, "updates_per_step": 0.25, "capacity": 5000, "seed": 0}
    return lit_rl.ReplayDataModule(env, total_steps=steps, **{**tiny, **options})


def fit(agent, env, steps=120, callbacks=(), **options):
    """Train, and return the DataModule."""
    data = make_data(env, steps, **options)
    make_trainer(*callbacks).fit(agent, data)
    return data


def collect(env, steps=30, **options):
    """Random steps alone."""
    return fit(lit_rl.DQN(**SMALL), env, steps, **{"warmup_steps": steps, **options})


def keeping(batches):
    """A callback that adds each batch to a list."""
    return L.pytorch.callbacks.LambdaCallback(on_train_batch_start=lambda *given: batches.append(given[2]))


def decay_over(updates):
    return {"class_path": "LinearLR", "init_args": {"start_factor": 1, "end_factor": 0.01, "total_iters": updates}}


def learn(cls, env, updates=300, lr=1e-2, data=None, **options):
    """Train a small agent to convergence on a toy task."""
    agent = cls(**{"hidden_sizes": [32], "lr": lr, "lr_scheduler": decay_over(updates), "target_tau": 0.5, **options})
    fit(
        agent,
        env,
        200 + 2 * updates,
        **{"warmup_steps": 200, "updates_per_step": 0.5, "batch_size": 64, **(data or {})},
    )
    return agent


def run_as_traced(graph, *_):
    """It stands in for the compiler."""
    return torch.no_grad()(lambda tensors: graph(*tensors))


def in_turn(*makers):
    """A factory whose successive environments differ."""
    makers = itertools.cycle(makers)
    return lambda: next(makers)()


def all_transitions(data, **needs):
    """Every stored transition, or from a storage of sequences every sequence, oldest first."""
    from lit_rl.data.replay.windows import make_windows

    storage = getattr(data, "storage", data)
    slots = (
        storage.oldest_usable + storage.arrays.arange(int(storage.written - storage.oldest_usable))
    ) % storage.capacity
    plain = {"gamma": 0.5, "n_step": 1, "action_sequence": None, "whole_teams": False}
    windows = make_windows(storage, dataclasses.replace(storage.needs, **{**plain, **needs}))
    return windows.batch(slots[storage.can_start(slots)])


def assert_same_weights(first, second):
    first, second = (lit_rl.load(x) if isinstance(x, str | Path) else x for x in (first, second))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def assert_close_weights(first, second, rtol=1e-3, atol=2e-5):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=rtol, atol=atol)


def metrics(run):
    """The rows of metrics.csv, without the columns that tell the time."""
    rows = read_rows(Path(run) / "metrics.csv")
    return [{k: float(v) for k, v in row.items() if v and k not in TIMINGS} for row in rows]


def cli(*arguments):
    """Run a command in this process: its status, its output and its errors."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


def succeed(*arguments):
    status, out, err = cli(*arguments)
    assert status == 0, err
    return out


def refuse(*arguments):
    status, _, err = cli(*arguments)
    assert status == 1 and "Error: " in err, err
    return err


@contextlib.contextmanager
def started(*arguments, program=("-m", "lit_rl"), **variables):
    """A command as a process, which is ended with its children if the test leaves it running."""
    command = [sys.executable, *program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **variables}, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, 9)


def finish(*arguments, timeout=240, **options):
    with started(*arguments, **options) as process:
        out, err = process.communicate(timeout=timeout)
    assert process.returncode == 0, err
    return out, err


def on_two_ranks(*arguments, status=0):
    """Two forked gloo ranks, started as a launcher would start them. Returns what they said on stderr."""
    cluster = {"MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "NODE_RANK": "0"}
    with (
        forked(*arguments, LOCAL_RANK="0", **cluster) as first,
        forked(*arguments, LOCAL_RANK="1", **cluster) as second,
    ):
        errors = "".join(process.communicate()[1] for process in (first, second))
    assert (first.returncode, second.returncode) == (status, 0) and "Traceback" not in errors, errors
    return errors


def wait_for(condition, process, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.02)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
