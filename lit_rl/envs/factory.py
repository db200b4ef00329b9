"""From an id or a function to environments that are ready to step."""

import dataclasses
import functools
import importlib
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import gymnasium as gym
import pettingzoo

from lit_rl.core.errors import ConfigError, LitRLError, did_you_mean, missing_extra
from lit_rl.core.recipes import Recipe, is_complete, to_factory, to_plain
from lit_rl.envs.base import Envs
from lit_rl.envs.games.match import MatchAdapter
from lit_rl.envs.games.openspiel import OpenSpielGame
from lit_rl.envs.games.opponents import Opponent, OpponentSource, make_opponent
from lit_rl.envs.games.players import without_checkers
from lit_rl.envs.games.teams import ParallelAdapter, TurnsAdapter
from lit_rl.envs.python.adapter import EnvAdapter
from lit_rl.envs.python.batching import PythonEnvs
from lit_rl.envs.python.single_player import GymAdapter
from lit_rl.envs.suites import extra_for, register_suite, with_lasting_state
from lit_rl.envs.tasks import TASKS
from lit_rl.envs.tasks.arrays import ArrayEnvs

SingleEnv: TypeAlias = gym.Env | pettingzoo.AECEnv | pettingzoo.ParallelEnv


@dataclass
class EnvFactory:
    """Makes any number of equal environments: `env(**kwargs)`, each wrapper in turn, then frame stacking."""

    env: str | Callable[..., Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Any] = ()
    frame_stack: int = 1
    cooperative: bool = False
    turn_based: bool = False  # of an id that PettingZoo offers in both forms, take that one

    def __post_init__(self) -> None:
        if not (isinstance(self.env, str) or callable(self.env)):
            raise ConfigError(
                f"env must be an id or a function that returns a new environment; got {self.env!r}. "
                "Training and evaluation need several copies, so pass `lambda: gym.make(...)`."
            )

    @property
    def name(self) -> str:
        return self.env if isinstance(self.env, str) else getattr(self.env, "__name__", "environment")

    def open(
        self,
        count: int,
        vectorization: str = "sync",
        opponent: OpponentSource | None = None,
        render_mode: str | None = None,
    ) -> Envs:
        if self.env in (*TASKS, *TASKS.values()) and opponent is None:
            return ArrayEnvs(self(render_mode), count, self.name)
        rival = None if opponent is None else make_opponent(opponent)
        return PythonEnvs(functools.partial(self._adapter, rival, render_mode), count, self.name, vectorization)

    def __call__(self, render_mode: str | None = None) -> Any:
        env = self._make_unwrapped(render_mode)
        if not isinstance(env, gym.Env) and (self.wrappers or self.frame_stack > 1):
            raise ConfigError(
                "wrappers and frame_stack are for Gymnasium environments. Wrap a PettingZoo one in the function "
                "that makes it."
            )
        for recipe in self.wrappers:
            wrap = to_factory(recipe, gym.Wrapper, "wrappers", "lit_rl.envs", "gymnasium.wrappers")
            try:
                env = wrap(env)
            except (TypeError, AssertionError) as error:
                raise ConfigError(f"wrappers: cannot apply {recipe} to {self.name}: {error}") from error
        return env if self.frame_stack == 1 else gym.wrappers.FrameStackObservation(env, self.frame_stack)

    def to_plain(self) -> dict[str, Any] | None:
        """Arguments that rebuild this factory, or None if it holds code that a checkpoint cannot."""
        plain = to_plain(vars(self))
        return plain if isinstance(self.env, str) and is_complete(plain) else None

    def storable(self) -> "EnvFactory | None":
        return None if self.to_plain() is None else self

    @classmethod
    def lending(cls, env: SingleEnv, like: "EnvFactory | None") -> "EnvFactory":
        """For one copy, which is a caller's own and so is never closed."""
        return _Lending(lambda: env, cooperative=like is not None and like.cooperative)

    def gymnasium_spec(self) -> Any:
        """What lets other tools make this environment, or None if that takes more than an id and its arguments."""
        spec = gym.registry.get(self.name)
        if spec is None or self.env != spec.id or self.wrappers or self.frame_stack > 1:
            return None
        return dataclasses.replace(spec, kwargs={**spec.kwargs, **self.kwargs})

    def _adapter(self, opponent: Opponent | None, render_mode: str | None) -> EnvAdapter:
        env = self(render_mode)
        if isinstance(env, pettingzoo.AECEnv) and not self.cooperative:
            return MatchAdapter(without_checkers(env), opponent or Opponent())
        if opponent is not None:
            raise ConfigError(f"An opponent needs a turn-based game that is not cooperative; {self.name} is none.")
        if isinstance(env, gym.Env):
            if self.cooperative:
                raise ConfigError(f"cooperative is for PettingZoo games, but {self.name} has one player.")
            return GymAdapter(env)
        return TurnsAdapter(without_checkers(env)) if isinstance(env, pettingzoo.AECEnv) else ParallelAdapter(env)

    def _make_unwrapped(self, render_mode: str | None) -> Any:
        kwargs = dict(self.kwargs)
        if render_mode and (isinstance(self.env, str) or "render_mode" in inspect.signature(self.env).parameters):
            kwargs["render_mode"] = render_mode
        env = _make_by_id(self.env, kwargs, self.turn_based) if isinstance(self.env, str) else self.env(**kwargs)
        if not isinstance(env, SingleEnv):
            raise ConfigError(
                f"{self.name} returned a {type(env).__name__}, not a gymnasium.Env or a PettingZoo environment. "
                "Return a single environment; num_envs makes the copies."
            )
        return env


