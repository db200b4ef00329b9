"""What agents that look ahead need of a game beyond its protocol, checked in a few random games."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from lit_rl.envs.games.game_checks import GAMES, MOST_MOVES, Checker
from lit_rl.errors import EnvError
from lit_rl.types.games import Game, State, Symmetry, drawn_outcome, first_sides_results, next_signs

MOST_OUTCOMES = 500  # of chance in a row, among which a symmetric twin is looked for


def check_for_search(game: Game[State], *, afterstates: bool) -> None:
    """Check `max_return` and the symmetries, and with `afterstates` what is observed right after a move."""
    rng = np.random.default_rng(0)
    states = [state for _ in range(GAMES) for state in _random_game(game, rng)]
    first_sides_results(game, states)
    if afterstates:
        _check_afterstates(
            game, [state for state, mover in zip(states, game.movers(states), strict=True) if mover >= 0]
        )
    check_symmetries(game)


def check_symmetries(game: Game[State]) -> None:
    """Each symmetry must turn a random game into another legal one."""
    name = type(game).__name__
    symmetries = list(game.symmetries or ())
    sizes = (math.prod(game.observation_shape), game.moves)
    for view in symmetries if game.mirror is None else [*symmetries, game.mirror]:
        is_pair = isinstance(view, tuple | list) and len(view) == 2
        if not is_pair or not all(map(_is_permutation, view, sizes)):
            raise EnvError(
                f"A symmetry or the mirror of {name} is no lit_rl.Symmetry of two permutations, of {sizes[0]} entries "
                f"and of {sizes[1]} moves."
            )
    rng = np.random.default_rng(0)
    for number, symmetry in enumerate(symmetries):
        if not all(_holds_in_one_game(game, Symmetry(*symmetry), rng) for _ in range(GAMES)):
            raise EnvError(
                f"symmetries[{number}] of {name} is none: it must turn each game into another legal one, from the "
                "start on, with the same returns."
            )


def _random_game(game: Game[State], rng: np.random.Generator) -> Iterator[State]:
    """Each state in which a seat moves, and the last."""
    state = _after_chance(game, game.new_state(), rng)
    for _ in range(MOST_MOVES):
        yield state
        if game.movers([state])[0] == Game.OVER:
            return
        state = _after_chance(game, game.children([state], [_random_move(game, state, rng)])[0], rng)


def _check_afterstates(game: Game[State], states: Sequence[State]) -> None:
    """Positions that look alike to the network must agree in who moves after each outcome of chance."""
    checker = Checker(game)
    seen: dict[tuple[int, bytes], list[float]] = {}
    for state in states:
        seat = int(game.movers([state])[0])
        moves = list(game.legal_moves([state])[0])
        children = game.children([state] * len(moves), moves)
        obs = checker.observations(children, seat)
        movers = game.movers(children)
        own_obs, own_movers = checker.call(game.afterstates, [state], [moves], [seat])
        if not (np.array_equal(np.asarray(own_obs, np.float32), obs) and np.array_equal(own_movers, movers)):
            raise checker.fault("afterstates", "other values than `children` leads to", "Mend it, or remove it")

        for child, row, mover in zip(children[:GAMES], obs, movers, strict=False):
            if mover != Game.CHANCE:
                continue
            followers = np.asarray(game.movers(_outcomes(game, child)))
            signs = next_signs(game, np.full(len(followers), seat), followers).tolist()
            if seen.setdefault((seat, row.tobytes()), signs) != signs:
                found = "the same row before throws of both sides"
                raise checker.fault("observations", found, "Show whose throw it is, or use AlphaZero")


def _holds_in_one_game(game: Game[State], symmetry: Symmetry, rng: np.random.Generator) -> bool:
    number_in_view = np.argsort(symmetry.moves)
    state = game.new_state()
    twin = game.new_state()
    for _ in range(MOST_MOVES):
        state = _after_chance(game, state, rng)
        candidates = _all_after_chance(game, twin)
        if candidates is None:
            return True
        twins = [candidate for candidate in candidates if _are_twins(game, symmetry, state, candidate)]
        if not twins or game.movers([state])[0] == Game.OVER:
            return bool(twins)
        move = _random_move(game, state, rng)
        state, twin = game.children([state, twins[0]], [move, int(number_in_view[move])])
    return True


def _are_twins(game: Game[State], symmetry: Symmetry, state: State, twin: State) -> bool:
    pair = [state, twin]
    mover, twins_mover = game.movers(pair)
    if mover != twins_mover or not np.array_equal(*np.asarray(game.returns(pair))):
        return False
    if mover == Game.OVER:
        return True
    obs, twins_obs = np.asarray(game.observations(pair, [mover, mover])).reshape(2, -1)
    moves, twins_moves = game.legal_moves(pair)
    has_same_moves = set(moves) == {symmetry.moves[move] for move in twins_moves}
    return has_same_moves and np.array_equal(obs[np.asarray(symmetry.observation)], twins_obs)


def _after_chance(game: Game[State], state: State, rng: np.random.Generator) -> State:
    while game.movers([state])[0] == Game.CHANCE:
        (state,) = game.children([state], [drawn_outcome(game.chances([state])[0], rng.random())])
    return state


def _all_after_chance(game: Game[State], state: State) -> list[State] | None:
    """Every state in which chance can leave this one. None if there are too many."""
    settled: list[State] = []
    waiting = [state]
    for _ in range(MOST_OUTCOMES):
        state = waiting.pop()
        if game.movers([state])[0] == Game.CHANCE:
            waiting += _outcomes(game, state)
        else:
            settled.append(state)
        if not waiting:
            return settled
    return None


def _outcomes(game: Game[State], state: State) -> Sequence[State]:
    outcomes = [outcome for outcome, chance in game.chances([state])[0].items() if chance]
    return game.children([state] * len(outcomes), outcomes)


def _random_move(game: Game[State], state: State, rng: np.random.Generator) -> int:
    return int(rng.choice(game.legal_moves([state])[0]))


def _is_permutation(indices: Sequence[int] | np.ndarray, size: int) -> bool:
    array = np.asarray(indices)
    return array.dtype.kind in "iu" and array.shape == (size,) and np.array_equal(np.sort(array), np.arange(size))
