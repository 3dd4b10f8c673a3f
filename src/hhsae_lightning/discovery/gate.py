"""Decide which rows look enough like a case to be given a kind. Every choice is made on out-of-fold scores."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.splits import FOLDS, folds_of
from hhsae_lightning.discovery.cases import Whitening
from hhsae_lightning.discovery.confirm import one_per_group
from hhsae_lightning.discovery.membership import Gate, likeness
from hhsae_lightning.discovery.method import raised, unit
from hhsae_lightning.risk.score import RiskScore

PROTOTYPES = 12
PROTOTYPE_CASES = 2000
CLEAR_GAIN = 0.85  # the prototypes join the gate if they bring its log loss below this share
TOP_SHARES = (0.01, 0.05, 0.2, 0.5)
# Folds train on each other's labels, so two cases that lie close by chance each lift the other's score, and hits
# come in pairs. That takes about the square root of a p-value; the two scores and four shares take the rest.
SIGNAL_LEVEL = 1e-6
RECALL_WEIGHT = 5  # the square of the beta in F-beta: a case that no kind explains costs more than a false alarm


@dataclass(frozen=True)
class Gating:
    gate: Gate
    honest: np.ndarray  # (rows,): each rows row's logit under a gate that did not see it


def fit_prototypes(cases: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Whitened `cases` -> the means (n, n_features) and offsets (n,) of a mixture's log ratio to ordinary rows."""
    cases = cases[:: len(cases) // PROTOTYPE_CASES + 1]
    model = KMeans(int(np.clip(len(cases) // 12, 1, PROTOTYPES)), n_init=1, max_iter=30, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # cases may repeat
        groups = model.fit_predict(unit(cases))
    numbers, counts = np.unique(groups, return_counts=True)
    means = np.stack([cases[groups == number].mean(0) for number in numbers])
    return means, np.log(counts / len(cases)) - np.square(means).sum(1) / 2


def honest_likeness(rows: Rows, whitening: Whitening, seed: int) -> np.ndarray:
    whitened, folds, scores = whitening(rows.x), folds_of(rows.y, rows.groups, seed), np.zeros(len(rows))
    for fold in range(FOLDS):
        if (seen := rows.cases & (folds != fold)).any():
            scores[folds == fold] = likeness(whitened[folds == fold], *fit_prototypes(whitened[seen], seed))
    return scores


def calibrated(scores: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray, float]:
    """A logistic fit on `scores` (rows, n): its n weights and its offset, its logits (rows,), and their log loss."""
    model = LogisticRegression(solver="newton-cholesky")
    with warnings.catch_warnings(action="ignore"):  # a constant score
        logits = model.fit(scores, rows.cases, sample_weight=rows.weights).decision_function(scores)
    loss = log_loss(rows.cases, special.expit(logits), sample_weight=rows.weights)
    return np.r_[model.coef_[0], model.intercept_], logits, loss


def has_signal(scores: np.ndarray, rows: Rows) -> bool:
    """Do cases gather at the top of these out-of-fold scores, beyond any doubt?"""
    single = one_per_group(rows.groups)
    cases = rows.cases[single][np.argsort(-scores[single], kind="stable")]
    tops = np.ceil(np.array(TOP_SHARES) * len(cases)).astype(int)
    return bool(stats.hypergeom.sf(np.cumsum(cases)[tops - 1] - 1, len(cases), cases.sum(), tops).min() < SIGNAL_LEVEL)


def choose_cut(logits: np.ndarray, rows: Rows, min_lift: float) -> float:
    """The logit above which a row raises the F-score, and is `min_lift` times as likely as others to be a case.

    For a calibrated score the best cut follows from the best F-score alone, which is steadier than its place.
    """
    order = np.argsort(-logits)
    hits, taken = np.cumsum((rows.weights * rows.cases)[order]), np.cumsum(rows.weights[order])
    best = (hits / (RECALL_WEIGHT * hits[-1] + taken)).max()
    return float(special.logit(max(best, raised(rows.base_rate, min_lift))))


def fit_gate(
    scoring: Callable[[], tuple[RiskScore, bool]],
    honest: np.ndarray,
    rows: Rows,
    whitening: Whitening,
    min_lift: float,
    seed: int,
) -> Gating | None:
    """None if nothing tells cases from other rows. Only otherwise is `scoring` asked for the gate's first two fields.

    `honest` (rows,) stands for that score out of fold.
    """
    alike = honest_likeness(rows, whitening, seed)
    if not has_signal(honest, rows) and not has_signal(alike, rows):
        return None
    _, logits, loss = calibrated(honest[:, None], rows)
    blend, blended, blended_loss = calibrated(np.c_[honest, alike], rows)
    prototypes, offsets = np.zeros((0, rows.x.shape[1])), np.zeros(0)
    if blended_loss < CLEAR_GAIN * loss:
        means, priors = fit_prototypes(whitening(rows.x[rows.cases]), seed)
        prototypes, shifts = whitening.pulled_back(means)
        logits, offsets = blended, priors + shifts
    return Gating(Gate(*scoring(), choose_cut(logits, rows, min_lift), prototypes, offsets, blend), logits)
