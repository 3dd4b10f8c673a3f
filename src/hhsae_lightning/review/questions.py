"""Choose the cases whose kind is most worth asking an analyst, and spread the answers to the other cases.

Each case is a point in the leading eigenvectors of the cases' graph, and takes the answer that lies nearest to it.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.cluster import KMeans

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.discovery.cases import Cases, explainable_cases, is_explainable
from hhsae_lightning.discovery.graph import neighbour_graph, spectrum
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.autoencoder import unit
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.risk.prototypes import Whitening

FEWEST_ASKED = 10
FEWEST_AXES = 20
FAR_FEWER = 1 / 3
LEAST_DOUBT = 0.02  # a case whose neighbours all agree with it still counts this much
# An answer is overruled if its name gets under the first share of the links that leave its cases, and another name
# gets over the second. That name must also get the third share of all their links.
UNSUPPORTED, SUPPORTED, CLOSE = 0.1, 0.5, 0.2


@dataclass(frozen=True)
class CaseGraph:
    """The cases of some labelled rows that a model could give a kind."""

    places: np.ndarray  # (cases,), among the rows
    cases: Cases
    chances: np.ndarray  # (cases, n_motifs)
    sampled_from: int  # how many such cases there are

    @classmethod
    def of(
        cls, network: TunedNetwork, cut: float, rows: Rows, whitening: Whitening, answered: np.ndarray, seed: int
    ) -> "CaseGraph":
        """The cases that `answered` (rows,) marks are always among them."""
        logits = np.full(len(rows), -np.inf)
        logits[rows.cases] = network.logit(rows.x[rows.cases])
        places = explainable_cases(rows, logits, cut, answered, seed)
        if len(places) < FEWEST_ASKED:
            raise UserError(
                f"The model finds only {len(places)} of the rows' {rows.cases.sum():,} cases risky enough to have a "
                f"kind, and {FEWEST_ASKED} are needed. Give rows with more cases, such as those that it was trained on."
            )
        cases = Cases.of(rows, places, special.expit(logits[places]), network, whitening)
        return cls(
            places,
            cases,
            special.softmax(network.motifs(cases.x), 1),
            int((is_explainable(rows, logits, cut) | answered).sum()),
        )

    @property
    def motifs(self) -> np.ndarray:
        """The strongest (cases,) of each."""
        return self.chances.argmax(1)

    @cached_property
    def graph(self) -> sparse.csr_matrix:
        return neighbour_graph(self.cases)

    def in_graph(self, answers: int) -> np.ndarray:
        """Unit rows (cases, axes). More answers can settle finer differences, so they get more axes."""
        values, vectors = spectrum(self.graph, max(answers, FEWEST_AXES))
        return unit(vectors * values.clip(0) ** 2)

    def with_motifs(self, in_graph: np.ndarray) -> np.ndarray:
        """The cases' motifs count as much as their place in the graph, so an answer spreads in its own kind first."""
        return unit(np.c_[in_graph, self.chances])


def nearest(points: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each case, which of the `chosen` ones (answers,) is nearest -> (cases,), from 0."""
    found = (points @ points[chosen].T).argmax(1)
    found[chosen] = np.arange(len(chosen))  # even among equal cases
    return found


def choose_questions(found: CaseGraph, answers: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` cases to ask about, and how many cases each stands for. `answers` (cases,) is NONE where open."""
    asked = np.flatnonzero(answers != NONE)
    count = min(count, len(answers) - len(asked))
    points, chosen = found.with_motifs(found.in_graph(len(asked) + count)), asked.tolist()
    if len(asked):  # a case is in doubt as far as the cases within two links of it have other names
        steps = sparse.diags(1 / np.asarray(found.graph.sum(1)).ravel().clip(1e-9)) @ found.graph
        names = np.eye(answers.max() + 1)[answers[asked][nearest(points, asked)]]
        doubt = 1 - (steps @ (steps @ names)).max(1) + LEAST_DOUBT
    else:
        with warnings.catch_warnings(action="ignore"):  # cases may repeat
            distances = KMeans(count, n_init=3, random_state=seed).fit_transform(points)
        chosen, doubt = np.unique(distances.argmin(0)).tolist(), np.ones(len(answers))
    cosines = points @ points.T
    while len(chosen) < len(asked) + count:  # each time, the case that brings most doubtful ones nearer to an answer
        gains = (cosines - cosines[chosen].max(0)).clip(0) @ doubt
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
    return np.array(chosen[len(asked) :], int), np.bincount(nearest(points, np.array(chosen)))[len(asked) :]


def overruled(graph: sparse.csr_matrix, regions: np.ndarray, names: np.ndarray) -> np.ndarray:
    """The `names` (answers,), with a slip corrected where the cases around it agree on another name.

    `regions` (cases,) is each case's nearest answer. A name that is given only once is always believed.
    """
    in_region, names, changed = np.eye(len(names))[regions], names.copy(), np.zeros(len(names), bool)
    links = in_region.T @ (graph @ in_region)
    links /= links.sum(1, keepdims=True).clip(1e-9)
    np.fill_diagonal(links, 0)
    leaving = links.sum(1)
    while True:
        support = links @ np.eye(names.max() + 1)[names]
        own, best = support[np.arange(len(names)), names], support.max(1)
        doubted = (own < UNSUPPORTED * leaving) & (best > np.maximum(SUPPORTED * leaving, CLOSE))
        doubted &= (np.bincount(names)[names] > 1) & ~changed
        if not doubted.any():
            return names
        worst = np.argmax(doubted * (best - own))
        names[worst], changed[worst] = support[worst].argmax(), True


def spread_answers(found: CaseGraph, answers: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """The name (cases,) that each case takes from the `answers` (cases,), or NONE if it stays of its own kind.

    A name is at home in the kind of `kinds` (cases,) where it was given most often. Any other kind stays whole if it
    has far fewer answers than its size would bring it: a stray case, with the marks of two kinds, does not rename it.
    """
    asked = np.flatnonzero(answers != NONE)
    regions = nearest(found.with_motifs(found.in_graph(len(asked))), asked)
    names, counts = overruled(found.graph, regions, answers[asked])[regions], pd.crosstab(kinds[asked], answers[asked])
    at_home = np.isin(kinds, counts.index[(counts == counts.max()).any(axis=1)])
    for kind in np.unique(kinds[~at_home]):
        if np.mean(answers[kinds == kind] != NONE) < FAR_FEWER * np.mean(answers[at_home] != NONE):
            names[kinds == kind] = NONE
    return names
