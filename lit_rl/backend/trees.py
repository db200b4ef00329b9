"""Walks trees of arrays: mappings and tuples, nested to any depth. None is an empty branch, and all else is a leaf."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

# The test for a Mapping is slow, so the usual types come before it.
_ARRAYS = (Tensor, np.ndarray)
_MAPPINGS = (dict, Mapping)
_BRANCHES = (dict, tuple, Mapping)


def map_tree(
    function: Callable[..., object], tree: Any, *others: Any, is_leaf: Callable[[object], bool] | None = None
) -> Any:
    """Apply a function to each leaf, and to its like in the `others`. Mappings become dictionaries.

    Args:
        function: From a leaf of each tree to the new leaf.
        tree: Gives the result its structure.
        others: Trees that have all of its branches.
        is_leaf: Says which mappings and tuples go to the function whole.
    """
    if isinstance(tree, _ARRAYS) or (is_leaf is not None and is_leaf(tree)):
        return function(tree, *others)
    if isinstance(tree, _MAPPINGS):
        mapped = dict(tree)
        for key, branch in tree.items():
            if others:
                mapped[key] = map_tree(function, branch, *[other[key] for other in others], is_leaf=is_leaf)
            elif isinstance(branch, _ARRAYS):
                mapped[key] = function(branch)
            elif branch is not None or is_leaf is not None:
                mapped[key] = map_tree(function, branch, is_leaf=is_leaf)
        return mapped
    if isinstance(tree, tuple):
        branches = [map_tree(function, *alike, is_leaf=is_leaf) for alike in zip(tree, *others, strict=True)]
        return getattr(tree, "_make", tuple)(branches)
    if tree is None:
        return None
    return function(tree, *others)


def tree_leaves(tree: object) -> list[Any]:
    """The leaves, in the order in which `map_tree` visits them."""
    branches: Iterable[object] = (tree,)
    if isinstance(tree, _MAPPINGS):
        branches = tree.values()
    elif isinstance(tree, tuple):
        branches = tree
    leaves: list[object] = []
    for branch in branches:
        if isinstance(branch, _ARRAYS):
            leaves.append(branch)
        elif branch is None:
            continue
        elif isinstance(branch, _BRANCHES):
            leaves += tree_leaves(branch)
        else:
            leaves.append(branch)
    return leaves
