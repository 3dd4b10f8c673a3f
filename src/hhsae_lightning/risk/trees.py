"""A booster's trees, to label many rows and to say where they cut.

LightGBM's own `predict` gives the same logits, several times more slowly: it walks down a tree for each row, and
mispredicts a branch at each split. Here a split is three array operations on all the rows.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import lightgbm

MOST_LEAVES = 256  # a leaf's number is a byte
BLOCK = 65_536
Node = dict[str, Any]


def leaf_numbers(node: Node, columns: np.ndarray, leaves: list[float]) -> Any:
    """The place in `leaves` of each row's leaf (rows,). Appends the leaves of `node` from left to right."""
    if "leaf_value" in node:
        leaves.append(node["leaf_value"])
        return np.uint8(len(leaves) - 1)
    left, right = (leaf_numbers(node[child], columns, leaves) for child in ("left_child", "right_child"))
    goes_right = (columns[node["split_feature"]] > node["threshold"]).view(np.uint8)
    goes_right *= right
    return np.maximum(goes_right, left, out=goes_right)  # any leaf on the right has the larger number


def splits_of(node: Node) -> Iterator[tuple[int, float, float]]:
    if "leaf_value" not in node:
        yield node["split_feature"], node["threshold"], node["split_gain"]
        yield from splits_of(node["left_child"])
        yield from splits_of(node["right_child"])


class Trees:
    """A scorer for dense rows with no gaps, as the preprocessor makes them."""

    def __init__(self, booster: "lightgbm.Booster") -> None:
        trees = booster.dump_model()["tree_info"]
        if (most := max(tree["num_leaves"] for tree in trees)) > MOST_LEAVES:
            raise ValueError(f"A tree has {most} leaves, and at most {MOST_LEAVES} fit.")
        self.booster = booster
        self.roots = [tree["tree_structure"] for tree in trees]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        logits = np.zeros(len(x))
        for start in range(0, len(x), BLOCK):
            columns, out = np.ascontiguousarray(x[start : start + BLOCK].T), logits[start : start + BLOCK]
            for root in self.roots:
                leaves: list[float] = []
                numbers = leaf_numbers(root, columns, leaves)
                out += np.take(leaves, numbers)
        return logits

    def splits(self) -> np.ndarray:
        """Feature, threshold and gain (n_splits, 3)."""
        return np.array([split for root in self.roots for split in splits_of(root)]).reshape(-1, 3)
