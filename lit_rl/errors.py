"""The errors that lit_rl raises on purpose, and the checks behind most of them."""

import difflib
import importlib
import math
import numbers
import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

GROUPED_FORM = re.compile(r"[1-9]\d{0,2}\.\d{3}$")  # such as 20.000, which may mean twenty thousand
COUNT_FIX = "A count has no decimal point: write twenty thousand as 20000 or 20_000"


class LitRLError(Exception):
    """A problem that the user can fix. The command line prints it without a traceback."""


class ConfigError(LitRLError, ValueError):
    """An option, or a combination of options, that cannot work."""


class EnvError(LitRLError, RuntimeError):
    """An environment crashed or returned something unusable."""


class ActorError(EnvError):
    """An actor's process has raised or died in the midst of a run.

    Attributes:
        is_on_all_ranks: Whether every rank raises it at the same point, so that they can save together.
    """

    is_on_all_ranks = False

    def allows_saving(self, ranks: int) -> bool:
        return self.is_on_all_ranks or ranks == 1


class CheckpointError(LitRLError, RuntimeError):
    """A checkpoint or replay file cannot be written or read."""


class DatasetError(LitRLError, ValueError):
    """A data set cannot be found, or holds something unusable."""


class DivergenceError(LitRLError, FloatingPointError):
    """The loss or the weights stopped being finite."""


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int. Whole floats such as `1e6` are accepted."""
    whole = isinstance(value, numbers.Real) and math.isfinite(value) and float(value).is_integer()
    if isinstance(value, bool) or not whole or value < minimum:
        raise ConfigError(f"{name} must be a whole number, at least {minimum}; got {value!r}.")
    return int(value)


def check_sizes(sizes: Iterable[Any]) -> list[int]:
    return [check_count("Each of hidden_sizes", size) for size in sizes]


def check_number(name: str, value: Any, interval: str = "(-inf, inf)") -> float:
    """Return `value` as a float if it lies in `interval`, which is written like `"(0, 1]"`."""
    low, high = (float(bound) for bound in interval[1:-1].split(","))
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        on_closed_end = (number == low and interval[0] == "[") or (number == high and interval[-1] == "]")
        if low < number < high or on_closed_end:
            return number
    raise ConfigError(f"{name} must be a number in {interval}; got {value!r}.")


def check_choice(name: str, value: Any, choices: Iterable[str]) -> str:
    """Return `value` if it is one of `choices`."""
    options = list(choices)
    if value not in options:
        raise ConfigError(f"{name} must be one of {', '.join(options)}; got {value!r}.")
    return str(value)


def check_new(path: Path) -> None:
    if path.exists():
        raise ConfigError(f"{path} exists. Delete it, or choose another name.")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers near names. Empty if there are none."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=3)
    return f" Did you mean {' or '.join(by_lower[match] for match in near)}?" if near else ""


def first_line(error: Exception) -> str:
    """Enough of another library's error to recognise it."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def missing_extra(purpose: str, extra: str) -> ConfigError:
    """The error for an optional dependency that is not installed."""
    return ConfigError(f"{purpose} needs the `{extra}` extra. In the lit_rl checkout: pip install '.[{extra}]'")


def import_extra(module: str, purpose: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(purpose, extra) from error


def one_line_warning(message: Warning | str, *_: object, **__: object) -> str:
    """For `warnings.formatwarning`, on the command line."""
    return f"Warning: {message}\n"
