"""Why a run did not finish, which decides whether it is tried again and whether its options are to blame."""

import enum
import errno
from collections.abc import Iterator
from typing import NamedTuple

from lit_rl.errors import CheckpointError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Fault(enum.IntEnum):
    """The kinds of failure. Each is also the exit status of a run's process."""

    OPTIONS = 1  # it diverged, or raised an error
    KILLED = 73  # which may be for the memory that its options need
    FILES = 74  # a file is damaged, not trusted or has changed
    DISK_FULL = 75

    @property
    def may_pass(self) -> bool:
        """Whether another attempt may go better."""
        return self in (Fault.KILLED, Fault.DISK_FULL)

    @property
    def needs_the_user(self) -> bool:
        """Whether it says nothing about the run's options, and stays until someone mends it."""
        return self in (Fault.FILES, Fault.DISK_FULL)


class Failure(NamedTuple):
    fault: Fault
    message: str


def fault_of(error: BaseException) -> Fault:
    if any(isinstance(cause, OSError) and cause.errno in NO_ROOM for cause in causes_of(error)):
        return Fault.DISK_FULL
    if isinstance(error, CheckpointError):
        return Fault.FILES
    return Fault.OPTIONS


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and each that led to it."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        yield error
        seen.append(error)
        error = error.__cause__ or error.__context__
