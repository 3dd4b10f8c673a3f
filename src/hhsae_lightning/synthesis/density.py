"""A density of the training rows that holds none of them, from which carriers are drawn.

Each number has its own distribution, and each column is a linear function of those before it: a chance per level or
gap, and a normal score per number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy
from scipy import sparse, special

from hhsae_lightning.data.columns import SCORES, CategoryColumn, Column, NumberColumn
from hhsae_lightning.data.people import FEWEST_PEOPLE, count_people
from hhsae_lightning.data.preprocessor import Preprocessor

MASS_SHARE = 0.005  # a value that this share of the rows hold is a point mass, if they are several people's
KNOT_SHARES = special.ndtr(SCORES)
HAIR = 1e-6  # of a row: the width of a jump in the quantile function
FITTED_ROWS = 30_000
TIED = 0.5  # columns correlated above this travel together when rows are mixed
INDICATORS = 41  # of a category; only label-encoded ones have more levels


def smoothed(values: np.ndarray, shared: np.ndarray | Sequence[float] = ()) -> np.ndarray:
    """Sorted `values`, each averaged with the next lower and higher one, so that it is no person's own.

    Those in `shared` stay, and no other is drawn towards them.
    """
    distinct, places = np.unique(values, return_inverse=True)
    is_shared = np.isin(distinct, shared)
    steps = np.diff(distinct) * ~(is_shared[1:] | is_shared[:-1])
    return np.sort((distinct + np.diff(steps, prepend=0, append=0) / 3)[places])


@dataclass(frozen=True)
class Marginal:
    """A quantile function that is flat across each point mass, and jumps on both sides of it."""

    shares: np.ndarray  # (knots,), rising from 0 to 1
    values: np.ndarray  # (knots,)

    @classmethod
    def fit(cls, column: NumberColumn, cells: np.ndarray, ids: Sequence[np.ndarray]) -> "Marginal | None":
        """Each of `ids` numbers the people whose `cells` (rows,) these are. With none, rows count as people."""
        rows = np.flatnonzero(~np.isnan(cells))
        if not len(rows):
            return cls.of_quantiles(column)
        distinct, codes, counts = np.unique(cells[rows], return_inverse=True, return_counts=True)
        people = np.min([counts, *(count_people(codes, own[rows], len(distinct)) for own in ids)], axis=0)
        is_legal = np.isin(distinct, [*column.far, *column.grid])
        shared = distinct[(people >= FEWEST_PEOPLE) | is_legal]
        mass = ((counts >= MASS_SHARE * len(rows)) & (people >= FEWEST_PEOPLE)) | is_legal
        seen = distinct.repeat(counts).clip(column.low, column.high)
        jumps = np.cumsum(counts)[:-1][mass[:-1] | mass[1:]]  # the number of rows below each
        ranks = np.unique((KNOT_SHARES * len(seen)).astype(int))
        places = np.r_[0, ranks + 0.5, jumps - HAIR, jumps + HAIR, len(seen)]
        values = seen[np.r_[0, ranks, jumps - 1, jumps, -1]]
        return cls(np.sort(places) / len(seen), smoothed(np.sort(values), shared))

    @classmethod
    def of_quantiles(cls, column: NumberColumn) -> "Marginal | None":
        """From what the column itself keeps, which blurs the edges of its point masses."""
        return cls(KNOT_SHARES, np.array(column.quantiles)) if column.quantiles else None

    def masses(self, share: float) -> np.ndarray:
        """The values that at least this `share` of the rows hold."""
        distinct, knots = np.unique(self.values, return_inverse=True)
        return distinct[np.bincount(knots[1:], np.diff(self.shares) * (np.diff(knots) == 0)) >= share]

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


def fit_marginals(columns: tuple[Column, ...], cells: np.ndarray, ids: Sequence[np.ndarray] = ()) -> Marginals:
    return [Marginal.fit(c, cells[:, i], ids) if isinstance(c, NumberColumn) else None for i, c in enumerate(columns)]


def fresh_cells(column: Column, marginal: Marginal | None, rows: int, random: np.random.Generator) -> np.ndarray:
    """Cells (rows,) from the column's own distribution, with no gap unless it has nothing else."""
    if isinstance(column, CategoryColumn) and column.gaps < 1:
        shares = np.array(column.shares[:-1])
        return column.from_slots(random.choice(len(shares), rows, p=shares / shares.sum()), random)
    if isinstance(column, NumberColumn) and marginal is not None:
        return marginal.at_shares(column, random.random(rows))
    return np.full(rows, np.nan)


def slot_groups(column: CategoryColumn) -> np.ndarray:
    """The indicator of each slot. Rare slots share one, and gaps have the last."""
    groups = np.minimum(np.arange(len(column.shares)), INDICATORS - 1)
    groups[-1] = groups[-2] + 1
    return groups


def widths(preprocessor: Preprocessor) -> list[int]:
    return [int(slot_groups(c)[-1]) + 1 if isinstance(c, CategoryColumn) else 2 for c in preprocessor.columns]


