"""Target rules: what each level and dimension should predict for the bin that was taken."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from lit_rl import functional as maths
from lit_rl.agents.q.mixers import Mixer
from lit_rl.agents.q.values import Critic, Values
from lit_rl.errors import check_number
from lit_rl.networks.heads import Returns
from lit_rl.networks.readouts import Prediction
from lit_rl.runs.options.recipes import Part
from lit_rl.training.bellman import backed_up
from lit_rl.training.encoding import EncodedSteps


class Bins(NamedTuple):
    """The actions and masks of R steps, in the codec's terms."""

    taken: Tensor  # [R, ..., D]
    legal: Tensor | None  # [R, D, K]
    next_legal: Tensor | None


TargetRule = Callable[[EncodedSteps, Bins], Returns]
"""Gives returns of scaled rewards, `[R, ..., D, N]`."""


@dataclass(frozen=True)
class PlainTarget:
    """`r + γ · Q̄(s′, argmax Q̄(s′))`, where Q̄ is the target critic."""

    target_critic: Critic
    values: Values
    mixer: Mixer

    def __call__(self, steps: EncodedSteps, bins: Bins) -> Returns:
        features = steps.next_features.target()
        # A constraint's network reads the online encoder.
        choose = self.values.chooser(
            steps.next_features.online() if self.values.constraint else features, bins.next_legal
        )
        path, prediction = self.target_critic.search(features, bins.next_legal, choose)
        return _bootstrapped(prediction.pick(path), steps, self.values, self.mixer)


@dataclass(frozen=True)
class DoubleTarget:
    """`r + γ · Q̄(s′, argmax Q(s′))`: the online critic chooses (van Hasselt et al., 2016)."""

    critic: Critic
    target_critic: Critic
    values: Values
    mixer: Mixer

    def __call__(self, steps: EncodedSteps, bins: Bins) -> Returns:
        features, online, legal = steps.next_features.target(), steps.next_features.online(), bins.next_legal
        path, _ = self.critic.search(online, legal, self.values.chooser(online, legal))
        # Random fractions only where nothing is chosen by them: a minimum over noise would bias the target.
        prediction = self.target_critic(features, legal, path, learning=self.values.ensemble.members == 1)
        return _bootstrapped(prediction.pick(path), steps, self.values, self.mixer)


@dataclass(frozen=True)
class Munchausen(Part):
    """Bootstraps from a softmax policy, and adds its log-probability to the reward (Vieillard et al., 2020).

    Args:
        temperature: Of the softmax over Q-values, in scaled reward units.
        scale: The weight of the added log-probability.
        floor: The lowest value of temperature × log-probability.
    """

    temperature: float = 0.03
    scale: float = 0.9
    floor: float = -1.0

    def __post_init__(self) -> None:
        check_number("munchausen.temperature", self.temperature, "(0, inf)")
        check_number("munchausen.scale", self.scale, "[0, 1]")
        check_number("munchausen.floor", self.floor, "(-inf, 0]")


@dataclass(frozen=True)
class MunchausenTarget:
    """`r + α · τ log π(a|s) + γ · E_π[Q̄(s′) − τ log π(s′)]`, where π is the softmax of Q̄ / τ."""

    options: Munchausen
    target_critic: Critic
    values: Values

    def __call__(self, steps: EncodedSteps, bins: Bins) -> Returns:
        options, values = self.options, self.values
        here = self.target_critic(steps.features.target(), bins.legal)
        there = self.target_critic(steps.next_features.target(), bins.next_legal)
        log_here = maths.masked_log_softmax(values.utility(here) / options.temperature, bins.legal)
        log_there = maths.masked_log_softmax(values.utility(there) / options.temperature, bins.next_legal)
        future = maths.soft_mixture(*values.ensemble.reduce(values.returns(there)), log_there, options.temperature)
        atoms, weights = backed_up(Returns(*future), steps.reward, steps.discount, values.scale.reward_scale)
        bonus = maths.munchausen_bonus(log_here, bins.taken, options.temperature, options.scale, options.floor)
        return Returns(atoms + bonus.unsqueeze(-1), weights)


def _bootstrapped(best_next: Prediction, steps: EncodedSteps, values: Values, mixer: Mixer) -> Returns:
    atoms, weights = values.ensemble.reduce(values.head.returns(best_next))
    atoms, discount = mixer.future(atoms, steps)
    future = Returns(values.scale.from_network(atoms), weights)
    return backed_up(future, mixer.rewards(steps.reward), discount, values.scale.reward_scale)
