"""`lit-rl configs`, and the lookup of packaged configs."""

import argparse
import itertools
from pathlib import Path
from typing import Any

import lit_rl.configs
from lit_rl.cli.config_files import CONFIG_KEYS, as_yaml, read_mapping, without_shorthands
from lit_rl.cli.overrides import merged
from lit_rl.errors import ConfigError, did_you_mean

FOLDER = Path(lit_rl.configs.__file__).parent
TASK = "task"  # the key that names a folder, and that folder's file of shared settings


def packaged() -> dict[str, Path]:
    """The packaged configs by name: tasks first, then overlays."""
    of_tasks = [path for path in sorted(FOLDER.glob("*/*.yaml")) if path.stem != TASK]
    paths = [*of_tasks, *sorted(FOLDER.glob("*.yaml"))]
    return {path.relative_to(FOLDER).with_suffix("").as_posix(): path for path in paths}


def find_config(name: str) -> Path:
    """A file of that name, else the packaged config."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    known = packaged()
    bare = name.removesuffix(".yaml")
    if bare not in known:
        raise ConfigError(
            f"There is no config file or packaged config {name}.{did_you_mean(bare, known)} "
            "`lit-rl configs` lists them."
        )
    return known[bare]


def with_task(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """A config from the file at `path`, on top of the settings of the packaged task that it names, if any."""
    if TASK not in config:
        return config
    name = config[TASK]
    tasks = {file.parent.name: file for file in FOLDER.glob(f"*/{TASK}.yaml")}
    if not isinstance(name, str) or name not in tasks:
        raise ConfigError(
            f"{path}: there is no packaged task {name}.{did_you_mean(str(name), tasks)} "
            "To name an environment, use data.env."
        )
    own = {key: value for key, value in without_shorthands(config).items() if key != TASK}
    whole: dict[str, Any] = merged(read_mapping(tasks[name], CONFIG_KEYS), own)
    return whole


def whole_text(path: Path) -> str:
    """A config as one file to copy, with its task's settings in it."""
    text = path.read_text(encoding="utf-8")
    config = read_mapping(path, CONFIG_KEYS)
    if TASK not in config or FOLDER not in path.parents:
        return text
    summary = "".join(itertools.takewhile(lambda line: line.startswith("#"), text.splitlines(keepends=True)))
    agent = {"model": {"class_path": config["model"]["class_path"]}}  # to stand first
    return summary + as_yaml(merged(agent, with_task(config, path)))


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="lit-rl configs", description="List the packaged configs, or print one.")
    parser.add_argument("name", nargs="?", help="print this config")
    name = parser.parse_args(argv).name
    if name:
        print(whole_text(find_config(name)), end="")
        return
    width = max(map(len, packaged())) + 2
    for name, path in packaged().items():
        summary = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{name:<{width}}{summary}")
