"""The base of our own callbacks."""

from typing import ClassVar

import lightning as L


class RunCallback(L.Callback):
    """A callback whose saved state belongs to the run: resuming restores it, and scoring a checkpoint does not.

    A class that derives from it directly makes two promises. A class further down that adds methods repeats those
    that it keeps.
    """

    takes_update_runs: ClassVar[bool]  # its batch hooks work as well after a run of updates as after each
    has_known_effects: ClassVar[bool]  # its options tell all that it does to what is learned, and to the run's end

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if RunCallback in cls.__bases__:
            cls.takes_update_runs = True
            cls.has_known_effects = True
