"""How much of a default run on the CPU is spent neither in compiled graphs nor in the environment."""

import collections
import contextlib
import functools
import json
import subprocess
import sys
import time

from sides import keep_to_one_core, train_ours
from workloads import WARMUP_STEPS, WORKLOADS

ROWS = ("dqn-native", "sac-small", "ppo")
SETTLING_SLICES = 3  # they hold all compilation
SLICES = 20


class _Measured(Exception):
    pass


def timed(function, seconds, part):
    """The function, which now adds the time of each call to `seconds[part]`."""

    def call(*arguments, **options):
        started = time.perf_counter()
        result = function(*arguments, **options)
        seconds[part] += time.perf_counter() - started
        return result

    return call


def time_graphs(seconds):
    """Time every graph that is loaded from now on."""
    from lit_rl.backend import torch_internals

    load_library = torch_internals.load_library

    @functools.wraps(load_library)
    def load_timed(*arguments, **options):
        return timed(load_library(*arguments, **options), seconds, "graphs")

    torch_internals.load_library = load_timed


def time_environment(work, seconds):
    """Time `step` and `reset` of the environment's own class. Wrappers around it count as ours."""
    import gymnasium as gym

    spec = gym.spec(work.data["env"])
    is_native = work.data.get("vectorization") == "native"
    env_class = gym.envs.registration.load_env_creator(spec.vector_entry_point if is_native else spec.entry_point)
    env_class.step = timed(env_class.step, seconds, "environment")
    env_class.reset = timed(env_class.reset, seconds, "environment")


def seconds_per_step(work):
    """The seconds of one environment step: in graphs, in the environment, and in all."""
    seconds = collections.defaultdict(float)
    time_graphs(seconds)
    time_environment(work, seconds)
    marks = []
    next_mark = WARMUP_STEPS + SETTLING_SLICES * work.slice_steps

    def after_update(steps):
        nonlocal next_mark
        if steps < next_mark:
            return
        marks.append((steps, time.perf_counter()))
        if len(marks) == 2:
            raise _Measured
        seconds.clear()
        next_mark = steps + SLICES * work.slice_steps

    with contextlib.suppress(_Measured):
        train_ours(work, after_update, fast="auto")
    first_step, started = marks[0]
    last_step, ended = marks[1]
    if "graphs" not in seconds:
        raise RuntimeError("The run did not compile.")
    seconds["all"] = ended - started
    return {part: taken / (last_step - first_step) for part, taken in seconds.items()}


def measure(options):
    rows = []
    for row in options.only or ROWS:
        ended = subprocess.run([sys.executable, __file__, row], capture_output=True, text=True)
        if ended.returncode:
            raise RuntimeError(ended.stderr)
        seconds = json.loads(ended.stdout.splitlines()[-1])
        own = seconds["all"] - seconds["graphs"] - seconds["environment"]
        shares = [f"{part / seconds['all']:.0%}" for part in (seconds["graphs"], seconds["environment"], own)]
        rows.append([WORKLOADS[row].name, f"{seconds['all'] * 1e6:.1f}", *shares])
    return ["Work", "A step (µs)", "Compiled graphs", "Environment", "Own Python"], rows


if __name__ == "__main__":
    keep_to_one_core()
    print("\n" + json.dumps(seconds_per_step(WORKLOADS[sys.argv[1]])))
