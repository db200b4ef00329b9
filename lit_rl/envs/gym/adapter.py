"""One environment, with all that is needed to bring it back to the middle of an episode."""

import copy
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from lit_rl.envs.action_wrappers import translate_interventions
from lit_rl.envs.base import Description, Episode, Keys
from lit_rl.envs.claims import Claim
from lit_rl.envs.goals import GoalRules, Verdict
from lit_rl.envs.info_values import InfoValues
from lit_rl.envs.interventions import ENTRY, INTERVENTION_FIX, INTERVENTION_KEY, ReportedActions
from lit_rl.spaces import ActionLayout, Spaces
from lit_rl.spaces.observations import MASK_KEY, ObservationLayout
from lit_rl.spaces.values import SPACE_FIX, MisfitError, mask_in, missing_success, success_in

# Longer episodes are not replayed on resume, so that an endless one does not grow without bound.
MAX_REPLAYED_STEPS = 200_000


class Executed(NamedTuple):
    """An action that was executed in place of one player's."""

    action: np.ndarray  # flat, of the player's own space
    dims: slice  # where it belongs in the player's row


class Outcome(NamedTuple):
    """What a reset or a step led to. `episode` is set if it ended one, by termination or truncation."""

    leaves: list[Any]
    mask: np.ndarray | None
    reward: float = 0.0
    terminated: bool = False
    episode: Episode | None = None
    executed: Executed | None = None


