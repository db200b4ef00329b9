"""From what follows `lit-rl fit` to arguments for LightningCLI, and the run to continue."""

import os
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lit_rl
from lit_rl.cli.config_files import (
    EXPONENT_FORM,
    SECTIONS,
    as_in_a_file,
    number,
    on_one_line,
    read_mapping,
    read_value,
    tidied_config,
)
from lit_rl.cli.configs import find_config
from lit_rl.cli.initial_config import config_in, keep_what_applies
from lit_rl.cli.overrides import Overrides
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
from lit_rl.runs.options.recipes import defaults_of, import_class, to_plain
from lit_rl.runs.remote import is_url, local_checkpoint
from lit_rl.runs.trust import is_trusted, present_trust, refuse_foreign, refuse_links

PATH_FLAGS = ("--resume", "--ckpt_path", "--run_dir", "--init_from")
SHAPE_OF_POLICY = ("hidden_sizes", "layer_norm", "activation", "normalize_obs")
NOTHING = ("null", "None")

Given = dict[str, Any] | tuple[str, str | None]  # a config, or a flag with its value


@dataclass
class FitRequest:
    arguments: list[str] = field(default_factory=list)
    files: dict[Path, dict[str, Any]] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    run_dir: Path | None = None
    checkpoint: Path | None = None
    stored_configs: list[dict[str, Any]] = field(default_factory=list)  # those of `files` that a run wrote
    forked_from: Path | None = None  # the checkpoint of another run, from which this one began
    agent: type | None = None  # if one is named
    data_class: str = "ReplayDataModule"
    resumes: bool = False  # it continues in `run_dir`, and is no new run
    is_trusted: bool = True  # False once a config of another person's run has been read


def read_request(argv: list[str]) -> FitRequest:
    """Configs and flags apply from left to right, on top of the saved config of a run that is continued."""
    flags = flag_pairs(argv)
    given_paths = {flag: value for flag, value in flags if flag in PATH_FLAGS and value}
    paths = {flag: _local_path(flag, value) for flag, value in given_paths.items() if flag != "--init_from"}
    request = FitRequest(flags=[flag for flag, _ in flags], checkpoint=paths.get("--ckpt_path"))
    given = [_given(flag, value, request) for flag, value in flags if flag not in PATH_FLAGS or not value]
    request.run_dir = paths.get("--run_dir", request.run_dir)
    if saved := _find_saved_run(request, paths.get("--resume")):
        request.files = {saved: _read_versioned(saved, request, of_run=True), **request.files}
        given.insert(0, request.files[saved])
    _settle_start(request)
    if request.checkpoint is not None:
        read_checkpoint(request.checkpoint)  # so that it is looked over, and damage shows, before anything is built
    offline = any(map(_names_dataset, given))
    inherited = None
    if (source := given_paths.get("--init_from")) is not None:
        if "--resume" in paths or "--ckpt_path" in paths:
            raise ConfigError("--init_from starts a new run, so it takes neither --resume nor --ckpt_path.")
        inherited = _initial_config(request, source)
        origin = source if is_url(source) else str(Path(source).expanduser().resolve())
        given = [inherited, *given, {"init_from": origin}]
    models = [model for model in map(_named_agent, given) if isinstance(model, str)]
    if not models and not any("help" in flag or flag == "-h" for flag, _ in flags):
        raise _no_agent(request.files)
    _check_agents(models)
    agent = import_class(models[-1], lit_rl.Agent, "model", "lit_rl") if models else lit_rl.OffPolicyAgent
    request.agent = agent if models else None
    for config in request.stored_configs:
        _forget_defaults_of_other_agent(config.get("model"), agent, kept=SHAPE_OF_POLICY if inherited else ())
    # Even an offline agent learns online where a run is to go on from saved weights without a data set.
    tunes = any(isinstance(setting, dict) and setting.get("init_from") for setting in given)
    online = "ReplayDataModule" if tunes and agent.usual_data == "OfflineDataModule" else agent.usual_data
    request.data_class = "OfflineDataModule" if offline else online
    if inherited:
        keep_what_applies(inherited, request.data_class)
    # An agent's options are known only once it is named, and an overlay may come before that.
    request.arguments = [f"--model={model}" for model in models[:1]]
    overrides = Overrides(to_plain(defaults_of(agent)))
    request.arguments += [_argument(setting, overrides) for setting in given]
    return request


def _local_path(option: str, value: str) -> Path:
    if is_url(value):
        raise ConfigError(
            f"{option} is {value}, but a run is kept in a local folder, where its files can be locked and renamed. "
            "Use one, and copy the run to or from the store. Only --init_from reads a URL."
        )
    return Path(value).expanduser()


def _given(flag: str, value: str | None, request: FitRequest) -> Given:
    """`--data {...}` and `--data FILE` are configs of one section."""
    section = flag.removeprefix("--") if flag.removeprefix("--") in SECTIONS else None
    if value is None or not (section or flag in ("--config", "-c")):
        return flag, value
    if section and value.startswith("{"):
        return tidied_config({section: read_value(value, flag)})
    if section and not (value.endswith((".yaml", ".yml", ".json")) or Path(value).is_file()):
        return flag, value
    path = Path(value).expanduser() if section else find_config(value)
    config = request.files[path] = _read_versioned(path, request, section, of_run=_lies_in_run(path))
    if run_dir := config.pop("run_dir", None):
        request.run_dir = _local_path("run_dir", str(run_dir))
    return config


