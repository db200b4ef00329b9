"""Recorders for a live game in which each seat has values of its own.

They link a seat's move to its own next turn, with all that it earns until then. So a learner meets the ordinary steps
of one player, as if the other seats were part of the environment.

Shapes: E games with S seats each.
"""

from typing import Any

import numpy as np

from lit_rl.backend.arrays import Array
from lit_rl.backend.trees import map_tree
from lit_rl.data.collection.recorders import Recorded, ReplayRecorder, RolloutRecorder
from lit_rl.data.replay.storage import MAX_NARROW_BACK, Storage
from lit_rl.envs.base import Step, Turns
from lit_rl.errors import ConfigError
from lit_rl.types.batches import Fields
from lit_rl.types.protocols import Decision, Observed, PolicyState


class SeatReplayRecorder(ReplayRecorder):
    """Gives each of the E × S seats its own chain of rows. A move waits until it is known what it led to."""

    def __init__(self, storage: Storage, games: int, seats: int, capacity: int) -> None:
        """`capacity` is the one asked for. The storage is smaller only if the run cannot fill it."""
        super().__init__(storage, games * seats)
        self._has_moved = np.zeros((games, seats), bool)
        self._actions = np.zeros((games, seats, storage.spaces.actions.dims), storage.spaces.actions.dtype)
        self._earned = np.zeros((games, seats), np.float32)  # since that move
        self._longest_link = min(MAX_NARROW_BACK, capacity // 3)

    def begin(self, observed: Observed, rows: Array | None = None) -> None:
        """A seat's first row is written with its first move."""
        self._has_moved[slice(None) if rows is None else rows] = False

    def record(self, observed: Observed, state: PolicyState, decision: Decision, step: Step) -> None:
        if decision.extras:
            raise ConfigError("A replay of a live game with values for each seat holds no extras. Use rollouts.")
        turns = _turns_of(step)
        games, seats = self._has_moved.shape
        game_of_seat = np.arange(games).repeat(seats)
        moves = np.arange(seats) == turns.movers[:, None]
        opens = moves & ~self._has_moved
        if opens.any():
            super().begin(observed.take(game_of_seat), opens.ravel())
        self._has_moved |= moves
        self._actions[moves] = step.executed(decision.actions)
        self._earned[moves] = 0
        self._earned += turns.rewards

        closes = np.arange(seats) == turns.next_movers[:, None]
        if step.ended is not None:
            closes |= step.ended[:, None]
        reached = step.reached.take(game_of_seat)
        for game, views in turns.last_views.items():
            reached = reached.with_rows(list(range(game * seats, (game + 1) * seats)), views)
        columns = self._observation_columns(reached)
        columns["action"] = self._actions.reshape(games * seats, -1)
        columns["reward"] = self._earned.ravel()
        columns["terminated"] = step.terminated.repeat(seats)
        # A seat that has waited for a third of the ring begins a new chain, as its last row may soon be gone.
        columns["linked"] = self.storage.written + games * seats - self._newest <= self._longest_link
        self._append(columns, (closes & self._has_moved).ravel())

    def state_dict(self) -> dict[str, Any]:
        waiting = {"has_moved": self._has_moved, "actions": self._actions, "earned": self._earned}
        return {**super().state_dict(), **map_tree(np.copy, waiting)}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        super().load_state_dict(saved)
        self._has_moved = saved["has_moved"]
        self._actions = saved["actions"]
        self._earned = saved["earned"]


class SeatRolloutRecorder(RolloutRecorder):
    """Reorders each game's moves, so that those of one seat follow one another as an episode.

    A move whose seat has had no further turn when the rollout ends is void.
    """

    def take(self, active: object = None) -> Fields:
        self._steps = steps_by_seat(self._steps)
        return super().take()


def steps_by_seat(recorded: list[Recorded]) -> list[Recorded]:
    """The same T steps of E games, as those of single players."""
    steps = [one.step for one in recorded]
    length = len(steps)
    games = len(steps[0].reward)
    movers = np.stack([_turns_of(step).movers for step in steps])  # [T, E]
    ended = np.stack([np.zeros(games, bool) if step.ended is None else step.ended for step in steps])
    until, earned = _next_turns(steps, ended)
    is_void = until == length

    # Rows are numbered time first. Those of a game that was cut end with each seat's own last view.
    closing_rows = np.minimum(until, length - 1) * games + np.arange(games)
    shown = [step.reached for step in steps]
    reached_rows = closing_rows.copy()
    first_row = length * games
    for time, step in enumerate(steps):
        for game, views in _turns_of(step).last_views.items():
            closed = until[:, game] == time
            reached_rows[closed, game] = first_row + movers[closed, game]
            shown.append(views)
            first_row += views.rows

    episode = (ended.cumsum(0) - ended) * (movers.max() + 1) + movers
    order = np.argsort(episode, 0, kind="stable")
    is_last = np.diff(np.take_along_axis(episode, order, 0), axis=0, append=-1) != 0
    own_rows = order * games + np.arange(games)

    def joined(trees: list[Any]) -> Any:
        return map_tree(lambda *arrays: np.concatenate(arrays), *trees)

    chosen = joined([(one.observed, one.choice, one.action, dict(one.extras)) for one in recorded])
    reached = joined(shown)
    terminated = joined([step.terminated for step in steps])[closing_rows.ravel()] & ~is_void.ravel()
    if any(step.intervention is not None for step in steps):
        raise ConfigError("Interventions are not learned from in a live game with values for each seat.")
    reordered = []
    for time, rows in enumerate(own_rows):
        observed, choice, action, extras = map_tree(lambda array, rows=rows: array[rows], chosen)
        after = reached.take(reached_rows.ravel()[rows])
        step = Step(after, earned.ravel()[rows], terminated[rows], after, is_last[time], void=is_void.ravel()[rows])
        reordered.append(Recorded(observed, {}, choice, action, extras, step))
    return reordered


def _next_turns(steps: list[Step], ended: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each move `[T, E]`: the step after which its seat moves again or the game is over, and what it earns by then.

    That step is T if the rollout ends before it.
    """
    games, seats = _turns_of(steps[0]).rewards.shape
    every_game = np.arange(games)
    until_by_seat = np.full((games, seats), len(steps))
    earned_by_seat = np.zeros((games, seats), np.float32)
    until = np.zeros(ended.shape, np.intp)
    earned = np.zeros(ended.shape, np.float32)
    for time in reversed(range(len(steps))):
        turns = _turns_of(steps[time])
        closes = (np.arange(seats) == turns.next_movers[:, None]) | ended[time, :, None]
        until_by_seat[closes] = time
        earned_by_seat[closes] = 0
        earned_by_seat += turns.rewards
        until[time] = until_by_seat[every_game, turns.movers]
        earned[time] = earned_by_seat[every_game, turns.movers]
    return until, earned


def _turns_of(step: Step) -> Turns:
    assert step.turns is not None
    return step.turns
