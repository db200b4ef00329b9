"""Whole episodes, for evaluation, watching and recording."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from lit_rl.core.contracts import Exploring, Leaves, Policy, PolicyState, rows_in
from lit_rl.core.distributed import Stream, derive_seed
from lit_rl.core.summaries import RunningSummaries, Summary
from lit_rl.envs.base import Envs, StepBatch
from lit_rl.envs.python.adapter import Episode

DEFAULT_STEP_CAP = 30_000  # Atari's standard limit is 27,000 agent steps
RESULTS = {"win": 1, "draw": 0, "loss": -1}
EPISODE_QUANTITIES = ("return", "length", "success", *RESULTS)

Watcher = Callable[[np.ndarray | None, StepBatch, PolicyState], None]
"""Is shown the actions (None for a reset), what they led to, and the policy's state."""


class Played(NamedTuple):
    episodes: list[Episode]
    capped: int  # how many of them were cut at the step cap


class SeededEpisodes(NamedTuple):
    """Numbered episodes of a policy. A number always means the same seed, and seats take turns."""

    policy: Any
    seed: int
    stream: Stream
    max_steps: int = DEFAULT_STEP_CAP
    sampled: bool = False
    seat: int | None = None

    def play(self, numbers: Sequence[int], envs: Envs, watch: Watcher = lambda *_: None) -> Played:
        seats = numbers if self.seat is None else [self.seat] * len(numbers)
        seeds = [envs.seated(derive_seed(self.seed, self.stream, n), s) for n, s in zip(numbers, seats, strict=True)]
        if not (self.sampled and seeds):
            return play_episodes(self.policy, envs, seeds, self.max_steps, watch)
        with torch.random.fork_rng(devices=[self.policy.device] * (self.policy.device.type == "cuda")):
            torch.manual_seed(seeds[0])
            exploring = Exploring(self.policy.env_steps, np.random.default_rng(seeds[0]))
            return play_episodes(self.policy, envs, seeds, self.max_steps, watch, exploring)


def play_episodes(
    policy: Policy,
    envs: Envs,
    seeds: Sequence[int],
    max_steps: int = DEFAULT_STEP_CAP,
    watch: Watcher = lambda *_: None,
    exploring: Exploring | None = None,
) -> Played:
    """Play one episode for each seed, greedily unless `exploring` is given.

    Each environment has a fixed share. Taking the first episodes to finish would favour short ones.
    """
    queues = [list(seeds[index :: envs.count]) for index in range(envs.count)]
    active = [index for index, queue in enumerate(queues) if queue]
    episodes: list[Episode] = []
    capped = 0
    if not active:
        return Played(episodes, capped)
    steps = envs.reset(active, [queues[index].pop(0) for index in active])
    obs, mask, state = steps.obs, steps.mask, policy.initial_state(rows_in(steps.obs))
    watch(None, steps, state)
    lengths = [0] * envs.count
    while active:
        actions, state = policy.select_actions(obs, mask, state, exploring)
        steps = envs.step(active, actions)
        obs, mask, state, keep = steps.obs, steps.mask, steps.carry(state), []
        watch(actions, steps, state)
        for place, (index, episode) in enumerate(zip(active, steps.episodes, strict=True)):
            lengths[index] += 1
            if episode is None and lengths[index] >= max_steps:
                episode = envs.unfinished_episode(index)
                capped += 1
            if episode is not None:
                episodes.append(episode)
                lengths[index] = 0
                if not queues[index]:
                    continue
                begin_episodes(obs, mask, state, envs.rows([place]), envs.reset([index], [queues[index].pop(0)]))
            keep.append(place)
        if len(keep) < len(active):
            active = [active[place] for place in keep]
            obs, mask, state = keep_rows(obs, mask, state, envs.rows(keep))
    return Played(episodes, capped)


def keep_rows(
    obs: Leaves, mask: np.ndarray | None, state: PolicyState, rows: list[int]
) -> tuple[Leaves, np.ndarray | None, PolicyState]:
    index = np.array(rows, np.intp)
    obs, state = ({name: array.take(index, 0) for name, array in arrays.items()} for arrays in (obs, state))
    return obs, None if mask is None else mask[index], state


def begin_episodes(obs: Leaves, mask: np.ndarray | None, state: PolicyState, rows: list[int], first: StepBatch) -> None:
    """Put the first observations of new episodes into `rows` of a batch, and clear the policy's state."""
    for name, array in obs.items():
        array[rows] = first.obs[name]
    if mask is not None:
        mask[rows] = first.mask
    for array in state.values():
        array[rows] = 0


def quantities(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    """Episodes in the form that a `RunningSummaries` of `EPISODE_QUANTITIES` takes."""
    results = [episode.result for episode in episodes if episode.result is not None]
    return {
        "return": [episode.score for episode in episodes],
        "length": [episode.length for episode in episodes],
        "success": [float(episode.success) for episode in episodes if episode.success is not None],
        **{name: [float(result == value) for result in results] for name, value in RESULTS.items()},
    }


def describe_episodes(prefix: str, summaries: dict[str, Summary]) -> dict[str, float]:
    """The metrics that are logged for some episodes; none if there were none."""
    if "return" not in summaries:
        return {}
    returns = summaries["return"]
    metrics = {"return_mean": returns.mean, "return_std": returns.std, "length_mean": summaries["length"].mean}
    metrics["episodes"] = returns.size
    metrics.update({f"{name}_rate": summaries[name].mean for name in ("success", *RESULTS) if name in summaries})
    return {f"{prefix}/{name}" if prefix else name: value for name, value in metrics.items()}


def score_episodes(episodes: Sequence[Episode]) -> dict[str, float]:
    """The metrics of all ranks' episodes. All ranks must call this."""
    running = RunningSummaries(EPISODE_QUANTITIES)
    running.update(quantities(episodes))
    return describe_episodes("", running.take())
