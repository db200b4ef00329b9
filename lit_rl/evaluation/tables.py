"""Turn-based games in which each seat has a player of its own, and all games go on side by side."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pettingzoo

from lit_rl.envs.factory import EnvFactory
from lit_rl.envs.games.opponents import Opponent, Turn
from lit_rl.envs.games.players import is_done, retire, shared_spaces, without_checkers
from lit_rl.envs.gym.adapter import raw_mask
from lit_rl.envs.gym.hosts import constructing
from lit_rl.errors import ConfigError, EnvError
from lit_rl.evaluation.episodes import DEFAULT_STEP_CAP
from lit_rl.spaces.values import to_reward
from lit_rl.types.protocols import PolicyState

MoveWatcher = Callable[["Table", list[Any]], None]
"""Is shown a table and the move that is about to be made there."""


class Seating(NamedTuple):
    """One game that is to be played."""

    players: Sequence[Opponent]  # by seat
    seed: int  # settles all chance, and the opening
    opening_moves: int = 0  # random ones, before the players take over


class Table:
    """One game in progress.

    Attributes:
        totals: `[seats]`, what each has earned so far.
    """

    def __init__(self, env: Any, make_env: EnvFactory) -> None:
        self.env = env
        self.spaces = shared_spaces(env, make_env.keys)
        self.names = list(env.possible_agents)

    def begin(self, seating: Seating) -> None:
        self.env.reset(seed=seating.seed)
        self.players = seating.players
        self.totals = np.zeros(len(self.names))
        self.moves_made = 0
        self._paid = np.zeros(len(self.names))
        self._memories: list[PolicyState] = [{} for _ in self.names]
        self._opening_moves = seating.opening_moves
        self._opening_rng = np.random.default_rng([seating.seed, 2])
        self._rng = np.random.default_rng([seating.seed, 1])

    @property
    def is_over(self) -> bool:
        return all(is_done(self.env, name) for name in self.names)

    @property
    def mover(self) -> int:
        return self.names.index(self.env.agent_selection)

    @property
    def is_opening(self) -> bool:
        return self.moves_made < self._opening_moves

    def turn_of(self, seat: int) -> Turn:
        """What a seat is shown now, with all that it has earned since it was last shown anything."""
        name = self.names[seat]
        obs = self.env.observe(name)
        mask = raw_mask(self.spaces.observations, obs, self.env.infos.get(name, {}))
        flat_mask = None if mask is None else self.spaces.actions.flatten_mask(mask)
        reward = float(self.totals[seat] - self._paid[seat])
        self._paid[seat] = self.totals[seat]
        rng = self._opening_rng if self.is_opening else self._rng
        return Turn(obs, flat_mask, reward, self._memories[seat], rng, self.spaces, self.env)

    def play(self, action: list[Any]) -> None:
        env = self.env
        env.step(self.spaces.actions.one_to_env(action))
        self.totals += [to_reward(env.rewards.get(name, 0.0)) for name in self.names]
        self.moves_made += 1
        if self.moves_made > DEFAULT_STEP_CAP:
            raise EnvError(f"A game passed {DEFAULT_STEP_CAP:,} moves. Give it a limit, after which it is drawn.")
        while not self.is_over and is_done(env, env.agent_selection):
            retire(env, env.agent_selection)


@contextlib.contextmanager
def open_tables(make_env: EnvFactory, count: int, render_mode: str | None = None) -> Iterator[list[Table]]:
    """So many tables for a turn-based game."""
    with contextlib.ExitStack() as opened:
        tables = []
        for _ in range(count):
            with constructing(make_env.name):
                env = opened.enter_context(contextlib.closing(make_env(render_mode)))
            if not isinstance(env, pettingzoo.AECEnv) or len(env.possible_agents) < 2:
                raise ConfigError(f"This needs a turn-based game of two or more seats, and {make_env.name} is none.")
            tables.append(Table(without_checkers(env), make_env))
        yield tables


def play_games(tables: Sequence[Table], seatings: Sequence[Seating], watch: MoveWatcher | None = None) -> np.ndarray:
    """The returns `[games, seats]`. A player is asked for its moves at all tables at once."""
    returns = []
    for start in range(0, len(seatings), len(tables)):
        in_round = list(zip(tables, seatings[start:], strict=False))
        for table, seating in in_round:
            table.begin(seating)
        running = [table for table, _ in in_round if not table.is_over]
        while running:
            _move_once(running, watch)
            running = [table for table in running if not table.is_over]
        returns += [table.totals for table, _ in in_round]
    return np.array(returns)


def has_chance(table: Table, games: int = 8) -> bool:
    """Whether the same random moves lead to other observations or returns under another seed."""

    def course(seed: int, moves_seed: int) -> list[object]:
        table.begin(Seating([], seed))
        rng = np.random.default_rng(moves_seed)
        seen: list[object] = []
        while not table.is_over:
            turn = table.turn_of(table.mover)
            leaves, _ = table.spaces.observations.to_batch(turn.obs)
            seen.append([table.mover, *(leaf.tobytes() for leaf in leaves.values())])
            table.play(Opponent().move(turn._replace(rng=rng)))
        return [*seen, table.totals.tolist()]

    return any(course(2 * game, game) != course(2 * game + 1, game) for game in range(games))


def _move_once(tables: Sequence[Table], watch: MoveWatcher | None) -> None:
    at_random = Opponent()
    to_move: dict[Opponent, list[tuple[Table, Turn]]] = {}
    waiting: dict[Opponent, list[Turn]] = {}
    for table in tables:
        mover = table.mover
        player = at_random if table.is_opening else table.players[mover]
        to_move.setdefault(player, []).append((table, table.turn_of(mover)))
        for seat, other in enumerate(table.players):
            if seat != mover and other.sees_every_move and table.names[seat] in table.env.agents:
                waiting.setdefault(other, []).append(table.turn_of(seat))

    for player, turns in waiting.items():
        player.wait(turns)
    for player, pairs in to_move.items():
        actions = player.moves([turn for _, turn in pairs])
        for (table, turn), action in zip(pairs, actions, strict=True):
            player.checked(action, turn)
            if watch is not None:
                watch(table, action)
            table.play(action)
