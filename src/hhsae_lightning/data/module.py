"""The base of every data set: a domain reads a `Table`, and this splits it and fits the preprocessor."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.settings import DataSettings
from hhsae_lightning.data.splits import Split, split_rows, thin
from hhsae_lightning.data.table import Table, digest
from hhsae_lightning.errors import UserError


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
