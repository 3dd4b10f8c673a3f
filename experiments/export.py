"""How closely the exports agree with `task=score` and with our own rules, and ONNX Runtime's time for a row.

python -m experiments.export PYTHON MODEL_DIR FILE [MODEL_DIR FILE ...]

PYTHON is the interpreter of an environment that has onnxruntime and no torch.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from experiments.common import show
from hhsae_lightning.conditions.rules import holds
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.export.files import export_model
from hhsae_lightning.export.sql import to_sql
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import score_cells
from hhsae_lightning.reading.cells import spell
from hhsae_lightning.storage import models

TABLES = {
    "thyroid": ("known_kinds/thyroid.csv.gz", "label", "kind"),
    "car claims": ("car_claims/fraud_oracle.csv.gz", "FraudFound_P", "PolicyNumber"),
    "intrusions": ("known_kinds/intrusions.csv.gz", "label", "kind"),
}  # the file, its label, and a column to leave out
EXTREMES = [1e300, -1e300, 1e9, -1e9, 1e-300, 0.0, np.inf, -np.inf]
RUNTIME = """
import importlib.util, pickle, sys, time, onnxruntime
assert importlib.util.find_spec("torch") is None, "this environment has torch"
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session, given = onnxruntime.InferenceSession(sys.argv[1], options), pickle.load(sys.stdin.buffer)
answer = session.run(None, given)
rows = [{name: values[[row % len(values)]] for name, values in given.items()} for row in range(2000)]
start = time.process_time()
for row in rows:
    session.run(None, row)
pickle.dump((*answer, (time.process_time() - start) / len(rows)), sys.stdout.buffer)
"""


def roughen(preprocessor: Preprocessor, frame: pd.DataFrame, seed: int) -> pd.DataFrame:
    """5% of each column's cells become gaps, and 2% extreme values or unseen levels."""
    random, rough = np.random.default_rng(seed), frame.copy()
    for column in preprocessor.columns:
        values, chance = frame[column.name], random.random(len(frame))
        if column.kind == "category":
            values = values.map(spell, na_action="ignore").astype("string").mask(chance > 0.98, "never seen")
        elif column.kind == "number":
            values = values.astype(float).mask(chance > 0.98, random.choice(EXTREMES, len(frame)))
        rough[column.name] = values.mask(chance < 0.05)
    return rough


def feed(preprocessor: Preprocessor, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """The graph's inputs, made as docs/export.md says, and without our reader."""

    def values(column: pd.Series, kind: str) -> np.ndarray:
        if kind == "category":
            return column.astype("string").fillna("").to_numpy(object)
        if kind == "date":
            column = pd.to_datetime(column.astype("string"), utc=True) - pd.Timestamp(0, tz="UTC")
        elif kind == "time":
            column = pd.to_timedelta(column.astype("string"))
        return (column if kind == "number" else column / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)

    return {column.name: values(frame[column.name], column.kind) for column in preprocessor.columns if column.features}


def sql_agreement(model: Model, rough: pd.DataFrame, cells: np.ndarray) -> float:
    kinds = [kind for kind in model.kinds.by_precedence if kind.rule] if model.kinds else []
    if not kinds:
        return np.nan
    held = [holds(str(kind.rule), model.fitted.preprocessor, cells) for kind in kinds]
    database = duckdb.connect(config={"threads": 1})
    database.register("input", rough)
    theirs = database.sql(to_sql(model, "duckdb", "input")[0]).df().iloc[:, -2].fillna(-1)
    return (theirs == np.select(held, [kind.number for kind in kinds], -1)).mean()


def measure(python: str, folder: str, file: str) -> dict[str, object]:
    model = models.load(Path(folder))
    preprocessor = model.fitted.preprocessor
    rough = roughen(preprocessor, pd.read_csv(file, na_values="?"), seed=0)
    cells = preprocessor.read(rough, quiet=True)
    ours, _ = score_cells(model, cells)
    with tempfile.TemporaryDirectory() as scratch:
        export_model(model, graph := Path(scratch, "model.onnx"))
        given = pickle.dumps(feed(preprocessor, rough))
        done = subprocess.run([python, "-I", "-c", RUNTIME, graph], input=given, stdout=subprocess.PIPE, check=True)
        size = graph.stat().st_size
    risk, module, seconds = pickle.loads(done.stdout)
    error, same_kind = np.abs(risk - ours["risk"]), module == ours["module"].fillna(-1)
    start = time.process_time()
    for row in range(50):
        score_cells(model, preprocessor.read(rough.iloc[[row]], quiet=True))
    return {
        "table": Path(file).name,
        "rows": len(rough),
        "inputs": sum(bool(column.features) for column in preprocessor.columns),
        "in a kind": f"{(module >= 0).mean():.1%}",
        "ONNX agrees": f"{((error <= 1e-4) & same_kind).mean():.3%}",
        "largest error": error.max(),
        "kB": size // 1000,
        "ms a row": seconds * 1000,
        "ours, ms a row": (time.process_time() - start) / 50 * 1000,
        "SQL agrees": f"{sql_agreement(model, rough, cells):.3%}",
    }


if __name__ == "__main__":
    python, *pairs = sys.argv[1:]
    lines = [measure(python, folder, file) for folder, file in zip(pairs[::2], pairs[1::2], strict=True)]
    show("Rows with gaps, unseen levels and extreme values; CPU time", pd.DataFrame(lines).set_index("table"), ".2g")