class EnvAdapter:
    """Steps an environment with flat actions, and logs the episode's seed and actions.

    Environments are never pickled: Box2D and MuJoCo ones would copy without error and without their state.
    """

    def __init__(self, env: Any, spaces: Spaces, layers: list[Any], keys: Keys = Keys()) -> None:
        self._claim, self._success_key = Claim(layers[-1:]), keys.success
        self._info_keys, self._info = keys.info, InfoValues(keys.info)
        self.env, self.spaces, self.owns_process, self.is_borrowed = env, spaces, False, False
        self._observations, self._actions = spaces.observations, spaces.actions
        self._layers = layers
        self._hooks = translate_interventions(layers)
        self._stateful = [layer for layer in layers if hasattr(type(layer), "state_dict")]
        self._seed, self._score, self._length = 0, 0.0, 0
        self._log: list[list[Any]] = []
        self._state_at_reset: list[Any] = []
        self._interventions = 0
        self._executed_log: dict[int, list[Any]] = {}  # by position in `_log`, where that was not executed
        self._executed: dict[int | None, Executed] = {}  # in this step, by row
        self._readers: dict[ActionLayout, ReportedActions] = {}

    def begin(self, seed: int) -> Any:
        """Reset the environment, and return an outcome."""
        raise NotImplementedError

    def move(self, action: list[Any]) -> Any:
        """Step the environment, add to the score, and return an outcome."""
        raise NotImplementedError

    def use_for_training(self) -> None:
        pass

    def pays_for_staying_solved(self) -> bool:
        """Whether the task is known to have rewards that a termination at its success would forfeit."""
        return False

    def describe(self) -> Description:
        metadata = getattr(self.env, "metadata", {})
        modes, rate = list(metadata.get("render_modes", ())), metadata.get("render_fps") or 30
        return Description(self.spaces, modes, rate, title=title_of(self._layers[-1]))

    def reset(self, seed: int) -> Any:
        self._seed, self._score, self._length, self._log = seed, 0.0, 0, []
        self._state_at_reset, self._info = self._lasting_state(), InfoValues(self._info_keys)
        self._interventions = 0
        self._executed_log = {}
        self._executed = {}
        if self.owns_process:  # forked workers would all draw the same global numbers
            np.random.seed(seed)
            random.seed(seed)
            torch.default_generator.manual_seed(seed)  # an opponent's policy may draw noise
        return self.begin(seed)

    def step(self, action: list[Any]) -> Any:
        self._length += 1
        if self._length <= MAX_REPLAYED_STEPS:
            self._log.append(action)
        self._chosen = action
        outcome = self.move(action)
        return self._with_executed(outcome) if self._executed else outcome

    def read_intervention(
        self, info: Mapping[str, Any], layout: ActionLayout, row: int | None = None, dims: slice = slice(None)
    ) -> None:
        """For `move` to call with the info of each player whom the agent moved.

        Args:
            info: What the environment said of the step.
            layout: The player's own actions.
            row: In a team, the player's place in it.
            dims: In a team with groups, the part of that row which is the player's own.
        """
        if (value := info.get(INTERVENTION_KEY)) is None:
            return
        if layout not in self._readers:
            self._readers[layout] = ReportedActions(layout)
        reader = self._readers[layout]
        reported = reader.flat(value)
        if reader.outside(reported):
            raise MisfitError(f"{ENTRY} {value!r:.80}, which is outside {layout.space}", INTERVENTION_FIX)
        chosen = self._chosen if row is None else self._chosen[row]
        if reader.differs(reported, np.array(chosen[dims], layout.dtype)):
            if not self._executed:
                self._interventions += 1
            self._executed[row] = Executed(reader.executed(reported), dims)

    def find_goal_rules(self, goal_space: gym.Space) -> None:
        self._goal_rules = GoalRules(self._layers, goal_space)

    def judge_goals(self, question: tuple[np.ndarray, np.ndarray, bool]) -> Verdict:
        return self._goal_rules.judge(*question)

    def unfinished_episode(self) -> Episode:
        return Episode(self._score, self._length, extras=self.extras(), interventions=self._interventions)

    def extras(self) -> dict[str, float]:
        """What is logged of the episode so far, beside its score."""
        return self._info.extras()

    def ended_episode(self, infos: Sequence[Mapping[str, Any]], result: int | None = None) -> Episode:
        return Episode(self._score, self._length, self.success(infos), result, self.extras(), self._interventions)

    def render(self) -> Any:
        if not self._has_method("render"):
            return None
        try:
            return self.env.render()
        except NotImplementedError:
            return None

    def close(self) -> None:
        self._claim.release()
        self._hooks.close()
        if not self.is_borrowed and self._has_method("close"):
            self.env.close()

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {
            "seed": self._seed,
            "actions": np.array(self._log, self._actions.dtype) if self._length <= MAX_REPLAYED_STEPS else None,
            "score": self._score,
            "state_at_reset": self._state_at_reset,
            "state": self._lasting_state(),
        }
        if self._executed_log:
            state["executed"] = dict(self._executed_log)
        return state

    def restore(self, saved: dict[str, Any]) -> Any:
        """Play a saved episode again. Returns where that led, or None if it plainly went another way."""
        outcome = None
        if saved["actions"] is not None:
            chosen = saved["actions"].tolist()
            executed = saved.get("executed", {})
            outcome = self._play_again(saved, chosen)
            if executed and (outcome is None or self._executed_log != executed):
                # A filter replaces the same actions again, but a person does not.
                outcome = self._play_again(saved, [executed.get(step, own) for step, own in enumerate(chosen)])
                self._log = chosen
                self._executed_log = dict(executed)
                self._interventions = len(executed)
        self._load_lasting_state(saved["state"])
        if outcome is None or outcome.episode is not None or self._score != saved["score"]:
            return None
        return outcome

    def success(self, infos: Sequence[Mapping[str, Any]]) -> bool | None:
        """From the last info of each player: whether all who say anything have succeeded."""
        flags = [flag for info in infos if (flag := success_in(info, self._success_key)) is not None]
        if self._success_key and not flags:
            raise missing_success(self._success_key, infos[0] if infos else {})
        return all(flags) if flags else None

    def _has_method(self, name: str) -> bool:
        """An environment may keep data of its own under a method's name, such as closing prices in `close`."""
        return callable(getattr(self._layers[-1], name, None))

    def _play_again(self, saved: dict[str, Any], actions: list[Any]) -> Any:
        """Chance that the seed does not settle leads to other states, in which a saved action may be refused."""
        self._load_lasting_state(saved["state_at_reset"])
        try:
            outcome = self.reset(saved["seed"])  # in a game, opponents may move within it
            for action in actions:
                outcome = self.step(action)
                if outcome.episode is not None:
                    break
        except Exception:  # a true fault comes again in the new episode
            return None
        return outcome

    def _with_executed(self, outcome: Any) -> Any:
        """Log what was executed in this step, and put it into the rows of its outcome."""
        by_row = self._executed
        self._executed = {}
        if None in by_row:
            action = by_row[None].action.tolist()
            outcome = outcome._replace(executed=by_row[None])
        else:
            action = copy.deepcopy(self._chosen)
            for row, executed in by_row.items():
                assert row is not None
                action[row][executed.dims] = executed.action.tolist()
                outcome.players[row] = outcome.players[row]._replace(executed=executed)
        if self._length <= MAX_REPLAYED_STEPS:
            self._executed_log[self._length - 1] = action
        return outcome

    def _lasting_state(self) -> list[Any]:
        return [copy.deepcopy(layer.state_dict()) for layer in self._stateful]

    def _load_lasting_state(self, states: list[Any]) -> None:
        for layer, state in zip(self._stateful, states, strict=True):
            layer.load_state_dict(copy.deepcopy(state))


def raw_mask(layout: ObservationLayout, obs: Any, info: Mapping[str, Any]) -> Any:
    """The mask in an observation or its info; None if neither has one."""
    if layout.holds_mask and not (isinstance(obs, Mapping) and MASK_KEY in obs):
        raise MisfitError(f"an observation without its {MASK_KEY}", SPACE_FIX)
    return obs[MASK_KEY] if layout.holds_mask else mask_in(info)


def title_of(env: Any) -> str:
    return str(getattr(getattr(env, "spec", None), "id", type(env).__name__))


def layers_of(env: Any, wrapper: type | tuple[type, ...]) -> list[Any]:
    """The wrappers from the outside in, then the environment."""
    return [env, *layers_of(vars(env)["env"], wrapper)] if isinstance(env, wrapper) else [env]
