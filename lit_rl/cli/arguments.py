"""From what follows `lit-rl fit` to arguments for LightningCLI, and the run to continue."""

import os
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import lit_rl
from lit_rl.cli.config_files import CONFIG_KEYS, SECTIONS, on_one_line, read_mapping, read_value, without_shorthands
from lit_rl.cli.configs import find_config, with_task
from lit_rl.cli.initial_config import config_in, keep_what_applies, options_of_weights
from lit_rl.cli.option_types import OptionTypes
from lit_rl.cli.overrides import WHOLE_OPTION, Overrides
from lit_rl.errors import ConfigError, did_you_mean
from lit_rl.runs.checkpoints import read_checkpoint
from lit_rl.runs.directory import is_complete_from_python, is_from_python, is_requeued_job
from lit_rl.runs.layout import (
    CHECKPOINTS,
    CONFIG,
    FORKED_FROM,
    FORMAT_KEY,
    FROM_PYTHON,
    LAST_CHECKPOINT,
    METRICS,
    PYTHON_CALLBACKS,
    SIGNATURE,
    check_format,
)
from lit_rl.runs.migrate import migrated_config
from lit_rl.runs.options.recipes import SHAPE_OF_POLICY, defaults_of, import_class, to_plain
from lit_rl.runs.remote import is_url, local_checkpoint
from lit_rl.runs.trust import is_trusted, present_trust, refuse_foreign, refuse_links

PATH_FLAGS = ("--resume", "--ckpt_path", "--run_dir", "--init_from")
NOTHING = ("null", "None")


class Flag(NamedTuple):
    name: str  # with its dashes
    value: str | None


Setting = Flag | dict[str, Any]  # or a config


@dataclass
class FitRequest:
    """What a command line asks for, before the parser has read it."""

    arguments: list[str] = field(default_factory=list)  # for the parser
    files: dict[Path, dict[str, Any]] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    run_dir: Path | None = None
    checkpoint: Path | None = None
    stored_configs: list[dict[str, Any]] = field(default_factory=list)  # those of `files` that a run wrote
    forked_from: Path | None = None  # the checkpoint of another run, from which this one began
    agent: "type[lit_rl.Agent]" = lit_rl.DQN  # only the help names none
    data_class: str = "ReplayDataModule"
    resumes: bool = False  # it continues in `run_dir`, and is no new run
    is_trusted: bool = True  # False once a config of another person's run has been read

    def option_types(self) -> OptionTypes:
        return OptionTypes(self.agent, getattr(lit_rl, self.data_class))


def read_request(argv: list[str]) -> FitRequest:
    """Read a command line. Configs and flags apply from left to right, on top of those of a run that is continued."""
    flags = _split_flags(argv)
    request = FitRequest(flags=[flag.name for flag in flags])
    paths = {name: value for name, value in flags if name in PATH_FLAGS and value}
    settings = [_setting(flag, request) for flag in flags if flag.name not in PATH_FLAGS or not flag.value]
    settings = [*_continued_run(request, paths), *settings]
    is_offline = any(map(_names_dataset, settings))
    inherited = None
    if "--init_from" in paths:
        source = paths["--init_from"]
        inherited = _initial_config(request, source)
        origin = source if is_url(source) else str(Path(source).expanduser().resolve())
        settings = [inherited, *settings, {"init_from": origin}]

    models = [model for model in map(_named_agent, settings) if isinstance(model, str)]
    _check_agents(models)
    if models:
        request.agent = import_class(models[-1], lit_rl.Agent, "model", "lit_rl")
    elif not any("help" in flag or flag == "-h" for flag in request.flags):
        raise _no_agent(request.files)
    for config in request.stored_configs:
        _forget_defaults_of_other_agent(config.get("model"), request.agent, kept=SHAPE_OF_POLICY if inherited else ())
    weights = _initial_weights(settings)
    request.data_class = "OfflineDataModule" if is_offline else _usual_data(request.agent, starts_trained=bool(weights))
    if inherited:
        keep_what_applies(inherited, request.data_class)
    if models and isinstance(weights, str) and request.checkpoint is None:
        options = options_of_weights(weights, request.agent)
        if options:  # they replace what is inherited, and yield to all that the user gives
            settings.insert(1 if inherited else 0, {"model": {"class_path": models[-1], "init_args": options}})

    # An agent's options are known only once it is named, and an overlay may come before that.
    request.arguments = [f"--model={model}" for model in models[:1]]
    overrides = Overrides(to_plain(defaults_of(request.agent)))
    for setting in settings:
        if isinstance(setting, Flag):
            request.arguments.append(_flag_argument(setting, overrides, request.option_types()))
        else:
            request.arguments.append(_config_argument(setting, overrides, request))
    return request


