"""A label column, however it is spelled -> 1 for the rare event and 0 for the rest. A row of totals is neither."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import TRUTHS, as_levels, fold, level_key
from hhsae_lightning.reading.notices import quote

TOTAL = re.compile(r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|suma|gesamt)( ?[:(].*| general)?")


@dataclass(frozen=True)
class Label:
    name: str
    positive: str | int | float | bool  # as the user spells it


def label_key(value: object) -> str:
    key = level_key(str(value).replace(",", "."))
    return str(TRUTHS.get(key, key))


def read_label(column: pd.Series, positive: object) -> tuple[np.ndarray, Label]:
    """Labels (rows,): 1, 0, or -1 where there is none."""
    name = str(column.name)
    codes, values = as_levels(column)
    keys = [label_key(value) for value in values]
    wanted = label_key(1 if positive is None else positive)
    if positive is not None and not set(keys) <= {"0", "1"}:  # among named classes, "T" is not also "Y"
        keys, wanted = [level_key(value) for value in values], level_key(positive)
    hits = [key == wanted for key in keys]
    if len(set(keys)) < 2:
        found = f"only {values[0]!r}" if values else "no values"
        raise UserError(f"The label {name!r} has {found}: one class at most. Check data.label, or add rows of both.")
    if positive is None and (len(set(keys)) > 2 or not any(hits)):
        advice = "Say which is the rare event with data.positive=VALUE."
        for place, row in ((0, "first row holds units"), (-1, "last row holds totals")):
            if len(set(keys)) == 3 and (codes == codes[place]).sum() == 1 and codes[place] >= 0:
                advice = (
                    f"{quote([values[codes[place]]])} occurs once: if the {row}, delete that row. Otherwise: {advice}"
                )
        raise UserError(f"The label {name!r} has {len(values):,} values: {quote(values, 12)}. {advice}")
    if not any(hits):
        raise UserError(f"data.positive={positive} never occurs in {name!r}, which has {quote(values, 12)}.")
    spelling = values[hits.index(True)]
    return np.array([*hits, -1], np.int64)[codes], Label(name, 1 if level_key(spelling) == "1" else spelling)


def check_first_labels(start: pd.Series, positive: object) -> None:
    """Refuse a label by the `start` of a long table, if no later row could make it readable."""
    if positive is None and len({label_key(value) for value in as_levels(start)[1]}) > 1:
        read_label(start, None)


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
