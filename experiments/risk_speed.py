"""Seconds of the risk and probes stages, and rows a second of `predict_proba`, on one thread of a quiet machine.

python -m experiments.risk_speed [SRC ...]     each SRC is the src/ folder of another version, to time side by side
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from experiments.common import show
from experiments.tables import overrides

PREDICT = """
import sys, timeit, pandas
from hhsae_lightning import HHSAEClassifier
X = pandas.read_parquet(sys.argv[1])
y = X.pop("label")
model = HHSAEClassifier(model={"epochs": 2}, random_state=0).fit(X[:20_000], y[:20_000])
print(len(X) / min(timeit.repeat(lambda: model.predict_proba(X), number=1, repeat=3)))
"""


def simulated(path: Path, rows: int, columns: int) -> Path:
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns))
    logit = -4.5 + 0.3 * x[:, :8].sum(1) + 0.7 * x[:, 8] * x[:, 9] + 3 * (x[:, 10] > 1.5) * (x[:, 11] > 0)
    pd.DataFrame(x).add_prefix("x").assign(label=(random.random(rows) < special.expit(logit)).astype(int)).to_parquet(
        path
    )
    return path


def measure(source: str, folder: Path) -> dict[str, float]:
    def python(*arguments: str) -> str:
        settings = os.environ | {"PYTHONPATH": str(Path(source).resolve()), "OMP_NUM_THREADS": "1"}
        return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=settings, text=True)

    long = simulated(folder / "long.parquet", 200_000, 30)
    tables = {"sepsis": overrides("sepsis"), "200,000 x 30": ["data=table", f"data.path={long}", "data.label=label"]}
    figures = {}
    for place, (name, arguments) in enumerate(tables.items()):
        python("-m", "hhsae_lightning", *arguments, "stages=[risk,probes]", f"hydra.run.dir=run{place}")
        seconds = json.loads((folder / f"run{place}/results.json").read_text())["seconds"]
        figures |= {f"{stage}, {name}": seconds[stage] for stage in ("risk", "probes")}
    wide = simulated(folder / "wide.parquet", 300_000, 60)
    return figures | {"rows a second, 60 columns": float(python("-c", PREDICT, str(wide)).split()[-1])}


if __name__ == "__main__":
    columns = {}
    for source in [str(Path(__file__).parents[1] / "src"), *sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as scratch:
            columns[source] = measure(source, Path(scratch))
    show("Speed; the long and the wide table are simulated", pd.DataFrame(columns), ",.1f")
