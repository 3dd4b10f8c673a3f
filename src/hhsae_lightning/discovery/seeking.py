"""The default way to find kinds: gate by risk, group the cases that can be explained, and learn to sort rows."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from hhsae_lightning.discovery.gating import Gating, raised
from hhsae_lightning.discovery.grouping import FEWEST_CASES, Views, follow_examples, group_cases
from hhsae_lightning.discovery.lineage import follow_earlier
from hhsae_lightning.discovery.membership import NONE, ByGate, Sorter
from hhsae_lightning.discovery.pool import Pool, Whitening
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.risk.reasons import column_effects

EXPLAINABLE_LIFT = 1.5  # a case with less out-of-fold risk than this looks like everyone else
EVIDENCE = (5, 25)  # that a kind needs in a small study, which confirms on all its rows, and in a large one
GRAPH_CASES = 1500  # more are sampled, which keeps the time linear


@dataclass(frozen=True)
class Hints:
    """What the analyst knows. Both are (pool rows,), and NONE where they say nothing."""

    examples: np.ndarray  # a number for each name given to a few cases
    earlier: np.ndarray  # a number for each kind of an earlier model


def fit_sorter(x: np.ndarray, groups: np.ndarray, whitening: Whitening) -> Sorter:
    """On the features (cases, n_features) and their whitened residual, which folds back into them."""
    count, width = len(np.unique(groups)), x.shape[1]
    if count == 1:
        return Sorter(np.zeros((1, width)), np.zeros(1))
    with warnings.catch_warnings(action="ignore"):  # stopping early only regularises
        model = LogisticRegression(C=0.3, max_iter=40, tol=1e-3).fit(np.c_[x, whitening(x)], groups)
    weights, offsets = model.coef_, model.intercept_
    if count == 2:
        weights, offsets = np.r_[-weights, weights] / 2, np.r_[-offsets, offsets] / 2
    on_features, shifts = whitening.pulled_back(weights[:, width:])
    return Sorter(weights[:, :width] + on_features, offsets + shifts)


@dataclass(frozen=True)
class Seeker:
    """Holds what resampling leaves as it is: the gate, and the views of the cases."""

    pool: Pool
    whitening: Whitening
    gating: Gating
    rows: np.ndarray  # (cases,): the places in the pool of the cases in `views`
    views: Views
    hints: Hints
    min_share: float
    seed: int

    @classmethod
    def of(
        cls, fitted: Fitted, pool: Pool, whitening: Whitening, gating: Gating, hints: Hints, min_share: float, seed: int
    ) -> "Seeker":
        likely = gating.honest > min(special.logit(raised(pool.base_rate, EXPLAINABLE_LIFT)), gating.gate.cut)
        named, random = hints.examples != NONE, np.random.default_rng(seed)
        rows = np.flatnonzero(pool.cases & (likely | named))
        # The heavier a row, the likelier it is kept; an example always is.
        turns = random.exponential(size=len(rows)) / pool.weights[rows].clip(1e-12) * ~named[rows]
        rows = np.sort(rows[np.argsort(turns, kind="stable")[:GRAPH_CASES]])
        x, preprocessor = pool.x[rows], fitted.preprocessor
        effects = column_effects(gating.gate.score, preprocessor, x)[:, preprocessor.owners]
        centred = x - whitening.centre
        views = Views.of(
            whitening(x), centred, centred @ whitening.with_context, effects, special.expit(gating.honest[rows])
        )
        return cls(pool, whitening, gating, rows, views, hints, min_share, seed)

    def standing(self, cases: np.ndarray) -> np.ndarray:
        """What each of `cases` (n,) adds to the evidence that a kind needs, to have a chance of being confirmed.

        The evidence is a log-likelihood ratio against the base rate. A resample is held to the same need.
        """
        lift = (self.views.risk[cases] / self.pool.base_rate).clip(1)
        needed = np.clip(self.pool.cases.sum() / EVIDENCE[1], *EVIDENCE)
        return (np.log(lift) - 1 + 1 / lift) / needed * len(self.rows) / len(cases)

    def find(self, seen: np.ndarray) -> ByGate | None:
        """From the pool rows marked in `seen` (rows,). None if too few of their cases can be explained."""
        cases = np.flatnonzero(seen[self.rows])
        if len(cases) < FEWEST_CASES:
            return None
        rows = self.rows[cases]
        groups = group_cases(self.views, cases, self.standing(cases), self.min_share, self.seed)
        if (self.hints.examples[rows] != NONE).any():
            groups = follow_examples(self.views, cases, groups, self.hints.examples[rows])
        if (self.hints.earlier != NONE).any():
            groups = follow_earlier(groups, self.hints.earlier[rows], self.gating.honest[rows] > self.gating.gate.cut)
        if not (grouped := groups != NONE).any():
            return None
        return ByGate(self.gating.gate, fit_sorter(self.pool.x[rows[grouped]], groups[grouped], self.whitening))
