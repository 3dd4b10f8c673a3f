"""The default way to find kinds: cut on the risk, cluster the cases that can be explained, and learn to sort rows."""

import warnings
from inspect import isclass

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.splits import FOLDS, folds_of
from hhsae_lightning.discovery.cases import Cases, Finder, Whitening
from hhsae_lightning.discovery.examples import example_names, follow_examples
from hhsae_lightning.discovery.finders.graph import FEWEST_CASES, GraphFinder, neighbour_graph, renumbered
from hhsae_lightning.discovery.gate import fit_gate
from hhsae_lightning.discovery.lineage import Earlier, follow_earlier
from hhsae_lightning.discovery.membership import NONE, ByDirection, ByGate, Membership, Sorter
from hhsae_lightning.discovery.method import Method, Resample, cohort_rows, raised
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.model.parts import bind
from hhsae_lightning.risk.reasons import column_effects
from hhsae_lightning.risk.score import RiskScore
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.student import fit_score
from hhsae_lightning.risk.teacher import honest_logits

MIN_LIFT = 1.65  # the default of `discovery.min_lift`
EXPLAINABLE_LIFT = 1.5  # a case with less out-of-fold risk than this looks like everyone else
MOST_CASES = 1500  # that a finder gets; more are sampled, which keeps the time linear
TEST_CASES = 40  # with fewer among the test rows, every row is held out in turn
ROUNDS = 2  # of resampling, in each of which every row is left out once


def searched_part(data: Dataset, settings: DiscoverySettings, seed: int) -> Part:
    rows = np.sort(np.r_[data.train.rows, data.val.rows])
    return Part(data.table, rows, data.preprocessor).keep_cases(settings.max_rows, seed)


def boosted_logits(data: Dataset, settings: DiscoverySettings, seed: int) -> np.ndarray | None:
    """Out-of-fold logits of the searched rows, which need no network. None if there are too few cases to search."""
    rows = cohort_rows(searched_part(data, settings, seed), settings.cohort)
    return None if rows.rare_count < 2 * FEWEST_CASES else honest_logits(rows, rows.groups, seed)


def own_finder(settings: DiscoverySettings) -> Finder | None:
    """The user's, if there is one. A class is built with its keywords, and a function has them bound."""
    if settings.finder is None:
        return None
    named = bind(settings.finder, "discovery.finder")
    try:
        finder = named() if isclass(named.func) else named
    except TypeError as error:
        raise UserError(f"discovery.finder cannot be built: {error}.") from error
    if not callable(finder):
        raise UserError("discovery.finder needs a __call__(self, cases) that returns a whole number for each case.")
    return finder


def checked_clusters(found: object, cases: Cases) -> np.ndarray:
    clusters = np.asarray(found)
    if clusters.shape != (len(cases),) or clusters.dtype.kind not in "iub" or (clusters < NONE).any():
        raise UserError(
            f"discovery.finder must return a whole number for each of the {len(cases):,} cases, and -1 for none. "
            f"It returned {clusters.dtype} values of shape {clusters.shape}, such as {clusters.ravel()[:3].tolist()}."
        )
    return clusters.astype(int)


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