def _split_flags(argv: list[str]) -> list[Flag]:
    flags: list[Flag] = []
    for argument in argv:
        if argument.startswith("--") or argument in ("-c", "-h"):
            name, equals, value = argument.partition("=")
            flags.append(Flag(name, value if equals else None))
        elif flags and flags[-1].value is None:
            flags[-1] = Flag(flags[-1].name, argument)
        else:
            raise ConfigError(f"Unexpected argument {argument}. Options look like --data.env CartPole-v1.")
    return flags


def _local_path(option: str, value: str) -> Path:
    if is_url(value):
        raise ConfigError(
            f"{option} is {value}, but a run is kept in a local folder, where its files can be locked and renamed. "
            "Use one, and copy the run to or from the store. Only --init_from reads a URL."
        )
    return Path(value).expanduser()


def _setting(flag: Flag, request: FitRequest) -> Setting:
    """The config that a flag gives, or else the flag. `--data {...}` and `--data FILE` give one section."""
    section = flag.name.removeprefix("--")
    if flag.value is None:
        return flag
    if flag.name in ("--config", "-c"):
        return _config_file(find_config(flag.value), request, section=None)
    if section not in SECTIONS:
        return flag
    if flag.value.startswith("{"):
        return without_shorthands({section: read_value(flag.value, flag.name)})
    if flag.value.endswith((".yaml", ".yml", ".json")) or Path(flag.value).is_file():
        return _config_file(Path(flag.value).expanduser(), request, section)
    return flag


def _config_file(path: Path, request: FitRequest, section: str | None) -> dict[str, Any]:
    config = _read_versioned(path, request, section, of_run=_lies_in_run(path))
    request.files[path] = config
    run_dir = config.pop("run_dir", None)
    if run_dir:
        request.run_dir = _local_path("run_dir", str(run_dir))
    return config


def _config_argument(config: dict[str, Any], overrides: Overrides, request: FitRequest) -> str:
    types = request.option_types()
    try:
        read = {key: types.read(str(key), value) for key, value in overrides.in_config(config).items()}
    except ConfigError as error:
        files = "".join(f"{path}: " for path, content in request.files.items() if content is config)
        raise ConfigError(f"{files}{error}") from error
    return f"--config={on_one_line(read)}"


def _flag_argument(flag: Flag, overrides: Overrides, types: OptionTypes) -> str:
    key = flag.name.removeprefix("--")
    text = flag.value
    if text is None:
        if key.startswith("model.") and not key.endswith(".help"):
            raise ConfigError(f"{flag.name} needs a value. For a switch, write {flag.name} true.")
        return flag.name
    if key == "data.hindsight" and text.islower() and text.isalpha():  # a switch, or a strategy
        text = {"true": "{}", "false": "null", "null": "null"}.get(text, f"{{strategy: {text}}}")
    if key == "data.demonstrations" and text not in NOTHING and "{" not in text:
        key += ".dataset"
    if not WHOLE_OPTION.fullmatch(key) and types.is_text(key, text):
        return f"--{key}={text}"
    key, value = overrides.in_flag(key, read_value(text, flag.name))
    value = types.read(key, value)
    if isinstance(value, str):
        types.import_named(key, value)
        return f"--{key}={text}"
    return f"--{key}={on_one_line(value)}"


def _named_agent(setting: Setting) -> object:
    if isinstance(setting, Flag):
        return setting.value if setting.name in ("--model", "--model.class_path") else None
    model = setting.get("model")
    return model.get("class_path") if isinstance(model, dict) else model


def _names_dataset(setting: Setting) -> bool:
    if not isinstance(setting, Flag):
        return isinstance(setting.get("data"), dict) and bool(setting["data"].get("dataset"))
    if setting.name == "--data.dataset" and setting.value in NOTHING:
        raise ConfigError("data.dataset cannot be unset. To learn online with a data set, use data.demonstrations.")
    return setting.name == "--data.dataset"


