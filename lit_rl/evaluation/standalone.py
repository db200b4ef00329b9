"""Episodes of an agent or a stored run, with no Trainer."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, cast

from lit_rl.backend.distributed import Stream, derive_seed
from lit_rl.envs.base import Envs
from lit_rl.envs.factory import EnvFactory, SingleEnv, varied
from lit_rl.envs.games.opponents import OpponentSource, opponent_names
from lit_rl.envs.games.saved_opponents import RANDOM, SELF_PLAY, SavedAgent, agent_in, map_opponents, names_a_run
from lit_rl.envs.simulators.simulator import is_vector_env
from lit_rl.errors import ConfigError, LitRLError, check_count
from lit_rl.evaluation.description import Description
from lit_rl.evaluation.episodes import SeededEpisodes, drawing_from
from lit_rl.evaluation.scores import Scores, prefixed
from lit_rl.evaluation.task import Task, unsaved_options
from lit_rl.runs.checkpoints import read_checkpoint
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.runs.options.recipes import Recipe
from lit_rl.runs.trust import opening_runs
from lit_rl.types.protocols import Policy

MAX_ENVS = 20


class Trained(Protocol):
    """What scoring uses of an agent."""

    scored_on: Task | None

    @property
    def acting(self) -> Policy: ...


class Changes(NamedTuple):
    """What is to differ from a run's own evaluation. None leaves an option as the run had it."""

    env: str | Callable[..., SingleEnv] | SingleEnv | None = None
    env_kwargs: Mapping[str, object] | None = None
    wrappers: Sequence[Recipe] | None = None
    opponent: OpponentSource | None = None
    sampled: bool | None = None
    max_episode_steps: int | None = None


@dataclasses.dataclass(frozen=True)
class Evaluator:
    """A policy, and the task that it plays."""

    episodes: SeededEpisodes
    task: Task

    @classmethod
    def of(
        cls, agent: Trained, changes: Changes, seed: int, seat: int | None, *, as_flags: bool = False
    ) -> "Evaluator":
        """With `as_flags`, errors name options as the command line does."""
        task = _changed_task(agent, changes, "--" if as_flags else "")
        seed = check_count("seed", seed, minimum=0)
        seat = None if seat is None else check_count("seat", seat, minimum=0)
        return cls(SeededEpisodes(agent.acting, seed, Stream.TEST, task.max_episode_steps, task.sampled, seat), task)

    @contextlib.contextmanager
    def open(self, episodes: int = 1) -> Iterator[Envs]:
        """Enough environments for so many episodes against the first opponent, which the policy is checked to fit."""
        count = min(check_count("episodes", episodes), self.task.make_env.most_copies or MAX_ENVS)
        device = self.episodes.policy.device
        with contextlib.ExitStack() as opened:
            with self.seeded():
                envs = self.task.make_env.open(count, opponent=self.task.opponents[0], device=device)
                opened.callback(envs.close)
                self.episodes.check(envs)
            if envs.seats > 1 and not self.task.is_known and self.task.opponents == [None]:
                warnings.warn(
                    "The checkpoint does not say whom it was evaluated against, so it plays random.", stacklevel=1
                )
            yield envs

    def seeded(self) -> contextlib.AbstractContextManager[None]:
        """For making environments, which may draw from the global generators."""
        return drawing_from(derive_seed(self.episodes.seed, Stream.TEST), self.episodes.policy.device)

    def describe(self, envs: Envs) -> Description:
        """What is played in these environments, with the names of opponents and the defaults that matter."""
        description = self.task.describe()
        if not isinstance(self.task.make_env.env, str) and envs.title:
            description["env"] = f"{envs.title} from {description['env']}"
        if envs.seats > 1:
            description.setdefault("opponent", RANDOM)
        for key, opponent in self.task.first_opponents().items():
            if isinstance(opponent, SavedAgent):
                description[key] = f"{opponent.name} ({description[key]})"
        if self.episodes.seat is not None:
            description["seat"] = self.episodes.seat
        return {**description, "sampled": self.task.sampled, "max_episode_steps": self.task.max_episode_steps}

    def scores_by_opponent(self, episodes: int) -> list[Scores]:
        all_scores = []
        for opponent in self.task.opponents:
            evaluator = dataclasses.replace(self, task=dataclasses.replace(self.task, opponents=[opponent]))
            with evaluator.open(episodes) as envs:
                played = self.episodes.play(range(episodes), envs)
                scores = Scores.of(played.episodes)
                all_scores.append(
                    dataclasses.replace(scores, episodes_cut=played.capped, task=evaluator.describe(envs))
                )
        return all_scores

    def joined(self, all_scores: Sequence[Scores]) -> Scores:
        """The first opponent's scores. With several, those of each are among the extras, as they are in training."""
        first = all_scores[0]
        if len(all_scores) == 1:
            return first
        extras = dict(first.extras)
        for name, scores in zip(opponent_names(self.task.opponents), all_scores, strict=True):
            extras.update(prefixed(name, {**scores.metrics(), "episodes_cut": scores.episodes_cut}))
        return dataclasses.replace(first, extras=extras)


