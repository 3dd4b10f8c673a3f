"""One file -> batches of untyped cells, whose index is each row's line, or else its number from 1."""

import codecs
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.reading.cells import GAPS
from hhsae_lightning.reading.database import connect, literal_path
from hhsae_lightning.reading.frames import batch_rows, from_arrow
from hhsae_lightning.reading.settings import SEPARATORS, ReadSettings

TIDIED_BYTES = 200_000_000
COMPRESSED = (".gz", ".gzip", ".zst", ".bz2", ".xz")
XPORT_ZERO = 16.0**-65  # what pandas makes of a zero in a SAS transport file


@dataclass(frozen=True)
class Source:
    batches: Iterator[pd.DataFrame]
    named: bool = True  # the format stores the column names apart from the rows
    has_header: bool = True


def numbered(batches: Iterable[pd.DataFrame], first: int = 1) -> Iterator[pd.DataFrame]:
    for batch in batches:
        batch_rows(batch.shape[1])
        yield batch.set_axis(pd.RangeIndex(first, first + len(batch)))
        first += len(batch)


def tidy_text(path: Path, settings: ReadSettings, stack: ExitStack) -> tuple[Path, np.ndarray]:
    """The file as DuckDB wants it: UTF-8, one kind of line end, no line of spaces. And its empty lines, from 0."""
    native = codecs.lookup(settings.encoding).name == "utf-8" and path.suffix not in (".bz2", ".xz")
    if native and path.stat().st_size >= TIDIED_BYTES:  # a huge file is spared the copy
        with fsspec.open(str(path), "rb", "infer", expand=False) as file:
            return path, np.array([number for number, line in enumerate(file) if line in (b"\n", b"\r\n")], int)
    lines = stack.enter_context(fsspec.open(str(path), "rt", "infer", settings.encoding, expand=False))
    tidy, empty = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table", []
    with tidy.open("w", encoding="utf-8", newline="") as copy:
        for number, line in enumerate(lines):
            if line.isspace():
                empty.append(number)
                line = "\n"
            copy.write(line if number else line.removeprefix("\ufeff"))
    return tidy, np.array(empty, int)


def with_lines(batches: Iterable[pa.RecordBatch], skip: int, empty: np.ndarray) -> Iterator[pd.DataFrame]:
    """Give each row the line on which it starts. The reader passes over `skip` lines, and over the `empty` ones."""
    filled_above = empty - np.arange(len(empty))
    start = skip - int((empty < skip).sum())  # counts the lines that are not empty
    for batch in batches:
        heights = np.ones(len(batch), int)
        for column in batch.columns:
            if b"\n" in column.buffers()[2].to_pybytes():
                heights += pc.count_substring_regex(column, "\n+").fill_null(0).to_numpy()
        starts = start + np.cumsum(heights) - heights
        lines = 1 + starts + np.searchsorted(filled_above, starts, side="right")
        yield batch.to_pandas(types_mapper=pd.ArrowDtype).set_axis(lines)
        start += int(heights.sum())


