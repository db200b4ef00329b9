"""Nested observations as one array for each leaf."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lit_rl.errors import ConfigError
from lit_rl.spaces.description import follow, leaf_name, nested, walk
from lit_rl.spaces.values import SPACE_FIX, MisfitError, to_leaf

MASK_KEY = "action_mask"


class ObservationLayout:
    """Names the leaves of an observation space by their dotted path; a plain space has the one leaf `""`.

    A top-level `action_mask` entry is no leaf: it travels as the mask.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.holds_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        self._mask_shape = space[MASK_KEY].shape if self.holds_mask else None  # type: ignore[index]
        found = [(path, leaf) for path, leaf in walk(space) if path[:1] != (MASK_KEY,)]
        self.paths = [path for path, _ in found]
        self.leaves: dict[str, Any] = {leaf_name(path): leaf for path, leaf in found}
        if not found or len(self.leaves) < len(found):
            raise ConfigError(f"The observation space needs at least one leaf, and distinct names: {space}.")
        self.nested = self.paths != [()]

    def split(self, obs: Any) -> list[Any]:
        """The leaves of one observation, in order."""
        if not self.nested:
            return [obs]
        try:
            return [follow(obs, path) for path in self.paths]
        except (LookupError, TypeError) as error:
            raise MisfitError(f"an observation that lacks a part of its space {self.space}", SPACE_FIX) from error

    def join(self, leaves: dict[str, np.ndarray], masks: np.ndarray | None) -> Any:
        """A batch of raw observations from its leaves `[B, ...]`: the inverse of `to_batch`."""
        values = []
        for path, leaf in walk(self.space):
            if path == (MASK_KEY,) and masks is not None:
                frames = np.prod(leaf.shape) // masks.shape[1]
                values.append(np.tile(masks, frames).reshape(-1, *leaf.shape).astype(leaf.dtype))
            else:
                values.append(leaves[leaf_name(path)])
        return nested(self.space, iter(values))

    def blank(self) -> dict[str, np.ndarray]:
        """Leaves that stand in for the observation of a player who is absent."""
        return {name: np.full(leaf.shape, getattr(leaf, "start", 0), leaf.dtype) for name, leaf in self.leaves.items()}

    def current_mask(self, mask: Any, size: int) -> Any:
        """The mask of `size` entries in an observation's mask entry: under frame stacking, the newest."""
        shape = self._mask_shape
        if shape is None or np.prod(shape) == size:
            return mask
        return np.take(mask, -1, axis=-len(shape))

    def to_batch(self, obs: Any) -> tuple[dict[str, np.ndarray], bool]:
        """Leaves `[B, ...]` from one raw observation or a batch, and whether it was a batch.

        A batch has a leading axis on every leaf, as vector environments give it.
        """
        try:
            values = zip(self.leaves.items(), self.split(obs), strict=True)
            arrays = {name: to_leaf(value, leaf, name) for (name, leaf), value in values}
        except MisfitError as error:
            raise ConfigError(f"The observation does not fit the leaves {self.leaves}. Got {error.found}.") from error
        batched = any(arrays[name].shape != leaf.shape for name, leaf in self.leaves.items())
        if not batched:
            arrays = {name: array[None] for name, array in arrays.items()}
        size = next(iter(arrays.values())).shape[:1]
        for name, leaf in self.leaves.items():
            if arrays[name].shape != (*size, *leaf.shape):
                raise ConfigError(
                    f"The observation {name} has shape {arrays[name].shape}; expected {leaf.shape}, "
                    "or that with a leading batch axis."
                )
        return arrays, batched

    def pack(self, leaves: dict[str, Any]) -> Any:
        """The form that networks take: the only leaf of a plain space, else the dictionary."""
        return leaves if self.nested else leaves[""]


def picked(space: Space, keys: Sequence[str] | None, option: str = "observation_keys") -> Space:
    """A Dict space with only these entries, and its mask. A dot leads into a nested Dict."""
    if keys is None:
        return space
    if not isinstance(space, spaces.Dict):
        raise ConfigError(f"{option} needs a Dict observation, not {space}.")
    known = list(_dotted_keys(space))
    for key in keys:
        if key not in known:
            raise ConfigError(f"{option}: there is no {key}. The observation has {', '.join(known)}.")
    return _pruned(space, {*keys, MASK_KEY})


def divided(space: Space, keys: Sequence[str] | None, critic_keys: Sequence[str]) -> tuple[Space, Space | None]:
    """What the policy sees, and what a critic reads beside it. Outside training, a critic's entries may be missing."""
    critic_keys = present(space, critic_keys)
    if not critic_keys:
        return picked(space, keys), None
    if keys is None:
        hidden = (*critic_keys, MASK_KEY)
        keys = [key for key in _dotted_keys(space) if not any(_overlap(key, other) for other in hidden)]
        if not keys:
            raise ConfigError("critic_keys leaves the policy nothing to see. Name its entries in observation_keys.")
    return picked(space, keys), picked(space, critic_keys)


def present(space: Space, keys: Sequence[str]) -> list[str]:
    """Those of the dotted `keys` that the space has."""
    return [key for key in keys if key in set(_dotted_keys(space))]


def _dotted_keys(space: Space, prefix: str = "") -> Iterator[str]:
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield f"{prefix}{key}"
            yield from _dotted_keys(child, f"{prefix}{key}.")


def _overlap(first: str, second: str) -> bool:
    """Whether two dotted keys are the same, or one leads into the other."""
    return f"{first}.".startswith(f"{second}.") or second.startswith(f"{first}.")


def _pruned(space: Any, keys: set[str], prefix: str = "") -> Space:
    kept = []
    for key, child in space.spaces.items():
        name = f"{prefix}{key}"
        if name in keys:
            kept.append((key, child))
        elif keys.intersection(_dotted_keys(child, f"{name}.")):
            kept.append((key, _pruned(child, keys, f"{name}.")))
    return spaces.Dict(kept)
