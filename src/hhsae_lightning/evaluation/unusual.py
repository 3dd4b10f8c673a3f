"""How far a row lies from the ordinary training rows, and which of its columns put it there.

The distance is Mahalanobis's: it counts a direction for more, the less that ordinary rows vary in it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.splits import folds_of
from hhsae_lightning.data.words import MINOR, TOP_FEATURES, cell_words, join_words, top_places

MOST_ROWS, MOST_CELLS = 20_000, 8_000_000  # to fit on
MOST_AXES = 256  # in a wider table, all further directions share one variance
FLOOR = 0.01  # added to each variance, as a share of their mean, so that no direction counts without end
FOLDS = 4
SHARES = np.r_[np.linspace(0, 0.9, 91), 1 - np.geomspace(0.095, 1e-4, 60), 1]  # at which the distances are kept
# Of `unusual`, above which marks are counted. No row is above the last.
LEVELS = np.array([0.7, 0.76, 0.81, 0.85, 0.88, 0.91, 0.94, 0.96, 0.98, 0.99, 0.995, 0.998, 1])
MARK = 0.25  # a feature marks a row if its part in the distance is this share of the largest part
FAR = 2.5  # standard deviations of the feature alone. Few rows have such a mark, so a small group of them shows.
EXPLAINED = 0.9  # the columns of a row that is less unusual than this are not named


@dataclass(frozen=True)
class Ordinary:
    """The mean of ordinary rows, and their inverse covariance: `diag(rest) + axes @ diag(gains) @ axes.T`."""

    centre: np.ndarray  # (n_features,)
    axes: np.ndarray  # (n_features, n_axes)
    gains: np.ndarray  # (n_axes,)
    rest: np.ndarray  # (n_features,)

    @classmethod
    def fit(cls, x: np.ndarray, weights: np.ndarray, used: np.ndarray) -> "Ordinary":
        """On ordinary rows `x` (rows, n_features). Only the features marked in `used` count."""
        shares = (weights / weights.sum()).astype(np.float32)
        centre, width = shares @ x, max(used.sum(), 1)
        away = (x - centre) * np.sqrt(shares)[:, None] * used
        total = float(np.square(away).sum())
        floor = min(FLOOR + (width / len(x)) ** 2, 1) * total / width + 1e-6  # few rows understate small variances
        if x.shape[1] <= MOST_AXES:
            variances, axes = np.linalg.eigh((away.T @ away).astype(float))
            rest = 0.0
        else:
            from sklearn.utils.extmath import randomized_svd  # slow to import

            _, spreads, turned = randomized_svd(away, min(MOST_AXES, len(x)), n_iter=1, random_state=0)
            variances, axes = spreads**2, turned.T
            rest = 1 / (max(total - variances.sum(), 0) / max(width - len(variances), 1) + floor)
        parts = centre, axes * used[:, None], 1 / (variances.clip(0) + floor) - rest, rest * used
        return cls(*(part.astype(np.float32) for part in parts))

    def spread(self) -> np.ndarray:
        """Each feature's own standard deviation (n_features,)."""
        along, rest = np.square(self.axes), self.rest.max()
        across = (1 - along.sum(1)) / rest if rest else 0
        return np.sqrt((along @ (1 / (self.gains + rest)) + across).clip(1e-12))

    def distance(self, x: np.ndarray) -> np.ndarray:
        """The squared distance (rows,) of features (rows, n_features)."""
        away = x - self.centre.astype(float)  # in 32 bits, the rounding would vary with the batch
        return np.square(away @ self.axes) @ self.gains + np.square(away) @ self.rest

    def parts(self, x: np.ndarray) -> np.ndarray:
        """Each feature's part (rows, n_features) in `distance`, to which they sum."""
        away = x - self.centre
        return away * ((away @ self.axes * self.gains) @ self.axes.T + away * self.rest)

    def measure(self, x: np.ndarray, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distance (rows,) and the marks (rows, 5 * n_features + 1), by the features marked in `counted`.

        The marks are the features that make a row unusual by being high, low, far too high, far too low, and in either
        way. The last one is on every row, and stands for "in any way".
        """
        parts, z = self.parts(x) * counted, (x - self.centre) / self.spread()
        large = parts > MARK * parts.max(1, keepdims=True, initial=0)
        ways = [large & way for way in (z > 0, z <= 0, z > FAR, z < -FAR)]
        return parts.sum(1), np.column_stack([*ways, large, np.ones(len(x), bool)])


def count_marks(marks: sparse.csr_matrix, unusual: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight (levels, marks) of the rows that have each mark, among those that are `unusual` above each level."""
    return (marks.T @ ((unusual[:, None] > LEVELS) * weights[:, None])).T


def share_below(distances: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """`distances` are those at SHARES. Rows that are as far as `distance` (rows,) are not below it."""
    return np.interp(distance * (1 - 1e-4), distances, SHARES)


@dataclass(frozen=True)
class Unusual:
    """What the training rows say of a new row's distance."""

    ordinary: Ordinary
    distances: np.ndarray  # of the training rows, at SHARES
    marked: np.ndarray  # (3, levels, marks): as shares of the rows, `count_marks` of the cases and twice of the others
    rows: float  # how many of equal weight those shares rest on

    @classmethod
    def fit(cls, train: Part, seed: int) -> "Unusual":
        preprocessor = train.preprocessor
        rows = train.sample(min(MOST_ROWS, MOST_CELLS // len(preprocessor.features)), seed).arrays()
        # Every later row has a date that training never saw.
        used = np.array([column.kind != "date" for column in preprocessor.columns])[preprocessor.owners]
        shares, others = rows.weights / rows.weights.sum(), ~rows.cases
        ordinary = Ordinary.fit(rows.x[others], shares[others], used)
        distance, marks = ordinary.measure(rows.x, used)

        # Rows lie nearer to an `Ordinary` that was fitted on them than new rows will, so each is also left out once.
        folds, apart, marks_apart = folds_of(rows.y, rows.groups, seed, FOLDS), distance.copy(), marks.copy()
        for held in (others & (folds == fold) for fold in range(FOLDS)):
            if (seen := others & ~held).any():
                without = Ordinary.fit(rows.x[seen], shares[seen], used)
                apart[held], marks_apart[held] = without.measure(rows.x[held], used)
        distances = np.quantile(apart, SHARES, weights=shares, method="inverted_cdf")
        ways = [(marks, distance, rows.cases), (marks, distance, others), (marks_apart, apart, others)]
        marked = [count_marks(sparse.csr_matrix(m), share_below(distances, d), shares * own) for m, d, own in ways]
        return cls(ordinary, distances, np.array(marked, np.float32), float(1 / (shares @ shares)))

    @classmethod
    def from_stored(cls, record: dict[str, Any]) -> "Unusual":
        return cls(Ordinary(**record["ordinary"]), record["distances"], record["marked"], record["rows"])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The share (rows,) of training rows that are more ordinary than each of `x` (rows, n_features)."""
        return share_below(self.distances, self.ordinary.distance(x))

    def columns(self, preprocessor: Preprocessor, cells: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The columns that do most to make each row unusual, with their values, as text (rows,)."""
        places, _ = top_places(preprocessor.by_column(self.ordinary.parts(x)), TOP_FEATURES, MINOR)
        return join_words(cell_words(preprocessor, cells, places))


def unusual_columns(
    unusual: Unusual | None, preprocessor: Preprocessor, cells: np.ndarray, x: np.ndarray
) -> dict[str, np.ndarray]:
    """What scoring writes. Both are empty for a model that was saved without `unusual`."""
    shares, words = np.full(len(x), np.nan), np.full(len(x), None, dtype=object)
    if unusual is not None:
        shares = unusual(x).round(4)
        if (named := shares >= EXPLAINED).any():
            words[named] = unusual.columns(preprocessor, cells[named], x[named])
    return {"unusual": shares, "unusual_columns": words}
