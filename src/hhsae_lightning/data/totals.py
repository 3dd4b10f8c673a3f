"""A spreadsheet's row of totals, which is no case and no other row."""

import re
from itertools import pairwise

import numpy as np
import pandas as pd

from hhsae_lightning.data.cells import as_levels, fold
from hhsae_lightning.data.labels import label_key

TOTAL = re.compile(r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|suma|gesamt)( ?[:(].*| general)?")


def says_total(row: pd.Series) -> bool:
    """Whether a row's first filled cell is such a word as "Total"."""
    first = next(filter(None, map(fold, row.dropna())), "")
    return bool(TOTAL.fullmatch(first))


def is_totals_row(raw: pd.DataFrame, label: str) -> bool:
    """Whether the last row's label adds up the yes-or-no labels above it, or is its own and stands beside "Total"."""
    codes, values = as_levels(raw[label])
    if len(codes) < 3 or codes[-1] < 0:
        return False
    keys = np.array([*map(label_key, values), ""], object)[codes]
    above, last = keys[:-1], keys[-1]
    if last in ("0", "1") or (above == last).any():
        return False
    adds_up = set(above) <= {"0", "1", ""} and last == str((above == "1").sum())
    return adds_up or says_total(raw.iloc[-1])


def totals_rows(raw: pd.DataFrame, label: str, files: np.ndarray) -> list[int]:
    """The places of the totals rows. Each of the `files` (rows,) may end with one."""
    edges = [0, *(np.flatnonzero(files[1:] != files[:-1]) + 1), len(raw)]
    return [end - 1 for start, end in pairwise(edges) if is_totals_row(raw.iloc[start:end], label)]
