"""`lit-rl plot`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from lit_rl.cli.compare import SOURCES_HELP, add_metric, add_reference, read_reference
from lit_rl.cli.saved_policy import count, open_run
from lit_rl.cli.trust_flags import add_trust_flags
from lit_rl.errors import ConfigError, import_extra

if TYPE_CHECKING:
    from lit_rl.training.agent import Agent

FORMATS = (".png", ".svg", ".pdf")


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="lit-rl plot", description="Draw learning curves, performance profiles, or a return distribution."
    )
    parser.add_argument("runs", metavar="DIR", nargs="+", help=f"{SOURCES_HELP}. Seeds are grouped")
    parser.add_argument(
        "--out", type=Path, default=Path("curves.png"), help="a .png, .svg or .pdf (default: curves.png)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    add_metric(parser)
    parser.add_argument("--x", choices=("steps", "updates", "time"), default="steps", help="the axis (default: steps)")
    parser.add_argument("--profile", action="store_true", help="draw the share of runs above each last score instead")
    add_reference(parser)
    parser.add_argument(
        "--distribution", action="store_true", help="draw one Q agent's returns for each action instead"
    )
    parser.add_argument("--obs", help="its observation, as JSON (default: the first of an episode)")
    parser.add_argument("--seed", type=count, default=0, help="picks that episode (default: 0)")
    add_trust_flags(parser)
    options = parser.parse_args(argv)
    if options.out.suffix.lower() not in FORMATS:
        raise ConfigError(f"--out must end in {', '.join(FORMATS)}; got {options.out}.")
    if options.out.exists() and not options.overwrite:
        raise ConfigError(f"{options.out} exists. Add --overwrite, or choose another name.")
    figure = import_extra("matplotlib.figure", "Plotting", "plot").Figure(layout="constrained")

    from lit_rl.analysis.plots.curves import draw_curves
    from lit_rl.analysis.plots.distributions import draw_distribution
    from lit_rl.analysis.plots.profiles import draw_profiles
    from lit_rl.analysis.scores import read_scores
    from lit_rl.runs.files import replacing

    if options.distribution or options.obs:
        draw_distribution(figure, *_agent_and_state(options))
    elif options.profile:
        draw_profiles(
            figure, read_scores(options.runs, options.metric), options.metric, read_reference(options.reference)
        )
    else:
        draw_curves(figure, options.runs, options.metric, options.x)
    with replacing(options.out) as file:
        figure.savefig(file, format=options.out.suffix[1:].lower(), dpi=110)
    print(f"Wrote {options.out}")


def _agent_and_state(options: argparse.Namespace) -> tuple["Agent", object, object]:
    from lit_rl.training.loading import load

    if len(options.runs) > 1:
        raise ConfigError("A return distribution is drawn for one run.")
    agent = load(options.runs[0], trusted=options.trusted)
    if options.obs is not None:
        try:
            return agent, json.loads(options.obs), None
        except json.JSONDecodeError as error:
            raise ConfigError(f"--obs must be JSON, such as [0.1, 0, 0.2, 0]: {error}.") from error
    request = argparse.Namespace(seed=options.seed, trusted=options.trusted)
    with open_run(options.runs[0], request, without_env="--obs").open() as envs:
        first = envs.reset([0], [options.seed]).reached
    layout = envs.spaces.observations
    obs = {name: first.obs[name][:1] for name in layout.leaves}
    if first.mask is None:
        return agent, layout.join(obs, None), None
    mask = first.mask[:1]
    without_pass = mask[:, :-1] if envs.spaces.can_pass else mask
    return agent, layout.join(obs, without_pass), mask
