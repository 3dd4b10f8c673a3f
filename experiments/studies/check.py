"""How often does `task=check strict=true` fail on rows like the training rows, and how often on changed ones?

    python -m experiments.studies.check [TABLE ...] [--seeds 0]

A model is fitted on a random 60% of a table, with its training cut short, and checked on the rest. The changes are
made by editing those rows. Where cases become commoner or rarer, the other class is thinned at random.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from experiments.common import gather, keep, show
from experiments.tables import KNOWN, TABLES
from hhsae_lightning.analysis.run import run as fit_and_analyse
from hhsae_lightning.analysis.settings import RunSettings
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.estimators.notebook import check_frame
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.risk.settings import RiskSettings

NAMES = ["thyroid", "machines", "page_blocks", "frogs", "car_claims"]
SHORT = {
    "model": ModelSettings(epochs=2),
    "risk": RiskSettings(steps=800),
    "trainer": TrainerSettings(progress_bar=False),
}


def versions(
    model: Model, rows: pd.DataFrame, y: np.ndarray, seed: int
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """A name, the places of the rows, and their labels."""
    random, every = np.random.default_rng(seed), np.arange(len(rows))
    for parts in (1, 2, 4):
        for some in np.array_split(random.permutation(every), parts):
            yield "nothing", some, y[some]
    for name, thinned in (("cases are five times commoner", 0), ("cases are five times rarer", 1)):
        for _ in range(10):
            some = every[(y != thinned) | (random.random(len(y)) < 0.2)]
            yield name, some, y[some]
    yield "the labels are shuffled", every, random.permutation(y)
    yield "half of the cases are labelled as none", every, y * (random.random(len(y)) < 0.5)
    yield "as many cases again, of no kind", every, y | (random.random(len(y)) < y.mean() / (1 - y.mean()))
    if real := [kind for kind in model.kinds if kind.figures.confirmed]:
        largest = max(real, key=lambda kind: kind.figures.coverage)
        own = model.assign(model.preprocessor.read(rows)) == largest.number
        yield "the largest kind's rows are no longer cases", every, y * ~own


def measure(name: str, seed: int) -> pd.DataFrame:
    settings = dict((TABLES | KNOWN)[name])
    frame = pd.read_csv(settings.pop("path"))
    new = frame.sample(frac=0.4, random_state=seed)
    data = TableDataModule(TableSettings(**settings), seed, frame=frame.drop(new.index)).prepare()
    model = fit_and_analyse(data, RunSettings(seed, ["discovery", "risk"], **SHORT)).model
    y, lines = new.pop(settings["label"]).to_numpy(), []
    for change, places, labels in versions(model, new, y, seed):
        found = check_frame(model, new.iloc[places], labels)
        summary = found.summary.iloc[0]
        lines.append(
            {
                "table": name,
                "seed": seed,
                "change": change,
                "cases": labels.sum(),
                "fails": bool(found.failed),
                "a kind fails": any(subject.startswith("kind") for subject in found.failed),
                "a kind warns": (found.modules["verdict"] == "warning").any(),
                "has a verdict": (found.modules["verdict"] != "no verdict").any(),
                "warns or fails": found.verdicts["verdict"].isin(["warning", "no longer holds"]).any(),
                "count in range": summary["expected_low"] <= summary["seen"] <= summary["expected_high"],
                # The plain alternative: fail when a kind that was confirmed is not confirmed again.
                "not confirmed again": (found.modules["confirmed_then"] & ~found.modules["confirmed"]).any(),
                "failed": "; ".join(found.failed),
            }
        )
    return pd.DataFrame(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name in arguments.tables:
            keep("check", f"{name}-{seed}", partial(measure, name, seed))
    groups = gather("check").groupby("change", sort=False)
    counts = groups.sum(numeric_only=True).loc[:, "fails":"not confirmed again"]
    show("Checks, by what was changed", counts.assign(checks=groups.size()))
