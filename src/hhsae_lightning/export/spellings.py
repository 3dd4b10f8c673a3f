"""SQL and ONNX cannot run our reader, so they get the words that stand for each level, and the ranges of numbers.

They match a word in any letter case, with any spacing, and with either apostrophe.
"""

import re
import sys
import unicodedata

import pandas as pd

from hhsae_lightning.data.columns import CategoryColumn, NumberColumn
from hhsae_lightning.reading.cells import GAPS, NO_VALUE, spell
from hhsae_lightning.reading.settings import ReadSettings

FINITE = (-sys.float_info.max, sys.float_info.max)  # to us, NaN and the infinities are gaps


def plainly(word: str) -> str:
    """With plain spaces and apostrophes. Only ASCII is lowered, since a database's locale may lower no more."""
    return " ".join(word.replace("\u2019", "'").split()).encode().lower().decode()


def variants(key: str) -> list[str]:
    """Of a key of the column's. A code may have passed through a column of numbers, so 7 is also 7.0."""
    found = [key, key.upper(), key.title(), unicodedata.normalize("NFD", key), f"'{key}"]
    if number := re.fullmatch(r"(-?\d+)\.?(\d*)", key):
        whole, fraction = number.groups()
        found += [f"{whole}.{fraction:0<{digits}}" for digits in (1, 2)]
    return found


def spellings(column: CategoryColumn) -> dict[str, float]:
    """The cell of each likely word, as the column itself reads it. "" stands for a gap."""
    likely = [*map(spell, column.levels), *column.other_spellings]
    likely += [*(word for key in column.places | column.code_places for word in variants(key)), *GAPS, *NO_VALUE]
    words: dict[str, str | None] = {"": None}
    for word in likely:
        words.setdefault(plainly(word), word)
    cells = column.read(pd.Series(list(words.values()), name=column.name, dtype=object), ReadSettings())
    return {word: cell for word, cell in zip(words, cells.tolist(), strict=True) if cell != len(column.levels)}


def far_ranges(column: NumberColumn) -> dict[float, tuple[float, float]]:
    """For each point mass such as -999.9, the numbers that are read as it, as its 32-bit neighbour is."""
    reach = 1e-7 if column.kind == "number" else 0.0
    reaches = {value: reach * abs(value) if value % 1 else 0.0 for value in column.far}
    return {value: (value - reach, value + reach) for value, reach in reaches.items()}
