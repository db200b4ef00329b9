"""How greedy actions are disturbed during training. Schedules follow the run's length, unless they are given steps."""

import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lit_rl.backend.arrays import arrays_of, capped_zipf
from lit_rl.errors import ConfigError, check_count, check_number
from lit_rl.runs.options.recipes import Part
from lit_rl.spaces.codecs import Codec
from lit_rl.types.protocols import PolicyState


class Moment(NamedTuple):
    """How far the run is, and the randomness to use."""

    env_steps: int
    rng: np.random.Generator
    ladder: np.ndarray | None = None  # [B], from 0 to 1: each row's environment among those of all ranks


class Exploration(Part):
    """A way to explore."""

    def check(self, codec: Codec) -> None:
        """Refuse an action space that this cannot explore."""

    def for_trained_policy(self) -> "Exploration":
        """What takes its place in a run that starts from trained weights."""
        return self

    def for_run(self, total_steps: int) -> "Exploration":
        """What takes its place in a run of this length."""
        return self

    def initial_state(self, batch_size: int, codec: Codec) -> PolicyState:
        """Its own entries of the policy's state, at the start of an episode."""
        return {}

    def perturb(
        self, greedy: np.ndarray, mask: np.ndarray | None, codec: Codec, now: Moment, state: PolicyState
    ) -> np.ndarray:
        """The flat actions `[B, D]` to take in place of `greedy`. It may replace its own entries in `state`."""
        raise NotImplementedError

    def metrics(self, env_steps: int) -> dict[str, float]:
        """What is logged of it at this step of the run."""
        return {}


@dataclass(frozen=True)
class EpsilonGreedy(Exploration):
    """With probability ε an environment takes a uniformly random legal action.

    Args:
        start: ε at the first step.
        end: ε after the decay.
        decay_steps: In place of `decay_share`: so many environment steps.
        decay_share: The share of the run over which ε moves linearly.
    """

    start: float = 1.0
    end: float = 0.05
    decay_steps: int | None = None
    decay_share: float = field(default=0.1, kw_only=True)

    def __post_init__(self) -> None:
        check_number("exploration.start", self.start, "[0, 1]")
        check_number("exploration.end", self.end, "[0, 1]")
        _check_decay(self.decay_steps, self.decay_share)

    def perturb(
        self, greedy: np.ndarray, mask: np.ndarray | None, codec: Codec, now: Moment, state: PolicyState
    ) -> np.ndarray:
        return _sometimes_random(greedy, mask, codec, now, self._epsilon(now.env_steps))

    def for_trained_policy(self) -> Exploration:
        """Skip a schedule that begins with random play, as that is there to fill a first replay."""
        return dataclasses.replace(self, start=self.end) if self.start == 1 else self

    def for_run(self, total_steps: int) -> Exploration:
        return dataclasses.replace(self, decay_steps=steps_of(self.decay_steps, self.decay_share, total_steps))

    def metrics(self, env_steps: int) -> dict[str, float]:
        return {"explore/epsilon": self._epsilon(env_steps)}

    def _epsilon(self, env_steps: int) -> float:
        return linear(self.start, self.end, env_steps / (self.decay_steps or 1))


@dataclass(frozen=True)
class EpsilonZGreedy(EpsilonGreedy):
    """Holds each random action for a while, which reaches far states (Dabney et al., 2021).

    Args:
        start: ε at the first step.
        end: ε after the decay.
        decay_steps: In place of `decay_share`: so many environment steps.
        decay_share: The share of the run over which ε moves linearly.
        exponent: A hold of n steps has a chance proportional to n to the minus this.
        max_hold_steps: The longest hold. One also ends with its episode, or when its action turns illegal.
    """

    exponent: float = 2.0
    max_hold_steps: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("exploration.exponent", self.exponent, "(1, inf)")
        check_count("exploration.max_hold_steps", self.max_hold_steps)

    def initial_state(self, batch_size: int, codec: Codec) -> PolicyState:
        held = np.zeros((batch_size, codec.dims), codec.layout.dtype)
        return {"explore_action": held, "explore_steps": np.zeros((batch_size, 1), np.int64)}

    def perturb(
        self, greedy: np.ndarray, mask: np.ndarray | None, codec: Codec, now: Moment, state: PolicyState
    ) -> np.ndarray:
        xp = arrays_of(greedy)
        held = state["explore_action"]
        steps = state["explore_steps"]  # that are left of each hold
        if mask is not None:
            is_legal = xp.take_along(mask, held + xp.constant(codec.layout.offsets), 1).all(1)
            steps = steps * is_legal.reshape(-1, 1)
        epsilon = self._epsilon(now.env_steps)
        begins = (steps == 0) & (now.rng.random(steps.shape) < epsilon)
        if xp.may_have_any(begins):
            held = xp.where(begins, codec.sample(now.rng, len(greedy), mask), held)
            steps = xp.where(begins, capped_zipf(now.rng, self.exponent, self.max_hold_steps, steps.shape), steps)
        state.update(explore_action=held, explore_steps=xp.maximum(steps - 1, 0))
        return xp.where(steps > 0, held, greedy)


