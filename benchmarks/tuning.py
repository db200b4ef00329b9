"""Tunes an agent on a task that has no packaged config, and scores the winner on seeds that the search never saw.

python benchmarks/tuning.py    # rewrites the table in docs/experiments.md
"""

import json
import tempfile
import time
from pathlib import Path

from learning import command
from report import hardware, replace_table

TASK = ["--model=PPO", "--data.env=InvertedPendulum-v5", "--data.total_steps=8192", "--data.steps_per_epoch=2048"]
TRIALS, SEEDS = 20, 10


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.perf_counter()
        print(
            command(
                "tune", *TASK, "--evaluation.episodes=5", f"--trials={TRIALS}", "--jobs=1", f"--out={folder}/search"
            )
        )
        seconds = time.perf_counter() - started
        sides = {"The defaults": TASK, "The winner": [f"--config={folder}/search/best.yaml"]}
        for label, flags in sides.items():
            command(
                "sweep", *flags, "--evaluation.episodes=10", f"--seeds={SEEDS}", "--jobs=1", f"--out={folder / label}"
            )
        found = json.loads(command("compare", *(f"{label}={folder / label}" for label in sides), "--json"))
    rows = []
    for row in found:
        (duel,) = row["beats"].values()
        rows.append([row["label"], row["seeds"], f"{row['iqm']:.0f}", f"{duel['probability']:.2f}"])
    header = ["Setting", "Seeds", "IQM of the return", "Chance of beating the other"]
    replace_table(
        "experiments.md", "tuning", header, rows, f"{hardware()}. The search took {seconds:.0f} s on one core"
    )


if __name__ == "__main__":
    main()
