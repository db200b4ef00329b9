"""Writes a policy's episodes as a Minari data set."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.envs.base import Envs, Step
from lit_rl.errors import ConfigError, DatasetError, check_new, import_extra
from lit_rl.evaluation.episodes import Played, SeededEpisodes
from lit_rl.spaces import Spaces
from lit_rl.types.protocols import Acts, Decision, Exploring, Observed, PolicyState, having_taken

EPISODES_AT_A_TIME = 100


class SometimesRandom:
    """A policy with a share `epsilon` of its actions replaced by random legal ones."""

    def __init__(self, policy: Acts, epsilon: float, seed: int) -> None:
        self.spaces = policy.spaces
        self.device = policy.device
        self._policy = policy
        self._epsilon = epsilon
        self._rng = np.random.default_rng(seed)

    def initial_state(self, batch_size: int) -> PolicyState:
        return self._policy.initial_state(batch_size)

    def decide(self, observed: Observed, state: PolicyState, exploring: Exploring | None = None) -> Decision:
        decision = self._policy.decide(observed, state, exploring)
        is_random = self._rng.random((observed.rows, 1)) < self._epsilon
        random_actions = self.spaces.actions.sample(self._rng, observed.rows, observed.mask)
        actions = np.where(is_random, random_actions, decision.actions)
        return Decision(actions, having_taken(actions, decision.state))


def record(
    seeded: SeededEpisodes, envs: Envs, episodes: int, folder: Path, dataset_id: str, env_spec: Any = None
) -> Played:
    """Play so many episodes into a new `folder`, which appears only once it is complete. Images lose nothing."""
    minari = import_extra("minari", "Recording", "datasets")
    spaces = envs.spaces
    if spaces.players:
        raise ConfigError("Minari holds one player's steps, so a team cannot be recorded.")
    check_new(folder)
    parts = []
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.resolve().parent) as temporary:
            partial = Path(temporary, "dataset")
            partial.mkdir()
            storage = minari.dataset.minari_storage.MinariStorage.new(
                partial / "data", spaces.observation_space, spaces.action_space, env_spec, jpeg_encoding=False
            )
            storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
            for first in range(0, episodes, EPISODES_AT_A_TIME):
                buffers = []
                for number in range(first, min(first + EPISODES_AT_A_TIME, episodes)):
                    log = _EpisodeLog()
                    parts.append(seeded.play([number], envs, log.watch))
                    buffers.append(minari.data_collector.EpisodeBuffer(**log.minari_fields(envs.spaces)))
                storage.update_episodes(buffers)
            shutil.move(partial, folder)
    except OSError as error:
        raise DatasetError(f"Cannot write {folder}: {error}") from error
    return Played.joined(parts)


class _EpisodeLog:
    """Keeps all of the one episode that it watches."""

    def __init__(self) -> None:
        self._observed: list[Observed] = []
        self._actions: list[np.ndarray] = []
        self._rewards: list[float] = []
        self._terminated = False

    def watch(self, actions: np.ndarray | None, step: Step, state: PolicyState) -> None:
        self._observed.append(step.reached)
        if actions is not None:
            self._actions.append(step.executed(actions))
            self._rewards.append(float(step.reward[0]))
            self._terminated = bool(step.terminated[0])

    def minari_fields(self, spaces: Spaces) -> dict[str, Any]:
        layout = spaces.observations
        leaves = {name: np.concatenate([observed.obs[name] for observed in self._observed]) for name in layout.leaves}
        masks = None
        infos = {}
        if spaces.masked:
            masks = np.concatenate([observed.mask for observed in self._observed]).astype(np.int8)
            infos["action_mask"] = masks
        is_last = np.arange(len(self._actions)) == len(self._actions) - 1
        return {
            "observations": layout.join(leaves, masks),
            "actions": spaces.actions.to_env(np.concatenate(self._actions)),
            "rewards": np.array(self._rewards),
            "terminations": is_last & self._terminated,
            "truncations": is_last & (not self._terminated),
            "infos": infos,
        }
