"""Recorded episodes, checked and put into a storage."""

import dataclasses
import sys
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym_spaces
from lightning.pytorch.utilities import rank_zero_only

from lit_rl.core.errors import ConfigError, DatasetError
from lit_rl.core.needs import SequenceNeeds
from lit_rl.data.datasets.blocks import Block, blocks_of
from lit_rl.data.datasets.inferred_spaces import infer_spaces
from lit_rl.data.datasets.sources import open_source
from lit_rl.data.replay.ram_check import check_memory
from lit_rl.data.replay.samplers import TREE_BYTES_PER_ROW
from lit_rl.data.replay.storage import OBS, Storage, row_bytes
from lit_rl.spaces import Spaces
from lit_rl.spaces.actions import UNBOUNDED
from lit_rl.spaces.description import Path, walk
from lit_rl.spaces.observations import MASK_KEY
from lit_rl.spaces.values import choices_of

BOUNDS_TOLERANCE = 1e-5  # of a Box's range: recorded actions are often rounded


class Dataset(NamedTuple):
    storage: Storage
    fingerprint: int  # of all episodes, whichever share is held
    episodes: int
    mean_return: float
    report: str  # what was read, in words

    @property
    def size_bytes(self) -> int:
        """With a sampler's weights."""
        storage = self.storage
        return storage.capacity * (
            row_bytes(storage.spaces, storage.frame_stack, storage.sequences) + TREE_BYTES_PER_ROW
        )


