"""`lit-rl configs`, and the lookup of packaged configs."""

import argparse
from pathlib import Path

import lit_rl.configs
from lit_rl.errors import ConfigError, did_you_mean

FOLDER = Path(lit_rl.configs.__file__).parent


def packaged() -> dict[str, Path]:
    """The packaged configs by name: tasks first, then overlays."""
    paths = [*sorted(FOLDER.glob("*/*.yaml")), *sorted(FOLDER.glob("*.yaml"))]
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


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="lit-rl configs", description="List the packaged configs, or print one.")
    parser.add_argument("name", nargs="?", help="print this config")
    name = parser.parse_args(argv).name
    if name:
        print(find_config(name).read_text(encoding="utf-8"), end="")
        return
    width = max(map(len, packaged())) + 2
    for name, path in packaged().items():
        summary = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{name:<{width}}{summary}")