class _Lending(EnvFactory):
    def _adapter(self, opponent: Opponent | None, render_mode: str | None) -> EnvAdapter:
        adapter = super()._adapter(opponent, render_mode)
        adapter.is_borrowed = True
        return adapter


def varied(
    base: EnvFactory | None,
    env: str | Callable[..., SingleEnv] | None,
    kwargs: dict[str, Any] | None,
    wrappers: Sequence[Recipe] | None,
) -> EnvFactory | None:
    """A run's environment with other options. As in configs, `kwargs` add to its own unless `env` comes with them."""
    if base is None:
        return None if env is None else EnvFactory(env, kwargs or {}, wrappers or ())
    keeps_kwargs = env is None or (isinstance(env, str) and kwargs is None)
    return dataclasses.replace(
        base,
        env=base.env if env is None else env,
        kwargs={**(base.kwargs if keeps_kwargs else {}), **(kwargs or {})},
        wrappers=base.wrappers if wrappers is None else wrappers,
    )


def _make_by_id(full_id: str, kwargs: dict[str, Any], turn_based: bool) -> Any:
    module, _, env_id = full_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ConfigError(f"Cannot import {module} for {full_id} ({error}). Is it on PYTHONPATH?") from error
    register_suite(env_id, renders="render_mode" in kwargs)
    try:
        return _maker(env_id, turn_based)(**kwargs)
    except (gym.error.DependencyNotInstalled, pettingzoo.env_registry.exceptions.FailedToImport) as error:
        raise missing_extra(f"The environment {env_id}", extra_for(env_id)) from error
    except LitRLError:
        raise
    except (TypeError, ValueError, KeyError, ImportError, gym.error.Error) as error:
        raise ConfigError(f"Cannot make {env_id} with env_kwargs {kwargs}: {error}") from error


def _maker(env_id: str, turn_based: bool) -> Callable[..., Any]:
    if env_id in gym.registry:
        return functools.partial(_make_gymnasium, env_id)
    if env_id in TASKS:
        return TASKS[env_id]
    if env_id.startswith("openspiel/"):
        return functools.partial(OpenSpielGame, env_id.removeprefix("openspiel/"))
    has_turns = env_id in pettingzoo.aec_registry
    if has_turns or env_id in pettingzoo.parallel_registry:
        takes_turns = has_turns and (turn_based or env_id not in pettingzoo.parallel_registry)
        return functools.partial(pettingzoo.make, "aec" if takes_turns else "parallel", env_id)
    known = [*gym.registry, *TASKS, *pettingzoo.aec_registry, *pettingzoo.parallel_registry]
    hint = did_you_mean(env_id, [name for name in known if name.rpartition("-v")[0] == env_id] or known)
    raise ConfigError(f"Unknown environment {env_id}.{hint} For one of your own, write module:Id.")


def _make_gymnasium(env_id: str, **kwargs: Any) -> gym.Env:
    with warnings.catch_warnings():
        # An older version of a task is a deliberate choice, and MinAtar's differ in their action sets.
        warnings.filterwarnings("ignore", message=".*is out of date")
        return with_lasting_state(env_id, gym.make(env_id, **{"disable_env_checker": True, **kwargs}))
