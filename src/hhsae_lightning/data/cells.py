"""Cells -> numbers, dates or levels. Files and DataFrames both come through here."""

import re
import unicodedata
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from hhsae_lightning.data.settings import DECIMALS, ReadSettings
from hhsae_lightning.errors import UserError

GAPS = ["", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", "#div/0!", "#value!", "#ref!", "#num!", "#name?"]
MAX_LEVELS = 50_000
NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$"
WITH_COMMA = r"(?i)^[+-]?(\d[\d.]*)?(,\d+)+(\.\d+)?(e[+-]?\d+)?$"
DATE = r"(?i)^(\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ,]+\d{2,4}|[a-z]{3,9}\.? \d{1,2},? \d{4})([ t].*\d.*)?$"
DAY = pd.Timedelta(days=1)
EPOCH = pd.Timestamp(0)


def is_number(column: pd.Series) -> bool:
    return types.is_numeric_dtype(column.dtype) and not types.is_bool_dtype(column.dtype)


def spell(value: object) -> str:
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def as_text(column: pd.Series) -> pa.Array:
    """Trimmed text, null at every gap."""
    if isinstance(column.dtype, pd.ArrowDtype | pd.StringDtype) and types.is_string_dtype(column.dtype):
        text = pa.array(column)
        text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    else:
        try:
            codes, values = pd.factorize(column)
        except TypeError as error:
            raise UserError(f"Column {column.name!r} holds lists or other objects. Drop or flatten it.") from error
        text = pa.array([spell(value) for value in values], pa.string()).take(pa.array(codes, mask=codes < 0))
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(GAPS, text.type)), None, text)


def id_text(column: pd.Series) -> pd.Series:
    """Ids and groups as text, so that leading zeros and long numbers survive."""
    return pd.Series(pd.arrays.ArrowExtensionArray(as_text(column)), index=column.index, name=column.name)


