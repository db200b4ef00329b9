"""`lit-rl arena`."""

import argparse
import dataclasses
import sys
from typing import TYPE_CHECKING

from lit_rl.cli.compare import add_format
from lit_rl.cli.saved_policy import add_simulations, count, read_flag
from lit_rl.cli.trust_flags import add_trust_flags
from lit_rl.errors import ConfigError, check_count

if TYPE_CHECKING:
    from lit_rl.envs.factory import EnvFactory
    from lit_rl.envs.games.opponents import Opponent
    from lit_rl.training.agent import Agent


def run(argv: list[str]) -> None:
    options = _make_parser().parse_args(argv)
    deals = check_count("--deals", options.deals)
    names: list[str] = options.players
    repeated = [name for name in names if names.count(name) > 1]
    if repeated:
        raise ConfigError(f"{repeated[0]} is listed twice.")

    import torch

    from lit_rl.analysis.ratings import Match, contest_as_text, cross_play_as_text
    from lit_rl.envs.games.saved_opponents import names_a_run
    from lit_rl.evaluation.arena import play_tournament
    from lit_rl.runs.trust import opening_runs
    from lit_rl.training.loading import load

    torch.set_num_threads(1)
    with opening_runs(trusted=options.trusted):
        agents = {name: load(name) for name in names if names_a_run(name)}
        make_env = _game(agents, options)
        players = _players(names, agents, options.simulations)
    if len(players) < 2 and not make_env.is_team_game:
        raise ConfigError("An arena needs two players or more. Add `random`, `mcts-100` or another run.")

    tournament = play_tournament(make_env, players, deals, options.seed, options.opening_moves)
    matches = [Match(names[first], names[second], *returns) for first, second, *returns in tournament.pairings]
    played = f"Played {deals} deals of {make_env.name}, each in {matches[0].returns.shape[1]} seatings"
    if tournament.opening_moves:
        played += f", after {tournament.opening_moves} random moves"
    notes = [f"{played}.", "Brackets hold 95% intervals over deals."]
    if not tournament.is_cooperative:
        notes.append(f"A draw scores half a win. Ratings are relative to {names[-1]}.")
    as_text = cross_play_as_text if tournament.is_cooperative else contest_as_text
    print(as_text(names, matches, notes, options.format))
    if options.format in ("csv", "json"):
        print(*notes, sep="\n", file=sys.stderr)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lit-rl arena", description="Play every pair of players on equal deals.")
    parser.add_argument(
        "players", nargs="+", metavar="PLAYER", help="a run or checkpoint, random, mcts-100, or module:function"
    )
    parser.add_argument("--deals", type=count, default=100, help="each is played with the seats swapped (default: 100)")
    parser.add_argument("--opening_moves", type=count, help="random ones (default: 2 in a game without chance, else 0)")
    parser.add_argument("--seed", type=count, default=0, help="picks the deals (default: 0)")
    parser.add_argument("--env", help="the game (default: that of the runs)")
    parser.add_argument("--env_kwargs", help="such as '{rows: 6}'; they add to the runs', or with --env replace them")
    add_simulations(parser)
    add_format(parser)
    add_trust_flags(parser)
    return parser


def _game(agents: "dict[str, Agent]", options: argparse.Namespace) -> "EnvFactory":
    """The game that the flags name, or else the one that all runs were evaluated on."""
    from lit_rl.envs.factory import varied
    from lit_rl.evaluation.description import describe, differences
    from lit_rl.evaluation.task import unsaved_options

    stored = {name: agent.make_env for name, agent in agents.items() if agent.make_env is not None}
    if options.env is None:
        descriptions = {}
        for name, of_run in stored.items():
            described = describe(of_run.plain, None)
            descriptions[name] = {key: value for key, value in described.items() if key.startswith("env")}
            first = next(iter(descriptions))
            changes = differences(descriptions[first], descriptions[name])
            if changes:
                raise ConfigError(
                    f"{first} and {name} played different games: {'; '.join(changes)}. If both suit one game, name it "
                    "with --env and --env_kwargs."
                )
    kwargs = read_flag(options.env_kwargs, "--env_kwargs", dict, "a mapping, such as '{rows: 6}'")
    make_env = varied(next(iter(stored.values()), None), options.env, kwargs, None)
    if make_env is None or unsaved_options(make_env, None):
        raise ConfigError("No run names a game that can be made from its id. Pass --env.")
    return dataclasses.replace(make_env, turn_based=True)


def _players(names: list[str], agents: "dict[str, Agent]", simulations: int | None) -> "list[Opponent]":
    from lit_rl.envs.games.opponents import make_opponent, player_of
    from lit_rl.envs.games.saved_opponents import LIVE, SELF_PLAY
    from lit_rl.policies.search.players import NO_SEARCH, GameActor

    if simulations is not None and not any(isinstance(agent.acting, GameActor) for agent in agents.values()):
        raise ConfigError(NO_SEARCH)
    players = []
    for name in names:
        if name in (SELF_PLAY, LIVE):
            raise ConfigError(f"`{name}` is no player. Name a run or a checkpoint.")
        if name not in agents:
            players.append(make_opponent(name))
            continue
        actor = agents[name].acting
        if simulations is not None and isinstance(actor, GameActor):
            actor = actor.with_simulations(simulations)
        players.append(player_of(actor, name))
    return players
