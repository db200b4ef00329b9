"""Other people's runs: all that it names is looked over before anything is imported or built."""

import contextlib
import contextvars
import importlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import torch

from lit_rl.errors import CheckpointError
from lit_rl.runs.layout import FORMAT_KEY, FORMAT_VERSION
from lit_rl.runs.options.recipes import PUBLIC_HOMES
from lit_rl.runs.options.typed_values import DECODERS, IMPORT, TYPE_KEY
from lit_rl.runs.signatures import is_signed, key_path, private_key, signed

# Gymnasium's wrappers that take only numbers and names, and touch no file.
PLAIN_WRAPPERS = (
    "AtariPreprocessing",
    "ClipAction",
    "ClipReward",
    "DelayObservation",
    "DiscretizeAction",
    "DiscretizeObservation",
    "DtypeObservation",
    "FilterObservation",
    "FlattenObservation",
    "FrameStackObservation",
    "GrayscaleObservation",
    "MaxAndSkipObservation",
    "RecordEpisodeStatistics",
    "RescaleAction",
    "RescaleObservation",
    "ReshapeObservation",
    "ResizeObservation",
    "StickyAction",
    "TimeAwareObservation",
    "TimeLimit",
)
CLASS_KEYS = ("class_path", "wrappers", "callbacks", "logger", "plugins", "model")
WRITTEN_TO = ("dirpath", "directory", "run_dir", "default_root_dir", "cache_dir")
# These are only read: as names, as data sets, or as checkpoints, which are then looked over in their turn.
KEY_NAMES = ("observation_keys", "success_key", "critic_keys", "info_keys")
READ_ONLY = ("dataset", "init_from", "forked_from", "monitor", *KEY_NAMES, "target", "online")
_WORD = re.compile(r"[\w,+-]*|[\d:.,e+-]+")  # the parser could take any other text for a class, a file or more YAML
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_REMOTE = re.compile(r"://|::")  # fsspec would import the library for such a path, and connect to it
_TRUSTED: contextvars.ContextVar[bool | None] = contextvars.ContextVar("trusted", default=None)
_NAMED: contextvars.ContextVar[frozenset[str]] = contextvars.ContextVar("named", default=frozenset())


@contextlib.contextmanager
def opening_runs(*, trusted: bool | None, named: Iterable[Mapping[str, object]] = ()) -> Iterator[None]:
    """Say which of the checkpoints and configs that are read within this context are looked over.

    Args:
        trusted: True for none and False for all. None leaves it as it is: by default, those of other people.
        named: Configs that the user has given. What these name, a stored file may name too.
    """
    outer = _TRUSTED.get()
    if trusted is None or outer is False:
        trusted = outer
    token = _TRUSTED.set(trusted)
    named_token = _NAMED.set(_NAMED.get().union(*map(_texts_in, named)))
    try:
        yield
    finally:
        _NAMED.reset(named_token)
        _TRUSTED.reset(token)


def present_trust() -> bool | None:
    """What `opening_runs` was given, for another process to give it too."""
    return _TRUSTED.get()


def is_trusted(content: Mapping[str, object]) -> bool:
    """Whether a checkpoint or a config, as it is stored, may name whatever it likes."""
    trusted = _TRUSTED.get()
    if trusted is None:
        return is_signed(content)
    return trusted


def signed_config(config: Mapping[str, object]) -> dict[str, object]:
    """A config as it is to be stored: with the format's version, and this user's signature."""
    return signed({FORMAT_KEY: FORMAT_VERSION, **config})


def refuse_foreign(source: str | Path, configs: Iterable[Mapping[str, object]]) -> None:
    """Raise an error that lists all in some configs that would import or build code that is not ours."""
    refused = [found for config in configs for found in _foreign(config, ())]
    if refused:
        raise CheckpointError(
            f"{source} is not trusted, so these are refused: {'; '.join(dict.fromkeys(refused))}. Only lit_rl's own "
            f"classes and registered environments are built. {_how_to_trust()}"
        )


def refuse_links(run: Path) -> None:
    """Refuse the links in a run that is to be written to, as they would lead the writing elsewhere."""
    links = [str(path) for path in run.rglob("*") if path.is_symlink() and not _is_harmless_link(path, run)]
    if links:
        raise CheckpointError(f"{run} is not trusted, so its links are refused: {', '.join(links)}. {_how_to_trust()}")


