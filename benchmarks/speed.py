"""Measures lit_rl beside its peers, and rewrites the manual's tables of speed.

python benchmarks/speed.py                       # everything, on a quiet machine
python benchmarks/speed.py throughput --only dqn --device cuda

Tables are rewritten only by a whole section on the CPU in float32. Anything else is just printed.
"""

import logging
import os
import tempfile
import warnings

import actors
import loading
import many_runs
import memory
import offline
import side_by_side
import time_to_score
import torch
import two_ranks
from report import hardware, make_parser, markdown, replace_table
from workloads import WORKLOADS

SECTIONS = {
    "throughput": side_by_side.measure,
    "races": time_to_score.measure,
    "offline": offline.measure,
    "two-ranks": two_ranks.measure,
    "many-runs": many_runs.measure,
    "memory": memory.measure,
    "loading": loading.measure,
    "actors": actors.measure_gain,
    "robot": actors.measure_robot,
}
PAGES = {"actors": "actors.md", "robot": "actors.md"}
# The sections that need a second Python, and its option.
OTHER_PYTHONS = {"races": "robots_python", "offline": "d3rlpy_python"}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--only", nargs="+", help=f"some rows of a section, such as {', '.join(WORKLOADS)}")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="32-true", help="lit_rl's, in the throughput section")
    parser.add_argument("--threads", type=int, default=1, help="for both sides")
    parser.add_argument("--d3rlpy-python", help="for the offline section: a Python that has d3rlpy")
    parser.add_argument("--robots-python", help="for the races: a Python that has lit_rl[robots,bench]")
    parser.add_argument("--rltools-python", help="for the throughput section: a Python that has RLtools and MKL")
    parser.add_argument("--rejax-python", help="for the throughput section: a Python that has rejax")
    parser.add_argument("--rejax-legacy-python", help="the same with JAX 0.6, which still has XLA's older CPU runtime")
    options = parser.parse_args()
    missing = [name for name, option in OTHER_PYTHONS.items() if getattr(options, option) is None]
    sections = options.sections or [name for name in SECTIONS if name not in missing]
    if set(sections) - set(SECTIONS):
        parser.error(f"the sections are {', '.join(SECTIONS)}")
    if options.only and "fetch-reach" not in options.only:
        missing = [name for name in missing if name != "races"]
    if set(sections) & set(missing):
        parser.error("the race on fetch-reach needs --robots-python, and offline needs --d3rlpy-python")
    if options.only and len(options.sections) != 1:
        parser.error("--only needs one section")
    os.environ.update(OMP_NUM_THREADS=str(options.threads), MASTER_ADDR="127.0.0.1")
    torch.set_num_threads(options.threads)
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*LeafSpec")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache  # so that compiling is timed from cold
        for name in sections:
            header, rows = SECTIONS[name](options)
            print(markdown(header, rows), flush=True)
            if (options.device, options.precision) == ("cpu", "32-true") and not options.only:
                replace_table(
                    PAGES.get(name, "performance.md"), name, header, rows, f"{hardware()}, {options.threads} thread(s)"
                )


if __name__ == "__main__":
    main()
