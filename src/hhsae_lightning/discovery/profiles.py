"""Semantic profiles: a motif's top atoms, and an atom's top features, in the user's terms."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.fitted import Fitted

TOP_ATOMS = 4
TOP_FEATURES = 3
MINOR = 0.3  # of the strongest weight; anything weaker is not named


def strongest(weights: np.ndarray, most: int) -> np.ndarray:
    """The places of up to `most` large positive weights, strongest first."""
    order = np.argsort(-weights, kind="stable")[:most]
    return order[weights[order] > max(MINOR * weights.max(initial=0), 0)]


def leading_features(preprocessor: Preprocessor, direction: np.ndarray, most: int) -> list[int]:
    """The features that `direction` (n_features,) moves most, one per column."""
    best = []
    for column, span in zip(preprocessor.columns, preprocessor.spans, strict=True):
        moves = direction[span]
        if len(moves):
            # The level that rows move to says more than the one that they leave.
            arrives = column.kind == "category" and moves.max() > 0.6 * -moves.min()
            best.append(span.start + int(np.argmax(moves if arrives else np.abs(moves))))
    return [best[place] for place in strongest(np.abs(direction[best]), most)]


def phrase(preprocessor: Preprocessor, feature: int, weight: float) -> str:
    words = preprocessor.features[feature]
    return words.high if weight > 0 else words.low


def describe(preprocessor: Preprocessor, direction: np.ndarray, most: int = TOP_FEATURES) -> str:
    """Such as "Lactate high, MAP low"."""
    return ", ".join(phrase(preprocessor, f, direction[f]) for f in leading_features(preprocessor, direction, most))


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
