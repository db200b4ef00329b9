"""What some episodes came to."""

from collections.abc import Sequence
from dataclasses import dataclass

from lit_rl.core.summaries import RunningSummaries, Summary
from lit_rl.envs.base import RESULTS, Episode, quantities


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

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Scores":
        running = RunningSummaries()
        running.update(quantities(episodes))
        metrics = describe_episodes(running.own())
        returns, lengths = [episode.score for episode in episodes], [episode.length for episode in episodes]
        return cls(returns, lengths, **{**metrics, "episodes": len(episodes)})  # type: ignore[arg-type]

    def metrics(self) -> dict[str, float]:
        """The single numbers, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, int | float)}


def describe_episodes(summaries: dict[str, Summary]) -> dict[str, float]:
    """The metrics that are logged for some episodes; none if there were none."""
    if "return" not in summaries:
        return {}
    returns = summaries["return"]
    metrics = {"return_mean": returns.mean, "return_std": returns.std, "length_mean": summaries["length"].mean}
    metrics["episodes"] = returns.size
    return metrics | {f"{name}_rate": summaries[name].mean for name in ("success", *RESULTS) if name in summaries}


def prefixed(prefix: str, metrics: dict[str, float]) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}
