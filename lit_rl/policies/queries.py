"""A caller's raw observations, masks and state as the batch that a policy takes."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lit_rl.errors import ConfigError
from lit_rl.spaces import ObservationLayout, Spaces
from lit_rl.spaces.observations import MASK_KEY
from lit_rl.spaces.values import MASK_FIX, MisfitError, mask_in, to_dtype
from lit_rl.types.protocols import LAST_REWARD, Observed, PolicyState

NO_MASKS = (
    "This agent was trained with action masks, and without them it would choose illegal actions. Pass action_masks, "
    "with all ones where every action is legal."
)


class Request(NamedTuple):
    """The arguments of an agent's `predict`."""

    obs: Any
    episode_start: Any
    deterministic: bool
    action_masks: Any
    reward: Any
    infos: Mapping[Any, Any] | None


class Query(NamedTuple):
    """A caller's observations as a batch, with what it takes to answer in the caller's form."""

    observed: Observed
    batched: bool
    names: dict[Any, int] | None = None  # for observations by player: each one's row

    def per_row(self, values: Any, dtype: Any) -> np.ndarray:
        """`[B]` from one value, one for each row, or a dictionary by player."""
        if self.names is not None and isinstance(values, Mapping):
            rows = np.zeros(self.observed.rows, dtype)
            rows[list(self.names.values())] = [values.get(name, 0) for name in self.names]
            return rows
        return np.broadcast_to(np.asarray(values, dtype), self.observed.rows)

    def resume(self, state: PolicyState, episode_start: Any, reward: Any) -> PolicyState:
        """A copy of a caller's state, with the last reward in it, and cleared where an episode starts."""
        if any(len(array) != self.observed.rows for array in state.values()):
            raise ConfigError("The state is for another number of observations. Pass what the last call returned.")
        state = {name: array.copy() for name, array in state.items()}
        starts = self.per_row(False if episode_start is None else episode_start, bool)
        if LAST_REWARD in state:
            goes_on = ~starts
            if self.observed.alive is not None:
                goes_on &= self.observed.alive
            if reward is not None:
                state[LAST_REWARD][:, 0] = self.per_row(reward, np.float32)
            elif np.isnan(state[LAST_REWARD][goes_on]).any():
                raise ConfigError("This agent was trained to see its last reward, so pass reward along with state.")
            else:
                state[LAST_REWARD][~goes_on] = 0
        for array in state.values():
            array[starts] = 0
        return state

    def answer(self, spaces: Spaces, actions: np.ndarray, state: PolicyState) -> tuple[Any, PolicyState | None]:
        """What `predict` returns for flat `actions [B, D]`: one action, a batch, or a dictionary by player."""
        if LAST_REWARD in state:  # unknown until the caller gives it
            state = {**state, LAST_REWARD: np.full_like(state[LAST_REWARD], np.nan)}
        if self.names is None:
            return spaces.actions.to_env(actions if self.batched else actions[0]), state or None
        absent = ~np.isin(np.arange(self.observed.rows), list(self.names.values()))
        for array in state.values():
            array[absent] = 0  # for whoever takes that row
        return {name: spaces.actions.to_env(actions[row]) for name, row in self.names.items()}, state or None


def apply_infos(spaces: Spaces, request: Request) -> Request:
    """Add what a request's infos say: the masks, and in a team who is present and who is new."""
    infos = request.infos
    if infos is None:
        return request
    if not is_by_player(spaces, request.obs):
        return request._replace(action_masks=mask_in(infos)) if request.action_masks is None else request

    by_player = {name: infos.get(name, {}) for name in request.obs}
    present = {name: info for name, info in by_player.items() if info.get("alive", True)}
    starts = request.episode_start
    if not isinstance(starts, Mapping):
        starts = dict.fromkeys(present, starts)
    return request._replace(
        obs={name: request.obs[name] for name in present},
        episode_start={name: bool(starts.get(name) or info.get("new_agent")) for name, info in present.items()},
        action_masks=request.action_masks or {name: mask_in(info) for name, info in present.items()},
    )


def read_query(spaces: Spaces, obs: Any, action_masks: Any, *, needs_masks: bool = False) -> Query:
    """Read one observation, a batch, or a dictionary by player.

    `needs_masks` refuses to go without the masks of an agent that was trained with them.
    """
    if is_by_player(spaces, obs):
        return _by_player(spaces, obs, action_masks or {}, needs_masks=needs_masks)
    leaves, batched = _layout_of(spaces, obs).to_batch(obs)
    actions = spaces.actions
    if action_masks is None and spaces.observations.holds_mask:
        action_masks = spaces.observations.current_mask(obs[MASK_KEY], actions.mask_size - spaces.can_pass)
    if action_masks is None:
        if spaces.masked and needs_masks:
            raise ConfigError(NO_MASKS)
        return Query(Observed(leaves), batched)
    try:
        if spaces.can_pass and np.shape(action_masks)[-1] == actions.mask_size - 1:
            legal = to_dtype(action_masks, bool, "an action mask", MASK_FIX)
            action_masks = np.concatenate([legal, ~legal.any(-1, keepdims=True)], -1)
        mask = actions.flatten_mask(action_masks, (Observed(leaves).rows,))
    except MisfitError as error:
        raise ConfigError(f"action_masks: {error}") from error
    if not actions.has_legal_action(mask).all():
        raise ConfigError("action_masks leaves no legal action.")
    return Query(Observed(leaves, mask), batched)


def is_by_player(spaces: Spaces, obs: Any) -> bool:
    """Whether `obs` is a team's dictionary by player, and not one observation of a Dict space."""
    return bool(spaces.players) and isinstance(obs, Mapping) and set(map(str, obs)) <= set(spaces.players)


def _layout_of(spaces: Spaces, obs: Any) -> ObservationLayout:
    """That of the cameras' own frames, unless the caller has resized them already."""
    if spaces.resizes:
        with contextlib.suppress(ConfigError):
            spaces.seen.to_batch(obs)
            return spaces.seen
    return spaces.observations


def _by_player(spaces: Spaces, obs: Mapping[Any, Any], masks: Mapping[Any, Any], *, needs_masks: bool) -> Query:
    """The rows of one team, in which those without an observation are absent."""
    size = spaces.team_size
    rows = {name: spaces.players.index(str(name)) for name in obs}
    leaves = {name: np.stack([blank] * size) for name, blank in spaces.observations.blank().items()}
    mask = np.ones((size, spaces.actions.mask_size), bool) if spaces.masked else None
    others_wait = spaces.can_pass and any(given is not None for given in masks.values())
    for name, row in rows.items():
        given = masks.get(name)
        if given is None and others_wait and not spaces.observations.holds_mask:
            given = np.zeros(spaces.actions.mask_size - 1, bool)
        player = read_query(spaces, obs[name], given, needs_masks=needs_masks).observed
        for leaf, array in player.obs.items():
            leaves[leaf][row] = array[0]
        if player.mask is not None:
            if mask is None:
                mask = np.ones((size, spaces.actions.mask_size), bool)
            mask[row] = player.mask[0]
    alive = np.isin(np.arange(size), list(rows.values()))
    return Query(Observed(leaves, mask, alive), batched=True, names=rows)
