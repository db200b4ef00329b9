"""Run directories and tables of scores that are written without training."""

import csv
import json
from pathlib import Path

import yaml
from helpers import succeed

from lit_rl.runs.record import Ending, RunRecord


def write_run(
    name,
    scores,
    seed=0,
    lr=0.1,
    env="Task-v0",
    pace=1,
    dataset=None,
    ending=None,
    record=None,
    config=None,
    **options,
):
    """A score every 100 steps, or with None no metrics at all. It has a record if `ending` or `record` is given."""
    folder = Path(name)
    folder.mkdir(parents=True)
    extra = dict(config or {})
    stored = {
        "seed_everything": seed,
        "model": {"class_path": "lit_rl.DQN", "init_args": {"lr": lr, **options}},
        "data": {"env": env, "dataset": dataset, **extra.pop("data", {})},
        **extra,
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(stored))
    if scores is not None:
        rows = [f"{100 * at - 50},0,0,\n{100 * at},{at},{pace * at},{score}\n" for at, score in enumerate(scores, 1)]
        (folder / "metrics.csv").write_text("env_steps,updates,wall_time,eval/return_mean\n" + "".join(rows))
    if ending is not None or record is not None:
        fields = {"id": name, "origin": name, "ending": Ending(ending or "finished"), **(record or {})}
        (folder / "run.json").write_text(RunRecord(**fields).to_json())
    return folder


def write_table(rows, path="scores.csv"):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("task", "label", "score"), *rows])
    return path


def compared(*arguments):
    """What `lit-rl compare` says, by task and label."""
    return {(row["task"], row["label"]): row for row in json.loads(succeed("compare", *arguments, "--json"))}
