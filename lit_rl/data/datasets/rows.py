"""A block of episodes as the rows of a storage, checked against the spaces."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym_spaces

from lit_rl.backend.trees import tree_leaves
from lit_rl.data.datasets.blocks import Block
from lit_rl.data.datasets.keys import flattened
from lit_rl.data.datasets.lazy import pieces, row_size
from lit_rl.data.datasets.tables import children_of
from lit_rl.data.replay.storage import OBS, Storage
from lit_rl.errors import DatasetError
from lit_rl.spaces import Spaces
from lit_rl.spaces.actions import UNBOUNDED
from lit_rl.spaces.description import Path, walk
from lit_rl.spaces.images import Resize
from lit_rl.spaces.observations import MASK_KEY
from lit_rl.spaces.values import choices_of

BOUNDS_TOLERANCE = 1e-5  # of a Box's range: recorded actions are often rounded


class Rows(NamedTuple):
    """A block as a storage holds it: a row for each observation, with the step that led to it."""

    columns: dict[str, np.ndarray]  # all but the observations
    observations: dict[str, Iterator[np.ndarray]]  # in pieces, as one episode's frames may be most of the data
    sizes: np.ndarray  # the rows of each episode that is used
    excess: np.ndarray  # how far each action that was clipped lay outside its Box
    guessed: int  # episodes that were cut, and whose last observation stands in for the one after


def rows_of(block: Block, storage: Storage, *, clip_actions: bool, keep_last_steps: bool) -> Rows:
    """Check a block against the storage's spaces, and lay it out as rows.

    An episode that lacks its last observation or mask repeats the one before if it terminated. Otherwise it loses
    its last step, unless that is to be kept.
    """
    spaces = storage.spaces
    # An episode of n steps has n + 1 rows. These arrays have an entry for each row.
    episode = np.arange(len(block.lengths)).repeat(block.lengths + 1)
    row = np.arange(len(episode))
    first_rows = np.cumsum(block.lengths + 1) - (block.lengths + 1)
    age = row - first_rows[episode]
    is_last = age == block.lengths[episode]
    step_before = row - episode - 1
    step_after = row - episode - is_last  # a last row repeats the step before

    actions, excess = _actions(block, spaces, clip_actions)
    columns = {
        "action": actions[step_before],
        "reward": block.column("rewards", block.fields["rewards"], ())[step_before],
        "terminated": block.flags("terminals")[step_before],
    }
    block.flags("timeouts")  # only to check them, as the block's lengths already say where episodes end
    for column in columns.values():
        column[first_rows] = 0

    has_last = len(tree_leaves(block.fields["observations"])[0]) == len(row)
    has_next = not has_last and "next_observations" in block.fields
    knows_last_rows = has_last or has_next
    if spaces.masked:
        masks = _masks(block, spaces)
        if len(masks) < len(row):
            masks = masks[step_after]
            knows_last_rows = has_next and _holds_masks(block, spaces, "next_observations")
            if knows_last_rows:
                masks[is_last] = _masks(block, spaces, "next_observations")[step_after[is_last]]
        legal = np.take_along_axis(masks[~is_last], actions + spaces.actions.offsets, 1)
        block.refuse("actions", ~legal, "is illegal under its mask", actions)
        masks[is_last & ~columns["terminated"] & ~spaces.actions.has_legal_action(masks)] = True
        columns["mask"] = masks
    columns["back"] = age > 0
    if storage.needs.sequences:
        columns["opens"] = storage.opens(age)

    lacks_outcome = ~columns["terminated"][is_last] & (not knows_last_rows)  # for each episode
    if keep_last_steps:
        sizes = block.lengths + 1
        guessed = int(lacks_outcome.sum())
    else:
        sizes = block.lengths + 1 - lacks_outcome
        guessed = 0
    keep = (age < sizes[episode]) & (sizes[episode] > 1)
    origins = row[keep] if has_last else step_after[keep]
    is_next = is_last[keep] if has_next else None
    resizes = spaces.framing.resizes(spaces.observations.leaves)  # the data's cameras may be larger than the spaces'
    observations = {}
    for path, (name, leaf) in zip(spaces.seen.paths, spaces.seen.leaves.items(), strict=True):
        resize = resizes.get(name)
        observations[OBS + name] = _pieces(block, path, leaf, resize, storage.frame_stack, origins, is_next)
    return Rows(
        columns={name: column[keep] for name, column in columns.items()},
        observations=observations,
        sizes=sizes[sizes > 1],
        excess=excess,
        guessed=guessed,
    )


def _pieces(
    block: Block,
    path: Path,
    leaf: Any,
    resize: Resize | None,
    frame_stack: int,
    origins: np.ndarray,
    is_next: np.ndarray | None,
) -> Iterator[np.ndarray]:
    """The rows of one leaf of the observations, checked, a piece at a time.

    Each comes from the row `origins` of the observations, or where `is_next` of the next observations.
    """

    def read(field: str, rows: slice) -> np.ndarray:
        name, column = _entry(block, field, path)
        if not hasattr(column, "shape"):
            block.column(name, column, leaf.shape)  # refuses it
        values = column[rows]
        if resize is not None and resize.takes(values.shape[1:]):
            values = resize(values)
        return _observations(block._replace(piece=(rows.start, len(column))), name, values, leaf, frame_stack)

    seen = tree_leaves(_entry(block, "observations", path)[1])[0]
    for rows in pieces(seen, len(seen)):
        filled = slice(*origins.searchsorted([rows.start, rows.stop]))
        within = origins[filled] - rows.start
        piece = read("observations", rows)[within]
        if is_next is not None:
            piece[is_next[filled]] = read("next_observations", rows)[within[is_next[filled]]]
        yield piece


def _entry(block: Block, field: str, path: Path) -> tuple[str, Any]:
    """The name and the column of an entry in a nested field."""
    name = "/".join(map(str, (field, *path)))
    value = block.fields[field]
    for key in path:
        children = children_of(value)
        if key not in children and str(key) not in children:
            raise DatasetError(
                f"The data set has no {name}, only {', '.join(flattened(block.fields[field], field))}. Name a column "
                f"for each entry, as in dataset_keys: {{{name}: column}}."
            )
        value = children.get(key, children.get(str(key)))
    return name, value


def _observations(block: Block, name: str, values: np.ndarray, leaf: Any, frame_stack: int) -> np.ndarray:
    """The checked rows of one leaf. Under frame stacking that is each newest frame, whether data has stacks or not."""
    if frame_stack == 1:
        return _within(block, name, block.column(name, values, leaf.shape), leaf)
    stacked = row_size(values) == np.prod(leaf.shape)
    if stacked and block.unmarked_ends * frame_stack > block.lengths.sum():
        raise DatasetError(
            f"{name} holds stacks of frames, but its rows do not follow one another, as if they were shuffled or "
            "filtered. Stacks are rebuilt from the steps before them, so give whole episodes in order."
        )
    if stacked:
        newest = block.column(name, values, leaf.shape)[:, -1:]
    else:
        newest = block.column(name, values, leaf.shape[1:])[:, np.newaxis]
    return _within(block, name, newest, leaf)[:, 0]


def _within(block: Block, name: str, values: np.ndarray, leaf: Any) -> np.ndarray:
    """Refuse values that the leaf's dtype or its discrete choices cannot hold. A Box's bounds are not checked."""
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
    """The flat actions `[steps, D]`, and how far each one that had to be clipped lay outside its Box."""
    columns = []
    excess = np.zeros(block.lengths.sum())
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
    """The action masks `[rows, mask_size]`, from within this field or else from `action_masks`."""
    size = spaces.actions.mask_size
    if _holds_masks(block, spaces, field):
        given = spaces.observations.current_mask(block.fields[field][MASK_KEY][:], size)
        block = block._replace(fields={"action_masks": given})
    if "action_masks" not in block.fields:
        raise DatasetError(f"The environment has action masks, but episode {block.first_episode} has no action_masks.")
    return block.flags("action_masks", (size,))


def _holds_masks(block: Block, spaces: Spaces, field: str) -> bool:
    return spaces.observations.holds_mask and MASK_KEY in block.fields[field]
