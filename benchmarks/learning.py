"""Trains packaged configs over seeds, and rewrites the table and the curves in docs/results.md.

python benchmarks/learning.py                  # every row
python benchmarks/learning.py cartpole/qrdqn   # some rows
python benchmarks/learning.py --report         # only redraw, from benchmarks/results/
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from report import DOCS, hardware, replace_table

RESULTS = Path(__file__).parent / "results"
EPISODES = 100


class Row(NamedTuple):
    seeds: int
    goal: float


ROWS = {
    "cartpole/dqn": Row(5, 475),
    "cartpole/dqn-quick": Row(5, 475),
    "cartpole/qrdqn": Row(5, 475),
    "acrobot/qrdqn": Row(3, -90),
    "lunarlander/qrdqn": Row(3, 200),
    "taxi/dqn": Row(3, 7),
    "cartpole/c51": Row(3, 475),
    "cartpole/iqn": Row(3, 475),
    "cartpole/fqf": Row(3, 475),
    "cartpole/rainbow": Row(3, 475),
    "mountaincar/rainbow": Row(3, -115),
    "minatar-breakout/rainbow": Row(3, 12),
    "pendulum/cqn": Row(3, -200),
    "pendulum/sac": Row(3, -200),
    "cartpole/sac": Row(3, 475),
    "dmc-cartpole-swingup/cqn": Row(3, 800),
    "dmc-cartpole-swingup/cqnas": Row(3, 800),
    "dmc-cup-catch/cqn": Row(3, 900),
    "dmc-walker-walk/cqn": Row(1, 700),
}


def run(config, seed):
    """Train, score the last checkpoint on fresh episodes, and store the result."""
    from lit_rl.runs.metrics_file import read_rows

    with tempfile.TemporaryDirectory() as run_dir:
        started = time.perf_counter()
        quiet = ["--trainer.enable_progress_bar", "false", "--model.threads", "1"]
        command("fit", "--config", config, "--seed_everything", str(seed), "--run_dir", run_dir, *quiet)
        seconds = time.perf_counter() - started
        score = json.loads(command("evaluate", run_dir, "--episodes", str(EPISODES), "--json"))["return_mean"]
        rows = [row for row in read_rows(Path(run_dir) / "metrics.csv") if row["eval/return_mean"]]
    curve = {row["env_steps"]: round(float(row["eval/return_mean"]), 2) for row in rows}
    result = {"score": round(score, 2), "seconds": round(seconds), "hardware": hardware(), "curve": curve}
    RESULTS.mkdir(exist_ok=True)
    with FileLock(Path(tempfile.gettempdir()) / "lit-rl-results.lock"):
        results = {**stored(config), str(seed): result}
        lines = [f' "{key}": {json.dumps(results[key])}' for key in sorted(results)]
        path_of(config).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{config}, seed {seed}: {score:.2f} in {seconds:.0f} s", flush=True)
    return result


def command(*arguments):
    from lit_rl.cli.main import main

    with contextlib.redirect_stdout(io.StringIO()) as output:
        if main(arguments):
            raise RuntimeError(f"lit-rl {' '.join(arguments)} failed")
    return output.getvalue()


def path_of(config):
    return RESULTS / f"{config.replace('/', '-')}.json"


def stored(config):
    return json.loads(path_of(config).read_text()) if path_of(config).exists() else {}


def report():
    measured = {config: list(stored(config).values()) for config in ROWS if stored(config)}
    table = []
    for config, runs in measured.items():
        scores, goal = [run["score"] for run in runs], ROWS[config].goal
        median = statistics.median(scores)
        table.append(
            [
                f"`{config}`",
                f"{max(map(int, runs[0]['curve'])):,}",
                f"**{median:.4g}**" + (" (one seed)" if len(runs) == 1 else ""),
                f"{goal:g}" + (" (missed)" if median < goal else ""),
                ", ".join(f"{score:.4g}" for score in scores),
                f"{max(run['seconds'] for run in runs):,}",
            ]
        )
    header = ["Config", "Steps", "Median score", "Goal", "Seeds 0, 1, …", "Longest run (s)"]
    machines = {run["hardware"] for runs in measured.values() for run in runs}
    replace_table("results.md", "learning", header, table, "; ".join(sorted(machines)))
    draw(measured)


def draw(measured):
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    rows = -(-len(measured) // 4)
    figure = Figure(figsize=(12, 2.2 * rows), layout="constrained")
    for place, (config, runs) in enumerate(measured.items(), start=1):
        axes = figure.add_subplot(rows, 4, place, title=config)
        for run in runs:
            axes.plot([int(step) for step in run["curve"]], list(run["curve"].values()), linewidth=1.2)
        axes.axhline(ROWS[config].goal, color="grey", linestyle=":")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("environment steps")
    figure.supylabel("evaluation return")
    figure.savefig(DOCS / "curves.png", dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("configs", nargs="*", help=", ".join(ROWS))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time, one thread each")
    parser.add_argument("--report", action="store_true", help="train nothing")
    options = parser.parse_args()
    if unknown := set(options.configs) - set(ROWS):
        parser.error(f"there is no row for {', '.join(unknown)}")
    if not options.report:
        import lit_rl.cli.fit  # noqa: F401  # once, before the workers fork

        jobs = [(config, seed) for config in options.configs or ROWS for seed in range(ROWS[config].seeds)]
        with multiprocessing.Pool(options.jobs, maxtasksperchild=1) as pool:
            pool.starmap(run, jobs, chunksize=1)
    report()


if __name__ == "__main__":
    main()
