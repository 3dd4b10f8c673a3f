"""Cells as text, as gaps and as levels, and the frames that hold them. Files and DataFrames both come through here."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from hhsae_lightning.errors import UserError

GAPS = ["", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", "#div/0!", "#value!", "#ref!", "#num!", "#name?"]
BLANK = ("",)
# These are gaps among numbers and dates, and levels among words.
NO_VALUE = [".", "-", "--", "\u2013", "\u2014", "none", "nat", "missing", "0000-00-00", "0000-00-00 00:00:00"]
TRUTHS = {**dict.fromkeys(["1", "true", "yes", "t", "y"], 1), **dict.fromkeys(["0", "false", "no", "f", "n"], 0)}
# A word for a gap is a code among codes of its shape: North America among EU and APAC, or sodium among Ca and Cl.
CODE_SHAPES = {
    "NA": r"^[A-Z]{2,5}(\d|[-_& ]\w+)?$",
    "Na": r"^[A-Z][a-z]?$",
    "na": r"^[a-z]{2}$",
    "NAN": r"^[A-Z]{3}$",
}
MAX_LEVELS = 50_000
NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$"
MAX_COLUMNS = 2000
BATCH_CELLS = 3_000_000
EXACT = 2**53  # floats hold every whole number below this


def spell(value: object) -> str:
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def encodable(cell: object) -> object:
    """Text that was cut in the middle of an emoji has no UTF-8 form. The half becomes the replacement character."""
    return cell.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(cell, str) else cell


def to_arrow(column: pd.Series) -> pa.Array:
    try:
        values = pa.array(column)
    except UnicodeEncodeError:
        values = pa.array(map(encodable, column), pa.string(), from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def arrow_text(column: pd.Series) -> pa.Array | None:
    """A column that is stored as text, untouched; None for any other."""
    stored = isinstance(column.dtype, pd.ArrowDtype | pd.StringDtype) and types.is_string_dtype(column.dtype)
    return to_arrow(column) if stored else None


def without(text: pa.Array, gaps: Sequence[str]) -> pa.Array:
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(gaps, text.type)), None, text)


def distinct_text(column: pd.Series) -> tuple[np.ndarray, pa.Array]:
    """Codes (rows,), -1 at a null, and the text of each."""
    if (text := arrow_text(column)) is not None:
        encoded = text.dictionary_encode()
        return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary
    try:
        codes, values = pd.factorize(column)
    except (TypeError, pa.ArrowNotImplementedError) as error:
        raise UserError(f"Column {column.name!r} holds lists or other objects. Drop or flatten it.") from error
    if values.dtype.kind in "iu":  # such as a million ids, which Arrow spells far sooner
        return codes, pa.array(np.asarray(values)).cast(pa.string())
    return codes, to_arrow(pd.Series(map(spell, values), dtype=object)).cast(pa.string())


def exact_text(column: pd.Series) -> pa.Array:
    if (text := arrow_text(column)) is not None:
        return text
    codes, words = distinct_text(column)
    return words.take(pa.array(codes, mask=codes < 0))


def as_text(column: pd.Series, gaps: Sequence[str] = GAPS) -> pa.Array:
    """Trimmed text, null at every gap."""
    return without(pc.utf8_trim_whitespace(exact_text(column)), gaps)


def measured_text(column: pd.Series) -> pa.Array:
    """As `as_text`, for a column of numbers or dates."""
    return without(as_text(column), NO_VALUE)


def id_text(column: pd.Series, gaps: Sequence[str] | None = None) -> pd.Series:
    """Ids and groups as text, so that leading zeros and long numbers survive. With no `gaps`, no cell changes."""
    text = exact_text(column) if gaps is None else as_text(column, gaps)
    return pd.Series(pd.arrays.ArrowExtensionArray(text), index=column.index, name=column.name)


def gaps_in(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biufmM":
        return column.isna().to_numpy()
    if column.dtype == object:  # it may hold lists, in a column that will be dropped
        column = column.map(str, na_action="ignore")
    return as_text(column).is_null().to_numpy(zero_copy_only=False)


def holds_lists(column: pd.Series) -> bool:
    may = column.dtype == object or (isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "O")
    if not may or not (filled := column.notna()).any():
        return False
    return isinstance(column.iloc[filled.to_numpy().argmax()], list | tuple | np.ndarray)


def blank_rows(frame: pd.DataFrame) -> np.ndarray:
    blank = np.ones(len(frame), bool)
    for place in range(frame.shape[1]):
        column = frame.iloc[:, place]
        column = column if blank.all() else column[blank]
        blank[blank] = column.isna() if holds_lists(column) else gaps_in(column)
        if not blank.any():
            break
    return blank


def fold(text: object) -> str:
    """One spelling for text that differs only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().replace("\u2019", "'").split())


