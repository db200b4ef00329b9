"""The files that each release has stored, and what they came to with it."""

import json
import shutil
from pathlib import Path

import pytest
from fixtures.make_runs import outcome
from helpers import CHECKOUT

FIXTURES = CHECKOUT / "tests/fixtures"
# A barely trained search finds moves of equal value, and the processor's rounding chooses among them.
DEPENDS_ON_ROUNDING = {("alphazero", "eval/return_mean"), ("afterstate-td", "eval/return_mean")}


def runs_of(version):
    return FIXTURES / f"runs-of-format-{version}"


def outcomes(version, file="expected.json"):
    return json.loads((runs_of(version) / file).read_text())


def copy(version, *names):
    """Put some runs, and all that they read, into the working directory."""
    for name in names:
        shutil.copytree(runs_of(version) / name, name)
    for path in runs_of(version).iterdir():
        if path.is_file():
            shutil.copy(path, path.name)


def contents(folder, pattern="*"):
    return {path: path.read_bytes() for path in Path(folder).rglob(pattern) if path.is_file()}


def assert_comes_to(name, wanted):
    found = outcome(name)
    for key, value in wanted.items():
        if (name, key) not in DEPENDS_ON_ROUNDING:
            assert found[key] == pytest.approx(value, rel=1e-3, abs=1e-3), key
