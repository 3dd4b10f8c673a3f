"""What every relation can do, and the training rows in which relations are looked for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hhsae_lightning.data.columns import Column, NumberColumn

FEWEST_ROWS = 3  # that must share a value for a relation to store it


@dataclass(frozen=True)
class Relation:
    """Its methods take only its own columns, and their cells `own` (rows, len(places))."""

    type: str
    places: list[int]

    def broken(self, own: np.ndarray, columns: Sequence[Any]) -> np.ndarray:
        """(rows,)."""
        raise NotImplementedError

    def mend(
        self, own: np.ndarray, columns: Sequence[Any], spare: np.ndarray, back: np.ndarray, random: np.random.Generator
    ) -> None:
        """Change rows that break it, in place. `spare` is like `own`, and offers a value for any cell.

        The column that follows from the others gives way, except in the rows `back` (rows,), where one of the
        others does. Those are rows in which the first way has failed.
        """
        raise NotImplementedError

    def describe(self, columns: Sequence[Any]) -> str:
        raise NotImplementedError

    def pick(self, columns: Sequence[Column]) -> list[Any]:
        """Its own columns, from all."""
        return [columns[place] for place in self.places]


def differs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Cell by cell. Two gaps are the same."""
    return (first != second) & ~(np.isnan(first) & np.isnan(second))


def without_far(own: np.ndarray, columns: Sequence[NumberColumn]) -> np.ndarray:
    """With gaps in place of codes such as -999, which stand for no amount."""
    plain = np.array(own, order="F")
    for place, column in enumerate(columns):
        if column.far:
            plain[np.isin(own[:, place], column.far), place] = np.nan
    return plain


def survivors(candidates: np.ndarray, rows: int, passes: Callable[[slice, np.ndarray], np.ndarray]) -> np.ndarray:
    """The candidates that pass on every run of rows. The runs grow, since most fail on the first few."""
    start, stop = 0, 16
    while start < rows and len(candidates):
        candidates = candidates[passes(slice(start, stop), candidates)]
        start, stop = stop, 4 * stop
    return candidates


@dataclass(frozen=True)
class Search:
    """A relation is proposed on some training rows, and must then hold in all."""

    columns: tuple[Column, ...]
    some: np.ndarray  # (rows, n_columns), in random order
    read: Callable[[int], np.ndarray]  # a column's cells in all training rows
    random: np.random.Generator

    def whole(self, places: Iterable[int]) -> np.ndarray:
        return np.stack([self.read(place) for place in places]).T

    @cached_property
    def numbers(self) -> np.ndarray:
        """The places of the columns on which arithmetic makes sense."""
        return np.flatnonzero([isinstance(c, NumberColumn) and c.varies and not c.origin for c in self.columns])

    @cached_property
    def apart(self) -> np.ndarray:
        """`some`, with each column shuffled on its own."""
        return np.asfortranarray(self.random.permuted(self.some, axis=0))

    @property
    def enough(self) -> float:
        """The rows that must break a relation once its columns are shuffled apart.

        If shuffling breaks n rows, chance breaks none about once in e^n tries, and there are columns^2 tries.
        """
        return 12 + 2 * float(np.log(len(self.columns)))

    def beyond_chance(self, relation: Relation) -> bool:
        own = self.some[:, relation.places]
        # Only recorded cells move, or a relation among sparse columns would have no rows left to break.
        recorded = self.random.permuted(own[~np.isnan(own).any(1)], axis=0)
        return bool(relation.broken(recorded, relation.pick(self.columns)).sum() >= self.enough)
