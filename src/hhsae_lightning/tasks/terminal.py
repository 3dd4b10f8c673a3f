"""Tables and warnings on the terminal."""

import sys
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from tabulate import tabulate

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.table import SIMULATED
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.report.words import count

MOST_WARNINGS = 4


def show(title: str, table: pd.DataFrame) -> None:
    if len(table):
        print(f"\n{title}\n{tabulate(table.to_dict('list'), 'keys', disable_numparse=True)}")


def warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


@contextmanager
def plain_data_warnings() -> Iterator[None]:
    """Word a DataWarning as our own, and once for each column, though every batch of a file repeats it."""
    shown, show_other = set(), warnings.showwarning

    def show_once(message: Warning | str, *where: Any) -> None:
        if not isinstance(message, DataWarning):
            show_other(message, *where)
        elif (subject := message.column or str(message)) not in shown:
            shown.add(subject)
            warn(str(message))

    with warnings.catch_warnings(action="always", category=DataWarning):
        warnings.showwarning = show_once  # type: ignore[assignment]
        yield


def show_data(data: Dataset, concerns: list[str], most: int | None = MOST_WARNINGS) -> None:
    table, features = data.table, len(data.preprocessor.features)
    columns = count(table.features.shape[1], "column")
    print(f"{table.name}: {len(table.y):,} rows, {columns} -> {count(features, 'feature')}")
    splits = ", ".join(f"{name} {int(part.y.sum())} of {len(part)}" for name, part in data.parts.items() if len(part))
    alone = "With no data.label, the autoencoder is trained alone, and no risk is learned."
    print(f"Cases of {table.label.name}: {splits}" if table.is_labelled else alone)
    for line in (*[SIMULATED] * table.simulated, *table.notes):
        print(line)
    if table.flow is not None:
        show("Cohort", table.flow.astype("string").fillna(""))
    sys.stdout.flush()
    for concern in concerns[:most]:
        warn(concern)
    if left := len(concerns) - len(concerns[:most]):
        warn(f"... and {left} more. task=inspect and the report list them all.")


def say(text: str) -> None:
    print(textwrap.fill(text, 120, break_on_hyphens=False))
