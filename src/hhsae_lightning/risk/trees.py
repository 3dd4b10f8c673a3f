"""A booster's logits for many rows. LightGBM's own `predict` gives the same, and would be a quarter of a run.

Walking down a tree mispredicts a branch at each split. Here, as in QuickScorer (Lucchese et al., 2015), each split
that sends a row right strikes out the leaves on its left, and the row's leaf is the first one that remains.
"""

from typing import Any

import lightgbm
import numpy as np
from numba import njit

from hhsae_lightning.evaluation.classifiers import Scorer

MOST_LEAVES = 31  # a bit each of an int32
BLOCK = 1024


def flatten(node: dict[str, Any], splits: list[tuple[int, float, int]], leaves: list[float]) -> None:
    """Append the leaves from left to right, and each split's feature, threshold and left leaves as bits."""
    if "leaf_value" in node:
        leaves.append(node["leaf_value"])
        return
    first = len(leaves)
    flatten(node["left_child"], splits, leaves)
    splits.append((node["split_feature"], node["threshold"], (1 << len(leaves)) - (1 << first)))
    flatten(node["right_child"], splits, leaves)


@njit(cache=True)
def add_tree(
    out: np.ndarray, columns: np.ndarray, features: np.ndarray, cuts: np.ndarray, lefts: np.ndarray, leaves: np.ndarray
) -> None:
    """`columns` is (n_features, rows) and `out` (rows,)."""
    struck = np.zeros(len(out), np.int32)
    for split in range(len(features)):
        column, cut, left = columns[features[split]], cuts[split], lefts[split]
        for row in range(len(out)):
            struck[row] |= left if column[row] > cut else np.int32(0)
    for row in range(len(out)):
        lowest_clear_bit = np.float32(~struck[row] & (struck[row] + 1))
        out[row] += leaves[(lowest_clear_bit.view(np.int32) >> 23) - 127]  # a float's exponent is its log


def quick_scorer(booster: lightgbm.Booster) -> Scorer:
    """For dense rows with no gaps, as the preprocessor makes them."""
    trees = []
    for tree in booster.dump_model()["tree_info"]:
        if tree["num_leaves"] > MOST_LEAVES:
            raise ValueError(f"A tree has {tree['num_leaves']} leaves, and at most {MOST_LEAVES} fit.")
        splits: list[tuple[int, float, int]] = []
        leaves: list[float] = []
        flatten(tree["tree_structure"], splits, leaves)
        features, cuts, lefts = np.array(splits, float).reshape(-1, 3).T.copy()
        trees.append((features.astype(np.int64), cuts, lefts.astype(np.int32), np.array(leaves, float)))

    def score(x: np.ndarray) -> np.ndarray:
        logits = np.zeros(len(x))
        for start in range(0, len(x), BLOCK):
            columns, out = np.ascontiguousarray(x[start : start + BLOCK].T), logits[start : start + BLOCK]
            for tree in trees:
                add_tree(out, columns, *tree)
        return logits

    return score
