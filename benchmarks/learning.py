"""Trains packaged configs over seeds, and rewrites the tables and the curves in docs/results.md.

python benchmarks/learning.py                  # every row but those of robots
python benchmarks/learning.py robots           # a table; this one needs the `robots` extra
python benchmarks/learning.py cartpole/qrdqn   # some rows
python benchmarks/learning.py --report         # only redraw, from benchmarks/results/
"""

import argparse
import collections
import contextlib
import io
import json
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from filelock import FileLock
from report import DOCS, hardware, replace_table
from rows import PAGES, ROWS, TABLES

RESULTS = Path(__file__).parent / "results"
RANDOM = "random play"
EXAMPLES = Path(__file__).parents[1] / "examples"


def run(config, seed):
    """Train, score the last checkpoint on fresh episodes, and store the result."""
    from lit_rl.runs.metrics_file import read_rows

    row = ROWS[config]
    with tempfile.TemporaryDirectory() as run_dir:
        started = time.perf_counter()
        quiet = ["--trainer.enable_progress_bar", "false", "--model.threads", "1"]
        command("fit", "--config", config, "--seed_everything", str(seed), "--run_dir", run_dir, *quiet)
        seconds, scores = time.perf_counter() - started, {}
        for measure in row.measures:
            scored = command("evaluate", run_dir, "--episodes", str(row.episodes), "--json", *measure.flags)
            scores[measure.label] = round(json.loads(scored)[measure.metric], 3)
        if row.beside_random:
            scores[RANDOM] = round(random_play(run_dir, row.episodes)[row.measures[0].metric], 3)
        logged, column = read_rows(Path(run_dir) / "metrics.csv"), f"eval/{row.measures[0].metric}"
    unit = "env_steps" if int(logged[-1]["env_steps"]) else "updates"
    curve = {line[unit]: round(float(line[column]), 2) for line in logged if line[column]}
    result = {"scores": scores, "seconds": round(seconds), "hardware": hardware(), "curve": curve}
    RESULTS.mkdir(exist_ok=True)
    with FileLock(Path(tempfile.gettempdir()) / "lit-rl-results.lock"):
        results = {**stored(config), str(seed): result}
        lines = [f' "{key}": {json.dumps(results[key])}' for key in sorted(results)]
        path_of(config).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{config}, seed {seed}: {scores} in {seconds:.0f} s", flush=True)
    return result


def random_play(run_dir, episodes):
    """The scores of uniformly random legal actions on the same episodes."""
    from lit_rl.cli.saved_policy import make_parser, open_run
    from lit_rl.data.datasets.recording import SometimesRandom
    from lit_rl.evaluation.scores import Scores

    setting = open_run(run_dir, make_parser("", "").parse_args([run_dir]))
    random = setting.episodes._replace(policy=SometimesRandom(setting.episodes.policy, 1.0, seed=0))
    with setting.open(episodes) as envs:
        return Scores.of(random.play(range(episodes), envs).episodes).metrics()


def make_datasets(configs):
    """Those that the configs name, unless they are there."""
    from lit_rl.cli.configs import packaged

    for name in {
        name for config in configs for name in re.findall(r"datasets/([\w-]+)\.npz", packaged()[config].read_text())
    }:
        script, task = "make_datasets.py", name.removeprefix("metaworld-")
        arguments = ["hopper"] * name.startswith("hopper")
        if task != name:
            script, arguments = "make_robot_datasets.py", task.replace("-camera", " --camera").split()
        if not Path(f"datasets/{name}.npz").exists():
            subprocess.run([sys.executable, EXAMPLES / script, *arguments], check=True)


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
    for name, rows in TABLES.items():
        measured = {config: list(stored(config).values()) for config in rows if stored(config)}
        if not measured:
            continue
        table = [line for config, runs in measured.items() for line in lines_of(config, runs)]
        header = ["Config", "Steps", "Measure", "Median", "Seeds 0, 1, …", "Longest run (s)"]
        replace_table(PAGES.get(name, "results.md"), name, header, table, machines_of(measured))
        draw(measured, DOCS / "images" / f"{name}.png")


def machines_of(measured):
    """The usual one, and then each other with its configs."""
    configs = collections.defaultdict(list)
    for config, runs in measured.items():
        for machine in sorted({run["hardware"] for run in runs}):
            configs[machine].append(f"`{config}`")
    usual, *others = sorted(configs, key=lambda machine: -len(configs[machine]))
    return "; ".join([usual, *(f"{', '.join(configs[machine])} on {machine}" for machine in others)])


def lines_of(config, runs):
    steps, seconds = max(map(int, runs[0]["curve"])), max(run["seconds"] for run in runs)
    for number, measure in enumerate(ROWS[config].measures):
        scores = [run["scores"][measure.label] for run in runs]
        median = statistics.median(scores)
        each = ", ".join(f"{score:.4g}" for score in scores) if len(runs) > 1 else "one seed"
        first, last = (["", ""], "") if number else ([f"`{config}`", f"{steps:,}"], f"{seconds:,}")
        yield [*first, measure.label, f"**{median:.4g}**", each, last]
    if RANDOM in runs[0]["scores"]:
        yield ["", "", RANDOM, f"{runs[0]['scores'][RANDOM]:.4g}", "", ""]


def draw(measured, path):
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    rows = -(-len(measured) // 4)
    figure = Figure(figsize=(12, 2.2 * rows + 0.3), layout="constrained")
    for place, (config, runs) in enumerate(measured.items(), start=1):
        measure = ROWS[config].measures[0]
        axes = figure.add_subplot(rows, 4, place, ylabel=measure.metric)
        axes.set_title(config, fontsize=10)
        for run in runs:
            axes.plot([int(step) for step in run["curve"]], list(run["curve"].values()), linewidth=1.2)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel(
        "environment steps" + ", or updates if offline" * any("offline" in name or "/bc" in name for name in measured)
    )
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("configs", nargs="*", help=", ".join(ROWS))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time, one thread each")
    parser.add_argument("--report", action="store_true", help="train nothing")
    options = parser.parse_args()
    if unknown := set(options.configs) - {*ROWS, *TABLES}:
        parser.error(f"there is no row for {', '.join(unknown)}")
    if not options.report:
        import lit_rl.cli.fit  # noqa: F401  # once, before the workers fork

        names = options.configs or [name for name in TABLES if name != "robots"]
        configs = [config for name in names for config in TABLES.get(name, [name])]
        make_datasets(configs)
        jobs = [(config, seed) for config in configs for seed in range(ROWS[config].seeds)]
        with multiprocessing.Pool(options.jobs, maxtasksperchild=1) as pool:
            pool.starmap(run, jobs, chunksize=1)
    report()


if __name__ == "__main__":
    main()
