"""`lit-rl fit --help`: a sentence for each option that suits the run. `--help-all` leaves it to the parser."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from jsonargparse import ArgumentParser

from lit_rl.callbacks import Evaluation, RunCheckpoint
from lit_rl.cli.config_files import on_one_line
from lit_rl.cli.trust_flags import TRUST_FLAGS
from lit_rl.runs.options.recipes import Part, defaults_of, to_plain

WIDTH = 120
FLAG_WIDTH = 37
INTRODUCTION = """usage: lit-rl fit [--config NAME] [--model AGENT] [--data.env ID] [OPTION VALUE]...

Train an agent. Configs and flags apply from left to right. Each option is shown with its default.
These are the main options of {agent}; name another to see its own. --help-all and --model.help {agent} say more."""
RUN_FLAGS = {
    "--config NAME": "A packaged config (`lit-rl configs` lists them) or a YAML file, which can be repeated.",
    "--model AGENT": "Such as DQN, SAC, PPO, CQN or BC, or the import path of your own.",
    "--run_dir DIR": "Where the run is kept, by default runs/<task>-<agent>-<time>.",
    "--resume DIR": "Continue the run in this directory; other options win over its own.",
    "--ckpt_path FILE": "Continue from a checkpoint; as a new run, unless it is last.ckpt.",
    "--init_from RUN": "Start a new run from the weights and options of a run or checkpoint.",
    "--init_partial false": "With it, load only the layers that fit, and list the rest.",
    "--seed_everything 0": "The seed.",
    **TRUST_FLAGS,
    "--print_config": "Print the whole config, and train nothing.",
}
TRAINER_FLAGS = {
    "--trainer.accelerator auto": "`cpu`, `cuda` or `mps`.",
    "--trainer.devices 1": "Ranks on each node, with `--config ddp`.",
    "--trainer.precision 32-true": "Or `bf16-mixed`.",
    "--trainer.max_time null": "Stop after this long, as in 00:02:30:00 for two and a half hours.",
    "--trainer.log_every_n_steps 250": "Updates between logged rows.",
    "--trainer.callbacks+ CLASS": "Add a callback; `--config wandb` and `--config tensorboard` add loggers.",
}
SELDOM_NEEDED = (
    "dirpath",
    "image_crop",
    "split_views",
    "plan_padding",
    "bellman_weight",
    "act_with_target",
    "matmul_precision",
    "max_convolution_lr",
    "updates_per_batch",
)
_DESCRIBED = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


class Option(NamedTuple):
    name: str
    default: str  # as in a config; empty if it has none
    meaning: str


def options_of(cls: type) -> list[Option]:
    """The options that the parser finds for a class, as its docstrings and those of its parents describe them."""
    meanings: dict[str, str] = {}
    for owner in reversed(cls.__mro__):
        for docstring in (owner.__doc__, vars(owner).get("__init__").__doc__):
            listed = inspect.cleandoc(docstring or "").partition("Args:\n")[2]
            meanings |= {name: " ".join(words.split()) for name, words in _DESCRIBED.findall(listed)}
    defaults = {name: _as_text(value) for name, value in defaults_of(cls).items()}
    keys = ArgumentParser().add_class_arguments(cls, fail_untyped=False)
    names = dict.fromkeys(key.partition(".")[0] for key in keys)
    return [Option(name, defaults.get(name, ""), meanings.get(name, "")) for name in names]


def short_help(agent: type, data: type) -> str:
    sections = {
        "The run": RUN_FLAGS,
        f"Data ({data.__name__})": dict(_flags("data", data)),
        f"Agent ({agent.__name__})": dict(_flags("model", agent)),
        "Evaluation": dict(_flags("evaluation", Evaluation)),
        "Checkpoints": dict(_flags("checkpoint", RunCheckpoint)),
        "Lightning's Trainer, which has many more": TRAINER_FLAGS,
    }
    lines = [INTRODUCTION.format(agent=agent.__name__)]
    for title, flags in sections.items():
        lines += ["", f"{title}:"]
        for flag, meaning in flags.items():
            sentence = re.split(r"(?<=[\w`]\.) (?=[A-Z0-9`])", meaning)[0]
            start = f"  {flag:<{FLAG_WIDTH}}  "
            indent = " " * (FLAG_WIDTH + 4)
            lines += textwrap.wrap(sentence, WIDTH, initial_indent=start, subsequent_indent=indent) or [start]
    return "\n".join(lines)


def _flags(section: str, cls: type) -> Iterator[tuple[str, str]]:
    for name, default, meaning in options_of(cls):
        if name not in SELDOM_NEEDED:
            yield f"--{section}.{name} {default.partition('(')[0] or 'VALUE'}", meaning


def _as_text(value: object) -> str:
    if not (isinstance(value, Part) and dataclasses.is_dataclass(value)):
        return on_one_line(to_plain(value))
    defaults = defaults_of(type(value))
    changed = ", ".join(f"{name}={given}" for name, given in vars(value).items() if given != defaults.get(name))
    return f"{type(value).__name__}({changed})".removesuffix("()")
