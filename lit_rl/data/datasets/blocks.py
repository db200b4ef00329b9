"""Recorded tables cut into blocks of whole episodes, whose faults are reported by field, episode and step."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lit_rl.data.datasets.episode_ends import FLAGS
from lit_rl.data.datasets.lazy import end_to_end, part_of, pieces, row_size
from lit_rl.data.datasets.tables import FAILURES, SUCCESSES, Recorded, Table, leaves_of, map_nested, squeezed, steps_of
from lit_rl.errors import DatasetError

BLOCK_STEPS, BLOCK_BYTES = 2**15, 2**22
CAMERA_SIZE = 1024  # observations with so many numbers stay in their file until they are stored
PER_OBSERVATION = ("observations", "action_masks")  # these may have one more row in each episode


class Block(NamedTuple):
    fields: dict[str, Any]
    first_episode: int
    lengths: np.ndarray  # the steps of each episode
    unmarked_ends: int = 0  # those that only `next_observations` shows
    paid: int | None = None  # the episodes that were given a reward, if the data has none
    piece: tuple[int, int] | None = None  # if only a piece of a column is checked: its first row, and the column's rows

    def refuse(
        self, field: str, bad: np.ndarray, problem: str, values: np.ndarray | None = None, fix: str = ""
    ) -> None:
        """Raise if any of `bad [rows, ...]` is set."""
        if not bad.any():
            return
        row = int(bad.reshape(len(bad), -1).any(1).argmax())
        first, rows = self.piece or (0, len(bad))
        sizes = self.lengths + (rows > self.lengths.sum())
        episode = int(sizes.cumsum().searchsorted(first + row, side="right"))
        shown = "" if values is None else f": {np.array2string(np.squeeze(values[row]), threshold=8)}"
        step = first + row - sizes[:episode].sum()
        raise DatasetError(f"{field} {problem} in episode {self.first_episode + episode}, step {step}{shown}.{fix}")

    def column(self, field: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Finite `values` with rows of `shape`, give or take axes of size 1."""
        if not isinstance(values, np.ndarray) or squeezed(values.shape[1:]) != squeezed(shape):
            found = f"rows of shape {values.shape[1:]}" if isinstance(values, np.ndarray) else "nested entries"
            raise DatasetError(
                f"{field} has {found}, not {shape}, from episode {self.first_episode}, step 0 on. To pick or join "
                f"columns, set dataset_keys, as in {{{field}: [first, second]}}."
            )
        if values.dtype.kind == "f":
            self.refuse(field, ~(abs(values) <= np.finfo(np.float32).max), "is NaN or infinite", values)
        return values.reshape(len(values), *shape)

    def flags(self, field: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        if field not in self.fields:
            return np.zeros(self.lengths.sum(), bool)
        values = self.column(field, self.fields[field], shape)
        self.refuse(field, (values != 0) & (values != 1), "is neither 0 nor 1", values)
        return values.astype(bool)


def blocks_of(source: Recorded) -> Iterator[Block]:
    return map(_with_unmarked_ends, map(_with_rewards, marked_blocks(source)))


def marked_blocks(source: Recorded) -> Iterator[Block]:
    """With the rewards and the ends that the data states. No camera is read for these."""
    return _joined(source.tables) if source.by_episode else _cut(next(source.tables))


def _is_camera(name: str, column: Any) -> bool:
    return name.endswith("observations") and row_size(column) >= CAMERA_SIZE


def has_cameras(block: Block) -> bool:
    return any(_is_camera("observations", leaf) for leaf in leaves_of(block.fields["observations"]))


def _cut(table: Table) -> Iterator[Block]:
    if not (steps := steps_of(table)):
        return
    lengths = _lengths(table, steps)
    extra = {name: _extra_rows(name, value, lengths, 0) for name, value in table.items()}
    starts = np.append(0, lengths.cumsum())
    cuts = [0, *(np.diff(starts[:-1] // _block_steps(table)).nonzero()[0] + 1).tolist(), len(lengths)]
    for first, end in itertools.pairwise(cuts):
        fields = {}
        for name, value in table.items():
            rows = int(starts[first] + extra[name] * first), int(starts[end] + extra[name] * end)
            fields[name] = map_nested(functools.partial(_rows_of, name, *rows), value)
        yield Block(fields, first, lengths[first:end])


def _rows_of(name: str, first: int, end: int, column: Any) -> Any:
    return part_of(column, first, end) if _is_camera(name, column) else np.asarray(column[first:end])


def _joined(episodes: Iterator[Table]) -> Iterator[Block]:
    """Neighbours that are laid out alike share a block, as NumPy's cost is per call."""
    waiting: list[Table] = []
    first, steps, layout = 0, 0, None
    for number, table in enumerate(episodes):
        length = np.array([steps_of(table)])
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
    def join(name: str, *parts: Any) -> Any:
        return end_to_end(parts) if _is_camera(name, parts[0]) else np.concatenate([part[:] for part in parts])

    fields = {name: map_nested(functools.partial(join, name), *(one[name] for one in episodes)) for name in episodes[0]}
    return Block(fields, first, np.array(list(map(steps_of, episodes))))


def _block_steps(table: Table) -> int:
    row_bytes = sum(row_size(leaf) * leaf.dtype.itemsize for leaf in leaves_of(table["observations"]))
    return max(min(BLOCK_STEPS, BLOCK_BYTES // max(row_bytes, 1)), 1)


def _with_rewards(block: Block) -> Block:
    """Without rewards, an episode that is not known to have failed terminates with a reward of 1."""
    if "rewards" in block.fields:
        return block
    ends, paid = block.lengths.cumsum(), np.zeros(block.lengths.sum(), bool)
    starts = ends - block.lengths
    paid[ends - 1] = ~np.logical_or.reduceat(block.flags(FAILURES), starts)
    if SUCCESSES in block.fields:
        paid[ends - 1] &= np.logical_or.reduceat(block.flags(SUCCESSES), starts)
    fields = {**block.fields, "rewards": paid.astype(np.float32), "terminals": block.flags("terminals") | paid}
    return block._replace(fields=fields, paid=int(paid.sum()))


def _with_unmarked_ends(block: Block) -> Block:
    """Where a step's next observation is not the one that follows, its episode was cut: shuffled or filtered."""
    ends = np.zeros(block.lengths.sum(), bool)

    def compare(seen: Any, following: Any) -> None:
        if len(seen) == len(ends) and hasattr(following, "shape") and row_size(seen) == row_size(following):
            for rows in pieces(seen, len(ends) - 1):
                ends[rows] |= _differ(seen[rows.start + 1 : rows.stop + 1], following[rows])

    if "next_observations" in block.fields:
        try:
            map_nested(compare, block.fields["observations"], block.fields["next_observations"])
        except (KeyError, IndexError, ValueError) as error:
            raise DatasetError("next_observations must have the same entries as observations.") from error
    ends[block.lengths.cumsum() - 1] = True
    lengths = np.diff(ends.nonzero()[0], prepend=-1)
    return block._replace(lengths=lengths, unmarked_ends=len(lengths) - len(block.lengths))


def _differ(seen: np.ndarray, following: np.ndarray) -> np.ndarray:
    seen, following = seen.reshape(len(seen), -1), following.reshape(len(seen), -1)
    if not (rounding := [np.finfo(side.dtype) for side in (seen, following) if side.dtype.kind == "f"]):
        return (seen != following).any(1)
    coarsest = max(rounding, key=lambda limits: limits.eps)  # one of the two may have been stored with less precision
    close = np.isclose(seen, following, max(1e-6, float(coarsest.eps)), float(coarsest.smallest_subnormal))
    return (~close & np.isfinite(seen) & np.isfinite(following)).any(1)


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