def _is_harmless_link(link: Path, run: Path) -> bool:
    """One that stays within the run, or that W&B left in the folder of a finished part, where it writes no more."""
    return link.resolve().is_relative_to(run.resolve()) or link.relative_to(run).match("wandb/*run-*/*/*")


def _how_to_trust() -> str:
    if _TRUSTED.get() is False:
        return "If you trust its author, open it with --trusted or trusted=True instead."
    advice = (
        "It does not carry your signature: it comes from another account, another machine or an earlier release, or "
        "its text was edited. If you trust its author, add --trusted, or in Python trusted=True."
    )
    if private_key() is None:
        advice += f" Your own runs are not signed until {key_path()} can be made, and only you can read it."
    return advice


def _texts_in(value: object) -> set[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return {text for item in value for text in _texts_in(item)}
    return {value} if isinstance(value, str) else set()


def _foreign(value: object, keys: tuple[str, ...]) -> Iterator[str]:
    """Each thing within `value` that is refused, with the keys that lead to it."""
    if isinstance(value, bool | int | float | None):
        return
    if isinstance(value, dict):
        if TYPE_KEY in value and not _is_plain_tag(value):
            yield f"{'.'.join(keys)}: {value.get('value')}"
            return
        for key, item in value.items():
            yield from _foreign(item, (*keys, *str(key).rstrip("+").split(".")))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _foreign(item, keys)
    elif not (isinstance(value, str) and _is_harmless(value, keys)):
        option = ".".join(key for key in keys if key not in ("init_args", "class_path"))
        yield f"{option}: {value!s:.200}"


def _is_plain_tag(tagged: dict[object, object]) -> bool:
    """Neither its type nor a key within may be worked out later, as that could name a class after all."""
    kind, pairs = tagged[TYPE_KEY], tagged.get("value")
    if kind == "dict":
        return isinstance(pairs, list) and all(
            type(p) is list and p and type(p[0]) in (int, float, bool) for p in pairs
        )
    return isinstance(kind, str) and kind in DECODERS and kind != IMPORT


def _is_harmless(text: str, keys: tuple[str, ...]) -> bool:
    """Whether this text, as the value of the option at `keys`, imports, builds and writes nothing foreign."""
    key = keys[-1] if keys else ""
    if text in _NAMED.get() and _TRUSTED.get() is not False and key not in WRITTEN_TO:
        return True
    if {"opponent", "opponents", "scripted"} & set(keys[:2]):  # first, as a group's name may be that of any key
        module, colon, name = text.partition(":")
        return not colon or _is_ours(f"{module}.{name}")
    if "dataset_keys" in keys:
        return not text.lstrip().startswith(("{", "["))
    if keys[:2] in (("data", "env_kwargs"), ("evaluation", "env_kwargs")) or key == "unsaved_object":
        return True
    if key == "env":  # Gymnasium's two ids for the old Gym import what their arguments name
        return bool(re.fullmatch(r"[\w./-]+", text)) and not text.startswith("GymV2")
    if "encoder" in keys and key in ("encoder", "name") and _HUB_NAME.fullmatch(text):  # it brings weights, no code
        return not os.path.exists(text)
    if key in READ_ONLY:
        return key in KEY_NAMES or not (text.lstrip().startswith(("{", "[")) or _REMOTE.search(text))
    if key in WRITTEN_TO:
        return False
    return _is_ours(text) or (key not in CLASS_KEYS and bool(_WORD.fullmatch(text)) and not os.path.isfile(text))


def _is_ours(path: str) -> bool:
    """Whether a path names an export of ours, or one of the few classes of torch and Gymnasium that are safe."""
    module, _, name = path.rpartition(".")
    homes = PUBLIC_HOMES if not module else {module}.intersection(PUBLIC_HOMES)
    if any(name in importlib.import_module(home).__all__ for home in homes):
        return True
    if name in PLAIN_WRAPPERS:
        return bool(re.fullmatch(r"(gymnasium\.wrappers(\.[a-z_]+)*)?", module))
    found = getattr(torch.optim, name, None) or getattr(torch.optim.lr_scheduler, name, None)
    bases = (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
    return isinstance(found, type) and issubclass(found, bases) and module in ("", "torch.optim", found.__module__)
