"""The committee that the risk score learns from, and the rows that it is asked about."""

import numpy as np

from hhsae_lightning.evaluation.classifiers import Labelled, Scorer, fit_lightgbm, fit_linear

STOPPING_CASES = 40  # with fewer validation positives, early stopping and penalty choice are noise
BOOSTING = {"bagging_fraction": 0.7, "bagging_freq": 1, "lambda_l2": 10.0, "max_bin": 63, "min_data_in_leaf": 10}


def fit_teacher(train: Labelled, val: Labelled, seed: int) -> Scorer:
    """The mean logit of shallow boosting, extremely randomised boosting and logistic regression."""
    cases = int(min(train.y.sum(), (1 - train.y).sum()))
    guide = val if val.y.sum() >= STOPPING_CASES else None
    rounds = 600 if guide else int(np.clip(8 * cases**0.5, 30, 200))
    members = [
        fit_lightgbm(train, guide, seed, rounds, num_leaves=8, feature_fraction=0.4, **BOOSTING),
        fit_lightgbm(train, guide, seed, rounds, num_leaves=24, feature_fraction=0.4, extra_trees=True, **BOOSTING),
        fit_linear(train, guide, c=0.03),
    ]
    linear = 0.15 if guide else 1 / 3
    weights = [(1 - linear) / 2, (1 - linear) / 2, linear]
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
