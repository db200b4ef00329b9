"""What `evaluate` and `play` share: an agent and its environment from a run."""

import argparse
import sys
from typing import Any

from lit_rl.errors import ConfigError, check_count

STEP_CAP_HELP = "cut an episode after this many steps (default: 30,000)"


def make_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"lit-rl {command}", description=description)
    parser.add_argument("run", metavar="RUN_OR_CKPT", help="a checkpoint, or a run directory for its last.ckpt")
    parser.add_argument("--seed", type=count, default=0, help="picks the episodes (default: 0)")
    parser.add_argument("--max_episode_steps", type=count, help=STEP_CAP_HELP)
    parser.add_argument("--env", help="an environment id to use in place of the run's own")
    return parser


def count(text: str) -> int:
    return check_count("It", float(text), minimum=0)


def open_run(options: argparse.Namespace, episodes: int) -> tuple[Any, Any, list[int], int]:
    """The agent, its environment's factory, the episodes' seeds, and the step cap."""
    import torch

    from lit_rl.agents.loading import agent_from
    from lit_rl.data.replay import saved_env
    from lit_rl.distributed import Stream, derive_seed
    from lit_rl.envs.episodes import DEFAULT_STEP_CAP
    from lit_rl.envs.factory import EnvFactory
    from lit_rl.runs.checkpoints import read_checkpoint

    cap = DEFAULT_STEP_CAP if options.max_episode_steps is None else options.max_episode_steps
    checkpoint = read_checkpoint(options.run)
    recipe = {**(saved_env(checkpoint) or {}), **({"env": options.env} if options.env else {})}
    if not recipe:
        raise ConfigError("This run's environment came from Python code, which a checkpoint cannot hold. Pass --env.")
    agent = agent_from(checkpoint)
    if not agent.inputs.has_images:
        torch.set_num_threads(1)
    seeds = [derive_seed(options.seed, Stream.TEST, episode) for episode in range(check_count("episodes", episodes))]
    return agent, EnvFactory(**recipe), seeds, check_count("max_episode_steps", cap)


def check_fit(agent: Any, envs: Any) -> None:
    envs.reset([0], [0])
    if not agent.spaces.matches(envs.spaces):
        raise ConfigError(f"The agent is for {agent.spaces}, but {envs.name} has {envs.spaces}.")


def note_cap(capped: int, cap: int) -> None:
    if capped:
        print(
            f"{capped} episode(s) were cut at the cap of {cap:,} steps (--max_episode_steps).",
            file=sys.stderr,
        )
