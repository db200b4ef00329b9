"""Atari episodes that begin without loading the ROM again, which takes twenty times as long as a reset."""

from typing import Any

import numpy as np


def is_atari(env: object) -> bool:
    return any(cls.__module__ == "ale_py.env" for cls in type(env).__mro__)


class RunningEmulator:
    """Only loading seeds the emulator. So it is seeded once, and an episode's start is saved as its state."""

    def __init__(self, atari: Any) -> None:
        self._atari, self._loads, self._load = atari, True, atari.load_game
        self._load_next = True
        self.state_at_reset: np.ndarray | None = None  # None if the episode's seed gave it
        atari.load_game = lambda: self._loads and self._load()

    def before_reset(self) -> None:
        self._loads, self._load_next = self._load_next, False
        state = None if self._loads else self._atari.clone_state(include_rng=True).serialize()
        self.state_at_reset = None if state is None else np.frombuffer(state, np.uint8).copy()

    def rewind(self, state_at_reset: np.ndarray | None) -> None:
        """Have the next reset repeat an earlier one."""
        self._load_next = state_at_reset is None
        if state_at_reset is not None:
            from ale_py import ALEState

            self._atari.restore_state(ALEState(state_at_reset.tobytes()))
