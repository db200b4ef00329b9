"""RLtools' SAC as a side of the throughput benchmark. It runs in an environment that has RLtools and no torch."""

import contextlib
import itertools
import os
import sys
import tempfile

import gymnasium as gym
from workloads import CAPACITY, ENDLESS, WARMUP_STEPS


def make_env(env_id):
    """The environment, declared to take actions in [−1, 1], as RLtools demands.

    `RescaleAction` would cost RLtools several microseconds of Python a step, so this only multiplies.
    """
    env = gym.make(env_id, disable_env_checker=True)
    largest = env.action_space.high
    unit = gym.spaces.Box(-1, 1, largest.shape)
    return gym.wrappers.TransformAction(env, lambda action: action * largest, unit)


def build(work):
    """The training loop for this work, compiled with MKL and RLtools' own `-O3 -march=native -ffast-math`."""
    from rltools import SAC

    sizes = work.options["hidden_sizes"]
    layers = len(sizes) + 1  # it counts the output layer
    return SAC(
        lambda: make_env(work.data["env"]),
        enable_evaluation=False,
        force_blas=True,
        STEP_LIMIT=ENDLESS,
        REPLAY_BUFFER_CAP=CAPACITY,
        N_WARMUP_STEPS=WARMUP_STEPS,
        ACTOR_BATCH_SIZE=work.data["batch_size"],
        CRITIC_BATCH_SIZE=work.data["batch_size"],
        ACTOR_HIDDEN_DIM=sizes[0],
        CRITIC_HIDDEN_DIM=sizes[0],
        ACTOR_NUM_LAYERS=layers,
        CRITIC_NUM_LAYERS=layers,
        ACTOR_TRAINING_INTERVAL=1,
        CRITIC_TRAINING_INTERVAL=1,
        CRITIC_TARGET_UPDATE_INTERVAL=1,
        CRITIC_POLYAK=1 - work.options["target_tau"],
        ALPHA=work.options["temperature"],
        OPTIMIZER_ALPHA=work.options["lr"],
    )


def keep_stdout_for_python():
    """Send what C++ prints to stderr, as stdout carries the times of the slices."""
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)


def train(work, after_step):
    """Train without end. `after_step` is given the environment steps so far."""
    keep_stdout_for_python()
    os.environ["RL_TOOLS_FORCE_MKL"] = "1"  # or it would quietly go without
    with tempfile.TemporaryDirectory() as cache, contextlib.redirect_stdout(sys.stderr):
        tempfile.tempdir = cache  # its builds lie there, and compiling is timed from cold
        state = build(work).State(0)
        tempfile.tempdir = None
    for steps in itertools.count(1):
        state.step()
        after_step(steps)
