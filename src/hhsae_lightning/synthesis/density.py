"""A density of the training rows that holds none of them, from which carriers are drawn.

Each column is a linear function of those before it: a chance per level or gap, and a normal score per number.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse, special

from hhsae_lightning.data.columns import CategoryColumn, Column
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.synthesis.marginals import Marginals

FITTED_ROWS = 30_000
TIED = 0.5  # columns correlated above this travel together when rows are mixed
INDICATORS = 41  # of a category; only label-encoded ones have more levels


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
    root = linalg.cholesky(covariance + np.diag(ridge * covariance.diagonal().astype(float) + 1e-6), lower=True)
    rows, others = np.nonzero(owners[:, None] == owners)
    within = sparse.csr_matrix((root[rows, others], (rows, others)), root.shape)
    # The inverse root turns a row into independent shocks. A column's guess is itself, less what its own shocks add.
    slopes = -(within @ linalg.lapack.dtrtri(root, lower=1)[0]).astype(np.float32)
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
            # Gaps count as zeros above, which flattens the slope. Refit it on the recorded rows.
            seen = ~np.isnan(cells[:, owners[index]])
            guess = guesses[seen]
            slope = float(np.clip(guess @ z[index, seen] / (guess @ guess + 1e-9), 0, len(seen) / seen.sum()))
            slopes[index] *= slope
            means[varying[index]] = -slope * guess.mean()
            noise[owners[index]] = np.sqrt(max(1 - slope**2 * guess.var(), 0.01))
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
