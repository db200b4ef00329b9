"""Sampled steps, seen as if their goal had been one that their episode did reach."""

import weakref
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from lit_rl.data.replay.episodes import EpisodeIndex
from lit_rl.data.replay.reward_check import RewardCheck
from lit_rl.data.replay.storage import Storage
from lit_rl.envs.base import Envs
from lit_rl.errors import ConfigError, check_choice, check_number
from lit_rl.runs.options.recipes import Part
from lit_rl.spaces import Spaces
from lit_rl.types.needs import Needs

ROUNDING = 1e-6  # a smaller difference between two rewards is none


@dataclass(frozen=True)
class Hindsight(Part):
    """Hindsight experience replay (Andrychowicz et al., 2017). The environment needs a batched `compute_reward`.

    Args:
        strategy: Which step's outcome becomes the goal: this or a later one (`future`), the episode's last (`final`),
            or any (`episode`).
        share: The chance that a row of a batch gets such a goal.
        achieved_key: The entry of the observation that says what has been reached.
        desired_key: The one that holds the goal.
        keep_reward_difference: What a stored reward has beyond `compute_reward`, such as a crash penalty or an action
            cost, is paid under the new goal too. Otherwise new goals earn `compute_reward` alone.
    """

    strategy: str = "future"
    share: float = 0.8
    achieved_key: str = "achieved_goal"
    desired_key: str = "desired_goal"
    keep_reward_difference: bool = True

    def __post_init__(self) -> None:
        check_choice("hindsight.strategy", self.strategy, ("future", "final", "episode"))
        check_number("hindsight.share", self.share, "[0, 1]")


