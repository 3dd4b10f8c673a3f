"""The teacher for few cases: Mordelet and Vert's bagging, for rows of which most have never been looked at.

Each random tree sees the labelled rows beside a small draw of the others. A hidden case is seldom in that draw, so most
trees have not been told that it is ordinary.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from hhsae_lightning.data.rows import Rows

TREES = 200
DRAWN, DRAWN_PER_CASE = 70, 1.5  # other rows for a tree: the larger of these
SEEN = 0.85  # of the labelled rows are in each tree, so that every row has trees which can judge it afresh
MOST_CASES = 300  # in a tree


def as_logit(votes: np.ndarray, trees: np.ndarray | int) -> np.ndarray:
    return special.logit((votes + 0.5) / (trees + 1))


@dataclass(frozen=True)
class BaggedTrees:
    trees: list[ExtraTreeRegressor]
    out_of_bag: np.ndarray  # (rows,): each training row's logit, by the trees that did not see it

    @classmethod
    def fit(cls, train: Rows, is_cleared: np.ndarray, seed: int, signs: np.ndarray | None = None) -> "BaggedTrees":
        """`is_cleared` (rows,) marks the rows that are known to be no case. `signs` are those of `feature_signs`."""
        random, x = np.random.default_rng(seed), np.ascontiguousarray(train.x, np.float32)
        labelled, others = np.flatnonzero(train.cases | is_cleared), np.flatnonzero(~train.cases & ~is_cleared)
        seen = min(SEEN, MOST_CASES / train.cases.sum())
        drawn = min(max(DRAWN, round(DRAWN_PER_CASE * seen * train.cases.sum())), len(others) // 2 + 1)
        folds, trees = np.unique(train.groups[labelled], return_inverse=True)[1], []
        votes, voters = np.zeros(len(x)), np.full(len(x), TREES)
        monotone = signs if signs is not None and signs.any() else None
        for _ in range(TREES):
            rows = np.r_[labelled[random.random(folds.max() + 1)[folds] < seen], random.choice(others, drawn, False)]
            tree = ExtraTreeRegressor(max_features=0.8, monotonic_cst=monotone, random_state=random.integers(2**31))
            with config_context(skip_parameter_validation=True):
                trees.append(tree.fit(x[rows], train.y[rows]))
            said = tree.predict(x, check_input=False)
            said[rows] = 0
            votes += said
            voters[rows] -= 1
        return cls(trees, as_logit(votes, voters))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = np.ascontiguousarray(x, np.float32)
        votes = sum((tree.predict(x, check_input=False) for tree in self.trees), np.zeros(len(x)))
        return as_logit(votes, len(self.trees))

    def splits(self) -> np.ndarray:
        """Feature, threshold and gain (n_splits, 3), as `Trees.splits`."""
        lines = []
        for nodes in (tree.tree_ for tree in self.trees):
            error = nodes.impurity * nodes.n_node_samples
            gains = error - error[nodes.children_left] - error[nodes.children_right]
            lines.append(np.c_[nodes.feature, nodes.threshold, gains.clip(1e-9) / len(self.trees)][nodes.feature >= 0])
        return np.concatenate(lines)
