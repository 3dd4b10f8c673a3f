"""What the score takes from the network: its atoms' starting point, and a head on the network's own atoms."""

from dataclasses import replace

import numpy as np

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.evaluation.classifiers import linear_weights
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.risk.score import RiskScore

SEEN_ROWS = 4000  # enough to tell how often an atom fires
FEWEST_FIRINGS = 0.005


def atom_encoders(fitted: Fitted, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each atom's encoder as a map from features (n_atoms, n_features), and the share of `x` where it fires."""
    x = x[:: len(x) // SEEN_ROWS + 1]
    encoders = fitted.through_residual(fitted.network.atoms.encoder.detach().numpy())
    return encoders, fitted.encode(x).atoms.getnnz(0) / len(x)


def busiest_atoms(fitted: Fitted, x: np.ndarray, most: int) -> np.ndarray:
    """Their encoders (most, n_features); fewer if the network has fewer."""
    encoders, shares = atom_encoders(fitted, x)
    return encoders[np.argsort(-shares, kind="stable")[:most]]


def fit_head(fitted: Fitted, train: Rows, val: Rows, most: int) -> RiskScore:
    """Logistic regression on the `most` atoms of the network that tell cases apart best.

    In the network an atom fires by beating the others. Here it has a fixed threshold, which it passes as often.
    """
    encoders, shares = atom_encoders(fitted, train.x)
    everyone, cases = (x[:: len(x) // SEEN_ROWS + 1] @ encoders.T for x in (train.x, train.x[train.y == 1]))
    ranks = ((1 - np.maximum(shares, FEWEST_FIRINGS)) * (len(everyone) - 1)).astype(int)
    cuts, scale = np.sort(everyone, axis=0)[ranks, np.arange(len(ranks))], everyone.std(0) + 1e-6
    everyone, cases = (np.maximum(drive - cuts, 0) for drive in (everyone, cases))
    marks = np.abs(cases.mean(0) - everyone.mean(0)) / (everyone.std(0) + 1e-6)
    chosen = np.argsort(-marks, kind="stable")[:most]
    encoder, bias = encoders[chosen] / scale[chosen, None], -cuts[chosen] / scale[chosen]
    taught, held = (replace(rows, x=np.maximum(rows.x @ encoder.T + bias, 0)) for rows in (train, val))
    head, intercept = linear_weights(taught, held)
    context, k = np.zeros(train.x.shape[1]), np.array([len(chosen)])
    return RiskScore(np.array([intercept]), context, encoder.astype(float), bias.astype(float), head.astype(float), k)
