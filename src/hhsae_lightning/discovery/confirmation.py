"""Do the modules hold on test rows, and under other seeds? This only reports: nothing is chosen by it."""

import numpy as np
import pandas as pd
from scipy import stats

from hhsae_lightning.discovery.membership import tally
from hhsae_lightning.evaluation.intervals import holm, share_interval

ALPHA = 0.01


def confirm(member: np.ndarray, y: np.ndarray, groups: np.ndarray, n_modules: int) -> pd.DataFrame:
    """Lift and a one-sided exact test per module. All three arrays are (test rows,)."""
    rows, cases = tally(member, n_modules), tally(member, n_modules, y).astype(int)
    # Rows of one group are not independent, so the test takes one of each and the interval counts groups.
    order = np.random.default_rng(0).permutation(len(y))
    single = order[np.unique(groups[order], return_index=True)[1]]
    drawn, hits = tally(member[single], n_modules), tally(member[single], n_modules, y[single])
    p = holm(stats.hypergeom.sf(hits - 1, len(single), y[single].sum(), drawn))
    units = np.array([len(np.unique(groups[member == number])) for number in range(n_modules)], float)
    with np.errstate(invalid="ignore", divide="ignore"):
        base, share = y.sum() / np.float64(len(y)), cases / rows
        low, high = share_interval(share, units)
    confirmed = pd.array(p < ALPHA if len(y) else [None] * n_modules, dtype="boolean")
    lifts = {"lift": share / base, "lift_low": low / base, "lift_high": high / base}
    return pd.DataFrame({**lifts, "p_adjusted": p, "confirmed": confirmed, "test_rows": rows, "test_positives": cases})


def stability(member: np.ndarray, refits: list[np.ndarray], n_modules: int) -> np.ndarray:
    """Per module, the mean over refits of its rows' best Jaccard overlap with one of theirs. NaN with no refit."""

    def best_overlap(rows: np.ndarray, other: np.ndarray) -> float:
        count = other.max(initial=-1) + 1
        shared = tally(other[rows], count)
        return float((shared / (rows.sum() + tally(other, count) - shared).clip(1)).max(initial=0))

    if not refits:
        return np.full(n_modules, np.nan)
    return np.array(
        [np.mean([best_overlap(member == number, other) for other in refits]) for number in range(n_modules)]
    )
