"""What a Q agent expects of each action in one state."""

from typing import Any

import numpy as np

from lit_rl.agents.q.agent import QAgent
from lit_rl.errors import ConfigError
from lit_rl.training.agent import Agent

MAX_ACTIONS = 8
MAX_DIMENSIONS = 6


def draw_distribution(figure: Any, agent: Agent, obs: object, mask: object) -> None:
    """Draw each action's return distribution as a cumulative curve, which needs no smoothing.

    A coarse-to-fine agent shows the bins of its first level.
    """
    if not isinstance(agent, QAgent):
        raise ConfigError(f"{type(agent).__name__} has no Q-values. A return distribution needs a Q agent.")
    dims = agent.codec.dims
    bins = agent.codec.bins
    values = agent.q_values(obs, mask).reshape(-1, dims, bins)[0]
    atoms, weights = agent.return_distribution(obs, mask)
    atoms = atoms.reshape(-1, dims, bins, atoms.shape[-1])[0]
    weights = weights.reshape(-1, dims, bins, weights.shape[-1])[0]
    noun = "action" if agent.spaces.actions.discrete else "bin"
    start = getattr(agent.spaces.action_space, "start", 0)
    if np.ndim(start):
        start = 0

    shown = min(dims, MAX_DIMENSIONS)
    figure.set_size_inches(6.4, 1.2 + 2.6 * shown)
    for dim in range(shown):
        axes = figure.add_subplot(shown, 1, dim + 1, xlabel="discounted return", ylabel="chance of at most this")
        for choice in np.argsort(-values[dim])[:MAX_ACTIONS]:
            if np.isfinite(values[dim, choice]):  # or else it is illegal
                name = f"{noun} {choice + start}"
                _draw_choice(axes, name, values[dim, choice], atoms[dim, choice], weights[dim, choice])
        title = type(agent).__name__
        if dims > 1:
            title += f", dimension {dim}"
        axes.set_title(title, fontsize=11)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)


def _draw_choice(axes: Any, name: str, mean: float, atoms: np.ndarray, weights: np.ndarray) -> None:
    order = atoms.argsort()
    returns = atoms[order]
    chances = weights[order].cumsum()
    (line,) = axes.step([returns[0], *returns], [0, *chances], where="post", label=f"{name}: mean {mean:.4g}")
    axes.axvline(mean, color=line.get_color(), linestyle=":", linewidth=1)
