"""`data=table`: the user's own file."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.data.cells import as_levels, infer, level_key
from hhsae_lightning.data.labels import read_label
from hhsae_lightning.data.module import DataModule
from hhsae_lightning.data.reading import find_column, id_text, read_batches
from hhsae_lightning.data.settings import DataSettings
from hhsae_lightning.data.table import Table, infer_frame
from hhsae_lightning.errors import UserError, listing

ROLES = ("id", "group", "time", "domain")


@dataclass(frozen=True)
class TransferSettings(DataSettings):
    source: str | None = None  # the domain to train on; by default all but the target
    target: str | None = None  # the domain to test on


@dataclass(frozen=True)
class TableSettings(TransferSettings):
    path: str | None = None
    label: str | None = None
    positive: str | None = None  # by default 1, true or yes
    drop: list[str] = field(default_factory=list)
    id: str | None = None
    group: str | None = None  # rows that share a value stay in one split
    time: str | None = None  # train on the earliest rows, test on the latest
    domain: str | None = None  # the column that `source` and `target` are values of


def as_transfer(table: Table, domain: str, settings: TransferSettings) -> Table:
    """Keep the source and target rows, and mark the target's."""
    codes, values = as_levels(table.hidden[domain])

    def rows_of(setting: str) -> np.ndarray:
        wanted = getattr(settings, setting)
        places = [place for place, value in enumerate(values) if level_key(value) == level_key(wanted)]
        if wanted is None or not places:
            raise UserError(f"data.{setting} is {wanted!r}. Set it to a value of {domain!r}: {listing(values)}.")
        return np.isin(codes, places)

    target = rows_of("target")
    source = (codes >= 0) & ~target if settings.source is None else rows_of("source")
    if (source & target).any():
        raise UserError("data.source and data.target are the same domain. Name two different ones.")
    table = replace(table, is_target=target).take(np.flatnonzero(source | target))
    return table.noted(
        f"Transfer on {domain}: {source.sum():,} source rows ({settings.source or 'all others'}) "
        f"-> {target.sum():,} target rows ({settings.target})."
    )


class TableDataModule(DataModule):
    Settings = TableSettings
    settings: TableSettings
    derived: tuple[str, ...] = ()  # columns that `edit` adds, and the model must not see

    def read(self) -> Table:
        settings = self.settings
        if settings.path is None or settings.label is None:
            raise UserError(
                "Say which table to use: data.path=FILE data.label=COLUMN. "
                "Or try +experiment=ieee_zero_shot, or see --help."
            )
        if settings.domain is None and (settings.source or settings.target):
            raise UserError("data.source and data.target need data.domain=COLUMN, the column that holds them.")
        batches = read_batches(settings.path, settings, [settings.label])
        first = next(batches)
        settings = self.with_exact_names(list(first.columns))  # fails before the long read
        raw = self.edit(pd.concat([first, *batches], ignore_index=True))

        y, label = read_label(raw.pop(settings.label), settings.positive)
        notes = []
        if unlabelled := int((y < 0).sum()):
            notes.append(f"{unlabelled:,} rows have no label and are left out.")
            raw, y = raw[y >= 0].reset_index(drop=True), y[y >= 0]
        aside = {getattr(settings, role) for role in ROLES} | {*settings.drop, *self.derived}
        hidden = pd.DataFrame({name: id_text(raw.pop(name)) for name in list(raw) if name in aside}, index=raw.index)
        if settings.time is not None:
            hidden[settings.time] = self.times(hidden[settings.time])
        features, warnings = infer_frame((raw.pop(name) for name in list(raw)), settings)
        name = settings.name or Path(str(settings.path)).name.split(".")[0]
        table = Table(
            name, features, y, label, hidden, settings.id, settings.group, settings.time,
            notes=tuple(notes), warnings=tuple(warnings),
        )  # fmt: skip
        return table if settings.domain is None else as_transfer(table, settings.domain, settings)

    def edit(self, raw: pd.DataFrame) -> pd.DataFrame:
        """A subclass's chance to change the cells before they are typed."""
        return raw

    def with_exact_names(self, names: list[str]) -> TableSettings:
        changes: dict = {}
        for role in ("label", *ROLES, "drop", "categorical", "numeric"):
            wanted = getattr(self.settings, role)
            if isinstance(wanted, list):
                changes[role] = [find_column(names, name, f"data.{role}") for name in wanted]
            elif wanted is not None:
                changes[role] = find_column(names, wanted, f"data.{role}")
        if changes["label"] in map(changes.get, ROLES):
            raise UserError(f"The label {changes['label']!r} cannot also be the id, group, time or domain column.")
        return replace(self.settings, **changes)

    def times(self, column: pd.Series) -> pd.Series:
        times, _ = infer(column, self.settings)
        if times.dtype == "category":
            times = infer(pd.to_datetime(column, format="ISO8601", errors="coerce"), self.settings)[0]
        if times.isna().any():
            raise UserError(
                f"data.time={column.name} needs a date or a number in every row, but {times.isna().sum():,} rows "
                f"have neither, such as {column[times.isna()].iloc[0]!r}. Correct them, or split another way."
            )
        return times
