"""The cases as a finder gets them: several descriptions of each, in which cases of one kind lie close together."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from sklearn.covariance import ledoit_wolf

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.fitted import Fitted

WHITENING_ROWS = 10_000


@dataclass(frozen=True)
class Cases:
    """The first five are (cases, n_features). All of those but `x` are zero for an ordinary row."""

    x: np.ndarray  # the features
    whitened: np.ndarray  # the features, in units in which ordinary rows vary alike in every direction
    residual: np.ndarray  # the same for what the context leaves
    reasons: np.ndarray  # the features that raise the case's own risk, and in which direction
    weighted: np.ndarray  # the features, each scaled by how much it matters to the risk of all cases
    risk: np.ndarray  # (cases,), out of fold
    lift: np.ndarray  # (cases,): that risk over the base rate
    total: int  # how many cases the rows hold, with those that are not listed here
    stands_for: float = 1.0  # above 1 in a resample, whose cases must make up for those left out

    def __len__(self) -> int:
        return len(self.x)

    def select(self, chosen: np.ndarray) -> "Cases":
        arrays = {name: values[chosen] for name, values in vars(self).items() if isinstance(values, np.ndarray)}
        return Cases(**arrays, total=self.total, stands_for=self.stands_for * len(self) / len(arrays["x"]))


class Finder(Protocol):
    def __call__(self, cases: Cases) -> np.ndarray:
        """A cluster (cases,) for each case, as a whole number, or -1 for none."""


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
    def fit(cls, fitted: Fitted, rows: Rows) -> "Whitening":
        ordinary = np.flatnonzero(~rows.cases)
        sample = rows.x[ordinary[:: len(ordinary) // WHITENING_ROWS + 1]]
        of_residual = fitted.through_residual(whitener(fitted.residual(sample), 1e-3).T).T
        return cls(rows.mean(~rows.cases).astype(np.float32), of_residual.astype(np.float32), whitener(sample, 0.1))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (x - self.centre) @ self.matrix

    def pulled_back(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Linear maps (n, n_features) of whitened rows -> the same maps of features, and their offsets (n,)."""
        on_features = weights.astype(float) @ self.matrix.T
        return on_features, -on_features @ self.centre
