"""What sweeps, comparisons and diagnostics cost. The times of commands are the clock's, so keep the machine quiet."""

import concurrent.futures
import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sides import train_ours
from workloads import WORKLOADS

RUNS, JOBS = 20, 2
SHORT_RUN = ["--config=cartpole/dqn", "--data.total_steps=5000"]


def lit_rl(*arguments):
    subprocess.run([sys.executable, "-m", "lit_rl", *map(str, arguments)], check=True, capture_output=True)


def seconds_of(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def one_command_each(folder):
    with concurrent.futures.ThreadPoolExecutor(JOBS) as pool:
        runs = ([f"--seed_everything={seed}", f"--run_dir={folder}/{seed}"] for seed in range(RUNS))
        list(pool.map(lambda flags: lit_rl("fit", *SHORT_RUN, *flags), runs))


def five_settings(sweep, folder):
    """The sweep's runs five times over, each time with another learning rate in their configs."""
    for number in range(5):
        shutil.copytree(sweep, own := folder / str(number), ignore=shutil.ignore_patterns("checkpoints"))
        for config in own.rglob("config.yaml"):
            config.write_text(config.read_text().replace("lr: 0.003", f"lr: 0.00{number + 1}"))


class Enough(Exception):
    pass


def share_of_diagnostics(*, fast):
    """Of the smallest workload's time: how much longer the diagnosed updates take than the ones before them."""
    from lit_rl.training.compile.fast_path import DIAGNOSE_EVERY

    period, times = DIAGNOSE_EVERY if fast else 250, []

    def look(_):
        times.append(time.thread_time())
        if len(times) > 21 * period:
            raise Enough

    with contextlib.suppress(Enough):
        train_ours(WORKLOADS["dqn-8"], look, fast=fast)
    taken = np.diff(times)[period - 1 :][: 20 * period].reshape(20, period)  # each row ends with a diagnosed update
    return np.median(taken[:, -1] - np.median(taken, 1)) / np.median(taken.sum(1))


def measure(_):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        loop = seconds_of(one_command_each, folder / "loop")
        sweep = seconds_of(lit_rl, "sweep", *SHORT_RUN, f"--seeds={RUNS}", f"--jobs={JOBS}", f"--out={folder}/sweep")
        five_settings(folder / "sweep", folder / "hundred")
        compare = seconds_of(lit_rl, "compare", folder / "hundred")
    return ["Measure", "Result"], [
        [f"{RUNS} CartPole runs of 5,000 steps, {JOBS} at a time: a `lit-rl fit` each", f"{loop:.0f} s"],
        ["The same as one `lit-rl sweep`", f"{sweep:.0f} s (**{sweep / loop:.2f}×**)"],
        [f"`lit-rl compare` on {5 * RUNS} runs", f"{compare:.1f} s"],
        ["Share of the diagnostics in a 64×64 DQN's time", f"{share_of_diagnostics(fast=False):.1%}"],
        ["The same with `--config fast`", f"{share_of_diagnostics(fast=True):.1%}"],
    ]
