"""Whole greedy episodes, for evaluation and for watching."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lit_rl.envs.slot import Episode
from lit_rl.envs.vector import Steps, VectorEnv
from lit_rl.protocols import Leaves, Policy, PolicyState
from lit_rl.tally import Summary

DEFAULT_STEP_CAP = 30_000  # Atari's standard limit is 27,000 agent steps
EPISODE_QUANTITIES = ("return", "length", "success")


class Played(NamedTuple):
    episodes: list[Episode]
    capped: int  # how many of them were cut at the step cap


def play_episodes(
    policy: Policy,
    envs: VectorEnv,
    seeds: Sequence[int],
    max_steps: int = DEFAULT_STEP_CAP,
    on_step: Callable[[], None] | None = None,
) -> Played:
    """Play one episode for each seed.

    Each environment has a fixed share. Taking the first episodes to finish would favour short ones.
    """
    queues = [list(seeds[index :: envs.count]) for index in range(envs.count)]
    active = [index for index, queue in enumerate(queues) if queue]
    episodes: list[Episode] = []
    capped = 0
    if not active:
        return Played(episodes, capped)
    obs, mask, *_ = envs.reset(active, [queues[index].pop(0) for index in active])
    state = policy.initial_state(len(active))
    lengths = [0] * envs.count
    while active:
        if on_step is not None:
            on_step()
        actions, state = policy.select_actions(obs, mask, state)
        obs, mask, _, _, ended = envs.step(active, actions)
        keep = []
        for row, (index, episode) in enumerate(zip(active, ended, strict=True)):
            lengths[index] += 1
            if episode is None and lengths[index] >= max_steps:
                episode = envs.call("unfinished_episode", [index])[0]
                capped += 1
            if episode is not None:
                episodes.append(episode)
                lengths[index] = 0
                if not queues[index]:
                    continue
                begin_episodes(obs, mask, state, [row], envs.reset([index], [queues[index].pop(0)]))
            keep.append(row)
        if len(keep) < len(active):
            active = [active[row] for row in keep]
            obs, state = ({name: array[keep] for name, array in arrays.items()} for arrays in (obs, state))
            mask = None if mask is None else mask[keep]
    return Played(episodes, capped)


def begin_episodes(obs: Leaves, mask: np.ndarray | None, state: PolicyState, rows: list[int], first: Steps) -> None:
    """Put the first observations of new episodes into `rows` of a batch, and clear the policy's state."""
    for name, array in obs.items():
        array[rows] = first.obs[name]
    if mask is not None:
        mask[rows] = first.mask
    for array in state.values():
        array[rows] = 0


def quantities(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    """Episodes in the form that a `Tally` of `EPISODE_QUANTITIES` takes."""
    return {
        "return": [episode.score for episode in episodes],
        "length": [episode.length for episode in episodes],
        "success": [float(episode.success) for episode in episodes if episode.success is not None],
    }


def describe_episodes(prefix: str, summaries: dict[str, Summary]) -> dict[str, float]:
    """The metrics that are logged for some episodes; none if there were none."""
    if "return" not in summaries:
        return {}
    returns = summaries["return"]
    metrics = {
        "return_mean": returns.mean,
        "return_std": returns.std,
        "length_mean": summaries["length"].mean,
    }
    metrics["episodes"] = returns.size
    if "success" in summaries:
        metrics["success_rate"] = summaries["success"].mean
    return {f"{prefix}/{name}" if prefix else name: value for name, value in metrics.items()}
