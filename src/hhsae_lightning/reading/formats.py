"""One file -> batches of untyped cells, whose index is each row's line, or else its number from 1."""

import codecs
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pyreadstat

from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.reading.cells import GAPS, fold, matches, spell, to_arrow
from hhsae_lightning.reading.database import connect, literal_path
from hhsae_lightning.reading.frames import batch_rows, from_arrow
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.reading.settings import ESCAPES, QUOTES, SEPARATORS, ReadSettings

TIDIED_BYTES = 200_000_000
COMPRESSED = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz"}


@dataclass(frozen=True)
class Source:
    batches: Iterator[pd.DataFrame]
    named: bool = True  # the format stores the column names apart from the rows
    has_header: bool = True


class Layout(NamedTuple):
    """Of delimited text."""

    delimiter: str
    skip: int
    has_header: bool
    width: int
    quote: str
    escape: str


def unpacked(path: Path, mode: str = "rb", encoding: str | None = None) -> Any:
    """The file, to be opened in a `with`. It is decompressed if its name says so."""
    return fsspec.open(str(path), mode, COMPRESSED.get(path.suffix.lower()), encoding, expand=False)


def numbered(batches: Iterable[pd.DataFrame], first: int = 1) -> Iterator[pd.DataFrame]:
    for batch in batches:
        batch_rows(batch.shape[1])
        yield batch.set_axis(pd.RangeIndex(first, first + len(batch)))
        first += len(batch)


def tidy_text(path: Path, settings: ReadSettings, stack: ExitStack) -> tuple[Path, np.ndarray]:
    """The file as DuckDB wants it: UTF-8, one kind of line end, no line of spaces. And its empty lines, from 0."""
    unpacks = path.suffix in (".gz", ".zst") or path.suffix.lower() not in COMPRESSED
    native = codecs.lookup(settings.encoding).name == "utf-8" and unpacks
    if native and path.stat().st_size >= TIDIED_BYTES:  # a huge file is spared the copy
        with unpacked(path) as file:
            return path, np.array([number for number, line in enumerate(file) if line in (b"\n", b"\r\n")], int)
    lines = stack.enter_context(unpacked(path, "rt", settings.encoding))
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


def find_layout(database: duckdb.DuckDBPyConnection, path: Path, settings: ReadSettings) -> Layout:
    """DuckDB finds the separator, the header and any title lines.

    It looks only at the first rows, which may hold no quote. So the usual quoting is tried first, then Spark's, and
    then none. The first under which the lines have the same several columns is taken.
    """
    quote = '"' if settings.quote is None else QUOTES.get(settings.quote, settings.quote)
    escape = quote if settings.escape is None else ESCAPES.get(settings.escape, settings.escape)
    given = {"delim": SEPARATORS.get(settings.sep or "", settings.sep), "skip": settings.skip}
    gaps = sorted({spelling for gap in GAPS for spelling in (gap, gap.upper())} | {"NaN"})

    def sniff(quote: str, escape: str, **more: bool) -> Layout:
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        options |= {"quote": quote, "escape": escape, "comment": "", "nullstr": gaps, **more}
        named = ", ".join(f"{name}=${name}" for name in options)
        query = f"SELECT Delimiter, SkipRows, HasHeader, len(Columns) FROM sniff_csv($path, {named})"
        [(delimiter, skip, has_header, width)] = database.execute(
            query, options | {"path": literal_path(path)}
        ).fetchall()
        return Layout(delimiter, skip, has_header, width, quote, escape)

    tries = [(quote, escape), *[(quote, "\\")] * (settings.escape is None and quote != "")]
    for marks in tries + [("", "")] * (settings.quote is None):
        with suppress(duckdb.InvalidInputException):
            layout = sniff(*marks)
            # Programs that separate by commas always quote, so there a lone quote is damage.
            if layout.width > 1 and (marks in tries or layout.delimiter not in ",;"):
                return layout
    # One ragged line makes a file look like a single column. Looking past it lets the reader name that line.
    return sniff(quote, escape, ignore_errors=True)


def checked_for_stray_quotes(batches: Iterable[pd.DataFrame], path: Path, layout: Layout) -> Iterator[pd.DataFrame]:
    """A quote that opens a cell, and one that ends a later cell, swallow the rows between them."""

    def all_are_rows(lines: Iterable[str]) -> bool:
        return all(line.count(layout.delimiter) == layout.width - 1 for line in lines if not line.isspace())

    for batch in batches:
        for place, (_, column) in enumerate(batch.items()):
            if b"\n" not in to_arrow(column).buffers()[2].to_pybytes():
                continue
            before, after = layout.delimiter * place, layout.delimiter * (layout.width - 1 - place)
            for line, cell in column[matches(to_arrow(column), "\n")].items():
                if not all_are_rows(lines := [f"{part}\n" for part in f"{before}{cell}{after}".split("\n")]):
                    continue
                doubt = (
                    f"A quote on line {line} makes one cell of {len(lines):,} lines that look like rows. If the file "
                    "has no quoting, set data.quote=none. If they are one cell, set data.quote=double."
                )
                with unpacked(path, "rt", "utf-8") as text:
                    if all_are_rows(islice(text, layout.skip, None)):
                        raise UserError(doubt)
                if len(lines) > 2 and layout.width > 2:  # in a narrower table, prose often looks like rows
                    warnings.warn(DataWarning(doubt), stacklevel=2)
        yield batch


