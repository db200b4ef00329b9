"""Stops runs at random moments, resumes them, and compares them with runs that were never stopped.

python benchmarks/stops.py              # 200 runs; needs the `test` extra
python benchmarks/stops.py --only 17    # one of them again, as far as timing repeats

Each run gets two to four stops: SIGKILL, SIGTERM or SIGINT, to one rank or to all of its processes. A quarter are sent
from within a save, at one of its file operations, and the others from outside after a random time.
"""

import collections
import contextlib
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from report import make_parser

TESTS = str(Path(__file__).resolve().parents[1] / "tests")
sys.path.append(TESTS)
os.environ.update(
    OMP_NUM_THREADS="1", MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo"
)
os.environ["PYTHONPATH"] = os.pathsep.join(
    [TESTS, str(Path(__file__).resolve().parent), *filter(None, [os.environ.get("PYTHONPATH")])]
)

import helpers  # noqa: E402
from forking import forked  # noqa: E402
from robot_files import episodes_of, write_aloha  # noqa: E402

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
CAMERAS = ["--data.dataset=cameras", "--data.image_size=[32, 32]", "--data.batch_size=4"]
SETUPS = {**{name: helpers.agent_flags(name) for name in helpers.AGENTS}, **helpers.SETUPS}
SETUPS["BC, cached"] = ["--model=BC", *helpers.OFFLINE, *CAMERAS, "--data.cache=true"]
SETUPS["FlowBC, cached"] = ["--model=FlowBC", *SETUPS["BC, cached"][1:], "--data.validation_share=0.25"]
# Each way to run, with its flags and the setups that also take it.
WAYS = {
    "async": (["--data.vectorization=async"], ["Rainbow", "SAC", "PPO", "self-play"]),
    "actors": (["--data.actors=2"], ["Rainbow", "SAC", "PPO", "R2D2", "MAPPO-talk", "self-play", "live", "takeovers"]),
    "two ranks": (
        ["--config=ddp", "--trainer.devices=2"],
        ["Rainbow", "SAC", "PPO", "R2D2", "IC3Net", "CQL", "AlphaZero", "SAC, actors", "BC, cached"],
    ),
}
for way, (flags_of_way, setups) in WAYS.items():
    SETUPS |= {f"{name}, {way}": SETUPS[name] + flags_of_way for name in setups}
# So that saves also fall within epochs, and episodes with fractional returns end.
EXTRA = ["--checkpoint.every_minutes=0.002"]
SHORT_PENDULUM = ["--data.env_kwargs={max_episode_steps: 7}"]


def stopping_in_a_save():
    """`lit-rl`, which signals itself at a given file operation on its checkpoints."""
    from lit_rl.cli.main import main

    number, left = map(int, os.environ["STOP"].split())

    def counting(function):
        def call(target, *rest, **options):
            nonlocal left
            left -= isinstance(target, int) or "checkpoints" in str(target)
            if left == 0:
                left = -1
                os.kill(os.getpid(), number)
            return function(target, *rest, **options)

        return call

    for name in ("fsync", "replace", "unlink"):
        setattr(os, name, counting(getattr(os, name)))
    return main(os.environ["STOP_ARGUMENTS"].split("\n"))


def attempt(arguments, ranks, stop=None):
    """Returns whether it was stopped, and fails unless the exit code is true."""
    cluster = {"MASTER_PORT": str(helpers.free_port()), "WORLD_SIZE": "2", "NODE_RANK": "0"}
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            variables, command = {**cluster, "LOCAL_RANK": str(rank)} if ranks > 1 else {}, arguments
            if stop and stop["operation"] and rank == stop["rank"]:
                variables.update(STOP=f"{stop['signal']:d} {stop['operation']}")
                variables["STOP_ARGUMENTS"], command = "\n".join(arguments), ["stops:stopping_in_a_save"]
            processes.append(stack.enter_context(forked(*command, **variables)))
        if stop and not stop["operation"]:
            time.sleep(stop["seconds"])
            for process in processes if stop["to_all"] else [processes[stop["rank"]]]:
                with contextlib.suppress(ProcessLookupError):
                    (os.killpg if stop["to_all"] else os.kill)(process.pid, stop["signal"])
        codes = wait_as_a_launcher(processes)
        out, err = map("".join, zip(*(process.communicate() for process in processes), strict=True))
    has_ended = "Run: " in out
    allowed = {0} if stop is None else {128 + stop["signal"], -stop["signal"], *[0] * has_ended}
    if not (allowed & set(codes) if any(codes) else has_ended) or (stop is None and any(codes)):
        raise AssertionError(f"exit codes {codes} after {stop}:\n{err[-1500:]}")
    if ranks == 1 and "Traceback" in err and not has_ended:
        raise AssertionError(f"a traceback after {stop}:\n{err[-1500:]}")
    return not has_ended


