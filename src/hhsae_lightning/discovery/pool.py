"""The rows in which kinds are sought, as plain arrays."""

from dataclasses import dataclass

import numpy as np
from sklearn.covariance import ledoit_wolf

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.splits import stratified_places
from hhsae_lightning.fitted import Fitted

FOLDS = 3
WHITENING_ROWS = 10_000


@dataclass(frozen=True)
class Pool:
    x: np.ndarray  # (rows, n_features)
    cells: np.ndarray  # (rows, n_columns)
    cases: np.ndarray  # (rows,) bool: the positives, or else the cohort
    weights: np.ndarray  # (rows,)
    groups: np.ndarray  # (rows,): rows that share a number are held out together

    @classmethod
    def of(cls, part: Part, cohort: str | None) -> "Pool":
        cases = in_cohort(part, cohort, "discovery.cohort")
        return cls(part.preprocessor.expand(part.cells), part.cells, cases, part.weights, part.groups)

    def __len__(self) -> int:
        return len(self.cases)

    def select(self, rows: np.ndarray) -> "Pool":
        return Pool(self.x[rows], self.cells[rows], self.cases[rows], self.weights[rows], self.groups[rows])

    @property
    def labelled(self) -> Rows:
        return Rows(self.x, self.cases.astype(np.int64), self.weights)

    @property
    def base_rate(self) -> float:
        return float(np.average(self.cases, weights=self.weights))

    def mean(self, rows: np.ndarray) -> np.ndarray:
        """The weighted mean (n_features,) of the rows marked in `rows` (rows,)."""
        weights = (self.weights * rows).astype(np.float32)
        return (weights @ self.x).astype(float) / max(weights.sum(), 1e-12)

    def folds(self, seed: int) -> np.ndarray:
        """A fold (rows,) for each row. Groups stay whole, and each fold has its share of the cases."""
        return (stratified_places(self.cases, self.groups, np.random.default_rng(seed)) * FOLDS).astype(int)


def whitener(rows: np.ndarray, floor: float) -> np.ndarray:
    """A matrix (n_features, n_features) after which `rows` vary alike in every direction.

    A `floor`, as a share of the mean variance, keeps a direction in which they never vary from outweighing the rest.
    """
    variances, axes = np.linalg.eigh(ledoit_wolf(rows.astype(float))[0])
    return axes / np.sqrt(variances.clip(0) + floor * variances.mean() + 1e-6)


@dataclass(frozen=True)
class Whitening:
    """Features -> the network's residual, in units in which ordinary rows vary alike in every direction."""

    centre: np.ndarray  # (n_features,)
    matrix: np.ndarray  # (n_features, n_features)
    with_context: np.ndarray  # the same for the features themselves, and gentler

    @classmethod
    def fit(cls, fitted: Fitted, pool: Pool) -> "Whitening":
        ordinary = np.flatnonzero(~pool.cases)
        rows = pool.x[ordinary[:: len(ordinary) // WHITENING_ROWS + 1]]
        of_residual = fitted.through_residual(whitener(fitted.residual(rows), 1e-3).T).T
        return cls(pool.mean(~pool.cases).astype(np.float32), of_residual.astype(np.float32), whitener(rows, 0.1))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (x - self.centre) @ self.matrix

    def pulled_back(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Linear maps (n, n_features) of whitened rows -> the same maps of features, and their offsets (n,)."""
        on_features = weights.astype(float) @ self.matrix.T
        return on_features, -on_features @ self.centre


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
