"""Whole episodes, for evaluation, watching and recording."""

import contextlib
import functools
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
from lit_rl.spaces import TASK
from lit_rl.types.protocols import Acts, Exploring, PolicyState

DEFAULT_STEP_CAP = 30_000  # Atari's standard limit is 27,000 agent steps

Watcher = Callable[[np.ndarray | None, Step, PolicyState], None]
"""Is shown the actions (None for a reset), what they led to, and the policy's state."""


class Played(NamedTuple):
    """Some episodes that have been played."""

    episodes: list[Episode]  # in the order of their seeds
    capped: int  # how many of them were cut at the step cap

    @classmethod
    def joined(cls, parts: Sequence["Played"]) -> "Played":
        return cls([episode for part in parts for episode in part.episodes], sum(part.capped for part in parts))


class SeededEpisodes(NamedTuple):
    """Numbered episodes of a policy. A number always means the same seed, and seats take turns."""

    policy: Acts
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
        """Play the episodes with these numbers."""
        seeds = []
        for number in numbers:
            seat = number if self.seat is None else self.seat
            seeds.append(envs.seated(derive_seed(self.seed, self.stream, number), seat))
        if not seeds:
            return Played([], capped=0)
        exploring = None
        if self.sampled:
            exploring = Exploring(np.random.default_rng(seeds[0]))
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
    policy: Acts,
    envs: Envs,
    seeds: Sequence[int],
    max_steps: int = DEFAULT_STEP_CAP,
    watch: Watcher = lambda *_: None,
    exploring: Exploring | None = None,
) -> Played:
    """Play one episode for each seed, greedily unless `exploring` is given.

    Of n copies, each takes every n-th seed. Taking the first episodes to finish would favour short ones.
    """
    if not seeds:
        return Played([], capped=0)
    if envs.autoresets and len(seeds) > envs.count:  # its copies can only be reset all together
        rounds = [seeds[start : start + envs.count] for start in range(0, len(seeds), envs.count)]
        return Played.joined([play_episodes(policy, envs, part, max_steps, watch, exploring) for part in rounds])

    episodes: dict[int, Episode] = {}
    lengths = [0] * len(seeds)
    capped = 0
    playing = list(range(min(envs.count, len(seeds))))  # the number of each running episode
    step = envs.reset(playing, [seeds[number] for number in playing])
    observed = step.reached
    state = policy.initial_state(observed.rows)
    watch(None, step, state)
    tasks = dict(zip(playing, _tasks_in(step, policy), strict=False))
    while playing:
        copies = [number % envs.count for number in playing]
        shown = observed._replace(positions=functools.partial(envs.positions, copies))
        decision = policy.decide(shown, state, exploring)
        step = envs.step(decision.actions, copies)
        observed = step.reached
        state = step.carry(decision.state)
        watch(decision.actions, step, state)

        for position, (number, episode) in enumerate(zip(playing, step.episodes, strict=True)):
            lengths[number] += 1
            if episode is None and lengths[number] >= max_steps:
                episode = envs.unfinished_episode(copies[position])
                capped += 1
            if episode is None:
                continue
            episodes[number] = _by_task(episode, tasks[number]) if number in tasks else episode
            playing[position] += envs.count
            if playing[position] < len(seeds):
                first = envs.reset([copies[position]], [seeds[playing[position]]])
                tasks.update(zip([playing[position]], _tasks_in(first, policy), strict=False))
                rows = envs.rows([position])
                observed = observed.with_rows(rows, first.reached)
                state = forgetting(state, np.array(rows))

        if max(playing) >= len(seeds):  # some copies have had their last episode
            positions = [position for position, number in enumerate(playing) if number < len(seeds)]
            playing = [playing[position] for position in positions]
            kept = np.array(envs.rows(positions), np.intp)
            observed = observed.take(kept)
            state = state_rows(state, kept)
    return Played([episodes[number] for number in range(len(seeds))], capped)


def _tasks_in(reset: Step, policy: Acts) -> list[int]:
    """The task of each episode that has begun. There are none unless the observation tells them."""
    return reset.reached.obs[TASK].tolist() if policy.spaces.has_tasks else []


def _by_task(episode: Episode, task: int) -> Episode:
    """The episode with its scores also under the name of its task."""
    scores = {f"task_{task}/return": episode.score}
    if episode.success is not None:
        scores[f"task_{task}/success"] = float(episode.success)
    return episode._replace(extras={**episode.extras, **scores})
