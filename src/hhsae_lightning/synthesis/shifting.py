"""Move legal rows along a direction in feature space, and keep them legal.

Snapping a pushed one-hot to its largest entry would ignore every small push. Here levels, gaps and codes such as
-999 change by chance instead, so that their shares move as far as the direction says.
"""

import numpy as np

from hhsae_lightning.data.columns import FLAG, CategoryColumn, NumberColumn
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.synthesis.density import draw
from hhsae_lightning.synthesis.marginals import Marginal, Marginals


def onward(cells: np.ndarray, moved: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """`moved`, except where that lies against the move: as for a cell beyond the training range, or between steps."""
    return np.where(np.sign(moves) * (moved - cells) > 0, moved, cells)


def shift_number(
    column: NumberColumn, marginal: Marginal, cells: np.ndarray, moves: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """`cells` is (rows,), and `moves` (the column's features, rows): its value, its far values, and its gap."""
    states = [*zip(column.far, column.far_shares, strict=True), *[(np.nan, column.gaps)] * column.flagged]
    for (state, share), change in zip(states, moves[int(column.varies) :] / FLAG, strict=True):
        chance, inside = random.random(len(cells)), np.isnan(cells) if np.isnan(state) else cells == state
        fresh = marginal.without(column.far).at_scores(column, random.standard_normal(len(cells)))
        cells = np.where(~inside & (chance * (1 - share) < change), state, cells)
        cells = np.where(inside & (chance * share < -change), fresh, cells)
    if not column.varies:
        return cells
    if marginal.without(column.far).is_lumpy and not column.grid:
        # In ranks, so that rows leave or join a point mass, and the mass itself stays where it is.
        plain = marginal.without(column.far)
        moved = plain.at_scores(column, plain.scores(cells, random) + moves[0])
    else:
        value = column.from_units(column.to_units(cells) + moves[0])
        moved = column.legal(
            value.clip(column.span[0], column.span[1]) if column.far else value, random.random(len(cells))
        )
    return np.where(np.isin(cells, column.far), cells, onward(cells, moved, moves[0]))


def shift_category(
    column: CategoryColumn, cells: np.ndarray, moves: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    slots, own = column.slots(cells), random.spawn(1)[0]  # its own stream, as the number of draws varies
    if not column.one_hot:
        features = np.empty((1, len(cells)))
        column.expand(cells, features)
        moved = column.snap(features + moves, own)
        return np.where((column.slots(moved) == slots) | (moves[0] == 0), cells, moved)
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
    marginals: Marginals,
    cells: np.ndarray,
    direction: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Move `cells` (rows, n_columns) by `direction` (n_features,)."""
    moved = np.array(cells, order="F")
    for place, (column, span) in enumerate(zip(preprocessor.columns, preprocessor.spans, strict=True)):
        if direction[span].any():
            moves = np.repeat(direction[span, None].astype(float), len(cells), 1)
            if isinstance(column, CategoryColumn):
                moved[:, place] = shift_category(column, moved[:, place], moves, random)
            elif (marginal := marginals[place]) is not None:
                moved[:, place] = shift_number(column, marginal, moved[:, place], moves, random)
    return moved