def latent(column: Column, cells: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Indicators of a category; or a gap flag and a normal score, 0 at a gap -> (width, rows)."""
    if isinstance(column, CategoryColumn):
        groups = slot_groups(column)
        return groups[column.slots(cells)] == np.arange(groups[-1] + 1)[:, None]
    cells = np.nan_to_num(cells) if column.kind == "word" else cells  # the text's own cell has the gap
    gap, scores = np.isnan(cells), np.zeros(len(cells))
    seen = random.permutation(np.flatnonzero(~gap))  # ties fall in random order
    scores[seen[np.argsort(cells[seen])]] = special.ndtri((np.arange(len(seen)) + 0.5) / max(len(seen), 1))
    return np.stack([gap, scores])


def draw(chances: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One option per row from unnormalised `chances` (options, rows)."""
    running = np.maximum(chances, 0)
    for option in range(1, len(running)):  # several times faster than cumsum down this axis
        running[option] += running[option - 1]
    return (running[:-1] <= random.random(running.shape[1], np.float32) * running[-1]).sum(0)


def regressions(covariance: np.ndarray, owners: np.ndarray, ridge: float) -> np.ndarray:
    """The slopes (latent, latent) of each entry on those of all earlier columns. `owners` (latent,) are the columns."""
    root = scipy.linalg.cholesky(covariance + np.diag(ridge * covariance.diagonal().astype(float) + 1e-6), lower=True)
    rows, others = np.nonzero(owners[:, None] == owners)
    within = sparse.csr_matrix((root[rows, others], (rows, others)), root.shape)
    # The inverse root turns a row into independent shocks. A column's guess is itself, less what its own shocks add.
    slopes = -(within @ scipy.linalg.lapack.dtrtri(root, lower=1)[0]).astype(np.float32)
    slopes[rows, others] = 0
    return slopes


def tied_blocks(covariance: np.ndarray, owners: np.ndarray, n_columns: int) -> np.ndarray:
    """A number for each column (n_columns,), shared by those that a chain of strong correlations links."""
    scale = np.sqrt(covariance.diagonal())
    scale[scale <= 0.1] = np.inf  # two rare indicators can agree by chance
    first, second = np.nonzero(np.abs(covariance) > TIED * np.outer(scale, scale))
    linked = np.zeros((n_columns, n_columns), bool)
    linked[owners[first], owners[second]] = True
    return sparse.csgraph.connected_components(sparse.csr_matrix(linked), directed=False)[1]


@dataclass(frozen=True)
class Density:
    weights: np.ndarray  # (latent, latent), zero on and above each column's own block
    means: np.ndarray  # (latent,)
    noise: np.ndarray  # (n_columns,): what is left of each normal score
    blocks: np.ndarray  # (n_columns,): a number shared by strongly related columns
    spread: np.ndarray  # (n_features,): the standard deviations of Eq. 3

    @classmethod
    def fit(cls, preprocessor: Preprocessor, cells: np.ndarray, random: np.random.Generator) -> "Density":
        columns, sizes = preprocessor.columns, widths(preprocessor)
        z = np.concatenate([latent(c, cells[:, i], random) for i, c in enumerate(columns)], dtype=np.float32)
        means, varying = z.mean(1), np.flatnonzero(np.ptp(z, axis=1))  # most gap flags are never set
        z, owners = z[varying] - means[varying, None], np.repeat(np.arange(len(columns)), sizes)[varying]
        covariance = z @ z.T / len(cells)
        # The ridge grows as rows get few, so that a small table is not learned by heart.
        slopes = regressions(covariance, owners, 0.002 + len(means) / len(cells) / 4)
        noise, ends = np.ones(len(columns)), np.cumsum(sizes) - 1
        scores = np.flatnonzero(np.isin(varying, ends[[not isinstance(c, CategoryColumn) for c in columns]]))
        for index, guesses in zip(scores, slopes[scores] @ z, strict=True):
            guess = guesses[~np.isnan(cells[:, owners[index]])]  # the recorded rows have standard normal scores
            means[varying[index]], noise[owners[index]] = -guess.mean(), np.sqrt(max(1 - guess.var(), 0.01))
        weights = np.zeros((len(means), len(means)), np.float32)
        weights[np.ix_(varying, varying)] = slopes
        blocks = tied_blocks(covariance, owners, len(columns))
        return cls(weights, means, noise, blocks, preprocessor.expand(cells).std(0))

    def sample(
        self, preprocessor: Preprocessor, marginals: Marginals, rows: int, random: np.random.Generator
    ) -> np.ndarray:
        """Legal cells (rows, n_columns)."""
        z = np.zeros((len(self.means), rows), np.float32)
        cells = np.empty((len(preprocessor.columns), rows))
        edges = pairwise(np.cumsum([0, *widths(preprocessor)]))
        for place, (column, (start, stop)) in enumerate(zip(preprocessor.columns, edges, strict=True)):
            means = self.means[start:stop, None]
            expected = self.weights[start:stop, :start] @ z[:start] + means
            if isinstance(column, CategoryColumn):
                groups, chosen = slot_groups(column), draw(expected, random)
                slots = np.searchsorted(groups, chosen)
                shares = np.where(groups == INDICATORS - 1, column.shares, 0)
                if shares.any():
                    shared = chosen == INDICATORS - 1
                    slots[shared] = random.choice(len(shares), shared.sum(), p=shares / shares.sum())
                cells[place] = column.from_slots(slots, random)
                z[start:stop] = (chosen == np.arange(stop - start)[:, None]) - means
            elif (marginal := marginals[place]) is not None:
                gap = random.random(rows, np.float32) < expected[0]
                scores = expected[1] + np.float32(self.noise[place]) * random.standard_normal(rows, np.float32)
                cells[place] = np.where(gap, np.nan, marginal.at_scores(column, scores))
                z[start], z[start + 1] = gap - means[0], scores * ~gap
            else:
                cells[place] = column.usual
        return cells.T
