"""Walks trees of arrays: mappings and tuples, nested to any depth. None is an empty branch, and all else is a leaf."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

_ARRAYS = (Tensor, np.ndarray)  # asked for first, as the test for a Mapping is slow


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
    if tree is None:
        return None
    if isinstance(tree, tuple):
        branches = [map_tree(function, *alike, is_leaf=is_leaf) for alike in zip(tree, *others, strict=True)]
        return getattr(tree, "_make", tuple)(branches)
    if not isinstance(tree, Mapping):
        return function(tree, *others)
    mapped = {}
    for key, branch in tree.items():
        if others:
            mapped[key] = map_tree(function, branch, *[other[key] for other in others], is_leaf=is_leaf)
        elif isinstance(branch, _ARRAYS):
            mapped[key] = function(branch)
        else:
            mapped[key] = map_tree(function, branch, is_leaf=is_leaf)
    return mapped


def tree_leaves(tree: object) -> list[Any]:
    """The leaves, in the order in which `map_tree` visits them."""
    leaves: list[Any] = []
    map_tree(leaves.append, tree)
    return leaves
