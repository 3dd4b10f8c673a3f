"""The default finder: link each case to its nearest neighbours, cut that graph, and join the pieces of one kind."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, stats

from hhsae_lightning.discovery.cases import Cases
from hhsae_lightning.discovery.communities import graph_communities
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.discovery.method import FEWEST_CASES
from hhsae_lightning.model.autoencoder import unit

NEIGHBOURS = 15
# With many cases, each has this share of them as neighbours. Uncertain cases are more alike by chance, so get more.
SURE_SHARE, UNSURE_SHARE = 1 / 40, 1 / 14
UNSURE_RISK = 0.5  # cases are uncertain if their mean risk is lower
RESOLUTION = 0.5
# Two clusters have one cause from such a cosine of their reasons, within such a distance of their means. The distance
# is in standard deviations of the ordinary rows, any two parts of which lie about 2 to 4 apart.
ONE_CAUSE = ((0.8, 4.5), (0.98, 7.0))
SAME_KIND = 0.94  # the `similarity` above which two clusters are joined
# The log-likelihood ratio that a kind needs in a small study, which confirms on all its rows, and in a large one.
EVIDENCE = (5, 25)
# A gap holds at most this share of the cases that a window as wide holds on each side, and is this unlikely by chance.
GAP_SHARE, GAP_LEVEL = 0.25, 1e-3
SAME_WAY = 0.9  # the cosine above which the two sides of a gap lie the same way from the ordinary rows


def shared_neighbours(view: np.ndarray, count: int) -> sparse.csr_matrix:
    """Link each row of `view` to its `count` nearest -> (cases, cases).

    A link's weight is the Jaccard overlap of the neighbours of its two ends.
    """
    points, size = view.astype(np.float32), min(count + 1, len(view))  # a case is its own nearest neighbour
    lengths = np.square(points).sum(1)
    nearest = np.argpartition(lengths[:, None] + lengths - 2 * points @ points.T, size - 1, axis=1)[:, :size]
    starts = np.arange(len(view) + 1) * size
    near = sparse.csr_matrix((np.ones(nearest.size), nearest.ravel(), starts), (len(view), len(view)))
    in_common, linked = near @ near.T, (near + near.T) > 0
    links = sparse.triu(in_common.multiply(linked), 1, format="csr")
    links.data /= 2 * size - links.data
    return links + links.T


def views_of(cases: Cases) -> list[np.ndarray]:
    """In the first two only a case's direction counts."""
    return [unit(cases.residual), unit(cases.reasons), cases.weighted]


