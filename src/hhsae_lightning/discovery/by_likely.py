"""Kinds where most rows have no label. They are found among the known cases and the likely ones together."""

from dataclasses import replace

import numpy as np
from scipy import special

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.discovery.by_cases import Clusterer, has_signal
from hhsae_lightning.discovery.cases import Cases, explainable_cases
from hhsae_lightning.discovery.examples import example_names
from hhsae_lightning.discovery.lineage import Earlier
from hhsae_lightning.discovery.membership import NONE, ByDirection, ByMotif
from hhsae_lightning.discovery.method import Clustering, cohort_rows
from hhsae_lightning.discovery.motifs import teach_motifs
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.risk.prototypes import Whitening
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.tuning import Tuner

# Shares of the bagged trees' votes: from which a row helps to find the kinds, and from which it gets one.
LIKELY, POSSIBLE = 0.4, 0.2
SIGNAL_LEVEL = 1e-3  # laxer than with full labels, since these kinds are not called confirmed for it


def find_among_likely(
    network: TunedNetwork,
    part: Part,
    out_of_bag: np.ndarray,
    settings: DiscoverySettings,
    tuning: RiskSettings,
    seed: int,
    earlier: Earlier | None,
    tuner: Tuner,
) -> Clustering:
    """`out_of_bag` (rows,) holds the teacher's logits for the rows of `part`."""
    known, votes = cohort_rows(part, None), special.expit(out_of_bag)
    nothing = Clustering(network, ByDirection([]), part, known, [], can_cross_fit=False)
    if not has_signal(out_of_bag, known, SIGNAL_LEVEL):
        return nothing
    rows = replace(known, y=known.y | (part.unknown & (votes > LIKELY)))
    cut = float(np.quantile(network.logit(rows.x), np.mean(votes < POSSIBLE)))

    examples = example_names(part, rows.cases, settings.examples)[0]
    places = explainable_cases(rows, out_of_bag, special.logit(POSSIBLE), examples != NONE, seed)
    whitening = Whitening.fit(part.preprocessor, network.autoencoder, rows)
    cases = Cases.of(rows, places, np.ones(len(places)), network, whitening)
    kept = np.full(len(places), NONE) if earlier is None else earlier.assign(part, rows)[places]
    clusterer = Clusterer(part, places, cases, examples[places], kept, votes[places] > POSSIBLE, settings, seed)
    if (clusters := clusterer(np.ones(len(rows), bool))).max() == NONE:
        return nothing
    network = teach_motifs(network, cut, rows, clusters, whitening, tuning, seed, tuner)
    membership = ByMotif(cut, numbers=list(range(clusters.max() + 1)), in_residual=False)
    return Clustering(network, membership, part, rows, [], out_of_bag, can_cross_fit=False)
