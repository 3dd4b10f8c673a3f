"""Paired bootstrap intervals. Every score meets the same resampled rows, so differences are paired."""

import copy
import zlib

import numpy as np
from scipy import sparse, stats

DRAWS = 500
MOST_REPEATS = 40_000_000
UNSEEN_CASES = 2.0  # on average, in a draw


class Bootstrap:
    """Resamples whole groups. `y`, `groups` and `weights` are (rows,); a weight is how many rows one stands for.

    Resampling can only repeat the cases at hand, so with few of them it is far too sure: one case gives the same AUC
    in every draw. Each draw therefore also holds unseen cases, which the score finds or misses by chance.
    """

    def __init__(self, y: np.ndarray, groups: np.ndarray, seed: int = 0, weights: np.ndarray | None = None) -> None:
        self.names, self.groups = np.unique(groups, return_inverse=True)
        n, random = len(self.names), np.random.default_rng(seed)
        self.y, self.seed = y, seed
        self.row_weights = np.ones(len(y)) if weights is None else weights
        self.repeats = np.empty((n, min(DRAWS, max(MOST_REPEATS // n, 200))), np.float32)  # (groups, draws)
        for draw in range(self.repeats.shape[1]):
            self.repeats[:, draw] = np.bincount(random.integers(n, size=n), minlength=n)

    def on(self, y: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> "Bootstrap":
        """The same draws, for other rows of these groups."""
        other = copy.copy(self)
        other.y, other.groups = y, np.searchsorted(self.names, groups)
        other.row_weights = np.ones(len(y)) if weights is None else weights
        return other

    def counts(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positives and negatives (steps, draws) by falling score. Only the positives' scores make steps."""
        marks = np.unique(-scores[self.y == 1])
        steps = np.searchsorted(marks, -scores, "left") + np.searchsorted(marks, -scores, "right")

        def tally(rows: np.ndarray) -> np.ndarray:
            entries = (self.row_weights[rows].astype(np.float32), (steps[rows], self.groups[rows]))
            return (sparse.csr_matrix(entries, (2 * len(marks) + 1, len(self.repeats))) @ self.repeats).astype(float)

        return tally(self.y == 1), tally(self.y == 0)

    def independent_cases(self) -> float:
        """How many unrelated rows of equal weight the smaller class is worth (Kish's effective size, over groups)."""
        totals = (np.bincount(self.groups, self.row_weights * (self.y == label)) for label in (0, 1))
        return min(total.sum() ** 2 / (total @ total) if total.any() else 1.0 for total in totals)

    def with_unseen_cases(self, draws: np.ndarray) -> np.ndarray:
        """Move each of `draws` toward 0 or 1, by the share of the cases that are unseen in it."""
        cases = self.independent_cases()
        shares = np.random.default_rng(self.seed).beta(UNSEEN_CASES, cases, len(draws))
        # Two scores may disagree on an unseen case, unless they agree on all the others. So each tosses its own coin.
        coin = np.random.default_rng([self.seed, zlib.crc32(np.nan_to_num(draws).round(6).tobytes())])
        mean = np.nansum(draws) / max(np.isfinite(draws).sum(), 1)
        found = coin.random(len(draws)) < np.clip((cases * mean + 2) / (cases + 4), 0.1, 0.9)
        return draws + shares * (found - draws)

    def unseen_alarms(self) -> np.ndarray:
        """The weight (draws,) of the false alarms at the very top that a thinned background has missed.

        The smaller the sample, the likelier that it holds none of them. Jeffreys' prior counts half a row for that.
        """
        rows, weights = (np.bincount(self.y.astype(int), counts, 2) for counts in (None, self.row_weights))
        other, case = weights / rows.clip(1)
        return max(other - case, 0) * np.random.default_rng([self.seed, 1]).gamma(0.5, size=self.repeats.shape[1])

    @np.errstate(invalid="ignore")
    def auc(self, scores: np.ndarray) -> np.ndarray:
        """(draws,); NaN where a draw lacks a class."""
        positives, negatives = self.counts(scores)
        wins = (negatives * (positives.cumsum(0) - positives / 2)).sum(0)
        return self.with_unseen_cases(wins / (positives.sum(0) * negatives.sum(0)))

    @np.errstate(invalid="ignore")
    def auprc(self, scores: np.ndarray) -> np.ndarray:
        positives, negatives = self.counts(scores)
        precision = positives.cumsum(0) / np.maximum((positives + negatives).cumsum(0) + self.unseen_alarms(), 1e-12)
        return self.with_unseen_cases((positives * precision).sum(0) / positives.sum(0))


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
