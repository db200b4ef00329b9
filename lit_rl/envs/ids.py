"""From an id to an environment."""

import functools
import importlib
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import pettingzoo

from lit_rl.core.errors import ConfigError, LitRLError, did_you_mean, missing_extra
from lit_rl.envs.games import foraging
from lit_rl.envs.games.openspiel import OpenSpielGame
from lit_rl.envs.suites import extra_for, register_suite, with_lasting_state
from lit_rl.envs.tasks import TASKS

Maker = Callable[..., Any]


def takes(maker: Maker, name: str) -> bool:
    return name in inspect.signature(maker).parameters


def registered(full_id: str, *, renders: bool) -> str:
    """The bare id of `module:Id` or `Id`, once all that may register it has been imported."""
    module, _, env_id = full_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ConfigError(f"Cannot import {module} for {full_id} ({error}). Is it on PYTHONPATH?") from error
    register_suite(env_id, renders=renders)
    return env_id


def named_function(full_id: str) -> Maker | None:
    """What `module:name` names, if it takes `num_envs`. Ids also come from checkpoints, so nothing else is called."""
    module, _, name = full_id.rpartition(":")
    found = getattr(importlib.import_module(module), name, None) if module else None
    return found if callable(found) and takes(found, "num_envs") else None


def make_explained(maker: Maker, env_id: str, kwargs: dict[str, Any]) -> Any:
    try:
        return maker(**kwargs)
    except (gym.error.DependencyNotInstalled, pettingzoo.env_registry.exceptions.FailedToImport) as error:
        raise missing_extra(f"The environment {env_id}", extra_for(env_id)) from error
    except LitRLError:
        raise
    except (TypeError, ValueError, KeyError, ImportError, gym.error.Error) as error:
        raise ConfigError(f"Cannot make {env_id} with env_kwargs {kwargs}: {error}") from error


def single_maker(env_id: str, *, turn_based: bool) -> Maker:
    if env_id in gym.registry and env_id.startswith(foraging.PREFIX):
        return functools.partial(foraging.Foraging, env_id)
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
    raise ConfigError(
        f"Unknown environment {env_id}.{hint} For one of your own, write module:Id, or module:function for a "
        "function that takes num_envs."
    )


def _make_gymnasium(env_id: str, **kwargs: Any) -> gym.Env:
    with warnings.catch_warnings():
        # An older version of a task is a deliberate choice, and MinAtar's differ in their action sets.
        warnings.filterwarnings("ignore", message=".*is out of date")
        return with_lasting_state(env_id, gym.make(env_id, **{"disable_env_checker": True, **kwargs}))
