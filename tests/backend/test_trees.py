"""The tree walker, and what classes promise."""

from typing import NamedTuple

import numpy as np
from torch import nn

from lit_rl.backend.modules import Module, may_have_modes
from lit_rl.backend.promises import promises
from lit_rl.backend.trees import map_tree, tree_leaves


class Pair(NamedTuple):
    first: object
    second: object


def test_trees_keep_their_structure_and_lists_are_leaves():
    tree = {"a": Pair(1, None), "b": {"c": (2, [3])}}
    assert tree_leaves(tree) == [1, 2, [3]]
    doubled = map_tree(np.add, tree, {"b": {"c": (2, 3), "extra": 0}, "a": (1, None)})
    assert doubled == {"a": (2, None), "b": {"c": (4, [6])}} and type(doubled["a"]) is Pair
    assert map_tree(len, tree, is_leaf=lambda branch: isinstance(branch, tuple)) == {"a": 2, "b": {"c": 2}}


def test_a_promise_is_inherited_only_where_no_code_is_added():
    class Layer(Module):
        def forward(self, x):
            return x

    class Preset(Layer):
        width = 3

        def __init__(self):
            super().__init__()

    class Changed(Preset):
        width = property(lambda self: 4)

    class Promised(Changed):
        pure = True

    assert [promises(cls, "pure") for cls in (Layer, Preset, Changed, Promised)] == [True, True, False, True]
    assert [may_have_modes(cls()) for cls in (Preset, Promised, nn.Dropout)] == [False, True, True]
