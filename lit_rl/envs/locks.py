"""Keeps two copies from stepping the same environment, which `lambda: env` would have them do."""

import weakref
from collections.abc import Iterable

from lit_rl.errors import ConfigError

_LOCKS: weakref.WeakValueDictionary[int, "EnvLock"] = weakref.WeakValueDictionary()


class EnvLock:
    """Marks environments, without their wrappers, as in use until it is released or forgotten."""

    def __init__(self, envs: Iterable[object]) -> None:
        self._envs = list(envs)
        ids = set(map(id, self._envs))
        if len(ids) < len(self._envs) or any(key in _LOCKS for key in ids):
            raise ConfigError(
                "The function returned the same environment twice, but each copy for training and evaluation needs "
                "its own. Make it within the function, as in `lambda: gym.make(...)`. If there can be only one, set "
                "num_envs=1 and evaluation.share_env, or for a real machine data.hardware."
            )
        _LOCKS.update(dict.fromkeys(ids, self))

    def release(self) -> None:
        while self._envs:
            del _LOCKS[id(self._envs.pop())]
