"""The time until evaluations pass a score, each side with its own tuned settings."""

import itertools
import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

from racer import RACES

SIDES = {"default": "lit_rl", "fast": "lit_rl, `--config fast`", "sbx": "SBX", "sb3": "Stable-Baselines3"}
SIDES["cqn"] = "lit_rl, CQN"
UNFINISHED = Path(__file__).parents[1] / "build" / "races.json"  # a race is long, so a rerun goes on from here


def run(name, side, seed):
    """The processor's seconds of training, and those of the whole process with any compiler that it starts."""
    command, before = [sys.executable, Path(__file__).with_name("racer.py"), name, side, str(seed)], os.times()
    ended = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    if ended.returncode or "does not apply" in ended.stderr:
        raise RuntimeError(f"{side} failed on {name}:\n{ended.stderr}")
    training = float(ended.stdout.split()[-1])
    return training, sum(os.times()[2:4]) - sum(before[2:4]) if training < math.inf else math.inf


def median_with_interval(times):
    """The interval lies between two of the times, and covers the true median in at least 95% of repeats."""
    times, count = sorted(times), len(times)
    tails = itertools.accumulate(math.comb(count, below) / 2**count for below in range(count))
    ranks = [rank for rank, tail in enumerate(tails) if tail <= 0.025]
    spread = f"{times[ranks[-1]]:.1f} to {times[-1 - ranks[-1]]:.1f}" if ranks else ", ".join(f"{t:.1f}" for t in times)
    return f"**{statistics.median(times):.1f}** ({spread})".replace("inf", "never")


def measure(name, options):
    UNFINISHED.parent.mkdir(exist_ok=True)
    race, rows, done = RACES[name], [], json.loads(UNFINISHED.read_text()) if UNFINISHED.exists() else {}
    for seed, side in itertools.product(range(race.seeds), race.sides):
        if (key := f"{name} {side} {seed}") not in done:
            done[key] = run(name, side, seed)
            UNFINISHED.write_text(json.dumps(done))
            print(key, done[key], flush=True)
    for side in race.sides:
        training, whole = zip(*(done[f"{name} {side} {seed}"] for seed in range(race.seeds)), strict=True)
        passed = f"{sum(map(math.isfinite, training))} of {race.seeds}"
        rows.append([SIDES[side], passed, median_with_interval(training), median_with_interval(whole)])
    UNFINISHED.unlink()
    return ["Side", "Seeds that pass", "Training (s)", "From the shell's prompt (s)"], rows
