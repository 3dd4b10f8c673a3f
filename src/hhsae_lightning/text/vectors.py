"""Columns that hold a vector in each cell, and the `.npy` files that are read as one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import holds_lists
from hhsae_lightning.reading.files import Batch

MAX_WIDTH = 4096
SHOWN = 8
READ_ROWS, BATCH_FLOATS = 256, 4_000_000
FILE_COLUMN = "vectors"  # the name of the column that a file of vectors becomes


def as_matrix(column: pd.Series, width: int | None = None) -> np.ndarray:
    """Lists, or what `packed` made of them -> (rows, width), float32. A gap, an empty list or a NaN is a row of NaN."""
    try:
        vectors = [
            np.frombuffer(cell, np.float32) if isinstance(cell, bytes) else np.asarray(cell, np.float32)
            for cell in column.dropna()
        ]
    except (TypeError, ValueError):
        vectors = [np.zeros((1, 1), np.float32)]
    if any(vector.ndim != 1 for vector in vectors):
        raise UserError(f"Column {column.name!r} holds cells that are not lists of numbers. Drop or flatten it.")
    widths = sorted({len(vector) for vector in vectors} - {0} | ({width} if width else set()))
    if len(widths) > 1:
        wanted = f"the model's have {width:,}" if width else "a vector needs one length. Drop or flatten it"
        raise UserError(f"Column {column.name!r} holds lists of {widths[0]:,} and {widths[-1]:,} numbers; {wanted}.")
    if widths and widths[0] > MAX_WIDTH:
        raise UserError(f"The vectors of {column.name!r} have {widths[0]:,} numbers, and the limit is {MAX_WIDTH:,}.")
    matrix = np.full((len(column), max(widths, default=1)), np.nan, np.float32)
    for row, vector in zip(np.flatnonzero(column.notna()), vectors, strict=True):
        if len(vector) and np.isfinite(vector).all():
            matrix[row] = vector
    return matrix


def packed(column: pd.Series) -> pd.Series:
    """Each vector as bytes, which pandas can hash and compare as it does any other cell."""
    cells = [None if np.isnan(vector[0]) else vector.tobytes() for vector in as_matrix(column)]
    return pd.Series(cells, column.index, "large_binary[pyarrow]", column.name)


def shortened(column: pd.Series) -> pd.Series:
    """For a spreadsheet: a vector as the text of its first numbers, which tell its row. Other columns as they are."""
    if not holds_lists(column):
        return column
    return column.map(lambda cell: f"[{', '.join(map(str, cell[:SHOWN]))}, ...]", na_action="ignore").astype("string")


def open_vectors(path: str) -> np.ndarray:
    try:
        matrix = np.load(Path(path).expanduser(), mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or "it is not an array of numbers that numpy.save wrote"
        raise UserError(f"Cannot read data.vectors={path}: {cause}. Give a .npy file.") from error
    if not isinstance(matrix, np.ndarray) or matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise UserError(f"data.vectors={path} must hold one array of numbers, with two axes: rows and their numbers.")
    if not 0 < matrix.shape[1] <= MAX_WIDTH:
        raise UserError(
            f"data.vectors={path} has {matrix.shape[1]:,} numbers in a row, and the limit is {MAX_WIDTH:,}."
        )
    return matrix


@dataclass(frozen=True, eq=False)
class VectorFile:
    """Rows of a `.npy` file, which is mapped afresh for each read so that none of it stays in memory; or an array."""

    source: str | np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix().shape

    def matrix(self) -> np.ndarray:
        return open_vectors(self.source) if isinstance(self.source, str) else self.source

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        """-> (rows, width), float32"""
        if isinstance(rows, slice) or len(rows) <= READ_ROWS:
            return np.array(self.matrix()[rows], np.float32)
        return np.concatenate([self[own] for own in np.array_split(rows, len(rows) // READ_ROWS + 1)])

    def frames(self) -> Iterator[pd.DataFrame]:
        for start in range(0, self.shape[0], size := BATCH_FLOATS // self.shape[1]):
            yield as_frame(self[start : start + size])


def as_frame(vectors: np.ndarray) -> pd.DataFrame:
    """(rows, width) -> a table of one column."""
    return pd.DataFrame({FILE_COLUMN: pd.Series(list(vectors), dtype=object)})


def with_vectors(batches: Iterable[Batch], path: str | None) -> Iterator[Batch]:
    """The batches with one more column, which holds the rows of the file in turn. With no `path`, as they are."""
    if path is None:
        yield from batches
        return
    matrix, start = open_vectors(path), 0
    for batch in batches:
        if FILE_COLUMN in batch.rows:
            raise UserError(f"data.vectors becomes the column {FILE_COLUMN!r}, which the table has already. Rename it.")
        if (start := start + len(batch.rows)) <= len(matrix):
            vectors = pd.Series(list(np.asarray(matrix[start - len(batch.rows) : start])), batch.rows.index, object)
            yield batch._replace(rows=batch.rows.assign(**{FILE_COLUMN: vectors}))
    if start != len(matrix):
        raise UserError(
            f"data.vectors={path} has {len(matrix):,} rows, and the table {start:,}. It needs one for each row, in "
            "the same order. A row of the table whose cells are all empty does not count."
        )
