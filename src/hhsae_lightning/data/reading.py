"""File -> batches of named, untyped cells. DuckDB finds the separator, the header and any title lines."""

import codecs
import glob
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import duckdb
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hhsae_lightning.data.cells import GAPS, as_text, blank_rows, fold
from hhsae_lightning.data.settings import SEPARATORS, ReadSettings
from hhsae_lightning.errors import UserError, listing, suggestion

MAX_COLUMNS = 2000
BATCH_CELLS = 3_000_000
TIDIED_BYTES = 200_000_000
TITLE_ROWS = 30  # how far down a header is looked for
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
LAYOUT_HINT = "If the file was misread, set data.sep, data.skip, data.header or data.encoding."


@dataclass(frozen=True)
class Source:
    batches: Iterator[pd.DataFrame]
    names: list[str] | None = None  # where the format stores them apart from the rows
    has_header: bool = True


def literal_path(path: Path) -> str:
    """A path that DuckDB will not read as a pattern or an address."""
    return glob.escape(str(path.resolve()))


def find_column(names: Iterable[str], wanted: str, setting: str) -> str:
    """The column called `wanted`, in that or another letter case."""
    known = list(names)
    matches = [wanted] if wanted in known else [name for name in known if fold(name) == fold(wanted)]
    if len(matches) != 1:
        raise UserError(
            f"{setting} names the column {wanted!r}, which the table lacks.{suggestion(wanted, known)} "
            f"It has {len(known)}: {listing(known)}. {LAYOUT_HINT}"
        )
    return matches[0]


def unique_names(cells: Iterable[object]) -> list[str]:
    """Blank names become `column3`, and repeats `name_2`."""
    given = ["" if pd.isna(cell) else str(cell).strip() for cell in cells]
    names: dict[str, None] = {}
    for place, name in enumerate(given):
        base = candidate = name or f"column{place}"
        repeat = 1
        while candidate in names or (candidate != name and candidate in given):
            repeat += 1
            candidate = f"{base}_{repeat}"
        names[candidate] = None
    return list(names)


def batch_rows(width: int) -> int:
    if width > MAX_COLUMNS:
        raise UserError(f"The table has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Select fewer first.")
    return BATCH_CELLS // max(width, 30)


