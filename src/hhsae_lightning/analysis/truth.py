"""Score found kinds against true ones, where those are known."""

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from hhsae_lightning.discovery.membership import NONE


def best_f1(truth: np.ndarray, found: np.ndarray) -> float:
    """For each true kind, the best F1 of any found set of rows against it; then the mean.

    `truth` (rows,) numbers the true kinds, with NONE for the background. `found` is (rows, sets) bool.
    """
    true = truth[:, None] == np.unique(truth[truth != NONE])
    shared = true.T.astype(float) @ found
    return float((2 * shared / (true.sum(0)[:, None] + found.sum(0))).max(1, initial=0).mean())


def score_kinds(kind: pd.Series, cases: np.ndarray, member: np.ndarray, by_rule: np.ndarray) -> dict[str, float]:
    """`kind` (rows,) is the truth of the `cases`, `member` (rows,) what was found, and `by_rule` (rows, rules) bool."""
    truth = np.where(cases, pd.factorize(kind, use_na_sentinel=False)[0], NONE)
    given = member != NONE
    return {
        "ari": adjusted_rand_score(truth[cases], member[cases]),
        "f1": best_f1(truth, member[:, None] == np.unique(member[given])),
        "rule_f1": best_f1(truth, by_rule),
        "precision": float(cases[given].mean()) if given.any() else np.nan,
    }