def load_dataset(
    source: Any,
    spaces: Spaces | None = None,
    frame_stack: int = 1,
    sequences: SequenceNeeds | None = None,
    share: tuple[int, int] = (0, 1),
    observation_keys: Sequence[str] | None = None,
) -> Dataset:
    """Check every episode, and keep those whose number is `share[0]` modulo `share[1]`.

    Without `spaces`, they are the data set's own, or are inferred from its arrays, with the `observation_keys`.
    """
    if spaces is not None and spaces.players:
        raise ConfigError("Data sets hold one player's steps, so they cannot train a team.")
    if spaces is None:
        used = None if observation_keys is None else [tuple(key.split(".")) for key in observation_keys]
        with open_source(source, used) as opened:
            spaces = infer_spaces(opened, observation_keys)
    sequences = sequences and dataclasses.replace(sequences, stored_state={})
    with open_source(source, spaces.observations.paths) as opened:
        check_memory(opened.most_rows, opened.most_rows // share[1], 1, row_bytes(spaces, frame_stack, sequences))
        storage = Storage(spaces, max(opened.most_rows, 1), frame_stack, 1, sequences)
        checksums, usable, total_return = dict.fromkeys(storage.columns, 0), 0, 0.0
        episodes = steps = terminated = unmarked = 0
        for block in blocks_of(opened):
            rows, sizes = _rows(block, storage)
            for name in checksums.keys() - {"opens"}:
                column = np.ascontiguousarray(rows[name], storage.columns[name].dtype)
                checksums[name] = zlib.crc32(column.tobytes(), checksums[name])
            mine = ((usable + np.arange(len(sizes))) % share[1] == share[0]).repeat(sizes)
            if storage.written + mine.sum() > storage.capacity:
                raise DatasetError("The data set holds more steps than its metadata says.")
            if mine.any():
                storage.append(rows if mine.all() else {name: column[mine] for name, column in rows.items()})
            usable, total_return = usable + len(sizes), total_return + block.fields["rewards"].sum(dtype=np.float64)
            episodes, steps = episodes + len(block.lengths), steps + int(block.lengths.sum())
            terminated, unmarked = terminated + int(block.flags("terminals").sum()), unmarked + block.unmarked_ends
    if usable < share[1]:
        needed = "no step to learn from" if share[1] == 1 else f"{usable} episode(s), too few for {share[1]} ranks"
        raise DatasetError(f"The data set has {needed}.")
    mean_return = float(total_return / episodes)
    report = f"{episodes:,} episodes ({terminated:,} terminated), {steps:,} steps, mean return {mean_return:,.1f}."
    if unmarked:
        report += f" {unmarked:,} of them end only because next_observations is not the observation that follows."
    if usable < episodes:
        report += f" {episodes - usable:,} of them have no step whose outcome is known, and are not used."
    if opened.left_out:
        report += f" Left out: {', '.join(opened.left_out)}."
    return Dataset(storage, zlib.crc32(repr(checksums).encode()), usable, mean_return, report)


@rank_zero_only
def announce(dataset: Dataset, role: str) -> None:
    print(f"{role}: {dataset.report}", file=sys.stderr)


def _rows(block: Block, storage: Storage) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """A block as a storage's rows, and how many each episode has.

    An episode without its last observation or mask repeats the one before if it terminated. Otherwise it loses
    its last step.
    """
    spaces, fields, lengths = storage.spaces, block.fields, block.lengths
    episode = np.arange(len(lengths)).repeat(lengths + 1)
    age = np.arange(len(episode)) - (np.cumsum(lengths + 1) - lengths - 1)[episode]
    is_last = age == lengths[episode]
    led_here, acted_on = np.arange(len(episode)) - episode - 1, np.arange(len(episode)) - episode - is_last
    steps = {"action": _actions(block, spaces), "reward": block.column("rewards", fields["rewards"], ())}
    steps["terminated"], _ = block.flags("terminals"), block.flags("timeouts")
    rows = {name: column[led_here] for name, column in steps.items()}
    for column in rows.values():
        column[age == 0] = 0
    complete = True
    for path, (name, leaf) in zip(spaces.observations.paths, spaces.observations.leaves.items(), strict=True):
        rows[OBS + name] = seen = _observations(block, "observations", path, leaf, storage.frame_stack)
        if len(seen) < len(episode):
            rows[OBS + name] = seen[acted_on]
            if complete := "next_observations" in fields:
                following = _observations(block, "next_observations", path, leaf, storage.frame_stack)
                rows[OBS + name][is_last] = following[lengths.cumsum() - 1]
    if spaces.masked:
        rows["mask"] = masks = _masks(block, spaces)
        if len(masks) < len(episode):
            rows["mask"], complete = masks[acted_on], False
        legal = np.take_along_axis(rows["mask"][~is_last], steps["action"] + spaces.actions.offsets, 1)
        block.refuse("actions", ~legal, "is illegal under its mask", steps["action"])
        rows["mask"][is_last & ~rows["terminated"] & ~spaces.actions.has_legal_action(rows["mask"])] = True
    rows["back"] = age > 0
    if storage.sequences is not None:
        rows["opens"] = storage.opens(age)
    if complete:
        return rows, lengths + 1
    sizes = lengths + rows["terminated"][is_last]
    keep = (age < sizes[episode]) & (sizes[episode] > 1)
    return {name: column[keep] for name, column in rows.items()}, sizes[sizes > 1]


def _entry(block: Block, field: str, path: Path) -> tuple[str, Any]:
    name, value = "/".join(map(str, (field, *path))), block.fields[field]
    for key in path:
        children = dict(enumerate(value)) if isinstance(value, tuple) else value
        if not isinstance(children, dict) or not {key, str(key)} & set(children):
            raise DatasetError(f"The data set has no {name}.")
        value = children.get(key, children.get(str(key)))
    return name, value


def _observations(block: Block, field: str, path: Path, leaf: Any, frame_stack: int) -> np.ndarray:
    """Under frame stacking, data may hold whole stacks or single frames."""
    name, values = _entry(block, field, path)
    if frame_stack == 1:
        return _within(block, name, block.column(name, values, leaf.shape), leaf)
    stacked = np.size(values[:1]) == np.prod(leaf.shape)
    frames = block.column(name, values, leaf.shape)[:, -1] if stacked else block.column(name, values, leaf.shape[1:])
    return _within(block, name, frames[:, None], leaf)[:, 0]


def _within(block: Block, name: str, values: np.ndarray, leaf: Any) -> np.ndarray:
    """Check the values of a discrete space. Box bounds are not held against observations."""
    if isinstance(leaf, gym_spaces.Box):
        with np.errstate(over="ignore", invalid="ignore"):
            cast = values.astype(leaf.dtype, copy=False)
        outside = ~np.isfinite(cast) if leaf.dtype.kind == "f" else values != cast
    else:
        start, count = choices_of(leaf)
        outside = (values < start) | (values >= start + count) | (values % 1 != 0)
    block.refuse(name, outside, f"is outside {leaf}", values)
    return values


def _actions(block: Block, spaces: Spaces) -> np.ndarray:
    columns = []
    for path, leaf in walk(spaces.action_space):
        name, values = _entry(block, "actions", path)
        values = _within(block, name, block.column(name, values, leaf.shape), leaf)
        if isinstance(leaf, gym_spaces.Box):
            span = leaf.high.astype(np.float64).clip(max=UNBOUNDED) - leaf.low.astype(np.float64).clip(min=-UNBOUNDED)
            slack = BOUNDS_TOLERANCE * np.where(span < UNBOUNDED / 2, span, 1)
            block.refuse(name, (values < leaf.low - slack) | (values > leaf.high + slack), f"is outside {leaf}", values)
            values = values.clip(leaf.low, leaf.high)
        columns.append((values.astype(spaces.actions.dtype) - getattr(leaf, "start", 0)).reshape(len(values), -1))
    return np.concatenate(columns, 1)


def _masks(block: Block, spaces: Spaces) -> np.ndarray:
    size = spaces.actions.mask_size
    if spaces.observations.holds_mask and MASK_KEY in block.fields["observations"]:
        given = spaces.observations.current_mask(block.fields["observations"][MASK_KEY], size)
        block = block._replace(fields={"action_masks": given})
    if "action_masks" not in block.fields:
        raise DatasetError(f"The environment has action masks, but episode {block.first_episode} has no action_masks.")
    return block.flags("action_masks", (size,))
