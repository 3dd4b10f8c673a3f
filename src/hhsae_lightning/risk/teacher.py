"""The committee that the risk score learns from, and the rows that it is asked about."""

from typing import Any

import numpy as np
from scipy import special
from sklearn.ensemble import ExtraTreesClassifier

from hhsae_lightning.evaluation.classifiers import Labelled, Scorer, fit_booster, fit_linear
from hhsae_lightning.risk.trees import quick_scorer
from hhsae_lightning.threads import n_threads

STOPPING_CASES = 100  # with fewer validation positives, early stopping and penalty choice are noise
BOOSTING = {"bagging_fraction": 0.7, "bagging_freq": 1, "lambda_l2": 10.0, "max_bin": 63, "min_data_in_leaf": 10}
BOOSTERS: list[dict[str, Any]] = [
    {"num_leaves": 8, "feature_fraction": 0.4},
    {"num_leaves": 24, "feature_fraction": 0.4, "extra_trees": True},
    {"num_leaves": 31, "feature_fraction": 0.7, "lambda_l2": 1.0},
]


def fit_extra_trees(train: Labelled, seed: int) -> Scorer:
    rows, floor = min(len(train.y), 20_000), 0.2 * train.y.mean()
    model = ExtraTreesClassifier(
        60, min_samples_leaf=min(10, rows // 100 + 1), max_features=0.2, bootstrap=True, max_samples=rows,
        n_jobs=n_threads(), random_state=seed,
    )  # fmt: skip
    model.fit(*train).set_params(n_jobs=1)  # several threads would sum the trees in any order
    return lambda x: special.logit((model.predict_proba(x)[:, 1] + floor) / (1 + 2 * floor))


def fit_teacher(train: Labelled, val: Labelled, seed: int) -> Scorer:
    """The mean logit of three kinds of boosting, extra trees and logistic regression."""
    cases = int(min(train.y.sum(), (1 - train.y).sum()))
    guide = val if val.y.sum() >= STOPPING_CASES else None
    rounds = 500 if guide else int(np.clip(8 * cases**0.5, 30, 200))
    members = [quick_scorer(fit_booster(train, guide, seed, rounds, **BOOSTING | booster)) for booster in BOOSTERS]
    members += [fit_extra_trees(train, seed), fit_linear(train, guide, c=0.03)]
    weights = [1, 1, 1, 1, 1 if guide else 1.5]
    return lambda x: np.average([member(x) for member in members], axis=0, weights=weights)


def mixed_rows(train: Labelled, owners: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Training rows with up to half of their columns taken from another row -> (count, n_features).

    `owners` (n_features,) is each feature's column. A fifth of the draws are positives, since they matter most.
    """
    chance = 0.8 / len(train.y) + 0.2 * train.y / train.y.sum()
    rows = np.empty((count, train.x.shape[1]), np.float32)
    for block in np.array_split(rows, count // 8192 + 1):
        first, second = random.choice(len(chance), (2, len(block)), p=chance)
        swapped = random.random((len(block), owners.max() + 1), np.float32) < 0.5 * random.random((len(block), 1))
        block[:] = np.where(swapped[:, owners], train.x[second], train.x[first])
    return rows
