"""A block of episodes as the rows of a storage, checked against the spaces."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym_spaces

from lit_rl.data.datasets.blocks import Block
from lit_rl.data.datasets.keys import flattened
from lit_rl.data.datasets.lazy import pieces, row_size
from lit_rl.data.datasets.tables import leaves_of
from lit_rl.data.replay.storage import OBS, Storage
from lit_rl.errors import DatasetError
from lit_rl.spaces import Spaces
from lit_rl.spaces.actions import UNBOUNDED
from lit_rl.spaces.description import Path, walk
from lit_rl.spaces.observations import MASK_KEY
from lit_rl.spaces.values import choices_of

BOUNDS_TOLERANCE = 1e-5  # of a Box's range: recorded actions are often rounded


class Rows(NamedTuple):
    columns: dict[str, np.ndarray]  # all but the observations
    observations: dict[str, Iterator[np.ndarray]]  # in pieces, as one episode's frames may be most of the data
    sizes: np.ndarray  # the rows of each episode that is used
    excess: np.ndarray  # how far each action that was clipped lay outside its Box
    guessed: int  # episodes that were cut, and whose last observation stands in for the one after


def rows_of(block: Block, storage: Storage, *, clip_actions: bool, keep_last_steps: bool) -> Rows:
    """An episode without its last observation or mask repeats the one before if it terminated.

    Otherwise it loses its last step, unless that is to be kept.
    """
    spaces, fields, lengths = storage.spaces, block.fields, block.lengths
    episode = np.arange(len(lengths)).repeat(lengths + 1)
    age = np.arange(len(episode)) - (np.cumsum(lengths + 1) - lengths - 1)[episode]
    is_last = age == lengths[episode]
    # For each row: the step that led to it, and the step taken from it. A last row repeats the step before.
    led_here, acted_on = np.arange(len(episode)) - episode - 1, np.arange(len(episode)) - episode - is_last
    actions, excess = _actions(block, spaces, clip_actions)
    steps = {"action": actions, "reward": block.column("rewards", fields["rewards"], ())}
    steps["terminated"] = block.flags("terminals")
    block.flags("timeouts")  # only to check them, as the block's lengths already say where episodes end
    rows = {name: column[led_here] for name, column in steps.items()}
    for column in rows.values():
        column[age == 0] = 0
    has_last = len(leaves_of(fields["observations"])[0]) == len(episode)
    has_next = not has_last and "next_observations" in fields
    complete = has_last or has_next
    if spaces.masked:
        rows["mask"] = masks = _masks(block, spaces)
        if len(masks) < len(episode):
            rows["mask"] = masks[acted_on]
            complete = has_next and spaces.observations.holds_mask and MASK_KEY in fields["next_observations"]
            if complete:
                rows["mask"][is_last] = _masks(block, spaces, "next_observations")[acted_on[is_last]]
        legal = np.take_along_axis(rows["mask"][~is_last], steps["action"] + spaces.actions.offsets, 1)
        block.refuse("actions", ~legal, "is illegal under its mask", steps["action"])
        rows["mask"][is_last & ~rows["terminated"] & ~spaces.actions.has_legal_action(rows["mask"])] = True
    rows["back"] = age > 0
    if storage.sequences is not None:
        rows["opens"] = storage.opens(age)
    cut = ~rows["terminated"][is_last] & (not complete)
    sizes = lengths + 1 - (cut & (not keep_last_steps))
    keep = (age < sizes[episode]) & (sizes[episode] > 1)
    origins = (np.arange(len(episode)) if has_last else acted_on)[keep]
    observations = {
        OBS + name: _pieces(block, path, leaf, storage.frame_stack, origins, is_last[keep] if has_next else None)
        for path, (name, leaf) in zip(spaces.observations.paths, spaces.observations.leaves.items(), strict=True)
    }
    columns = {name: column[keep] for name, column in rows.items()}
    return Rows(columns, observations, sizes[sizes > 1], excess, int(cut.sum()) * keep_last_steps)


def _pieces(
    block: Block, path: Path, leaf: Any, frame_stack: int, origins: np.ndarray, is_next: np.ndarray | None
) -> Iterator[np.ndarray]:
    """Each row comes from the row `origins` of the observations, or where `is_next` of the next observations."""

    def read(field: str, rows: slice) -> np.ndarray:
        name, column = _entry(block, field, path)
        if not hasattr(column, "shape"):
            block.column(name, column, leaf.shape)  # refuses it
        return _observations(block._replace(piece=(rows.start, len(column))), name, column[rows], leaf, frame_stack)

    seen = leaves_of(_entry(block, "observations", path)[1])[0]
    for rows in pieces(seen, len(seen)):
        filled = slice(*origins.searchsorted([rows.start, rows.stop]))
        within = origins[filled] - rows.start
        piece = read("observations", rows)[within]
        if is_next is not None:
            piece[is_next[filled]] = read("next_observations", rows)[within[is_next[filled]]]
        yield piece


def _entry(block: Block, field: str, path: Path) -> tuple[str, Any]:
    name, value = "/".join(map(str, (field, *path))), block.fields[field]
    for key in path:
        children = dict(enumerate(value)) if isinstance(value, tuple) else value
        if not isinstance(children, dict) or not {key, str(key)} & set(children):
            raise DatasetError(
                f"The data set has no {name}, only {', '.join(flattened(block.fields[field], field))}. Name a column "
                f"for each entry, as in dataset_keys: {{{name}: column}}."
            )
        value = children.get(key, children.get(str(key)))
    return name, value


def _observations(block: Block, name: str, values: np.ndarray, leaf: Any, frame_stack: int) -> np.ndarray:
    """Under frame stacking, data may hold whole stacks or single frames."""
    if frame_stack == 1:
        return _within(block, name, block.column(name, values, leaf.shape), leaf)
    stacked = row_size(values) == np.prod(leaf.shape)
    if stacked and block.unmarked_ends * frame_stack > block.lengths.sum():
        raise DatasetError(
            f"{name} holds stacks of frames, but its rows do not follow one another, as if they were shuffled or "
            "filtered. Stacks are rebuilt from the steps before them, so give whole episodes in order."
        )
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


def _actions(block: Block, spaces: Spaces, clip: bool) -> tuple[np.ndarray, np.ndarray]:
    """Also the excess of each action that had to be clipped."""
    columns, excess = [], np.zeros(block.lengths.sum())
    for path, leaf in walk(spaces.action_space):
        name, values = _entry(block, "actions", path)
        values = _within(block, name, block.column(name, values, leaf.shape), leaf)
        if isinstance(leaf, gym_spaces.Box):
            span = leaf.high.astype(np.float64).clip(max=UNBOUNDED) - leaf.low.astype(np.float64).clip(min=-UNBOUNDED)
            slack = BOUNDS_TOLERANCE * np.where(span < UNBOUNDED / 2, span, 1)
            outside = (values < leaf.low - slack) | (values > leaf.high + slack)
            clipped = values.clip(leaf.low, leaf.high)
            if clip:
                beyond = abs(values.astype(np.float64) - clipped) * outside
                excess = np.maximum(excess, beyond.reshape(len(values), -1).max(1))
            else:
                block.refuse(name, outside, f"is outside {leaf}", values, " To clip such actions, set clip_actions.")
            values = clipped
        columns.append((values.astype(spaces.actions.dtype) - getattr(leaf, "start", 0)).reshape(len(values), -1))
    return np.concatenate(columns, 1), excess[excess > 0]


def _masks(block: Block, spaces: Spaces, field: str = "observations") -> np.ndarray:
    size = spaces.actions.mask_size
    if spaces.observations.holds_mask and MASK_KEY in block.fields[field]:
        given = spaces.observations.current_mask(block.fields[field][MASK_KEY][:], size)
        block = block._replace(fields={"action_masks": given})
    if "action_masks" not in block.fields:
        raise DatasetError(f"The environment has action masks, but episode {block.first_episode} has no action_masks.")
    return block.flags("action_masks", (size,))
