"""How the risk score depends on its main columns, in the user's units."""

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.data.columns import CategoryColumn, Column
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.risk.reasons import column_effects

MAIN_COLUMNS = 9
POINTS = 41
LEVELS = 12
FEWEST_ROWS = 5  # share a level or a value, or lie beyond a curve's end, so that no single row's cell shows
COLUMNS = ["column", "value", "level", "contribution", "importance", "levels_left_out"]


def points_of(column: Column, cells: np.ndarray) -> np.ndarray:
    """The cells at which to draw a column whose training cells are `cells` (rows,).

    A value that few rows share gives way to the mean of its neighbours.
    """
    seen = np.sort(cells[~np.isnan(cells)])
    gap = [np.nan] * (len(cells) - len(seen) >= FEWEST_ROWS)
    if column.kind in ("word", "text"):
        return np.array([1.0] if column.kind == "word" else gap)
    if isinstance(column, CategoryColumn):
        places, counts = np.unique(seen[seen < len(column.levels)], return_counts=True)
        return np.r_[places[counts >= FEWEST_ROWS][:LEVELS], gap]
    if len(seen) <= 2 * FEWEST_ROWS:
        return np.array(gap)
    ranks = special.ndtr(np.linspace(-2.5, 2.5, POINTS)) * len(seen)
    ranks = ranks.astype(int).clip(FEWEST_ROWS, len(seen) - 1 - FEWEST_ROWS)
    points, around = seen[ranks], seen[ranks[:, None] + np.arange(-FEWEST_ROWS, FEWEST_ROWS + 1)]
    is_shared = (around == points[:, None]).sum(1) >= FEWEST_ROWS
    return np.r_[np.unique(np.where(is_shared, points, around.mean(1))), gap]


def mean_logits(network: TunedNetwork, rows: Part, place: int, points: np.ndarray) -> np.ndarray:
    """The mean logit of `rows`, with column `place` set to each of `points`."""
    preprocessor, span = rows.preprocessor, rows.preprocessor.spans[place]
    cells = np.tile(preprocessor.usual, (len(points), 1))
    cells[:, place] = points
    x = np.tile(rows.x, (len(points), 1, 1))
    x[:, :, span] = preprocessor.expand(cells)[:, None, span]
    return np.average(network.logit(np.concatenate(x)).reshape(len(points), -1), axis=1, weights=rows.weights)


def column_curves(network: TunedNetwork, train: Part, seed: int) -> pd.DataFrame:
    """A line per point of each main column, most important first.

    `contribution` is the mean change in logit when the column goes from its typical value to that point: its own
    curve, plus the mean of what it does through the atoms. `importance` is the mean size of its effect, over rows of
    which up to half are cases.
    """
    preprocessor, many = train.preprocessor, train.sample(5000, seed)
    importance = np.abs(column_effects(network, preprocessor, train.keep_cases(600, seed).x)).mean(0)
    importance[[column.kind == "vector" for column in preprocessor.columns]] = 0  # it has no curve
    few, lines = train.keep_cases(100, seed), []
    for place in np.argsort(-importance, kind="stable")[: min(MAIN_COLUMNS, (importance > 1e-3).sum())]:
        column = preprocessor.columns[place]
        points = points_of(column, many.cells[:, place])
        left_out = column.distinct - np.isfinite(points).sum() if isinstance(column, CategoryColumn) else 0
        typical, *logits = mean_logits(network, few, place, np.r_[column.usual, points])
        for cell, word, logit in zip(points, column.show(points), logits, strict=True):
            is_number = column.kind == "number" and not np.isnan(cell)
            value, level = (cell, "") if is_number else (np.nan, word)
            lines.append((column.name, value, level, logit - typical, importance[place], left_out))
    return pd.DataFrame(lines, columns=COLUMNS)
