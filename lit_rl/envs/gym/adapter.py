"""One environment, with all that is needed to bring it back to the middle of an episode."""

import copy
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from pettingzoo import AECEnv

from lit_rl.envs.action_wrappers import translate_interventions
from lit_rl.envs.base import Episode
from lit_rl.envs.goals import GoalRules, Verdict
from lit_rl.envs.interventions import ENTRY, INTERVENTION_FIX, INTERVENTION_KEY, ReportedActions
from lit_rl.envs.keys import InfoValues, Keys
from lit_rl.envs.locks import EnvLock
from lit_rl.spaces import ActionLayout, Spaces
from lit_rl.spaces.observations import MASK_KEY, ObservationLayout
from lit_rl.spaces.values import SPACE_FIX, MisfitError, mask_in, missing_success, success_in
from lit_rl.types.games import POSITION_KEY, Position

# Longer episodes are not replayed on resume, so that an endless one does not grow without bound.
MAX_REPLAYED_STEPS = 200_000


class Executed(NamedTuple):
    """An action that was executed in place of one player's."""

    action: np.ndarray  # flat, of the player's own space
    dims: slice  # where it belongs in the player's row


class Handover(NamedTuple):
    """One game's part of `Turns`."""

    mover: int
    next_mover: int
    sign: float
    rewards: list[float]
    last_views: "list[PlayerStep] | None"


class PlayerStep(NamedTuple):
    """What a reset or a step of one environment led to, for one of the agent's players."""

    leaves: list[Any]
    mask: np.ndarray | None
    reward: float = 0.0
    terminated: bool = False
    episode: Episode | None = None  # if the environment's ended, by termination or truncation
    executed: Executed | None = None
    alive: bool = True  # in a team: the player acts next
    left: bool = False  # in a team: its own episode ended with this step
    stayed: bool = True  # in a team: it acted, and acts again
    handover: Handover | None = None  # in a live game