def neighbour_graph(cases: Cases) -> sparse.csr_matrix:
    """The sum (cases, cases) of the graphs of the views."""
    share = UNSURE_SHARE if cases.risk.mean() < UNSURE_RISK else SURE_SHARE
    count = max(min(NEIGHBOURS, len(cases) // 5), int(share * len(cases)), 1)
    return sum(shared_neighbours(view, count) for view in views_of(cases))


def similarity(cases: Cases, graph: sparse.csr_matrix, in_cluster: np.ndarray) -> np.ndarray:
    """Of each pair of the clusters `in_cluster` (cases, clusters) -> (clusters, clusters).

    It is the cosine of their means, plus the share of each one's links that lead to the other.
    """
    means = [unit(in_cluster.T @ view) for view in (cases.whitened, cases.reasons, cases.weighted)]
    cosines = np.mean([mean @ mean.T for mean in means], axis=0)
    links = in_cluster.T @ (graph @ in_cluster)
    crossing = links / links.sum(1).clip(1e-12)
    return np.where(np.eye(len(links), dtype=bool), -np.inf, cosines + crossing + crossing.T)


def log_likelihood_ratio(lift: np.ndarray) -> np.ndarray:
    """What one case adds to the evidence that its cluster's rate is `lift` times the base rate."""
    return np.log(lift) - 1 + 1 / lift


def renumbered(clusters: np.ndarray) -> np.ndarray:
    """From 0, with no number skipped. NONE stays."""
    return np.where(clusters == NONE, NONE, np.searchsorted(np.unique(clusters[clusters != NONE]), clusters))


def joined(clusters: np.ndarray, cluster: int, other: int) -> np.ndarray:
    return renumbered(np.where(clusters == cluster, other, clusters))


def join_clusters(cases: Cases, graph: sparse.csr_matrix, clusters: np.ndarray, fewest: float) -> np.ndarray:
    """Leiden cuts even one round cloud in pieces, so join the most similar pair while it is similar enough.

    Then a cluster joins the one most like it if it has under `fewest` cases, or if its cases are uncertain and give
    too little evidence for it ever to be confirmed.
    """
    evidence = log_likelihood_ratio(cases.lift.clip(1)) * cases.stands_for
    needed = np.clip(cases.total / EVIDENCE[1], *EVIDENCE)
    while clusters.max() > 0:
        in_cluster = np.eye(clusters.max() + 1)[clusters]
        similar, sizes = similarity(cases, graph, in_cluster), in_cluster.sum(0)
        support = np.where(cases.risk @ in_cluster > UNSURE_RISK * sizes, np.inf, evidence @ in_cluster)
        if similar.max() > SAME_KIND:
            joining = similar.max(1).argmax()
        elif support.min() < needed:
            joining = support.argmin()
        elif sizes.min() < fewest:
            joining = sizes.argmin()
        else:
            break
        clusters = joined(clusters, joining, similar[joining].argmax())
    return clusters


def join_one_cause(cases: Cases, clusters: np.ndarray) -> np.ndarray:
    """Kinds differ in why they are risky, or in a structure that ordinary rows lack. Other clusters are joined."""
    while clusters.max() > 0:
        means = np.eye(clusters.max() + 1)[clusters].T / np.bincount(clusters)[:, None]
        reasons, x, whitened = unit(means @ np.abs(cases.reasons)), means @ cases.x, means @ cases.whitened
        is_one_side = x[:, None] * x > -1  # a column that is low in one and high in the other is two reasons
        cosines = np.triu((reasons[:, None] * reasons * is_one_side).sum(2), 1)
        distances = np.linalg.norm(whitened[:, None] - whitened, axis=2)
        cosines *= np.any([(cosines > least) & (distances < most) for least, most in ONE_CAUSE], axis=0)
        if not cosines.any():
            break
        clusters = joined(clusters, *divmod(int(cosines.argmax()), len(cosines)))
    return clusters


def sorted_by_reasons(cases: Cases, clusters: np.ndarray) -> np.ndarray:
    """A few rounds of k-means on the reasons. Uncertain cases lie among ordinary rows, and differ in nothing else."""
    reasons = unit(np.abs(cases.reasons))
    for _ in range(5):
        clusters = renumbered((reasons @ unit(np.eye(clusters.max() + 1)[clusters].T @ reasons).T).argmax(1))
    return clusters


def beyond_a_gap(view: np.ndarray) -> np.ndarray:
    """Which of one cluster's cases (cases,) lie past a clear gap in their distance from the ordinary rows, if any."""
    distances = view @ view.mean(0)
    low, high = np.quantile(distances, [0.05, 0.95])
    middles, widths = np.linspace(low, high, 60), (high - low) / np.array([[6], [12]])
    starts, ends = (np.searchsorted(np.sort(distances), middles + side * widths / 2) for side in (-1, 1))
    counts = ends - starts  # (widths, middles)
    nearer, further = np.maximum.accumulate(counts, 1), np.maximum.accumulate(counts[:, ::-1], 1)[:, ::-1]
    peaks = np.minimum(nearer, further)
    p = np.where(counts <= GAP_SHARE * peaks, stats.binom.cdf(counts, counts + peaks, 0.5), 1).min(0)
    far = distances > middles[p.argmin()]
    sides = unit(np.stack([far @ view, ~far @ view]))
    return far & (p.min() < GAP_LEVEL) & (sides[0] @ sides[1] > SAME_WAY)


def split_at_gaps(cases: Cases, clusters: np.ndarray, fewest: float) -> np.ndarray:
    """Two of the graph's views know only directions, so it lumps kinds such as three sizes of one thing."""
    clusters, waiting = clusters.copy(), list(range(clusters.max() + 1))
    while waiting:
        own = np.flatnonzero(clusters == waiting[-1])
        far = beyond_a_gap(cases.weighted[own])
        if min(far.sum(), (~far).sum()) < fewest:
            waiting.pop()
        else:
            waiting.append(clusters.max() + 1)
            clusters[own[far]] = waiting[-1]
    return clusters


def spectrum(graph: sparse.csr_matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenvalues of the normalised graph, rising, and their vectors (cases, count)."""
    scale, size = np.asarray(graph.sum(1)).clip(1e-9) ** -0.5, graph.shape[0]
    return linalg.eigh(scale * graph.toarray() * scale.T, subset_by_index=(max(size - count, 0), size - 1))


def best_halves(graph: sparse.csr_matrix) -> tuple[float, np.ndarray]:
    """The least normalised cut along the graph's leading eigenvectors, and one of its sides (cases,)."""
    size, degrees = graph.shape[0], np.asarray(graph.sum(1)).ravel().clip(1e-9)
    best = np.inf, np.zeros(size, bool)
    for vector in spectrum(graph, 3)[1].T if size >= 2 * FEWEST_CASES else ():
        order = np.argsort(vector / np.sqrt(degrees), kind="stable")
        volumes = degrees[order].cumsum()
        inner = 2 * np.asarray(sparse.tril(graph[order][:, order]).sum(1)).cumsum()
        allowed = slice(FEWEST_CASES - 1, size - FEWEST_CASES)
        cuts = (volumes - inner)[allowed] * (1 / volumes[allowed] + 1 / (volumes[-1] - volumes[allowed]))
        if cuts.min() < best[0]:
            best = cuts.min(), np.isin(np.arange(size), order[: cuts.argmin() + FEWEST_CASES])
    return best


def with_count(cases: Cases, graph: sparse.csr_matrix, clusters: np.ndarray, count: int) -> np.ndarray:
    """Join the most similar clusters, or halve the one that is most easily cut, until there are `count` of them."""
    clusters = clusters.copy()
    while clusters.max() + 1 > count:
        similar = similarity(cases, graph, np.eye(clusters.max() + 1)[clusters])
        clusters = joined(clusters, *divmod(int(similar.argmax()), len(similar)))
    while clusters.max() + 1 < count:
        members = [np.flatnonzero(clusters == cluster) for cluster in range(clusters.max() + 1)]
        halves = [(*best_halves(graph[own][:, own]), own) for own in members]
        cut, side, own = min(halves, key=lambda half: half[0])
        if cut == np.inf:  # every cluster is too small
            break
        clusters[own[side]] = clusters.max() + 1
    return clusters


@dataclass(frozen=True)
class GraphFinder:
    min_share: float = 0.03  # of the cases, in a cluster
    count: int | None = None  # of the clusters, where the user knows it
    seed: int = 0

    def __call__(self, cases: Cases) -> np.ndarray:
        graph, fewest = neighbour_graph(cases), max(FEWEST_CASES, self.min_share * len(cases))
        clusters = join_clusters(cases, graph, graph_communities(graph, RESOLUTION, self.seed), fewest)
        clusters = join_one_cause(cases, clusters)
        if cases.risk.mean() < UNSURE_RISK:
            clusters = join_one_cause(cases, join_clusters(cases, graph, sorted_by_reasons(cases, clusters), fewest))
        else:  # uncertain cases lie among ordinary rows, which have the same gaps, as between two ratings
            clusters = split_at_gaps(cases, clusters, fewest)
        return clusters if self.count is None else with_count(cases, graph, clusters, self.count)
