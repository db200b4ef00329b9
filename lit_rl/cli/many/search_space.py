"""The options that `lit-rl tune` may change, and the values that each may take."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

import lit_rl
from lit_rl.cli.config_files import on_one_line
from lit_rl.cli.many.flags import may_vary
from lit_rl.core.errors import ConfigError
from lit_rl.core.recipes import constructors
from lit_rl.results.settings import Options

Space = dict[str, BaseDistribution]
RANGE_KEYS = {"low", "high", "log", "step"}
FORMS = "a list of values, or {low: 1e-4, high: 1e-2, log: true}"

_GAMMAS = [0.9, 0.95, 0.98, 0.99, 0.995]
_SIZES = [[64, 64], [128, 128], [256, 256]]
_COMMON: dict[str, object] = {
    "model.lr": {"low": 1e-4, "high": 5e-3, "log": True},
    "model.normalize_obs": [True, False],
}
_VALUES = {**_COMMON, "model.gamma": _GAMMAS, "model.reward_scale": [0.01, 0.1, 1.0]}
_REPLAY = {
    **_VALUES,
    "model.hidden_sizes": _SIZES,
    "model.n_step": [1, 3, 5, 10],
    "model.target_tau": {"low": 0.005, "high": 0.2, "log": True},
    "data.batch_size": [64, 128, 256],
}
_ROLLOUTS = {**_VALUES, "model.passes": [2, 4, 10], "data.rollout_length": [16, 32, 64, 128]}
_ENTROPY = {"model.entropy_weight": [0.0, 0.001, 0.01, 0.05]}
_EPSILON = {"model.exploration.end": [0.01, 0.05, 0.1]}

# The first class that fits counts, so subclasses come first. A key that a run does not have is left out.
DEFAULT_SPACES: dict[str, dict[str, object]] = {
    "CQL": {**_REPLAY, "model.conservative.weight": {"low": 0.1, "high": 10.0, "log": True}},
    "BCQ": {**_REPLAY, "model.constraint.threshold": [0.1, 0.3, 0.5]},
    "QAgent": {**_REPLAY, **_EPSILON},
    "SAC": {**_REPLAY, "model.layer_norm": [True, False], "model.temperature": {"low": 0.01, "high": 1.0, "log": True}},
    "TD3BC": {**_REPLAY, "model.q_weight": {"low": 0.1, "high": 10.0, "log": True}},
    "TD3": {**_REPLAY, "model.layer_norm": [True, False], "model.exploration.std": [0.05, 0.1, 0.3]},
    "IQL": {**_REPLAY, "model.expectile": [0.7, 0.8, 0.9], "model.inverse_temperature": [1.0, 3.0, 10.0]},
    "BC": {**_COMMON, "model.hidden_sizes": _SIZES, "model.layer_norm": [True, False]},
    "PPO": {**_ROLLOUTS, **_ENTROPY, "model.gae_lambda": [0.8, 0.9, 0.95], "model.clip_range": [0.1, 0.2, 0.3]},
    "PQN": {**_ROLLOUTS, **_EPSILON, "model.q_lambda": [0.5, 0.65, 0.8, 0.95]},
    "IC3Net": {**_VALUES, **_ENTROPY, "model.value_weight": [0.5, 2.0, 10.0], "model.initial_gate_rate": [0.5, 0.97]},
    "Agent": _VALUES,
}


def default_space(agent: type, options: Options, flags: Sequence[str]) -> dict[str, object]:
    """An option that a flag sets stays as it is."""
    family = next(space for name, space in DEFAULT_SPACES.items() if issubclass(agent, getattr(lit_rl, name)))
    fixed = {flag.lstrip("-").partition("=")[0].replace(".init_args", "") for flag in flags if flag.startswith("--")}
    has = {*options, "model.target_tau"} if issubclass(agent, lit_rl.OffPolicyAgent) else {*options}
    has |= set() if issubclass(agent, lit_rl.IC3Net) or "data.capacity" in has else {"data.rollout_length"}
    has -= {"data.rollout_length"} if "data.total_updates" in has else set()
    return {key: values for key, values in family.items() if key in has and key not in fixed}


def whole_numbers(agent: type, options: Options) -> dict[str, bool]:
    """For each option that is known, whether it is a count. One without a value has only its declared type to tell."""
    inits = reversed(list(constructors(agent)))
    declared = {name: kind for init in inits for name, kind in getattr(init, "__annotations__", {}).items()}
    fractions = {f"model.{name}": False for name, kind in declared.items() if "float" in str(kind)}
    return {key: value.isdigit() for key, value in options.items()} | fractions


def read_space(given: Mapping[str, Any], is_count: Mapping[str, bool]) -> Space:
    if not (space := {key: _distribution(key, values, is_count.get(key, True)) for key, values in _entries(given, "")}):
        raise ConfigError(f"The space has nothing to change. Give each key {FORMS}.")
    return space


def as_flags(parameters: Mapping[str, object]) -> list[str]:
    return [f"--{key}={f'{value:.7g}' if isinstance(value, float) else value}" for key, value in parameters.items()]


def corners(space: Space) -> Iterator[dict[str, object]]:
    """A few settings that hold every choice, and both ends of every range."""
    ends = {
        key: own.choices if isinstance(own, CategoricalDistribution) else (vars(own)["low"], vars(own)["high"])
        for key, own in space.items()
    }
    for at in range(max(map(len, ends.values()))):
        yield {key: values[at % len(values)] for key, values in ends.items()}


def _entries(given: Mapping[str, Any], path: str) -> Iterator[tuple[str, Any]]:
    for key, values in given.items():
        if isinstance(values, Mapping) and values and not {"low", "high"} & set(values):
            yield from _entries(values, f"{path}{key}.")
        else:
            yield f"{path}{key}".replace(".init_args", ""), values


def _distribution(key: str, values: Any, is_count: bool) -> BaseDistribution:
    if not may_vary(key):
        raise ConfigError(f"A space cannot change {key}.")
    if isinstance(values, list) and values:  # as the text of flags, since a study stores no lists
        return CategoricalDistribution(
            [value if isinstance(value, str) else on_one_line([value])[1:-1] for value in values]
        )
    if not (isinstance(values, Mapping) and {"low", "high"} <= set(values) <= RANGE_KEYS):
        raise ConfigError(f"In the space, {key} needs {FORMS}; got {values}.")
    numbers = [values[name] for name in ("low", "high", "step") if name in values]
    if not all(
        type(number) is not bool and isinstance(number, int | float) and math.isfinite(number) for number in numbers
    ):
        raise ConfigError(f"In the space, the range of {key} needs numbers; got {values}.")
    # `{low: 0, high: 1}` is a range of fractions if the option holds one.
    try:
        if is_count and all(float(number).is_integer() for number in numbers):
            return IntDistribution(
                int(values["low"]), int(values["high"]), values.get("log", False), int(values.get("step", 1))
            )
        return FloatDistribution(**values)
    except ValueError as error:
        raise ConfigError(f"In the space, {key}: {error}") from error
