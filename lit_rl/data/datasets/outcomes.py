"""The ways in which data sets say that an episode succeeded or failed."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from lit_rl.data.datasets.reading import ReadOptions
from lit_rl.data.datasets.tables import FAILURES, SUCCESSES, UNUSED, field_of
from lit_rl.errors import DatasetError

_PLACE = r"(next\.|infos?/)?(is_?)?"
_WHOSE = r"((episode|task|demo)_?(is_)?)?"
_PLAIN_SUCCESS = re.compile(r"(next\.|infos?/)?(is_)?success(es)?", re.IGNORECASE)
_SUCCESS = re.compile(rf"{_PLACE}{_WHOSE}(success(es|ful)?|succeeded)", re.IGNORECASE)
_FAILURE = re.compile(rf"{_PLACE}{_WHOSE}(fail(s|ed|ures?)?|unsuccessful)", re.IGNORECASE)
_MAY_BE_AN_OUTCOME = re.compile(r"success(?!or)|succeed|fail", re.IGNORECASE)
_YES = ("true", "yes", "1", "1.0")
_NO = ("false", "no", "0", "0.0")


def outcome_keys(names: Iterable[str], options: ReadOptions, *, has_rewards: bool) -> dict[str, str | list[str]]:
    """The columns that mark successes and failures at each step, as `dataset_keys` would name them."""
    names = list(names)
    patterns = [(SUCCESSES, _PLAIN_SUCCESS)]
    if options.follows_marks and not has_rewards:
        patterns += [(SUCCESSES, _SUCCESS), (FAILURES, _FAILURE)]
    keys: dict[str, str | list[str]] = {}
    for field, pattern in patterns:
        for name in filter(pattern.fullmatch, names):
            keys.setdefault(field, name)
    return keys


def refuse_unread_outcomes(unread: Iterable[str]) -> None:
    """Refuse to pay every episode as a success, if the name of some column suggests that they may have failed."""
    for name in filter(_MAY_BE_AN_OUTCOME.search, unread):
        if field_of(re.split("[/.]", name)[0]) is None:
            raise DatasetError(
                f"The data set has no rewards, so each episode would be paid as a success, but it has {name}. Give "
                f"that as {SUCCESSES}, {FAILURES} or {UNUSED} in dataset_keys."
            )


def is_outcome(name: str) -> bool:
    return bool(_SUCCESS.fullmatch(name) or _FAILURE.fullmatch(name))


def stated_success(attributes: Mapping[str, object]) -> bool | None:
    """Whether an episode succeeded, by the values that describe it as a whole. None if they do not say."""
    verdicts = [_verdict(name, value) for name, value in attributes.items() if is_outcome(name)]
    if not verdicts:
        return None
    return all(verdicts)


def _verdict(name: str, value: object) -> bool:
    """Whether an attribute, which may be named for success or for failure, says that the episode succeeded."""
    values = np.ravel(np.asarray(value))
    word = ""
    if len(values) == 1:
        word = str(values.astype(str)[0]).strip().lower()
    if word in _YES + _NO:
        return (word in _YES) == bool(_SUCCESS.fullmatch(name))
    if is_outcome(word):
        return bool(_SUCCESS.fullmatch(word))
    raise DatasetError(
        f"Its {name} is {value!r:.50}, which is neither true nor false. Correct it, or set dataset_keys: "
        f"{{{UNUSED}: {name}}}."
    )
