"""A label column, however it is spelled -> 1 for the rare event and 0 for the rest. A row of totals is neither."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
import pandas as pd

from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import TRUTHS, as_levels, code_key, fold, level_key
from hhsae_lightning.reading.notices import quote

TOTAL = re.compile(r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|suma|gesamt)( ?[:(].*| general)?")
PARTNERS = {"t": "f", "f": "t", "y": "n", "n": "y"}
MOST_OTHERS = 100  # a label with more values is an open list, such as diagnoses, where a new value is no surprise


class NoLabelError(UserError):
    """No row has an outcome that the model knows. A check can do without."""


@dataclass(frozen=True)
class Label:
    name: str
    positive: str | int | float | bool  # as the user spells it
    others: list[str] | None = None  # the values that meant "no case" in training; None if any value may

    @classmethod
    def of(cls, name: str, positive: str | int | float | bool, others: list[str]) -> "Label":
        return cls(name, positive, sorted(others) if len(others) <= MOST_OTHERS else None)


def label_key(value: object) -> str:
    key = level_key(str(value).replace(",", "."))
    return str(TRUTHS.get(key, key))


def class_keys(values: Sequence[object]) -> list[str]:
    """A key for each of a label's values. Words that all say yes share one, and so do those that say no.

    A letter without its partner may stand for something else, as F and N do for fraud and normal. It says yes or no
    only if it is the one letter in a label that is plainly yes or no.
    """
    written, said = [level_key(value) for value in values], [label_key(value) for value in values]
    letters = PARTNERS.keys() & set(written)
    is_plain = len(letters) == 1 and set(said) == {"0", "1"}
    own = set() if is_plain else {letter for letter in letters if PARTNERS[letter] not in letters}
    return [
        truth if truth in ("0", "1") and word not in own else word for word, truth in zip(written, said, strict=True)
    ]


def rare_values(values: Sequence[str], positive: object, beside: Sequence[str] = ()) -> np.ndarray:
    """Which `values` mean `positive` -> (values,). `beside` are more values that the label is known to take."""
    if positive is None:
        return np.array([label_key(value) == "1" for value in values], bool)
    wanted, *keys = class_keys([positive, *values, *beside])
    if wanted not in keys and not beside:  # 250.10 and 007, in a column that is stored as numbers
        wanted, *keys = map(code_key, [positive, *values])
    return np.array([key == wanted for key in keys[: len(values)]], bool)


def read_label(column: pd.Series, positive: object) -> tuple[np.ndarray, Label]:
    """Labels (rows,): 1, 0, or -1 where there is none."""
    name = str(column.name)
    codes, values = as_levels(column)
    hits = rare_values(values, positive)
    if len(set(class_keys(values))) < 2 or hits.all():
        found = f"only {quote(values)}" if values else "no values"
        raise UserError(f"The label {name!r} has {found}: one class at most. Check data.label, or add rows of both.")
    classes = len(set(map(label_key, values)))
    if positive is None and (classes > 2 or not hits.any()):
        advice = "Say which is the rare event with data.positive=VALUE."
        for place, row in ((0, "first row holds units"), (-1, "last row holds totals")):
            if classes == 3 and (codes == codes[place]).sum() == 1 and codes[place] >= 0:
                advice = (
                    f"{quote([values[codes[place]]])} occurs once: if the {row}, delete that row. Otherwise: {advice}"
                )
        raise UserError(f"The label {name!r} has {len(values):,} values: {quote(values, 12)}. {advice}")
    if not hits.any():
        raise UserError(f"data.positive={positive} never occurs in {name!r}, which has {quote(values, 12)}.")
    spelling = values[hits.argmax()]
    label = Label.of(name, 1 if level_key(spelling) == "1" else spelling, list(compress(values, ~hits)))
    return np.append(hits.astype(np.int64), -1)[codes], label


def read_outcomes(column: pd.Series, trained: Label, positive: object) -> np.ndarray:
    """The labels (rows,) of new rows, which may all be of one class: 1, 0, or -1 where there is none.

    A value that training never saw is no label, unless another `positive` says that the rows have words of their own.
    """
    codes, values = as_levels(column)
    if not values:
        raise NoLabelError(f"The label {column.name!r} is blank in every row. Fill in the outcomes that are known.")
    is_trained = positive is None or level_key(positive) == level_key(trained.positive)
    positive, others = (trained.positive, trained.others) if is_trained else (positive, None)
    if others is None:
        hits = rare_values(values, positive)
        if not hits.any():  # Y or 1 alone does not show that the label says yes or no
            hits = rare_values(values, positive, [{"y": "n", "t": "f"}.get(level_key(positive), "0")])
        # One value throughout means "no case", unless it is a word such as "pending" in a label of yes and no.
        says_no = label_key(positive) != "1" or label_key(values[0]) == "0"
        y, is_read = hits.astype(np.int64), hits.any() or (len(set(class_keys(values))) == 1 and says_no)
    else:
        is_other = np.any([rare_values(values, other, [str(positive), *others]) for other in others], axis=0)
        y = np.select([rare_values(values, positive, others), is_other], [1, 0], -1)
        is_read = (y >= 0).any()
    if not is_read:
        raise NoLabelError(
            f"The rare value {positive!r} never occurs in {column.name!r}, which has {quote(values, 12)}. "
            "Say which value is the rare event here with data.positive=VALUE."
        )
    return np.append(y, -1)[codes]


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
    codes, values = as_levels(raw[label])
    is_odd = np.array([*(label_key(value) not in ("0", "1") for value in values), False])[codes]  # spares most files
    parts = [(start, end) for start, end in pairwise(edges) if end and is_odd[end - 1]]
    return [end - 1 for start, end in parts if is_totals_row(raw.iloc[start:end], label)]
