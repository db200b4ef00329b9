"""Episodes of an agent or a stored run, with no Trainer."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, cast

from lit_rl.core.contracts import Policy
from lit_rl.core.distributed import Stream
from lit_rl.core.errors import ConfigError, check_count
from lit_rl.core.recipes import Recipe
from lit_rl.envs.base import Envs
from lit_rl.envs.factory import EnvFactory, SingleEnv, varied
from lit_rl.envs.games.opponents import SELF_PLAY, OpponentSource
from lit_rl.envs.vector.simulator import is_vector_env
from lit_rl.evaluation.episodes import DEFAULT_STEP_CAP, SeededEpisodes
from lit_rl.evaluation.scores import Scores
from lit_rl.runs.checkpoints import load_agent
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.runs.trust import opening_runs

MAX_ENVS = 20


class Trained(Protocol):
    """What scoring uses of an agent."""

    @property
    def acting(self) -> Policy: ...

    @property
    def make_env(self) -> EnvFactory | None: ...


class Arena(NamedTuple):
    """A policy, and where it plays."""

    episodes: SeededEpisodes
    make_env: EnvFactory
    opponent: OpponentSource | None = None

    @contextlib.contextmanager
    def open(self, episodes: int = 1) -> Iterator[Envs]:
        """Enough environments for so many episodes, which the policy is checked to fit."""
        count = min(check_count("episodes", episodes), MAX_ENVS)
        device = self.episodes.policy.device
        with contextlib.closing(self.make_env.open(count, opponent=self.opponent, device=device)) as envs:
            self.episodes.check(envs)
            yield envs


def evaluate(
    agent_or_path: Trained | str | os.PathLike[str],
    env: str | Callable[..., SingleEnv] | SingleEnv | None = None,
    episodes: int = 100,
    seed: int = 0,
    *,
    env_kwargs: dict[str, object] | None = None,
    wrappers: Sequence[Recipe] | None = None,
    sampled: bool = False,
    max_episode_steps: int = DEFAULT_STEP_CAP,
    opponent: OpponentSource | None = None,
    seat: int | None = None,
    trusted: bool = True,
) -> Scores:
    """Score a policy on episodes that neither training nor its evaluations saw. No random generator is moved.

    Args:
        agent_or_path: An agent, a checkpoint, or a run directory, which means its `last.ckpt`.
        env: By default the run's. An id or a function gets the run's wrappers; an environment is used as it is.
        episodes: How many to play.
        seed: Picks the episodes.
        env_kwargs: These add to the run's, or replace them if `env` is given too.
        wrappers: In place of the run's.
        sampled: Draw actions as in training. By default they are greedy.
        max_episode_steps: Cut an episode after this many steps, with a warning.
        opponent: In a game: `random` (the default), `self`, an agent, a run or checkpoint, or a function.
        seat: In a game: the agent's seat, from 0. By default each in turn.
        trusted: As in `lit_rl.load`, for the run and for an opponent's.
    """
    count, cap = check_count("episodes", episodes), check_count("max_episode_steps", max_episode_steps)
    seat = None if seat is None else check_count("seat", seat, minimum=0)
    with keeping_global_generators(), opening_runs(trusted=trusted):
        agent = stored_agent(agent_or_path) if isinstance(agent_or_path, str | os.PathLike) else agent_or_path
        if env is not None and is_vector_env(env):
            stack = agent.make_env.frame_stack if agent.make_env else 1
            make_env = EnvFactory(cast(Callable[..., object], env), frame_stack=stack).reading_like(agent.make_env)
        elif isinstance(env, SingleEnv):
            make_env, count = EnvFactory.lending(env, like=agent.make_env), 1
        else:
            make_env = env_for(agent, env, env_kwargs, wrappers, advice="Pass env.")
        numbered = SeededEpisodes(agent.acting, check_count("seed", seed, minimum=0), Stream.TEST, cap, sampled, seat)
        with Arena(numbered, make_env, agent if opponent == SELF_PLAY else opponent).open(count) as envs:
            played, capped = numbered.play(range(int(episodes)), envs)
    if capped:
        warnings.warn(f"{capped} episode(s) were cut at the cap of {cap:,} steps (max_episode_steps).", stacklevel=2)
    return Scores.of(played)


def stored_agent(path: str | os.PathLike[str]) -> Trained:
    return load_agent(path)  # type: ignore[return-value]


def env_for(
    agent: Trained,
    env: str | Callable[..., SingleEnv] | None,
    env_kwargs: dict[str, object] | None,
    wrappers: Sequence[Recipe] | None,
    advice: str,
) -> EnvFactory:
    if (make_env := varied(agent.make_env, env, env_kwargs, wrappers)) is None:
        raise ConfigError(f"This run had no environment, or one from code, which it cannot hold. {advice}")
    return make_env
