"""A failed allocation as an error that says what to change. This needs no torch."""

import contextlib
import errno
import re
from collections.abc import Iterator

from lit_rl.errors import ConfigError, LitRLError, first_line

# torch and NumPy raise these as RuntimeError, ValueError or TypeError.
_TOO_LARGE = re.compile(
    r"can't allocate memory|not enough memory|out of memory|bad_alloc|[Ss]ize calculation overflowed|"
    r"array is too big|Maximum allowed (dimension|size) exceeded|Overflow when unpacking long"
)
_AMOUNT = re.compile(r"allocate ([\d.]+) (bytes|[KMGTPE]iB)")
SIZES = "hidden_sizes, batch_size, num_envs, rollout_length, sequence_length or capacity"


@contextlib.contextmanager
def explaining_allocations(purpose: str = "", options: str = SIZES) -> Iterator[None]:
    """Turn a failed allocation into a ConfigError. `purpose` begins with a space, as in ` for the networks`."""
    try:
        yield
    except Exception as error:
        failure = _failed_allocation(error)
        if failure is None:
            raise
        raise ConfigError(
            f"There is not enough memory{purpose}{_amount(failure)}. Lower what is oversized, such as {options}, or "
            "give the process more memory (see `ulimit -v` and the job's limit)."
        ) from error


def _failed_allocation(error: BaseException | None) -> Exception | None:
    """Libraries such as jsonargparse raise their own error from it."""
    while isinstance(error, Exception) and not isinstance(error, LitRLError):
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return error
        if _TOO_LARGE.search(str(error)):
            return error
        error = error.__cause__
    return None


def _amount(failure: Exception) -> str:
    match = _AMOUNT.search(str(failure))
    if match is None:
        return f" ({first_line(failure)})"
    if match[2] == "bytes":
        return f": a further {float(match[1]) / 2**30:,.2f} GiB was asked for"
    return f": a further {match[1]} {match[2]} was asked for"
