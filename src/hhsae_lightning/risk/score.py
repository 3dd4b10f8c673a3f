"""The saved risk score: logit = baseline + a context term + a few atom terms."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

BATCH_ROWS = 4096


class Terms(NamedTuple):
    context: np.ndarray  # (rows,)
    atoms: np.ndarray  # (rows, k): the terms of the active atoms, 0 in a slot with none
    places: np.ndarray  # (rows, k): which atoms, as rows of `RiskScore.encoder`


@dataclass(frozen=True)
class RiskScore:
    """Computes in float64, so that rounding, which varies with the batch, does not decide the top k."""

    baseline: np.ndarray  # (1,)
    context: np.ndarray  # (n_features,): the context encoder and its head, multiplied out
    encoder: np.ndarray  # (n_atoms, n_features)
    bias: np.ndarray  # (n_atoms,)
    head: np.ndarray  # (n_atoms,)
    k: np.ndarray  # (1,)

    def terms(self, x: np.ndarray) -> Terms:
        """Features (rows, n_features) -> the terms that, with `baseline`, sum to the logit."""
        k, encoder, bias = int(self.k[0]), torch.tensor(self.encoder), torch.tensor(self.bias)
        out = Terms(np.empty(len(x)), np.empty((len(x), k)), np.empty((len(x), k), np.int64))
        for start in range(0, len(x), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            batch = torch.tensor(x[rows], dtype=torch.float64)
            values, places = torch.addmm(bias, batch, encoder.T).topk(k)
            out.context[rows] = (batch @ torch.tensor(self.context)).numpy()
            out.atoms[rows] = values.relu().numpy() * self.head[places.numpy()]
            out.places[rows] = places.numpy()
        return out

    def total(self, terms: Terms) -> np.ndarray:
        return self.baseline + terms.context + terms.atoms.sum(1)

    def logit(self, x: np.ndarray) -> np.ndarray:
        return self.total(self.terms(x))

    def risk(self, x: np.ndarray) -> np.ndarray:
        return special.expit(self.logit(x))

    def effects(self, x: np.ndarray, usual: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """What the logit loses (rows, n_columns) when one column takes its features from `usual` (n_features,)."""
        logit = self.logit(x)
        return np.stack([logit - self.logit(np.where(owners == c, usual, x)) for c in range(owners.max() + 1)], 1)

    def slopes(self, terms: Terms) -> np.ndarray:
        """The logit's gradient at each row (rows, n_features). It is linear while the same atoms are active."""
        active = np.zeros((len(terms.context), len(self.head)))
        np.put_along_axis(active, terms.places, self.head[terms.places] * (terms.atoms != 0), axis=1)
        return (torch.from_numpy(active) @ torch.tensor(self.encoder)).numpy() + self.context


def from_stored(record: dict[str, np.ndarray]) -> RiskScore:
    return RiskScore(**record)
