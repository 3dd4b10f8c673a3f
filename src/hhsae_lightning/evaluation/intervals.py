"""Paired bootstrap intervals. Every score meets the same resampled rows, so differences are paired."""

import copy

import numpy as np
from scipy import sparse, stats

DRAWS = 500
MOST_WEIGHTS = 40_000_000


class Bootstrap:
    """Resamples whole groups. `y` and `groups` are (rows,)."""

    def __init__(self, y: np.ndarray, groups: np.ndarray, seed: int = 0) -> None:
        self.names, self.groups = np.unique(groups, return_inverse=True)
        n, random = len(self.names), np.random.default_rng(seed)
        self.y = y
        self.weights = np.empty((n, min(DRAWS, max(MOST_WEIGHTS // n, 200))), np.float32)  # (groups, draws)
        for draw in range(self.weights.shape[1]):
            self.weights[:, draw] = np.bincount(random.integers(n, size=n), minlength=n)

    def on(self, y: np.ndarray, groups: np.ndarray) -> "Bootstrap":
        """The same draws, for other rows of these groups."""
        other = copy.copy(self)
        other.y, other.groups = y, np.searchsorted(self.names, groups)
        return other

    def counts(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positives and negatives (steps, draws) by falling score. Only the positives' scores make steps."""
        marks = np.unique(-scores[self.y == 1])
        steps = np.searchsorted(marks, -scores, "left") + np.searchsorted(marks, -scores, "right")

        def tally(rows: np.ndarray) -> np.ndarray:
            entries = (np.ones(rows.sum(), np.float32), (steps[rows], self.groups[rows]))
            return (sparse.csr_matrix(entries, (2 * len(marks) + 1, len(self.weights))) @ self.weights).astype(float)

        return tally(self.y == 1), tally(self.y == 0)

    @np.errstate(invalid="ignore")
    def auc(self, scores: np.ndarray) -> np.ndarray:
        """(draws,); NaN where a draw lacks a class."""
        positives, negatives = self.counts(scores)
        return (negatives * (positives.cumsum(0) - positives / 2)).sum(0) / (positives.sum(0) * negatives.sum(0))

    @np.errstate(invalid="ignore")
    def auprc(self, scores: np.ndarray) -> np.ndarray:
        positives, negatives = self.counts(scores)
        precision = positives.cumsum(0) / np.maximum((positives + negatives).cumsum(0), 1)
        return (positives * precision).sum(0) / positives.sum(0)


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.nanpercentile(draws, [2.5, 97.5])
    return float(low), float(high)


def share_interval(share: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's 95% interval for shares of `n` independent rows."""
    z = stats.norm.ppf(0.975)
    middle, reach = share + z**2 / (2 * n), z * np.sqrt(share * (1 - share) / n + z**2 / (4 * n**2))
    return np.maximum(middle - reach, 0) / (1 + z**2 / n), (middle + reach) / (1 + z**2 / n)


def holm(p: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted
