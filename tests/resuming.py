"""Stopping runs, and comparing what they leave."""

import json
from pathlib import Path

import pytest
from helpers import (
    assert_same_weights,
    metrics,
)


def stop_at(update, name="SIGTERM"):
    return "--trainer.callbacks+=" + json.dumps(
        {"class_path": "probes.SendSignal", "init_args": {"update": update, "name": name}}
    )


def assert_same_run(first, second):
    assert_same_weights(first, second)
    for ours, theirs in zip(metrics(first), metrics(second), strict=True):
        assert ours == pytest.approx(theirs)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
