"""Table 3 on three public tables at 1% prevalence.

python -m experiments.synthesis          the quick generators, on 5 splits
python -m experiments.synthesis --slow   CTGAN, TVAE and TabDiff, on the first split (needs the ctgan extra)
"""

import sys
from functools import partial

import pandas as pd

from experiments.common import fit_default, gather, keep, show
from experiments.tables import load
from hhsae_lightning.pipeline.sample import steering
from hhsae_lightning.synthesis.benchmark import CLASSIFIERS, compare_generators
from hhsae_lightning.synthesis.settings import SynthesisSettings

NAMES = ["sepsis", "car_claims", "diabetes130"]
QUICK = ["steered", "screened", "paper", "duplicates", "class_weights", "smote"]
SLOW = ["ctgan", "tvae", "tabdiff"]
RUNS = 2


def measure(name: str, seed: int, generators: list[str]) -> pd.DataFrame:
    data = load(name, seed, prevalence=0.01, max_rows=40_000)
    settings = SynthesisSettings(generators=generators, classifiers=list(CLASSIFIERS), runs=RUNS)
    found = compare_generators(steering(fit_default(data, seed), settings), data, settings, seed)
    return found.table.merge(found.fidelity.drop(columns="rows"), how="left").assign(table=name, seed=seed)


def gains(lines: pd.DataFrame) -> pd.DataFrame:
    """Per table, mean AUPRC over that with no added rows on the same splits; then the mean of the tables."""
    lines = lines.assign(base=lines["auprc"] - lines["delta_auprc"])
    means = lines.groupby(["generator", "classifier", "table"], sort=False)[["auprc", "base"]].mean()
    by_table = (means["auprc"] / means["base"] - 1).unstack(["classifier", "table"])
    overall = by_table.T.groupby("classifier").mean().T
    by_table.columns = [" ".join(pair) for pair in by_table.columns]
    return pd.concat(
        [overall.assign(both=overall[["logistic", "lightgbm"]].mean(axis=1)), by_table], axis=1
    ).sort_values("both", ascending=False)


if __name__ == "__main__":
    for seed in range(1 if "--slow" in sys.argv else 5):
        for name in NAMES:
            for generators in [[slow] for slow in SLOW] if "--slow" in sys.argv else [QUICK]:
                keep("synthesis", f"{name}-{seed}-{generators[0]}", partial(measure, name, seed, generators))
    lines = gather("synthesis").drop_duplicates(["table", "seed", "generator", "classifier", "dose"])
    plain, added = lines[lines["generator"] == "none"], lines[lines["generator"] != "none"]
    fixed = added[added["dose"] == "fixed"]
    show("AUPRC with no added rows", plain.pivot_table("auprc", "classifier", "table"), ".4f")
    show("Gain in AUPRC at 20,000 rows", gains(fixed), "+.1%")
    show("The same, on the first split alone", gains(fixed[fixed["seed"] == 0]).iloc[:, :4], "+.1%")
    show("At the dose chosen on validation rows", gains(added[added["dose"] == "chosen"]).iloc[:, :4], "+.1%")
    fixed = fixed.assign(distance_ratio=fixed["closest_distance"] / fixed["closest_distance_real"])
    columns = [
        "rows",
        "column_shapes",
        "correlation_error",
        "detection_auc",
        "exact_copies",
        "distance_ratio",
        "fit_seconds",
        "sample_seconds",
    ]
    show("Fidelity and privacy, mean of the tables", fixed.groupby("generator")[columns].mean().dropna(), ".2f")