def wait_as_a_launcher(processes):
    """As torchrun and srun do, end the ranks that are left once one has failed."""
    deadline = time.monotonic() + 240
    while None in (codes := [process.poll() for process in processes]):
        if any(codes):
            deadline = min(deadline, time.monotonic() + 2)
        if time.monotonic() > deadline:
            assert any(codes), "it hangs"
            for process in (process for process in processes if process.poll() is None):
                with contextlib.suppress(ProcessLookupError):
                    process.send_signal(signal.SIGKILL)
        time.sleep(0.02)
    return codes


def flags_of(name, run):
    """The command that starts a run, and its number of ranks."""
    flags = ["fit", *SETUPS[name], f"--run_dir={run}"]
    if "--data.env=Pendulum-v1" in flags:
        flags += SHORT_PENDULUM
    if "--data.cache=true" in flags:  # each run fills its own, so that stops also fall into that
        flags.append(f"--data.cache_dir=caches/{run}")
    return flags, 2 if "two ranks" in name else 1


def run_whole(name):
    """Returns the seconds that it took. It saves only at the ends of epochs."""
    started = time.monotonic()
    attempt(*flags_of(name, f"whole/{name}"))
    return time.monotonic() - started


def run_stopped(number, seed, seconds):
    """Returns the stops that came before the run's end."""
    rng, name, run = random.Random(f"{seed} {number}"), list(SETUPS)[number % len(SETUPS)], Path(f"stopped/{number}")
    flags, ranks = flags_of(name, run)
    stops = []

    def command():
        is_there = (run / "config.yaml").exists()
        return ["fit", f"--resume={run}"] if is_there else [*flags, *EXTRA]

    wanted, tries = rng.randint(2, 4), 0
    while len(stops) < wanted:
        tries += 1
        assert tries < 60, "the stops keep coming too late"
        stop = {"signal": rng.choice(SIGNALS), "rank": rng.randrange(ranks), "to_all": rng.random() < 0.5}
        stop.update(operation=(number + len(stops)) % 4 == 0 and rng.randint(3, 40))
        stop["seconds"] = rng.uniform(0.02, seconds[name] * 0.9**tries)
        shutil.rmtree(before := run.with_suffix(".before"), ignore_errors=True)
        if run.exists():
            shutil.copytree(run, before)
        if attempt(command(), ranks, stop):
            stops.append((stop["signal"].name, "in a save" if stop["operation"] else "at a random time"))
        else:  # too late to count, so take the run back
            compare(run, name)
            shutil.rmtree(run)
            if tries % 10 == 0:  # the last stop came after the final save, so no more can land
                stops.clear()
            elif before.exists():
                before.rename(run)
    attempt(command(), ranks)
    compare(run, name)
    return stops


def compare(run, name):
    for checkpoint in Path("whole", name, "checkpoints").glob("*.ckpt"):
        helpers.assert_same_weights(run / "checkpoints" / checkpoint.name, checkpoint)
    assert helpers.metrics(run) == helpers.metrics(f"whole/{name}"), "the metrics differ"


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of some runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    numbers = options.only or range(options.runs)
    names = list(dict.fromkeys(list(SETUPS)[number % len(SETUPS)] for number in numbers))
    (folder := Path(tempfile.mkdtemp(prefix="stops-"), "runs")).mkdir()
    os.chdir(folder)
    helpers.write_cartpole_data()
    write_aloha("cameras", episodes_of([70, 50, 60, 40]))

    def checked(number):
        try:
            return run_stopped(number, options.seed, seconds)
        except Exception as error:
            print(f"Run {number}, {list(SETUPS)[number % len(SETUPS)]}: {error}", flush=True)

    with forked("configs") as first:  # it waits for the parent's imports
        first.wait()
    with ThreadPoolExecutor(options.jobs) as pool:
        seconds = dict(zip(names, pool.map(run_whole, names), strict=True))
        passed = [stops for stops in pool.map(checked, numbers) if stops is not None]
    for (name, when), count in sorted(collections.Counter(stop for stops in passed for stop in stops).items()):
        print(f"{count:4} × {name} {when}")
    print(f"{len(passed)} of {len(numbers)} runs, in {len(names)} setups, have identical weights and metrics.")
    if len(passed) < len(numbers):
        sys.exit(f"They are kept in {folder}.")
    shutil.rmtree(folder.parent)


if __name__ == "__main__":
    main()
