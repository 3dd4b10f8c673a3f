"""What the network makes of a row, in the user's columns and values, against the average training row.

The network has one layer of atoms, so DeepLIFT's rescale rule is exact: the columns' parts of the logit, or of a
motif, sum to its value less that of the average row.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.data.columns import DIRECTIONS, SCORES, NumberColumn
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.words import cell_words, join_words, top_places
from hhsae_lightning.logs.definitions import define
from hhsae_lightning.logs.recipe import History
from hhsae_lightning.model.tuned import Output, TunedNetwork

REASONS = 3
AVERAGED_ROWS = 500
TYPICAL = (0.4, 0.6)  # the quantiles between which a value is neither low nor high


def spread_features(preprocessor: Preprocessor) -> np.ndarray:
    """Rows (AVERAGED_ROWS, n_features) in which each number is spread as in training, for the mean of a ramp on it.

    Every other feature stays at its mean, which is 0.
    """
    x, shares = np.zeros((len(preprocessor.features), AVERAGED_ROWS)), (np.arange(AVERAGED_ROWS) + 0.5) / AVERAGED_ROWS
    for column, span in zip(preprocessor.columns, preprocessor.spans, strict=True):
        if type(column) is NumberColumn and column.varies and len(column.grid) != 2:
            places = np.abs(special.ndtri(shares / (1 - column.gaps))[:, None] - SCORES).argmin(1)
            column.expand(np.where(shares < 1 - column.gaps, np.take(column.quantiles, places), np.nan), x[span])
    return x.T


def reason_words(
    preprocessor: Preprocessor, cells: np.ndarray, places: np.ndarray, history: History | None = None
) -> np.ndarray:
    """ "Lactate = 4.2 (high)" for the columns `places` (rows, most); None at -1."""
    words, made = cell_words(preprocessor, cells, places), define(history)
    for place in np.unique(places[places >= 0]):
        if type(column := preprocessor.columns[place]) is NumberColumn:
            rows, ranks = np.nonzero(places == place)
            own, (high, low) = cells[rows, place], DIRECTIONS[column.kind]
            if column.varies and len(column.grid) != 2:
                lower, upper = np.interp(special.ndtri(TYPICAL), SCORES, column.quantiles)
                is_code = np.isnan(own) | np.isin(own, column.far)
                notes = np.select([is_code, own > upper, own < lower], ["", f" ({high})", f" ({low})"], " (typical)")
                words[rows, ranks] += notes.astype(object)
            if column.name in made:
                words[rows[np.isnan(own)], ranks[np.isnan(own)]] = f"{column.title}: {made[column.name].gap}"
    return words


@dataclass(frozen=True)
class Attribution:
    network: TunedNetwork
    preprocessor: Preprocessor

    @cached_property
    def average(self) -> Output:
        """That of the average row, in which a level's flag stands at its share."""
        inputs = self.network.inputs(spread_features(self.preprocessor)).mean(0, keepdims=True)
        inputs[:, : len(self.preprocessor.features)] = 0  # features are centred
        return self.network(inputs)

    def by_column(self, parts: np.ndarray) -> np.ndarray:
        """Sum (rows, n_inputs) over each column's inputs -> (rows, n_columns)."""
        return self.preprocessor.by_column(parts, self.network.input_features)

    def slopes(self, out: Output) -> np.ndarray:
        """The change of each atom over the change of its gate, from the average row -> (rows, n_atoms)."""
        moved = out.gates - self.average.gates
        return (out.atoms - self.average.atoms) / np.where(moved == 0, np.inf, moved)

    def parts(self, out: Output, weights: np.ndarray, curves: np.ndarray | float = 0.0) -> np.ndarray:
        """Each column's part (rows, n_columns) in `inputs @ curves + atoms @ weights`. Rows may differ in `weights`."""
        gradients = curves + (self.slopes(out) * weights) @ self.network.encoder
        return self.by_column((out.inputs - self.average.inputs) * gradients)

    def effects(self, out: Output) -> np.ndarray:
        """Each column's part (rows, n_columns) in the logit."""
        return self.parts(out, self.network.head, self.network.curves)


def column_effects(network: TunedNetwork, preprocessor: Preprocessor, x: np.ndarray) -> np.ndarray:
    """Features (rows, n_features) -> each column's part of the logit (rows, n_columns)."""
    return np.concatenate(list(map(Attribution(network, preprocessor).effects, network.batches(x))))


def reason_columns(
    effects: np.ndarray, preprocessor: Preprocessor, cells: np.ndarray, history: History | None = None
) -> dict[str, np.ndarray]:
    """The columns that raise each row's logit most, by their `effects` (rows, n_columns)."""
    places, effects = top_places(effects, REASONS)
    words, names = (
        reason_words(preprocessor, cells, places, history),
        np.array([*(c.name for c in preprocessor.columns), None]),
    )
    reasons = {}
    for rank in range(REASONS):
        reasons[f"reason_{rank + 1}"] = words[:, rank]
        reasons[f"reason_{rank + 1}_column"] = names[places[:, rank]]
        reasons[f"reason_{rank + 1}_effect"] = np.where(places[:, rank] < 0, np.nan, effects[:, rank].round(4))
    return reasons


def top_reasons(
    network: TunedNetwork, preprocessor: Preprocessor, cells: np.ndarray, x: np.ndarray, history: History | None = None
) -> dict[str, np.ndarray]:
    return reason_columns(column_effects(network, preprocessor, x), preprocessor, cells, history)


def reasons_in_words(
    network: TunedNetwork, preprocessor: Preprocessor, cells: np.ndarray, history: History | None
) -> np.ndarray:
    """Each row's reasons (rows,), which read like "amount = 900 (high) (+2.10)"."""
    places, effects = top_places(column_effects(network, preprocessor, preprocessor.expand(cells)), REASONS)
    words = reason_words(preprocessor, cells, places, history)
    words[places >= 0] += np.char.mod(" (%+.2f)", effects[places >= 0]).astype(object)
    return join_words(words, "no column raises it")


def contributions(network: TunedNetwork, preprocessor: Preprocessor, cells: np.ndarray) -> pd.DataFrame:
    """A line per row and term. A row's `contribution`s sum to its logit."""
    attribution, out = (
        Attribution(network, preprocessor),
        network(network.inputs(preprocessor.expand(cells))),
    )
    away, context = out.inputs - attribution.average.inputs, out.inputs @ network.curves

    def lines(term: str, values: np.ndarray, rows: np.ndarray, pushes: np.ndarray) -> pd.DataFrame:
        """`pushes` (rows, n_inputs) is how far each input drives the term."""
        places, _ = top_places(attribution.by_column(pushes), REASONS, minor=0.25)
        features = join_words(reason_words(preprocessor, cells[rows], places), "typical values")
        return pd.DataFrame({"row": rows, "term": term, "contribution": values[rows], "features": features})

    everyone = np.arange(len(cells))
    parts = [
        pd.DataFrame({"row": everyone, "term": "baseline", "contribution": network.baseline.item(), "features": ""}),
        lines("context", context, everyone, np.sign(context)[:, None] * away * network.curves),
    ]
    for atom, values in enumerate((out.atoms * network.head).T):
        if len(rows := np.flatnonzero(values)):
            parts.append(lines(f"risk atom {atom}", values, rows, away[rows] * network.encoder[atom]))
    return pd.concat(parts).sort_values("row", kind="stable", ignore_index=True)
