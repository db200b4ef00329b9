"""The time until evaluations pass a score, each side with its own tuned settings."""

import itertools
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

from racer import RACES

SIDES = {"ours": "lit_rl", "sbx": "SBX", "sb3": "Stable-Baselines3"}


def run(python, name, side, seed):
    """The processor's seconds of training, and those of the whole process with any compiler that it starts."""
    command = [python, Path(__file__).with_name("racer.py"), name, side, str(seed)]
    before = sum(os.times()[2:4])
    ended = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    whole = sum(os.times()[2:4]) - before
    if ended.returncode or "does not apply" in ended.stderr:
        raise RuntimeError(f"{side} failed on {name}:\n{ended.stderr}")
    training = float(ended.stdout.split()[-1])
    print(f"{name}, {side}, seed {seed}: {training:.1f} s of {whole:.1f} s", flush=True)
    return training, whole if math.isfinite(training) else math.inf


def median_and_range(times):
    return f"**{statistics.median(times):.1f}** ({min(times):.1f} to {max(times):.1f})".replace("inf", "never")


def rows_of(name, python):
    race = RACES[name]
    times = {side: [] for side in race.sides}
    for seed, side in itertools.product(range(race.seeds), race.sides):
        times[side].append(run(python, name, side, seed))
    for side, pairs in times.items():
        training, whole = zip(*pairs, strict=True)
        passed = f"{sum(map(math.isfinite, training))} of {race.seeds}"
        yield [race.name, SIDES[side], passed, median_and_range(training), median_and_range(whole)]


def measure(options):
    pythons = {"fetch-reach": options.robots_python}
    rows = []
    for name in options.only or RACES:
        rows.extend(rows_of(name, pythons.get(name, sys.executable)))
    return ["Task", "Side", "Seeds that pass", "Training (s)", "From the shell's prompt (s)"], rows
