"""Teach the network a motif for each cluster of cases."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.risk.prototypes import Whitening
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.tuning import TuningRows, tune_motifs

MIXED_ROWS = 30_000
CASE_SHARE = 0.6  # of the rows that are mixed, so that many of them pass the cut


def cluster_chances(rows: Rows, clusters: np.ndarray, whitening: Whitening, x: np.ndarray) -> np.ndarray:
    """The chance of each cluster (len(x), n_clusters), by logistic regression on the `rows` that are in one."""
    if clusters.max() == 0 or not len(x):
        return np.ones((len(x), clusters.max() + 1))
    known = rows.x[clusters != NONE]
    with warnings.catch_warnings(action="ignore"):  # stopping early only regularises
        model = LogisticRegression(C=0.3, max_iter=40, tol=1e-3)
        model.fit(np.c_[known, whitening(known)], clusters[clusters != NONE])
    return model.predict_proba(np.c_[x, whitening(x)])


def teach_motifs(
    network: TunedNetwork,
    cut: float,
    rows: Rows,
    clusters: np.ndarray,
    whitening: Whitening,
    settings: RiskSettings,
    seed: int,
    device: str = "cpu",
) -> TunedNetwork:
    """`clusters` (rows,) numbers the clusters of some cases from 0, and is NONE elsewhere.

    A few hundred cases would be learned by heart, so mixed rows that pass the `cut` are given clusters too.
    """
    settings = replace(settings, lessons=min(settings.lessons, MIXED_ROWS))
    drawn = TuningRows.draw(whitening.fitted, rows, settings, np.random.default_rng(seed), CASE_SHARE)
    chances, passes = np.zeros((len(drawn.mixed), clusters.max() + 1)), network.logit(drawn.mixed) > cut
    chances[passes] = cluster_chances(rows, clusters, whitening, drawn.mixed[passes])
    known = clusters != NONE
    return tune_motifs(network, drawn, chances, rows.x[known], clusters[known], settings, seed, device)