def open_text(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    # DuckDB wants UTF-8, one kind of line end, and no line of spaces. A huge file is spared the copy.
    if codecs.lookup(settings.encoding).name != "utf-8" or path.stat().st_size < TIDIED_BYTES:
        tidy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table.csv"
        with (
            fsspec.open(str(path), "rt", "infer", settings.encoding, expand=False) as source,
            tidy.open("w", encoding="utf-8", newline="") as copy,
        ):
            copy.writelines("\n" if line.isspace() else line for line in source)
        path = tidy
    database = stack.enter_context(duckdb.connect(config={"memory_limit": "1GB", "temp_directory": ""}))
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
    return Source((batch.to_pandas(types_mapper=pd.ArrowDtype) for batch in reader), has_header=has_header)


def open_parquet(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    file = stack.enter_context(pq.ParquetFile(path))
    names = file.schema_arrow.names
    kept = [i for i, name in enumerate(names) if not re.fullmatch(r"__index_level_\d+__", name)]
    batches = (
        batch.select(kept).rename_columns([str(i) for i in kept]).replace_schema_metadata()
        for batch in file.iter_batches(batch_rows(len(kept)))
    )
    whole = {pa.int64(): pd.Int64Dtype()}  # long ids stay exact beside a gap
    return Source((batch.to_pandas(types_mapper=whole.get) for batch in batches), [names[i] for i in kept])


def open_workbook(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    from python_calamine import CalamineError

    try:
        book = stack.enter_context(pd.ExcelFile(path, engine="calamine"))
    except CalamineError as error:
        raise UserError(f"{path} is not a readable workbook: {error}") from error
    if settings.sheet is not None and settings.sheet not in book.sheet_names:
        raise UserError(f"data.sheet={settings.sheet} is not in {path}, which has {listing(book.sheet_names)}.")
    cells = pd.read_excel(book, settings.sheet or 0, header=None, skiprows=settings.skip, dtype=object, na_filter=False)
    batch_rows(cells.shape[1])
    return Source(iter([cells]))


def open_arff(path: Path, settings: ReadSettings, stack: ExitStack) -> Source:
    import arff

    with fsspec.open(str(path), "rt", "infer", settings.encoding, expand=False) as file:
        # The library knows no date attribute, and dates are read from text anyway.
        text = re.sub(r"(?im)^(@attribute\s+('[^']*'|\S+)\s+)date\b.*$", r"\1string", file.read().lstrip("\ufeff"))
    try:
        content = arff.loads(text)
    except arff.ArffException as error:
        raise UserError(f"{path} is not a readable ARFF file: {error}") from error
    names = [name for name, _ in content["attributes"]]
    batch_rows(len(names))
    return Source(iter([pd.DataFrame(content["data"], dtype=object)]), names)


def split_header(
    first: pd.DataFrame, source: Source, settings: ReadSettings, expected: Sequence[str]
) -> tuple[list[str], pd.DataFrame]:
    """Column names, and the rows below them. A mostly filled row that holds an `expected` name is the header."""
    if source.names is not None:
        return unique_names(source.names), first
    top = [[fold(cell) if pd.notna(cell) else "" for cell in row] for row in first[:TITLE_ROWS].to_numpy(object)]
    wanted = {fold(name) for name in expected}
    found = [i for i, row in enumerate(top) if wanted & set(row) and 2 * sum(map(bool, row)) > len(row)]
    if not (bool(found) or source.has_header if settings.header is None else settings.header):
        return unique_names([None] * first.shape[1]), first
    place = found[0] if found else 0
    return unique_names(first.iloc[place]), first[place + 1 :]


def read_batches(file: str | Path, settings: ReadSettings, expected: Sequence[str] = ()) -> Iterator[pd.DataFrame]:
    """The rows of a file in order, without its blank ones. Text and Parquet files are streamed."""
    path = Path(file).expanduser()
    if not path.is_file():
        raise UserError(f"There is no file at {path}. Check the path; a relative one starts from {Path.cwd()}.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    openers = {".parquet": open_parquet, ".pq": open_parquet, ".arff": open_arff}
    opener = open_workbook if suffix in WORKBOOKS else openers.get(suffix, open_text)
    try:
        with ExitStack() as stack:
            source = opener(path, settings, stack)
            filled = (batch[~blank_rows(batch)] for batch in source.batches)
            first = next((batch for batch in filled if len(batch)), None)
            if first is None:
                raise UserError(f"{path} has no rows. {LAYOUT_HINT}")
            names, first = split_header(first, source, settings, expected)
            for batch in chain([first], filled):
                yield batch.set_axis(names, axis=1).reset_index(drop=True)
    except (duckdb.Error, pa.ArrowException, UnicodeError, OSError, EOFError, zlib.error) as error:
        lines = re.split(r"Possible (?:fixes|Solution)|The search space", str(error))[0].strip().splitlines()
        cause = " ".join(line[:200] for line in lines[:4] if line.strip())
        if isinstance(error, UnicodeError) or re.search("unicode|encod", cause, re.IGNORECASE):
            raise UserError(
                f"{path} is not {settings.encoding} text. Set data.encoding, such as cp1252 or utf-16."
            ) from error
        raise UserError(f"Cannot read {path}. {cause}\n{LAYOUT_HINT}") from error


def id_text(column: pd.Series) -> pd.Series:
    """Ids and groups as text, so that leading zeros and long numbers survive."""
    return pd.Series(pd.arrays.ArrowExtensionArray(as_text(column)), index=column.index, name=column.name)
