"""Spaces to plain data and back, and the walk over nested spaces."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lit_rl.errors import ConfigError
from lit_rl.runs.options.typed_values import SCALARS, plain_scalar

AnySpace = Space[Any]
Path = tuple[str | int, ...]
LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def walk(space: Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each leaf space with the keys and indices that lead to it."""
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from walk(child, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from walk(child, (*path, index))
    elif isinstance(space, LEAF_SPACES):
        yield path, space
    else:
        advice = "Wrap"
        if path:
            advice = f"Leave {leaf_name(path)} out by naming the others in data.observation_keys, or wrap"
        raise ConfigError(
            f"The space {space} is not supported. {advice} the environment so that it uses Box, Discrete, "
            "MultiDiscrete, MultiBinary, or a Dict or Tuple of these."
        )


def nested(space: Space, leaves: Iterator[Any]) -> Any:
    """A value shaped like the space, from its leaves in the order of `walk`."""
    if isinstance(space, spaces.Dict):
        return {key: nested(child, leaves) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(child, leaves) for child in space.spaces)
    return next(leaves)


def with_leaves(space: Space, leaves: Iterator[Space]) -> Space:
    """A space of the same structure, with other leaves in the order of `walk`."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_leaves(child, leaves)) for key, child in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([with_leaves(child, leaves) for child in space.spaces])
    return next(leaves)


def leaf_name(path: Path) -> str:
    return ".".join(str(plain_key(key)) for key in path)


def plain_key(key: Any) -> Any:
    """The built-in value that finds the same entry, for a key such as NumPy's text or a StrEnum."""
    if isinstance(key, tuple):
        return tuple(map(plain_key, key))
    key = plain_scalar(key)
    if type(key) in SCALARS:
        return key
    raise ConfigError(f"The Dict key {key!r} cannot be stored in a checkpoint. Use text, numbers or a StrEnum.")


def follow(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def from_foreign(space: Any) -> Space:
    """Gymnasium's twin of a space from the old `gym`, or from a simulator that has classes of the same names."""
    kind = type(space).__name__
    if isinstance(space, Space):
        return space
    if kind == "Dict":
        return spaces.Dict([(key, from_foreign(child)) for key, child in space.spaces.items()])
    if kind == "Tuple":
        return spaces.Tuple(map(from_foreign, space.spaces))
    if kind == "Discrete":
        return spaces.Discrete(int(space.n))
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(space.nvec)
    if kind == "Box":
        low = np.full(space.shape, space.low, space.dtype)
        high = np.full(space.shape, space.high, space.dtype)
        return spaces.Box(low, high, dtype=low.dtype.type)
    raise ConfigError(f"The space {space} is not supported. Declare Gymnasium's spaces instead.")


def describe(space: Any) -> dict[str, Any]:
    """A space as data that a checkpoint can hold."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[plain_key(key), describe(child)] for key, child in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [describe(child) for child in space.spaces]}
    dtype = str(space.dtype)
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist(), "dtype": dtype}
    shape = [int(size) for size in space.shape]
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": shape}
    return {"type": "Box", "shape": shape, "low": _compact(space.low), "high": _compact(space.high), "dtype": dtype}


def rebuild(plain: dict[str, Any]) -> Space:
    """The inverse of `describe`."""
    kind = plain["type"]
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(child)) for key, child in plain["spaces"]])
    if kind == "Tuple":
        return spaces.Tuple([rebuild(child) for child in plain["spaces"]])
    if kind == "Discrete":
        return spaces.Discrete(plain["n"], start=plain["start"], dtype=plain["dtype"])
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(plain["nvec"], dtype=plain["dtype"], start=plain["start"])
    shape = tuple(plain["shape"])
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    low = np.full(shape, plain["low"], dtype=plain["dtype"])
    high = np.full(shape, plain["high"], dtype=plain["dtype"])
    return spaces.Box(low, high, shape, dtype=plain["dtype"])


def _compact(bound: np.ndarray) -> Any:
    """A bound as a list, or as one number if all are equal, which keeps an image's description small."""
    if bound.size and (bound == bound.flat[0]).all():
        return bound.flat[0].item()
    return bound.tolist()
