"""A vector environment for those who want whole episodes: evaluation, recording, and agents that learn from them."""

import contextlib
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from lit_rl.backend.arrays import HOST, moved
from lit_rl.envs.base import Description, Envs, Episode, StepBatch
from lit_rl.envs.goals import GoalRules, Judge
from lit_rl.envs.gym.adapter import layers_of, title_of
from lit_rl.envs.simulators.autoreset import VectorSource
from lit_rl.envs.simulators.simulator import Simulator
from lit_rl.envs.sources import seen_from
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.types.protocols import Observed


class VectorEnvs(Envs):
    """All copies are reset and stepped together. Those that nobody asked for take an idle action, unseen."""

    resets_one_by_one = False

    def __init__(self, simulator: Simulator, frame_stack: int) -> None:
        self.simulator, modes = simulator, list(simulator.metadata.get("render_modes", ()))
        self._source = VectorSource(simulator, frame_stack, np.random.default_rng(0))
        rate = simulator.metadata.get("render_fps") or 30
        super().__init__(simulator.count, simulator.name, Description(simulator.spaces, modes, rate, frame_stack))
        self.frame_stack, self.title = self._source.frame_stack, title_of(simulator.instances()[-1])
        self._opened = contextlib.ExitStack()

    def reset(self, indices: Sequence[int], seeds: Sequence[int]) -> StepBatch:
        self._shown = moved(self._source.start(seeds[0]), HOST)
        self.spaces, self._on_host = self._source.spaces, seen_from(HOST, self._source)
        rows = np.array(self.rows(list(indices)))
        return self._batch(self._shown, rows, np.zeros(len(rows)), np.zeros(len(rows), bool), [None] * len(indices))

    def step(self, indices: Sequence[int], actions: np.ndarray) -> StepBatch:
        rows, all_actions = np.array(self.rows(list(indices))), self._idle_actions()
        all_actions[rows] = actions
        step = self._on_host.step(all_actions)
        self._shown, ended = step.following, self._source.just_ended()
        if ended:
            self._source.check()
        episodes = list(map(ended.get, indices))
        batch = self._batch(step.reached, rows, step.reward[rows], step.terminated[rows], episodes)
        return batch if step.intervention is None else batch._replace(intervention=step.intervention.take(rows))

    def use_for_training(self) -> None:
        self.simulator.must_show_mode = True

    def bootstrap_success(self, wanted: bool | None) -> None:
        if self.spaces.players:
            super().bootstrap_success(wanted)
        else:
            self.simulator.bootstraps_success = self.simulator.pays_for_staying_solved if wanted is None else wanted

    def goal_judge(self, goal_space: gym.Space) -> Judge:
        inner = self.simulator.layers[-1]
        copies = getattr(inner, "envs", ())[:1]  # Gymnasium's vector environments leave the rules to their copies
        if isinstance(inner, gym.vector.AsyncVectorEnv):
            # Its `call` asks every worker, and ends those in which a rule fails. So one more copy is kept here.
            with keeping_global_generators():
                copies = [self._opened.enter_context(inner.env_fns[0]())]
                copies[0].reset(seed=0)
        layers = [*self.simulator.layers, *(layer for env in copies for layer in layers_of(env, gym.Wrapper))]
        return GoalRules(layers, goal_space, self.simulator.arrays.device).judge

    def unfinished_episode(self, index: int) -> Episode:
        return self._source.scoreboard.unfinished(index)

    def render(self, talking: np.ndarray | None = None) -> Any:
        return self.simulator.render()

    def state_dict(self) -> None:
        return None

    def close(self) -> None:
        self._opened.close()
        self.simulator.close()

    def _idle_actions(self) -> np.ndarray:
        layout, rows = self.spaces.actions, self.simulator.rows
        if layout.discrete:
            return layout.sample(self._source.seeds, rows, self._shown.mask)
        return np.zeros((rows, layout.dims), layout.dtype).clip(layout.low, layout.high)

    def _batch(
        self,
        observed: Observed,
        rows: np.ndarray,
        reward: np.ndarray,
        terminated: np.ndarray,
        episodes: Sequence[Episode | None],
    ) -> StepBatch:
        observed, players = observed.take(rows), self.spaces.team_size
        if not self.spaces.players:
            return StepBatch(observed, reward, terminated, episodes)
        left = np.repeat([episode is not None for episode in episodes], players)
        return StepBatch(observed._replace(alive=np.ones(len(rows), bool)), reward, terminated, episodes, left, ~left)
