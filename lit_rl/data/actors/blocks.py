"""The steps that actors play ahead of the learner: how they are noted, joined and stored.

A block is a list of steps, each of R rows.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lit_rl.backend.trees import map_tree
from lit_rl.envs.base import Episode, Step, Turns
from lit_rl.envs.interventions import Intervention
from lit_rl.types.needs import Needs
from lit_rl.types.protocols import Decision, Observed, PolicyState

T = TypeVar("T")


class Played(NamedTuple):
    """One step, with all that a recorder is told of it."""

    observed: Observed | None  # None if it is what the step before led to
    restarted: np.ndarray | None  # [R], episodes that began since that step, as after an evaluation
    state: PolicyState
    decision: Decision
    step: Step
    ended: dict[int, Episode]  # by copy
    weights_from: int  # the learner's updates when it gave out the weights that played
    period: float | None = None  # for a real machine: the seconds since the episode's previous step


class BlockRecorder:
    """The recorder within an actor. It keeps the latest step with only the state that learning needs."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._restarted: np.ndarray | None = None
        self._begins: np.ndarray | None = None

    def begin(self, observed: Observed, rows: np.ndarray | None = None) -> None:
        if rows is None:
            rows = np.ones(observed.rows, bool)
        if rows is not self._begins:  # the learner reads those from their step
            self._restarted = rows if self._restarted is None else self._restarted | rows

    def record(self, observed: Observed, state: PolicyState, decision: Decision, step: Step) -> None:
        needs = self._needs
        before = {name: state[name] for name in needs.stored_state if needs.on_policy}
        after = {name: decision.state[name] for name in needs.memory_shapes if needs.sequences}
        decision = Decision(decision.actions, after, decision.choice, dict(decision.extras))
        self.latest = Played(observed, self._restarted, before, decision, step._replace(episodes=[]), {}, 0)
        self._restarted = None
        self._begins = step.begins

    def state_dict(self) -> dict[str, Any]:
        return {"restarted": self._restarted}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._restarted = saved["restarted"]


def concatenated(trees: Sequence[T]) -> T:
    """Trees of arrays with the same branches, with the rows of one after those of the other."""
    joined_tree: T = map_tree(lambda *arrays: np.concatenate(arrays), *trees)
    return joined_tree


def joined(parts: Sequence[Played]) -> Played:
    """The same step of several actors, as one of all their copies."""
    first = parts[0]
    if len(parts) == 1:
        return first
    rows = [len(part.step.reward) for part in parts]
    return Played(
        observed=concatenated([part.observed for part in parts]),
        restarted=_flags([part.restarted for part in parts], rows),
        state=concatenated([part.state for part in parts]),
        decision=concatenated([part.decision for part in parts]),
        step=_joined_steps(parts, rows),
        ended={copy: episode for part in parts for copy, episode in part.ended.items()},
        weights_from=first.weights_from,
    )


def _joined_steps(parts: Sequence[Played], rows: Sequence[int]) -> Step:
    steps = [part.step for part in parts]
    reached = concatenated([step.reached for step in steps])
    following = reached
    if any(step.following is not step.reached for step in steps):
        following = concatenated([step.following for step in steps])
    return Step(
        reached=reached,
        reward=np.concatenate([step.reward for step in steps]),
        terminated=np.concatenate([step.terminated for step in steps]),
        following=following,
        ended=_flags([step.ended for step in steps], rows),
        begins=_flags([step.begins for step in steps], rows),
        void=_flags([step.void for step in steps], rows),
        replaced=_flags([step.replaced for step in steps], rows),
        intervention=_joined_interventions(parts),
        episodes=[],
        turns=_joined_turns([step.turns for step in steps if step.turns is not None]),
    )


def _flags(flags: Sequence[np.ndarray | None], rows: Sequence[int]) -> np.ndarray | None:
    if all(some is None for some in flags):
        return None
    pairs = zip(flags, rows, strict=True)
    return np.concatenate([np.zeros(count, bool) if some is None else some for some, count in pairs])


def _joined_interventions(parts: Sequence[Played]) -> Intervention | None:
    """Without the groups' own actions, which only the policy's state needs."""
    rows = [len(part.step.reward) for part in parts]
    intervened = _flags([part.step.intervention and part.step.intervention.rows for part in parts], rows)
    if intervened is None:
        return None
    return Intervention(intervened, np.concatenate([part.step.executed(part.decision.actions) for part in parts]))


def _joined_turns(turns: Sequence[Turns]) -> Turns | None:
    if not turns:
        return None
    last_views: dict[int, Observed] = {}
    first_game = 0
    for some in turns:
        last_views.update({first_game + game: views for game, views in some.last_views.items()})
        first_game += len(some.movers)
    return concatenated([some._replace(last_views={}) for some in turns])._replace(last_views=last_views)


_RECORDS = {cls.__name__: cls for cls in (Played, Observed, Decision, Step, Episode, Intervention, Turns)}


def to_plain(value: object) -> Any:
    """Steps, or parts of one, with each record as a pair of its class's name and its fields."""
    if isinstance(value, tuple):
        fields = dict(zip(type(value)._fields, value, strict=True))  # type: ignore[attr-defined]
        return type(value).__name__, to_plain(fields)
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(to_plain, value))
    return value


def from_plain(value: object) -> Any:
    """The inverse of `to_plain`."""
    if isinstance(value, tuple):
        name, fields = value
        return _RECORDS[name](**from_plain(fields))
    if isinstance(value, dict):
        return {key: from_plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(from_plain, value))
    return value
