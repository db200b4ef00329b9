"""Steps a second of lit_rl and its peers. They take turns in slices, so that all meet the same noise."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from workloads import WORKLOADS

SLICES = 10
STARTING_SLICES = 2
# Each peer's column, and the sides that can fill it. The fastest of them does.
COLUMNS = {
    "SB3": ("sb3", "sb3-native", "sb3-contrib"),
    "SBX": ("sbx", "sbx-native"),
    "RLtools": ("rltools",),
    "rejax": ("rejax", "rejax-legacy"),
}


class Timing(NamedTuple):
    """The seconds of one side."""

    start: float  # what its first slices took beyond the usual
    slices: list[float]  # of each later slice


class Side:
    """A process of sides.py, which lasts as long as the stack."""

    def __init__(self, stack, python, arguments):
        self._arguments = arguments
        self._errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [python, Path(__file__).with_name("sides.py"), *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self._process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
        self._seconds = []

    def take_turn(self):
        """Wait while it runs one slice."""
        if self._seconds:
            print(file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"`sides.py {' '.join(self._arguments)}` failed:\n{self._said()}")
        self._seconds.append(float(line))

    def timing(self):
        """Its seconds so far. A side that says it could not compile is an error."""
        if "does not apply" in self._said():
            raise RuntimeError(self._said())
        slices = self._seconds[STARTING_SLICES:]
        start = sum(self._seconds[:STARTING_SLICES]) - STARTING_SLICES * statistics.median(slices)
        return Timing(start, slices)

    def _said(self):
        self._errors.seek(0)
        return self._errors.read()


def take_turns(row, sides, *arguments, slices=SLICES, pythons=None):
    """The `Timing` of each side. `pythons` has the interpreters of those that do not run in this one."""
    pythons = pythons or {}
    running = {}
    with contextlib.ExitStack() as stack:
        for _ in range(STARTING_SLICES + slices):
            for side in sides:
                if side not in running:
                    running[side] = Side(stack, pythons.get(side, sys.executable), [row, side, *arguments])
                running[side].take_turn()
        return {side: process.timing() for side, process in running.items()}


def ratio(ours, theirs):
    """How many times as fast we are: the median over the slices."""
    return statistics.median(other / own for own, other in zip(ours.slices, theirs.slices, strict=True))


def _rate(work, timing):
    rate = work.slice_steps / statistics.median(timing.slices)
    decimals = 0 if rate >= 100 else 1
    return f"{rate:,.{decimals}f}"


def _beside_default(work, timed, side):
    """A side's rate and our default's ratio to it, or nothing if it did not run."""
    if side not in timed:
        return ""
    return f"{_rate(work, timed[side])} (ours {ratio(timed['default'], timed[side]):.2f}×)"


def _fastest(sides, timed):
    ran = [side for side in sides if side in timed]
    return min(ran, key=lambda side: statistics.median(timed[side].slices), default=None)


def _sides(work, device, pythons):
    """Those of this work that can run on the device, and with the interpreters given."""
    ours = ["default", "uncompiled"]
    if device != "cpu":
        return [*(peer for peer in work.peers if peer in COLUMNS["SB3"]), *ours]
    missing = {side for side, python in pythons.items() if python is None}
    return [*(peer for peer in work.peers if peer not in missing), *ours]


def _cells(work, timed):
    peers = {name: _fastest(sides, timed) for name, sides in COLUMNS.items()}
    started = {"default": "default", "uncompiled": "uncompiled", **peers}
    return [
        work.name,
        f"**{_rate(work, timed['default'])}**",
        _rate(work, timed["uncompiled"]),
        *(_beside_default(work, timed, side) for side in peers.values()),
        ", ".join(f"{name} {timed[side].start:.0f}" for name, side in started.items() if side),
    ]


def measure(options):
    pythons = {
        "rltools": options.rltools_python,
        "rejax": options.rejax_python,
        "rejax-legacy": options.rejax_legacy_python,
    }
    rows = []
    for row in options.only or WORKLOADS:
        work = WORKLOADS[row]
        sides = _sides(work, options.device, pythons)
        timed = take_turns(row, sides, options.device, options.precision, pythons=pythons)
        rows.append(_cells(work, timed))
        print(f"{row}:", ", ".join(f"{side} {_rate(work, timed[side])}" for side in sides), flush=True)
    return ["Work", "lit_rl", "lit_rl uncompiled", *COLUMNS, "Starting (s)"], rows