def level_key(value: object) -> str:
    """What makes two spellings one level: `fold`, `1.0` for `1`, and a spreadsheet's leading quote."""
    return re.sub(r"^(-?\d+)\.0+$|^'(?=[=+@-])", r"\1", fold(spell(value)))


def code_key(value: object) -> str:
    """What is left of a code that has been through a spreadsheet, which makes 7 of 007 and 1.1 of 1.10."""
    key = level_key(value)
    digits = re.fullmatch(r"0*(\d+)(\.\d*?)?0*", key) if "." in key else re.fullmatch(r"0*(\d+)()", key)
    return digits[1] + (digits[2] or "").rstrip(".") if digits else key


def truth_of(value: object) -> int | None:
    """1 for a word that says yes, 0 for one that says no."""
    return TRUTHS.get(level_key(value))


def as_levels(column: pd.Series, gaps: Sequence[str] = GAPS) -> tuple[np.ndarray, list[str]]:
    """Codes (rows,), -1 at a gap, and the spelling of each."""
    codes, words = distinct_text(column)
    encoded = without(pc.utf8_trim_whitespace(words), gaps).dictionary_encode()
    return np.append(encoded.indices.fill_null(-1).to_numpy(), -1)[codes], encoded.dictionary.to_pylist()


def gap_words(column: pd.Series) -> list[str]:
    """The words that stand for a gap in a text file's column of levels."""
    levels = as_levels(column, BLANK)[1]
    others = without(pa.array(levels, pa.string()), GAPS).drop_null()
    codes = [
        word for word in CODE_SHAPES if word in levels and 2 * matches(others, CODE_SHAPES[word]).sum() >= len(others)
    ]
    if not codes or all(truth_of(level) is not None for level in others.to_pylist()):  # as in YES, NO and NA
        return GAPS
    return [word for word in GAPS if word not in map(str.lower, codes)]


def as_category(column: pd.Series, cause: str = "", gaps: Sequence[str] = BLANK) -> pd.Series:
    """Each level as it is spelled. `cause` says why the column is read as levels, should it have too many."""
    values_type = column.cat.categories.dtype if column.dtype == "category" else column.dtype
    if values_type.kind in "biuf":
        finite = column.mask(column.isin([np.inf, -np.inf])) if values_type.kind == "f" else column
        category = finite.astype("category")
    else:
        codes, values = as_levels(column, gaps)
        category = pd.Series(pd.Categorical.from_codes(codes, pd.Index(values, dtype=object)), index=column.index)
    if len(category.cat.categories) > MAX_LEVELS:
        raise UserError(
            f"Column {column.name!r} has {len(category.cat.categories):,} levels, and the limit is {MAX_LEVELS:,}. "
            + (cause or "Name it in data.id or data.drop.")
        )
    return category.rename(column.name)


def unique_names(cells: Iterable[object]) -> list[str]:
    """Blank names become `column3`, and repeats `name_2`."""
    given = ["" if pd.isna(cell) is True else str(cell).strip() for cell in cells]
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


def pandas_type(kind: pa.DataType) -> Any:
    """Long whole numbers stay exact beside a gap, and no cell becomes a Python object. None is Arrow's own choice."""
    if pa.types.is_decimal(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return pd.ArrowDtype(kind)
    return {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get(kind)


def from_arrow(rows: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    plain = rows.rename_columns(unique_names(rows.schema.names)).replace_schema_metadata()
    return plain.to_pandas(types_mapper=pandas_type, split_blocks=True)


def as_pandas(frame: Any) -> pd.DataFrame | None:
    """A pandas, Arrow or Polars frame, or any other that narwhals knows. None for what is no frame."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return from_arrow(frame)
    wrapped = nw.from_native(frame, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    return from_arrow(wrapped.to_arrow()) if isinstance(wrapped, nw.DataFrame) else None


def named_frame(frame: Any) -> pd.DataFrame:
    """The frame in pandas, with names that are text and unique, and rows numbered from 0."""
    rows = as_pandas(frame)
    if rows is None:
        raise UserError(f"Expected a pandas, Polars or Arrow table, but got a {type(frame).__name__}.")
    return rows.set_axis(unique_names(rows.columns), axis=1).reset_index(drop=True)
