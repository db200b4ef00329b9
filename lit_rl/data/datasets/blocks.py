"""Recorded tables cut into blocks of whole episodes, whose faults are reported by field, episode and step."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lit_rl.backend.trees import map_tree, tree_leaves
from lit_rl.data.datasets.episode_ends import FLAGS, episode_lengths
from lit_rl.data.datasets.lazy import end_to_end, part_of, pieces, row_size
from lit_rl.data.datasets.reading import check_picked
from lit_rl.data.datasets.tables import FAILURES, SUCCESSES, OpenDataset, Table, squeezed, steps_of
from lit_rl.errors import DatasetError

BLOCK_STEPS = 2**15
BLOCK_BYTES = 2**22
CAMERA_SIZE = 1024  # observations with so many numbers stay in their file until they are stored
PER_OBSERVATION = ("observations", "action_masks")  # these may have one more row in each episode


class Block(NamedTuple):
    """Consecutive whole episodes, with each field's rows joined end to end."""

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
        has_last_observations = rows > self.lengths.sum()
        sizes = self.lengths + has_last_observations
        episode = int(sizes.cumsum().searchsorted(first + row, side="right"))
        step = first + row - sizes[:episode].sum()
        message = f"{field} {problem} in episode {self.first_episode + episode}, step {step}"
        if values is not None:
            message += f": {np.array2string(np.squeeze(values[row]), threshold=8)}"
        raise DatasetError(f"{message}.{fix}")

    def column(self, field: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
        """`values` as `[rows, *shape]`. They must be finite, and have that shape but for axes of size 1."""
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
        """A field of zeros and ones as booleans, which are all false if the data lacks it."""
        if field not in self.fields:
            return np.zeros(self.lengths.sum(), bool)
        values = self.column(field, self.fields[field], shape)
        self.refuse(field, (values != 0) & (values != 1), "is neither 0 nor 1", values)
        return values.astype(bool)


def blocks_of(source: OpenDataset) -> Iterator[Block]:
    """The blocks of a data set, with the rewards and the ends that it only implies."""
    for block in marked_blocks(source):
        yield _with_unmarked_ends(_with_rewards(block))


def marked_blocks(source: OpenDataset) -> Iterator[Block]:
    """The blocks with only the rewards and the ends that the data states. No camera is read for these."""
    if source.by_episode:
        return _joined(source.tables, source.picked)
    return _cut(next(source.tables), source.picked)


def _is_camera(name: str, column: Any) -> bool:
    return name.endswith("observations") and row_size(column) >= CAMERA_SIZE


def has_cameras(block: Block) -> bool:
    return any(_is_camera("observations", leaf) for leaf in tree_leaves(block.fields["observations"]))


def _cut(table: Table, picked: frozenset[int] | None) -> Iterator[Block]:
    """Cut one table of many episodes into blocks."""
    steps = steps_of(table)
    if not steps:
        return
    lengths = _lengths(table, steps)
    extra_rows = {name: _extra_rows(name, value, lengths, 0) for name, value in table.items()}
    starts = np.append(0, lengths.cumsum())
    block_numbers = starts[:-1] // _block_steps(table)  # of each episode
    is_read = np.ones(len(lengths), bool)
    if picked is not None:
        check_picked(picked, range(len(lengths)))
        is_read = np.isin(np.arange(len(lengths)), list(picked))
    cuts = (np.flatnonzero(np.diff(block_numbers) | np.diff(is_read)) + 1).tolist()
    for first, end in itertools.pairwise([0, *cuts, len(lengths)]):
        if not is_read[first]:
            continue
        fields = {}
        for name, value in table.items():
            first_row = int(starts[first] + extra_rows[name] * first)
            end_row = int(starts[end] + extra_rows[name] * end)
            fields[name] = map_tree(functools.partial(_rows_of, name, first_row, end_row), value)
        yield Block(fields, first, lengths[first:end])


def _rows_of(name: str, first: int, end: int, column: Any) -> Any:
    if _is_camera(name, column):
        return part_of(column, first, end)
    return np.asarray(column[first:end])


def _joined(episodes: Iterator[Table], picked: frozenset[int] | None) -> Iterator[Block]:
    """Join neighbouring episodes that are laid out alike into blocks, as NumPy's cost is per call."""
    waiting: list[Table] = []
    waiting_steps = 0
    waiting_layout = None
    first = 0
    number = -1
    for number, table in enumerate(episodes):
        is_read = picked is None or number in picked
        steps = steps_of(table) if is_read else 0
        layout = _layout(table, np.array([steps]), number) if is_read else None
        if waiting and (layout != waiting_layout or not steps or waiting_steps >= _block_steps(table)):
            yield _join(waiting, first)
            waiting = []
        if not steps:
            continue
        if not waiting:
            first = number
            waiting_steps = 0
            waiting_layout = layout
        waiting.append(table)
        waiting_steps += steps
    if picked is not None:
        check_picked(picked, range(number + 1))
    if waiting:
        yield _join(waiting, first)


def _layout(episode: Table, lengths: np.ndarray, number: int) -> dict[str, tuple[int, Any]]:
    """For each field, its rows beyond one a step, and the shapes of a row."""
    return {
        name: (_extra_rows(name, value, lengths, number), map_tree(lambda leaf: leaf.shape[1:], value))
        for name, value in episode.items()
    }


def _join(episodes: list[Table], first: int) -> Block:
    def join(name: str, *parts: Any) -> Any:
        if _is_camera(name, parts[0]):
            return end_to_end(parts)
        return np.concatenate([part[:] for part in parts])

    fields = {}
    for name in episodes[0]:
        fields[name] = map_tree(functools.partial(join, name), *(episode[name] for episode in episodes))
    return Block(fields, first, np.array([steps_of(episode) for episode in episodes]))


def _block_steps(table: Table) -> int:
    row_bytes = sum(row_size(leaf) * leaf.dtype.itemsize for leaf in tree_leaves(table["observations"]))
    return max(min(BLOCK_STEPS, BLOCK_BYTES // max(row_bytes, 1)), 1)


def _with_rewards(block: Block) -> Block:
    """Make up rewards for a block without any: an episode that is not known to have failed terminates with a 1."""
    if "rewards" in block.fields:
        return block
    ends = block.lengths.cumsum()
    starts = ends - block.lengths
    paid = np.zeros(block.lengths.sum(), bool)
    paid[ends - 1] = ~np.logical_or.reduceat(block.flags(FAILURES), starts)
    if SUCCESSES in block.fields:
        paid[ends - 1] &= np.logical_or.reduceat(block.flags(SUCCESSES), starts)
    fields = {**block.fields, "rewards": paid.astype(np.float32), "terminals": block.flags("terminals") | paid}
    return block._replace(fields=fields, paid=int(paid.sum()))


def _with_unmarked_ends(block: Block) -> Block:
    """End an episode wherever a step's next observation is not the one that follows, as in shuffled data."""
    ends = np.zeros(block.lengths.sum(), bool)

    def compare(seen: Any, following: Any) -> None:
        if len(seen) == len(ends) and hasattr(following, "shape") and row_size(seen) == row_size(following):
            for rows in pieces(seen, len(ends) - 1):
                ends[rows] |= _differ(seen[rows.start + 1 : rows.stop + 1], following[rows])

    if "next_observations" in block.fields:
        try:
            map_tree(compare, block.fields["observations"], block.fields["next_observations"])
        except (KeyError, IndexError, ValueError) as error:
            raise DatasetError("next_observations must have the same entries as observations.") from error
    ends[block.lengths.cumsum() - 1] = True
    lengths = episode_lengths(ends)
    return block._replace(lengths=lengths, unmarked_ends=len(lengths) - len(block.lengths))


def _differ(seen: np.ndarray, following: np.ndarray) -> np.ndarray:
    """For each row, whether the two differ by more than rounding."""
    seen = seen.reshape(len(seen), -1)
    following = following.reshape(len(seen), -1)
    precisions = [np.finfo(side.dtype) for side in (seen, following) if side.dtype.kind == "f"]
    if not precisions:
        return (seen != following).any(1)
    coarsest = max(precisions, key=lambda limits: limits.eps)  # the two may have been stored in different types
    close = np.isclose(seen, following, rtol=max(1e-6, float(coarsest.eps)), atol=float(coarsest.smallest_subnormal))
    return (~close & np.isfinite(seen) & np.isfinite(following)).any(1)


def _lengths(table: Table, steps: int) -> np.ndarray:
    ends = np.zeros(steps, bool)
    for name in FLAGS:
        if name in table:
            if table[name].size != steps:
                raise DatasetError(f"{name} has shape {table[name].shape}, but there are {steps:,} rewards.")
            ends |= table[name].ravel() == 1
    ends[-1] = True  # a last episode that was cut short counts as truncated
    return episode_lengths(ends)


def _extra_rows(name: str, value: Any, lengths: np.ndarray, first_episode: int) -> int:
    """How many rows a field has in each episode beyond one a step."""
    steps = int(lengths.sum())
    found = {leaf.shape[0] for leaf in tree_leaves(value)}
    allowed = [steps]
    if name in PER_OBSERVATION:
        allowed.append(steps + len(lengths))
    if len(found) != 1 or min(found) not in allowed:
        where = f"episode {first_episode}" if len(lengths) == 1 else f"{len(lengths):,} episodes"
        raise DatasetError(
            f"{name} has {' or '.join(map(str, sorted(found)))} rows, but the {steps:,} steps of {where} need "
            f"{' or '.join(map(str, allowed))}."
        )
    return allowed.index(min(found))
