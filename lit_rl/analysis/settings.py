"""A stored config as flat options, which can be compared and named."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import yaml

from lit_rl.errors import ConfigError
from lit_rl.runs.layout import CONFIG, FORKED_FROM, FORMAT_KEY, FROM_PYTHON, SIGNATURE, check_format
from lit_rl.runs.migrate import migrated_config

SEED_KEYS = ("data.seed", "seed_everything")
# These say how a run was kept or watched, not how it learned.
_WATCHING = ("data.save_replay", "data.info_keys", "trainer.logger", "trainer.enable_", "checkpoint.")
IGNORED_KEYS = (*_WATCHING, *SEED_KEYS, FORKED_FROM, FROM_PYTHON, FORMAT_KEY, SIGNATURE)
CIRCUMSTANCES = ("trainer.accelerator", "trainer.max_time", "model.threads")  # a run may go on with others
UNSAVED = "unsaved_object"  # the name of code that a config cannot hold
FINGERPRINT = "fingerprint"  # beside that name
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

Options = dict[str, str]
"""A config by dotted keys, with its values as text."""


def read_stored_config(run: Path, name: str = CONFIG) -> dict[str, object]:
    try:
        config = yaml.load((run / name).read_bytes(), _LOADER)
    except yaml.YAMLError as error:
        raise ConfigError(f"{run / name} is damaged.") from error
    except OSError as error:
        raise ConfigError(f"Cannot read {run / name}: {error.strerror}.") from error
    if not isinstance(config, dict):
        raise ConfigError(f"{run / name} is damaged.")
    if FORMAT_KEY in config:
        check_format(config, str(run / name), "config")
    return migrated_config(config)


def options_in(config: object) -> Options:
    """The options of a config that decide how a run learns."""
    return {key: value for key, value in flatten(config).items() if not key.startswith(IGNORED_KEYS)}


def changes(stored: object, options: Options) -> Iterator[tuple[str, str | None, str | None]]:
    """Each option that differs from a stored config's, with its old and its new value."""
    before = options_in(stored)
    for key in sorted({*before, *options} - set(CIRCUMSTANCES)):
        if before.get(key) != options.get(key):
            yield key, before.get(key), options.get(key)


def flatten(value: object, path: str = "") -> Options:
    """A nested config by dotted keys, which all start with `path`. A value of None is left out."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        return {path.rstrip("."): str(_in_order(value))}
    options: Options = {}
    for key, child in value.items():
        if key in ("init_args", UNSAVED) or (key == "class_path" and path != "model."):
            options |= flatten(child, path)
        else:
            options |= flatten(child, f"{path}{key}.")
    return options


def task_of(options: Options) -> str:
    """The environment with its arguments, or without one the data set."""
    name = [options.get("data.env") or options.get("data.dataset", "")]
    for key in sorted(options):
        if key.startswith(("data.env_kwargs.", "data.env.")) and not key.endswith(f".{FINGERPRINT}"):
            name.append(f"{key.rpartition('.')[2]}={options[key]}")
    return ", ".join(name)


def telling_keys(rivals: Sequence[Options]) -> list[list[str]]:
    """For each of `rivals`, enough keys to tell it from the others. They are tried in alphabetical order."""
    found: list[list[str]] = [[] for _ in rivals]
    alike = [list(range(len(rivals)))]
    for key in sorted({key for rival in rivals for key in rival}):
        still_alike: list[list[int]] = []
        for group in alike:
            by_value = collections.defaultdict(list)
            for index in group:
                by_value[rivals[index].get(key)].append(index)
            if len(by_value) > 1:
                for index in group:
                    found[index].append(key)
            still_alike += [indices for indices in by_value.values() if len(indices) > 1]
        alike = still_alike
    return found


def named_option(key: str, value: str, longest_value: int | None) -> str:
    """An option for a label, such as `lr=0.1`: without its section, and with a long value cut short."""
    if key.endswith(FINGERPRINT):
        value = value[-8:]
    if longest_value is not None and len(value) > longest_value:
        value = "…" + value[1 - longest_value :]
    return f"{key.partition('.')[2] or key}={value}"


def numbered_apart(names: Sequence[str]) -> list[str]:
    """Make names unique: equal ones become `name`, `name (2)` and so on."""
    seen: collections.Counter[str] = collections.Counter()
    unique = []
    for name in names:
        seen[name] += 1
        if seen[name] == 1:
            unique.append(name)
        else:
            unique.append(f"{name} ({seen[name]})")
    return unique


def _in_order(value: object) -> object:
    """The value with the keys of each mapping sorted, also within lists, as their order means nothing."""
    if isinstance(value, Mapping):
        return {key: _in_order(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list):
        return [_in_order(item) for item in value]
    return value
