"""Code that differs has another fingerprint, and the same script has the same one on every run."""

import argparse
import collections
import dataclasses
import functools
import json
import os
import subprocess
import sys
import tomllib

import gymnasium as gym
import numpy as np
import pytest
import torch

from lit_rl.runs.options.fingerprints import fingerprint, with_fingerprints

SCRIPT = """
import argparse, sys
from lit_rl.runs.options.fingerprints import fingerprint
args = argparse.Namespace(size=int(sys.argv[1]), seed=int(sys.argv[2]))
def make():
    return dict(size=args.size, seed=args.seed, known="a" in {"a", "b", "c", "d"})
print(fingerprint(make))
"""


@dataclasses.dataclass
class Options:
    size: int
    seed: int


class Searcher:
    def __init__(self, depth):
        self._depth = depth
        self.calls = 0

    def __call__(self):
        self.calls += 1


class Renaming:
    def __init__(self, depth):
        self.plies = depth

    def __call__(self):
        return self.plies


def make(size, seed=0):
    return size, seed


def with_local_class(size, seed):
    class Sized(gym.Env):
        length = size

    return Sized


def closing_over(value):
    return lambda: make(value)


def reading_an_attribute(size, seed):
    args = argparse.Namespace(size=size, seed=seed, started=seed)
    return lambda: make(args.size, args.seed)


def reading_a_key(size, seed):
    config = {"size": size, "started": seed}
    return lambda: make(config["size"])


def make_from(args):
    return make(args.size)


def handing_over(size, seed):
    args = argparse.Namespace(size=size, lr=seed)
    return lambda: make_from(args)


def getting(size, seed):
    config = {"size": size, "lr": seed}
    return lambda: make(config.get("size", 1))


def reading_a_field(size, seed):
    options = collections.namedtuple("Options", "size lr")(size, seed)
    return lambda: make(options.size)


def searching(size, seed):
    searcher = Searcher(size)
    searcher.calls = seed
    return searcher


MAKERS = {
    "closure": lambda size, seed: lambda: make(size, seed),
    "default": lambda size, seed: lambda size=size, seed=seed: make(size, seed),
    "partial": lambda size, seed: functools.partial(make, size, seed),
    "nested": lambda size, seed: closing_over(closing_over(size)),
    "array": lambda size, seed: closing_over(np.full(2000, size)),
    "dataclass": lambda size, seed: closing_over(Options(size, seed)),
    "attribute": reading_an_attribute,
    "key": reading_a_key,
    "get": getting,
    "field": reading_a_field,
    "all options": handing_over,
    "partial of all options": lambda size, seed: functools.partial(make_from, argparse.Namespace(size=size, lr=seed)),
    "object": searching,
    "object with other names": lambda size, seed: Renaming(size),
    "method": lambda size, seed: searching(size, seed).__call__,
    "class": with_local_class,
}


@pytest.mark.parametrize("maker", MAKERS.values(), ids=MAKERS)
def test_an_argument_counts_and_the_seed_does_not(maker):
    assert fingerprint(maker(3, 0)) == fingerprint(maker(3, 1)) != fingerprint(maker(4, 0))


def test_constants_keywords_and_operators_count():
    size = 2
    functions = [
        lambda: make(size=1, seed=2),
        lambda: make(size=2, seed=1),
        lambda: make(seed=1, size=2),
        lambda: make(size + 1),
        lambda: make(size - 1),
        lambda: make(-size),
        lambda: make(size),
        lambda: gym.make("CartPole-v1"),
        lambda: gym.make("Acrobot-v1"),
    ]
    assert len(set(map(fingerprint, functions))) == len(functions)
    assert fingerprint(lambda: gym.make("Acrobot-v1")) == fingerprint(functions[-1])


def test_a_parameter_counts_by_its_position_and_not_by_its_name():
    assert fingerprint(lambda a, b: a - b) == fingerprint(lambda y, x: y - x) != fingerprint(lambda a, b: b - a)
    assert fingerprint(lambda a: lambda b: a - b) == fingerprint(lambda y: lambda x: y - x)
    assert fingerprint(lambda: lambda a, b: a - b) != fingerprint(lambda: lambda a, b: b - a)
    assert fingerprint(functools.partial(lambda a: a, 1)) == fingerprint(functools.partial(lambda b: b, b=1))
    assert fingerprint(functools.partial(lambda a, b: a, a=1)) != fingerprint(functools.partial(lambda a, b: a, b=1))


def test_functions_of_one_name_in_two_modules_differ():
    assert fingerprint(json.loads) != fingerprint(tomllib.loads)


def test_the_records_that_a_function_keeps_do_not_count():
    made, counts, stats, calls = [], {"made": 0}, argparse.Namespace(made=0), 0

    def make_and_note():
        nonlocal calls
        calls += 1
        counts["made"] += 1
        stats.made += 1
        made.append(make_and_note)

    before = fingerprint(make_and_note)
    make_and_note()
    assert fingerprint(make_and_note) == before


def test_an_encoder_counts_by_its_layers_and_not_by_its_first_weights():
    first, second, wider = (with_fingerprints({"encoder": torch.nn.Linear(2, size), "lr": 1}) for size in (3, 3, 4))
    assert first == second != wider
    assert first["lr"] == 1


@pytest.mark.exhaustive
def test_another_process_and_another_seed_give_the_same():
    def run(size, seed, script=SCRIPT):
        variables = {**os.environ, "PYTHONHASHSEED": str(seed)}
        return subprocess.check_output([sys.executable, "-c", script, str(size), str(seed)], env=variables)

    assert run(3, 1) == run(3, 2, "# a comment\n" + SCRIPT) != run(4, 1)
