"""The options that `lit-rl tune` may change, and the values that each may take, in our form or a W&B sweep's."""

import enum
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from lit_rl.cli.arguments import read_request
from lit_rl.cli.config_files import MaybeThousands, on_one_line, read_value
from lit_rl.errors import COUNT_FIX, ConfigError
from lit_rl.sweeps.flags import may_vary
from lit_rl.sweeps.settings import as_flags, value_at

Space = dict[str, BaseDistribution]
FORMS = "a list of values, or {low: 1e-4, high: 1e-2, log: true}"
RANGE_KEYS = {"low", "high", "log", "step"}
WANDB_RANGE_KEYS = {"min", "max", "q", "distribution"}
WANDB_UNIFORM = (None, "uniform", "int_uniform", "q_uniform")
WANDB_LOG_OF_VALUES = ("log_uniform_values", "q_log_uniform_values", "inv_log_uniform_values")
WANDB_LOG_OF_EXPONENTS = ("log_uniform", "q_log_uniform")


class Takes(enum.Enum):
    """The numbers that an option takes."""

    COUNTS = enum.auto()
    FRACTIONS = enum.auto()
    EITHER = enum.auto()  # nothing declares it, as for an environment's argument


def read_space(given: Mapping[str, Any], takes: Callable[[Space, str], Takes]) -> Space:
    """Read a space. `takes` is asked about each range with whole ends, and gets the space so far and the key."""
    space: Space = {}
    for key, values in _entries(given, ""):
        if not may_vary(key):
            raise ConfigError(f"A space cannot change {key}.")
        try:
            space[key] = _distribution(key, values, functools.partial(takes, space))
        except (ValueError, OverflowError) as error:
            raise ConfigError(f"In the space, {key}: {error}") from error
    if not space:
        raise ConfigError(f"The space has nothing to change. Give each key {FORMS}.")
    return space


def parameters_in(path: Path, content: Mapping[str, Any], metric: str, *, minimize: bool) -> Mapping[str, Any]:
    """A file's options. Of a W&B sweep's file that is its `parameters`, if it has the command's goal."""
    if not isinstance(content.get("parameters"), Mapping):
        return content
    goal = content.get("metric")
    if isinstance(goal, Mapping):
        name = goal.get("name", metric)
        minimizes = goal.get("goal", "minimize") == "minimize"  # W&B's default
        if (name, minimizes) != (metric, minimize):
            advice = "and --minimize" if minimizes else "without --minimize"
            raise ConfigError(f"{path} has another goal than the command. Give --metric {name} {advice}.")
    return content["parameters"]


def numbers_taken(flags: Sequence[str], config: Mapping[str, Any], earlier: Space, key: str) -> Takes:
    """The numbers that an option is declared to take. `config` is what the `flags` come to."""
    if isinstance(value_at(config, key), float):
        return Takes.FRACTIONS
    if ".wrappers." in key:  # two wrappers may declare one name differently
        return Takes.EITHER
    if earlier:  # it may choose the class whose option this is
        flags = [*flags, *as_flags(as_texts(next(corners(earlier))))]
    classes = read_request(list(flags)).option_types().classes_of(key)
    if int in classes:
        return Takes.EITHER if float in classes else Takes.COUNTS
    return Takes.FRACTIONS if float in classes else Takes.EITHER


def as_texts(parameters: Mapping[str, object]) -> dict[str, str]:
    """A trial's values, as flags give them."""
    return {key: f"{value:.7g}" if isinstance(value, float) else str(value) for key, value in parameters.items()}


def corners(space: Space) -> Iterator[dict[str, object]]:
    """A few settings that hold every choice, and both ends of every range."""
    ends = {key: _ends(distribution) for key, distribution in space.items()}
    for at in range(max(map(len, ends.values()))):
        yield {key: values[at % len(values)] for key, values in ends.items()}


def _ends(distribution: BaseDistribution) -> Sequence[object]:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    return vars(distribution)["low"], vars(distribution)["high"]


def have_same_ends(first: BaseDistribution, second: BaseDistribution) -> bool:
    """Whether two ranges differ at most in that one has only whole numbers."""
    if isinstance(first, CategoricalDistribution) or isinstance(second, CategoricalDistribution):
        return False
    one, other = ({**vars(range_), "step": vars(range_)["step"] or 1} for range_ in (first, second))
    return one == other


def describe(space: Space) -> str:
    """A line for each option."""
    lines = []
    for key, values in space.items():
        if isinstance(values, CategoricalDistribution):
            lines.append(f"  {key}: {', '.join(map(str, values.choices))}")
            continue
        assert isinstance(values, IntDistribution | FloatDistribution)
        kind = "whole numbers" if isinstance(values, IntDistribution) else "any number"
        line = f"  {key}: {kind} from {values.low:.7g} to {values.high:.7g}"
        if values.log:
            line += ", on a log scale"
        if values.step not in (None, 1):
            line += f", in steps of {values.step:.7g}"
        lines.append(line)
    return "\n".join(lines)


