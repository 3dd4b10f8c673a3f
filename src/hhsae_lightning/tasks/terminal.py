"""What the tasks print. A run's output fits a screen; its report has the rest."""

import sys
import textwrap

import pandas as pd
from tabulate import tabulate

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.storage.runs import REPORT, Run

SIMULATED = "SIMULATED data: these numbers say nothing about the real world."
MOST_WARNINGS = 4


def show(title: str, table: pd.DataFrame) -> None:
    if len(table):
        print(f"\n{title}\n{tabulate(table.to_dict('list'), 'keys', disable_numparse=True)}")


def warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def show_data(data: Dataset, warnings: list[str], most: int | None = MOST_WARNINGS) -> None:
    table, features = data.table, len(data.preprocessor.features)
    print(f"{table.name}: {len(table.y):,} rows, {table.features.shape[1]} columns -> {features} features")
    splits = ", ".join(f"{name} {int(part.y.sum())} of {len(part)}" for name, part in data.parts.items())
    print(f"Cases of {table.label.name}: {splits}")
    for line in (*[SIMULATED] * table.simulated, *table.notes):
        print(line)
    if table.flow is not None:
        show("Cohort", table.flow.astype("string").fillna(""))
    sys.stdout.flush()
    for warning in warnings[:most]:
        warn(warning)
    if left := len(warnings) - len(warnings[:most]):
        warn(f"... and {left} more. task=inspect and the report list them all.")


def show_run(run: Run, tables: dict[str, pd.DataFrame], lead: str = "") -> None:
    results = run.results
    if lead:
        print("", textwrap.fill(lead, 120), sep="\n")
    for title, table in tables.items():
        show(title + " [SIMULATED]" * results["data"]["simulated"], table)
    budget = results["config"]["synthesis"]["budget_seconds"]
    if budget is not None and {"ctgan", "tvae", "tabdiff"} & set(run.table("fidelity").get("generator", ())):
        print(f"\nCTGAN, TVAE and TabDiff had {budget:g} s each to fit: far below their published training.")
    print()
    if (run.folder / REPORT).exists():
        print(f"Report: {run.folder / REPORT}")
    print(f"Run folder: {run.folder}", flush=True)