def open_text(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    path, empty = tidy_text(path, settings, stack)
    database = stack.enter_context(connect(gigabytes=1))
    layout = find_layout(database, path, settings)
    rows = batch_rows(layout.width)
    reader = database.read_csv(
        literal_path(path), sep=layout.delimiter, skiprows=layout.skip, quotechar=layout.quote,
        escapechar=layout.escape, comment="", columns={f"c{i}": "VARCHAR" for i in range(layout.width)}, header=False,
        auto_detect=False, hive_partitioning=False,
    ).to_arrow_reader(rows)  # fmt: skip
    # In a file of one column, an empty line is a row.
    batches = with_lines(reader, layout.skip, empty if layout.width > 1 else empty[:0])
    if settings.quote is None and layout.width > 1:
        batches = checked_for_stray_quotes(batches, path, layout)
    return Source(batches, named=False, has_header=layout.has_header)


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
    """Arrow's files and its streams go by the same endings."""
    import pyarrow.dataset

    with path.open("rb") as start:
        is_stream = start.read(4) == b"\xff\xff\xff\xff"
    if is_stream:
        stream = pa.ipc.open_stream(stack.enter_context(pa.OSFile(str(path))))
        schema, batches = stream.schema, stream
    else:
        file = pyarrow.dataset.dataset(path, format="feather")
        schema, batches = (
            file.schema,
            file.to_batches(batch_size=batch_rows(len(own_columns(file.schema))), batch_readahead=1),
        )
    return Source(numbered(from_arrow(batch.select(own_columns(schema))) for batch in batches))


def open_stata(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    """Value labels are read in place of codes where they name half of a column's values, or `settings` say so."""

    def chunks(**options: Any) -> Iterator[pd.DataFrame]:  # pandas knows more of Stata's dates than pyreadstat
        file = stack.enter_context(unpacked(path))
        return stack.enter_context(pd.read_stata(file, chunksize=50_000, convert_categoricals=False, **options))

    with unpacked(path) as file:
        about = pyreadstat.read_dta(file, metadataonly=True)[1]
    batch_rows(len(about.column_names))
    numeric, categorical = set(map(fold, settings.numeric)), set(map(fold, settings.categorical))
    labels = {name: words for name, words in about.variable_value_labels.items() if fold(name) not in numeric}
    values: dict[str, set] = {name: set() for name in labels if fold(name) not in categorical}
    for chunk in chunks(columns=list(values)) if values else ():
        for name, seen in values.items():
            seen.update(chunk[name].dropna().unique().tolist())
    for name, seen in values.items():
        if 2 * len(seen & labels[name].keys()) < len(seen):  # such as an age, with 99 for "refused"
            del labels[name]

    def labelled(codes: pd.Series) -> pd.Series:
        words = {code: labels[codes.name].get(code, spell(code)) for code in codes.dropna().unique().tolist()}
        return codes.map(words).astype("category")

    return Source(numbered(chunk.assign(**{name: labelled(chunk[name]) for name in labels}) for chunk in chunks()))


def open_sas(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    file = stack.enter_context(unpacked(path))
    reader = pd.read_sas(file, format="sas7bdat", chunksize=50_000, encoding=settings.encoding)
    return Source(numbered(stack.enter_context(reader)))


def open_xport(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    """Not through pandas, which loses the last rows of a narrow file and knows only version 5."""

    def read(**options: Any) -> pd.DataFrame:
        with unpacked(path) as file:
            options |= {"encoding": settings.encoding, "disable_datetime_conversion": True}
            return pyreadstat.read_xport(file, **options)[0]

    size = batch_rows(read(metadataonly=True).shape[1])
    return Source(numbered(takewhile(len, (read(row_offset=start, row_limit=size) for start in count(0, size)))))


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

    with unpacked(path, "rt", settings.encoding) as file:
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
    **dict.fromkeys([".feather", ".arrow", ".arrows", ".ipc"], open_feather),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], open_json),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], open_workbook),
    **dict.fromkeys([".sav", ".rds", ".rda", ".rdata", ".mat", ".orc", ".avro", ".h5", ".hdf5", ".tar", ".7z"], refuse),
    **dict.fromkeys([".npy", ".npz", ".pkl", ".pickle", ".pt", ".sqlite", ".db", ".duckdb", ".pdf", ".docx"], refuse),
    ".sas7bdat": open_sas,
    ".xpt": open_xport,
    ".dta": open_stata,
    ".arff": open_arff,
}


def opener_of(path: Path) -> Callable[[Path, ReadSettings, ExitStack], Source]:
    """By the name's ending. Any other file is delimited text."""
    name = Path(path.name.lower())
    return OPENERS.get(Path(name.stem).suffix if name.suffix in COMPRESSED else name.suffix, open_text)
