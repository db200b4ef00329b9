"""`run.json`: which run a directory holds, what it is scored on, and how it ended. Reading it needs no torch."""

import dataclasses
import enum
import json
from pathlib import Path

from lit_rl.errors import CheckpointError
from lit_rl.runs.layout import FORMAT_KEY, FORMAT_VERSION, RECORD, check_format


class Ending(enum.StrEnum):
    """How the latest part of a run ended."""

    RUNNING = "running"  # also of a run that was killed outright
    FINISHED = "finished"  # it had all its steps, or a rule such as `stop_at_return` ended it
    STOPPED = "stopped"  # by a signal or a limit on its time; it can be resumed
    FAILED = "failed"  # it diverged or raised an error


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """What `compare` and sweeps must know of a run beyond its options."""

    id: str  # a resume keeps it, so two directories with one id are copies
    origin: str  # the id of the run that this one was forked from, through all forks; else its own
    ending: Ending = Ending.RUNNING
    cause: str | None = None  # the error, the signal or the rule that ended it early
    task: dict[str, object] | None = None  # all that decides its score, as plain data
    data: str | None = None  # the fingerprint of its data set or demonstrations

    def to_json(self) -> str:
        return json.dumps({FORMAT_KEY: FORMAT_VERSION, **dataclasses.asdict(self)}, indent=2) + "\n"


def read_record(run_dir: Path) -> RunRecord | None:
    """The record in a run's directory, or None if it has none."""
    path = run_dir / RECORD
    if not path.is_file():
        return None
    try:
        fields = json.loads(path.read_bytes())
        check_format(fields, str(path), "record of a run")
        del fields[FORMAT_KEY]
        fields["ending"] = Ending(fields["ending"])
        return RunRecord(**fields)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise CheckpointError(f"{path} is damaged. Restore it from a copy, or delete it.") from error
