"""What sweeps and comparisons cost. The times of commands are the clock's, so keep the machine quiet."""

import concurrent.futures
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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
    ]
