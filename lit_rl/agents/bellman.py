"""The Bellman step that every return head shares."""

from lit_rl.data.transition import Transition
from lit_rl.functional import bellman_target
from lit_rl.networks.heads import Returns


def backed_up(future: Returns, batch: Transition, reward_scale: float) -> Returns:
    """The returns `[B, ..., N]` of a batch's windows, given those that follow them."""
    atoms, weights = future
    if weights is not None and atoms.ndim == 1:  # a support that all rows share
        atoms = atoms.view(*[1] * (weights.ndim - 1), -1)
    reward = batch.reward if reward_scale == 1 else batch.reward * reward_scale
    return Returns(bellman_target(reward, batch.discount, atoms), weights)
