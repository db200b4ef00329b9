"""What the commands that play episodes share: an agent and its environment from a run."""

import argparse
import contextlib
import sys
from typing import Any

from lit_rl.core.errors import ConfigError, check_count

MAX_ENVS = 20


def make_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"lit-rl {command}", description=description)
    parser.add_argument("run", metavar="RUN_OR_CKPT", help="a checkpoint, or a run directory for its last.ckpt")
    parser.add_argument("--seed", type=count, default=0, help="picks the episodes (default: 0)")
    parser.add_argument(
        "--max_episode_steps", type=count, help="cut an episode after this many steps (default: 30,000)"
    )
    parser.add_argument("--env", help="an environment id to use in place of the run's own")
    parser.add_argument("--sampled", action="store_true", help="draw actions as in training; they are greedy otherwise")
    parser.add_argument(
        "--opponent", help="in a game: random (the default), self, a run or checkpoint, or module:function"
    )
    parser.add_argument("--seat", type=count, help="in a game: the agent's seat, from 0 (default: each in turn)")
    return parser


def count(text: str) -> int:
    return check_count("It", float(text), minimum=0)


def open_run(options: argparse.Namespace, without_env: str = "--env") -> tuple[Any, Any]:
    """The trial of the run's agent, and its environment's factory."""
    import torch

    from lit_rl.agents.loading import agent_from
    from lit_rl.core.distributed import Stream
    from lit_rl.data.base import saved_env
    from lit_rl.envs.factory import EnvFactory
    from lit_rl.envs.games.opponents import SELF_PLAY
    from lit_rl.evaluation.episodes import DEFAULT_STEP_CAP, SeededEpisodes
    from lit_rl.runs.checkpoints import read_checkpoint

    cap = DEFAULT_STEP_CAP if options.max_episode_steps is None else options.max_episode_steps
    checkpoint = read_checkpoint(options.run)
    recipe = {**(saved_env(checkpoint) or {}), **({"env": options.env} if options.env else {})}
    if not recipe:
        raise ConfigError(f"This run had no environment, or one from code, which it cannot hold. Pass {without_env}.")
    agent = agent_from(checkpoint)
    if not agent.inputs.has_images:
        torch.set_num_threads(1)
    options.opponent = options.run if options.opponent == SELF_PLAY else options.opponent
    trial = SeededEpisodes(
        agent, options.seed, Stream.TEST, check_count("max_episode_steps", cap), options.sampled, options.seat
    )
    return trial, EnvFactory(**recipe)


def open_envs(trial: Any, make_env: Any, options: argparse.Namespace, episodes: int = 1) -> contextlib.closing[Any]:
    """Environments that the agent is checked to fit."""
    with contextlib.ExitStack() as on_failure:
        envs = make_env.open(min(check_count("episodes", episodes), MAX_ENVS), opponent=options.opponent)
        on_failure.callback(envs.close)
        envs.reset([0], [0])
        if not trial.policy.spaces.suits(envs.spaces):
            raise ConfigError(f"The agent is for {trial.policy.spaces}, but {envs.name} has {envs.spaces}.")
        if (options.seat or 0) >= envs.seats:
            raise ConfigError(f"--seat must be below {envs.seats} in {envs.name}.")
        on_failure.pop_all()
    return contextlib.closing(envs)


def note_cap(capped: int, cap: int) -> None:
    if capped:
        print(f"{capped} episode(s) were cut at the cap of {cap:,} steps (--max_episode_steps).", file=sys.stderr)
