"""Measures lit_rl beside its peers, and rewrites the tables in docs/performance.md.

python benchmarks/speed.py                       # everything, on a quiet machine
python benchmarks/speed.py throughput --only dqn-64 --device cuda

Tables are rewritten only by a whole section on the CPU in float32. Anything else is just printed.
"""

import argparse
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import costs
import loading
import offline
import on_policy
import time_to_score
import torch
from report import hardware, markdown, replace_table
from side_by_side import compare
from workloads import WORKLOADS

# From a new process to the end of the first update.
START_UP = {
    "lit_rl": "from lit_rl.cli.main import main; main(['fit', '--model=DQN', '--data.env=CartPole-v1', "
    "'--data.warmup_steps=0', '--data.total_steps=4', '--data.num_envs=1', '--evaluation.episodes=0'])",
    "peer": "import stable_baselines3 as sb3; sb3.DQN('MlpPolicy', 'CartPole-v1', learning_starts=0).learn(4)",
}


def start_up_seconds(script):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, cwd=folder)
        return time.perf_counter() - started


def throughput(options):
    start_up = " / ".join(f"{start_up_seconds(script):.0f}" for script in START_UP.values())
    rows = []
    for name in options.only or WORKLOADS:
        work = WORKLOADS[name]
        default, fast = (compare(work, is_fast, options.device, options.precision) for is_fast in (False, True))
        rows.append([work.name])
        for timing in (default, fast):
            ours, peers = (work.slice_steps / statistics.median(side) for side in (timing.ours, timing.peers))
            rows[-1].append(f"**{timing.ratio:.2f}×** ({ours:,.0f} / {peers:,.0f})")
        rows[-1] += [start_up, f"{fast.compile_seconds:.0f}" if fast.compile_seconds else "fell back"]
        print(*rows[-1], sep=" | ", flush=True)
    return ["Work", "Default", "`--config fast`", "Start-up (s)", "Compiling (s)"], rows


SECTIONS = {
    "throughput": throughput,
    "time-to-score": time_to_score.measure,
    "costs": costs.measure,
    "on-policy": on_policy.measure,
    "loading": loading.measure,
    "offline": offline.measure,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--only", nargs="+", help=f"some rows of a section, such as {', '.join(WORKLOADS)}")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="32-true", help="lit_rl's, in the throughput section")
    parser.add_argument("--threads", type=int, default=1, help="for both sides")
    parser.add_argument("--d3rlpy-python", help="for the offline section: a Python that has d3rlpy")
    options = parser.parse_args()
    sections = options.sections or [name for name in SECTIONS if name != "offline" or options.d3rlpy_python]
    if set(sections) - set(SECTIONS) or ("offline" in sections and not options.d3rlpy_python):
        parser.error(f"the sections are {', '.join(SECTIONS)}; offline needs --d3rlpy-python")
    if options.only and len(options.sections) != 1:
        parser.error("--only needs one section")
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    torch.set_num_threads(options.threads)
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*LeafSpec")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache  # so that compiling is timed from cold
        for name in sections:
            header, rows = SECTIONS[name](options)
            print(markdown(header, rows), flush=True)
            if (options.device, options.precision) == ("cpu", "32-true") and not options.only:
                replace_table("performance.md", name, header, rows, f"{hardware()}, {options.threads} thread(s)")


if __name__ == "__main__":
    main()
