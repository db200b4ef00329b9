"""What a Q agent expects of each action in one state."""

from typing import Any

import numpy as np

from lit_rl.agents.q.agent import QAgent
from lit_rl.errors import ConfigError
from lit_rl.training.agent import Agent

MAX_ACTIONS, MAX_DIMENSIONS = 8, 6


def draw_distribution(figure: Any, agent: Agent, obs: object, mask: object) -> None:
    """Cumulative curves, which need no smoothing. A coarse-to-fine agent shows the bins of its first level."""
    if not isinstance(agent, QAgent):
        raise ConfigError(f"{type(agent).__name__} has no Q-values. A return distribution needs a Q agent.")
    dims, bins = agent.codec.dims, agent.codec.bins
    values = agent.q_values(obs, mask).reshape(-1, dims, bins)[0]
    atoms, weights = (a.reshape(-1, dims, bins, a.shape[-1])[0] for a in agent.return_distribution(obs, mask))
    shown = min(dims, MAX_DIMENSIONS)
    figure.set_size_inches(6.4, 1.2 + 2.6 * shown)
    noun, start = "action" if agent.spaces.actions.discrete else "bin", getattr(agent.spaces.action_space, "start", 0)
    for dim in range(shown):
        axes = figure.add_subplot(shown, 1, dim + 1, xlabel="discounted return", ylabel="chance of at most this")
        best = [choice for choice in np.argsort(-values[dim])[:MAX_ACTIONS] if np.isfinite(values[dim, choice])]
        for choice in best:
            order, name = atoms[dim, choice].argsort(), choice + (start if np.ndim(start) == 0 else 0)
            x, y = atoms[dim, choice, order], weights[dim, choice, order].cumsum()
            label = f"{noun} {name}: mean {values[dim, choice]:.4g}"
            (line,) = axes.step([x[0], *x], [0, *y], where="post", label=label)
            axes.axvline(values[dim, choice], color=line.get_color(), linestyle=":", linewidth=1)
        axes.set_title(type(agent).__name__ + f", dimension {dim}" * (dims > 1), fontsize=11)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
