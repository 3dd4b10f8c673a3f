"""What the benchmarks share: fitting with the defaults, keeping finished parts, and printing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.model.settings import TrainerSettings
from hhsae_lightning.pipeline.fit import fit
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.recipe import Recipe
from hhsae_lightning.writing import write_table

OUTPUTS = Path("outputs/benchmarks")


def fit_default(data: Dataset, seed: int, stages: Sequence[str] = ("discovery", "risk")) -> Model:
    return fit(data, Recipe(seed, list(stages), trainer=TrainerSettings(progress_bar=False))).model


def keep(study: str, part: str, measure: Callable[[], pd.DataFrame]) -> None:
    """Measure a part unless it is done, or another process is at it. Delete its file to measure it again."""
    path = OUTPUTS / study / f"{part}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout=0):
        if not path.exists():
            write_table(path, measure())
            print(f"measured {study}/{part}", flush=True)


def gather(study: str) -> pd.DataFrame:
    return pd.concat(map(pd.read_csv, sorted((OUTPUTS / study).glob("*.csv"))), ignore_index=True)


def show(title: str, table: pd.DataFrame, form: str = ".3f") -> None:
    print(f"\n{title}\n\n{table.reset_index().to_markdown(index=False, floatfmt=form)}")
