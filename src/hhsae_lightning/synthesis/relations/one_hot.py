"""Flags of which exactly one is set, or at most one where the first was dropped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hhsae_lightning.data.columns import CategoryColumn, Column
from hhsae_lightning.reading.labels import label_key
from hhsae_lightning.synthesis.relations.base import Relation, Search


@dataclass(frozen=True)
class OneHot(Relation):
    on: list[float]  # each flag's cell when it is set
    off: list[float]
    shares: list[float]
    exactly: bool

    def broken(self, own: np.ndarray, columns: Sequence[Any]) -> np.ndarray:
        count = (own == self.on).sum(1)
        return (count > 1) | ((count == 0) & ~np.isnan(own).any(1) & self.exactly)

    def mend(
        self, own: np.ndarray, columns: Sequence[Any], spare: np.ndarray, back: np.ndarray, random: np.random.Generator
    ) -> None:
        """One of the flags that are set stays. If there is none, one is drawn by its share."""
        on = own == self.on
        merit = np.where(on.any(1)[:, None], np.where(on, 0, -np.inf), np.log(self.shares))
        chosen = (merit + random.gumbel(size=own.shape)).argmax(1)
        own[:] = np.where(np.arange(own.shape[1]) == chosen[:, None], self.on, self.off)

    def describe(self, columns: Sequence[Any]) -> str:
        return f"{'exactly' if self.exactly else 'at most'} one of {', '.join(c.name for c in columns)} is set"


def flag_cells(column: Column) -> tuple[float, float] | None:
    """The cells of a flag when it is set and when it is not; None for any other column."""
    if not isinstance(column, CategoryColumn):
        return (1.0, 0.0) if column.grid == (0, 1) and column.kind == "number" else None
    if column.distinct != 2 or not column.levels:
        return None
    # The rarer level is the one that is set, unless the commoner says yes.
    return (0.0, 1.0) if label_key(column.levels[0]) == "1" else (1.0, 0.0)


def gather(seed: int, others: np.ndarray, together: np.ndarray) -> list[int]:
    """`seed`, and in turn each of `others` that is never set with one taken so far."""
    group, clashes = [seed], together[seed].copy()
    for other in others:
        if not clashes[other]:
            group.append(int(other))
            clashes |= together[other]
    return group


def find_one_hots(search: Search) -> list[OneHot]:
    cells = {place: pair for place, column in enumerate(search.columns) if (pair := flag_cells(column))}
    if len(cells) < 2:
        return []
    places, (on, off) = np.array(list(cells)), np.array(list(cells.values())).T
    flags = (search.some[:, places] == on).astype(np.float32)
    together, counts = (flags.T @ flags > 0) | np.eye(len(places), dtype=bool), flags.sum(0, dtype=float)
    free, found = np.ones(len(places), bool), []

    def believed(group: list[int]) -> list[int]:
        """A group that leaves rows over keeps only the flags that are too common to miss the others by chance."""
        others = (counts[group].sum() - counts[group]) / len(flags)
        if counts[group].sum() == len(flags):
            return group
        return np.array(group)[-counts[group] * np.log1p(-others.clip(max=1 - 1e-9)) >= search.enough / 2].tolist()

    for seed in np.argsort(-counts, kind="stable").tolist():
        others = np.flatnonzero(free & ~together[seed])
        if not free[seed] or not len(others):
            continue
        # A rare flag of another group can fit in by chance, so neighbours are tried as well as the commonest.
        orders = (others[np.argsort(key, kind="stable")] for key in (np.abs(others - seed), -counts[others]))
        group = sorted(max((believed(gather(seed, o, together)) for o in orders), key=lambda g: counts[g].sum()))
        if len(group) < 2:
            continue
        own, shares = search.whole(places[group]), (counts[group] + 0.5) / len(flags)
        for exactly in (True, False):
            facts = (on[group].tolist(), off[group].tolist(), shares.tolist(), exactly)
            relation = OneHot("one_hot", places[group].tolist(), *facts)
            if not relation.broken(own, []).any() and search.beyond_chance(relation):
                found.append(relation)
                free[group] = False
                break
    return found
