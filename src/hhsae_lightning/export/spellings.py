"""SQL and ONNX cannot run our reader, so they get a list of the words that stand for each level, and for a gap."""

import pandas as pd

from hhsae_lightning.data.columns import CategoryColumn, Column
from hhsae_lightning.reading.cells import GAPS, NO_VALUE, TRUTHS, code_key, level_key, spell
from hhsae_lightning.reading.settings import ReadSettings


def spellings(column: CategoryColumn) -> dict[str, float]:
    """The cell of each likely word, as the column itself reads it. No two differ only in letter case.

    A code may have passed through a column of numbers, so 007 is also 7 and 7.0.
    """
    codes = [code for level in column.levels if (code := code_key(level)).removeprefix("-").replace(".", "").isdigit()]
    likely = [*map(spell, column.levels), *map(level_key, column.levels), *codes, *(f"{code}.0" for code in codes)]
    words: dict[str, str] = {}
    for word in [*likely, *TRUTHS, *GAPS, *NO_VALUE]:
        words.setdefault(word.lower(), word)
    cells = column.read(pd.Series(list(words.values()), name=column.name), ReadSettings())
    return {word: cell for word, cell in zip(words.values(), cells.tolist(), strict=True) if cell != len(column.levels)}


def near_far(column: Column) -> dict[float, float]:
    """How far from a point mass such as -999.9 a number may lie, as it does in 32 bits, and still be read as that."""
    if isinstance(column, CategoryColumn) or column.kind != "number":
        return {}
    return {value: 1e-7 * abs(value) for value in column.far if value % 1}
