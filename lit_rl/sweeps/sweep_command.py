"""`lit-rl sweep`."""

import collections
import itertools
import math
import re
import shlex
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lit_rl.cli.config_files import read_value
from lit_rl.cli.saved_policy import count
from lit_rl.errors import ConfigError, LitRLError
from lit_rl.runs.layout import CONFIG
from lit_rl.sweeps.flags import AS_GIVEN, check_common, make_parser, may_vary

if TYPE_CHECKING:
    from lit_rl.sweeps.jobs import Job

MAX_RUNS = 10_000
IN_PLACE = ("config", "model")  # these apply where they are written, and other varied values after all flags


class _Combination(NamedTuple):
    name: str
    flags: list[str]  # of `lit-rl fit`
    varied: dict[str, str]  # the values that follow them


def run(argv: list[str]) -> None:
    parser = make_parser("sweep", "Train every combination of the varied values, on several seeds.")
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="such as model.lr=1e-3,3e-4, model.hidden_sizes=[64],[64,64] or config=cartpole/dqn,cartpole/ppo",
    )
    parser.add_argument("--seeds", type=count, default=1, help="how many for each setting (default: 1)")
    parser.add_argument("--seed_everything", type=count, default=0, help="the first seed (default: 0)")
    parser.add_argument("--slurm", help="submit the runs, with submitit's parameters: '{partition: gpu, time: 60}'")
    options, flags = parser.parse_known_args(_with_places(argv))
    check_common(options, flags)
    varied = _read_varied(options.vary)
    total = options.seeds * math.prod(map(len, varied.values()))
    if total > MAX_RUNS:
        raise ConfigError(f"That makes {total:,} runs, and a sweep may have {MAX_RUNS:,}.")
    cluster = None if options.slurm is None else read_value(options.slurm, "--slurm")
    if options.slurm is not None and not isinstance(cluster, dict):
        raise ConfigError(f"--slurm must be a mapping, such as '{{partition: gpu, time: 60}}'; got {options.slurm}.")

    from lit_rl.runs.trust import opening_runs
    from lit_rl.sweeps.driver import run_all
    from lit_rl.sweeps.inputs import check_inputs, store_inputs
    from lit_rl.sweeps.slurm import SlurmWorkers
    from lit_rl.sweeps.workers import LocalWorkers, Workers

    seeds = range(options.seed_everything, options.seed_everything + options.seeds)
    with opening_runs(trusted=options.trusted):
        settings = _jobs_of_each(list(_settings(flags, varied)), options.out, seeds)
    firsts = [jobs[0] for jobs in settings]
    _check_distinct(firsts)
    # Seed by seed, so that a sweep that is cut short has some of every setting.
    jobs = [job for of_one_seed in zip(*settings, strict=True) for job in of_one_seed]
    workers: Workers
    if cluster is None:
        workers = LocalWorkers(options.jobs, [job.options for job in firsts])
    else:
        workers = SlurmWorkers(options.jobs, cluster, options.out / "slurm")
    if not all(job.is_finished() for job in jobs):
        for job in firsts:
            if any(job.run_dir.parent.glob(f"*/{CONFIG}")):
                check_inputs(job.run_dir.parent, job.inputs)
        for job in firsts:
            store_inputs(job.run_dir.parent, job.inputs)
    failures = run_all(workers, jobs)
    if failures:
        raise LitRLError(f"{len(failures)} of {total} runs failed. The same command tries them again.")
    print(f"Compare them with: lit-rl compare {shlex.quote(str(options.out))}")