class ByCases(Method):
    def __init__(
        self,
        fitted: Fitted,
        data: Dataset,
        settings: DiscoverySettings,
        seed: int,
        risk: RiskScore | None,
        risk_settings: RiskSettings,
        earlier: Earlier | None = None,
        boosted: np.ndarray | None = None,
    ) -> None:
        self.fitted, self.data, self.settings, self.seed = fitted, data, settings, seed
        self.part = searched_part(data, settings, seed)
        self.rows = rows = cohort_rows(self.part, settings.cohort)
        self.gating = None
        boosted = boosted_logits(data, settings, seed) if boosted is None else boosted
        if boosted is None:
            return

        def score() -> tuple[RiskScore, bool]:
            if risk is not None and settings.cohort is None:
                return risk, True
            is_val = np.isin(self.part.rows, data.val.rows)
            is_val &= rows.select(~is_val).rare_count >= FEWEST_CASES
            return fit_score(fitted, rows.select(~is_val), rows.select(is_val), risk_settings, seed), False

        self.whitening = Whitening.fit(fitted, rows)
        lift = MIN_LIFT if settings.min_lift is None else settings.min_lift
        self.gating = fit_gate(score, boosted, rows, self.whitening, lift, seed)
        if self.gating is None:
            return
        self.logits, self.gate = self.gating.honest, self.gating.gate
        self.examples = example_names(self.part, rows.cases, settings.examples)[0]
        self.earlier = np.full(len(rows), NONE) if earlier is None else earlier.assign(self.part, rows)
        likely = self.logits > min(special.logit(raised(rows.base_rate, EXPLAINABLE_LIFT)), self.gate.cut)
        named = self.examples != NONE
        places = np.flatnonzero(rows.cases & (likely | named))
        turns = np.random.default_rng(seed).exponential(size=len(places)) / rows.weights[places].clip(1e-12)
        self.places = np.sort(places[np.argsort(turns * ~named[places], kind="stable")[:MOST_CASES]])
        x, preprocessor = rows.x[self.places], fitted.preprocessor
        effects = column_effects(self.gate.score, preprocessor, x)[:, preprocessor.owners]
        centred, risks = x - self.whitening.centre, special.expit(self.logits[self.places])
        self.cases = Cases(
            x,
            centred @ self.whitening.with_context,
            self.whitening(x),
            np.sqrt(effects.clip(0)) * np.sign(centred),
            centred * np.sqrt(np.abs(effects).sum(0) / max(len(effects), 1)),
            risks,
            risks / rows.base_rate,
            int(rows.cases.sum()),
        )

    def cluster(self, seen: np.ndarray) -> np.ndarray:
        """The cluster (rows,) of each case that is marked in `seen` and can be explained, and NONE elsewhere."""
        found = np.full(len(self.rows), NONE)
        if self.logits is None or len(places := self.places[seen[self.places]]) < FEWEST_CASES:
            return found
        cases = self.cases.select(seen[self.places])
        if finder := own_finder(self.settings):
            clusters = checked_clusters(finder(cases), cases)
        else:
            clusters = GraphFinder(self.settings.min_share, self.seed)(cases)
            if (self.examples[places] != NONE).any():
                clusters = follow_examples(neighbour_graph(cases), clusters, self.examples[places])
            if (self.earlier != NONE).any():
                clusters = follow_earlier(clusters, self.earlier[places], self.logits[places] > self.gate.cut)
        found[places] = renumbered(clusters)
        return found

    def sorter(self, seen: np.ndarray) -> Sorter | None:
        clusters = self.cluster(seen)
        known = clusters != NONE
        return fit_sorter(self.rows.x[known], clusters[known], self.whitening) if known.any() else None

    def fit(self) -> Membership:
        if (sorter := self.sorter(np.ones(len(self.rows), bool))) is None:
            return ByDirection([])
        return ByGate(self.gate, sorter, numbers=list(range(len(sorter.offsets))))

    def resample(self) -> list[Resample]:
        rows, found = self.rows, []
        passes = self.logits is not None and self.gate.logit(rows.x) > self.gate.cut
        for seed in range(self.seed, self.seed + ROUNDS):
            folds = folds_of(rows.y, rows.groups, seed)
            for seen in (folds != fold for fold in range(FOLDS)):
                if self.logits is None or (sorter := self.sorter(seen)) is None:
                    found.append(Resample(seen, *np.full((2, len(rows)), NONE)))
                else:
                    clusters = sorter.groups(rows.x)
                    found.append(
                        Resample(
                            seen,
                            np.where(passes, clusters, NONE),
                            np.where(self.logits > self.gate.cut, clusters, NONE),
                        )
                    )
        return found

    def confirming_rows(self) -> tuple[str, Part]:
        test = self.data.test
        return "test" if in_cohort(
            test, self.settings.cohort, "discovery.cohort"
        ).sum() >= TEST_CASES else "cross_fit", test
