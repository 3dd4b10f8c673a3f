"""Put the risk score's terms in the user's columns and values."""

import numpy as np
import pandas as pd

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.words import cell_words, join_words, top_places
from hhsae_lightning.risk.score import RiskScore, Terms

REASONS = 3


def departures(preprocessor: Preprocessor, x: np.ndarray) -> np.ndarray:
    """How rows (rows, n_features) differ from the row of medians and commonest levels."""
    return x - preprocessor.expand(preprocessor.usual[None])


def column_effects(score: RiskScore, preprocessor: Preprocessor, x: np.ndarray) -> np.ndarray:
    """Features (rows, n_features) -> what the logit loses when one column takes its typical value (rows, n_columns)."""
    effects = score.effects(x, preprocessor.expand(preprocessor.usual[None])[0], preprocessor.owners)
    return np.pad(effects, ((0, 0), (0, len(preprocessor.columns) - effects.shape[1])))


def top_reasons(
    score: RiskScore, preprocessor: Preprocessor, cells: np.ndarray, x: np.ndarray, terms: Terms | None = None
) -> dict[str, np.ndarray]:
    """The columns that raise each row's logit most, with their `column_effects`."""
    places, effects = top_places(column_effects(score, preprocessor, x), REASONS)
    words = cell_words(preprocessor, cells, places)
    names = np.array([*(c.name for c in preprocessor.columns), None])
    reasons = {}
    for rank in range(REASONS):
        reasons[f"reason_{rank + 1}"] = words[:, rank]
        reasons[f"reason_{rank + 1}_column"] = names[places[:, rank]]
        reasons[f"reason_{rank + 1}_effect"] = np.where(places[:, rank] < 0, np.nan, effects[:, rank].round(4))
    return reasons


def contributions(score: RiskScore, preprocessor: Preprocessor, cells: np.ndarray) -> pd.DataFrame:
    """A line per row and term. A row's `contribution`s sum to its logit."""
    x, rows = preprocessor.expand(cells), np.arange(len(cells))
    terms, away = score.terms(x), departures(preprocessor, x)

    def named(weights: np.ndarray) -> np.ndarray:
        places, _ = top_places(preprocessor.by_column(weights), REASONS, minor=0.25)
        return join_words(cell_words(preprocessor, cells, places), "typical values")

    context = named(np.sign(terms.context)[:, None] * score.context * away)
    parts = [
        pd.DataFrame({"row": rows, "term": "baseline", "contribution": score.baseline[0], "features": ""}),
        pd.DataFrame({"row": rows, "term": "context", "contribution": terms.context, "features": context}),
    ]
    for values, places in zip(terms.atoms.T, terms.places.T, strict=True):
        names = np.char.add("risk atom ", places.astype(str))
        features = named(score.encoder[places] * away)
        parts.append(
            pd.DataFrame({"row": rows, "term": names, "contribution": values, "features": features})[values != 0]
        )
    return pd.concat(parts).sort_values("row", kind="stable", ignore_index=True)
