"""Columns of a Parquet file: numbers, and images that are stored as PNG, JPEG or TIFF."""

import contextlib
import io
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lit_rl.backend.lfs import refuse_lfs_pointer
from lit_rl.errors import DatasetError, first_line, import_extra

IMAGES_AT_A_TIME = 8


@contextlib.contextmanager
def open_parquet(path: Path, columns: list[str]) -> Iterator[Any]:
    """Open a `ParquetFile` that must have these columns. Damage that shows while it is read is a `DatasetError`."""
    arrow = import_extra("pyarrow", f"Reading {path}", "lerobot")
    parquet = import_extra("pyarrow.parquet", f"Reading {path}", "lerobot")
    refuse_lfs_pointer(path, DatasetError)
    try:
        # With a buffer, a column is read a page at a time.
        options = {"buffer_size": 2**16, "pre_buffer": False, "page_checksum_verification": True}
        with arrow.OSFile(str(path)) as raw, parquet.ParquetFile(raw, **options) as file:
            for name in columns:
                if name not in file.schema_arrow.names:
                    raise DatasetError(f"{path} has no column {name}.")
            yield file
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        raise DatasetError(f"Cannot read {path}: {first_line(error)} Copy or download it again.") from error


def read_numbers(path: Path, name: str, shape: tuple[int, ...] = ()) -> np.ndarray:
    """A whole column as `[rows, *shape]`."""
    with open_parquet(path, [name]) as file:
        values = file.read([name], use_threads=False)[name].combine_chunks()
        rows = len(values)
        values = getattr(values, "storage", values)  # a matrix has a type that wraps lists
        even = True
        while hasattr(values, "value_lengths"):
            even &= not values.null_count and len(values.value_lengths().unique()) <= 1
            values = values.flatten()
        numbers = values.to_numpy(zero_copy_only=False)
    if not even or values.null_count or numbers.dtype.kind not in "biuf" or numbers.size != rows * math.prod(shape):
        raise DatasetError(f"{name} of {path} must have numbers of shape {list(shape)} in every row.")
    return numbers.reshape(rows, *shape)


def image_frames(
    path: Path, name: str, shape: tuple[int, ...], dtype: np.dtype | None, first: int
) -> Iterator[np.ndarray]:
    """The image in each row from `first` on. All must be of this `dtype`, if one is given."""
    pillow = import_extra("PIL.Image", f"Reading the images of {path}", "lerobot")
    with open_parquet(path, [name]) as file:
        starts = np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))])
        group = int(starts.searchsorted(first, "right")) - 1
        batches = file.iter_batches(IMAGES_AT_A_TIME, range(group, file.num_row_groups), [name], use_threads=False)
        cells = itertools.islice((cell for batch in batches for cell in batch[name]), first - starts[group], None)
        for row, cell in enumerate(cells, first):
            where = f"{name} in row {row} of {path}"
            pixels = decoded_image(pillow, cell.as_py(), where)
            if pixels.shape != shape or (dtype is not None and pixels.dtype != dtype):
                raise DatasetError(f"{where} is {pixels.dtype} of shape {pixels.shape}, not {dtype} of shape {shape}.")
            yield pixels


def decoded_image(pillow: Any, cell: object, where: str) -> np.ndarray:
    """The pixels `[height, width, channels]` of a cell that holds an image's bytes, alone or beside its path."""
    if isinstance(cell, dict):
        cell = cell.get("bytes")
    if not isinstance(cell, bytes):
        raise DatasetError(f"{where} holds no image. Only those inside the file are read.")
    try:
        image = pillow.open(io.BytesIO(cell), formats=("PNG", "JPEG", "TIFF"))
        if image.mode == "P":  # indices into a palette
            image = image.convert("RGB")
        return np.atleast_3d(image)
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        raise DatasetError(f"{where} is damaged, or is no PNG, JPEG or TIFF: {first_line(error)}") from error
