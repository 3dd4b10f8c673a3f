"""Two more members of the teacher, for a signal that is spread too thinly for trees.

Prototypes of the cases see it in the whitened residual, and a kernel machine in text and vectors.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special
from sklearn.cluster import KMeans
from sklearn.covariance import ledoit_wolf
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.evaluation.classifiers import Scorer, linear_weights
from hhsae_lightning.model.autoencoder import Autoencoder, unit

WHITENING_ROWS = 10_000
PROTOTYPES = 12
PROTOTYPE_CASES = 2000
LIKENESS_UNIT = 10.0
MOST_ROWS = 8000  # the kernel holds the square of this
PENALTY = 5.0
BATCH_ROWS = 4096


def whitener(rows: np.ndarray, floor: float) -> np.ndarray:
    """A matrix (n_features, n_features) after which `rows` vary alike in every direction.

    A `floor`, as a share of the mean variance, keeps a direction in which they never vary from outweighing the rest.
    """
    covariance = ledoit_wolf(rows[:: len(rows) // WHITENING_ROWS + 1].astype(float), block_size=rows.shape[1])[0]
    covariance[np.diag_indices_from(covariance)] += floor * covariance.diagonal().mean() + 1e-6
    return linalg.lapack.dtrtri(linalg.cholesky(covariance))[0].astype(np.float32)


@dataclass(frozen=True)
class Whitening:
    """Features -> the network's residual, in units in which ordinary rows vary alike in every direction."""

    preprocessor: Preprocessor
    autoencoder: Autoencoder
    centre: np.ndarray  # (n_features,), of the residual
    matrix: np.ndarray  # (n_features, n_features)

    @classmethod
    def fit(cls, preprocessor: Preprocessor, autoencoder: Autoencoder, rows: Rows) -> "Whitening":
        ordinary = autoencoder.residual(rows.x[~rows.cases])
        centre = np.average(ordinary, axis=0, weights=rows.weights[~rows.cases])
        return cls(preprocessor, autoencoder, centre.astype(np.float32), whitener(ordinary, 1e-3))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (self.autoencoder.residual(x) - self.centre) @ self.matrix


def fit_prototypes(cases: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Whitened `cases` -> the means (n, n_features) and offsets (n,) of a mixture's log ratio to ordinary rows."""
    cases = cases[:: len(cases) // PROTOTYPE_CASES + 1]
    model = KMeans(int(np.clip(len(cases) // 12, 1, PROTOTYPES)), n_init=1, max_iter=30, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # cases may repeat
        clusters = model.fit_predict(unit(cases))
    numbers, counts = np.unique(clusters, return_counts=True)
    means = np.stack([cases[clusters == number].mean(0) for number in numbers])
    return means, np.log(counts / len(cases)) - np.square(means).sum(1) / 2


def likeness(x: np.ndarray, prototypes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """How much rows (rows, n_features) are like any of the prototypes of a case -> (rows,). The tails are damped."""
    return np.arcsinh(special.logsumexp(x @ prototypes.T + offsets, axis=1) / LIKENESS_UNIT)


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
