"""What the benchmarks share: fitting with the defaults, keeping finished parts, and printing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.writing import write_table
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.pipeline import stages
from hhsae_lightning.pipeline.training import fit_network
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.student import fit_risk
from hhsae_lightning.storage.models import Model

OUTPUTS = Path("outputs/benchmarks")


def fit_default(data: Dataset, seed: int, risk: bool = True) -> Model:
    fitted, _ = fit_network(data, ModelSettings(), TrainerSettings(progress_bar=False), seed)
    model = stages.with_modules(stages.new_model(fitted, data, seed), data, DiscoverySettings(), seed)
    return replace(model, risk=fit_risk(fitted, data, RiskSettings(), seed)) if risk else model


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
