"""The base of every data set: a domain reads a `Table`, and this splits it and fits the preprocessor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from hhsae_lightning.data.checks import find_warnings
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.settings import DataSettings
from hhsae_lightning.data.splits import Split, split_rows, thin
from hhsae_lightning.data.table import Table, digest
from hhsae_lightning.errors import UserError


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


class DataModule(ABC):
    """Subclass it in a file of `domains/`, as `Domain`, with its own `Settings`."""

    Settings: ClassVar[type[DataSettings]] = DataSettings

    def __init__(self, settings: DataSettings, seed: int = 0) -> None:
        self.settings = settings
        self.seed = seed if settings.split_seed is None else settings.split_seed

    @abstractmethod
    def read(self) -> Table: ...

    def after_split(self, table: Table, split: Split) -> Table:
        """A domain's chance to choose columns on training rows."""
        return table

    def setup(self, one_hot: bool = True, missing_flags: bool = True) -> Dataset:
        random = np.random.default_rng(self.seed)
        table = self.read()
        table = replace(table, origin="simulated" if table.simulated else digest(table.row_hashes(), table.y))
        table = thin(table, self.settings, random)
        split = split_rows(table, self.settings, random)
        if shared := len(table.y) - sum(map(len, split)):
            table = table.noted(f"{shared:,} source rows are left out, because their group is also in the target.")
        return Dataset.prepare(self.after_split(table, split), split, one_hot, missing_flags)


def existing_folder(root: str, wanted: str) -> Path:
    folder = Path(root).expanduser()
    if not folder.is_dir():
        raise UserError(f"data.root={root} is not a folder. Point it at {wanted}.")
    return folder
