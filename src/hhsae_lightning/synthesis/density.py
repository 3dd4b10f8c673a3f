"""A density of the training rows that holds none of them, from which carriers are drawn.

Each column is a linear function of those before it: a chance per level or gap, and a normal score per number.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse, special, stats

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
    gap, scores = np.isnan(cells), np.zeros(len(cells))
    seen = random.permutation(np.flatnonzero(~gap))  # ties fall in random order
    scores[seen] = special.ndtri((stats.rankdata(cells[seen], "ordinal") - 0.5) / max(len(seen), 1))
    return np.stack([gap, scores])


def draw(chances: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One option per row from unnormalised `chances` (options, rows)."""
    running = np.maximum(chances, 0)
    for option in range(1, len(running)):  # several times faster than cumsum down this axis
        running[option] += running[option - 1]
    return (running[:-1] <= random.random(running.shape[1], np.float32) * running[-1]).sum(0)


@dataclass(frozen=True)
class Density:
    weights: np.ndarray  # (latent, latent), zero on and above each column's own block
    means: np.ndarray  # (latent,)
    noise: np.ndarray  # (n_columns,): what is left of each normal score
    blocks: np.ndarray  # (n_columns,): a number shared by strongly related columns
    spread: np.ndarray  # (n_features,): the standard deviations of Eq. 3

    @classmethod
    def fit(cls, preprocessor: Preprocessor, cells: np.ndarray, random: np.random.Generator) -> "Density":
        columns, edges = preprocessor.columns, np.cumsum([0, *widths(preprocessor)])
        z = np.concatenate([latent(c, cells[:, i], random) for i, c in enumerate(columns)], dtype=np.float32)
        means = z.mean(1)
        z -= means[:, None]
        covariance = (z @ z.T).astype(float) / len(cells)
        # The ridge grows as rows get few, so that a small table is not learned by heart.
        ridge = (0.002 + len(z) / len(cells) / 4) * covariance.diagonal() + 1e-6
        root = linalg.cholesky(covariance + np.diag(ridge), lower=True)
        inverse = linalg.solve_triangular(root, np.eye(len(z)), lower=True)
        weights, noise = np.zeros(covariance.shape, np.float32), np.ones(len(columns))
        for place, (start, stop) in enumerate(pairwise(edges)):
            weights[start:stop, :start] = root[start:stop, :start] @ inverse[:start, :start]
            seen = ~np.isnan(cells[:, place])
            if not isinstance(columns[place], CategoryColumn) and seen.any():
                # Gaps count as zeros above, which flattens the slope. Refit it on the recorded rows.
                guess = (weights[stop - 1, :start] @ z[:start])[seen]
                slope = float(np.clip(guess @ z[stop - 1, seen] / (guess @ guess + 1e-9), 0, len(seen) / seen.sum()))
                weights[stop - 1] *= slope
                means[stop - 1] = -slope * guess.mean()
                noise[place] = np.sqrt(max(1 - slope**2 * guess.var(), 0.01))

        scale = np.sqrt(covariance.diagonal()).clip(1e-6)
        common = scale > 0.1  # two rare indicators can agree by chance
        related = np.abs(covariance / np.outer(scale, scale)) * np.outer(common, common) > TIED
        linked = np.logical_or.reduceat(np.logical_or.reduceat(related, edges[:-1]), edges[:-1], axis=1)
        blocks = sparse.csgraph.connected_components(linked, directed=False)[1]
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
                cells[place] = np.nan
        return cells.T
