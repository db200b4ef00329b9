"""The entry point. It imports no heavy library until a command needs one."""

import argparse
import contextlib
import importlib
import io
import sys
import warnings
from collections.abc import Sequence

import lit_rl
from lit_rl.backend.allocation import explaining_allocations
from lit_rl.cli.stopping import exiting_on_signals
from lit_rl.errors import LitRLError, one_line_warning

COMMANDS = {
    "fit": ("lit_rl.cli.fit", "Train an agent, or resume a run."),
    "sweep": ("lit_rl.sweeps.sweep_command", "Train every combination of some options and seeds, several at a time."),
    "tune": ("lit_rl.sweeps.tune_command", "Search for good options, and write the best as a config."),
    "compare": ("lit_rl.cli.compare", "Tabulate settings over their seeds and tasks, with intervals."),
    "evaluate": ("lit_rl.cli.evaluate", "Score a run or a checkpoint on fresh episodes."),
    "estimate": ("lit_rl.cli.estimate", "Estimate a policy's return from rewarded data, without an environment."),
    "play": ("lit_rl.cli.play", "Watch an episode, save it as a video, or play a game against the agent."),
    "arena": ("lit_rl.cli.arena", "Play runs and scripted players against one another, and rate them."),
    "record": ("lit_rl.cli.record", "Write a run's episodes as a Minari data set."),
    "export": ("lit_rl.cli.export", "Write the greedy policy as ONNX or a torch.export program."),
    "plot": ("lit_rl.cli.plot", "Draw learning curves, performance profiles, or a return distribution."),
    "configs": ("lit_rl.cli.configs", "List the packaged configs, or print one."),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(prog="lit-rl", description="Reinforcement learning on PyTorch Lightning.")
    parser.add_argument("--version", action="version", version=f"lit_rl {lit_rl.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1]).command
    try:
        with exiting_on_signals() if command in ("fit", "sweep", "tune") else contextlib.nullcontext():
            module = importlib.import_module(COMMANDS[command][0])
            warnings.formatwarning = one_line_warning  # after the import, as Lightning sets its own
            with explaining_allocations(options="the number of environments or episodes"):
                module.run(argv[1:])
    except LitRLError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
