"""The default way to find kinds: cut on the risk, cluster the cases, and teach a motif for each cluster."""

import warnings
from dataclasses import dataclass
from inspect import isclass

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.splits import FOLDS, folds_of
from hhsae_lightning.discovery.cases import Cases, Finder, cluster_chances, explainable_cases
from hhsae_lightning.discovery.confirm import one_per_group
from hhsae_lightning.discovery.examples import example_names, follow_examples
from hhsae_lightning.discovery.graph import GraphFinder, neighbour_graph, renumbered
from hhsae_lightning.discovery.lineage import Earlier, follow_earlier
from hhsae_lightning.discovery.membership import NONE, ByDirection, ByMotif
from hhsae_lightning.discovery.method import FEWEST_CASES, Clustering, Resample, cohort_rows, lifted_rate
from hhsae_lightning.discovery.motifs import teach_motifs
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.parts import bind
from hhsae_lightning.model.tuned import AnyNetwork, TunedNetwork
from hhsae_lightning.progress import progress
from hhsae_lightning.risk.prototypes import Whitening, fit_prototypes, likeness
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.teacher import out_of_fold_logits
from hhsae_lightning.risk.tuning import Tuner

SAME_EPISODES = 0.75  # of a phase's cases, whose episode also has the other phase
IN_ORDER = 0.8  # of the episodes with both, in which the same one comes first
FEWEST_EPISODES = 5
CLEAR_GAIN = 0.85  # the prototypes count if they bring the log loss below this share
TOP_SHARES = (0.01, 0.05, 0.2, 0.5)
# Folds train on each other's labels, so two cases that lie close by chance each lift the other's score, and hits
# come in pairs. So a p-value is about the square of the true one, which is held to 0.01 with
# Bonferroni's correction for eight tests: two scores at four shares.
SIGNAL_LEVEL = 1e-6
RECALL_WEIGHT = 5  # the square of the beta in F-beta: a case that no kind explains costs more than a false alarm
MIN_LIFT = 1.65  # the default of `discovery.min_lift`
ROUNDS = 2  # of resampling, in each of which every row is left out once


def join_phases(clusters: np.ndarray, cases: Part) -> np.ndarray:
    """Join the `clusters` (cases,) that follow each other within the same episodes. None of them is NONE.

    Two kinds that strike one entity at the same time have no order, and so stay apart.
    """
    table = cases.table
    if not table.entities or table.group is not None or table.time is None:
        return clusters
    times = pd.Series(pd.factorize(table.hidden[table.time].iloc[cases.rows], sort=True)[0])
    while True:
        by_cluster = times.groupby([cases.groups, clusters])
        sizes, middles = by_cluster.size().unstack(fill_value=0), by_cluster.median().unstack()  # (episodes, clusters)
        has, middle = (sizes > 0).to_numpy(float), middles.to_numpy()
        shared, together = sizes.to_numpy().T @ has / sizes.sum().to_numpy()[:, None], has.T @ has
        earlier = (middle[:, :, None] < middle[:, None]).sum(0)
        shared *= (np.maximum(earlier, earlier.T) >= IN_ORDER * together) & (together >= FEWEST_EPISODES)
        if shared.max() <= SAME_EPISODES:
            return clusters
        phase, other = sizes.columns[list(divmod(int(shared.argmax()), len(shared)))]
        clusters = np.where(clusters == phase, other, clusters)


def out_of_fold_likeness(rows: Rows, whitening: Whitening, seed: int) -> np.ndarray:
    whitened, folds, scores = whitening(rows.x), folds_of(rows.y, rows.groups, seed), np.zeros(len(rows))
    for fold in range(FOLDS):
        if (seen := rows.cases & (folds != fold)).any():
            scores[folds == fold] = likeness(whitened[folds == fold], *fit_prototypes(whitened[seen], seed))
    return scores


def calibrated(scores: np.ndarray, rows: Rows) -> tuple[np.ndarray, float]:
    """A logistic fit on `scores` (rows, n): its logits (rows,) and their log loss."""
    model = LogisticRegression(solver="newton-cholesky")
    with warnings.catch_warnings(action="ignore"):  # a constant score
        logits = model.fit(scores, rows.cases, sample_weight=rows.weights).decision_function(scores)
    loss = log_loss(rows.cases, special.expit(logits), sample_weight=rows.weights)
    return logits, loss


def has_signal(scores: np.ndarray, rows: Rows, level: float = SIGNAL_LEVEL) -> bool:
    """Do cases gather at the top of these out-of-fold scores, beyond any doubt?"""
    single = one_per_group(rows.groups)
    cases = rows.cases[single][np.argsort(-scores[single], kind="stable")]
    tops = np.ceil(np.array(TOP_SHARES) * len(cases)).astype(int)
    return bool(stats.hypergeom.sf(np.cumsum(cases)[tops - 1] - 1, len(cases), cases.sum(), tops).min() < level)


def choose_cut(logits: np.ndarray, rows: Rows, min_lift: float) -> float:
    """The logit above which a row raises the F-score, and is `min_lift` times as likely as others to be a case.

    For a calibrated score the best cut follows from the best F-score alone, which is steadier than its place.
    """
    order = np.argsort(-logits)
    hits, taken = np.cumsum((rows.weights * rows.cases)[order]), np.cumsum(rows.weights[order])
    best = (hits / (RECALL_WEIGHT * hits[-1] + taken)).max()
    return float(special.logit(max(best, lifted_rate(rows.base_rate, min_lift))))


