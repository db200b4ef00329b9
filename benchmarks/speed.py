"""Measures lit_rl beside its peers, and rewrites the manual's tables of speed.

python benchmarks/speed.py                       # everything, on a quiet machine
python benchmarks/speed.py throughput --only dqn --device cuda

Tables are rewritten only by a whole section on the CPU in float32. Anything else is just printed.
"""

import functools
import logging
import os
import tempfile
import warnings

import actors
import collection
import costs
import loading
import many_runs
import offline
import own_python
import side_by_side
import time_to_score
import torch
import two_ranks
from report import hardware, make_parser, markdown, replace_table
from workloads import WORKLOADS

SECTIONS = {
    "throughput": side_by_side.measure,
    "own-python": own_python.measure,
    **{f"{name}-race": functools.partial(time_to_score.measure, name) for name in time_to_score.RACES},
    "recurrent": side_by_side.measure_recurrent,
    "many-runs": many_runs.measure,
    "two-ranks": two_ranks.measure,
    "actors": actors.measure_gain,
    "actors-memory": actors.measure_memory,
    "robot": actors.measure_robot,
    "collection": collection.measure,
    "costs": costs.measure,
    "loading": loading.measure,
    "offline": offline.measure,
    "offline-control": offline.measure_control,
}
PAGES = {"fetch-reach-race": "robots.md", "actors": "actors.md", "actors-memory": "actors.md", "robot": "actors.md"}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--only", nargs="+", help=f"some rows of a section, such as {', '.join(WORKLOADS)}")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="32-true", help="lit_rl's, in the throughput section")
    parser.add_argument("--threads", type=int, default=1, help="for both sides")
    parser.add_argument("--d3rlpy-python", help="for the offline sections: a Python that has d3rlpy")
    parser.add_argument("--rltools-python", help="for the throughput section: a Python that has RLtools and MKL")
    parser.add_argument("--rejax-python", help="for the throughput section: a Python that has rejax")
    parser.add_argument("--rejax-legacy-python", help="the same with JAX 0.6, which still has XLA's older CPU runtime")
    options = parser.parse_args()
    with_d3rlpy = {"offline", "offline-control"}
    left_out = {"fetch-reach-race"}  # it needs the `robots` extra
    if not options.d3rlpy_python:
        left_out |= with_d3rlpy
    sections = options.sections or [name for name in SECTIONS if name not in left_out]
    if set(sections) - set(SECTIONS) or (with_d3rlpy & set(sections) and not options.d3rlpy_python):
        parser.error(f"the sections are {', '.join(SECTIONS)}; the offline ones need --d3rlpy-python")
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
