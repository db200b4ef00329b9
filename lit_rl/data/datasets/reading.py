"""A user's options for reading a data set, and what the agent needs of it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from lit_rl.data.datasets.tables import EXAMPLE, FAILURES, FIELDS, SUCCESSES, TIMESTEPS, UNUSED, field_of
from lit_rl.errors import ConfigError, DatasetError, check_choice, check_count, check_number, did_you_mean
from lit_rl.spaces.description import Path
from lit_rl.spaces.images import UNCHANGED, Framing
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
    episodes: Sequence[Any] | None = None  # `dataset_episodes`: numbers, or for several sets a list of them for each
    weights: Sequence[float] | None = None  # `dataset_weights`
    tasks: bool = True  # `dataset_tasks`
    known_tasks: tuple[str, ...] = ()  # those of the weights that a run starts from, whose numbers it must keep
    framing: Framing = UNCHANGED  # for spaces that are inferred
    validation_share: float = 0.0
    pauses: str | None = None
    cache: bool | None = None
    cache_dir: str | None = None
    # False passes over counters, ids and marks of failure. The fingerprints in runs of format 1 were taken so.
    follows_marks: bool = True

    def __post_init__(self) -> None:
        if self.ends is not None:
            check_choice("dataset_ends", self.ends, ("terminated", "cut", "guess"))
        if self.pauses is not None:
            check_choice("pauses", self.pauses, ("drop", "keep"))
        check_number("validation_share", self.validation_share, "[0, 1)")
        for weight in () if self.weights is None else self.weights:
            check_number("dataset_weights", weight, "(0, inf)")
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
        """These options for an agent.

        One that learns no values need not be told how episodes end. One that imitates would freeze on pauses, unless
        it has a memory to time them by.
        """
        ends = self.ends
        if ends is None and not needs.learns_values:
            ends = "guess"
        if self.pauses == "drop" and needs.sequences:
            raise ConfigError(
                "An agent with memory may have to count the steps of a pause, so it takes no pauses: drop."
            )
        return replace(
            self, ends=ends, pauses=self.pauses or ("drop" if needs.imitates and not needs.sequences else "keep")
        )

    def of_each(self, sets: int) -> list["ReadOptions"]:
        """The options for each of so many data sets."""
        if self.weights is not None and len(self.weights) != sets:
            raise ConfigError(f"dataset_weights has {len(self.weights)} entries, but there are {sets} data set(s).")
        if self.episodes is None:
            return [self] * sets
        each = list(self.episodes) if isinstance(self.episodes, Iterable) else []
        if sets == 1 and not (len(each) == 1 and isinstance(each[0], Iterable)):
            each = [each]
        if len(each) != sets or not all(one is None or (isinstance(one, Collection) and len(one)) for one in each):
            raise ConfigError(
                "dataset_episodes must be a list of numbers, such as [0, 2, 5]. For several data sets it has such a "
                f"list, or null, for each. Got {self.episodes!r}."
            )
        return [replace(self, episodes=None if one is None else _episode_numbers(one)) for one in each]

    def picked(self, numbers: Collection[int]) -> list[int]:
        """Those of one data set's episodes that are to be read."""
        if self.episodes is None:
            return list(numbers)
        check_picked(self.episodes, numbers)
        return [number for number in numbers if number in self.episodes]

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
    tasks: Sequence[str] = ()  # what the values of the observation's `task` stand for, if it is to have one


def check_picked(picked: Iterable[int], numbers: Collection[int]) -> None:
    for number in sorted(set(picked) - set(numbers)):
        known = f"{len(numbers):,}, numbered from {min(numbers)} to {max(numbers)}" if numbers else "none"
        raise DatasetError(f"dataset_episodes: there is no episode {number}. The data set has {known}.")


def _episode_numbers(given: Iterable[int]) -> list[int]:
    return sorted({check_count("dataset_episodes", number, minimum=0) for number in given})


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
