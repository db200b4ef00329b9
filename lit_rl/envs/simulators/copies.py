"""The single environments within Gymnasium's `SyncVectorEnv` and `AsyncVectorEnv`."""

import contextlib

import gymnasium as gym

from lit_rl.envs.action_wrappers import changes_actions
from lit_rl.envs.gym.adapter import layers_of
from lit_rl.envs.gym.single_player import unsaved_statistics
from lit_rl.envs.interventions import ENTRY
from lit_rl.spaces.values import MisfitError

STATISTICS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward"}  # where each wrapper keeps its own


def local_layers(env: object) -> list[object]:
    """The layers of all copies that run in this process."""
    if not isinstance(env, gym.vector.SyncVectorEnv):
        return []
    return [layer for one in env.envs for layer in layers_of(one, gym.Wrapper)]


def refuse_statistics_in_workers(env: object) -> None:
    """Refuse normalizing wrappers in workers. They cannot be seen, but their attributes can be asked for."""
    if not isinstance(env, gym.vector.AsyncVectorEnv) or not any(env.call("has_wrapper_attr", "update_running_mean")):
        return
    for attribute, wrapper in STATISTICS.items():
        if any(env.call("has_wrapper_attr", attribute)):
            raise unsaved_statistics(wrapper)


def refuse_action_wrappers_in_workers(env: object) -> None:
    """Refuse action wrappers in workers, as nothing tells on which side of one an intervention happened."""
    if not isinstance(env, gym.vector.AsyncVectorEnv):
        return
    with contextlib.closing(env.env_fns[0]()) as sample:  # as Gymnasium makes one to read the spaces
        names = [type(layer).__name__ for layer in layers_of(sample, gym.Wrapper) if changes_actions(layer)]
    if names:
        raise MisfitError(
            f"{ENTRY} from workers in which {names[0]} changes actions, so its units are not known",
            "Put that wrapper around the vector environment, or pass a single one with data.vectorization: async",
        )
