"""Two ranks beside one, for equal work: each has half of the environments and half of every batch."""

import itertools
import statistics
import subprocess
import sys
import time

from sides import train_ours
from workloads import WORKLOADS

ROWS, SLICES = ("dqn-8", "sac"), 12


def train(row, ranks):
    """One side, as a process. It prints the seconds on the clock at the end of each slice."""
    work = WORKLOADS[row]
    copies = max(work.data["num_envs"], 2) // ranks
    sizes = {"num_envs": copies, "batch_size": work.data["batch_size"] // ranks}
    work, ends = work._replace(data={**work.data, **sizes, "total_steps": 600 + (SLICES + 3) * work.slice_steps}), {}
    train_ours(
        work,
        lambda steps: ends.setdefault(steps // work.slice_steps, time.perf_counter()),
        fast=True,
        **({"devices": ranks, "strategy": "ddp"} if ranks > 1 else {}),
    )
    return list(ends.values())[-SLICES - 1 :]


def rate(row, ranks):
    ended = subprocess.run([sys.executable, __file__, row, str(ranks)], capture_output=True, text=True)
    if ended.returncode or "does not apply" in ended.stderr:
        raise RuntimeError(ended.stderr)
    return WORKLOADS[row].slice_steps / float(ended.stdout.split()[-1])


def measure(options):
    rows = []
    for row in options.only or ROWS:
        one, two = rate(row, 1), rate(row, 2)
        rows.append([WORKLOADS[row].name, f"{one:,.0f}", f"{two:,.0f}", f"**{two / one:.2f}×**"])
    return ["Work", "One rank", "Two ranks", "Ratio"], rows


if __name__ == "__main__":
    ends = train(sys.argv[1], int(sys.argv[2]))
    print(f"\n{statistics.median(end - start for start, end in itertools.pairwise(ends))}")