class GoalTask:
    """Judges steps under new goals, by the environment's rules. All the storages of a run share one."""

    def __init__(self, options: Hindsight, envs: Envs, needs: Needs, spaces: Spaces | None = None) -> None:
        """`spaces` are those of the stored steps. By default they are the ones that `envs` showed at their reset."""
        if envs.spaces.players:
            raise ConfigError("hindsight follows one player's episodes, so it does not apply to a team.")
        if (needs.demonstrations or needs.clones_actions) and options.strategy == "episode":
            raise ConfigError(
                "An action is no example of how to reach an earlier state. Use hindsight.strategy=future."
            )
        self.options = options
        self._judge = envs.goal_judge(_goal_space(options, envs, spaces or envs.spaces))
        self.relabellers: weakref.WeakSet[Relabeller] = weakref.WeakSet()

    def outcomes(self, achieved: np.ndarray, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rewards `[N]`, and whether the goals end the episode `[N]`."""
        reward, terminated = self._judge(achieved, goals, True)
        if terminated is None:
            terminated = np.zeros(len(reward), bool)
        # There may be no rule, or a wrapper may end episodes that the rule knows nothing of.
        seen = [relabeller.seen_at_goals() for relabeller in self.relabellers]
        if any(ended for ended, _ in seen) and not any(went_on for _, went_on in seen):
            terminated = terminated | self.is_met(reward, goals)
        return reward, terminated

    def rewards(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return self._judge(achieved, goals, False).reward

    def is_met(self, reward: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """Whether each reward is as high as that for being at the goal."""
        return reward >= self.rewards(goals, goals)


class Relabeller:
    """Draws goals from one storage, which is on the host."""

    def __init__(self, task: GoalTask, storage: Storage) -> None:
        self.task = task
        self.storage = storage
        self.achieved = storage.leaves[task.options.achieved_key]
        self.desired = storage.leaves[task.options.desired_key]
        self._index = EpisodeIndex(storage)
        # The ids from which the latest steps went that met their goal: one that terminated, and one that did not.
        self._last_ending = self._last_passing = -1
        self._check = RewardCheck()
        self._has_differences = False  # while none has been seen, a batch need not look for any
        task.relabellers.add(self)
        if task.options.keep_reward_difference and not storage.has_rewards:
            self._compute_stored_rewards()

    def draw(self, slots: np.ndarray, rng: np.random.Generator) -> "Relabelled":
        """New goals for some of the windows that start at `slots [B]`."""
        self._catch_up()
        options = self.task.options
        storage = self.storage
        chances, shares = rng.random((2, len(slots)))
        columns = np.flatnonzero(chances < options.share)
        slots = slots[columns]
        shares = np.ones(len(columns)) if options.strategy == "final" else shares[columns]
        earliest = storage.oldest_usable if options.strategy == "episode" else storage.ids_of(slots)
        goals = self.achieved.take(self._index.row_after(slots, earliest, shares), 0)
        return Relabelled(self, columns, goals.astype(self.desired.dtype, copy=False))

    def seen_at_goals(self) -> tuple[bool, bool]:
        """Whether a step that is held met its goal and terminated, and whether one met it and did not."""
        self._catch_up()
        return self._last_ending >= self.storage.oldest, self._last_passing >= self.storage.oldest

    def as_played(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the steps into `slots [N]` achieved, and the goals that they had. A reached goal may be replaced."""
        before = (slots - self.storage.columns["back"].take(slots)) % self.storage.capacity
        return self.achieved.take(slots, 0), self.desired.take(before, 0)

    def differences(self, slots: np.ndarray) -> np.ndarray | None:
        """What the rewards of the steps into `slots [N]` have beyond `compute_reward`. None if no step has any."""
        if not self._has_differences:
            return None
        achieved, goals = self.as_played(slots)
        return self._differences(slots, goals, self.task.rewards(achieved, goals))

    def _differences(self, slots: np.ndarray, goals: np.ndarray, computed: np.ndarray) -> np.ndarray:
        stored = self.storage.columns["reward"].take(slots)
        differences = stored - computed
        # Where the goal changes, a step may have been paid for either. The one that explains more of its reward counts.
        later_goals = self.desired.take(slots, 0)
        changed = np.flatnonzero((later_goals != goals).reshape(len(slots), -1).any(1))
        if len(changed):
            later = stored[changed] - self.task.rewards(self.achieved.take(slots[changed], 0), later_goals[changed])
            differences[changed] = np.where(abs(later) < abs(differences[changed]), later, differences[changed])
        differences[abs(differences) <= ROUNDING * (1 + abs(stored))] = 0
        return differences

    def _compute_stored_rewards(self) -> None:
        """Replace the made-up rewards of a data set without any, which are of another task than relabelled steps."""
        slots = np.flatnonzero(self.storage.columns["back"])
        self.storage.columns["reward"][slots] = self.task.rewards(*self.as_played(slots))

    def _catch_up(self) -> None:
        """Note what the new steps show of the task: whether goals end episodes, and what else is rewarded."""
        ids = self._index.catch_up()
        if not len(ids):
            return
        storage = self.storage
        before = ids - storage.columns["back"].take(ids % storage.capacity)
        is_step = (before < ids) & (before >= storage.oldest)
        slots = ids[is_step] % storage.capacity
        before = before[is_step]
        if not len(slots):
            return
        achieved, goals = self.as_played(slots)
        reward = self.task.rewards(achieved, goals)
        ended = storage.columns["terminated"].take(slots)
        met = self.task.is_met(reward, goals)
        self._last_ending = int(before[met & ended].max(initial=self._last_ending))
        self._last_passing = int(before[met & ~ended].max(initial=self._last_passing))
        if self.task.options.keep_reward_difference:
            self._look_for_differences(slots, goals, reward)

    def _look_for_differences(self, slots: np.ndarray, goals: np.ndarray, computed: np.ndarray) -> None:
        if self._has_differences:
            if not self._check.has_judged:
                self._check.add(computed, self._differences(slots, goals, computed))
        elif (self.storage.columns["reward"].take(slots) != computed).any():
            differences = self._differences(slots, goals, computed)
            if differences.any():
                self._has_differences = True
                self._check.add(computed, differences)


@dataclass(frozen=True)
class Relabelled:
    """The new goals of some of a batch's windows."""

    relabeller: Relabeller
    columns: np.ndarray  # [R], which of the B windows
    goals: np.ndarray  # [R, ...]

    def change_goals(self, leaves: dict[str, np.ndarray]) -> None:
        """Write the goals into observations `[B, ...]`, which may have axes for time and frames."""
        leaf = leaves[self.relabeller.task.options.desired_key]
        shape = self.goals.shape
        leaf[self.columns] = self.goals.reshape(shape[0], *[1] * (leaf.ndim - len(shape)), *shape[1:])

    def change_outcomes(self, slots: np.ndarray, reward: np.ndarray, terminated: np.ndarray) -> None:
        """Change the rewards and flags `[T, B]` of the steps into `slots [T, B]` to those under the goals."""
        if not len(self.columns):
            return
        relabeller = self.relabeller
        task = relabeller.task
        slots = slots[:, self.columns].ravel()
        failed = terminated[:, self.columns].ravel()
        earned, ends = task.outcomes(relabeller.achieved.take(slots, 0), np.concatenate([self.goals] * len(reward)))
        differences = relabeller.differences(slots)
        if differences is not None:
            earned = earned + differences
        if failed.any():  # an end that the old goal does not explain, such as a fall, holds for any goal
            achieved, old_goals = relabeller.as_played(slots[failed])
            old_reward, was_to_end = task.outcomes(achieved, old_goals)
            succeeded = task.is_met(old_reward, old_goals)
            if differences is not None:
                succeeded &= differences[failed] >= 0  # a crash at the goal is still a crash
            failed[failed] = ~(was_to_end | succeeded)
        is_step = relabeller.storage.columns["back"].take(slots) > 0
        reward[:, self.columns] = np.where(is_step, earned, 0).reshape(len(reward), -1)
        terminated[:, self.columns] = ((ends | failed) & is_step).reshape(len(reward), -1)


def _goal_space(options: Hindsight, envs: Envs, spaces: Spaces) -> gym.Space:
    """The space of the desired goal in one frame."""
    leaves = spaces.observations.leaves
    keys = options.achieved_key, options.desired_key
    if not set(keys) <= set(leaves):
        raise ConfigError(
            f"hindsight needs a Dict observation with the arrays {' and '.join(keys)}, but {envs.name} has "
            f"{', '.join(leaves) or spaces.observation_space}. Set hindsight.achieved_key and desired_key."
        )
    achieved = leaves[options.achieved_key]
    desired = leaves[options.desired_key]
    if achieved.shape != desired.shape:
        raise ConfigError(f"hindsight needs {keys[0]} and {keys[1]} of one shape; got {achieved} and {desired}.")
    if envs.frame_stack == 1:
        return desired
    if isinstance(desired, gym.spaces.Box):
        return gym.spaces.Box(desired.low[0], desired.high[0], desired.shape[1:], desired.dtype.type)
    return desired[0]
