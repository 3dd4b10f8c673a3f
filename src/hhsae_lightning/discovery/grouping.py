"""Group cases by a graph of their nearest neighbours in three views, then join the groups that are one kind."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hhsae_lightning.discovery.communities import graph_communities
from hhsae_lightning.discovery.membership import NONE, tally
from hhsae_lightning.discovery.pool import unit

NEIGHBOURS = 15
# With many cases, each has this share of them as neighbours. Uncertain cases are more alike by chance, so get more.
SURE_SHARE, UNSURE_SHARE = 1 / 40, 1 / 14
UNSURE_RISK = 0.35
RESOLUTION = 0.7
KIN = 0.94
FEWEST_CASES = 4
SPREADING_ROUNDS = 8
STRAY_AMONG = 4  # a lone example is a stray in a group that, if named, would be expected to hold this many


@dataclass(frozen=True)
class Views:
    """Descriptions (cases, n_features) of the same cases, each zero for an ordinary row. Three make the graph."""

    residual: np.ndarray  # what the context leaves, whitened
    reasons: np.ndarray  # the features that raise the case's own risk, and in which direction
    weighted: np.ndarray  # the features, each scaled by how much it matters to all cases
    whitened: np.ndarray  # the features, context and all: a kind that lies along the context has no residual
    risk: np.ndarray  # (cases,), out of fold

    @classmethod
    def of(
        cls, residual: np.ndarray, centred: np.ndarray, whitened: np.ndarray, effects: np.ndarray, risk: np.ndarray
    ) -> "Views":
        """`centred` holds the features less their ordinary values, and `effects` each one's effect on the logit."""
        importance = np.abs(effects).sum(0) / max(len(effects), 1)
        return cls(residual, np.sqrt(effects.clip(0)) * np.sign(centred), centred * np.sqrt(importance), whitened, risk)

    @cached_property
    def distances(self) -> list[np.ndarray]:
        """Squared, (cases, cases) for each view. In the first two only a case's direction counts."""
        found = []
        for view in (unit(self.residual), unit(self.reasons), self.weighted):
            rows = view.astype(np.float32)
            lengths = np.square(rows).sum(1)
            found.append(lengths[:, None] + lengths - 2 * rows @ rows.T)
        return found

    def graph(self, cases: np.ndarray) -> sparse.csr_matrix:
        """The three views' graphs of the `cases` (n,), summed -> (n, n)."""
        share = UNSURE_SHARE if self.risk.mean() < UNSURE_RISK else SURE_SHARE
        count = max(min(NEIGHBOURS, len(cases) // 5), int(share * len(cases)), 1)
        return sum(shared_neighbours(distances[np.ix_(cases, cases)], count) for distances in self.distances)

    def agreement(self, cases: np.ndarray, members: np.ndarray) -> np.ndarray:
        """The cosines (groups, groups) of the groups' means, averaged over three views. `members` is (n, groups)."""
        means = [unit(members.T @ view[cases]) for view in (self.whitened, self.reasons, self.weighted)]
        return np.mean([mean @ mean.T for mean in means], axis=0)


def shared_neighbours(distances: np.ndarray, count: int) -> sparse.csr_matrix:
    """Link each case to its `count` nearest, weighted by the share of their neighbours that the two have in common."""
    rows, size = len(distances), min(count + 1, len(distances))
    nearest = np.argpartition(distances, size - 1, axis=1)[:, :size]
    near = sparse.csr_matrix((np.ones(nearest.size), nearest.ravel(), np.arange(rows + 1) * size), (rows, rows))
    links = sparse.triu((near @ near.T).multiply((near + near.T) > 0), 1, format="csr")
    links.data /= 2 * size - links.data
    return links + links.T


def renumbered(groups: np.ndarray) -> np.ndarray:
    """From 0, with no number skipped. NONE stays."""
    return np.where(groups == NONE, NONE, np.searchsorted(np.unique(groups[groups != NONE]), groups))


def join_groups(
    views: Views, cases: np.ndarray, graph: sparse.csr_matrix, groups: np.ndarray, standing: np.ndarray
) -> np.ndarray:
    """Leiden cuts even one round cloud in pieces. Such pieces point the same way, and many links cross between them.

    Two groups are joined while their cosine and the shares of their links that lead to each other sum to over KIN.
    Then a group of uncertain cases joins its nearest kin, unless their `standing` (n,) sums to 1 or more.
    """
    while groups.max() > 0:
        members = np.eye(groups.max() + 1)[groups]
        links = members.T @ (graph @ members)
        crossing = links / links.sum(1).clip(1e-12)
        kinship = views.agreement(cases, members) + crossing + crossing.T
        np.fill_diagonal(kinship, -np.inf)
        is_sure = views.risk[cases] @ members > members.sum(0) / 2
        stands = np.where(is_sure, np.inf, standing @ members)
        if kinship.max() <= KIN and stands.min() >= 1:
            break
        first = kinship.max(1).argmax() if kinship.max() > KIN else stands.argmin()
        groups = renumbered(np.where(groups == first, kinship[first].argmax(), groups))
    return groups


def group_cases(views: Views, cases: np.ndarray, standing: np.ndarray, min_share: float, seed: int) -> np.ndarray:
    """A group (n,) for each of `cases` (n,), which are places in `views`. NONE where its group is too small."""
    graph = views.graph(cases)
    groups = join_groups(views, cases, graph, graph_communities(graph, RESOLUTION, seed), standing)
    large = np.bincount(groups) >= max(FEWEST_CASES, min_share * len(cases))
    return renumbered(np.where(large[groups], groups, NONE))


def follow_examples(views: Views, cases: np.ndarray, groups: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Regroup by an analyst's examples: `examples` (n,) numbers the name of a few cases, and is NONE elsewhere.

    Names spread along the graph, through the groups that hold an example. They become the first groups.
    A group with no example stays as it is, and so does one with a single stray.
    """
    named, count = examples != NONE, examples.max() + 1
    held, sizes = (tally(rows, groups.max() + 1) for rows in (groups[named], groups))
    rate = held[held > 1].sum() / max(sizes[held > 1].sum(), 1)  # of examples, in the groups that are surely named
    claimed = np.r_[(held > 1) | ((held == 1) & (rate * sizes < STRAY_AMONG)), False]
    inside = claimed[groups] | named

    graph = views.graph(cases)[inside][:, inside]
    steps = sparse.diags(1 / np.asarray(graph.sum(1)).ravel().clip(1e-12)) @ graph
    seeds = (examples[inside, None] == np.arange(count)).astype(float)
    votes = seeds
    for _ in range(SPREADING_ROUNDS):
        votes = np.where(named[inside, None], seeds, steps @ votes)
    # Balanced, or a name with more examples would win every doubtful case.
    votes = np.where(named[inside, None], seeds, votes / seeds.sum(0).clip(1))

    regrouped = np.where(groups == NONE, NONE, groups + count)
    regrouped[inside] = np.where(votes.any(1), votes.argmax(1), NONE)
    return regrouped
