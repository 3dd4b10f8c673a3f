"""A member of the teacher for text and vectors, on which trees and a linear model do poorly: a kernel machine."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.evaluation.classifiers import Scorer, linear_weights
from hhsae_lightning.risk.prototypes import unit

MOST_ROWS = 8000  # the kernel holds the square of this
PENALTY = 5.0
BATCH_ROWS = 4096


def as_directions(preprocessor: Preprocessor, x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A map from features to unit rows, in which each vector weighs as much as all the words, by their TF-IDF."""
    kinds = np.array([column.kind for column in preprocessor.columns])[preprocessor.owners]
    words, owners = kinds == "word", preprocessor.owners
    idf = (1 - np.log((x[:, words] > 0).mean(0).clip(1 / len(x)))).astype(np.float32)
    vectors = [owners == owner for owner in np.unique(owners[kinds == "vector"])]
    return lambda x: unit(np.hstack([unit((x[:, words] > 0) * idf), *(unit(x[:, own]) for own in vectors)]))


def by_kernel(preprocessor: Preprocessor, train: Rows, val: Rows, seed: int) -> Scorer | None:
    """How much a row's text and vectors are like those of the cases, as a logit. None if there are none."""
    if not any(column.kind in ("word", "vector") and column.features for column in preprocessor.columns):
        return None
    order = np.random.default_rng(seed).permutation(len(train))
    cases, others = order[train.cases[order]], order[~train.cases[order]]
    rows = np.r_[cases[: MOST_ROWS // 2], others][:MOST_ROWS]
    directions = as_directions(preprocessor, train.x)
    points = directions(train.x[rows])
    machine = SVC(C=PENALTY, kernel="precomputed").fit(rbf_kernel(points, gamma=1.0), train.y[rows])
    support, weights = points[machine.support_], machine.dual_coef_[0].astype(np.float32)

    def margin(x: np.ndarray) -> np.ndarray:
        batches = np.array_split(x, len(x) // BATCH_ROWS + 1)
        return np.concatenate([rbf_kernel(directions(batch), support, gamma=1.0) @ weights for batch in batches])

    [slope], intercept = linear_weights(replace(val, x=margin(val.x)[:, None]), None, c=10)
    return lambda x: slope * margin(x) + intercept
