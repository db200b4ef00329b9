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
    if (found := _find(env, native=native, renders=render_mode is not None)) is None:
        return None
    make, declaration = found
    if "seed" in kwargs and (declaration is _make_envpool or (declaration is _make_mjlab and world_size() > 1)):
        raise ConfigError(f"env_kwargs: all runs and ranks of {env} would share that seed. Set the run's seed instead.")
    offered = {"device": str(device) if device and is_cuda(device) else "cpu", "render_mode": render_mode}
    given = {"num_envs": count, **{k: v for k, v in offered.items() if v and takes(declaration, k)}, **kwargs}
    make = functools.partial(RawAtariScores, make) if _is_atari(declaration) else make

    def make_seeded(seed: int) -> object:
        options = {"seed": seed, **given} if takes(declaration, "seed") else given
        # Simulators draw masses and terrain from the global generators, which are still the same on all ranks.
        with keeping_global_generators(), seeded_generators(seed, device or torch.device("cpu")):
            np.random.seed(seed)
            random.seed(seed)
            return make_explained(make, env, options) if isinstance(env, str) else make(**options)

    return make_seeded


def takes_seed(env: object) -> bool:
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
        return None if (function := named_function(env)) is None else (function, function)
    if not native or (entry := gym.spec(env_id).vector_entry_point) is None:
        return None
    make = functools.partial(gym.make_vec, env_id, vectorization_mode="vector_entry_point")
    return make, load_env_creator(entry) if isinstance(entry, str) else entry


def _is_atari(creator: Maker) -> bool:
    return getattr(creator, "__name__", "") == "AtariVectorEnv" and creator.__module__.startswith("ale_py")


def _make_envpool(task: str, num_envs: int, seed: int = 0, render_mode: str | None = None, **kwargs: Any) -> Any:
    envpool = import_extra("envpool", f"The environment envpool/{task}", "envpool")
    if task not in (known := envpool.list_all_envs()):
        raise ConfigError(f"EnvPool has no task {task}.{did_you_mean(task, known)}")
    kwargs = {"render_mode": render_mode, **kwargs} if render_mode else kwargs
    return envpool.make(task, env_type="gymnasium", num_envs=num_envs, seed=seed, **kwargs)


def _make_vmas(task: str, num_envs: int, device: str = "cpu", render_mode: str | None = None, **kwargs: Any) -> Any:
    vmas = import_extra("vmas", f"The environment vmas/{task}", "vmas")
    if task not in (known := [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]):
        raise ConfigError(f"VMAS has no scenario {task}.{did_you_mean(task, known)}")
    return vmas.make_env(task, num_envs, device, **{"max_steps": VMAS_MAX_STEPS, **kwargs}, terminated_truncated=True)


def _make_mjlab(
    task: str, num_envs: int, device: str = "cpu", render_mode: str | None = None, seed: int = 0, **options: Any
) -> Any:
    """`options` are fields of the task's config. It shows final observations only if we reset it."""
    registry = import_extra("mjlab.tasks.registry", f"The environment mjlab/{task}", "mjlab")
    if task not in (known := registry.list_tasks()):
        raise ConfigError(f"mjlab has no task {task}.{did_you_mean(task, known)}")
    config = registry.load_env_cfg(task)
    config.scene.num_envs = num_envs
    config.seed = seed
    for name, value in {"auto_reset": False, **options}.items():
        if not hasattr(config, name):
            raise ConfigError(f"env_kwargs: the config of mjlab/{task} has no field {name}.")
        setattr(config, name, value)
    return import_extra("mjlab.envs", "mjlab", "mjlab").ManagerBasedRlEnv(config, device, render_mode)