def out_of_fold_risk(
    boosted: np.ndarray, rows: Rows, whitening: Whitening, seed: int
) -> tuple[np.ndarray, bool] | None:
    """Logits (rows,) that stand for the network's on rows that it has not seen, and whether prototypes have a part.

    `boosted` holds the boosters' out-of-fold logits. The result is None if nothing tells cases from other rows.
    """
    alike = out_of_fold_likeness(rows, whitening, seed)
    if not has_signal(boosted, rows) and not has_signal(alike, rows):
        return None
    (logits, loss), (blended, blended_loss) = (calibrated(s, rows) for s in (boosted[:, None], np.c_[boosted, alike]))
    return (blended, True) if blended_loss < CLEAR_GAIN * loss else (logits, False)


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


@dataclass(frozen=True)
class Clusterer:
    """Clusters the explainable cases among any of the rows, as the settings say."""

    part: Part
    places: np.ndarray  # (cases,), among the rows
    cases: Cases
    examples: np.ndarray  # (cases,): the number of the name that an analyst gave, or NONE
    earlier: np.ndarray  # (cases,): the kind that an earlier model gives, or NONE
    passes: np.ndarray  # (cases,): whether the out-of-fold risk passes the cut
    settings: DiscoverySettings
    seed: int

    def __call__(self, seen: np.ndarray) -> np.ndarray:
        """The cluster (rows,) of each case that is marked in `seen` and can be explained, and NONE elsewhere."""
        found, own, settings = np.full(len(seen), NONE), seen[self.places], self.settings
        if own.sum() < FEWEST_CASES:
            return found
        cases = self.cases.select(own)
        if finder := own_finder(settings):
            clusters = checked_clusters(finder(cases), cases)
        else:
            clusters = GraphFinder(settings.min_share, settings.n_modules, self.seed)(cases)
            if settings.n_modules is None:
                clusters = renumbered(join_phases(clusters, self.part.select(self.places[own])))
            if (self.examples[own] != NONE).any():
                clusters = follow_examples(neighbour_graph(cases), clusters, self.examples[own])
            if (self.earlier != NONE).any():
                clusters = follow_earlier(clusters, self.earlier[own], self.passes[own])
        found[self.places[own]] = renumbered(clusters)
        return found


def find_by_cases(
    network: AnyNetwork,
    data: Dataset,
    settings: DiscoverySettings,
    tuning: RiskSettings,
    seed: int,
    earlier: Earlier | None,
    tuner: Tuner,
) -> Clustering:
    """`network` is tuned on the risk of being one of the cases, unless those are too few for that."""
    part = Part(data.table, np.sort(np.r_[data.train.rows, data.val.rows]), data.preprocessor)
    part = part.keep_cases(settings.max_rows, seed)
    rows, none = cohort_rows(part, settings.cohort), np.full(len(part), NONE)
    rounds = [folds_of(rows.y, rows.groups, own) for own in range(seed, seed + ROUNDS)]
    subsets = [folds != fold for folds in rounds for fold in range(FOLDS)]
    nothing = Clustering(network, ByDirection([]), part, rows, [Resample(seen, none, none) for seen in subsets])
    if not isinstance(network, TunedNetwork) or rows.rare_count < 2 * FEWEST_CASES:
        return nothing
    whitening = Whitening.fit(data.preprocessor, network.autoencoder, rows)
    if (risk := out_of_fold_risk(out_of_fold_logits(rows, seed), rows, whitening, seed)) is None:
        return nothing

    logits, in_residual = risk
    cut = choose_cut(logits, rows, MIN_LIFT if settings.min_lift is None else settings.min_lift)
    examples = example_names(part, rows.cases, settings.examples)[0]
    places = explainable_cases(rows, logits, cut, examples != NONE, seed)
    cases = Cases.of(rows, places, special.expit(logits[places]), network, whitening)
    kept = none if earlier is None else earlier.assign(part, rows)
    clusterer = Clusterer(part, places, cases, examples[places], kept[places], logits[places] > cut, settings, seed)
    if (clusters := clusterer(np.ones(len(rows), bool))).max() == NONE:
        return nothing

    # The network has seen every label, so in a resample plain classifiers stand in for its motifs and for its risk.
    passes, passes_unseen, resamples = network.logit(rows.x) > cut, logits > cut, []
    for seen in progress("Resampling", subsets):
        again, risky = clusterer(seen), passes | passes_unseen
        if again.max() > NONE:
            again[risky] = cluster_chances(rows, again, whitening, rows.x[risky]).argmax(1)
        resamples.append(Resample(seen, np.where(passes, again, NONE), np.where(passes_unseen, again, NONE)))

    network = teach_motifs(network, cut, rows, clusters, whitening, tuning, seed, tuner)
    membership = ByMotif(cut, numbers=list(range(clusters.max() + 1)), in_residual=in_residual)
    return Clustering(network, membership, part, rows, resamples, logits)