def _argument(setting: Given, overrides: Overrides) -> str:
    if isinstance(setting, dict):
        return f"--config={on_one_line(overrides.in_config(setting))}"
    flag, value = setting
    if value is None:
        if flag.startswith("--model.") and not flag.endswith(".help"):
            raise ConfigError(f"{flag} needs a value. For a switch, write {flag} true.")
        return flag
    value = as_in_a_file(value, flag)
    if flag == "--data.hindsight" and value.islower() and value.isalpha():  # a switch, or a strategy
        value = {"true": "{}", "false": "null", "null": "null"}.get(value, f"{{strategy: {value}}}")
    if flag == "--data.demonstrations" and value not in NOTHING and "{" not in value:
        flag += ".dataset"
    return "=".join(overrides.in_flag(flag, _normalised(value)))


def _named_agent(setting: Given) -> Any:
    if isinstance(setting, dict):
        model = setting.get("model")
        return model.get("class_path") if isinstance(model, dict) else model
    return setting[1] if setting[0] in ("--model", "--model.class_path") else None


def _names_dataset(setting: Given) -> bool:
    if isinstance(setting, dict):
        return isinstance(data := setting.get("data"), dict) and bool(data.get("dataset"))
    if setting[0] == "--data.dataset" and setting[1] in NOTHING:
        raise ConfigError("data.dataset cannot be unset. To learn online with a data set, use data.demonstrations.")
    return setting[0] == "--data.dataset"


def _forget_defaults_of_other_agent(model: Any, agent: type, kept: Collection[str]) -> None:
    """A stored config spells out every default, and DQN's would switch off what makes a Rainbow.

    The `kept` options stay all the same, as saved weights need them.
    """
    if not isinstance(model, dict) or not {"class_path", "init_args"} <= set(model):
        return
    other = import_class(model["class_path"], lit_rl.Agent, "model", "lit_rl")
    if other is not agent:
        defaults = {name: value for name, value in to_plain(defaults_of(other)).items() if name not in kept}
        model["init_args"] = {k: v for k, v in model["init_args"].items() if k not in defaults or v != defaults[k]}


def _no_agent(files: dict[Path, dict[str, Any]]) -> ConfigError:
    if not files:
        return ConfigError("Name an agent (--model QRDQN --data.env CartPole-v1) or a config (`lit-rl configs`).")
    keys = [
        key
        for config in files.values()
        for key in (*config, *(config["model"] if isinstance(config.get("model"), dict) else ()))
    ]
    misspelled = [key for key in map(str, keys) if key != "model" and did_you_mean(key, ("model", "class_path"))]
    hint = f" Is `{misspelled[0]}` misspelled?" if misspelled else ""
    return ConfigError(f"{', '.join(map(str, files))}: no agent is named. Set model.class_path, or add --model.{hint}")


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
    """A run that was stopped before its first `last.ckpt` begins again where it began."""
    if not request.resumes or request.run_dir is None:
        request.forked_from = request.checkpoint
        return
    if not request.is_trusted:
        refuse_links(request.run_dir)
    if not (request.run_dir / LAST_CHECKPOINT).exists():
        request.checkpoint, origin = request.forked_from, f" from {request.forked_from}" * bool(request.forked_from)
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
    """Either the checkpoint or the run's `checkpoints` may be a link."""
    if source.is_dir():
        return source
    as_written, real = Path(os.path.abspath(source)).parent.parent, source.resolve().parent.parent
    return (
        as_written
        if (as_written / CHECKPOINTS).resolve() == source.resolve().parent and (as_written / CONFIG).is_file()
        else real
    )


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
    written = read_mapping(path, "keys such as `model:` and `data:`")
    is_stored = FORMAT_KEY in written
    needs_looking_over = (is_stored or of_run or present_trust() is False) and not is_trusted(written)
    if is_stored:
        check_format(written, str(path), "config")
    written = migrated_config(written)
    for key in (FORMAT_KEY, SIGNATURE, FROM_PYTHON, PYTHON_CALLBACKS):
        written.pop(key, None)
    config = tidied_config({section: written or None} if section else written)
    if needs_looking_over:
        request.is_trusted = False
        refuse_foreign(path, [config])
    if is_stored:
        if origin := config.pop(FORKED_FROM, None):
            request.forked_from = Path(str(origin))
        request.stored_configs.append(config)
    return config


def flag_pairs(argv: list[str]) -> list[tuple[str, Any]]:
    pairs: list[tuple[str, Any]] = []
    for argument in argv:
        if argument.startswith("--") or argument in ("-c", "-h"):
            flag, equals, value = argument.partition("=")
            pairs.append((flag, value if equals else None))
        elif pairs and pairs[-1][1] is None:
            pairs[-1] = (pairs[-1][0], argument)
        else:
            raise ConfigError(f"Unexpected argument {argument}. Options look like --data.env CartPole-v1.")
    return pairs


def _normalised(value: str) -> str:
    """Forms that people and W&B sweeps write, and the parser would refuse."""
    if EXPONENT_FORM.match(value):
        return str(number(value))
    return "null" if value == "None" else value


def _check_agents(names: list[str]) -> None:
    exports = {name: getattr(lit_rl, name) for name in lit_rl.__all__}  # importing them makes short names resolve
    agents = [name for name, value in exports.items() if isinstance(value, type) and issubclass(value, lit_rl.Agent)]
    agents = [name for name in agents if name not in ("Agent", "OffPolicyAgent", "OnPolicyAgent")]
    for name in names:
        if name.isidentifier() and name not in agents:
            hint = did_you_mean(name, agents) or f" There are {', '.join(agents)}."
            raise ConfigError(f"Unknown agent {name}.{hint} For one of your own, give its import path.")