def _initial_weights(settings: list[Setting]) -> object:
    """The run or checkpoint whose weights this run started from, if any."""
    sources = [setting["init_from"] for setting in settings if isinstance(setting, dict) and "init_from" in setting]
    return sources[-1] if sources else None


def _usual_data(agent: "type[lit_rl.Agent]", *, starts_trained: bool) -> str:
    """The DataModule of a run without a data set. From saved weights, even an offline agent goes on online."""
    if starts_trained and agent.usual_data == "OfflineDataModule":
        return "ReplayDataModule"
    return agent.usual_data


def _forget_defaults_of_other_agent(model: Any, agent: type, kept: Collection[str]) -> None:
    """Take the defaults out of another agent's stored options, as DQN's would switch off what makes a Rainbow.

    The `kept` options stay all the same, as saved weights need them.
    """
    if not isinstance(model, dict) or "class_path" not in model or not model.get("init_args"):
        return
    other = import_class(model["class_path"], lit_rl.Agent, "model", "lit_rl")
    if other is not agent:
        defaults = {name: value for name, value in to_plain(defaults_of(other)).items() if name not in kept}
        model["init_args"] = {k: v for k, v in model["init_args"].items() if k not in defaults or v != defaults[k]}


def _no_agent(files: dict[Path, dict[str, Any]]) -> ConfigError:
    if not files:
        return ConfigError("Name an agent (--model QRDQN --data.env CartPole-v1) or a config (`lit-rl configs`).")
    keys = []
    for config in files.values():
        keys += list(config)
        if isinstance(config.get("model"), dict):
            keys += list(config["model"])
    misspelled = [key for key in map(str, keys) if key != "model" and did_you_mean(key, ("model", "class_path"))]
    hint = f" Is `{misspelled[0]}` misspelled?" if misspelled else ""
    return ConfigError(f"{', '.join(map(str, files))}: no agent is named. Set model.class_path, or add --model.{hint}")


def _continued_run(request: FitRequest, paths: dict[str, str]) -> list[dict[str, Any]]:
    """Settle where the run is kept and where it starts. Returns the stored config that it goes on from, if any."""
    local = {flag: _local_path(flag, value) for flag, value in paths.items() if flag != "--init_from"}
    if "--init_from" in paths and ("--resume" in paths or "--ckpt_path" in paths):
        raise ConfigError("--init_from starts a new run, so it takes neither --resume nor --ckpt_path.")
    request.checkpoint = local.get("--ckpt_path")
    request.run_dir = local.get("--run_dir", request.run_dir)
    saved = _find_saved_run(request, local.get("--resume"))
    configs = {} if saved is None else {saved: _read_versioned(saved, request, of_run=True)}
    request.files = configs | request.files
    _settle_start(request)
    if request.checkpoint is not None:
        read_checkpoint(request.checkpoint)  # so that it is looked over, and damage shows, before anything is built
    return list(configs.values())


def _find_saved_run(request: FitRequest, resume: Path | None) -> Path | None:
    """Settle where the run continues from, and return that run's config."""
    if resume is not None and request.checkpoint is not None:
        raise ConfigError("Give --resume or --ckpt_path, not both.")
    source = resume or request.checkpoint
    if source is None:
        return None
    if not source.exists():
        raise ConfigError(f"There is no run or checkpoint at {source}.")
    home = _run_of(source)
    last = home / LAST_CHECKPOINT
    request.checkpoint = source if source.is_file() else last
    if not _has_config(home) and not (source.is_dir() and is_complete_from_python(home)):
        if source.is_dir() and (home / CONFIG).is_file():
            raise ConfigError(
                f"{source} was made from Python, with code that its config cannot hold. Resume it there, with "
                "trainer.fit(..., ckpt_path=...)."
            )
        if source.is_dir():
            raise ConfigError(f"{source} is not a run directory: it has no {CONFIG}. Start the run without --resume.")
        return None
    # From any other checkpoint, or into another directory, a new run forks off and the old one stays as it is.
    same_place = request.run_dir is None or request.run_dir.resolve() == home.resolve()
    if same_place and request.checkpoint.resolve() == last.resolve():
        request.run_dir, request.resumes = home, True
    return home / CONFIG


