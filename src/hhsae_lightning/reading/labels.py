"""A label column, however it is spelled -> 1 for the rare event and 0 for the rest. A row of totals is neither."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pandas as pd

from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import BLANK, GAPS, NO_VALUE, TRUTHS, as_levels, code_key, fold, level_key
from hhsae_lightning.reading.notices import quote

TOTAL = re.compile(r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|suma|gesamt)( ?[:(].*| general)?")
NOT_KNOWN = re.compile(
    r"(pending|awaiting|unknown|not yet|to be)( .*)?|.* pending|tb[acd]|unk|missing|inconclusive|indeterminate|n\.a\.?"
    r"|\?+|no (label|outcome|result)|(i )?(do not|don'?t) know|(in|under|needs) (review|investigation|progress)"
    r"|(un|not )(known|sure|clear|certain|decided|determined|resolved|confirmed|verified|reviewed|checked|labell?ed"
    r"|classified|specified|recorded|available)"
)
PARTNERS = {"t": "f", "f": "t", "y": "n", "n": "y"}
MOST_OTHERS = 100  # a label with more values is an open list, such as diagnoses, where a new value is no surprise


class NoLabelError(UserError):
    """No row has an outcome that the model knows. A check can do without."""


@dataclass(frozen=True)
class Label:
    name: str
    positive: str | int | float | bool  # as the user spells it
    others: list[str] | None = None  # the values that meant "no case" in training; None if any value may
    rule: dict[str, Any] | None = None  # the fields of a `CaseRule`, which turns the column into 1 and 0

    @classmethod
    def of(cls, name: str, positive: str | int | float | bool, others: list[str]) -> "Label":
        return cls(name, positive, sorted(others) if 0 < len(others) <= MOST_OTHERS else None)


NO_LABEL = Label("(no label)", 1, ["0"])  # of rows whose outcomes are not known, which are all read as no case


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


def not_known(values: Sequence[str], positive: object) -> np.ndarray:
    """Which of a label's `values` say that the outcome is not known -> (values,). `positive` never does.

    Nor does "unresolved" beside "resolved". A dash or "none" does only in a label of yes and no.
    """
    words = [re.sub(r"\b[_-]\b|_", " ", fold(value)) for value in values]
    gaps = NO_VALUE if {"0", "1"} <= set(map(label_key, values)) else ()
    opposites = {prefix + word for word in words for prefix in ("un", "not ")}
    found = [word in gaps or bool(NOT_KNOWN.fullmatch(word) and word not in opposites) for word in words]
    return np.array(found, bool) & ~rare_values(values, positive)


def label_levels(column: pd.Series, positive: object) -> tuple[np.ndarray, list[str]]:
    """As `as_levels`, with -1 also where the outcome is not known."""
    codes, values = as_levels(column, [word for word in GAPS if word != fold(positive)])
    known = ~not_known(values, positive)
    return np.append(np.where(known, np.cumsum(known) - 1, -1), -1)[codes], list(compress(values, known))


def read_label(column: pd.Series, positive: object) -> tuple[np.ndarray, Label]:
    """Labels (rows,): 1, 0, or -1 where there is none. A column may mark only the cases, and leave the rest blank."""
    name = str(column.name)
    codes, values = label_levels(column, positive)
    hits = rare_values(values, positive)
    is_one_class, is_mostly_blank = len(set(class_keys(values))) < 2, 2 * (codes < 0).sum() > len(codes)
    if is_one_class and is_mostly_blank and positive is None:
        hits = np.array([label_key(value) != "0" for value in values], bool)
    if (is_one_class or hits.all()) and not (is_mostly_blank and hits.any()):
        found = f"only {quote(values)}" if values else "no values"
        advice = "Check data.label, or add rows of both."
        if words := as_levels(column[codes < 0])[1]:
            advice = f"{quote(words)} says that the outcome is not known. If those rows are no cases, label them so."
        raise UserError(f"The label {name!r} has {found}: one class at most. {advice}")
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


def outcomes_of(column: pd.Series, label: Label) -> np.ndarray:
    """(rows,): 1 for the label's rare value, 0 for one of its `others`, and -1 for any other cell."""
    if label.others is None:
        codes, values = label_levels(column, label.positive)
        hits, is_other = rare_values(values, label.positive), np.ones(len(values), bool)
        if not hits.any():  # Y or 1 alone does not show that the label says yes or no
            hits = rare_values(values, label.positive, [{"y": "n", "t": "f"}.get(level_key(label.positive), "0")])
    else:
        (codes, values), known = as_levels(column, BLANK), [str(label.positive), *label.others]
        hits = rare_values(values, label.positive, label.others)
        is_other = np.any([rare_values(values, other, known) for other in label.others], axis=0)
    return np.append(np.select([hits, is_other], [1, 0], -1), -1)[codes]


def read_outcomes(column: pd.Series, trained: Label, positive: object) -> np.ndarray:
    """The labels (rows,) of new rows, which may all be of one class: 1, 0, or -1 where there is none.

    A value that training never saw is no label, unless another `positive` says that the rows have words of their own.
    """
    if not (values := as_levels(column)[1]):
        raise NoLabelError(f"The label {column.name!r} is blank in every row. Fill in the outcomes that are known.")
    label = trained
    if positive is not None and level_key(positive) != level_key(trained.positive):
        label = Label(trained.name, str(positive))
    elif trained.others:  # a stored model may have taken "pending" for no case
        is_known = ~not_known([*trained.others, str(trained.positive)], trained.positive)
        label = replace(trained, others=list(compress(trained.others, is_known)) or trained.others)
    y = outcomes_of(column, label)
    is_read = bool((y >= 0).any())
    if label.others is None and not (y == 1).any():
        # One value throughout means "no case", unless the label says yes or no and that value does not.
        others = as_levels(column[y == 0])[1]
        is_read = len(set(class_keys(others))) == 1 and (
            label_key(label.positive) != "1" or label_key(others[0]) == "0"
        )
    if not is_read:
        raise NoLabelError(
            f"The rare value {positive or label.positive!r} never occurs in {column.name!r}, which has "
            f"{quote(values, 12)}. Say which value is the rare event here with data.positive=VALUE."
        )
    return y


def check_first_labels(start: pd.Series, positive: object) -> None:
    """Refuse a label by the `start` of a long table, if no later row could make it readable."""
    if positive is None and len(set(map(label_key, label_levels(start, None)[1]))) > 1:
        read_label(start, None)


def says_total(row: pd.Series) -> bool:
    """Whether a row's first filled cell is such a word as "Total"."""
    first = next(filter(None, map(fold, row.dropna())), "")
    return bool(TOTAL.fullmatch(first))


def totals_rows(raw: pd.DataFrame, label: str, files: np.ndarray) -> list[int]:
    """The places of the totals rows. Each of the `files` (rows,) may end with one.

    Its label is its own, and adds up the yes-or-no labels above it or stands beside "Total".
    """
    codes, values = label_levels(raw[label], None)
    keys, found = np.array([*map(label_key, values), ""], object)[codes], []
    for start, end in pairwise([0, *(np.flatnonzero(files[1:] != files[:-1]) + 1), len(raw)]):
        if end - start > 2 and (last := keys[end - 1]) not in ("0", "1", ""):
            above = keys[start : end - 1]
            adds_up = set(above) <= {"0", "1", ""} and last == str((above == "1").sum())
            if last not in above and (adds_up or says_total(raw.iloc[end - 1])):
                found.append(end - 1)
    return found
