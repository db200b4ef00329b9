"""From an id or a function to a wrapped environment."""

import importlib
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from lit_rl.envs.suites import extra_for, register_suite, with_lasting_state
from lit_rl.errors import ConfigError, LitRLError, did_you_mean, missing_extra
from lit_rl.recipes import is_complete, to_factory, to_plain


@dataclass
class EnvFactory:
    """Makes any number of equal environments: `env(**kwargs)`, each wrapper in turn, then frame stacking."""

    env: str | Callable[..., gym.Env]
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Any] = ()
    frame_stack: int = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.env, str) or callable(self.env)):
            raise ConfigError(
                f"env must be an id or a function that returns a new environment; got {self.env!r}. "
                "Training and evaluation need several copies, so pass `lambda: gym.make(...)`."
            )

    @property
    def name(self) -> str:
        return self.env if isinstance(self.env, str) else getattr(self.env, "__name__", "environment")

    def __call__(self, render_mode: str | None = None) -> gym.Env:
        env = self._make_unwrapped(render_mode)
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

    def _make_unwrapped(self, render_mode: str | None) -> gym.Env:
        kwargs = dict(self.kwargs)
        if render_mode and (isinstance(self.env, str) or "render_mode" in inspect.signature(self.env).parameters):
            kwargs["render_mode"] = render_mode
        env = _make_by_id(self.env, kwargs) if isinstance(self.env, str) else self.env(**kwargs)
        if not isinstance(env, gym.Env):
            raise ConfigError(
                f"{self.name} returned a {type(env).__name__}, not a gymnasium.Env. "
                "Return a single environment; num_envs makes the copies."
            )
        return env


def _make_by_id(full_id: str, kwargs: dict[str, Any]) -> gym.Env:
    module, _, env_id = full_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ConfigError(f"Cannot import {module} for {full_id} ({error}). Is it on PYTHONPATH?") from error
    register_suite(env_id, renders="render_mode" in kwargs)
    if env_id not in gym.registry:
        versions = [known for known, spec in gym.registry.items() if known == f"{env_id}-v{spec.version}"]
        hint = did_you_mean(env_id, versions or gym.registry)
        raise ConfigError(f"Unknown environment {env_id}.{hint} For one of your own, write module:Id.")
    try:
        with warnings.catch_warnings():
            # An older version of a task is a deliberate choice, and MinAtar's differ in their action sets.
            warnings.filterwarnings("ignore", message=".*is out of date")
            return with_lasting_state(env_id, gym.make(env_id, **{"disable_env_checker": True, **kwargs}))
    except gym.error.DependencyNotInstalled as error:
        raise missing_extra(f"The environment {env_id}", extra_for(env_id)) from error
    except LitRLError:
        raise
    except (TypeError, ValueError, KeyError, ImportError, gym.error.Error) as error:
        raise ConfigError(f"Cannot make {env_id} with env_kwargs {kwargs}: {error}") from error