def open_text(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    """DuckDB finds the separator, the header and any title lines."""
    path, empty = tidy_text(path, settings, stack)
    database = stack.enter_context(connect(gigabytes=1))
    given = {"delim": SEPARATORS.get(settings.sep or "", settings.sep), "skip": settings.skip}
    options = {name: value for name, value in given.items() if value is not None}
    # Quotes and comments are fixed: a guess from the first rows would silently misread later ones.
    fixed = """$path, quote='"', escape='"', comment=''"""
    extra = "".join(f", {name}=${name}" for name in options)
    gaps = sorted({spelling for gap in GAPS for spelling in (gap, gap.upper())} | {"NaN"})
    sniff = f"SELECT Delimiter, SkipRows, HasHeader, len(Columns) FROM sniff_csv({fixed}, nullstr=$gaps{extra}"
    # One ragged line makes a file look like a single column. Looking past it lets the read below name that line.
    for ending in (")", ", ignore_errors=true)"):
        [(delimiter, skip, has_header, width)] = database.execute(
            sniff + ending, options | {"path": literal_path(path), "gaps": gaps}
        ).fetchall()
        if width > 1:
            break
    rows = batch_rows(width)
    reader = database.read_csv(
        literal_path(path), sep=delimiter, skiprows=skip, quotechar='"',
        escapechar='"', comment="", columns={f"c{i}": "VARCHAR" for i in range(width)}, header=False,
        auto_detect=False, hive_partitioning=False,
    ).to_arrow_reader(rows)  # fmt: skip
    # In a file of one column, an empty line is a row.
    return Source(with_lines(reader, skip, empty if width > 1 else empty[:0]), named=False, has_header=has_header)


def open_json(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    """An object per line, or an array of objects."""
    copy, empty = tidy_text(path, settings, stack)
    if copy.stat().st_size == len(empty):
        return Source(iter([]))
    tidy = literal_path(copy)
    database = stack.enter_context(connect(gigabytes=1))
    layout: dict = {"records": "true", "hive_partitioning": False}
    found = database.read_json(
        tidy, sample_size=-1, map_inference_threshold=-1, field_appearance_threshold=0.0, **layout
    )
    kinds = dict(zip(found.columns, map(str, found.types), strict=True))
    if all(kind.startswith(("STRUCT", "MAP")) or kind.endswith("[]") for kind in kinds.values()):
        raise UserError(f"{path.name} holds nested JSON. Save it with one object for each row.")
    # Dates stay text, since DuckDB would guess the order of day and month.
    columns = {name: kind if kind in ("BIGINT", "DOUBLE", "BOOLEAN") else "VARCHAR" for name, kind in kinds.items()}
    reader = database.read_json(tidy, columns=columns, **layout).to_arrow_reader(batch_rows(len(columns)))
    return Source(numbered(map(from_arrow, reader)))


def own_columns(schema: pa.Schema) -> list[int]:
    """All but the unnamed index that pandas may have saved."""
    return [place for place, name in enumerate(schema.names) if not re.fullmatch(r"__index_level_\d+__", name)]


def open_parquet(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    """Arrow keeps the time zones, durations and ordered levels that DuckDB would change."""
    # By default it would hold all that it has read, and read a whole row group at once.
    file = pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16, coerce_int96_timestamp_unit="us")
    stack.enter_context(file)
    kept = own_columns(file.schema_arrow)
    return Source(numbered(from_arrow(batch.select(kept)) for batch in file.iter_batches(batch_rows(len(kept)))))


def open_feather(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    import pyarrow.dataset

    file = pyarrow.dataset.dataset(path, format="feather")
    kept = own_columns(file.schema)
    batches = file.to_batches(batch_size=batch_rows(len(kept)), batch_readahead=1)
    return Source(numbered(from_arrow(batch.select(kept)) for batch in batches))


def open_stata(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    reader = stack.enter_context(pd.read_stata(path, chunksize=50_000, order_categoricals=False))
    return Source(numbered(reader))


def open_sas(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    reader = stack.enter_context(pd.read_sas(path, chunksize=50_000, encoding=settings.encoding))
    return Source(numbered(batch.replace(XPORT_ZERO, 0.0) for batch in reader))


def open_workbook(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    from python_calamine import CalamineError

    try:
        book = stack.enter_context(pd.ExcelFile(path, engine="calamine"))
    except CalamineError as error:
        raise UserError(f"{path} is not a readable workbook: {error}") from error
    if settings.sheet is not None and settings.sheet not in book.sheet_names:
        raise UserError(f"data.sheet={settings.sheet} is not in {path}, which has {listing(book.sheet_names)}.")
    cells = pd.read_excel(book, settings.sheet or 0, header=None, skiprows=settings.skip, dtype=object, na_filter=False)
    return Source(numbered([cells], first=1 + (settings.skip or 0)), named=False)


def open_arff(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    import arff

    with fsspec.open(str(path), "rt", "infer", settings.encoding, expand=False) as file:
        # The library knows no date attribute, and dates are read from text anyway.
        text = re.sub(r"(?im)^(@attribute\s+('[^']*'|\S+)\s+)date\b.*$", r"\1string", file.read().lstrip("\ufeff"))
    try:
        content = arff.loads(text)
    except arff.ArffException as error:
        raise UserError(f"{path} is not a readable ARFF file: {str(error)[:200]}") from error
    names = [name for name, _ in content["attributes"]]
    return Source(numbered([pd.DataFrame(content["data"], columns=names, dtype=object)]))


def refuse(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    raise UserError(f"{path.name} is in a format that is not read. Save it as Parquet or CSV.")


OPENERS: dict[str, Callable[[Path, ReadSettings, ExitStack], Source]] = {
    **dict.fromkeys([".parquet", ".pq"], open_parquet),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], open_feather),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], open_json),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], open_workbook),
    **dict.fromkeys([".sas7bdat", ".xpt"], open_sas),
    **dict.fromkeys([".sav", ".rds", ".rdata", ".orc", ".avro", ".pkl", ".h5", ".sqlite", ".tar", ".7z"], refuse),
    ".dta": open_stata,
    ".arff": open_arff,
}


def opener_of(path: Path) -> Callable[[Path, ReadSettings, ExitStack], Source]:
    """By the name's ending. Any other file is delimited text."""
    name = Path(path.name.lower())
    return OPENERS.get(Path(name.stem).suffix if name.suffix in COMPRESSED else name.suffix, open_text)
