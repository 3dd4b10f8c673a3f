"""Which of two spellings new cells are in: a decimal point or comma, and the day or the month first.

A cell such as 1.234 or 01/02/2024 reads differently in each. It is read in the spelling that a setting or the model
expects, unless its column is wholly in the other one. An odd cell must not change how its neighbours are read, so a
column that mixes the two is refused.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import arrow_text, matches, measured_text, to_arrow
from hhsae_lightning.reading.dates import WEEKDAY
from hhsae_lightning.reading.notices import quote
from hhsae_lightning.reading.numerals import HEAD_ROWS, number_text, readings, undress

EITHER = "either"
OPPOSITE = {"point": "comma", "comma": "point", "dayfirst": "monthfirst", "monthfirst": "dayfirst"}
DAY_AND_MONTH = rf"(?i)^{WEEKDAY.replace('(', '(?:')}(?P<first>\d\d?)[-/. ](?P<second>\d\d?)[-/. ,]+\d\d"
FEWEST_SHOWN = 0.05  # for each ambiguous cell. Among dates 0.6 show their spelling, and among 3 decimals 0.1.


@dataclass
class Tally:
    """A column's cells so far, counted under the spelling that they show, or under EITHER if they are ambiguous."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    used: str | None = None  # the spelling in which the ambiguous cells of earlier batches were read

    def add(self, spelling: str, count: int, examples: list[str]) -> None:
        self.counts[spelling] += count
        self.examples[spelling] = list(dict.fromkeys([*self.examples.get(spelling, []), *examples]))[:3]

    def include(self, other: "Tally") -> None:
        for spelling, examples in other.examples.items():
            self.add(spelling, other.counts[spelling], examples)

    def count(self, distinct: pa.StructArray, chosen: dict[str, np.ndarray]) -> None:
        """`distinct` is the result of `value_counts`, and each mask in `chosen` picks among its values."""
        words, counts = distinct.flatten()
        for spelling, mask in chosen.items():
            if len(places := np.flatnonzero(mask)):
                self.add(spelling, int(counts.to_numpy()[places].sum()), [words[at].as_py() for at in places[:3]])

    def glance(self, column: pd.Series) -> None:
        """As `count_numbers` on the first cells, which is enough where nothing speaks against decimal points."""
        distinct = to_arrow(column.iloc[:HEAD_ROWS]).value_counts()
        words = distinct.field("values")
        either = matches(words, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")
        self.count(distinct, {"point": matches(words, r"\.\d+$") & ~either, EITHER: either})

    def count_numbers(self, column: pd.Series, unit: str | None) -> None:
        distinct = number_text(column, unit).cast(pa.string()).drop_null().value_counts()
        digits = undress(distinct.field("values"))[0]
        point, comma, telling = readings(digits)
        either = point & comma & matches(digits, "[.,]")
        self.count(distinct, {"point": point & telling, "comma": comma & telling, EITHER: either})

    def count_dates(self, column: pd.Series, year_is_last: bool = True) -> None:
        """Unless `year_is_last`, a date such as 22-08-25 shows nothing."""
        text = measured_text(column).cast(pa.string())
        text = text.filter(matches(text, DAY_AND_MONTH))
        distinct = (text if year_is_last else text.filter(~matches(text, r"^\d\d-\d\d-\d\d$"))).value_counts()
        fields = pc.extract_regex(distinct.field("values"), DAY_AND_MONTH).flatten()
        first, second = (numbers.cast(pa.int64()).to_numpy() for numbers in fields)
        by_day, by_month = (first <= 31) & (second <= 12), (first <= 12) & (second <= 31)
        either = by_day & by_month & (first != second)
        self.count(distinct, {"dayfirst": by_day & ~by_month, "monthfirst": by_month & ~by_day, EITHER: either})

    def shown(self) -> str | None:
        """The spelling that most cells show."""
        return next((spelling for spelling, _ in self.counts.most_common() if spelling != EITHER), None)


def may_have_commas(column: pd.Series) -> bool:
    """A quick look at the column's bytes."""
    text = arrow_text(column)
    return text is None or b"," in (text.buffers()[-1] or pa.py_buffer(b"")).to_pybytes()


def settle(
    name: str, own: Tally, expected: str, lenient: bool, alike: Tally | None = None, single_row: bool = False
) -> str:
    """The spelling in which to read the ambiguous cells of the column `name`.

    `alike` counts all the columns that are expected in the same spelling, this one among them. They speak for it as
    long as none shows that spelling. In a `lenient` column, odd cells are let be.
    """
    other = OPPOSITE[expected]
    if not own.counts[EITHER]:
        return other if own.counts[other] > own.counts[expected] else expected

    found = own if alike is None or alike.counts[expected] else alike
    enough = len(found.examples.get(other, [])) > 1 and found.counts[other] >= FEWEST_SHOWN * own.counts[EITHER]
    is_other = found.counts[other] and not found.counts[expected] and (enough or single_row)
    chosen = other if is_other else expected
    setting = "data.decimal" if expected in ("point", "comma") else "data.date_format"
    doubt = f"Column {name!r} has cells such as {own.examples[EITHER][0]!r}, which can be read two ways"
    if found.counts[other] and found.counts[expected] and not lenient:
        odd, usual = sorted((other, expected), key=found.counts.__getitem__)
        raise UserError(
            f"{doubt}. {quote(found.examples[usual], 1)} is spelled as {setting}={usual}, but "
            f"{quote(found.examples[odd])} as {setting}={odd}. Correct the odd cells, or score each spelling by itself."
        )
    if (found.counts[other] and not is_other and not lenient) or own.used not in (None, chosen):
        raise UserError(
            f"{doubt}. They are expected as {setting}={expected}, but the same table has "
            f"{quote(found.examples[other])}. Correct that, or set {setting}={other} if all cells are spelled so."
        )
    own.used = chosen
    return chosen
