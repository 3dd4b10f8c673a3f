"""Move legal rows along a direction in feature space, and keep them legal.

Snapping a pushed one-hot to its largest entry would ignore every small push. Here levels and gaps change
by chance instead, so that their shares move as far as the direction says.
"""

import numpy as np

from hhsae_lightning.data.columns import FLAG, CategoryColumn, NumberColumn
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.synthesis.density import draw


def shift_number(column: NumberColumn, cells: np.ndarray, moves: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """`cells` is (rows,) and `moves` (the column's features, rows)."""
    if column.flagged:
        change, chance, gap = moves[-1] / FLAG, random.random(len(cells)), np.isnan(cells)
        fresh, filled = random.standard_normal(len(cells)), gap & (chance * column.gaps < -change)
        cells = np.where(~gap & (chance * (1 - column.gaps) < change), np.nan, cells)
        cells[filled] = column.at_scores(fresh[filled])
    if not column.varies:
        return cells
    dither = random.random(len(cells))
    moved = column.legal(column.from_units(column.to_units(cells) + moves[0]), dither)
    return np.where(moves[0] == 0, cells, moved)


def shift_category(
    column: CategoryColumn, cells: np.ndarray, moves: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    slots, own = column.slots(cells), random.spawn(1)[0]  # its own stream, as the number of draws varies
    if not column.one_hot:
        features = np.empty((1, len(cells)))
        column.expand(cells, features)
        moved = column.snap(features + moves, own)
        return np.where(column.slots(moved) == slots, cells, moved)
    used = column.used
    place = np.searchsorted(used, slots).clip(max=len(used) - 1)
    loss = -moves[place, np.arange(len(cells))] / FLAG * (used[place] == slots)
    leaving = np.flatnonzero(own.random(len(cells)) * np.take(column.shares, slots) < loss)
    # Where no level gains, a row goes to the others in their usual shares.
    chances = np.maximum(moves[:, leaving], 1e-6 * np.take(column.shares, used)[:, None])
    chances[place[leaving], np.arange(len(leaving))] = 0
    cells = cells.copy()
    cells[leaving] = column.from_slots(used[draw(chances, own)], own)
    return cells


def shift(
    preprocessor: Preprocessor,
    cells: np.ndarray,
    amounts: np.ndarray,
    directions: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Move `cells` (rows, n_columns) by `amounts` (rows, n) of `directions` (n, n_features)."""
    moved = np.array(cells, order="F")
    for place, (column, span) in enumerate(zip(preprocessor.columns, preprocessor.spans, strict=True)):
        if directions[:, span].any():
            moves = directions[:, span].T.astype(np.float32) @ amounts.T.astype(np.float32)
            if isinstance(column, CategoryColumn):
                moved[:, place] = shift_category(column, moved[:, place], moves, random)
            else:
                moved[:, place] = shift_number(column, moved[:, place], moves, random)
    return moved
