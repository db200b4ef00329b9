"""A user's options for reading a data set, and what the agent needs of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from lit_rl.data.datasets.tables import EXAMPLE, FAILURES, FIELDS, SUCCESSES, TIMESTEPS, UNUSED, field_of
from lit_rl.errors import ConfigError, check_choice, did_you_mean
from lit_rl.spaces.description import Path
from lit_rl.types.needs import Needs

NESTED = ("observations", "next_observations", "actions")
MARKS = (SUCCESSES, FAILURES, TIMESTEPS, UNUSED)


@dataclass(frozen=True)
class ReadOptions:
    """The options of a DataModule that say how its data set is read."""

    keys: Mapping[str, str | list[str]] | None = None  # `dataset_keys`
    split: str | None = None  # `dataset_split`
    clip_actions: bool = False
    ends: str | None = None  # `dataset_ends`
    # False passes over counters, ids and marks of failure. The fingerprints in runs of format 1 were taken so.
    follows_marks: bool = True

    def __post_init__(self) -> None:
        if self.ends is not None:
            check_choice("dataset_ends", self.ends, ("terminated", "cut", "guess"))
        if not isinstance(self.split, str | None):
            raise ConfigError(f"dataset_split must be a name, such as train; got {self.split!r}.")
        if not isinstance(self.keys, Mapping | None):
            raise ConfigError(f"dataset_keys must be a dictionary, as in {EXAMPLE}; got {self.keys!r}.")
        for ours, theirs in (self.keys or {}).items():
            names = column_names(theirs)
            if not names or not all(isinstance(name, str) and name for name in names):
                raise ConfigError(f"dataset_keys: {ours} needs a column's name, or a list of names; got {theirs!r}.")
        filled = [_spelled_out(ours) + "/" for ours in self.keys or {}]
        for name in filled:
            if sum(other.startswith(name) for other in filled) > 1:
                raise ConfigError(f"dataset_keys fills {name[:-1]} twice, or both as a whole and by its entries.")

    def suited_to(self, needs: Needs) -> "ReadOptions":
        """These options for an agent. One that learns no values need not be told how episodes end."""
        if self.ends is None and not needs.learns_values:
            return replace(self, ends="guess")
        return self

    @property
    def named(self) -> dict[str, str | list[str]]:
        """`keys` without the unused columns, and with each field under its usual spelling."""
        return {_spelled_out(ours): theirs for ours, theirs in (self.keys or {}).items() if ours != UNUSED}

    @property
    def unused(self) -> list[str]:
        """The columns that the user says tell nothing."""
        return column_names((self.keys or {}).get(UNUSED, []))

    @property
    def named_fields(self) -> set[str]:
        return {ours.partition("/")[0] for ours in self.named}


class ReadRequest(NamedTuple):
    """All that a reader is told: the user's options, and which observations the agent uses."""

    options: ReadOptions
    paths: Sequence[Path] | None = None  # of the observation's entries that are to be read; by default all are
    shapes: Sequence[tuple[int, ...]] = ()  # that a column may have to fill an observation without entries


def column_names(value: str | Sequence[str]) -> list[str]:
    """A value of `dataset_keys`, which is one name or several, as a list."""
    if isinstance(value, list | tuple):
        return list(value)
    return [cast(str, value)]


def _spelled_out(ours: object) -> str:
    """A key of `dataset_keys` in its usual spelling: `obs/arm` becomes `observations/arm`."""
    top, slash, entry = str(ours).partition("/")
    field = top if top in MARKS else field_of(top)
    if field is None or (slash and (field not in NESTED or not entry)):
        known = [*FIELDS, *MARKS]
        raise ConfigError(
            f"dataset_keys cannot fill {ours}.{did_you_mean(top, known)} Our names go on the left and the file's on "
            f"the right, as in {EXAMPLE}. Ours are {', '.join(known)}, observations/<key> and actions/<key>."
        )
    return field + slash + entry
