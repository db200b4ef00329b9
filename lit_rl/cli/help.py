"""`lit-rl fit --help`: a sentence for each option that suits the run. `--help-all` leaves it to the parser."""

import ast
import contextlib
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lit_rl.callbacks import Evaluation, RunCheckpoint
from lit_rl.cli.config_files import on_one_line
from lit_rl.cli.trust_flags import TRUST_FLAGS
from lit_rl.runs.options.recipes import Part, constructors, defaults_of, to_plain

WIDTH, FLAG_WIDTH = 120, 37
INTRODUCTION = """usage: lit-rl fit [--config NAME] [--model AGENT] [--data.env ID] [OPTION VALUE]...

Train an agent. Configs and flags apply from left to right. Each option is shown with its default.
These are the options of {agent}; name another agent to see its own. --help-all and --model.help {agent} say more."""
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
_DESCRIBED = re.compile(r"^    (\w+): (.*(?:\n {8}.*)*)", re.MULTILINE)


class Option(NamedTuple):
    name: str
    default: str  # as in a config; empty if it has none
    meaning: str


def options_of(cls: type) -> list[Option]:
    """Those of a class, and then of the parents that it hands its options on to, as their docstrings describe them."""
    meanings: dict[str, str] = {}
    for text in (
        text for owner in reversed(cls.__mro__) for text in (owner.__doc__, vars(owner).get("__init__").__doc__)
    ):
        listed = inspect.cleandoc(text or "").partition("Args:\n")[2]
        meanings |= {name: " ".join(words.split()) for name, words in _DESCRIBED.findall(listed)}
    defaults, options, fixed = defaults_of(cls), {}, set[str]()
    for init in constructors(cls):
        taken = [
            own for own in list(inspect.signature(init).parameters.values())[1:] if own.kind is not own.VAR_KEYWORD
        ]
        for name in (own.name for own in taken if own.name not in fixed and own.name not in options):
            options[name] = Option(name, _as_text(defaults[name]) if name in defaults else "", meanings.get(name, ""))
        fixed |= _passed_on(init)
    return list(options.values())


def short_help(agent: type, data: type) -> str:
    sections = {
        "The run": RUN_FLAGS,
        f"Data ({data.__name__})": dict(_flags("data", data)),
        f"Agent ({agent.__name__})": dict(_flags("model", agent)),
        "Evaluation": dict(_flags("evaluation", Evaluation)),
        "Checkpoints": {flag: text for flag, text in _flags("checkpoint", RunCheckpoint) if "dirpath" not in flag},
        "Lightning's Trainer, which has many more": TRAINER_FLAGS,
    }
    lines = [INTRODUCTION.format(agent=agent.__name__)]
    for title, flags in sections.items():
        lines += ["", f"{title}:"]
        for flag, meaning in flags.items():
            sentence = re.split(r"(?<=[\w`]\.) (?=[A-Z0-9`])", meaning)[0]
            start, indent = f"  {flag:<{FLAG_WIDTH}}  ", " " * (FLAG_WIDTH + 4)
            lines += textwrap.wrap(sentence, WIDTH, initial_indent=start, subsequent_indent=indent) or [start]
    return "\n".join(lines)


def _flags(section: str, cls: type) -> Iterator[tuple[str, str]]:
    for name, default, meaning in options_of(cls):
        yield f"--{section}.{name} {default.partition('(')[0] or 'VALUE'}", meaning


def _passed_on(init: Callable[..., None]) -> set[str]:
    """What a preset gives its parent by name. Unless it takes that itself, no caller can."""
    with contextlib.suppress(OSError, TypeError):  # it has no source
        nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(init))))
        calls = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "super().__init__")
        return {word.arg for call in calls for word in call.keywords if word.arg}
    return set()


def _as_text(value: object) -> str:
    if isinstance(value, Part) and dataclasses.is_dataclass(value):
        changed = [f"{name}={own}" for name, own in vars(value).items() if own != defaults_of(type(value)).get(name)]
        return type(value).__name__ + f"({', '.join(changed)})" * bool(changed)
    return on_one_line([to_plain(value)])[1:-1]
