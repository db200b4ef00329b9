"""From an id, a function or an instance to a vector environment."""

import functools
import random
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import load_env_creator

from lit_rl.backend.devices import is_cuda, seeded_generators
from lit_rl.backend.distributed import world_size
from lit_rl.envs.ids import Maker, make_explained, named_function, registered, takes
from lit_rl.envs.simulators.libraries import RawAtariScores
from lit_rl.envs.simulators.simulator import is_vector_env
from lit_rl.errors import ConfigError, did_you_mean, import_extra
from lit_rl.runs.generators import keeping_global_generators

VMAS_MAX_STEPS = 100  # its scenarios have no time limit of their own


def vector_maker(
    env: object,
    kwargs: dict[str, Any],
    *,
    count: int,
    native: bool,
    render_mode: str | None = None,
    device: torch.device | None = None,
) -> Callable[[int], object] | None:
    """A function of a seed, for an `env` that is known to be or to make a vector environment."""
    if is_vector_env(env):
        return lambda _: env
    found = _find(env, native=native, renders=render_mode is not None)
    if found is None:
        return None
    make, declaration = found
    if "seed" in kwargs and (declaration is _make_envpool or (declaration is _make_mjlab and world_size() > 1)):
        raise ConfigError(f"env_kwargs: all runs and ranks of {env} would share that seed. Set the run's seed instead.")
    offered = {"device": str(device) if device and is_cuda(device) else "cpu", "render_mode": render_mode}
    taken = {name: value for name, value in offered.items() if value and takes(declaration, name)}
    given = {"num_envs": count, **taken, **kwargs}
    if _is_atari(declaration):
        make = functools.partial(RawAtariScores, make)

    def make_seeded(seed: int) -> object:
        options = {"seed": seed, **given} if takes(declaration, "seed") else given
        # Simulators draw masses and terrain from the global generators, which are still the same on all ranks.
        with keeping_global_generators(), seeded_generators(seed, device or torch.device("cpu")):
            np.random.seed(seed)
            random.seed(seed)
            return make_explained(make, env, options) if isinstance(env, str) else make(**options)

    return make_seeded


def takes_seed(env: object) -> bool:
    """Whether `env` makes a vector environment that is seeded when it is made."""
    found = _find(env, native=False, renders=False)
    return found is not None and takes(found[1], "seed")


def _find(env: object, *, native: bool, renders: bool) -> tuple[Maker, Maker] | None:
    """What to call, and the function or class whose signature says what that takes."""
    if not isinstance(env, str):
        return (env, env) if callable(env) and takes(env, "num_envs") else None
    suite, _, task = env.partition("/")
    suites: dict[str, Maker] = {"envpool": _make_envpool, "vmas": _make_vmas, "mjlab": _make_mjlab}
    if suite in suites:
        return functools.partial(suites[suite], task), suites[suite]
    env_id = registered(env, renders=renders)
    if env_id not in gym.registry:
        function = named_function(env)
        return None if function is None else (function, function)
    entry = gym.spec(env_id).vector_entry_point
    if not native or entry is None:
        return None
    make = functools.partial(gym.make_vec, env_id, vectorization_mode="vector_entry_point")
    return make, load_env_creator(entry) if isinstance(entry, str) else entry


def _is_atari(creator: Maker) -> bool:
    return getattr(creator, "__name__", "") == "AtariVectorEnv" and creator.__module__.startswith("ale_py")


def _check_task(task: str, known: list[str], complaint: str) -> None:
    if task not in known:
        raise ConfigError(f"{complaint} {task}.{did_you_mean(task, known)}")


def _make_envpool(task: str, num_envs: int, seed: int = 0, render_mode: str | None = None, **kwargs: Any) -> Any:
    envpool = import_extra("envpool", f"The environment envpool/{task}", "envpool")
    _check_task(task, envpool.list_all_envs(), "EnvPool has no task")
    if render_mode:
        kwargs["render_mode"] = render_mode
    return envpool.make(task, env_type="gymnasium", num_envs=num_envs, seed=seed, **kwargs)


def _make_vmas(task: str, num_envs: int, device: str = "cpu", render_mode: str | None = None, **kwargs: Any) -> Any:
    vmas = import_extra("vmas", f"The environment vmas/{task}", "vmas")
    _check_task(task, [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios], "VMAS has no scenario")
    return vmas.make_env(task, num_envs, device, **{"max_steps": VMAS_MAX_STEPS, **kwargs}, terminated_truncated=True)


def _make_mjlab(
    task: str, num_envs: int, device: str = "cpu", render_mode: str | None = None, seed: int = 0, **options: Any
) -> Any:
    """Make a task with `options` as fields of its config. It shows final observations only if we reset it."""
    registry = import_extra("mjlab.tasks.registry", f"The environment mjlab/{task}", "mjlab")
    _check_task(task, registry.list_tasks(), "mjlab has no task")
    config = registry.load_env_cfg(task)
    config.scene.num_envs = num_envs
    config.seed = seed
    for name, value in {"auto_reset": False, **options}.items():
        if not hasattr(config, name):
            raise ConfigError(f"env_kwargs: the config of mjlab/{task} has no field {name}.")
        setattr(config, name, value)
    return import_extra("mjlab.envs", "mjlab", "mjlab").ManagerBasedRlEnv(config, device, render_mode)
