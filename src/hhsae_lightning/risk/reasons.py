"""Put the risk score in the user's columns and values."""

import numpy as np
import pandas as pd

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.words import cell_words, join_words, top_places
from hhsae_lightning.risk.score import RiskScore

REASONS = 3


def typical_row(preprocessor: Preprocessor) -> np.ndarray:
    """The features (n_features,) of the row of medians and commonest levels."""
    return preprocessor.expand(preprocessor.usual[None])[0]


def column_effects(score: RiskScore, preprocessor: Preprocessor, x: np.ndarray) -> np.ndarray:
    """Features (rows, n_features) -> what the logit loses when one column takes its typical value (rows, n_columns)."""
    return score.effects(x, typical_row(preprocessor), preprocessor.owners, len(preprocessor.columns))


def top_reasons(
    score: RiskScore, preprocessor: Preprocessor, cells: np.ndarray, x: np.ndarray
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
    x = preprocessor.expand(cells)
    terms = score.terms(x)
    away = (score.ramps.inputs(x) - score.ramps.inputs(typical_row(preprocessor)[None])).T
    owners = score.ramps.owners(preprocessor.owners)
    members = owners[:, None] == np.arange(len(preprocessor.columns))  # (n_inputs, n_columns)

    def lines(term: str, values: np.ndarray, rows: np.ndarray, pushes: np.ndarray) -> pd.DataFrame:
        """`pushes` (rows, n_columns) is how far each column drives the term."""
        places, _ = top_places(pushes, REASONS, minor=0.25)
        features = join_words(cell_words(preprocessor, cells[rows], places), "typical values")
        return pd.DataFrame({"row": rows, "term": term, "contribution": values[rows], "features": features})

    everyone, curves = np.arange(len(cells)), away @ (score.context[:, None] * members)
    parts = [
        pd.DataFrame({"row": everyone, "term": "baseline", "contribution": score.baseline[0], "features": ""}),
        lines("context", terms.context, everyone, np.sign(terms.context)[:, None] * curves),
    ]
    for atom, values in enumerate(terms.atoms.T):
        if len(rows := np.flatnonzero(values)):
            parts.append(
                lines(f"risk atom {atom}", values, rows, away[rows] @ (score.encoder[atom, :, None] * members))
            )
    return pd.concat(parts).sort_values("row", kind="stable", ignore_index=True)
