"""From an id to an environment."""

import functools
import importlib
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import pettingzoo

from lit_rl.envs.games import foraging
from lit_rl.envs.games.openspiel import PREFIX, OpenSpielGame
from lit_rl.envs.suites import extra_for, register_suite, with_lasting_state
from lit_rl.envs.tasks import TASKS
from lit_rl.errors import ConfigError, LitRLError, did_you_mean, missing_extra

Maker = Callable[..., Any]

OPEN_CLASSICS = ("classic/chess", "classic/connect_four", "classic/go", "classic/tictactoe")  # they hide nothing


def takes(maker: Maker, name: str) -> bool:
    """Whether a function or class declares this parameter."""
    return name in inspect.signature(maker).parameters


def accepts(maker: Maker, name: str) -> bool:
    """Whether a function or class declares this parameter, or takes any keyword."""
    parameters = inspect.signature(maker).parameters
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def registered(full_id: str, *, renders: bool) -> str:
    """The bare id of `module:Id` or `Id`, once all that may register it has been imported.

    A `module:name` that is no id stays whole.
    """
    module, _, env_id = full_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ConfigError(f"Cannot import {module} for {full_id} ({error}). Is it on PYTHONPATH?") from error
    register_suite(env_id, renders=renders)
    return env_id if not module or _is_id(env_id) else full_id


def named_function(full_id: str) -> Maker | None:
    """What `module:name` names, if it takes `num_envs` and so makes a vector environment."""
    found = _named(full_id)
    return found if found is not None and takes(found, "num_envs") else None


def make_explained(maker: Maker, env_id: str, kwargs: dict[str, Any]) -> Any:
    """Make an environment, with errors that say what to install or which arguments were at fault."""
    try:
        return maker(**kwargs)
    except (gym.error.DependencyNotInstalled, pettingzoo.env_registry.exceptions.FailedToImport) as error:
        raise missing_extra(f"The environment {env_id}", extra_for(env_id)) from error
    except LitRLError:
        raise
    except (TypeError, ValueError, KeyError, ImportError, gym.error.Error) as error:
        raise ConfigError(f"Cannot make {env_id} with env_kwargs {kwargs}: {error}") from error


def single_maker(env_id: str, *, turn_based: bool) -> Maker:
    """What makes one Gymnasium or PettingZoo environment of this id."""
    if env_id in gym.registry and env_id.startswith(foraging.PREFIX):
        return functools.partial(foraging.Foraging, env_id)
    if env_id in gym.registry:
        return functools.partial(_make_gymnasium, env_id)
    if env_id in TASKS:
        return TASKS[env_id]
    if env_id.startswith(PREFIX):
        return functools.partial(OpenSpielGame, env_id.removeprefix(PREFIX))
    is_parallel = env_id in pettingzoo.parallel_registry
    if env_id in pettingzoo.aec_registry and (turn_based or not is_parallel):
        return functools.partial(_make_pettingzoo, "aec", env_id)
    if is_parallel:
        return functools.partial(_make_pettingzoo, "parallel", env_id)
    named = _named(env_id)
    if named is not None:
        return functools.partial(_make_named, named)

    module, _, name = env_id.rpartition(":")
    known = [*gym.registry, *TASKS, *pettingzoo.aec_registry, *pettingzoo.parallel_registry]
    known = [other for other in known if other.rpartition("-v")[0] == name] or known
    if module:
        hint = did_you_mean(name, [*known, *vars(importlib.import_module(module))])
        raise ConfigError(f"Unknown environment {name}: {module} has no such id, class or function.{hint}")
    raise ConfigError(
        f"Unknown environment {name}.{did_you_mean(name, known)} For one of your own, write module:name, with a "
        "class, a function that returns an environment, or an id that the module registers."
    )


def _is_id(env_id: str) -> bool:
    registries = (gym.registry, TASKS, pettingzoo.aec_registry, pettingzoo.parallel_registry)
    return env_id.startswith(PREFIX) or any(env_id in registry for registry in registries)


def _named(full_id: str) -> Maker | None:
    module, _, name = full_id.rpartition(":")
    found = getattr(importlib.import_module(module), name, None) if module else None
    return found if callable(found) else None


def _make_named(maker: Maker, /, render_mode: str | None = None, **kwargs: Any) -> Any:
    """Call a user's function or class, which need not take a `render_mode`."""
    if render_mode is not None and accepts(maker, "render_mode"):
        kwargs["render_mode"] = render_mode
    return maker(**kwargs)


def _make_pettingzoo(api: str, env_id: str, /, ignore_type: bool = False, **kwargs: Any) -> Any:
    """Make one of PettingZoo's games. They have no type, but its classics are competitive except Hanabi."""
    env = pettingzoo.make(api, env_id, **kwargs)
    if env_id.startswith("classic/") and not ignore_type:
        env.unwrapped.is_cooperative = env_id.startswith("classic/hanabi")
    if env_id.rpartition("-")[0] in OPEN_CLASSICS:
        env.unwrapped.perfect_information = True
    return env


def _make_gymnasium(env_id: str, **kwargs: Any) -> gym.Env:
    with warnings.catch_warnings():
        # An older version of a task is a deliberate choice, and MinAtar's differ in their action sets.
        warnings.filterwarnings("ignore", message=".*is out of date")
        return with_lasting_state(env_id, gym.make(env_id, **{"disable_env_checker": True, **kwargs}))
