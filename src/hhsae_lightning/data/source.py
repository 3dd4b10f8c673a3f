"""Read a table, split it and fit its preprocessor. `DataModule` adds the batches, and so needs Lightning."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from os import PathLike, fspath
from typing import Any, ClassVar

import numpy as np

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.screening import named, with_copies_together, with_runs_together
from hhsae_lightning.data.settings import DataSettings
from hhsae_lightning.data.splits import Split, split_rows, thin
from hhsae_lightning.data.table import Table
from hhsae_lightning.errors import UserError, check_choice

# The model's settings that shape the features and the batches, for when no HHSAEModule is at hand.
UNATTACHED = {"one_hot": True, "missing_flags": True, "batch_size": 256, "epoch_steps": "auto"}


class Source(ABC):
    Settings: ClassVar[type[DataSettings]] = DataSettings

    def __init__(self, settings: DataSettings | None = None, seed: int = 0, *, frame: Any = None, **keys: Any) -> None:
        super().__init__()
        for name in keys:
            if name in UNATTACHED:
                raise UserError(f"{name} is a setting of the model: HHSAEModule({name}=...).")
            check_choice(f"A keyword of {type(self).__name__}", name, [field.name for field in fields(self.Settings)])
        if not isinstance(settings, DataSettings | None):
            raise UserError(f"{type(self).__name__} takes keywords, such as path=... or frame=..., and label=....")
        keys = {name: fspath(value) if isinstance(value, PathLike) else value for name, value in keys.items()}
        self.settings = self.Settings(**keys) if settings is None else replace(settings, **keys)
        self.seed = seed if self.settings.split_seed is None else self.settings.split_seed
        self.frame = frame
        self._prepared: tuple[tuple, Dataset] | None = None  # what was asked for, and the answer

    @abstractmethod
    def read(self) -> Table:
        """Return the whole labelled table."""

    def screen(self, table: Table) -> Table:
        """Keep together the rows that would flatter the test rows."""
        return with_runs_together(with_copies_together(table))

    def after_split(self, table: Table, split: Split) -> Table:
        """A domain's chance to choose columns on training rows."""
        return table

    def prepare(
        self,
        one_hot: bool = True,
        missing_flags: bool = True,
        hide: Mapping[str, str] | None = None,
        ordered: Collection[str] = (),
    ) -> Dataset:
        """Read, split and fit the preprocessor, once. `hide` maps settings to the columns that they keep unseen.

        The risk is to be monotone in the `ordered` columns.
        """
        asked = (one_hot, missing_flags, dict(hide or {}), list(ordered), self.settings, self.seed)
        if self._prepared is None or self._prepared[0] != asked:
            random = np.random.default_rng(self.seed)
            table = thin(self.read().with_digest(), self.settings, random)
            for column in named(table, asked[2].values()):
                table = table.hiding(column, "")
            table = self.screen(table)
            split = split_rows(table, self.settings, random)
            if shared := len(table.y) - sum(map(len, split)):
                causes = ["their group or a copy is among the held-out rows"] * bool(
                    table.groups().max() + 1 < len(table.y)
                )
                causes += ["their labels come after the test begins"] * bool(table.history and table.history.delay)
                table = table.noted(f"{shared:,} rows are left out, because {' or '.join(causes)}.")
            table = self.after_split(table, split)
            for setting, column in asked[2].items():
                table = table.hiding(column, setting)
            self._prepared = asked, Dataset.prepare(table, split, one_hot, missing_flags, ordered)
        return self._prepared[1]

    def encoded(self, one_hot: bool, missing_flags: bool) -> Dataset:
        """`prepare`, with the same columns hidden as before."""
        return self.prepare(one_hot, missing_flags, *(self._prepared[0][2:4] if self._prepared else ()))

    @property
    def dataset(self) -> Dataset:
        """What was last prepared."""
        return self.prepare() if self._prepared is None else self._prepared[1]
