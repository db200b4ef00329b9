"""Whole episodes, for evaluation, watching and recording."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from lit_rl.backend.devices import seeded_generators
from lit_rl.backend.distributed import Stream, derive_seed
from lit_rl.envs.base import Envs, Episode, Step, forgetting, state_rows
from lit_rl.errors import ConfigError
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.types.protocols import Exploring, Policy, PolicyState

DEFAULT_STEP_CAP = 30_000  # Atari's standard limit is 27,000 agent steps

Watcher = Callable[[np.ndarray | None, Step, PolicyState], None]
"""Is shown the actions (None for a reset), what they led to, and the policy's state."""


class Played(NamedTuple):
    episodes: list[Episode]  # in the order of their seeds
    capped: int  # how many of them were cut at the step cap


class SeededEpisodes(NamedTuple):
    """Numbered episodes of a policy. A number always means the same seed, and seats take turns."""

    policy: Policy
    seed: int
    stream: Stream
    max_steps: int = DEFAULT_STEP_CAP
    sampled: bool = False
    seat: int | None = None

    def check(self, envs: Envs) -> None:
        """Refuse environments that the policy cannot act in."""
        envs.reset([0], [0])
        if not self.policy.spaces.suits(envs.spaces):
            raise ConfigError(f"The agent is for {self.policy.spaces}, but {envs.name} has {envs.spaces}.")
        if (self.seat or 0) >= envs.seats:
            raise ConfigError(f"seat must be below {envs.seats} in {envs.name}.")

    def play(self, numbers: Sequence[int], envs: Envs, watch: Watcher = lambda *_: None) -> Played:
        seats = numbers if self.seat is None else [self.seat] * len(numbers)
        seeds = [envs.seated(derive_seed(self.seed, self.stream, n), s) for n, s in zip(numbers, seats, strict=True)]
        if not seeds:
            return Played([], capped=0)
        exploring = Exploring(np.random.default_rng(seeds[0])) if self.sampled else None
        with drawing_from(seeds[0], self.policy.device):  # even a greedy policy may draw noise
            return play_episodes(self.policy, envs, seeds, self.max_steps, watch, exploring)


@contextlib.contextmanager
def drawing_from(seed: int, device: torch.device) -> Iterator[None]:
    """Within it the global generators of torch, NumPy and Python follow `seed`. Afterwards they are as they were."""
    with keeping_global_generators(device), seeded_generators(seed, device):
        np.random.seed(seed)
        random.seed(seed)
        yield


def play_episodes(
    policy: Policy,
    envs: Envs,
    seeds: Sequence[int],
    max_steps: int = DEFAULT_STEP_CAP,
    watch: Watcher = lambda *_: None,
    exploring: Exploring | None = None,
) -> Played:
    """Play one episode for each seed, greedily unless `exploring` is given.

    Each environment takes every n-th seed. Taking the first episodes to finish would favour short ones.
    """
    if len(seeds) > envs.count and envs.autoresets:
        parts = (seeds[start : start + envs.count] for start in range(0, len(seeds), envs.count))
        rounds = [play_episodes(policy, envs, part, max_steps, watch, exploring) for part in parts]
        return Played([episode for own, _ in rounds for episode in own], sum(capped for _, capped in rounds))
    playing = list(range(min(envs.count, len(seeds))))  # the number of each running episode
    episodes: dict[int, Episode] = {}
    capped, lengths = 0, [0] * len(seeds)
    if not playing:
        return Played([], capped)
    steps = envs.reset(playing, [seeds[number] for number in playing])
    observed, state = steps.reached, policy.initial_state(steps.reached.rows)
    watch(None, steps, state)
    while playing:
        actions, state = policy.decide(observed, state, exploring)[:2]
        steps = envs.step(actions, [number % envs.count for number in playing])
        observed, state = steps.reached, steps.carry(state)
        watch(actions, steps, state)
        for position, (number, episode) in enumerate(zip(playing, steps.episodes, strict=True)):
            lengths[number] += 1
            if episode is None and lengths[number] >= max_steps:
                episode, capped = envs.unfinished_episode(number % envs.count), capped + 1
            if episode is None:
                continue
            episodes[number], playing[position] = episode, number + envs.count
            if playing[position] < len(seeds):
                first, rows = envs.reset([number % envs.count], [seeds[playing[position]]]), envs.rows([position])
                observed, state = observed.with_rows(rows, first.reached), forgetting(state, np.array(rows))
        if max(playing) >= len(seeds):
            kept = np.array(envs.rows([at for at, number in enumerate(playing) if number < len(seeds)]), np.intp)
            playing = [number for number in playing if number < len(seeds)]
            observed, state = observed.take(kept), state_rows(state, kept)
    return Played([episodes[number] for number in range(len(seeds))], capped)