def gaps_in(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biufmM":
        return column.isna().to_numpy()
    if column.dtype == object:  # it may hold lists, in a column that will be dropped
        column = column.map(str, na_action="ignore")
    return as_text(column).is_null().to_numpy(zero_copy_only=False)


def blank_rows(frame: pd.DataFrame) -> np.ndarray:
    blank = np.ones(len(frame), bool)
    for place in range(frame.shape[1]):
        column = frame.iloc[:, place]
        blank[blank] = gaps_in(column if blank.all() else column[blank])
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


def as_levels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes (rows,), -1 at a gap, and the spelling of each."""
    encoded = as_text(column).dictionary_encode()
    return encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()


def with_points(text: pa.Array, settings: ReadSettings) -> pa.Array:
    """Respell numbers with a decimal point and no grouping, as far as `data.decimal` settles it."""
    if settings.decimal is None:
        return text
    mark = DECIMALS[settings.decimal]
    group = "[, '\u00a0\u202f]" if mark == "." else "[. '\u00a0\u202f]"
    grouped = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$")
    return pc.replace_substring(pc.if_else(grouped, pc.replace_substring_regex(text, group, ""), text), mark, ".")


def parse_numbers(text: pa.Array, name: object, settings: ReadSettings) -> tuple[np.ndarray, pa.Array]:
    """Numbers (rows,), NaN at gaps and at what is no number; and the cells that are no number."""
    text = with_points(text, settings)
    try:
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False), text[:0]
    except pa.ArrowInvalid:
        # Typeset digits and minus signs, and an accountant's (5) and 5-.
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
        text = pc.replace_substring_regex(text, r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2")
    valid = pc.match_substring_regex(text, NUMBER)
    strays = text.filter(pc.invert(valid))
    commas = strays.filter(pc.match_substring_regex(strays, WITH_COMMA))
    if settings.decimal is None and 2 * len(commas) > len(strays):
        raise UserError(
            f"Column {name!r} holds numbers such as {commas[0].as_py()!r}. Set data.decimal=comma if the comma "
            "marks decimals, or data.decimal=point if it groups thousands. If they are codes, use data.categorical."
        )
    return pc.if_else(valid, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False), strays


def plain_numbers(column: pd.Series) -> np.ndarray | None:
    """A short cut for a file's column that holds only numbers and blanks; None for any other."""
    if isinstance(column.dtype, pd.ArrowDtype) and types.is_string_dtype(column.dtype):
        with suppress(pa.ArrowInvalid):
            return pa.array(column).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def as_numbers(column: pd.Series, settings: ReadSettings) -> np.ndarray:
    """A column that must be numeric -> (rows,) float64, NaN at gaps and infinities."""
    if types.is_numeric_dtype(column.dtype):
        numbers = column.to_numpy(np.float64, na_value=np.nan)
    elif settings.decimal != "comma" and (plain := plain_numbers(column)) is not None:
        numbers = plain
    else:
        numbers, strays = parse_numbers(as_text(column), column.name, settings)
        if len(strays) and level_key(column.name) not in map(level_key, settings.numeric):
            raise UserError(
                f"Column {column.name!r} should hold numbers, but has {strays[0].as_py()!r}. Correct it, "
                f"or set data.numeric=[{column.name}] to read such text as gaps."
            )
    return np.where(np.isfinite(numbers), numbers, np.nan)


def parse_dates(values: pd.Series, name: object, settings: ReadSettings) -> pd.Series | None:
    """Distinct spellings -> dates in UTC, or None if no one format reads them all."""

    def read(form: str) -> pd.Series:
        return pd.to_datetime(values, format=form, errors="coerce", utc=True).dt.tz_localize(None)

    given = settings.date_format
    orders = {"dayfirst": [True], "monthfirst": [False]}.get(given or "", [False, True])
    for form in ["ISO8601", *([given] if given and len(orders) == 2 else [])]:
        if (dates := read(form)).notna().all():
            return dates
    forms = set()
    with warnings.catch_warnings(action="ignore"):
        for value in values[:: len(values) // 8 + 1]:
            forms |= {guess_datetime_format(value, dayfirst=order) for order in orders}
    # No one writes the year, then the day, then the month.
    usable = sorted(form for form in forms if form and not re.match("%Y.%d", form))
    readings = [dates for dates in map(read, usable) if dates.notna().all()]
    for other in readings[1:]:
        if (differs := other != readings[0]).any():
            raise UserError(
                f"Column {name!r} has dates such as {values[differs].iloc[0]!r}, which can be read two ways. "
                "Set data.date_format=dayfirst or data.date_format=monthfirst."
            )
    return readings[0] if readings else None


def as_dates(column: pd.Series, settings: ReadSettings) -> pd.Series:
    if types.is_datetime64_any_dtype(column.dtype):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None)
    codes, values = as_levels(column)
    dates = parse_dates(pd.Series(values, dtype=object), column.name, settings)
    if dates is None:
        raise UserError(
            f"Column {column.name!r} holds dates such as {values[0]!r}, but no one format reads them all. Set "
            "data.date_format to a strptime format, or list the column in data.categorical or data.drop."
        )
    return pd.Series(dates.array.take(codes, allow_fill=True), index=column.index, name=column.name)


def as_days(column: pd.Series, settings: ReadSettings) -> np.ndarray:
    return ((as_dates(column, settings) - EPOCH) / DAY).to_numpy(np.float64, na_value=np.nan)


def as_category(column: pd.Series) -> pd.Series:
    values_type = column.cat.categories.dtype if column.dtype == "category" else column.dtype
    if types.is_numeric_dtype(values_type):
        category = column.mask(column.isin([np.inf, -np.inf])).astype("category")
    else:
        codes, values = as_levels(column)
        category = pd.Series(pd.Categorical.from_codes(codes, pd.Index(values, dtype=object)), index=column.index)
    if len(category.cat.categories) > MAX_LEVELS:
        raise UserError(
            f"Column {column.name!r} has {len(category.cat.categories):,} levels, and the limit is {MAX_LEVELS:,}. "
            "Name it in data.id or data.drop; or in data.numeric, if it holds numbers."
        )
    return category.rename(column.name)


def infer(column: pd.Series, settings: ReadSettings) -> tuple[pd.Series, str | None]:
    """The column as floats, dates or a category, and a warning if that choice was a close one."""
    name = column.name
    if name in settings.categorical or column.dtype == "category" or types.is_bool_dtype(column.dtype):
        return as_category(column), None
    if types.is_datetime64_any_dtype(column.dtype):
        return as_dates(column, settings), None
    if is_number(column) or name in settings.numeric:
        return pd.Series(as_numbers(column, settings), index=column.index), None

    text = as_text(column)
    numbers, strays = parse_numbers(text, name, settings)
    if not len(strays):
        if pc.any(pc.match_substring_regex(text.filter(pc.starts_with(text, "0")), r"^0\d+$")).as_py():
            return as_category(column), None  # leading zeros mark codes
        return pd.Series(np.where(np.isfinite(numbers), numbers, np.nan), index=column.index), None
    distinct, filled = strays.unique(), len(text) - text.null_count
    if pc.mean(pc.match_substring_regex(strays[:1000], DATE)).as_py() > 0.9 and 2 * len(strays) > filled:
        return as_dates(column, settings), None
    # Numbers in another dress, such as "$5" or "12 kg".
    dressed = pc.mean(pc.match_substring_regex(distinct, r"^[-(<>$€£ ]*\d[\d.,' \x{a0}]*[^\d]{0,8}$")).as_py()
    warning = None
    if 2 * len(strays) < filled or (dressed > 0.9 and len(distinct) > 20):
        warning = (
            f"Column {name!r} looks numeric but holds text such as {distinct[0].as_py()!r}, so it is read as "
            "categories. List it in data.numeric to read that text as gaps, or in data.categorical to agree."
        )
    return as_category(column), warning
