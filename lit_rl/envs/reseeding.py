"""Environments that reset on request, as a source that can be restored exactly."""

import warnings
from typing import Any

import numpy as np
from lightning.pytorch.utilities import rank_zero_warn

from lit_rl.backend.arrays import HOST
from lit_rl.envs.base import Envs, Episode, StepBatch, quantities
from lit_rl.envs.sources import Source, Step
from lit_rl.errors import EnvError
from lit_rl.metrics.summaries import RunningSummaries
from lit_rl.types.protocols import Observed


class ReseedingSource(Source):
    """Every episode gets its own seed, so that its seed and actions are enough to bring it back."""

    def __init__(self, envs: Envs, seeds: np.random.Generator, *, needs_whole_teams: bool) -> None:
        self.envs, self.seeds, self._needs_whole_teams = envs, seeds, needs_whole_teams
        self.count, self.name, self.frame_stack = envs.count, envs.name, envs.frame_stack
        self._all = list(range(envs.count))
        self._seats = list(self._all)  # for each environment's next game
        self._episodes: list[Episode] = []
        self._final_state: object = None

    def start(self) -> Observed:
        observed = self._reset(self._all)
        self.spaces = self.envs.spaces
        return observed

    def step(self, actions: np.ndarray) -> Step:
        step = self.step_some(self._all, actions)
        if not any(self._batch.episodes):
            return step
        following, begins = self._restart(step.reached, list(self.just_ended()))
        return step._replace(following=following, begins=begins)

    def step_some(self, indices: list[int], actions: np.ndarray) -> Step:
        """Step these environments alone, and restart none."""
        self._batch = self.envs.step(indices, actions)
        observed, reward, terminated, episodes, ended, stayed = self._batch[:6]
        finished = [episode for episode in episodes if episode]
        self._episodes += finished
        if ended is None:
            ended = np.array([episode is not None for episode in episodes]) if finished else None
        replaced = None if stayed is None or stayed.all() else ~stayed
        if self._needs_whole_teams and replaced is not None and (replaced & observed.alive).any():
            raise EnvError(
                f"Players of {self.name} join within an episode. From a replay they can only learn as independent "
                "learners without groups. Use that, or an agent that learns from rollouts."
            )
        reward, terminated = np.array(reward, np.float32), np.array(terminated, bool)
        return Step(observed, reward, terminated, observed, ended, None, None, replaced, self._batch.intervention)

    def just_ended(self) -> dict[int, Episode]:
        """By position among the environments that took the step."""
        return {position: episode for position, episode in enumerate(self._batch.episodes) if episode}

    def report(self, summaries: RunningSummaries, *, keep: bool = False) -> int:
        episodes, self._episodes = self._episodes, self._episodes if keep else []
        summaries.update(quantities(episodes))
        return len(episodes)

    def finish(self) -> None:
        self._final_state = self.envs.state_dict()

    def state_dict(self) -> dict[str, Any]:
        envs = self._final_state or self.envs.state_dict()
        return {"envs": envs, "seeds": self.seeds.bit_generator.state, "seats": list(self._seats)}

    def restore(self, saved: dict[str, Any], observed: Observed) -> tuple[Observed, np.ndarray | None]:
        """Play the saved episodes again. Where that leads elsewhere, they end as truncated."""
        self.seeds.bit_generator.state, self._seats = saved["seeds"], saved["seats"]
        if saved["envs"] is None or not self.envs.resets_one_by_one:
            warn_of_new_episodes(self.name)
            return self._restart(observed, self._all)
        shown = self.envs.restore(saved["envs"])
        if self.envs.is_hardware:
            return self._restart(observed, self._all)
        observed = self._with_shared_state(observed, shown)
        if not (lost := [index for index, steps in enumerate(shown) if not self._shows(index, steps, observed)]):
            return observed, None
        warnings.warn(
            f"{len(lost)} of {self.count} copies of {self.name} did not return to the saved "
            "observation, so their episodes end as truncated and the resume is not exact. State that "
            "outlives a reset needs `state_dict` and `load_state_dict` on the environment or wrapper.",
            stacklevel=1,
        )
        return self._restart(observed, lost)

    def _with_shared_state(self, observed: Observed, shown: list[StepBatch | None]) -> Observed:
        """A large team's state is taken from its environment, whatever the form in which it was saved."""
        obs = dict(observed.obs)
        for name, leaf in self.spaces.shared_leaves.items():
            blank = np.zeros((self.spaces.team_size, *self.spaces.shape_in_row(name)), leaf.dtype)
            obs[name] = np.concatenate([blank if steps is None else steps.observed.obs[name] for steps in shown])
        return observed._replace(obs=obs)

    def _shows(self, index: int, steps: StepBatch | None, observed: Observed) -> bool:
        if steps is None:
            return False
        (obs, mask, _), shown = observed.take(np.array(self.envs.rows([index]))), steps.observed
        same_mask = mask is None or shown.mask is None or np.array_equal(mask, shown.mask)
        return same_mask and all(np.array_equal(shown.obs[name], leaf) for name, leaf in obs.items())

    def _reset(self, indices: list[int]) -> Observed:
        seeds = self.seeds.integers(2**31, size=len(indices)).tolist()
        if self.envs.seats > 1:
            for position, index in enumerate(indices):
                seeds[position] = self.envs.seated(seeds[position], self._seats[index])
                self._seats[index] += 1
        return self.envs.reset(indices, seeds).observed

    def _restart(self, observed: Observed, indices: list[int]) -> tuple[Observed, np.ndarray]:
        rows, begins = self.envs.rows(indices), HOST.zeros(observed.rows, bool)
        begins[rows] = True
        return observed.with_rows(rows, self._reset(indices)), begins


def warn_of_new_episodes(name: str) -> None:
    rank_zero_warn(
        f"The copies of the vector environment {name} cannot be put back where they were. The run keeps all that "
        "it has learned and stored, and goes on with new episodes, so the resume is not exact."
    )