def _settle_start(request: FitRequest) -> None:
    """Note where a new run forks off. One that was stopped before its first `last.ckpt` begins again there."""
    if not request.resumes or request.run_dir is None:
        request.forked_from = request.checkpoint
        return
    if not request.is_trusted:
        refuse_links(request.run_dir)
    if not (request.run_dir / LAST_CHECKPOINT).exists():
        request.checkpoint = request.forked_from
        origin = f" from {request.forked_from}" if request.forked_from else ""
        warnings.warn(
            f"{request.run_dir} has no checkpoint to resume, so its run starts over{origin}. Its metrics and any "
            "best.ckpt are kept as numbered copies.",
            stacklevel=1,
        )


def _initial_config(request: FitRequest, source: str) -> dict[str, Any]:
    """The options of the run that `--init_from` names: its config, or else what its checkpoint holds of them."""
    if not is_url(source) and not Path(source).expanduser().exists():
        raise ConfigError(f"There is no run or checkpoint at {source}.")
    with local_checkpoint(source) as checkpoint:
        run_dir = _run_of(checkpoint)
        if not _has_config(run_dir) or checkpoint.resolve().parent != (run_dir / CHECKPOINTS).resolve():
            config = config_in(checkpoint)
            request.stored_configs.append(config)
            return config
        config = _read_versioned(run_dir / CONFIG, request, of_run=True)
        read_checkpoint(checkpoint)  # to look it over
    request.files = {run_dir / CONFIG: config, **request.files}
    return config


def _lies_in_run(config: Path) -> bool:
    is_beside_run = any((config.parent / name).is_file() for name in (LAST_CHECKPOINT, METRICS))
    return is_beside_run and re.fullmatch(r"config(\.\d+)?\.yaml", config.name) is not None


def _has_config(run_dir: Path) -> bool:
    return (run_dir / CONFIG).is_file() and not is_from_python(run_dir / CONFIG)


def _run_of(source: Path) -> Path:
    """The directory of a checkpoint's run. Either the checkpoint or the run's `checkpoints` may be a link."""
    if source.is_dir():
        return source
    as_written = Path(os.path.abspath(source)).parent.parent
    if (as_written / CHECKPOINTS).resolve() == source.resolve().parent and (as_written / CONFIG).is_file():
        return as_written
    return source.resolve().parent.parent


def requeued_run(run_dir: Path) -> bool:
    """Whether SLURM or a W&B sweep has started this job again, and `run_dir` is where it left off."""
    return is_requeued_job(run_dir) and (run_dir / CONFIG).is_file()


def _read_versioned(path: Path, request: FitRequest, section: str | None = None, *, of_run: bool) -> dict[str, Any]:
    """Read a config. One that a run stored is migrated, and looked over unless it is trusted.

    Args:
        path: The file.
        request: It gets what a stored config tells of its run.
        section: The one that the file holds, if it is no whole config.
        of_run: Whether the file's place shows that a run stored it, whatever it says of itself.
    """
    written = read_mapping(path, CONFIG_KEYS)
    is_stored = FORMAT_KEY in written
    needs_looking_over = (is_stored or of_run or present_trust() is False) and not is_trusted(written)
    if is_stored:
        check_format(written, str(path), "config")
    written = migrated_config(written if section else with_task(written, path))
    for key in (FORMAT_KEY, SIGNATURE, FROM_PYTHON, PYTHON_CALLBACKS):
        written.pop(key, None)
    config = without_shorthands({section: written or None} if section else written)
    if needs_looking_over:
        request.is_trusted = False
        refuse_foreign(path, [config])
    if is_stored:
        origin = config.pop(FORKED_FROM, None)
        if origin:
            request.forked_from = Path(str(origin))
        request.stored_configs.append(config)
    return config


def _check_agents(names: list[str]) -> None:
    exports = {name: getattr(lit_rl, name) for name in lit_rl.__all__}  # importing them makes short names resolve
    agents = [name for name, value in exports.items() if isinstance(value, type) and issubclass(value, lit_rl.Agent)]
    agents = [name for name in agents if name not in ("Agent", "OffPolicyAgent", "OnPolicyAgent")]
    for name in names:
        if name.isidentifier() and name not in agents:
            hint = did_you_mean(name, agents) or f" There are {', '.join(agents)}."
            raise ConfigError(f"Unknown agent {name}.{hint} For one of your own, give its import path.")
