"""Recorded tables cut into blocks of whole episodes, whose faults are reported by field, episode and step."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lit_rl.core.errors import DatasetError
from lit_rl.data.datasets.episode_ends import FLAGS
from lit_rl.data.datasets.tables import Source, Table, leaves_of, map_nested

BLOCK_STEPS, BLOCK_BYTES = 2**15, 2**22
PER_OBSERVATION = ("observations", "action_masks")  # these may have one more row in each episode


class Block(NamedTuple):
    fields: dict[str, Any]
    first_episode: int
    lengths: np.ndarray  # the steps of each episode
    unmarked_ends: int = 0  # those that only `next_observations` shows

    def refuse(self, field: str, bad: np.ndarray, problem: str, values: np.ndarray | None = None) -> None:
        """Raise if any of `bad [rows, ...]` is set."""
        if not bad.any():
            return
        row = int(bad.reshape(len(bad), -1).any(1).argmax())
        sizes = self.lengths + (len(bad) > self.lengths.sum())
        episode = int(sizes.cumsum().searchsorted(row, side="right"))
        shown = "" if values is None else f": {np.array2string(np.squeeze(values[row]), threshold=8)}"
        step = row - sizes[:episode].sum()
        raise DatasetError(f"{field} {problem} in episode {self.first_episode + episode}, step {step}{shown}.")

    def column(self, field: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Finite `values` with rows of `shape`, give or take axes of size 1."""
        if not isinstance(values, np.ndarray) or _squeezed(values.shape[1:]) != _squeezed(shape):
            found = f"rows of shape {values.shape[1:]}" if isinstance(values, np.ndarray) else "nested entries"
            raise DatasetError(f"{field} has {found}, not {shape}, from episode {self.first_episode}, step 0 on.")
        if values.dtype.kind == "f":
            self.refuse(field, ~(abs(values) <= np.finfo(np.float32).max), "is NaN or infinite", values)
        return values.reshape(len(values), *shape)

    def flags(self, field: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        if field not in self.fields:
            return np.zeros(self.lengths.sum(), bool)
        values = self.column(field, self.fields[field], shape)
        self.refuse(field, (values != 0) & (values != 1), "is neither 0 nor 1", values)
        return values.astype(bool)


def blocks_of(source: Source) -> Iterator[Block]:
    blocks = _joined(source.tables) if source.by_episode else _cut(next(source.tables))
    return map(_with_unmarked_ends, blocks)


def _cut(table: Table) -> Iterator[Block]:
    if not (steps := table["rewards"].shape[0]):
        return
    lengths = _lengths(table, steps)
    extra = {name: _extra_rows(name, value, lengths, 0) for name, value in table.items()}
    starts = np.append(0, lengths.cumsum())
    cuts = [0, *(np.diff(starts[:-1] // _block_steps(table)).nonzero()[0] + 1).tolist(), len(lengths)]
    for first, end in itertools.pairwise(cuts):
        fields = {}
        for name, value in table.items():
            rows = slice(int(starts[first] + extra[name] * first), int(starts[end] + extra[name] * end))
            fields[name] = map_nested(lambda leaf, rows=rows: np.asarray(leaf[rows]), value)
        yield Block(fields, first, lengths[first:end])


def _joined(episodes: Iterator[Table]) -> Iterator[Block]:
    """Neighbours that are laid out alike share a block, as NumPy's cost is per call."""
    waiting: list[Table] = []
    first, steps, layout = 0, 0, None
    for number, table in enumerate(episodes):
        length = np.array(table["rewards"].shape[:1])
        own = {
            name: (_extra_rows(name, value, length, number), map_nested(lambda leaf: leaf.shape[1:], value))
            for name, value in table.items()
        }
        if waiting and (own != layout or not length[0] or steps >= _block_steps(table)):
            yield _join(waiting, first)
            waiting, steps = [], 0
        if length[0]:
            first, steps, layout = first if waiting else number, steps + length[0], own
            waiting.append(table)
    if waiting:
        yield _join(waiting, first)


def _join(episodes: list[Table], first: int) -> Block:
    lengths = np.array([episode["rewards"].shape[0] for episode in episodes])
    return Block(map_nested(lambda *parts: np.concatenate(parts), *episodes), first, lengths)


def _block_steps(table: Table) -> int:
    row_bytes = sum(math.prod(leaf.shape[1:]) * leaf.dtype.itemsize for leaf in leaves_of(table["observations"]))
    return max(min(BLOCK_STEPS, BLOCK_BYTES // max(row_bytes, 1)), 1)


def _with_unmarked_ends(block: Block) -> Block:
    """Where a step's next observation is not the one that follows, its episode was cut: shuffled or filtered."""
    ends = np.zeros(block.lengths.sum(), bool)

    def compare(seen: np.ndarray, following: Any) -> None:
        if len(seen) == len(ends) and seen.size == np.size(following):
            seen, following = seen.reshape(len(ends), -1)[1:], following.reshape(len(ends), -1)[:-1]
            # One of the two may have been stored with less precision.
            rounding = [np.finfo(side.dtype) for side in (seen, following) if side.dtype.kind == "f"]
            coarsest = max(rounding, key=lambda limits: limits.eps, default=None)
            rtol, atol = (max(1e-6, float(coarsest.eps)), float(coarsest.smallest_subnormal)) if coarsest else (0, 0)
            differs = ~np.isclose(seen, following, rtol, atol) & np.isfinite(seen) & np.isfinite(following)
            ends[:-1] |= differs.any(1)

    if "next_observations" in block.fields:
        try:
            map_nested(compare, block.fields["observations"], block.fields["next_observations"])
        except (KeyError, IndexError, ValueError) as error:
            raise DatasetError("next_observations must have the same entries as observations.") from error
    ends[block.lengths.cumsum() - 1] = True
    lengths = np.diff(ends.nonzero()[0], prepend=-1)
    return block._replace(lengths=lengths, unmarked_ends=len(lengths) - len(block.lengths))


def _lengths(table: Table, steps: int) -> np.ndarray:
    ends = np.zeros(steps, bool)
    for name in FLAGS:
        if name in table:
            if table[name].size != steps:
                raise DatasetError(f"{name} has shape {table[name].shape}, but there are {steps:,} rewards.")
            ends |= table[name].ravel() == 1
    ends[-1] = True  # a last episode that was cut short counts as truncated
    return np.diff(ends.nonzero()[0], prepend=-1)


def _extra_rows(name: str, value: Any, lengths: np.ndarray, first_episode: int) -> int:
    """How many rows a field has in each episode beyond one a step."""
    steps, found = int(lengths.sum()), {leaf.shape[0] for leaf in leaves_of(value)}
    allowed = [steps, steps + len(lengths)] if name in PER_OBSERVATION else [steps]
    if len(found) != 1 or min(found) not in allowed:
        where = f"episode {first_episode}" if len(lengths) == 1 else f"{len(lengths):,} episodes"
        raise DatasetError(
            f"{name} has {' or '.join(map(str, sorted(found)))} rows, but the {steps:,} steps of {where} need "
            f"{' or '.join(map(str, allowed))}."
        )
    return allowed.index(min(found))


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
