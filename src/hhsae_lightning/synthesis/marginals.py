"""Each number column's own distribution, with its point masses kept apart from its spread."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from hhsae_lightning.data.columns import SCORES, CategoryColumn, Column, NumberColumn

MASS_SHARE = 0.005  # a value that this share of the rows hold is a point mass
MASS_ROWS = 3
LUMP_SHARE = 0.1
KNOT_SHARES = special.ndtr(SCORES)
HAIR = 1e-6  # of a row: the width of a jump in the quantile function


@dataclass(frozen=True)
class Marginal:
    """A quantile function that is flat across each point mass, and jumps on both sides of it."""

    shares: np.ndarray  # (knots,), rising from 0 to 1
    values: np.ndarray  # (knots,)

    @classmethod
    def fit(cls, column: NumberColumn, cells: np.ndarray) -> "Marginal | None":
        seen = np.sort(cells[~np.isnan(cells)]).clip(column.low, column.high)
        if not len(seen):
            return cls.of_quantiles(column)
        distinct, counts = np.unique(seen, return_counts=True)
        mass = (counts >= max(MASS_SHARE * len(seen), MASS_ROWS)) | np.isin(distinct, [*column.far, *column.grid])
        jumps = np.cumsum(counts)[:-1][mass[:-1] | mass[1:]]  # the number of rows below each
        ranks = np.unique((KNOT_SHARES * len(seen)).astype(int))
        places = np.r_[0, ranks + 0.5, jumps - HAIR, jumps + HAIR, len(seen)]
        values = seen[np.r_[0, ranks, jumps - 1, jumps, -1]]
        return cls(np.sort(places) / len(seen), np.sort(values))

    @classmethod
    def of_quantiles(cls, column: NumberColumn) -> "Marginal | None":
        """From what the column itself keeps, which blurs the edges of its point masses."""
        return cls(KNOT_SHARES, np.array(column.quantiles)) if column.quantiles else None

    @cached_property
    def is_lumpy(self) -> bool:
        """Whether one value holds a large share of the rows."""
        _, knots = np.unique(self.values, return_inverse=True)
        return bool(np.bincount(knots[1:], np.diff(self.shares) * (np.diff(knots) == 0)).max() >= LUMP_SHARE)

    def without(self, values: tuple[float, ...]) -> "Marginal":
        """The distribution of the rows that hold none of these values."""
        if not values:
            return self
        kept = ~np.isin(self.values, values)
        if kept.all() or kept.sum() < 2:
            return self
        shares = np.r_[0, np.cumsum(np.diff(self.shares) * (kept[1:] & kept[:-1]))][kept]
        return Marginal(shares / max(shares[-1], HAIR), self.values[kept])

    def at_shares(self, column: NumberColumn, shares: np.ndarray) -> np.ndarray:
        """Legal cells with this distribution, from uniform `shares`."""
        return column.legal(np.interp(shares, self.shares, self.values))

    def at_scores(self, column: NumberColumn, scores: np.ndarray) -> np.ndarray:
        """The same, from standard normal `scores`."""
        return self.at_shares(column, special.ndtr(scores.astype(float)))

    def scores(self, cells: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The reverse. The rows of a point mass are spread at random over its scores, and a gap stays NaN."""
        below, above = (np.interp(np.nextafter(cells, side), self.values, self.shares) for side in (-np.inf, np.inf))
        return special.ndtri(below + random.random(len(cells)) * (above - below)).clip(SCORES[0], SCORES[-1])


Marginals = list[Marginal | None]  # a column each; None for a category, or a column with no value


def fit_marginals(columns: tuple[Column, ...], cells: np.ndarray) -> Marginals:
    return [Marginal.fit(c, cells[:, i]) if isinstance(c, NumberColumn) else None for i, c in enumerate(columns)]


def fresh_cells(column: Column, marginal: Marginal | None, rows: int, random: np.random.Generator) -> np.ndarray:
    """Cells (rows,) from the column's own distribution, with no gap unless it has nothing else."""
    if isinstance(column, CategoryColumn) and column.gaps < 1:
        shares = np.array(column.shares[:-1])
        return column.from_slots(random.choice(len(shares), rows, p=shares / shares.sum()), random)
    if isinstance(column, NumberColumn) and marginal is not None:
        return marginal.at_shares(column, random.random(rows))
    return np.full(rows, np.nan)
