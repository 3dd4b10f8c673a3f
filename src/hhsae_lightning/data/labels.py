"""A label column, however it is spelled -> 1 for the rare event and 0 for the rest."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hhsae_lightning.data.cells import TRUTHS, as_levels, level_key
from hhsae_lightning.data.notices import quote
from hhsae_lightning.errors import UserError


@dataclass(frozen=True)
class Label:
    name: str
    positive: str | int | float | bool  # as the user spells it


def label_key(value: object) -> str:
    key = level_key(str(value).replace(",", "."))
    return str(TRUTHS.get(key, key))


def read_label(column: pd.Series, positive: str | None) -> tuple[np.ndarray, Label]:
    """Labels (rows,): 1, 0, or -1 where there is none."""
    name = str(column.name)
    codes, values = as_levels(column)
    keys = [label_key(value) for value in values]
    wanted = label_key(positive or 1)
    if positive is not None and not set(keys) <= {"0", "1"}:  # among named classes, "T" is not also "Y"
        keys, wanted = [level_key(value) for value in values], level_key(positive)
    hits = [key == wanted for key in keys]
    if len(set(keys)) < 2:
        found = f"only {values[0]!r}" if values else "no values"
        raise UserError(f"The label {name!r} has {found}: one class at most. Check data.label, or add rows of both.")
    if positive is None and (len(set(keys)) > 2 or not any(hits)):
        lone_last = len(set(keys)) == 3 and codes[-1] >= 0 and (codes == codes[-1]).sum() == 1
        raise UserError(
            f"The label {name!r} has {len(values):,} values: {quote(values, 12)}. "
            + ("Only the last row has the last of them: if it is a row of totals, delete it. " if lone_last else "")
            + "Say which is the rare event with data.positive=VALUE."
        )
    if not any(hits):
        raise UserError(f"data.positive={positive} never occurs in {name!r}, which has {quote(values, 12)}.")
    spelling = values[hits.index(True)]
    return np.array([*hits, -1], np.int64)[codes], Label(name, 1 if level_key(spelling) == "1" else spelling)
