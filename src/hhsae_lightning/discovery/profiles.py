"""Semantic profiles: a motif's top atoms, and an atom's top features, in the user's terms."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from hhsae_lightning.data.words import TOP_FEATURES, leading_features, phrase, strongest
from hhsae_lightning.fitted import Fitted

TOP_ATOMS = 4


def motif_profiles(fitted: Fitted, motifs: Iterable[int]) -> pd.DataFrame:
    """A row per motif, top atom and top feature."""
    preprocessor, rows = fitted.preprocessor, []
    for motif in motifs:
        for atom in strongest(fitted.motif_atoms[motif], TOP_ATOMS):
            direction = fitted.atom_directions[atom]
            for feature in leading_features(preprocessor, direction, TOP_FEATURES):
                column = preprocessor.columns[preprocessor.owners[feature]]
                words = phrase(preprocessor, feature, direction[feature])
                weights = fitted.motif_atoms[motif]
                rows.append((motif, atom, weights[atom], column.name, words, direction[feature]))
    return pd.DataFrame(rows, columns=["motif", "atom", "atom_weight", "column", "feature", "feature_weight"])


def composition(fitted: Fitted, motifs: Iterable[int]) -> tuple[float, float]:
    """Means over motifs: how many atoms carry 90% of the decoder's mass, and that mass's entropy in nats."""
    mass = np.abs(fitted.motif_atoms[list(motifs)])
    mass = -np.sort(-mass / mass.sum(1, keepdims=True), axis=1)
    counts = (mass.cumsum(1) < 0.9).sum(1) + 1
    return float(counts.mean()), float(-(mass * np.log(mass + 1e-30)).sum(1).mean())
