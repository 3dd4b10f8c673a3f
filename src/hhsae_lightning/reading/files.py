"""A file, or the parts of one table -> batches of named, untyped cells."""

import errno
import lzma
import re
import struct
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyreadstat import PyreadstatError, ReadstatError
from zstandard import ZstdError

from hhsae_lightning.errors import UserError, listing, suggestion
from hhsae_lightning.reading.cells import blank_rows, fold
from hhsae_lightning.reading.formats import Source, open_parquet, open_text, open_workbook, opener_of
from hhsae_lightning.reading.frames import unique_names
from hhsae_lightning.reading.labels import says_total
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.reading.paths import File, each_file, find_files
from hhsae_lightning.reading.settings import ReadSettings
from hhsae_lightning.reading.small_files import read_files

TITLE_ROWS = 30  # how far down a header is looked for
LAYOUT_HINT = (
    "If the file was misread, set data.sep, data.quote, data.escape, data.skip, data.header, data.sheet "
    "or data.encoding."
)
DAMAGE = (ValueError, OSError, EOFError, struct.error, zlib.error, lzma.LZMAError, zipfile.BadZipFile, ZstdError)


class Batch(NamedTuple):
    rows: pd.DataFrame  # the index is each row's line in its file, or its number from 1 in a format with no lines
    file: str | np.ndarray = ""  # which part of the table, if it has several; or which each row is from
    is_text: bool = False  # the format has no gaps of its own, so words such as NA stand for them


def find_column(names: Iterable[str], wanted: str, setting: str) -> str:
    """The column called `wanted`, in that or another letter case."""
    known = list(names)
    matches = [wanted] if wanted in known else [name for name in known if fold(name) == fold(wanted)]
    if len(matches) != 1:
        raise UserError(
            f"{setting} names the column {wanted!r}, which the table lacks.{suggestion(wanted, known)} "
            f"It has {len(known)}: {listing(name[:60] for name in map(str, known))}. {LAYOUT_HINT}"
        )
    return matches[0]


def explain(error: BaseException, path: Path, settings: ReadSettings) -> str:
    if isinstance(error, MemoryError | duckdb.OutOfMemoryException) or "Out of Memory Error" in str(error)[:50]:
        return f"There is not enough memory to read {path}. Free some, or keep fewer rows with data.max_others."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full: there is no space in {tempfile.gettempdir()} for a working copy of {path}. "
            "Free some, or set the environment variable TMPDIR to a folder on another disk."
        )
    if isinstance(error, OSError) and error.errno:
        return f"Cannot read {path}: {error.strerror}."
    lines = re.split(r"Possible (?:fixes|Solution)|The search space", str(error))[0].strip().splitlines()
    cause = " ".join(line[:160] for line in lines[:4] if line.strip())
    cause = re.sub(r' in file ".*?"', "", cause)  # it is the working copy
    if isinstance(error, UnicodeError) or "invalid unicode" in cause.lower():
        return (
            f"{path} is not {settings.encoding} text. Set data.encoding, such as cp1252 or utf-16. "
            "If it is no text at all, give it the ending of its format, such as .parquet, .xlsx or .csv.gz."
        )
    if re.search("differ only in case|Duplicate name", cause):
        named = " and ".join(re.findall(r"""['"].*?['"]""", cause)[:2])
        return f"{path} has keys that differ only in letter case, such as {named}. Rename one of them."
    hint = LAYOUT_HINT if opener_of(path) is open_text else "It may be damaged, or not what its name says."
    return f"Cannot read {path}. {cause}\n{hint}"


@contextmanager
def explained(path: Path, settings: ReadSettings) -> Iterator[None]:
    """Turn what goes wrong in a reader into a message that names the cause."""
    try:
        yield
    except UserError:
        raise
    except (duckdb.Error, pa.ArrowException, PyreadstatError, ReadstatError, MemoryError, *DAMAGE) as error:
        raise UserError(explain(error, path, settings)) from error


def split_header(
    first: pd.DataFrame, source: Source, settings: ReadSettings, expected: Sequence[str]
) -> tuple[list[str], pd.DataFrame]:
    """Column names, and the rows below them. A mostly filled row that holds an `expected` name is the header."""
    if source.named:
        return unique_names(first.columns), first
    cells = first.iloc[:TITLE_ROWS].to_numpy(object)
    top = [list(map(fold, row)) for row in np.where(pd.isna(cells), "", cells)]
    wanted = {fold(name) for name in expected}
    found = [i for i, row in enumerate(top) if wanted & set(row) and 2 * sum(map(bool, row)) > len(row)]
    if not (bool(found) or source.has_header if settings.header is None else settings.header):
        return unique_names([None] * first.shape[1]), first
    place = found[0] if found else 0
    return unique_names(first.iloc[place]), first.iloc[place + 1 :]


