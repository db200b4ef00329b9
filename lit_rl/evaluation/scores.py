"""What some episodes came to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lit_rl.envs.base import RESULTS, Episode, quantities
from lit_rl.metrics.summaries import RunningSummaries, Summary


@dataclass(frozen=True)
class Scores:
    """What `lit_rl.evaluate` returns. A rate is None where the environment has no such outcome.

    Args:
        returns: Of each episode, in the order of their seeds. For a team, the mean over its players.
        lengths: Of each episode, in steps.
        return_mean: The mean of `returns`.
        return_std: Their standard deviation.
        length_mean: The mean of `lengths`.
        episodes: How many there were.
        success_rate: The share that ended in success.
        win_rate: In a game against opponents, the share that was won.
        draw_rate: The share that was drawn.
        loss_rate: The share that was lost.
        extras: Further means by name: `GROUP/return_mean` for each group of a team, and those of `info_keys`.
            Against several opponents, the other fields are of the first, and here is `OPPONENT/win_rate` and so on.
        intervention_share: The share of steps in which the environment reported another action as executed.
        episodes_cut: How many of the episodes had not ended at `max_episode_steps`.
        task: What was played: `env`, `sampled`, `max_episode_steps`, and such as `opponent` or `env_kwargs.NAME`.
    """

    returns: list[float]
    lengths: list[int]
    return_mean: float
    return_std: float
    length_mean: float
    episodes: int
    success_rate: float | None = None
    win_rate: float | None = None
    draw_rate: float | None = None
    loss_rate: float | None = None
    extras: dict[str, float] = field(default_factory=dict)
    intervention_share: float | None = None
    episodes_cut: int = 0
    task: dict[str, object] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Scores":
        running = RunningSummaries()
        running.update(quantities(episodes))
        metrics = describe_episodes(running.local())
        extras = {name: value for name, value in metrics.items() if "/" in name}
        fields: dict[str, Any] = {name: value for name, value in metrics.items() if name not in extras}
        fields["episodes"] = len(episodes)
        return cls(
            returns=[episode.score for episode in episodes],
            lengths=[episode.length for episode in episodes],
            extras=extras,
            **fields,
        )

    def metrics(self) -> dict[str, float]:
        """The single numbers that training logs too, by name."""
        numbers = {name: value for name, value in vars(self).items() if isinstance(value, int | float)}
        del numbers["episodes_cut"]
        return numbers | self.extras


def describe_episodes(summaries: dict[str, Summary]) -> dict[str, float]:
    """The metrics that are logged for some episodes; none if there were none."""
    if "return" not in summaries:
        return {}
    returns = summaries["return"]
    metrics = {"return_mean": returns.mean, "return_std": returns.std, "length_mean": summaries["length"].mean}
    metrics["episodes"] = returns.size
    metrics |= {f"{name}_mean": summary.mean for name, summary in summaries.items() if "/" in name}
    if "success" in summaries:  # many environments say nothing where they have not succeeded
        metrics["success_rate"] = _total(summaries["success"]) / returns.size
    if "interventions" in summaries:
        metrics["intervention_share"] = _total(summaries["interventions"]) / _total(summaries["length"])
    return metrics | {f"{name}_rate": summaries[name].mean for name in RESULTS if name in summaries}


def _total(counts: Summary) -> int:
    return round(counts.mean * counts.size)


def group_returns(metrics: dict[str, float], prefix: str = "") -> str:
    """Each group's mean return as text, such as ` (predator 12.00, prey -9.50)`. It is empty without groups."""
    groups = []
    for name, value in metrics.items():
        match = re.fullmatch(f"{prefix}([^/]+)/return_mean", name)
        if match and f"{prefix}{match[1]}/episodes" not in metrics:  # or else it names an opponent
            groups.append(f"{match[1]} {value:.2f}")
    if not groups:
        return ""
    return f" ({', '.join(groups)})"


def prefixed(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}