class EnvAdapter:
    """Steps an environment with flat actions, and logs the episode's seed and actions.

    Environments are never pickled: Box2D and MuJoCo ones would copy without error and without their state.
    """

    frame_stack = 1
    seats = 1
    moves_several_seats = False
    owns_process = False  # so it may seed the global generators
    is_borrowed = False  # the caller's own instance is never closed

    def __init__(self, env: Any, spaces: Spaces, layers: list[Any], keys: Keys) -> None:
        """`layers` are the wrappers from the outside in, then the environment."""
        self._lock = EnvLock(layers[-1:])
        self.env = env
        self.spaces = spaces
        self._observations = spaces.observations
        self._actions = spaces.actions
        self._layers = layers
        self._keys = keys
        self._hooks = translate_interventions(layers)
        self._stateful = [layer for layer in layers if hasattr(type(layer), "state_dict")]
        self._readers: dict[ActionLayout, ReportedActions] = {}
        self._state_at_reset: list[Any] = []
        self._clear_episode(seed=0)

    def _clear_episode(self, seed: int) -> None:
        self._seed = seed
        self._score = 0.0
        self._length = 0
        self._interventions = 0
        self._info = InfoValues(self._keys.info)
        self._log: list[list[Any]] = []  # the chosen actions
        self._executed_log: dict[int, list[Any]] = {}  # by position in `_log`, where that was not executed
        self._executed: dict[int, Executed] = {}  # in this step, by row

    def begin(self, seed: int) -> list[PlayerStep]:
        """Reset the environment."""
        raise NotImplementedError

    def move(self, action: list[Any]) -> list[PlayerStep]:
        """Step the environment, and add to the score. A team's `action` has a flat one for each player."""
        raise NotImplementedError

    def use_for_training(self) -> None:
        pass

    def pays_for_staying_solved(self) -> bool:
        """Whether the task is known to have rewards that a termination at its success would forfeit."""
        return False

    def time_limit(self) -> int | None:
        """That of Gymnasium's `TimeLimit`, in an environment that was made from an id."""
        specs = [layer.spec for layer in self._layers if isinstance(layer, gym.wrappers.TimeLimit)]
        return next((spec.max_episode_steps for spec in specs if spec is not None), None)

    def describe(self) -> tuple[Spaces, dict[str, Any], int, int, bool, str]:
        """The spaces, the metadata on rendering, and further attributes that `Envs` has."""
        metadata = getattr(self.env, "metadata", {})
        rendering = {"render_modes": list(metadata.get("render_modes", ())), "render_fps": metadata.get("render_fps")}
        return (
            self.spaces,
            rendering,
            self.frame_stack,
            self.seats,
            self.moves_several_seats,
            title_of(self._layers[-1]),
        )

    def reset(self, seed: int) -> list[PlayerStep]:
        self._clear_episode(seed)
        self._state_at_reset = self._lasting_state()
        if self.owns_process:  # forked workers would all draw the same global numbers
            np.random.seed(seed)
            random.seed(seed)
            torch.default_generator.manual_seed(seed)  # an opponent's policy may draw noise
        return self.begin(seed)

    def step(self, action: list[Any]) -> list[PlayerStep]:
        self._length += 1
        if self._length <= MAX_REPLAYED_STEPS:
            self._log.append(action)
        self._chosen = action
        rows = self.move(action)
        if self._executed:
            self._note_executed(rows)
        return rows

    def read_intervention(
        self, info: Mapping[str, Any], layout: ActionLayout, row: int = 0, dims: slice = slice(None)
    ) -> None:
        """Note an action that was executed in place of the agent's. `move` calls this for each player whom it moved.

        Args:
            info: What the environment said of the step.
            layout: The player's own actions.
            row: In a team, the player's place in it.
            dims: In a team with groups, the part of that row which is the player's own.
        """
        value = info.get(INTERVENTION_KEY)
        if value is None:
            return
        if layout not in self._readers:
            self._readers[layout] = ReportedActions(layout)
        reader = self._readers[layout]
        reported = reader.flat(value)
        if reader.outside(reported):
            raise MisfitError(f"{ENTRY} {value!r:.80}, which is outside {layout.space}", INTERVENTION_FIX)
        chosen = self._chosen[row] if self.spaces.players else self._chosen
        if reader.differs(reported, np.array(chosen[dims], layout.dtype)):
            if not self._executed:
                self._interventions += 1
            self._executed[row] = Executed(reader.executed(reported), dims)

    def find_goal_rules(self, goal_space: gym.Space) -> None:
        self._goal_rules = GoalRules(self._layers, goal_space)

    def judge_goals(self, question: tuple[np.ndarray, np.ndarray, bool]) -> Verdict:
        return self._goal_rules.judge(*question)

    def position(self) -> Position[Any] | None:
        return position_in(self.env)

    def unfinished_episode(self) -> Episode:
        return Episode(self._score, self._length, extras=self.extras(), interventions=self._interventions)

    def extras(self) -> dict[str, float]:
        """What is logged of the episode so far, beside its score."""
        return self._info.extras()

    def ended_episode(self, infos: Sequence[Mapping[str, Any]], result: int | None = None) -> Episode:
        """The episode that has just ended, given the last info of each player."""
        return Episode(self._score, self._length, self._success(infos), result, self.extras(), self._interventions)

    def render(self) -> Any:
        if not self._has_method("render"):
            return None
        try:
            return self.env.render()
        except NotImplementedError:
            return None

    def close(self) -> None:
        self._lock.release()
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

    def restore(self, saved: dict[str, Any]) -> list[PlayerStep] | None:
        """Play a saved episode again. Returns where that led, or None if it plainly went another way."""
        rows = None
        if saved["actions"] is not None:
            chosen = saved["actions"].tolist()
            executed = saved.get("executed", {})
            rows = self._play_again(saved, chosen)
            if executed and (rows is None or self._executed_log != executed):
                # A filter replaces the same actions again, but a person does not.
                rows = self._play_again(saved, [executed.get(step, action) for step, action in enumerate(chosen)])
                self._log = chosen
                self._executed_log = dict(executed)
                self._interventions = len(executed)
        self._load_lasting_state(saved["state"])
        if rows is None or rows[0].episode is not None or self._score != saved["score"]:
            return None
        return rows

    def _success(self, infos: Sequence[Mapping[str, Any]]) -> bool | None:
        """Whether all players who say anything have succeeded."""
        key = self._keys.success
        flags = [success_in(info, key) for info in infos]
        said = [flag for flag in flags if flag is not None]
        if key and not said:
            raise missing_success(key, infos[0] if infos else {})
        return all(said) if said else None

    def _has_method(self, name: str) -> bool:
        """Whether the name is a method, and not data such as closing prices in `close`."""
        return callable(getattr(self._layers[-1], name, None))

    def _play_again(self, saved: dict[str, Any], actions: list[Any]) -> list[PlayerStep] | None:
        """Repeat an episode's actions. None if one is refused, as chance that the seed does not settle can cause."""
        self._load_lasting_state(saved["state_at_reset"])
        try:
            rows = self.reset(saved["seed"])  # in a game, opponents may move within it
            for action in actions:
                rows = self.step(action)
                if rows[0].episode is not None:
                    break
        except Exception:  # a true fault comes again in the new episode
            return None
        return rows

    def _note_executed(self, rows: list[PlayerStep]) -> None:
        """Log what was executed in this step, and put it into the players' rows."""
        action = copy.deepcopy(self._chosen)
        for row, executed in self._executed.items():
            of_player = action[row] if self.spaces.players else action
            of_player[executed.dims] = executed.action.tolist()
            rows[row] = rows[row]._replace(executed=executed)
        self._executed = {}
        if self._length <= MAX_REPLAYED_STEPS:
            self._executed_log[self._length - 1] = action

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


def position_in(env: Any) -> Position[Any] | None:
    """Where a turn-based game stands, if its mover's info says."""
    if not isinstance(env, AECEnv):
        return None
    position: Position[Any] | None = env.infos.get(env.agent_selection, {}).get(POSITION_KEY)
    return position


def title_of(env: Any) -> str:
    """An environment's id, or else the name of its class."""
    return str(getattr(getattr(env, "spec", None), "id", type(env).__name__))


def layers_of(env: Any, wrapper: type | tuple[type, ...]) -> list[Any]:
    """The wrappers from the outside in, then the environment."""
    layers = [env]
    while isinstance(layers[-1], wrapper):
        layers.append(vars(layers[-1])["env"])
    return layers