def _entries(given: Mapping[str, Any], path: str) -> Iterator[tuple[str, Any]]:
    for name, values in given.items():
        key = f"{path}{name}".replace(".init_args", "")
        if isinstance(values, Mapping) and set(values) == {"parameters"}:  # as W&B nests them
            values = values["parameters"]
        if isinstance(values, Mapping) and values and not _gives_values(key, values):
            yield from _entries(values, f"{key}.")
        else:
            yield key, values


def _gives_values(key: str, given: Mapping[str, Any]) -> bool:
    """Whether a mapping gives an option's values, or further options. An environment's may be called `value`."""
    if any(not isinstance(given.get(name, []), list | Mapping) for name in ("low", "high", *WANDB_RANGE_KEYS)):
        return True
    choices = given.get("values", [given.get("value")])
    if key.endswith("env_kwargs"):
        return isinstance(choices, list) and all(isinstance(choice, Mapping) for choice in choices)
    return "values" in given or "value" in given


def _distribution(key: str, given: Any, takes: Callable[[str], Takes]) -> BaseDistribution:
    if isinstance(given, Mapping):
        keys = set(given) - {"distribution"}
        if keys == {"value"} and given.get("distribution") in (None, "constant"):
            return _choices([given["value"]])
        if keys == {"values"} and given.get("distribution") in (None, "categorical"):
            return _choices(given["values"])
        if {"min", "max"} <= set(given) <= WANDB_RANGE_KEYS:
            return _range(key, _from_wandb(given), takes)
        if {"low", "high"} <= set(given) <= RANGE_KEYS:
            return _range(key, given, takes)
    return _choices(given)


def _choices(values: Any) -> CategoricalDistribution:
    """A choice among values, each as the text of a flag, since a study stores no lists."""
    if not isinstance(values, list) or not values:
        raise ValueError(f"it needs {FORMS}; got {values}.")
    return CategoricalDistribution([one if isinstance(one, str) else on_one_line(one) for one in values])


def _from_wandb(given: Mapping[str, Any]) -> dict[str, Any]:
    """The same range in our form."""
    name = given.get("distribution")
    if name not in (*WANDB_UNIFORM, *WANDB_LOG_OF_VALUES, *WANDB_LOG_OF_EXPONENTS):
        raise ValueError(f"the distribution {name} is not supported. Use uniform, int_uniform or log_uniform_values.")
    low = _number(given["min"])
    high = _number(given["max"])
    if name in WANDB_LOG_OF_EXPONENTS:
        low = math.exp(low)
        high = math.exp(high)
    log = name not in WANDB_UNIFORM
    if name is None:
        return {"low": low, "high": high, "step": given.get("q")}
    if name != "int_uniform" and not name.startswith("q_"):
        return {"low": float(low), "high": float(high), "log": log}
    step = _number(given.get("q", 1))
    if step <= 0 or (log and step != 1):
        raise ValueError(f"{name} with q={step} is not supported. Give a list of values.")
    # W&B rounds each value to a multiple of q.
    return {"low": round(low / step) * step, "high": round(high / step) * step, "log": log, "step": step}


def _range(key: str, given: Mapping[str, Any], takes: Callable[[str], Takes]) -> BaseDistribution:
    log = given.get("log") or False
    if isinstance(log, str):
        log = read_value(log, "log")
    if log not in (True, False):
        raise ValueError(f"log is true or false; got {log}.")
    low = _number(given["low"])
    high = _number(given["high"])
    step = None if given.get("step") is None else _number(given["step"])
    if float(low).is_integer() and float(high).is_integer():
        kind = takes(key)
        has_whole_step = step is None or float(step).is_integer()
        if kind is Takes.COUNTS and not has_whole_step:
            raise ValueError(f"it takes whole numbers, so its step cannot be {step}.")
        if kind is Takes.COUNTS and MaybeThousands in (type(low), type(high)):
            raise ValueError(f"{COUNT_FIX}.")
        has_point = isinstance(low, float) or isinstance(high, float)
        is_whole = kind is Takes.COUNTS or (kind is Takes.EITHER and not has_point) or (log and step == 1)
        if is_whole and has_whole_step:
            return IntDistribution(int(low), int(high), log=bool(log), step=1 if step is None else int(step))
    return FloatDistribution(low, high, log=bool(log), step=step)


def _number(given: object) -> int | float:
    number = read_value(given, "a range") if isinstance(given, str) else given
    if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
        raise ValueError(f"its range needs numbers; got {given}.")
    return number
