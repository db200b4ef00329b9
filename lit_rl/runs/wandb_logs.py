"""The logs in which W&B's client keeps each part of a run on disk, and which `wandb sync` uploads.

wandb has no public reader for them. They are in LevelDB's log format, and hold its `Record` messages.
"""

import json
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wandb.proto.wandb_internal_pb2 import Record

FILE_HEADER_BYTES = 7
BLOCK_BYTES = 32 * 1024
CHUNK_HEADER = struct.Struct("<IHB")  # checksum, size, kind
LAST_CHUNKS = (1, 4)  # the kinds that hold a whole record, or its last piece


def earlier_logs(part: Path, run_id: str) -> list[Path]:
    """The logs of a run's other parts, which lie beside the folder `part`."""
    logs = sorted(part.parent.glob("*run-*/*.wandb"))
    return [log for log in logs if log.name == f"run-{run_id}.wandb" and log.parent != part]


def is_offline(log: Path) -> bool:
    return log.parent.name.startswith("offline-")


def read_records(log: Path) -> Iterator["Record"]:
    from wandb.proto.wandb_internal_pb2 import Record

    for content, _ in _whole_records(log.read_bytes()):
        yield Record.FromString(content)


def read_history(log: Path) -> Iterator[dict[str, Any]]:
    """What each call of `Run.log` gave."""
    for record in read_records(log):
        if record.HasField("history"):
            yield {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}


def mend(log: Path) -> None:
    """Cut off the half record that a kill can leave. `wandb sync` would stop there, and skip all later parts."""
    content = log.read_bytes()
    end = max((end for _, end in _whole_records(content)), default=0)
    if not end:
        log.unlink()
    elif end < len(content):
        os.truncate(log, end)


def _whole_records(content: bytes) -> Iterator[tuple[bytes, int]]:
    """Each record, with the position of its end."""
    position = FILE_HEADER_BYTES
    record = b""
    while position + CHUNK_HEADER.size <= len(content):
        left_in_block = BLOCK_BYTES - position % BLOCK_BYTES
        if left_in_block < CHUNK_HEADER.size:
            position += left_in_block
            continue
        _, size, kind = CHUNK_HEADER.unpack_from(content, position)
        start = position + CHUNK_HEADER.size
        position = start + size
        if position > len(content):
            return
        record += content[start:position]
        if kind in LAST_CHUNKS:
            yield record, position
            record = b""