def _jobs_of_each(settings: Sequence[_Combination], out: Path, seeds: Sequence[int]) -> "list[list[Job]]":
    """The jobs of each setting. What `lit-rl fit` would refuse of any is refused now."""
    from lit_rl.sweeps.inputs import InputFinder
    from lit_rl.sweeps.jobs import folder_name, jobs_for
    from lit_rl.sweeps.kept_defaults import earlier_defaults_of_runs, left_to_default
    from lit_rl.sweeps.settings import ConfigCache, as_flags

    reader = ConfigCache()
    configs = []
    for name, flags, varied in settings:
        try:
            configs.append(reader.config_of(flags, varied))
        except ConfigError as error:
            if name == AS_GIVEN:
                raise
            raise ConfigError(f"With {name}: {error}") from error
    # A new setting gets those of its agent too, so that only what is varied tells the settings apart.
    earlier_defaults: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for setting, config in zip(settings, configs, strict=True):
        found = earlier_defaults_of_runs(out / folder_name(setting.name), config)
        earlier_defaults[config["model"]["class_path"]] |= found
    inputs = InputFinder()
    jobs = []
    for (name, flags, varied), config in zip(settings, configs, strict=True):
        kept = left_to_default(earlier_defaults[config["model"]["class_path"]], config, [*flags, *as_flags(varied)])
        values = varied | kept
        final = reader.config_of(flags, values) if kept else config
        arguments = [*flags, *as_flags(values)]
        jobs.append(jobs_for(out / folder_name(name), arguments, final, inputs.named_by(final), seeds))
    return jobs


def _check_distinct(jobs: "Sequence[Job]") -> None:
    """Warn of equal settings. They only cost time, as `compare` counts each seed once."""
    seen: dict[frozenset[tuple[str, str]], Job] = {}
    for job in jobs:
        other = seen.setdefault(frozenset(job.options.items()), job)
        if other is not job:
            warnings.warn(f"{other.run_dir.parent} and {job.run_dir.parent} train the same runs.", stacklevel=1)


def _with_places(argv: list[str]) -> list[str]:
    """Mark where each varied config or agent stands among the flags of `fit`, with a flag that has no value."""
    marked = []
    for before, argument in itertools.pairwise(["", *argv]):
        is_varied = before == "--vary" or argument.startswith("--vary=")
        key = argument.removeprefix("--vary=").lstrip("-").partition("=")[0]
        marked.append(argument)
        if is_varied and key in IN_PLACE:
            marked.append(f"--varied-{key}")
    return marked


def _read_varied(given: Sequence[str]) -> dict[str, list[str]]:
    varied: dict[str, list[str]] = {}
    for text in given:
        key, _, values = text.lstrip("-").partition("=")
        found = list(_split(values))
        if not re.fullmatch(r"[\w.+]+", key) or not all(found):
            raise ConfigError(f"--vary takes a key and its values, as in model.lr=1e-3,3e-4; got {text}.")
        if not may_vary(key):
            raise ConfigError(f"--vary cannot change {key}. Use --seeds for seeds, and --out for the folder.")
        if key in varied or len(set(found)) < len(found):
            raise ConfigError(f"--vary {text} repeats a key or a value.")
        if any(re.fullmatch(r"0\d\d", value) for value in found[1:]):
            raise ConfigError(f"In --vary {text} a comma parts two values. Write a large number without it: 1_000.")
        varied[key] = found
    return varied


def _split(values: str) -> Iterator[str]:
    """Split at the commas that no bracket or quote encloses."""
    start = 0
    depth = 0
    for token in re.finditer(r""""[^"]*"|'[^']*'|[\[\]{},]""", values):
        if token[0] in "[{":
            depth += 1
        elif token[0] in "]}":
            depth -= 1
        elif token[0] == "," and not depth:
            yield values[start : token.start()].strip()
            start = token.end()
    yield values[start:].strip()


def _settings(flags: list[str], varied: dict[str, list[str]]) -> Iterator[_Combination]:
    for values in itertools.product(*varied.values()):
        chosen = dict(zip(varied, values, strict=True))
        placed = {f"--varied-{key}": f"--{key}={value}" for key, value in chosen.items()}
        last = {key: value for key, value in chosen.items() if key not in IN_PLACE}
        name = ",".join(f"{key}={value}" for key, value in sorted(chosen.items())) or AS_GIVEN
        yield _Combination(name, [placed.get(flag, flag) for flag in flags], last)
