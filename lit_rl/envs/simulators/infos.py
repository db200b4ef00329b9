"""A vector environment's `info` in the one form that is read: a dictionary of batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lit_rl.envs.interventions import INTERVENTION_KEY
from lit_rl.spaces.values import MASK_NAMES, to_info

Info = Mapping[str, Any]
FINAL_KEYS = ("final_obs", "final_observation")  # Gymnasium's, ALE's and Isaac Lab's; ManiSkill's
WHOLE_VALUES = (*FINAL_KEYS, *MASK_NAMES, INTERVENTION_KEY)  # dictionaries that are values of a space


def batched_info(info: object) -> Info:
    """A dictionary as it is, and one from a list with a dictionary for each copy, as `DictInfoToList` gives."""
    if not (isinstance(info, list | tuple) or has_objects(info)):
        return to_info(info)
    copies = [{} if entry is None else to_info(entry) for entry in info]  # type: ignore[attr-defined]
    batched: dict[str, Any] = {}
    for key in dict.fromkeys(key for copy in copies for key in copy):
        values = [copy.get(key) for copy in copies]
        is_nested = all(value is None or isinstance(value, Mapping) for value in values)
        if is_nested and key not in WHOLE_VALUES and any(values):
            batched[key] = batched_info(values)
        else:
            batched[key] = as_objects(values)
    return batched


def final_info_in(info: Info) -> Info:
    """In the same-step mode: the info of the copies that ended, from before their reset."""
    final = info.get("final_info")
    return {} if final is None else batched_info(final)


def filled(values: Any) -> Any:
    """A batch with 0 for each None, which Gymnasium leaves among types that it batches as objects."""
    return np.where(values.astype(bool), values, 0) if has_objects(values) else values


def has_objects(values: object) -> bool:
    return isinstance(values, np.ndarray) and values.dtype == object


def as_objects(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))
