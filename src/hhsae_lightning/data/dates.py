"""Dates, times of day and durations, however they are typed or stored."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from hhsae_lightning.data.cells import to_arrow
from hhsae_lightning.errors import UserError

MICROS = 86_400_000_000  # in a day
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
DAY_PART = (
    rf"\d{{1,4}}[-/. ]\d{{1,2}}[-/. ,]+\d{{1,4}}|\d{{1,4}}(st|nd|rd|th|\.)?[-/ ]?{MONTH}[-/ ,]*\d{{2,4}}"
    rf"|{MONTH}[-/ ]\d{{1,2}}(st|nd|rd|th)?[-/ ,]+\d{{2,4}}"
)
WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
DATE = rf"(?i)^{WEEKDAY}({DAY_PART})(,?[ t:].*\d.*)?$"
YEAR_MONTH = rf"(?i)^((1[89]|2\d)\d\d[-/]\d\d?|\d\d?/(1[89]|2\d)\d\d|{MONTH}[-/ ]?\d{{4}})$"
DATE_LIKE = (
    rf"(?i)\d[-/.]\d\d?[-/.]\d|{MONTH}[-/ ']*\d|\d[-/. ]+\pL{{3,9}}[-/. ]+\d{{4}}|^\d{{4}}-?[qw]\d|^q\d.\d{{4}}|年"
)
CLOCK = r"(?i)^\d\d?:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]\.?m\.?)?$"
HOURS = r"[+-]?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?"
AMOUNT = r"\d+(\.\d+)? ?"
LONG_UNIT = "days?|hours?|hrs?|h|minutes?|mins?|seconds?|secs?|ms"
ANY_UNIT = rf"{AMOUNT}({LONG_UNIT}|[dms]),? ?"
ISO_SPAN = r"P(\d+D|(\d+D)?T([\d.]+[HMS])+)"
# Alone, 5m or 20s could as well be metres or an age.
DURATION = rf"(?i)^((-?\d+ days?,? )?{HOURS}|-?{AMOUNT}({LONG_UNIT})|-?({ANY_UNIT}){{2,}}|{ISO_SPAN})$"
OFFSET = r"(?i):\d\d.*?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)$"
ORDERS = ("dayfirst", "monthfirst")
MOST_FORMATS = 12  # in one column


@dataclass(frozen=True)
class Dates:
    values: np.ndarray  # (words,) datetime64[us] in UTC; NaT where no format reads the word
    order: str | None  # what settled the order of day and month, if it mattered


def in_format(words: pd.Series, form: str) -> np.ndarray:
    def read(text: pd.Series) -> np.ndarray:
        dates = pd.to_datetime(text, format=form, errors="coerce", utc=True)
        return dates.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)

    dates = read(words)
    # Before pandas 3, only the years 1678 to 2261 are read. The calendar repeats every 400 years.
    years = words[np.isnat(dates)].str.extract(r"(\d{4})", expand=False).dropna().astype(int)
    for year in years[(years > 0) & ~years.between(1678, 2261)].unique()[:MOST_FORMATS]:
        own, cycles = words.index.isin(years.index[years == year]), (year - 1800) // 400
        near = words[own].str.replace(f"{year:04}", str(year - 400 * cycles), n=1)
        dates[own] = read(near) + np.timedelta64(146_097 * cycles, "D")
    return dates


def formats_of(word: str, order: str) -> list[str]:
    """The strptime formats that `word` may be in. Numbers for day and month stand in the given `order`."""
    fields = re.fullmatch(r"(\d+|[a-z]+)(\W*?)(\d+|[a-z]+)(?:(\W*?)(\d{4}|\d\d))?(?:(,? |[t:])(\d+:.*))?", word, re.I)
    forms = []
    if fields:
        first, mark, second, second_mark, year, gap, time = fields.groups()
        names = {True: "%b", False: "%B"}
        if first.isalpha():
            start = [names[len(first) == 3], "%d" if year else "%Y"]
        elif second.isalpha():
            start = ["%Y" if len(first) == 4 else "%d", names[len(second) == 3]]
        else:
            start = ["%m", "%Y"] if not year else ["%d", "%m"] if order == "dayfirst" else ["%m", "%d"]
        last = "" if not year else "%d" if len(first) == 4 and first.isdigit() else "%Y" if len(year) == 4 else "%y"
        date = mark.join(start) + (second_mark or "") + last
        clocks = [f"{hour}:%M{rest}" for hour in ("%H", "%I") for rest in ("", ":%S", ":%S.%f")]
        clocks = [clock + end for clock in clocks for end in (("", "%z", " %z") if "H" in clock else (" %p", "%p"))]
        forms = [f"{date}{gap}{clock}" for clock in clocks] if time else [date]
    with warnings.catch_warnings(action="ignore"):
        guess = guess_datetime_format(re.sub(r"\d{4}", "2000", word, count=1), dayfirst=order == "dayfirst") or ""
    # The guess falls back on the other order, and no one writes the year, then the day, then the month.
    wrong = r"%Y.%d|%m.%d.%Y" if order == "dayfirst" else r"%Y.%d|%d.%m.%Y"
    return forms + [guess] * bool(guess and "%Y" in guess and not re.match(wrong, guess))


def in_order(words: pd.Series, known: np.ndarray, order: str) -> np.ndarray:
    """Fill the gaps of `known`, with a format for each shape of word."""
    dates = known.copy()
    shapes = words.str.replace(r"\d\d?", "9", regex=True).str.replace(r"[A-Za-z]{4,}", "a", regex=True)
    shapes = shapes.str.replace(r"[A-Za-z]{3}", "b", regex=True)
    for shape in shapes[np.isnat(dates)].value_counts().index[:MOST_FORMATS]:
        own = (shapes == shape).to_numpy() & np.isnat(dates)
        some = words[own].iloc[:: own.sum() // 8 + 1]
        forms = dict.fromkeys(form for word in some for form in formats_of(word, order))
        if counts := {form: int((~np.isnat(in_format(some, form))).sum()) for form in forms}:
            dates[own] = in_format(words[own], max(counts, key=counts.__getitem__))
    return dates


def parse_dates(spellings: list[str], name: object, preferred: str | None) -> Dates:
    """Where the words show the order of day and month, that holds. `preferred` settles the rest, or is a format."""
    words = pd.Series(spellings, dtype=object)
    words = words.where(words.str.contains(r"\d"), "?")  # pandas would read "today"
    known = in_format(words, "ISO8601")
    if preferred is not None and preferred not in ORDERS and np.isnat(known).any():
        given = in_format(words, preferred)
        known = np.where(np.isnat(given), known, given)
        day, month = preferred.find("%d"), preferred.find("%m")
        order = ORDERS[month < day] if min(day, month) >= 0 and not preferred.lower().startswith("%y") else None
    else:
        order = preferred
    if not np.isnat(known).any():
        return Dates(known, preferred)
    words = words.str.replace(r"(?i)(?<=\d)(st|nd|rd|th)\b|(?<=[a-z]{3})\.|(?<=sep)t\b\.?", "", regex=True)
    words = words.str.replace(f"(?i)^{WEEKDAY}", "", regex=True)
    found = {one: in_order(words, known, one) for one in ORDERS}
    unread = {one: int(np.isnat(dates).sum()) for one, dates in found.items()}
    differs = found["dayfirst"].view(np.int64) != found["monthfirst"].view(np.int64)
    if len(set(unread.values())) > 1:
        order = min(unread, key=unread.__getitem__)
    elif order is None and differs.any():
        raise UserError(
            f"Column {name!r} has dates such as {words[differs].iloc[0]!r}, which can be read two ways. "
            "Set data.date_format=dayfirst or data.date_format=monthfirst."
        )
    dates = found[order or ORDERS[0]]
    if preferred is None and words.str.fullmatch(r"\d\d-\d\d-\d\d").all():
        other = in_format(words, "%y-%m-%d")
        if not np.isnat(other).any():
            raise UserError(
                f"Column {name!r} has dates such as {words[0]!r}, whose year may be first or last. "
                "Set data.date_format=dayfirst, data.date_format=monthfirst or data.date_format='%y-%m-%d'."
            )
    return Dates(dates, preferred if preferred and preferred not in ORDERS else order)


def has_offset(spellings: list[str]) -> np.ndarray:
    return pd.Series(spellings, dtype=object).str.contains(OFFSET).to_numpy(bool)


def wall_to_utc(dates: np.ndarray, zone: str) -> np.ndarray:
    """Read datetime64 values as wall-clock times in `zone`. An hour that comes twice is the first."""
    local = pd.DatetimeIndex(dates).tz_localize(zone, ambiguous=np.ones(len(dates), bool), nonexistent="shift_forward")
    return local.tz_convert(None).to_numpy("datetime64[us]")


def parse_spans(spellings: list[str]) -> np.ndarray:
    """Durations, or times of day as the time since midnight -> (words,) timedelta64[us]; NaT for what is neither."""
    words = pd.Series(spellings, dtype=object)
    valid = pd.Series([bool(re.match(f"{DURATION}|^{CLOCK[5:]}|^{ANY_UNIT}$", word)) for word in spellings], dtype=bool)
    half = words.str.extract(r"(?i)([ap])\.?m\.?$", expand=False).fillna("").astype(object).str.lower().to_numpy()
    words = words.str.replace(r"(?i) ?[ap]\.?m\.?$", "", regex=True).str.replace(
        r"(?<![\d:])(\d+:\d\d)$", r"\1:00", regex=True
    )
    words = words.str.replace(r"^(-\d+) days?, ", r"\1 days +", regex=True)  # Python's own spelling
    words = words.where(
        words.str.startswith("P"), words.str.lower().str.replace(r"(?<=hr|in|ec)s|(?<=\d)\s*d\b", units, regex=True)
    )
    spans = pd.to_timedelta(words.where(valid), errors="coerce").to_numpy("timedelta64[us]")
    noon = np.timedelta64(12, "h")
    return np.where(half == "", spans, spans % noon + noon * (half == "p").astype(int))


def units(found: re.Match) -> str:
    """Units as pandas spells them."""
    return "" if found[0] == "s" else " days"


def temporal(column: pd.Series) -> pa.Array | None:
    """A column that is stored as dates, times or durations, in Arrow and to the microsecond. None for any other."""
    stored = column.dtype.kind in "mM" or (
        isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_time(column.dtype.pyarrow_dtype)
    )
    if not stored:
        return None
    values = to_arrow(column)
    kind = values.type
    if pa.types.is_timestamp(kind):
        return values.cast(pa.timestamp("us", kind.tz), safe=False)
    if pa.types.is_date(kind):
        return values.cast(pa.timestamp("us"))
    return values.cast(pa.time64("us") if pa.types.is_time(kind) else pa.duration("us"), safe=False)


def in_days(values: np.ndarray) -> np.ndarray:
    """datetime64[us] or timedelta64[us] -> days, with NaN for NaT."""
    return np.where(np.isnat(values), np.nan, values.view(np.int64) / MICROS)
