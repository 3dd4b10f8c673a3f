"""Labelled rows as plain arrays, which is what every learner takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

WIDE = 256  # features


def step_share(n_features: int) -> float:
    """A step's cost grows with the square of the width. So a wide table that is short gets this share of the steps."""
    return min((WIDE / n_features) ** 2, 1.0)


def row_hashes(cells: np.ndarray) -> np.ndarray:
    """64 bits for each row of `cells` (rows, n_columns)."""
    import pandas as pd  # not above, since training needs only torch and Lightning

    return pd.util.hash_pandas_object(pd.DataFrame(cells.astype(np.float32)), index=False).to_numpy()


@dataclass(frozen=True, init=False)
class Rows:
    x: Any  # (rows, n_features), dense or sparse
    y: np.ndarray  # (rows,): 1 for a case, and 0 for any other row
    weights: np.ndarray  # (rows,): how many rows each one stands for
    groups: np.ndarray  # (rows,): rows that share a number are held out together
    cells: np.ndarray  # (rows, n_columns), or no columns where only the features are known

    def __init__(self, x: Any, y: np.ndarray, weights: Any = None, groups: Any = None, cells: Any = None) -> None:
        """By default each row stands for itself, and is a group of its own."""
        given = {
            "x": x,
            "y": y,
            "weights": np.ones(len(y)) if weights is None else weights,
            "groups": np.arange(len(y)) if groups is None else groups,
            "cells": np.empty((len(y), 0)) if cells is None else cells,
        }
        vars(self).update(given)

    def __len__(self) -> int:
        return len(self.y)

    def select(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.x[rows], self.y[rows], self.weights[rows], self.groups[rows], self.cells[rows])

    @property
    def cases(self) -> np.ndarray:
        """(rows,) bool"""
        return self.y == 1

    @property
    def base_rate(self) -> float:
        return float(np.average(self.y, weights=self.weights))

    @property
    def rare_count(self) -> int:
        """How many rows the rarer class has."""
        return int(min(self.cases.sum(), (~self.cases).sum()))

    def mean(self, chosen: np.ndarray) -> np.ndarray:
        """The weighted mean (n_features,) of the rows marked in `chosen` (rows,)."""
        weights = (self.weights * chosen).astype(np.float32)
        return (weights @ self.x).astype(float) / max(weights.sum(), 1e-12)