def read_file(file: File, settings: ReadSettings, expected: Sequence[str], keep_gaps: bool) -> Iterator[pd.DataFrame]:
    with ExitStack() as stack:
        source = opener_of(file.path)(file.path, settings, stack)
        filled = source.batches
        if not keep_gaps:
            filled = (batch[~blank] if (blank := blank_rows(batch)).any() else batch for batch in source.batches)
        starts = filled
        if keep_gaps and not source.named and settings.header is not False:  # blank rows may stand above a header
            starts = (batch[np.logical_or.accumulate(~blank_rows(batch))] for batch in filled)
        first = next((batch for batch in starts if len(batch)), None)
        if first is None:
            return
        names, first = split_header(first, source, settings, expected)
        partitions = {name: value for name, value in file.partitions.items() if name not in names}
        for batch in chain([first], filled):
            rows = batch.set_axis(names, axis=1)
            for name, value in partitions.items():
                rows[name] = pd.arrays.ArrowExtensionArray(pa.repeat(pa.scalar(value, pa.string()), len(rows)))
            yield rows


def like_first(rows: pd.DataFrame, names: list[str], file: str, first_file: str) -> pd.DataFrame:
    """A later part, with its columns named and ordered as in the first."""
    if list(rows.columns) == names:
        return rows
    own = {fold(name): name for name in rows.columns} | {name: name for name in rows.columns}
    order = [own.get(name, own.get(fold(name))) for name in names]
    if len(order) != rows.shape[1] or set(order) != set(rows.columns):
        odd = sorted(set(names) ^ set(rows.columns))
        raise UserError(
            f"{first_file} and {file} are not parts of one table: only one has the columns "
            f"{listing((name[:60] for name in odd), 6)}. Name one file, or a pattern such as 'folder/part-*.csv'."
        )
    return rows[order].set_axis(names, axis=1)


def read_parts(
    location: str | Path, settings: ReadSettings, expected: Sequence[str] = (), keep_gaps: bool = False
) -> Iterator[Batch]:
    """The rows in order, streamed where the format allows it. Those that hold only gaps need `keep_gaps`."""
    path, names, first_file = Path(location).expanduser(), None, ""

    def read(file: File) -> Iterator[pd.DataFrame]:
        with explained(path / file.name if path.is_dir() else Path(file.name or path), settings):
            yield from read_file(file, settings, expected, keep_gaps)

    with explained(path, settings):
        for rows, file, origins in read_files(each_file(path), settings, expected, read):
            if names is None:
                names, first_file = list(rows.columns), file.name
            is_text = opener_of(file.path) in (open_text, open_workbook)
            yield Batch(like_first(rows, names, file.name, first_file), origins, is_text)
    if names is None:
        raise UserError(f"{path} has no rows. {LAYOUT_HINT}")


def stated_rows(location: str | Path) -> int:
    """How many rows the table's Parquet files say that they hold. Other formats do not say."""
    rows = 0
    for file in find_files(Path(location).expanduser()):
        if opener_of(file.path) is open_parquet:
            with explained(file.path, ReadSettings()):
                rows += pq.read_metadata(file.path).num_rows
    return rows


def read_batches(
    file: str | Path,
    settings: ReadSettings,
    expected: Sequence[str] = (),
    keep_gaps: bool = False,
    extend: Callable[[Iterator[Batch]], Iterator[Batch]] = iter,
) -> Iterator[pd.DataFrame]:
    """As `read_parts`, with each batch's rows numbered from 0. `extend` may add columns to them."""
    rows = pd.DataFrame()
    for rows, *_ in extend(read_parts(file, settings, expected, keep_gaps)):
        yield rows.reset_index(drop=True)
    if len(rows) > 1 and says_total(rows.iloc[-1]) and not says_total(rows.iloc[-2]):
        message = f"The last row (line {rows.index[-1]}) looks like a row of totals. If it is, delete it."
        warnings.warn(DataWarning(message), stacklevel=2)
