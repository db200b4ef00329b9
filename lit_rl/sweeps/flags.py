"""The flags that commands for many runs share, and those that they hand on to `lit-rl fit`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lit_rl.cli.saved_policy import count
from lit_rl.cli.trust_flags import add_trust_flags
from lit_rl.errors import ConfigError, check_count
from lit_rl.runs.locations import check_local

SINGLE_RUN_KEYS = ("run_dir", "resume", "ckpt_path")
AS_GIVEN = "as-given"  # the name of the setting in which nothing is varied


def may_vary(key: str) -> bool:
    return key not in (*SINGLE_RUN_KEYS, "seed", "seed_everything", "data.seed", "help") and not key.endswith(".help")


def make_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"lit-rl {command}",
        description=f"{description} Any other flag is one of `lit-rl fit`. Run the same command again to go on.",
        allow_abbrev=False,
    )
    parser.add_argument("--out", required=True, help="the folder for all runs")
    parser.add_argument("--jobs", type=count, help="runs at a time (default: one for each GPU, or else for each core)")
    add_trust_flags(parser)
    return parser


def check_common(options: argparse.Namespace, fit_flags: Sequence[str]) -> None:
    for flag in fit_flags:
        name = flag[2:].partition("=")[0]
        if flag.startswith("--") and name in SINGLE_RUN_KEYS:
            raise ConfigError(f"--{name} is for one run. All runs go into --out, and the same command resumes them.")
    if options.jobs is not None:
        check_count("--jobs", options.jobs)
    check_count("--seeds", options.seeds)
    check_local(options.out, "--out")
    options.out = Path(options.out).expanduser()
    if any(path.is_file() for path in (options.out, *options.out.parents)):
        raise ConfigError(f"--out must be a folder, but {options.out} is a file or lies in one.")
