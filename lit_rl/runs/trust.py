"""Opening a run without trusting it: all that it names is looked over before anything is imported or built."""

import contextlib
import contextvars
import importlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from lit_rl.core.errors import CheckpointError
from lit_rl.core.recipes import PUBLIC_HOMES, public_home
from lit_rl.core.typed_values import IMPORTED, TYPE_KEY

# Gymnasium's wrappers that take only numbers and names, and touch no file.
PLAIN_WRAPPERS = (
    *(
        "AtariPreprocessing",
        "ClipAction",
        "ClipReward",
        "DelayObservation",
        "DiscretizeAction",
        "DiscretizeObservation",
    ),
    *("DtypeObservation", "FilterObservation", "FlattenObservation", "FrameStackObservation", "GrayscaleObservation"),
    *("MaxAndSkipObservation", "RecordEpisodeStatistics", "RescaleAction", "RescaleObservation", "ReshapeObservation"),
    *("ResizeObservation", "StickyAction", "TimeAwareObservation", "TimeLimit"),
)
CLASS_KEYS = ("class_path", "wrappers", "callbacks", "logger", "plugins", "model")
WRITTEN_TO = ("dirpath", "directory", "run_dir", "default_root_dir")
# These are only read: as names, as data sets, or as checkpoints, which are then looked over in their turn.
KEY_NAMES = ("observation_keys", "success_key", "critic_keys", "info_keys")
READ_ONLY = ("dataset", "init_from", "forked_from", "monitor", *KEY_NAMES, "target", "online")
_WORD = re.compile(r"[\w,+-]*|[\d:.,e+-]+")  # the parser could take any other text for a class, a file or more YAML
_DISTRUSTED = contextvars.ContextVar("distrusted", default=False)


@contextlib.contextmanager
def opening_runs(*, trusted: bool) -> Iterator[None]:
    """Every checkpoint and config that is read within this context is looked over, unless they are trusted."""
    token = _DISTRUSTED.set(is_distrusted() or not trusted)
    try:
        yield
    finally:
        _DISTRUSTED.reset(token)


def is_distrusted() -> bool:
    return _DISTRUSTED.get()


def refuse_foreign(source: Path, configs: Iterable[dict[str, object]]) -> None:
    if refused := list(dict.fromkeys(found for config in configs for found in _foreign(config, ()))):
        raise CheckpointError(
            f"{source} is not trusted, so these are refused: {'; '.join(refused)}. Only lit_rl's own classes and "
            "registered environments are built. If you trust its author, open it without --untrusted or trusted=False."
        )


def refuse_links(run: Path) -> None:
    """A run that is resumed in place is written to, which a link would lead elsewhere."""
    if links := [str(path) for path in run.rglob("*") if path.is_symlink()]:
        raise CheckpointError(f"{run} is not trusted, so its links are refused: {', '.join(links)}.")


def _foreign(value: object, keys: tuple[str, ...]) -> Iterator[str]:
    if isinstance(value, dict):
        if TYPE_KEY in value and not _is_plain_tag(value):
            yield f"{'.'.join(keys)}: {value.get('value')}"
            return
        for key, item in value.items():
            yield from _foreign(item, (*keys, *str(key).rstrip("+").split(".")))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _foreign(item, keys)
    elif not isinstance(value, bool | int | float | None) and not (
        isinstance(value, str) and _is_harmless(value, keys)
    ):
        yield f"{'.'.join(key for key in keys if key not in ('init_args', 'class_path'))}: {value!s:.200}"


def _is_plain_tag(tagged: dict[object, object]) -> bool:
    """Neither its type nor a key within may be worked out later, as that could name a class after all."""
    kind, pairs = tagged[TYPE_KEY], tagged.get("value")
    if kind == "dict":
        return isinstance(pairs, list) and all(
            type(p) is list and p and type(p[0]) in (int, float, bool) for p in pairs
        )
    return isinstance(kind, str) and kind not in IMPORTED


def _is_harmless(text: str, keys: tuple[str, ...]) -> bool:
    key = keys[-1]
    if {"opponent", "opponents", "scripted"} & set(keys[:2]):  # first, as a group's name may be that of any key
        module, colon, name = text.partition(":")
        return not colon or _is_ours(f"{module}.{name}")
    if "dataset_keys" in keys:
        return not text.lstrip().startswith(("{", "["))
    if keys[:2] in (("data", "env_kwargs"), ("evaluation", "env_kwargs")) or key == "unsaved_object":
        return True
    if key == "env":  # Gymnasium's two ids for the old Gym import what their arguments name
        return bool(re.fullmatch(r"[\w./-]+", text)) and not text.startswith("GymV2")
    if key in READ_ONLY:
        return not text.lstrip().startswith(("{", "[")) or key in KEY_NAMES
    if key in WRITTEN_TO:
        return False
    return _is_ours(text) or (key not in CLASS_KEYS and bool(_WORD.fullmatch(text)) and not os.path.isfile(text))


def _is_ours(path: str) -> bool:
    """Or one of the few classes of torch and Gymnasium that ours are made from."""
    module, _, name = path.rpartition(".")
    homes = PUBLIC_HOMES if not module else {public_home(module, name)}.intersection(PUBLIC_HOMES)
    if any(name in importlib.import_module(home).__all__ for home in homes):
        return True
    if name in PLAIN_WRAPPERS:
        return bool(re.fullmatch(r"(gymnasium\.wrappers(\.[a-z_]+)*)?", module))
    found = getattr(torch.optim, name, None) or getattr(torch.optim.lr_scheduler, name, None)
    bases = (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
    return isinstance(found, type) and issubclass(found, bases) and module in ("", "torch.optim", found.__module__)
