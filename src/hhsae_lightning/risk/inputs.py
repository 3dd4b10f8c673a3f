"""What the network is tuned on: the rows that the teacher labels, and ramps where the teacher cuts."""

from itertools import pairwise

import numpy as np

from hhsae_lightning.data.rows import Rows

CASE_SHARE = 0.2  # of the draws go to the rarer class, which matters most
MOST_KNOTS = 32  # of one feature
STEP = 0.004  # half the width of the steepest ramp, in a feature's units: far above what rounding can move


def draw_chances(train: Rows, case_share: float = CASE_SHARE) -> np.ndarray:
    """How likely each row (rows,) is to be drawn."""
    everyone = train.weights / train.weights.sum()
    rare = everyone * (train.y == (everyone @ train.y < 0.5))
    return (1 - case_share) * everyone + case_share * rare / rare.sum()


def mixed_rows(
    train: Rows, owners: np.ndarray, count: int, random: np.random.Generator, case_share: float
) -> np.ndarray:
    """Training rows with up to half of their columns taken from another row -> (count, n_features).

    `owners` (n_features,) is each feature's column.
    """
    rows = np.empty((count, train.x.shape[1]), np.float32)
    pairs = random.choice(len(train.y), (count, 2), p=draw_chances(train, case_share))
    blocks = count // 4096 + 1
    for block, pair in zip(np.array_split(rows, blocks), np.array_split(pairs, blocks), strict=True):
        swapped = random.random((len(block), owners.max() + 1), np.float32) < 0.5 * random.random((len(block), 1))
        block[:] = np.where(swapped[:, owners], train.x[pair[:, 1]], train.x[pair[:, 0]])
    return rows


def knots_of(cuts: np.ndarray, gains: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` knots, dense where the gain is. A cut with much gain gets one on either side: a step."""
    sides, gains = np.r_[cuts - STEP, cuts + STEP], np.r_[gains, gains]
    order = np.argsort(sides)
    reached = gains[order].cumsum() / gains.sum()
    return sides[order][np.searchsorted(reached, (np.arange(count) + 0.5) / count)]


def choose_ramps(splits: np.ndarray, x: np.ndarray, count: int) -> np.ndarray:
    """The feature, start and end (n_ramps, 3) of each ramp. `splits` is as `Trees.splits` gives it.

    There are about `count` knots, which the features share by the root of their gain.
    """
    features, cuts, gains = splits.T
    low, high = x.min(0), x.max(0)
    is_flag = ((x == low) | (x == high)).all(0)  # its one weight says all that can be said
    claims = np.sqrt(np.bincount(features.astype(int), gains, x.shape[1])) * ~is_flag
    allowed = np.minimum(count * claims / max(claims.sum(), 1e-12), MOST_KNOTS).round().astype(int)
    lines: list[tuple[float, float, float]] = []
    for feature in np.flatnonzero(allowed).tolist():
        inner = knots_of(cuts[features == feature], gains[features == feature], allowed[feature])
        knots = np.unique(np.r_[low[feature], inner, high[feature]])
        lines += [(feature, start, end) for start, end in pairwise(knots) if end - start > STEP]
    return np.array(lines, float).reshape(-1, 3)
