"""Opponents in the form that a checkpoint holds. One that is another run is copied, and so never changes."""

import dataclasses
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import torch

from lit_rl.backend.devices import seeded_generators
from lit_rl.backend.distributed import gather
from lit_rl.errors import ConfigError, LitRLError
from lit_rl.policies.actor import Actor
from lit_rl.policies.policy import Policy
from lit_rl.policies.saved import restored_agent
from lit_rl.runs.checkpoints import read_checkpoint
from lit_rl.runs.layout import DATA_KEY, SAVED_AGENT, TASK_KEY, short_name
from lit_rl.runs.options.fingerprints import FINGERPRINT, Unsaved, fingerprint, is_exported
from lit_rl.runs.options.recipes import class_path
from lit_rl.runs.remote import is_url
from lit_rl.types.protocols import Learns

RANDOM = "random"
SELF_PLAY = "self"
LIVE = "live"
TREE_SEARCH = re.compile(r"mcts-(\d+)")
FUNCTION = re.compile(r"[\w.]+:\w+")
AGENT = "agent"  # what descriptions call any opponent that has weights
# Entries of a checkpoint that its policy does not need.
FOR_TRAINING = ("optimizer_states", "lr_schedulers", "callbacks", "loops")


@dataclasses.dataclass(frozen=True)
class SavedAgent:
    """Another run's agent as it was when it was read."""

    path: str  # as it was given
    name: str
    fingerprint: str  # of its weights
    checkpoint: dict[str, Any] = dataclasses.field(repr=False, compare=False)

    @classmethod
    def read(cls, source: str | os.PathLike[str]) -> "SavedAgent":
        """Copy what playing needs of a run or a checkpoint."""
        path = os.fspath(source)
        if not is_url(path) and not os.path.exists(os.path.expanduser(path)):
            raise ConfigError(
                "An opponent is `random`, `self`, `live`, `mcts-100`, a function as module:name, or a run or "
                f"checkpoint that exists; got {path}."
            )
        checkpoint = {
            key: entry
            for key, entry in read_checkpoint(path).items()
            if key not in FOR_TRAINING and not (isinstance(entry, dict) and DATA_KEY in entry)
        }
        checkpoint[TASK_KEY] = None  # its own opponents stay behind
        return cls(path, short_name(Path(path).expanduser()), fingerprint(checkpoint["state_dict"]), checkpoint)


@dataclasses.dataclass(frozen=True)
class Unreadable:
    """A run that could not be read. That is an error unless the checkpoint of a resume turns out to hold its copy."""

    path: str
    error: LitRLError


@dataclasses.dataclass(frozen=True)
class KnownCode:
    """A function, with the fingerprint that it had before it moved and perhaps filled a cache."""

    function: Callable[..., object]
    marker: Unsaved


def agent_in(checkpoint: dict[str, Any]) -> Learns:
    """The agent of a checkpoint that `read_checkpoint` has looked over. No random generator moves."""
    with seeded_generators(0, torch.device("cpu")):  # making its networks draws random numbers
        return restored_agent(checkpoint)


def names_a_run(source: object) -> bool:
    """Whether it is the path of a run or checkpoint, which need not exist."""
    if not isinstance(source, str):
        return isinstance(source, os.PathLike)
    if source in (RANDOM, SELF_PLAY, LIVE):
        return False
    if TREE_SEARCH.fullmatch(source) or FUNCTION.fullmatch(source):
        return os.path.exists(source)
    return True


def copied(source: Any) -> Any:
    """The same opponent, with each run and function as it is now. All ranks must call this, and get the same copy."""

    def copy(one: Any) -> object:
        function = _without_marker(one)
        if callable(function) and not isinstance(function, Learns | Policy):
            return KnownCode(function, Unsaved.of(function))
        path = one.path if isinstance(one, SavedAgent | Unreadable) else one
        if not names_a_run(path):
            return one
        found: SavedAgent | Unreadable
        try:
            found = SavedAgent.read(path)
        except LitRLError as error:
            found = Unreadable(os.fspath(path), error)
        return gather(found)[0]

    return map_opponents(copy, source)


def as_before(source: Any, before: object) -> Any:
    """The same opponent, with the copies that `before` has of its runs. A run may have moved, changed or gone."""
    copies = [one for one in each_opponent(before) if isinstance(one, SavedAgent)]

    def earlier(one: object) -> object:
        if not isinstance(one, SavedAgent | Unreadable):
            return one
        matches = [copy for copy in copies if copy.path == one.path]
        if isinstance(one, SavedAgent):
            matches += [copy for copy in copies if copy.fingerprint == one.fingerprint]
        if not matches:
            return one
        return dataclasses.replace(matches[0], path=one.path)

    return map_opponents(earlier, source)


def changed_runs(now: object, before: object) -> list[str]:
    """The paths whose runs are not what `as_before` has put in their place."""
    pairs = zip(each_opponent(now), each_opponent(before), strict=True)
    return [
        copy.path
        for found, copy in pairs
        if isinstance(copy, SavedAgent)
        and not (isinstance(found, SavedAgent) and found.fingerprint == copy.fingerprint)
    ]


def check_readable(source: object) -> None:
    """Raise the error of the first run that could not be read."""
    for one in each_opponent(source):
        if isinstance(one, Unreadable):
            raise one.error


def opponent_to_plain(source: object) -> Any:
    """An opponent as the data that a checkpoint holds. Code, and an agent in memory, leave only a fingerprint."""

    def plain(one: object) -> object:
        if isinstance(one, SavedAgent):
            return {SAVED_AGENT: one.checkpoint, "path": one.path, "name": one.name, FINGERPRINT: one.fingerprint}
        if isinstance(one, Unreadable):
            return one.path
        if isinstance(one, str | os.PathLike):
            return os.fspath(one)
        if isinstance(one, Learns | Policy):
            policy = cast(Policy, cast(Actor, one.acting).policy)  # so an agent is the same opponent as its snapshot
            return Unsaved(AGENT, fingerprint(policy.state_dict())).to_plain()
        function = _without_marker(one)
        if inspect.isfunction(function) and is_exported(function):
            module, _, name = class_path(cast(type, function)).rpartition(".")
            return f"{module}:{name}"
        if isinstance(one, KnownCode):
            return one.marker.to_plain()
        return None if one is None else Unsaved.of(one).to_plain()

    return map_opponents(plain, source)


def opponent_from_plain(plain: Any) -> Any:
    """The inverse of `opponent_to_plain`."""
    if not isinstance(plain, dict):
        return plain
    if SAVED_AGENT in plain:
        return SavedAgent(plain["path"], plain["name"], plain[FINGERPRINT], plain[SAVED_AGENT])
    restored = Unsaved.restore(plain)
    if isinstance(restored, Unsaved):
        return restored
    return {group: opponent_from_plain(one) for group, one in plain.items()}


def map_opponents(convert: Callable[[Any], object], source: Any) -> Any:
    """Convert one opponent, those of a team's groups, or a list of either."""
    if isinstance(source, Mapping):
        return {str(group): map_opponents(convert, one) for group, one in source.items()}
    if isinstance(source, list):
        return [map_opponents(convert, one) for one in source]
    return convert(source)


def each_opponent(source: object) -> Iterator[object]:
    """Every single opponent within one, those of a team's groups, or a list of either."""
    if isinstance(source, Mapping):
        source = list(source.values())
    if isinstance(source, list):
        for one in source:
            yield from each_opponent(one)
    else:
        yield source


def _without_marker(opponent: object) -> object:
    return opponent.function if isinstance(opponent, KnownCode) else opponent
