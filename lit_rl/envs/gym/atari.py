"""Atari episodes that begin without loading the ROM again, which takes twenty times as long as a reset."""

from typing import Any

import numpy as np


def is_atari(env: object) -> bool:
    return any(cls.__module__ == "ale_py.env" for cls in type(env).__mro__)


class RunningEmulator:
    """Keeps a game loaded. Only loading seeds the emulator, so an episode's start is saved as its state."""

    def __init__(self, atari: Any) -> None:
        self._atari = atari
        self._load_game = atari.load_game
        self._loads = True
        self._loads_next = True
        self.state_at_reset: np.ndarray | None = None  # None if the episode's seed gave it
        atari.load_game = lambda: self._loads and self._load_game()

    def before_reset(self) -> None:
        self._loads = self._loads_next
        self._loads_next = False
        self.state_at_reset = None
        if not self._loads:
            state = self._atari.clone_state(include_rng=True).serialize()
            self.state_at_reset = np.frombuffer(state, np.uint8).copy()

    def rewind(self, state_at_reset: np.ndarray | None) -> None:
        """Have the next reset repeat an earlier one."""
        self._loads_next = state_at_reset is None
        if state_at_reset is not None:
            from ale_py import ALEState

            self._atari.restore_state(ALEState(state_at_reset.tobytes()))
