"""Labels that are not one rare value: several classes, all but one class, or a model's mistakes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.files import find_column
from hhsae_lightning.reading.labels import class_keys, label_levels, rare_values
from hhsae_lightning.reading.notices import quote

MISSED, FALSE_ALARM = "missed case", "false alarm"


@dataclass(frozen=True)
class CaseRule:
    """With a `prediction`, the cases are its mistakes, and the other two only say which classes are the rare event."""

    positive: list[str]
    negative: list[str]
    prediction: str | None

    @classmethod
    def of(cls, settings: Any) -> "CaseRule | None":
        """None where the `data` settings name one rare value, or none."""
        given = (np.array(own, object).ravel() for own in (settings.positive, settings.negative))
        positive, negative = ([str(value) for value in own if value is not None] for own in given)
        if negative or settings.prediction is not None or isinstance(settings.positive, list):
            return cls(positive, negative, settings.prediction)
        return None

    def levels(self, column: pd.Series) -> tuple[np.ndarray, list[str], np.ndarray]:
        """The column's codes (rows,), which are -1 where it is not known, its values, and which of those are rare."""
        codes, values = label_levels(column, next(iter(self.positive or self.negative), None))
        named = np.any([rare_values(values, value) for value in self.positive or self.negative or ["1"]], axis=0)
        return codes, values, named != bool(self.negative)

    def check(self, rows: pd.DataFrame, label: str) -> None:
        """Refuse a rule that does not suit the training rows."""
        values = self.levels(rows[label])[1]
        for setting, given in (("positive", self.positive), ("negative", self.negative)):
            if absent := [value for value in given if not rare_values(values, value).any()]:
                raise UserError(f"data.{setting} has {absent[0]!r}, which {label!r} lacks. It has {quote(values, 12)}.")
        if self.prediction is not None:
            said = self.levels(rows[self.prediction])[1]
            keys = class_keys([*values, *said])
            if 2 * len(set(keys[len(values) :]) - set(keys[: len(values)])) > len(set(keys[len(values) :])):
                raise UserError(
                    f"data.prediction={self.prediction} has {quote(said)}, while {label!r} has {quote(values)}. "
                    "Give the predicted class in the label's own words, and not a score."
                )

    def apply(self, rows: pd.DataFrame, label: str) -> tuple[pd.Series, np.ndarray]:
        """A label of "1", "0" and gaps; and the class of each case (rows,), or which mistake it is."""
        codes, values, is_rare = self.levels(rows[label])
        is_case, names, known = np.r_[is_rare, False][codes], np.array([*values, None], object)[codes], codes >= 0
        if self.prediction is not None:
            guesses, said, said_rare = self.levels(rows[find_column(rows.columns, self.prediction, "data.prediction")])
            keys = pd.factorize(np.array([*class_keys([*values, *said]), ""]))[0]
            is_wrong, alarm = keys[codes] != keys[len(values) + guesses], np.r_[said_rare, False][guesses]
            swapped = np.array([*values, ""], object)[codes] + " taken for " + np.array([*said, ""], object)[guesses]
            has_event = bool(self.positive or self.negative) or len(set(keys[:-1])) <= 2
            names = np.where(has_event & (is_case != alarm), np.where(alarm, FALSE_ALARM, MISSED), swapped)
            is_case, known = is_wrong, known & (guesses >= 0)
        coded = pd.Series(np.where(is_case, "1", "0"), rows.index, "string", label).where(known)
        return coded, np.where(is_case & known, names, np.array(None))
