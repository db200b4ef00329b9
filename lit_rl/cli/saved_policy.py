"""What the commands that play episodes share: an agent and its environment from a run."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from lit_rl.core.errors import COUNT_FIX, GROUPED_FORM, ConfigError, check_count

if TYPE_CHECKING:
    from lit_rl.evaluation.standalone import Arena


UNTRUSTED = "--untrusted"
UNTRUSTED_HELP = "refuse a run that names any class or module but lit_rl's own, and list them"


def add_untrusted(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(UNTRUSTED, action="store_true", help=UNTRUSTED_HELP)


def make_parser(command: str, description: str, *, several: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"lit-rl {command}", description=description)
    parser.add_argument(
        "runs",
        nargs="+" if several else 1,
        metavar="RUN_OR_CKPT",
        help="a checkpoint, or a run directory for its last.ckpt",
    )
    parser.add_argument("--seed", type=count, default=0, help="picks the episodes (default: 0)")
    parser.add_argument(
        "--max_episode_steps", type=count, help="cut an episode after this many steps (default: 30,000)"
    )
    parser.add_argument("--env", help="an environment id to use in place of the run's own")
    parser.add_argument("--env_kwargs", help="such as '{g: 3.0}'; they add to the run's, or with --env replace them")
    parser.add_argument("--sampled", action="store_true", help="draw actions as in training; they are greedy otherwise")
    parser.add_argument(
        "--opponent",
        help="in a game: random (the default), self, mcts-100, a run or checkpoint, or module:function; "
        "in a team: who moves a group, as in '{prey: random}'",
    )
    parser.add_argument("--seat", type=count, help="in a game: the agent's seat, from 0 (default: each in turn)")
    add_untrusted(parser)
    return parser


def count(text: str) -> int:
    if GROUPED_FORM.match(text):
        raise argparse.ArgumentTypeError(COUNT_FIX)
    return check_count("It", float(text), minimum=0)


def open_run(path: str | Path, options: argparse.Namespace, without_env: str = "--env") -> "Arena":
    """The run's agent, in the environment that the options ask for."""
    import torch

    from lit_rl.agents.loading import load
    from lit_rl.cli.config_files import read_value
    from lit_rl.core.distributed import Stream
    from lit_rl.envs.games.opponents import SELF_PLAY
    from lit_rl.evaluation.episodes import DEFAULT_STEP_CAP, SeededEpisodes
    from lit_rl.evaluation.standalone import Arena, env_for

    kwargs = None if options.env_kwargs is None else read_value(options.env_kwargs, "--env_kwargs")
    if not isinstance(kwargs, dict | None):
        raise ConfigError(f"--env_kwargs must be a mapping, such as '{{g: 3.0}}'; got {options.env_kwargs}.")
    cap = DEFAULT_STEP_CAP if options.max_episode_steps is None else options.max_episode_steps
    agent = load(path, trusted=not options.untrusted)
    opponent = path if options.opponent == SELF_PLAY else options.opponent
    if str(opponent).startswith("{"):
        opponent = read_value(str(opponent), "--opponent")
    for rival in opponent.values() if isinstance(opponent, dict) else [opponent]:
        if options.untrusted and rival is not None and Path(str(rival)).expanduser().exists():
            load(str(rival), trusted=False)
    make_env = env_for(agent, options.env, kwargs, None, advice=f"Pass {without_env}.")
    if not agent.has_images:
        torch.set_num_threads(1)
    cap = check_count("max_episode_steps", cap)
    numbered = SeededEpisodes(agent.acting, options.seed, Stream.TEST, cap, options.sampled, options.seat)
    return Arena(numbered, make_env, opponent)


def note_cap(capped: int, cap: int) -> None:
    if capped:
        print(f"{capped} episode(s) were cut at the cap of {cap:,} steps (--max_episode_steps).", file=sys.stderr)