def evaluate(
    agent_or_path: Trained | str | os.PathLike[str],
    env: str | Callable[..., SingleEnv] | SingleEnv | None = None,
    episodes: int = 100,
    seed: int = 0,
    *,
    env_kwargs: dict[str, object] | None = None,
    wrappers: Sequence[Recipe] | None = None,
    sampled: bool | None = None,
    max_episode_steps: int | None = None,
    opponent: OpponentSource | None = None,
    seat: int | None = None,
    trusted: bool | None = None,
) -> Scores:
    """Score a policy on episodes that neither training nor its evaluations saw. No random generator is moved.

    It plays what the run was evaluated on, but for the options that are given here. The result names what was played.

    Args:
        agent_or_path: An agent, a checkpoint, or a run directory, which means its `last.ckpt`.
        env: An id or a function gets the run's wrappers; an environment is used as it is.
        episodes: How many to play, against each opponent.
        seed: Picks the episodes, and any noise that the policy draws.
        env_kwargs: These add to the run's, or replace them if another `env` is given too.
        wrappers: In place of the run's.
        sampled: True draws actions as in training, and False takes the greedy ones.
        max_episode_steps: Cut an episode after this many steps, with a warning.
        opponent: In a game: `random`, `self`, `mcts-100`, an agent, a run or checkpoint, or a function.
        seat: In a game: the agent's seat, from 0. By default each in turn.
        trusted: As in `lit_rl.load`, for the run and for an opponent's.
    """
    count = check_count("episodes", episodes)
    changes = Changes(env, env_kwargs, wrappers, opponent, sampled, max_episode_steps)
    with keeping_global_generators(), opening_runs(trusted=trusted):
        if isinstance(agent_or_path, str | os.PathLike):
            agent = cast(Trained, agent_in(read_checkpoint(agent_or_path)))
        else:
            agent = agent_or_path
        evaluator = Evaluator.of(agent, changes, seed, seat)
        all_scores = evaluator.scores_by_opponent(count)
        result = evaluator.joined(all_scores)
    if cut := sum(scores.episodes_cut for scores in all_scores):
        cap = evaluator.task.max_episode_steps
        warnings.warn(f"{cut} episode(s) were cut at the cap of {cap:,} steps (max_episode_steps).", stacklevel=2)
    return result


def _changed_task(agent: Trained, changes: Changes, dashes: str) -> Task:
    own = agent.scored_on
    make_env = _changed_env(None if own is None else own.make_env, changes)
    if make_env is None:
        raise ConfigError(f"This run has no environment. Pass {dashes}env.")
    task = Task(make_env, [None]) if own is None else dataclasses.replace(own, make_env=make_env)
    if changes.opponent is not None:
        opponent = agent if changes.opponent == SELF_PLAY else map_opponents(_read_if_run, changes.opponent)
        task = dataclasses.replace(task, opponents=[opponent])
    if isinstance(changes.opponent, Mapping):
        others = {group: one for group, one in make_env.scripted.items() if group not in changes.opponent}
        task = dataclasses.replace(task, make_env=make_env.with_scripted(others))
    if changes.sampled is not None:
        task = dataclasses.replace(task, sampled=changes.sampled)
    if changes.max_episode_steps is not None:
        task = dataclasses.replace(task, max_episode_steps=check_count("max_episode_steps", changes.max_episode_steps))
    if missing := unsaved_options(task.make_env, task.opponents):
        again = "; ".join(f"{dashes}{option}" for option in missing)
        advice = " Code can be passed to lit_rl.evaluate, in Python." if dashes else ""
        raise ConfigError(f"This run had code that a checkpoint cannot hold. Pass {again}.{advice}")
    return task.with_opponents(lambda opponent: _read_without_copy(opponent, dashes))


def _changed_env(own: EnvFactory | None, changes: Changes) -> EnvFactory | None:
    env = changes.env
    is_made = isinstance(env, SingleEnv) or (env is not None and is_vector_env(env))
    if is_made and (changes.env_kwargs or changes.wrappers):
        raise ConfigError("An environment is used as it is. For env_kwargs or wrappers, pass an id or a function.")
    if env is not None and is_vector_env(env):
        stack = 1 if own is None else own.frame_stack
        return EnvFactory(cast(Callable[..., object], env), frame_stack=stack).reading_like(own)
    if isinstance(env, SingleEnv):
        return EnvFactory.lending(env, like=own)
    return varied(own, env, changes.env_kwargs, changes.wrappers)


def _read_if_run(opponent: object) -> object:
    return SavedAgent.read(cast(str, opponent)) if names_a_run(opponent) else opponent


def _read_without_copy(opponent: object, dashes: str) -> object:
    """A run of format 1 knows another only by its path."""
    if not names_a_run(opponent):
        return opponent
    try:
        saved = SavedAgent.read(cast(str, opponent))
    except LitRLError as error:
        raise type(error)(f"The run's opponent cannot be read: {error} Pass {dashes}opponent.") from error
    warnings.warn(f"The run holds no copy of its opponent, so it plays {opponent} as that is now.", stacklevel=1)
    return saved
