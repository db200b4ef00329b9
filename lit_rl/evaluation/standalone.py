"""Episodes of an agent or a stored run, with no Trainer."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from lit_rl.backend.distributed import Stream, derive_seed
from lit_rl.envs.base import Envs
from lit_rl.envs.factory import EnvFactory, SingleEnv, varied
from lit_rl.envs.games.opponents import OpponentSource, opponent_names
from lit_rl.envs.games.saved_opponents import RANDOM, SELF_PLAY, SavedAgent, agent_in, map_opponents, names_a_run
from lit_rl.envs.simulators.simulator import is_vector_env
from lit_rl.errors import ConfigError, LitRLError, check_count
from lit_rl.evaluation import talk
from lit_rl.evaluation.description import Description
from lit_rl.evaluation.episodes import SeededEpisodes, drawing_from
from lit_rl.evaluation.scores import Scores, prefixed
from lit_rl.evaluation.task import Task, Trained, unsaved_options
from lit_rl.policies.export import HasSnapshot
from lit_rl.policies.policy import Policy
from lit_rl.policies.search.players import NO_SEARCH, GameActor
from lit_rl.runs.checkpoints import read_checkpoint
from lit_rl.runs.generators import keeping_global_generators
from lit_rl.runs.options.recipes import Recipe
from lit_rl.runs.trust import opening_runs
from lit_rl.types.games import Game

MAX_ENVS = 20

EnvChoice: TypeAlias = str | Callable[..., SingleEnv] | SingleEnv | Game[Any]


class Changes(NamedTuple):
    """What is to differ from a run's own evaluation. None leaves an option as the run had it."""

    env: EnvChoice | None = None
    env_kwargs: Mapping[str, object] | None = None
    wrappers: Sequence[Recipe] | None = None
    opponent: OpponentSource | None = None
    sampled: bool | None = None
    max_episode_steps: int | None = None
    simulations: int | None = None
    muted: bool = False


@dataclasses.dataclass(frozen=True)
class Evaluator:
    """Plays a policy on a task, for `lit_rl.evaluate` and the commands that play episodes."""

    episodes: SeededEpisodes
    task: Task
    muted: bool = False

    @classmethod
    def of(
        cls, agent: Trained, changes: Changes, seed: int, seat: int | None, *, as_flags: bool = False
    ) -> "Evaluator":
        """The evaluator for an agent's own task, with some changes. With `as_flags`, errors name options as flags."""
        if changes.simulations is not None:
            if not isinstance(agent.acting, GameActor):
                raise ConfigError(NO_SEARCH)
            scored_on = agent.scored_on
            agent = agent.acting.with_simulations(changes.simulations).policy
            agent.scored_on = scored_on
        task = _changed_task(agent, changes, flag_prefix="--" if as_flags else "")
        if changes.muted:
            agent = talk.muted(agent if isinstance(agent, Policy) else cast(HasSnapshot, agent).snapshot())
        seed = check_count("seed", seed, minimum=0)
        if seat is not None:
            seat = check_count("seat", seat, minimum=0)
        episodes = SeededEpisodes(
            agent.acting, seed, Stream.TEST, max_steps=task.max_episode_steps, sampled=task.sampled, seat=seat
        )
        return cls(episodes, task, changes.muted)

    @contextlib.contextmanager
    def open(self, episodes: int = 1) -> Iterator[Envs]:
        """Open enough environments for so many episodes against the first opponent, and check that the policy fits."""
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
        """A context with seeded global generators, from which an environment may draw while it is made."""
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
        if isinstance(self.episodes.policy, GameActor):
            description["simulations"] = self.episodes.policy.policy.search.simulations
        if self.muted:
            description["messages"] = "muted"
        if self.episodes.seat is not None:
            description["seat"] = self.episodes.seat
        return {**description, "sampled": self.task.sampled, "max_episode_steps": self.task.max_episode_steps}

    def scores_by_opponent(self, episodes: int) -> list[Scores]:
        """Play so many episodes against each opponent in turn."""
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
    agent_or_path: Trained | Policy | str | os.PathLike[str],
    env: EnvChoice | None = None,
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
    simulations: int | None = None,
    muted: bool = False,
) -> Scores:
    """Score a policy on episodes that neither training nor its evaluations saw. No random generator is moved.

    It plays what the run was evaluated on, but for the options that are given here. The result names what was played.

    Args:
        agent_or_path: An agent, its `snapshot()`, a checkpoint, or a run directory, which means its `last.ckpt`.
        env: An id or a function gets the run's wrappers; an environment is used as it is.
        episodes: How many to play, against each opponent.
        seed: Picks the episodes, and any noise that the policy draws.
        env_kwargs: These add to the run's, or replace them if another `env` is given too.
        wrappers: In place of the run's.
        sampled: True draws actions as in training, and False takes the greedy ones.
        max_episode_steps: Cut an episode after this many steps, with a warning.
        opponent: In a game: `random`, `self`, `mcts-100`, an agent or snapshot, a run or checkpoint, or a function.
        seat: In a game: the agent's seat, from 0. By default each in turn.
        trusted: As in `lit_rl.load`, for the run and for an opponent's.
        simulations: For an agent that looks ahead: the size of its search, with 0 for none. By default as in training.
        muted: In a team that talks: no player hears another, which shows what the messages are worth.
    """
    count = check_count("episodes", episodes)
    changes = Changes(
        env=env,
        env_kwargs=env_kwargs,
        wrappers=wrappers,
        opponent=opponent,
        sampled=sampled,
        max_episode_steps=max_episode_steps,
        simulations=simulations,
        muted=muted,
    )
    with keeping_global_generators(), opening_runs(trusted=trusted):
        if isinstance(agent_or_path, str | os.PathLike):
            agent = cast(Trained, agent_in(read_checkpoint(agent_or_path)))
        else:
            agent = agent_or_path
        evaluator = Evaluator.of(agent, changes, seed, seat)
        all_scores = evaluator.scores_by_opponent(count)
        result = evaluator.joined(all_scores)
    cut = sum(scores.episodes_cut for scores in all_scores)
    if cut:
        cap = evaluator.task.max_episode_steps
        warnings.warn(f"{cut} episode(s) were cut at the cap of {cap:,} steps (max_episode_steps).", stacklevel=2)
    return result


