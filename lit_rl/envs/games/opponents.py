"""Who moves in the other seats of a turn-based game."""

import dataclasses
import functools
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from gymnasium.spaces import Discrete

from lit_rl.backend.trees import map_tree
from lit_rl.envs.base import state_rows
from lit_rl.envs.games.openspiel import OpenSpielRules
from lit_rl.envs.games.saved_opponents import (
    LIVE,
    RANDOM,
    TREE_SEARCH,
    KnownCode,
    SavedAgent,
    Unreadable,
    agent_in,
    names_a_run,
)
from lit_rl.envs.games.saved_opponents import SELF_PLAY as SELF_PLAY
from lit_rl.envs.gym.adapter import position_in
from lit_rl.errors import ConfigError, EnvError, check_count
from lit_rl.spaces import Spaces
from lit_rl.types.protocols import LAST_REWARD, Acts, Exploring, Observed, PolicyState, having_taken


@runtime_checkable
class HasPolicy(Protocol):
    """An agent, or its snapshot."""

    @property
    def acting(self) -> Acts: ...


OneOpponent = str | os.PathLike[str] | HasPolicy | Callable[..., object] | SavedAgent | KnownCode
OpponentSource = OneOpponent | Mapping[str, OneOpponent]
"""Who takes the other seats of a turn-based game, or who moves each of some groups of a team."""


class Turn(NamedTuple):
    """What an opponent is given for one move."""

    obs: Any  # as the environment gives it
    mask: np.ndarray | None
    reward: float  # since this player's last move
    memory: PolicyState  # this player's own for this game, to change in place
    rng: np.random.Generator
    spaces: Spaces
    env: Any = None

    @property
    def batched_mask(self) -> np.ndarray | None:
        return None if self.mask is None else self.mask[None]


class Opponent:
    """Moves for a player that does not learn. This base class moves uniformly at random."""

    name = "random"
    sees_every_move = False  # so it is to `wait` when another seat moves

    def move(self, turn: Turn) -> list[Any]:
        """Choose a flat action."""
        layout = turn.spaces.actions
        if turn.mask is not None and layout.dims == 1:
            legal = turn.mask.nonzero()[0]
            return [int(legal[int(turn.rng.random() * len(legal))])]
        return layout.sample(turn.rng, 1, turn.batched_mask)[0].tolist()

    def moves(self, turns: Sequence[Turn]) -> list[list[Any]]:
        """`move` in several games at once."""
        return [self.move(turn) for turn in turns]

    def wait(self, turns: Sequence[Turn]) -> None:
        """Watch another seat's turn in some games."""

    def legal_move(self, turn: Turn) -> list[Any]:
        return self.checked(self.move(turn), turn)

    def checked(self, action: list[Any], turn: Turn) -> list[Any]:
        """The action, if the turn's mask allows it."""
        layout = turn.spaces.actions
        if turn.mask is not None and not turn.mask[layout.offsets + action].all():
            raise EnvError(f"The opponent {self.name} chose the illegal move {layout.one_to_env(action)}.")
        return action


class TreeSearch(Opponent):
    """OpenSpiel's Monte Carlo tree search, with one random rollout for each simulation."""

    def __init__(self, simulations: int) -> None:
        self.simulations = check_count("The simulations of mcts", simulations)
        self.name = f"mcts-{simulations}"

    def move(self, turn: Turn) -> list[Any]:
        position = position_in(turn.env)
        if position is None or not isinstance(position.game, OpenSpielRules):
            raise ConfigError("The opponent mcts needs one of OpenSpiel's games, such as openspiel/connect_four.")
        return [position.game.searched_move(position.state, self.simulations, int(turn.rng.integers(2**31)))]


class GroupOpponents(Opponent):
    """One opponent for each of some groups of a team."""

    def __init__(self, sources: Mapping[str, OneOpponent | None]) -> None:
        for group, source in sources.items():
            if source is None or source in (SELF_PLAY, LIVE) or isinstance(source, Mapping):
                raise ConfigError(f"opponent: {group} needs `random`, a function, a run or a checkpoint; got {source}.")
        self.by_group = {str(group): make_opponent(source) for group, source in sources.items()}
        self.name = "+".join(f"{opponent.name}-{group}" for group, opponent in self.by_group.items())


