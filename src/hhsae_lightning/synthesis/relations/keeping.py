"""Mend rows until every relation holds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hhsae_lightning.data.columns import Column
from hhsae_lightning.synthesis.marginals import Marginals, fresh_cells
from hhsae_lightning.synthesis.relations.base import Relation, differs
from hhsae_lightning.synthesis.relations.lookups import Lookup

ROUNDS = 12


@dataclass(frozen=True)
class Keeper:
    relations: list[Relation]  # in the order in which they are mended
    columns: tuple[Column, ...]
    marginals: Marginals

    @property
    def lookups(self) -> list[Lookup]:
        return [relation for relation in self.relations if isinstance(relation, Lookup)]

    def breakers(self, relation: Relation, cells: np.ndarray, rows: np.ndarray, given: np.ndarray | None) -> np.ndarray:
        """Those of `rows` that break the relation. With `given`, only where one of its cells has moved."""
        own = np.stack([cells[rows, place] for place in relation.places]).T
        broken = relation.broken(own, relation.pick(self.columns))
        return rows[broken if given is None else broken & differs(own, given[rows[:, None], relation.places]).any(1)]

    def broken(self, cells: np.ndarray) -> np.ndarray:
        """Which rows of `cells` (rows, n_columns) break any relation -> (rows,)."""
        broken = np.zeros(len(cells), bool)
        for relation in self.relations:
            broken |= relation.broken(cells[:, relation.places], relation.pick(self.columns))
        return broken

    def fixed_by(self, key: int, cells: np.ndarray) -> np.ndarray:
        """A hash (rows,) of all that the column `key` fixes. Rows that share it can swap their keys."""
        lookups = [lookup for lookup in self.lookups if lookup.places[0] == key]
        fixed = [lookup.fixed(cells[:, lookup.places], lookup.pick(self.columns)) for lookup in lookups]
        return pd.util.hash_pandas_object(pd.DataFrame(np.stack([np.zeros(len(cells)), *fixed], 1)), False).to_numpy()

    def mend_once(
        self, cells: np.ndarray, rows: np.ndarray, given: np.ndarray | None, back: float, random: np.random.Generator
    ) -> np.ndarray:
        """Mend each relation in turn, in place. Returns the rows that changed, since one mend can undo another."""
        changed = np.zeros(len(cells), bool)
        for relation in self.relations:
            if len(broken := self.breakers(relation, cells, rows, given)):
                block = np.ix_(broken, np.array(relation.places))
                fresh = [fresh_cells(self.columns[p], self.marginals[p], len(broken), random) for p in relation.places]
                own, spare = cells[block], np.stack(fresh).T
                if given is not None:
                    spare = np.where(np.isnan(given[block]) | ~differs(own, given[block]), spare, given[block])
                relation.mend(own, relation.pick(self.columns), spare, random.random(len(broken)) < back, random)
                cells[block], changed[broken] = own, True
        return np.flatnonzero(changed)

    def mend(self, cells: np.ndarray, random: np.random.Generator, given: np.ndarray | None = None) -> np.ndarray:
        """Change `cells` (rows, n_columns) in place, and tell which rows then keep every relation -> (rows,).

        The first round only computes the columns that follow from others. Later ones also try the other way round.
        """
        rows, whole = np.arange(len(cells)), np.ones(len(cells), bool)
        for turn in range(ROUNDS):
            if len(rows):
                rows = self.mend_once(cells, rows, given, 0.5 * (turn > 0), random)
        for relation in self.relations if len(rows) else ():
            whole[self.breakers(relation, cells, rows, given)] = False
        return whole

    def mend_or_undo(self, cells: np.ndarray, given: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """`cells` are the rows `given`, moved. Where no mend is found, a relation's cells go back to what they were."""
        cells = np.array(cells, order="F")
        for lookup in self.lookups:  # a key that has not moved holds its value, even one that the table lacks
            now, then = (lookup.fixed(some[:, lookup.places], lookup.pick(self.columns)) for some in (cells, given))
            key, fixed = lookup.places
            held = (now != then) & ~differs(cells[:, key], given[:, key])
            cells[held, fixed] = given[held, fixed]
        rows = np.flatnonzero(~self.mend(cells, random, given))
        while len(rows):
            undone = np.zeros(len(cells), bool)
            for relation in self.relations:
                broken = self.breakers(relation, cells, rows, given)
                block = np.ix_(broken, np.array(relation.places))
                cells[block], undone[broken] = given[block], True
            rows = np.flatnonzero(undone)
        return cells