def _changed_task(agent: Trained, changes: Changes, flag_prefix: str) -> Task:
    """The agent's task with these changes, and with every opponent that is a run read into memory."""
    stored = agent.scored_on
    make_env = _changed_env(None if stored is None else stored.make_env, changes)
    if make_env is None:
        raise ConfigError(f"This run has no environment. Pass {flag_prefix}env.")
    if isinstance(changes.opponent, Mapping):
        others = {group: script for group, script in make_env.scripted.items() if group not in changes.opponent}
        make_env = make_env.with_scripted(others)

    fields: dict[str, Any] = {"make_env": make_env}
    if changes.opponent == SELF_PLAY:
        fields["opponents"] = [agent]
    elif changes.opponent is not None:
        fields["opponents"] = [map_opponents(_read_if_run, changes.opponent)]
    if changes.sampled is not None:
        fields["sampled"] = changes.sampled
    if changes.max_episode_steps is not None:
        fields["max_episode_steps"] = check_count("max_episode_steps", changes.max_episode_steps)
    task = dataclasses.replace(stored or Task(make_env, opponents=[None]), **fields)

    missing = unsaved_options(task.make_env, task.opponents)
    if missing:
        options = "; ".join(f"{flag_prefix}{option}" for option in missing)
        message = f"This run had code that a checkpoint cannot hold. Pass {options}."
        if flag_prefix:
            message += " Code can be passed to lit_rl.evaluate, in Python."
        raise ConfigError(message)
    return task.with_opponents(lambda opponent: _read_without_copy(opponent, flag_prefix))


def _changed_env(stored: EnvFactory | None, changes: Changes) -> EnvFactory | None:
    env = changes.env
    if not isinstance(env, SingleEnv) and not is_vector_env(env):
        return varied(stored, env, changes.env_kwargs, changes.wrappers)
    if changes.env_kwargs or changes.wrappers:
        raise ConfigError("An environment is used as it is. For env_kwargs or wrappers, pass an id or a function.")
    if is_vector_env(env):
        stack = 1 if stored is None else stored.frame_stack
        return EnvFactory(cast(Callable[..., object], env), frame_stack=stack).reading_like(stored)
    return EnvFactory.lending(cast(SingleEnv, env), like=stored)


def _read_if_run(opponent: object) -> object:
    if names_a_run(opponent):
        return SavedAgent.read(cast(str, opponent))
    return opponent


def _read_without_copy(opponent: object, flag_prefix: str) -> object:
    """Read an opponent that the run knows only by its path, with a warning that it may have changed."""
    if not names_a_run(opponent):
        return opponent
    try:
        saved = SavedAgent.read(cast(str, opponent))
    except LitRLError as error:
        raise type(error)(f"The run's opponent cannot be read: {error} Pass {flag_prefix}opponent.") from error
    warnings.warn(f"The run holds no copy of its opponent, so it plays {opponent} as that is now.", stacklevel=1)
    return saved
