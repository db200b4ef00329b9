"""Writes a policy's episodes as a Minari data set."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.envs.base import Envs, Step
from lit_rl.errors import ConfigError, DatasetError, check_new, import_extra
from lit_rl.evaluation.episodes import Played, SeededEpisodes
from lit_rl.types.protocols import Decision, Exploring, Observed, Policy, PolicyState, having_taken

EPISODES_AT_A_TIME = 100


class SometimesRandom:
    """A policy with a share `epsilon` of its actions replaced by random legal ones."""

    def __init__(self, policy: Policy, epsilon: float, seed: int) -> None:
        self._policy, self._epsilon, self._rng = policy, epsilon, np.random.default_rng(seed)
        self.spaces, self.device = policy.spaces, policy.device

    def initial_state(self, batch_size: int) -> PolicyState:
        return self._policy.initial_state(batch_size)

    def decide(self, observed: Observed, state: PolicyState, exploring: Exploring | None = None) -> Decision:
        actions, state = self._policy.decide(observed, state, exploring)[:2]
        random = self._rng.random((len(actions), 1)) < self._epsilon
        actions = np.where(random, self.spaces.actions.sample(self._rng, len(actions), observed.mask), actions)
        return Decision(actions, having_taken(actions, state))


def record(
    numbered: SeededEpisodes, envs: Envs, episodes: int, folder: Path, dataset_id: str, env_spec: Any = None
) -> Played:
    """The folder appears only once it is complete. Images are stored without loss."""
    minari = import_extra("minari", "Recording", "datasets")
    spaces = envs.spaces
    if spaces.players:
        raise ConfigError("Minari holds one player's steps, so a team cannot be recorded.")
    check_new(folder)
    played, buffers = [], []
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.resolve().parent) as partial:
            (whole := Path(partial, "dataset")).mkdir()
            storage = minari.dataset.minari_storage.MinariStorage.new(
                whole / "data", spaces.observation_space, spaces.action_space, env_spec, jpeg_encoding=False
            )
            storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
            for number in range(episodes):
                outcome, fields = _play(numbered, envs, number)
                played.append(outcome)
                buffers.append(minari.data_collector.EpisodeBuffer(**fields))
                if len(buffers) == EPISODES_AT_A_TIME or number == episodes - 1:
                    storage.update_episodes(buffers)
                    buffers = []
            shutil.move(whole, folder)
    except OSError as error:
        raise DatasetError(f"Cannot write {folder}: {error}") from error
    return Played([one.episodes[0] for one in played], sum(one.capped for one in played))


def _executed(chosen: np.ndarray | None, steps: Step) -> np.ndarray | None:
    return chosen if steps.intervention is None else steps.intervention.actions


def _play(numbered: SeededEpisodes, envs: Envs, number: int) -> tuple[Played, dict[str, Any]]:
    """One episode, and its fields as Minari names them."""
    seen: list[tuple[Any, Step]] = []
    outcome = numbered.play([number], envs, lambda actions, steps, _: seen.append((_executed(actions, steps), steps)))
    layout, (actions, steps) = envs.spaces.observations, zip(*seen, strict=True)
    leaves = {name: np.concatenate([step.reached.obs[name] for step in steps]) for name in layout.leaves}
    masks = np.concatenate([step.reached.mask for step in steps]).astype(np.int8) if envs.spaces.masked else None
    is_last = np.arange(1, len(steps)) == len(steps) - 1
    return outcome, {
        "observations": layout.join(leaves, masks),
        "actions": envs.spaces.actions.to_env(np.concatenate(actions[1:])),
        "rewards": np.array([step.reward[0] for step in steps[1:]], np.float64),
        "terminations": is_last & bool(steps[-1].terminated[0]),
        "truncations": is_last & (not steps[-1].terminated[0]),
        "infos": {} if masks is None else {"action_mask": masks},
    }
