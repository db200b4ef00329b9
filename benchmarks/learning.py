"""Trains packaged configs over seeds, and rewrites the tables and the curves in the manual.

python benchmarks/learning.py                  # every row but those of Meta-World and Fetch
python benchmarks/learning.py robots           # a table; this one needs the `robots` extra
python benchmarks/learning.py cartpole/qrdqn   # some rows
python benchmarks/learning.py --report         # only redraw, from benchmarks/results/
"""

import collections
import contextlib
import csv
import io
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from report import DOCS, hardware, make_parser, replace_table
from rows import PAGES, ROWS, TABLES

RESULTS = Path(__file__).parent / "results"
RANDOM = "random play"
EXAMPLES = Path(__file__).parents[1] / "examples"


def train(configs, out, jobs):
    """One sweep for each number of seeds and set of flags."""
    from lit_rl.sweeps.jobs import folder_name

    sweeps = collections.defaultdict(list)
    for config in configs:
        sweeps[ROWS[config].seeds, ROWS[config].shortened].append(config)
    for (seeds, shortened), own in sorted(sweeps.items(), reverse=True):
        flags = [f"--vary=config={','.join(own)}", *shortened, "--model.threads=1", f"--seeds={seeds}", f"--out={out}"]
        flags += [f"--jobs={jobs}"] if jobs else []
        subprocess.run([sys.executable, "-m", "lit_rl", "sweep", *flags], check=True)
        for config in own:
            results = {
                seed: score(config, out / folder_name(f"config={config}") / f"seed-{seed}") for seed in range(seeds)
            }
            lines = [f' "{seed}": {json.dumps(result)}' for seed, result in results.items()]
            path_of(config).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def score(config, run_dir):
    """The last checkpoint on fresh episodes, and the curve that led there."""
    from lit_rl.runs.metrics_rows import read_rows

    row, scores, scored = ROWS[config], {}, {}
    logged = read_rows(run_dir / "metrics.csv")
    for label, metric, flags in row.measures:
        if flags not in scored:
            scored[flags] = json.loads(
                command("evaluate", str(run_dir), f"--episodes={row.episodes}", "--json", *flags)
            )
        value = scored[flags][metric] if metric in scored[flags] else last_logged(logged, metric)
        scores[label] = round(value, 3)
    if row.beside_random:
        scores[RANDOM] = round(random_play(str(run_dir), row.episodes)[row.measures[0].metric], 3)
    column = f"eval/{row.measures[0].metric}"
    unit, seconds = "env_steps" if int(logged[-1]["env_steps"]) else "updates", round(float(logged[-1]["wall_time"]))
    curve = {line[unit]: round(float(line[column]), 2) for line in logged if line[column]}
    print(f"{config}, {run_dir.name}: {scores} in {seconds} s", flush=True)
    return {"scores": scores, "seconds": seconds, "hardware": hardware(), "curve": curve}


def last_logged(rows, metric):
    column = metric if metric.startswith("train/") else f"eval/{metric}"
    return [float(row[column]) for row in rows if row[column]][-1]


def random_play(run_dir, episodes):
    """The scores of uniformly random legal actions on the same episodes."""
    from lit_rl.cli import saved_policy
    from lit_rl.data.datasets.recording import SometimesRandom
    from lit_rl.evaluation.scores import Scores

    setting = saved_policy.open_run(run_dir, saved_policy.make_parser("", "").parse_args([run_dir]))
    random = setting.episodes._replace(policy=SometimesRandom(setting.episodes.policy, 1.0, seed=0))
    with setting.open(episodes) as envs:
        return Scores.of(random.play(range(episodes), envs).episodes).metrics()


