"""The default finder: link each case to its nearest neighbours, cut that graph, and join the pieces of one kind."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hhsae_lightning.discovery.cases import Cases
from hhsae_lightning.discovery.finders.communities import graph_communities
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.risk.prototypes import unit

NEIGHBOURS = 15
# With many cases, each has this share of them as neighbours. Uncertain cases are more alike by chance, so get more.
SURE_SHARE, UNSURE_SHARE = 1 / 40, 1 / 14
UNSURE_RISK = 0.35  # cases are uncertain if their mean risk is lower
RESOLUTION = 0.7
SAME_KIND = 0.94  # the `similarity` above which two clusters are joined
# The log-likelihood ratio that a kind needs in a small study, which confirms on all its rows, and in a large one.
EVIDENCE = (5, 25)
FEWEST_CASES = 4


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


def neighbour_graph(cases: Cases) -> sparse.csr_matrix:
    """The sum (cases, cases) of the graphs of three views. In the first two only a case's direction counts."""
    share = UNSURE_SHARE if cases.risk.mean() < UNSURE_RISK else SURE_SHARE
    count = max(min(NEIGHBOURS, len(cases) // 5), int(share * len(cases)), 1)
    return sum(shared_neighbours(view, count) for view in (unit(cases.residual), unit(cases.reasons), cases.weighted))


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


def join_clusters(cases: Cases, graph: sparse.csr_matrix, clusters: np.ndarray) -> np.ndarray:
    """Leiden cuts even one round cloud in pieces, so join the most similar pair while it is similar enough.

    Then a cluster of uncertain cases that has too little evidence ever to be confirmed joins the one most like it.
    """
    evidence = log_likelihood_ratio(cases.lift.clip(1)) * cases.stands_for
    needed = np.clip(cases.total / EVIDENCE[1], *EVIDENCE)
    while clusters.max() > 0:
        in_cluster = np.eye(clusters.max() + 1)[clusters]
        similar = similarity(cases, graph, in_cluster)
        is_sure = cases.risk @ in_cluster > in_cluster.sum(0) / 2
        support = np.where(is_sure, np.inf, evidence @ in_cluster)
        if similar.max() > SAME_KIND:
            joining = similar.max(1).argmax()
        elif support.min() < needed:
            joining = support.argmin()
        else:
            break
        clusters = renumbered(np.where(clusters == joining, similar[joining].argmax(), clusters))
    return clusters


@dataclass(frozen=True)
class GraphFinder:
    min_share: float = 0.03  # of the cases, in a cluster
    seed: int = 0

    def __call__(self, cases: Cases) -> np.ndarray:
        graph = neighbour_graph(cases)
        clusters = join_clusters(cases, graph, graph_communities(graph, RESOLUTION, self.seed))
        large = np.bincount(clusters) >= max(FEWEST_CASES, self.min_share * len(cases))
        return renumbered(np.where(large[clusters], clusters, NONE))
