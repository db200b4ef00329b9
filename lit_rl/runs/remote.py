"""Runs at an fsspec URL, such as `s3://bucket/run`. They are read through a local copy, and never written."""

import contextlib
import os
import posixpath
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lit_rl.errors import CheckpointError, LitRLError, first_line
from lit_rl.runs.layout import CHECKPOINTS, CONFIG, LAST_CHECKPOINT


def is_url(source: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(source)


@contextlib.contextmanager
def local_checkpoint(source: str | os.PathLike[str]) -> Iterator[Path]:
    """The path of a checkpoint, or of a run's `last.ckpt`. One at a URL is fetched, with the config of its run."""
    if not is_url(source):
        path = Path(source).expanduser()
        yield path / LAST_CHECKPOINT if path.is_dir() else path
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, LAST_CHECKPOINT)
        url = _fetch(os.fspath(source), path)
        try:
            yield path
        except LitRLError as error:
            message = str(error).replace(str(path), url).replace(folder, url.rsplit("/", 2)[0])
            raise type(error)(message) from error


def _fetch(url: str, target: Path) -> str:
    """Copy a checkpoint to `target`, and return its URL."""
    import fsspec

    target.parent.mkdir()
    try:
        files, path = fsspec.core.url_to_fs(url)
        last = posixpath.join(path, LAST_CHECKPOINT)
        if files.isfile(last):
            path = last
            url = posixpath.join(url, LAST_CHECKPOINT)
        if not files.isfile(path):
            raise CheckpointError(f"There is no run or checkpoint at {url}.")
        files.get_file(path, str(target))
        run, folder = posixpath.split(posixpath.dirname(path))
        config = posixpath.join(run, CONFIG)
        if folder == CHECKPOINTS and files.isfile(config):
            files.get_file(config, str(target.parents[1] / CONFIG))
    except LitRLError:
        raise
    except Exception as error:  # each store's library has errors of its own
        raise CheckpointError(f"Cannot read {url}: {first_line(error)}") from error
    return url
