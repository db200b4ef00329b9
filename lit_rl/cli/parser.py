"""The LightningCLI behind `lit-rl fit`."""

import re
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace, set_dumper
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException

import lit_rl
from lit_rl.callbacks import Evaluation, RunCheckpoint
from lit_rl.cli.arguments import FitRequest
from lit_rl.cli.config_files import SECTIONS, as_yaml
from lit_rl.cli.help import RUN_FLAGS
from lit_rl.cli.hints import hint_for
from lit_rl.cli.trust_flags import TRUST_FLAGS
from lit_rl.data.base import RunData
from lit_rl.errors import ConfigError, LitRLError
from lit_rl.runs.options.recipes import ClassSpec, class_path, import_class
from lit_rl.training.agent import Agent

TRAINER_DEFAULTS = {"max_epochs": -1, "devices": 1, "log_every_n_steps": 250, "enable_model_summary": False}
_NOISE = re.compile(
    r"Does not validate|Subtypes:|Errors:|Given value type|Given value: (Namespace|NestedArg)|.*'NoneType'>"
)
_SECTION = re.compile(r"""["'-](""" + "|".join(SECTIONS) + r")\b")
DESCRIPTION = """Train an agent. --config takes a packaged name or a path and can be repeated; later configs and flags
win. --model.help QRDQN lists an agent's options, which are set like --model.gamma 0.98. The data options
below are those that suit the agent: try --model PPO --help-all, or --model CQL --help-all."""


def _to_spec(value: Any) -> ClassSpec:
    if not isinstance(value, dict | Namespace):
        raise TypeError("it is not a mapping")
    return ClassSpec(value.as_dict() if isinstance(value, Namespace) else value)


register_type(ClassSpec, dict, _to_spec)
set_dumper("yaml", as_yaml)  # the parser reads its own dumps again, and would take a bare `1e5` for a number


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise ConfigError(message)


class FitCLI(LightningCLI):
    """Parses a request and makes the agent and the DataModule. The Trainer waits for the run's directory."""

    model: Agent
    datamodule: RunData

    def __init__(self, request: FitRequest) -> None:
        self.request = request
        super().__init__(
            Agent,
            getattr(lit_rl, request.data_class),
            subclass_mode_model=True,
            save_config_callback=None,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={"prog": "lit-rl fit", "description": DESCRIPTION, "allow_abbrev": False},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        meanings = {flag.split()[0]: text for flag, text in RUN_FLAGS.items()}
        for flag in ("--run_dir", "--resume", "--ckpt_path"):
            parser.add_argument(flag, type=str, help=meanings[flag])
        parser.add_argument("--init_from", type=str | None, help=meanings["--init_from"])
        parser.add_argument("--init_partial", type=bool, default=False, help=meanings["--init_partial"])
        for flag, meaning in TRUST_FLAGS.items():
            parser.add_argument(flag, action="store_true", help=meaning)
        parser.add_class_arguments(Evaluation, "evaluation")
        parser.add_class_arguments(RunCheckpoint, "checkpoint", skip={"dirpath"})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        try:
            with warnings.catch_warnings():
                # Naming another agent keeps the options that both have. Only jsonargparse 5 would drop them.
                warnings.filterwarnings("ignore", category=DeprecationWarning, module="lit_rl.cli.parser")
                self.config = parser.parse_args(self.request.arguments)
        except ConfigError as error:
            raise ConfigError(self._explain(str(error))) from error
        if self.config.resume or self.config.ckpt_path or self.config.trusted or self.config.untrusted:
            raise ConfigError("resume, ckpt_path, trusted and untrusted are flags. Take them out of the config.")
        if self.config.init_partial and not self.config.init_from:
            raise ConfigError("init_partial needs --init_from.")
        seed = self.config.seed_everything
        if seed is None or not 0 <= seed < 2**32:
            raise self._located(ConfigError(f"seed_everything must be from 0 to {2**32 - 1}; got {seed}."))

    def instantiate_classes(self) -> None:
        """Left to `instantiate`: the loggers' options depend on the run's directory."""

    def instantiate(
        self, config: Namespace, callbacks_for: Callable[[Namespace], dict[str, Any]], **trainer_options: Any
    ) -> None:
        """Make the agent, the DataModule and the Trainer. `callbacks_for` gives more of the Trainer's arguments."""
        try:
            made = self.parser.instantiate(config)
            self.config_init = made
            self.model = made.model
            self.datamodule = made.data
            self.trainer = self.instantiate_trainer(**trainer_options, **callbacks_for(made))
        except (ValueError, TypeError, MisconfigurationException, ModuleNotFoundError) as error:
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, LitRLError):
                cause = cause.__cause__
            raise self._located(cause or ConfigError(str(error))) from None

    def plain_config(self) -> dict[str, Any]:
        """Every option of ours with its value, so that new defaults never change a stored run."""
        config = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        stock = self.parser.get_defaults().trainer
        config["trainer"] = {k: v for k, v in config["trainer"].items() if k in TRAINER_DEFAULTS or v != stock[k]}
        left_out = ["run_dir", "resume", "ckpt_path", "trusted", "untrusted"]
        if not config["init_from"]:
            left_out += ["init_from", "init_partial"]
        return _with_public_paths({k: v for k, v in config.items() if k not in left_out})

    def _located(self, error: BaseException) -> BaseException:
        """Name the file that set the option with which the message begins."""
        first_word = re.match(r"(?:Each of |\w+: )?([\w.]*)", str(error))
        return type(error)(f"{self._file_with(first_word[1] if first_word else '')}{error}")

    def _file_with(self, key: str) -> str:
        """`path: ` for the last file that sets an option, or nothing if a flag does."""
        name = key.rstrip(".").rpartition(".")[2]
        files = [path for path, config in self.request.files.items() if _has_key(config, name)]
        from_flag = any(flag.lstrip("-").rpartition(".")[2] == name for flag in self.request.flags)
        return f"{files[-1]}: " if files and not from_flag else ""

    def _explain(self, message: str) -> str:
        """Add the file that a bad key is in, and the keys that it may have meant."""
        # Of the parser's report on every member of every union, keep the complaints that are about the value.
        reasons = [line.strip(" -") for line in message.splitlines() if not _NOISE.match(line.strip(" -"))]
        message = " ".join(reasons)
        keys = re.findall(r"""(?:[Kk]ey|[Oo]ption|arguments:) ["']?(?:--)?([\w.+]+)""", message)
        if not keys:
            return message
        known = list(self.parser.get_defaults().keys())
        section = _SECTION.search(message)
        hint = hint_for(keys[-1].rstrip("."), section[1] if section else "", known, self.request.data_class)
        return f"{self._file_with(keys[-1])}{message.rstrip('.')}.{hint}"


def _has_key(config: Any, name: str) -> bool:
    if isinstance(config, list):
        return any(_has_key(item, name) for item in config)
    return isinstance(config, dict) and any(
        str(key).rpartition(".")[2] == name or _has_key(value, name) for key, value in config.items()
    )


def _with_public_paths(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_public_paths(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: item if key == "env_kwargs" else _with_public_paths(item) for key, item in value.items()}
    if str(value.get("class_path")).startswith("lit_rl."):
        value["class_path"] = class_path(import_class(value["class_path"], object, "class_path"))
    return value
