"""A kind's own spread, and the smallest move that carries ordinary rows into it.

Only the columns on which the kind differs from the population move. A number keeps its rank, and takes the value that
this rank has among the kind's cases. Levels and gaps change by chance.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hhsae_lightning.data.columns import CategoryColumn, Column
from hhsae_lightning.synthesis.marginals import Marginals, fresh_cells
from hhsae_lightning.synthesis.shifting import onward

FEWEST_CASES = 5
MOST_NUMBERS = 64
KNOTS = np.linspace(0, 1, 17)


def states(column: Column, cells: np.ndarray) -> np.ndarray:
    """A category's slot, or whether a number is a gap -> (rows,)."""
    return column.slots(cells) if isinstance(column, CategoryColumn) else np.isnan(cells).astype(np.intp)


@dataclass(frozen=True)
class Shares:
    """Of the states of one column."""

    place: int
    usual: np.ndarray  # (states,)
    own: np.ndarray  # (states,)

    @classmethod
    def fit(cls, place: int, column: Column, cases: np.ndarray) -> tuple["Shares", float]:
        """With the chance that cases drawn from the population would lie as far from its shares."""
        usual = np.array(column.shares if isinstance(column, CategoryColumn) else [1 - column.gaps, column.gaps])
        counts = np.bincount(states(column, cases), minlength=len(usual)) * (usual > 0)
        tails = np.minimum(special.bdtr(counts, len(cases), usual), special.bdtrc(counts - 1, len(cases), usual))
        # One case's worth of the usual shares leaves room for states that a few cases happen to lack.
        return cls(place, usual, (counts + usual) / (counts.sum() + 1)), tails.min() * np.count_nonzero(usual)

    def at(self, intensity: float) -> np.ndarray:
        shares = (self.usual + intensity * (self.own - self.usual)).clip(0)
        return shares / shares.sum()

    def move(self, now: np.ndarray, start: float, stop: float, random: np.random.Generator) -> np.ndarray:
        """New states (rows,). As few rows change as can."""
        before, after = self.at(start), self.at(stop)
        gains, leaves = (after - before).clip(0), random.random(len(now)) * before[now] > after[now]
        return np.where(leaves, random.choice(len(gains), len(now), p=gains / gains.sum()), now) if gains.any() else now


def scores_of(cells: np.ndarray, places: np.ndarray, marginals: Any, random: np.random.Generator) -> np.ndarray:
    """Normal scores in the population (rows, places), NaN at gaps."""
    return np.array([marginals[p].scores(cells[:, p], random) for p in places]).reshape(len(places), len(cells)).T


def distance_chances(scores: np.ndarray) -> np.ndarray:
    """The chance that standard normal scores lie as far from their distribution as each column's do -> (columns,)."""
    shares, counts = special.ndtr(np.sort(scores, 0)), (~np.isnan(scores)).sum(0)
    steps = (np.arange(len(scores))[:, None] + 0.5) / counts.clip(1)
    distance = np.fmax.reduce(np.abs(shares - steps), initial=0) + 0.5 / counts.clip(1)
    return np.where(counts >= FEWEST_CASES, special.kolmogorov(distance * (np.sqrt(counts) + 0.12)), 1)


@dataclass(frozen=True)
class Spread:
    kind: int  # its number
    places: np.ndarray  # (numbers,)
    quantiles: np.ndarray  # (numbers, KNOTS), as normal scores in the population
    shares: list[Shares]

    @classmethod
    def widening(
        cls,
        kind: int,
        cases: np.ndarray,
        columns: tuple[Column, ...],
        marginals: Marginals,
        random: np.random.Generator,
    ) -> Iterator["Spread"]:
        """On the columns that clearly mark the kind's `cases` (rows, n_columns), and then on less clear ones too."""
        numbers = np.flatnonzero([m is not None and m.values[0] < m.values[-1] for m in marginals])
        scores = scores_of(cases, numbers, marginals, random)
        chances, size = distance_chances(scores), -1
        with_states = [place for place, c in enumerate(columns) if c.features and (c.kind == "category" or c.gaps)]
        shares = [Shares.fit(at, columns[at], cases[:, at]) for at in with_states if columns[at].kind != "word"]
        # The chance of taking a column for the kind's own, though its cases are there as in the population.
        for most in (min(0.01, 1 / len(columns)), 0.05, 0.25, 1.0):
            own = np.sort(np.argsort(chances)[: min((chances < most).sum(), MOST_NUMBERS)])
            own_shares = [found for found, chance in shares if chance < most]
            if len(own) + len(own_shares) > size:
                size = len(own) + len(own_shares)
                quantiles = np.array([np.nanquantile(scores[:, index], KNOTS) for index in own]).reshape(-1, len(KNOTS))
                yield cls(kind, numbers[own], quantiles, own_shares)

    @classmethod
    def from_stored(cls, record: dict[str, Any]) -> "Spread":
        return cls(record["kind"], record["places"], record["quantiles"], [Shares(**one) for one in record["shares"]])

    def move(
        self, cells: np.ndarray, start: float, stop: float, columns: Any, marginals: Any, random: np.random.Generator
    ) -> np.ndarray:
        """Carry `cells` (rows, n_columns) from one intensity to another: 0 is the population, and 1 the kind."""
        cells = np.array(cells, order="F")
        for shares in self.shares:
            column, own = columns[shares.place], cells[:, shares.place]
            now = states(column, own)
            new = shares.move(now, start, stop, random)
            if isinstance(column, CategoryColumn):
                own[new != now] = column.from_slots(new[new != now], random)
            else:
                own[new > now] = np.nan
                own[new < now] = fresh_cells(column, marginals[shares.place], int((new < now).sum()), random)

        words = [place for place in self.places if columns[place].kind == "word"]
        cells[:, words] = np.nan_to_num(cells[:, words])  # a text that was a gap may be one no longer
        scores = np.nan_to_num(scores_of(cells, self.places, marginals, random))  # a gap stays one, whatever its score
        ranks = special.ndtr(scores)
        for index, (place, quantiles) in enumerate(zip(self.places, self.quantiles, strict=True)):
            centre, score = np.convolve(quantiles, [0.5, 0.5], "valid").mean(), scores[:, index]
            moves = np.full(len(cells), (stop - start) * centre)
            if start == 0:  # rows of the population also take on the kind's shape
                moves += min(stop, 1) * (np.interp(ranks[:, index], KNOTS, quantiles) - centre - score)
            moved = marginals[place].at_scores(columns[place], score + moves)
            cells[:, place] = onward(cells[:, place], moved, moves)
        return cells