def make_datasets(configs):
    """Those that the configs name, unless they are there."""
    from lit_rl.cli.configs import packaged, whole_text

    for name in {
        name for config in configs for name in re.findall(r"datasets/([\w-]+)\.npz", whole_text(packaged()[config]))
    }:
        script, task = "make_datasets.py", name.removeprefix("metaworld-")
        arguments = ["hopper"] * name.startswith("hopper")
        if task != name:
            script, arguments = "make_robot_datasets.py", re.sub("-(noisy|camera)", r" --\1", task).split()
        if not Path(f"datasets/{name}.npz").exists():
            subprocess.run([sys.executable, EXAMPLES / script, *arguments], check=True)


def command(*arguments):
    from lit_rl.cli.main import main

    with contextlib.redirect_stdout(io.StringIO()) as output:
        if main(arguments):
            sys.exit(output.getvalue())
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
        summaries = summarise(measured)
        table = [line for config, runs in measured.items() for line in lines_of(config, runs, summaries)]
        header = ["Config", "Steps", "Measure", "Median", "IQM (95% interval)", "Seeds 0, 1, …", "Longest run (s)"]
        replace_table(PAGES.get(name, f"agents/{name}.md"), name, header, table, machines_of(measured))
        draw(measured, DOCS / "images" / f"{name}.png")


def machines_of(measured):
    """The usual one, and then each other with its configs."""
    configs = collections.defaultdict(list)
    for config, runs in measured.items():
        for machine in sorted({run["hardware"] for run in runs}):
            configs[machine].append(f"`{config}`")
    usual, *others = sorted(configs, key=lambda machine: -len(configs[machine]))
    return "; ".join([usual, *(f"{', '.join(configs[machine])} on {machine}" for machine in others)])


def summarise(measured):
    """What `lit-rl compare` says of each config and measure."""
    with tempfile.TemporaryDirectory() as folder:
        with open(path := Path(folder, "scores.csv"), "w", newline="", encoding="utf-8") as file:
            (writer := csv.writer(file)).writerow(["task", "label", "score"])
            for config, runs in measured.items():
                writer.writerows([config, label, score] for run in runs for label, score in run["scores"].items())
        with contextlib.redirect_stderr(io.StringIO()):  # its notes are about an aggregate that no table shows
            return {(row["task"], row["label"]): row for row in json.loads(command("compare", str(path), "--json"))}


def lines_of(config, runs, summaries):
    steps, seconds = max(map(int, runs[0]["curve"])), max(run["seconds"] for run in runs)
    for number, label in enumerate(runs[0]["scores"]):
        summary = summaries[config, label]
        first, last = (["", ""], "") if number else ([f"`{config}`", f"{steps:,}"], f"{seconds:,}")
        if label.startswith(RANDOM):
            yield [*first, label, f"{summary['median']:.4g}", "", "", last]
        elif len(runs) == 1:
            yield [*first, label, f"**{summary['median']:.4g}**", "", "one seed", last]
        else:
            iqm = f"{summary['iqm']:.4g}"
            if summary["interval"] is not None:
                iqm += " ({:.4g} to {:.4g})".format(*summary["interval"])
            each = ", ".join(f"{score:.4g}" for score in summary["scores"])
            yield [*first, label, f"**{summary['median']:.4g}**", iqm, each, last]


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
    parser = make_parser(__doc__)
    parser.add_argument("configs", nargs="*", help=", ".join(ROWS))
    parser.add_argument("--jobs", type=int, help="runs at a time, one thread each")
    parser.add_argument("--out", type=Path, help="keep the runs here, so that the same command resumes them")
    parser.add_argument("--report", action="store_true", help="train nothing")
    options = parser.parse_args()
    if unknown := set(options.configs) - {*ROWS, *TABLES}:
        parser.error(f"there is no row for {', '.join(unknown)}")
    if not options.report:
        names = options.configs or [name for name in TABLES if name not in ("robots", "noisy")]
        configs = [config for name in names for config in TABLES.get(name, [name])]
        make_datasets(configs)
        with tempfile.TemporaryDirectory() as folder:
            train(configs, options.out or Path(folder), options.jobs)
    report()


if __name__ == "__main__":
    main()
