"""Collecting into the replay, from environments that we step and from native vector ones."""

import functools
import itertools
import math

import gymnasium as gym
from costs import RNG, in_turns, while_training
from workloads import ATARI

import lit_rl

MODES = (math.inf, 0)  # steps of warm-up: random actions, and then the policy's


def step(data, warmup_steps):
    data.collector.behaviour.warmup_steps = warmup_steps
    data.collector.step()


def cartpoles(count, mode):
    bare = gym.make_vec("CartPole-v1", count, {"sync": "sync", "native": "vector_entry_point"}[mode])
    bare.reset(seed=0)
    actions = itertools.cycle(RNG.integers(2, size=(99, count)))

    def compare(agent, data):
        cells = []
        for mode in MODES:
            _, seconds, share = in_turns(lambda: bare.step(next(actions)), functools.partial(step, data, mode), 100)
            cells.append(f"{count / seconds:,.0f} ({share:.0%} of bare)")
        return cells

    data = lit_rl.ReplayDataModule("CartPole-v1", num_envs=count, warmup_steps=count, vectorization=mode)
    return [f"{count:,} CartPoles, `{mode}`", *while_training(compare, lit_rl.DQN(), data)]


def pongs():
    """One inside the other's training, so that they can take turns."""
    kinds = {"sync": ATARI, "native": {"env": ATARI["env"], "vectorization": "native"}}

    def within(kind, function):
        data = lit_rl.ReplayDataModule(**kinds[kind], num_envs=8, capacity=10_000, warmup_steps=8, batch_size=2)
        return while_training(lambda agent, _: function(agent, data), lit_rl.DQN(hidden_sizes=[512]), data)

    def compare(*sides):
        steps = ([functools.partial(step, data, mode) for _, data in sides] for mode in MODES)
        return zip(*(in_turns(*pair, calls=10)[:2] for pair in steps), strict=True)

    seconds = within("sync", lambda *first: within("native", lambda *second: compare(first, second)))
    return [[f"8 Pongs, `{kind}`", *(f"{8 / s:,.0f}" for s in own)] for kind, own in zip(kinds, seconds, strict=True)]


def measure(options):
    rows = [cartpoles(16, "sync"), cartpoles(1024, "native"), *pongs()]
    return ["Copies", "Steps a second with random actions", "With the default DQN acting"], rows
