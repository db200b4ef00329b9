"""What the commands that play episodes share: an agent and its environment from a run."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from lit_rl.cli.trust_flags import add_trust_flags
from lit_rl.errors import COUNT_FIX, GROUPED_FORM, ConfigError, check_count

if TYPE_CHECKING:
    from lit_rl.evaluation.standalone import Evaluator


T = TypeVar("T")


def make_parser(command: str, description: str, *, several: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"lit-rl {command}", description=description)
    parser.add_argument(
        "runs",
        nargs="+" if several else 1,
        metavar="RUN_OR_CKPT",
        help="a checkpoint, or a run directory for its last.ckpt",
    )
    parser.add_argument("--seed", type=count, default=0, help="picks the episodes (default: 0)")
    task = parser.add_argument_group("what is played", "By default, what the run was evaluated on.")
    task.add_argument("--env", help="an environment id, which gets the run's wrappers")
    task.add_argument("--env_kwargs", help="such as '{g: 3.0}'; they add to the run's, or with --env replace them")
    task.add_argument("--wrappers", help="in place of the run's, such as '[ClipAction]' or '[]'")
    task.add_argument(
        "--opponent",
        help="in a game: random, self, mcts-100, a run or checkpoint, or module:function, and in `play` human; "
        "in a team: who moves a group, as in '{prey: random}'",
    )
    actions = task.add_mutually_exclusive_group()
    actions.add_argument("--sampled", action="store_const", const=True, help="draw actions as in training")
    actions.add_argument("--greedy", dest="sampled", action="store_const", const=False, help="take the best actions")
    task.add_argument("--max_episode_steps", type=count, help="cut an episode after this many steps")
    parser.add_argument("--seat", type=count, help="in a game: the agent's seat, from 0 (default: each in turn)")
    add_simulations(parser)
    parser.add_argument("--muted", action="store_true", help="in a team that talks: no player hears another")
    add_trust_flags(parser)
    return parser


def add_simulations(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--simulations", type=count, help="of an agent that looks ahead, with 0 for no search (default: as in training)"
    )


def count(text: str) -> int:
    """The type of a flag that takes a whole number, such as `100` or `1e3`."""
    if GROUPED_FORM.match(text):
        raise argparse.ArgumentTypeError(COUNT_FIX)
    return check_count("It", float(text), minimum=0)


def open_run(path: str | Path, options: argparse.Namespace, without_env: str = "--env") -> "Evaluator":
    """The run's agent, and the task that it was evaluated on with the changes that the options ask for.

    `without_env` is the flag to name where that task cannot be made. An option that is absent changes nothing.
    """
    import torch

    from lit_rl.backend.devices import seeded_generators
    from lit_rl.evaluation.standalone import Changes, Evaluator
    from lit_rl.evaluation.task import unsaved_options
    from lit_rl.runs.trust import opening_runs
    from lit_rl.training.loading import load

    given = vars(options)
    changes = Changes(
        env=given.get("env"),
        env_kwargs=read_flag(given.get("env_kwargs"), "--env_kwargs", dict, "a mapping, such as '{g: 3.0}'"),
        wrappers=read_flag(given.get("wrappers"), "--wrappers", list, "a list, such as '[ClipAction]'"),
        opponent=given.get("opponent"),
        sampled=given.get("sampled"),
        max_episode_steps=given.get("max_episode_steps"),
        simulations=given.get("simulations"),
        muted=given.get("muted", False),
    )
    if str(changes.opponent).startswith("{"):
        by_group = read_flag(given["opponent"], "--opponent", dict, "a mapping, such as '{prey: random}'")
        changes = changes._replace(opponent=by_group)
    with opening_runs(trusted=options.trusted):
        with seeded_generators(0, torch.device("cpu")):  # an agent may draw what its checkpoint does not hold
            agent = load(path)
        task = agent.scored_on
        if "env" not in given and (task is None or unsaved_options(task.make_env, task.opponents)):
            raise ConfigError(
                f"This run has no environment, or code that a checkpoint cannot hold. Pass {without_env}."
            )
        evaluator = Evaluator.of(agent, changes, options.seed, given.get("seat"), as_flags=True)
    if not agent.has_images:
        torch.set_num_threads(1)
    return evaluator


def read_flag(text: str | None, flag: str, kind: type[T], wanted: str) -> T | None:
    from lit_rl.cli.config_files import read_value

    if text is None:
        return None
    value = read_value(text, flag)
    if value is not None and not isinstance(value, kind):
        raise ConfigError(f"{flag} must be {wanted}; got {text}.")
    return value


def played_sentence(task: dict[str, object], cut: int) -> str:
    """Say what was played, from `Evaluator.describe`, and how many episodes were cut."""
    from lit_rl.evaluation.description import in_words

    if not cut:
        return f"Played {in_words(task)}; no episode was cut."
    cap = f"{task['max_episode_steps']:,} steps (--max_episode_steps)"
    return f"Played {in_words(task)}; {cut} episode(s) were cut at the cap of {cap}."
