"""A table that is split, with a preprocessor fitted on its training rows: what every stage takes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hhsae_lightning.data.checks import find_warnings
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.splits import Split
from hhsae_lightning.data.table import Table, digest


@dataclass(frozen=True)
class Part:
    """One split, as the stages take it."""

    table: Table
    rows: np.ndarray
    preprocessor: Preprocessor

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def x(self) -> np.ndarray:
        """Features (rows, n_features)."""
        return self.preprocessor.transform(self.table.features, self.rows)

    @cached_property
    def cells(self) -> np.ndarray:
        """Cells (rows, n_columns)."""
        return self.preprocessor.read(self.table.features.iloc[self.rows])

    @cached_property
    def y(self) -> np.ndarray:
        return self.table.y[self.rows]

    @cached_property
    def weights(self) -> np.ndarray:
        """How many rows each one stands for (rows,)."""
        return np.ones(len(self)) if self.table.weights is None else self.table.weights[self.rows]

    @property
    def places(self) -> np.ndarray:
        """Each row's place in the source (rows,), from 0, whatever was sampled or left out since."""
        return self.rows if self.table.places is None else self.table.places[self.rows]

    @cached_property
    def groups(self) -> np.ndarray:
        return self.table.groups()[self.rows]

    @property
    def ids(self) -> np.ndarray:
        """The id column, or else the row's place in the table."""
        return self.rows if self.table.id is None else self.table.hidden[self.table.id].iloc[self.rows].to_numpy()

    def select(self, places: np.ndarray) -> "Part":
        return Part(self.table, self.rows[places], self.preprocessor)

    def sample(self, most: int, seed: int) -> "Part":
        """At most `most` rows, at random within each class, so that both keep their share."""
        if len(self) <= most:
            return self
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), self.y))
        return self.select(np.sort(order[np.linspace(0, len(self) - 1, most).astype(int)]))


@dataclass(frozen=True)
class Dataset:
    table: Table
    preprocessor: Preprocessor
    train: Part
    val: Part
    test: Part

    @classmethod
    def prepare(cls, table: Table, split: Split, one_hot: bool = True, missing_flags: bool = True) -> "Dataset":
        train = table.features.iloc[split.train]
        fitted = Preprocessor.fit(train, one_hot, missing_flags, table.titles, table.logged, table.clipped)
        return cls(table, fitted, *(Part(table, rows, fitted) for rows in split))

    @property
    def parts(self) -> dict[str, Part]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @cached_property
    def hashes(self) -> np.ndarray:
        return self.table.row_hashes()

    @cached_property
    def warnings(self) -> list[str]:
        return find_warnings(self.table, Split(self.train.rows, self.val.rows, self.test.rows), self.hashes)

    def digest(self, rows: np.ndarray | slice = slice(None)) -> str:
        return digest(self.hashes[rows], self.table.y[rows])