class FunctionOpponent(Opponent):
    """Moves by a user's `function(obs, mask, rng)`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", "function")

    def move(self, turn: Turn) -> list[Any]:
        action = self.function(turn.obs, turn.mask, turn.rng)
        layout = turn.spaces.actions
        if layout.discrete and not layout.space.contains(action):
            raise EnvError(f"The opponent {self.name} returned {action!r}, which is not in {layout.space}.")
        return layout.from_env(action).tolist()


class AgentOpponent(Opponent):
    """Moves by a policy: greedily, except for a share `epsilon` of random moves. One that is to sample does so."""

    def __init__(self, policy: Acts, name: str, epsilon: float = 0.0, *, samples: bool | None = None) -> None:
        self.policy = policy
        self.name = name
        self.epsilon = epsilon
        self.samples = policy.spaces.samples if samples is None else samples
        self._checked = False

    def move(self, turn: Turn) -> list[Any]:
        return self.moves([turn])[0]

    def moves(self, turns: Sequence[Turn]) -> list[list[Any]]:
        first = turns[0]
        if not self._checked:
            game = self._as_it_was_trained(first)
            if not self.policy.spaces.suits(game):
                raise ConfigError(f"The opponent {self.name} is for {self.policy.spaces}, but the game has {game}.")
            self._checked = True
        shown = [
            (turn.spaces.observations.to_batch(turn.obs)[0], turn.batched_mask, self._state(turn)) for turn in turns
        ]
        obs, mask, state = map_tree(lambda *rows: np.concatenate(rows), *shown)
        observed = Observed(obs, mask, positions=lambda: [position_in(turn.env) for turn in turns])
        decision = self.policy.decide(observed, state, Exploring(first.rng) if self.samples else None)

        actions = decision.actions.tolist()
        for row, turn in enumerate(turns):
            if self.epsilon and turn.rng.random() < self.epsilon:
                actions[row] = super().move(turn)
            taken = np.array([actions[row]], decision.actions.dtype)
            turn.memory.update(having_taken(taken, state_rows(decision.state, np.array([row]))))
        return actions

    def _as_it_was_trained(self, turn: Turn) -> Spaces:
        """The game's spaces, in the form that the policy's have."""
        return Spaces(turn.spaces.observation_space, turn.spaces.action_space, turn.mask is not None)

    def _state(self, turn: Turn) -> PolicyState:
        state = dict(turn.memory) or self.policy.initial_state(1)
        if turn.memory and LAST_REWARD in state:
            state[LAST_REWARD] = np.full((1, 1), turn.reward, np.float32)
        return state


class Teammate(AgentOpponent):
    """One seat of a policy that was trained as a team: it sees every move, and passes when it is not its turn."""

    sees_every_move = True

    def moves(self, turns: Sequence[Turn]) -> list[list[Any]]:
        return super().moves([self._with_pass(turn, waits=False) for turn in turns])

    def wait(self, turns: Sequence[Turn]) -> None:
        super().moves([self._with_pass(turn, waits=True) for turn in turns])

    def _as_it_was_trained(self, turn: Turn) -> Spaces:
        with_pass = Discrete(turn.spaces.actions.mask_size + 1, start=getattr(turn.spaces.action_space, "start", 0))
        return dataclasses.replace(
            self.policy.spaces, observation_space=turn.spaces.observation_space, action_space=with_pass
        )

    @staticmethod
    def _with_pass(turn: Turn, *, waits: bool) -> Turn:
        legal = np.ones(turn.spaces.actions.mask_size, bool) if turn.mask is None else turn.mask
        return turn._replace(mask=np.append(legal & (not waits), waits))


def player_of(policy: Acts, name: str, *, samples: bool | None = None) -> Opponent:
    """A policy as the player of one seat. By default it `samples` if its spaces say so."""
    kind = Teammate if policy.spaces.can_pass else AgentOpponent
    return kind(policy, name, samples=samples)


class Pool(NamedTuple):
    """Past selves. A game keeps its place in the pool, so a snapshot that replaces another takes over its games."""

    members: Sequence[Opponent] = ()
    share: float = 0.0

    def draw(self, rng: np.random.Generator) -> int | None:
        """A place in the pool for a new game, or None for the DataModule's opponent."""
        chance, place = rng.random(2).tolist()
        if not self.members or chance >= self.share:
            return None
        return int(place * len(self.members))

    def member(self, place: int | None) -> Opponent | None:
        if place is None or not self.members:
            return None
        return self.members[place % len(self.members)]


def make_opponent(source: OpponentSource | None) -> Opponent:
    """The opponent for `random`, `self`, `mcts-N`, a function or its `module:name`, an agent, a policy or a path."""
    if isinstance(source, Mapping):
        return GroupOpponents(source)
    if source is None or source in (RANDOM, SELF_PLAY, LIVE) or isinstance(source, Unreadable):
        return Opponent()
    if isinstance(source, KnownCode):
        return make_opponent(source.function)
    if isinstance(source, HasPolicy):
        return AgentOpponent(source.acting, type(source).__name__)
    if callable(source):
        return FunctionOpponent(source)
    if isinstance(source, str) and not names_a_run(source):
        search = TREE_SEARCH.fullmatch(source)
        return TreeSearch(int(search[1])) if search else FunctionOpponent(_imported(source))
    if not isinstance(source, SavedAgent | str | os.PathLike):
        raise ConfigError(f"An opponent is a name, a path, a function or an agent; got {source!r:.80}.")
    saved = source if isinstance(source, SavedAgent) else SavedAgent.read(source)
    return AgentOpponent(agent_in(saved.checkpoint).snapshot().acting, saved.name)


def opponent_names(sources: Sequence[OpponentSource | None]) -> list[str]:
    """A distinct name for each, as in the names of metrics."""
    names: list[str] = []
    for source in sources:
        name = LIVE if source == LIVE else make_opponent(source).name
        names.append(f"{name}-{len(names)}" if name in names else name)
    return names


def _imported(source: str) -> Callable[..., object]:
    module, _, name = source.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:  # importing runs the user's code
        raise ConfigError(f"Cannot import the opponent {source} ({error}). Is it on PYTHONPATH?") from error


def perfect_tictactoe(obs: Any, mask: np.ndarray, rng: np.random.Generator) -> int:
    """An opponent for PettingZoo's tic-tac-toe that never loses. It picks at random among the best moves."""
    planes = np.reshape(obs["observation"], (9, 2))
    mine = frozenset(planes[:, 0].nonzero()[0].tolist())
    theirs = frozenset(planes[:, 1].nonzero()[0].tolist())
    values = {cell: -_value(theirs, mine | {cell}) for cell in mask.nonzero()[0].tolist()}
    return int(rng.choice([cell for cell, value in values.items() if value == max(values.values())]))


_LINES = [set(map(int, line)) for line in ("012", "345", "678", "036", "147", "258", "048", "246")]


@functools.cache
def _value(mover: frozenset[int], other: frozenset[int]) -> int:
    """The result of perfect play for the player who is to move."""
    if any(line <= other for line in _LINES):
        return -1
    return max((-_value(other, mover | {cell}) for cell in set(range(9)) - mover - other), default=0)
