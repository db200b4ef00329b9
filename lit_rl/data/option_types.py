"""The types of the options that DataModules share. A config can state fewer kinds of value than Python can."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from lit_rl.envs.games.opponents import OpponentSource
from lit_rl.types.games import Game

if TYPE_CHECKING:
    EnvSource = str | Callable[..., Any] | Game[Any]
    OpponentOption = OpponentSource
    OneDataset = str | os.PathLike[str] | Mapping[str, object] | Sequence[Mapping[str, object]]
    DatasetSource = OneDataset | Sequence[OneDataset]
else:
    EnvSource = str  # in a config these are always strings
    DatasetSource = list[str] | str
    OpponentOption = dict[str, str] | str

CropOption = list[int] | dict[str, list[int]]
EpisodeNumbers = list[int] | list[list[int] | None]
UpdatesPerBatch = int | Literal["auto"]
