"""Actors beside the learner, on the clock and with two cores: their gain, their memory, and a stand-in robot.

Each run is a process: `python actors.py FUNCTION ARGUMENTS...`, which prints its result as JSON.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
from sides import train_ours
from workloads import PONG_DATA, WORKLOADS, Work

SECONDS = 10
ROUNDS = 3
SETTLING_UPDATES = 100  # they hold all compilation
ROWS = {
    "half-cheetah": Work(
        "SAC 256×256, batch 256, 8 HalfCheetahs",
        "SAC",
        {"hidden_sizes": [256, 256]},
        {"env": "HalfCheetah-v5", "num_envs": 8, "batch_size": 256, "updates_per_step": 1 / 32},
    ),
    "pong": WORKLOADS["pong-dqn"]._replace(
        name="DQN, Nature CNN, batch 32, 8 Pongs", data={**PONG_DATA, "num_envs": 8, "updates_per_step": 1 / 16}
    ),
}
PERIOD = 0.1
TOLERANCE = 0.01
UPDATE_SECONDS = 0.25
ROBOT_STEPS = 1000
MEMORY_STEPS = (100_000, 1_000_000)


class _Measured(Exception):
    pass


def in_process(function, *arguments):
    command = [sys.executable, __file__, function.__name__, *map(json.dumps, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(ended.stderr)
    return json.loads(ended.stdout.splitlines()[-1])


def time_steps(row, updates_per_step, actors):
    """Steps a second, and the share of the time in which the learner's process collects."""
    from lit_rl.data.replay_module import ReplayDataModule

    collecting = []
    collect = ReplayDataModule._collect

    def timed_collect(*arguments):
        started = time.perf_counter()
        due = collect(*arguments)
        collecting.append(time.perf_counter() - started)
        return due

    marks = []

    def after_update(steps):
        marks.append((time.perf_counter(), steps))
        if len(marks) == SETTLING_UPDATES:
            collecting.clear()
        if len(marks) > SETTLING_UPDATES and marks[-1][0] > marks[SETTLING_UPDATES - 1][0] + SECONDS:
            raise _Measured

    ReplayDataModule._collect = timed_collect
    work = ROWS[row]
    with contextlib.suppress(_Measured):
        options = {**work.data, "updates_per_step": updates_per_step, "actors": actors}
        train_ours(work._replace(data=options), after_update, fast="auto")
    seconds, steps = np.subtract(marks[-1], marks[SETTLING_UPDATES - 1])
    return steps / seconds, sum(collecting) / seconds


def measure_gain(options):
    """The updates for each step are first set so that stepping and learning take equal time."""
    rows = []
    for row in options.only or ROWS:
        ratio = ROWS[row].data["updates_per_step"]
        for _ in range(2):
            _, share = in_process(time_steps, row, ratio, 0)
            ratio *= share / (1 - share)
        alone = []
        beside = []
        for _ in range(ROUNDS):
            alone.append(in_process(time_steps, row, ratio, 0))
            beside.append(in_process(time_steps, row, ratio, 1)[0])
        rates, shares = zip(*alone, strict=True)
        gain = statistics.median(np.divide(beside, rates))
        name = f"{ROWS[row].name}, an update for {1 / ratio:.0f} steps"
        medians = [f"{statistics.median(some):,.0f}" for some in (rates, beside)]
        rows.append([name, f"{statistics.median(shares):.0%}", *medians, f"**{gain:.2f}×**"])
    return ["Work", "Time spent stepping", "Steps a second", "With one actor", "Ratio"], rows


class Robot(gym.Env):
    """Takes a command every tenth of a second, or at once if that is late. It notes when, and saves that."""

    observation_space = gym.spaces.Box(-1, 1, (20,))
    action_space = gym.spaces.Box(-1, 1, (6,))

    def __init__(self, log):
        self.log = log
        self.times = []
        self.last = 0.0

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        time.sleep(max(self.last + PERIOD - time.monotonic(), 0))
        self.last = time.monotonic()
        self.times.append(self.last)
        return self.observation_space.sample(), 0.0, False, False, {}

    def close(self):
        np.savetxt(self.log, self.times)


def drive_robot(actors):
    """The share of periods that are on time, the longest, and the updates a second."""
    ends = []

    def after_update(_):
        until = time.process_time() + UPDATE_SECONDS
        while time.process_time() < until:
            pass
        ends.append(time.monotonic())

    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "commands")
        data = {"env": Robot, "env_kwargs": {"log": str(log)}, "hardware": True, "actors": actors}
        data.update(total_steps=ROBOT_STEPS, warmup_steps=10, updates_per_step=1 if actors else 0.25)
        train_ours(Work("", "SAC", {}, data), after_update, fast="auto")
        periods = np.diff(np.loadtxt(log))
    on_time = np.mean(abs(periods - PERIOD) <= TOLERANCE)
    return on_time, periods.max(), (len(ends) - 1) / (ends[-1] - ends[0])


def measure_robot(options):
    rows = []
    for name, actors in (("Without actors, an update for four steps", 0), ("`actors: 1`, up to an update a step", 1)):
        on_time, longest, rate = in_process(drive_robot, actors)
        rows.append([name, f"{on_time:.1%}", f"{longest * 1000:.0f}", f"{rate:.2f} ({rate * UPDATE_SECONDS:.0%})"])
    return ["Run", "Periods within 10 ms", "Longest (ms)", "Updates a second (of 4)"], rows


def watch_memory():
    """The megabytes of the learner and of its actor, after some steps and after ten times as many."""
    found = []
    marks = iter(MEMORY_STEPS)
    next_mark = next(marks)

    def after_update(steps):
        nonlocal next_mark
        if steps < next_mark:
            return
        learner = psutil.Process()
        found.append([process.memory_info().rss / 1e6 for process in (learner, *learner.children())])
        next_mark = next(marks, None)
        if next_mark is None:
            raise _Measured

    work = WORKLOADS["dqn-8"]
    with contextlib.suppress(_Measured):
        train_ours(work._replace(data={**work.data, "capacity": 50_000, "actors": 1}), after_update, fast="auto")
    return found


if __name__ == "__main__":
    functions = {function.__name__: function for function in (time_steps, drive_robot, watch_memory)}
    result = functions[sys.argv[1]](*map(json.loads, sys.argv[2:]))
    print("\n" + json.dumps(result))