@dataclass(frozen=True)
class EpsilonLadder(Exploration):
    """Each environment of each rank keeps its own ε, from `highest` down to `lowest` (Horgan et al., 2018).

    Args:
        highest: ε in the first environment, and in a run that has only one.
        lowest: ε in the last, and in `predict`. Those between are evenly spaced on a log scale.
    """

    highest: float = 0.4
    lowest: float = 0.01

    def __post_init__(self) -> None:
        check_number("exploration.highest", self.highest, "(0, 1]")
        check_number("exploration.lowest", self.lowest, f"(0, {self.highest}]")

    def perturb(
        self, greedy: np.ndarray, mask: np.ndarray | None, codec: Codec, now: Moment, state: PolicyState
    ) -> np.ndarray:
        rung = 1.0 if now.ladder is None else now.ladder
        return _sometimes_random(greedy, mask, codec, now, self.highest * (self.lowest / self.highest) ** rung)


@dataclass(frozen=True)
class GaussianNoise(Exploration):
    """Adds noise to Box actions and clips them to the bounds.

    Args:
        std: The standard deviation, as a share of half the range of a dimension. In a mixed space it is also the
            chance that a discrete dimension takes a random choice.
        end_std: The value after the decay. By default `std` stays as it is.
        decay_steps: In place of `decay_share`: so many environment steps.
        decay_share: The share of the run over which it moves linearly.
    """

    std: float = 0.2
    end_std: float | None = None
    decay_steps: int | None = None
    decay_share: float = 1.0

    def __post_init__(self) -> None:
        check_number("exploration.std", self.std, "[0, inf)")
        check_number("exploration.end_std", self.end_std or 0, "[0, inf)")
        _check_decay(self.decay_steps, self.decay_share)

    def check(self, codec: Codec) -> None:
        if codec.layout.discrete:
            raise ConfigError(f"GaussianNoise needs Box actions, not {codec.layout.space}. Use EpsilonGreedy.")

    def perturb(
        self, greedy: np.ndarray, mask: np.ndarray | None, codec: Codec, now: Moment, state: PolicyState
    ) -> np.ndarray:
        xp = arrays_of(greedy)
        low = xp.constant(codec.layout.low)
        high = xp.constant(codec.layout.high)
        noise = now.rng.standard_normal(greedy.shape, dtype=np.float32) * self._std(now.env_steps)
        noisy = xp.minimum(xp.maximum(greedy + noise * (high / 2 - low / 2), low), high)
        if not codec.layout.mixed:
            return noisy
        is_random = now.rng.random(greedy.shape) < self._std(now.env_steps)
        choices = xp.where(is_random, codec.sample(now.rng, len(greedy), mask), greedy)
        return xp.where(xp.constant(codec.layout.is_choice), choices, noisy)

    def for_run(self, total_steps: int) -> Exploration:
        return dataclasses.replace(self, decay_steps=steps_of(self.decay_steps, self.decay_share, total_steps))

    def metrics(self, env_steps: int) -> dict[str, float]:
        return {"explore/std": self._std(env_steps)}

    def _std(self, env_steps: int) -> float:
        if self.end_std is None:
            return self.std
        return linear(self.std, self.end_std, env_steps / (self.decay_steps or 1))


def _sometimes_random(
    greedy: np.ndarray, mask: np.ndarray | None, codec: Codec, now: Moment, epsilon: float | np.ndarray
) -> np.ndarray:
    """Replace each row's action by a random legal one, with probability `epsilon`."""
    draws = now.rng.random(len(greedy))
    # Between torch's calls NumPy's run cold, and cost far more than Python's on a few numbers.
    if len(draws) <= 16 and type(draws) is np.ndarray and not isinstance(epsilon, np.ndarray):
        few = draws.tolist()
        if min(few) >= epsilon:
            return greedy
        if max(few) < epsilon:
            return codec.sample(now.rng, len(greedy), mask)
    xp = arrays_of(greedy)
    random = draws < epsilon
    if not xp.may_have_any(random):
        return greedy
    return xp.where(random[:, None], codec.sample(now.rng, len(greedy), mask), greedy)


def _check_decay(steps: int | None, share: float) -> None:
    if steps is not None:
        check_count("exploration.decay_steps", steps)
    check_number("exploration.decay_share", share, "(0, 1]")


def steps_of(given: int | None, share: float, total_steps: int) -> int:
    """The length of a schedule: the `given` steps, or else its `share` of the run."""
    return max(round(share * total_steps), 1) if given is None else given


def linear(start: float, end: float, progress: float) -> float:
    """The value on a straight line from `start` to `end`, which it keeps from a `progress` of 1 on."""
    return end if progress >= 1 else start + (end - start) * progress
