"""Carriers from real rows: two rows mixed, so that the result is realistic and is neither."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_chunked

from hhsae_lightning.data.columns import NumberColumn
from hhsae_lightning.data.preprocessor import Preprocessor

DOMINANT = 0.7
NEAR = 0.5  # of the distance between a real row and its nearest neighbour


def row_hashes(cells: np.ndarray) -> np.ndarray:
    return pd.util.hash_pandas_object(pd.DataFrame(cells.astype(np.float32)), index=False).to_numpy()


@dataclass(frozen=True)
class RealRows:
    preprocessor: Preprocessor
    cells: np.ndarray  # (rows, n_columns)
    y: np.ndarray | None = None  # (rows,), where the labels are known
    stand_for: np.ndarray | None = None  # (rows,): how many rows each does, if not one

    @cached_property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.cells)) if self.stand_for is None else self.stand_for

    @cached_property
    def x(self) -> np.ndarray:
        return self.preprocessor.expand(self.cells)

    @cached_property
    def hashes(self) -> np.ndarray:
        return np.unique(row_hashes(self.cells))

    @cached_property
    def spacing(self) -> float:
        """The median distance from a real row to the nearest other one."""
        if len(self.x) < 2:
            return 0.0
        some = self.x[:: len(self.x) // 200 + 1]
        second = pairwise_distances_chunked(
            some, self.x, reduce_func=lambda d, _: np.partition(d, 1)[:, 1], working_memory=64
        )
        return float(np.median(np.concatenate(list(second))))

    def mix(self, parents: np.ndarray, blocks: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Each block of related columns from one of two `parents` (2, rows) -> legal cells (rows, n_columns)."""
        rows = np.where(random.integers(2, size=(blocks.max() + 1, parents.shape[1]), dtype=bool), *parents)
        cells, sizes = np.empty((parents.shape[1], len(blocks)), order="F"), np.bincount(blocks)
        for place, (block, column) in enumerate(zip(blocks, self.preprocessor.columns, strict=True)):
            values = self.legal[:, place]
            cells[:, place] = values[rows[block]]
            # A block that is most of the row would make a near copy, so its numbers are blended instead.
            if sizes[block] > DOMINANT * len(blocks) and isinstance(column, NumberColumn):
                blend = values[parents].mean(0)
                apart = np.isnan(blend) | np.isin(values[parents], [*self.masses[place], *column.far]).any(0)
                cells[:, place] = np.where(apart, cells[:, place], column.legal(blend))
        return cells

    @cached_property
    def masses(self) -> list[np.ndarray]:
        """Each column's point masses, such as 0 or -999, which a blend would wipe out."""
        counted = (np.unique(column, return_counts=True) for column in self.legal.T)
        return [values[counts >= max(0.02 * len(self.cells), 3)] for values, counts in counted]

    @cached_property
    def legal(self) -> np.ndarray:
        """The rows within the training range and levels, which rows from another file may leave."""
        cells, random = np.array(self.cells, order="F"), np.random.default_rng(0)
        for place, column in enumerate(self.preprocessor.columns):
            if isinstance(column, NumberColumn):
                cells[:, place] = column.legal(cells[:, place])
            else:
                unknown = cells[:, place] == len(column.levels)
                cells[unknown, place] = column.from_slots(np.full(unknown.sum(), column.own), random)
        return cells

    def too_close(self, cells: np.ndarray, x: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """Copies of any real row, and near copies of a parent -> (rows,)."""
        nearest = np.minimum(*(np.square(x - self.x[rows]).sum(1) for rows in parents))
        close = (nearest < (NEAR * self.spacing) ** 2) | np.isin(row_hashes(cells), self.hashes)
        # A few categories may allow no new row at all. Where real rows repeat anyway, a copy points at no one.
        return ~close if close.all() and 3 * len(self.hashes) <= len(self.cells) else close
