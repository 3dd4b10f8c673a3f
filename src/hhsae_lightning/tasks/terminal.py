"""What the tasks print."""

import sys

import pandas as pd
from tabulate import tabulate

from hhsae_lightning.data.dataset import Dataset

SIMULATED = "SIMULATED data: these numbers say nothing about the real world."


def show(title: str, table: pd.DataFrame) -> None:
    if len(table):
        print(f"\n{title}\n{tabulate(table.to_dict('list'), 'keys', disable_numparse=True)}")


def warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def show_data(data: Dataset) -> None:
    table, features = data.table, len(data.preprocessor.features)
    print(f"{table.name}: {len(table.y):,} rows, {table.features.shape[1]} columns -> {features} features")
    for line in (*[SIMULATED] * table.simulated, *table.notes):
        print(line)
    if table.flow is not None:
        show("Cohort", table.flow.astype("string").fillna(""))
    splits = [(name, len(part), int(part.y.sum())) for name, part in data.parts.items()]
    show(f"Label {table.label.name}", pd.DataFrame(splits, columns=["split", "rows", "positives"]))
    print(flush=True)
    for warning in data.warnings:
        warn(warning)
