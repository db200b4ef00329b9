"""Nested observations as one array for each leaf."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lit_rl.core.errors import ConfigError
from lit_rl.spaces.description import follow, walk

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
        self.leaves: dict[str, Any] = {".".join(map(str, path)): leaf for path, leaf in found}
        if not found or len(self.leaves) < len(found):
            raise ConfigError(f"The observation space needs at least one leaf, and distinct names: {space}.")
        self.nested = self.paths != [()]

    def split(self, obs: Any) -> list[Any]:
        """The leaves of one observation, in order."""
        return [follow(obs, path) for path in self.paths] if self.nested else [obs]

    def join(self, leaves: dict[str, np.ndarray], masks: np.ndarray | None) -> Any:
        """A batch of raw observations from its leaves `[B, ...]`: the inverse of `to_batch`."""

        def assemble(space: Any, path: tuple[Any, ...]) -> Any:
            if path == (MASK_KEY,) and masks is not None:
                return (
                    np.tile(masks, np.prod(space.shape) // masks.shape[1]).reshape(-1, *space.shape).astype(space.dtype)
                )
            if isinstance(space, spaces.Dict):
                return {key: assemble(child, (*path, key)) for key, child in space.spaces.items()}
            if isinstance(space, spaces.Tuple):
                return tuple(assemble(child, (*path, index)) for index, child in enumerate(space.spaces))
            return leaves[".".join(map(str, path))]

        return assemble(self.space, ())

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
            arrays = {name: np.array(value, dtype=leaf.dtype, order="C") for (name, leaf), value in values}
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ConfigError(f"The observation does not fit the leaves {self.leaves}: {error!r}.") from error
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
            if not is_usable(arrays[name], leaf):
                raise ConfigError(f"The observation {name} holds NaN, infinity or a value outside {leaf}.")
        return arrays, batched

    def pack(self, leaves: dict[str, Any]) -> Any:
        """The form that networks take: the only leaf of a plain space, else the dictionary."""
        return leaves if self.nested else leaves[""]


def is_usable(array: np.ndarray, space: Any) -> bool:
    """Whether a network can take these values. Box bounds are not held against an environment."""
    if array.dtype.kind == "f":
        return np.count_nonzero(np.isfinite(array)) == array.size
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return not np.count_nonzero((array - space.start) // count)
    return True
