"""A review budget: which rows to look at first, and how many cases to expect among them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.errors import UserError


@dataclass(frozen=True)
class Budget:
    amount: Fraction  # exact, so that 7% of 100 rows is 7
    is_share: bool

    @classmethod
    def parse(cls, value: str | int) -> "Budget":
        """200 is a number of rows, and "1%" a share of them."""
        text = str(value).strip()
        is_share = text.endswith("%")
        try:
            amount = Fraction(text.removesuffix("%"))
        except (ValueError, ZeroDivisionError):
            amount = Fraction(0)
        if amount <= 0 or (amount > 100 if is_share else amount.denominator != 1):
            raise UserError(f"budget is {text}. Give a number of rows, such as 200, or a share up to 100%, such as 1%.")
        return cls(amount / 100 if is_share else amount, is_share)

    def rows(self, total: int) -> int:
        """A share is rounded up, so that it is never empty."""
        return min(total, math.ceil(self.amount * total if self.is_share else self.amount))


@dataclass(frozen=True)
class Shortlist:
    """The rows of highest risk. Of equal rows, the earlier comes first."""

    places: np.ndarray  # (rows,), rising: each one's place in the input
    ranks: np.ndarray  # (rows,), from 1
    risks: np.ndarray  # (rows,)
    expected_in_all: float  # cases among all the input's rows

    @classmethod
    def choose(cls, logits: Iterable[np.ndarray], rows: int) -> "Shortlist":
        """`logits` are the input's, batch by batch. No more than `rows` and one batch are held."""
        best, places, seen, expected = np.zeros(0), np.zeros(0, np.int64), 0, 0.0
        for batch in logits:
            best, places = np.r_[best, batch], np.r_[places, seen + np.arange(len(batch))]
            kept = np.argsort(-best, kind="stable")[:rows]
            best, places = best[kept], places[kept]
            seen += len(batch)
            expected += special.expit(batch).sum(dtype=float)
        order = np.argsort(places)
        return cls(places[order], order + 1, special.expit(best[order]), expected)

    @property
    def expected(self) -> float:
        return float(self.risks.sum())

    @property
    def interval(self) -> tuple[int, int]:
        """Where the count falls 19 times in 20, if the risks are right. It does not cover a drift in the rate."""
        margin = 1.96 * math.sqrt((self.risks * (1 - self.risks)).sum())
        return max(0, math.floor(self.expected - margin)), min(len(self.risks), math.ceil(self.expected + margin))

    def mark(self, lines: pd.DataFrame, start: int = 0) -> pd.DataFrame:
        """Add `alert` and `alert_rank` to the scored lines that begin at place `start` of the input."""
        inside = slice(*np.searchsorted(self.places, [start, start + len(lines)]))
        ranks = np.zeros(len(lines), np.int64)
        ranks[self.places[inside] - start] = self.ranks[inside]
        return lines.assign(alert=ranks > 0, alert_rank=pd.arrays.IntegerArray(ranks, mask=ranks == 0))


def mark_budget(lines: pd.DataFrame, budget: str | int) -> tuple[pd.DataFrame, Shortlist]:
    """For scored lines that are all in memory."""
    shortlist = Shortlist.choose([lines["logit"].to_numpy()], Budget.parse(budget).rows(len(lines)))
    return shortlist.mark(lines), shortlist
