"""The figures of docs/results.md: `python -m experiments.studies.logs cards`, `hours` or `scale`."""

import argparse
import resource
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from experiments.common import fit_default, show
from experiments.tables import DATA
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.discovery.confirm import Assignment
from hhsae_lightning.discovery.kinds import summarize
from hhsae_lightning.evaluation.metrics import Bootstrap, interval
from hhsae_lightning.logs.making import start_history
from hhsae_lightning.paper.subtypes import score_kinds
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.files import read_parts
from hhsae_lightning.threads import n_threads

CARDS = {"label": "label", "time": "time", "entities": ["customer", "terminal"], "label_delay": "7d"}
VITALS = ["HR", "O2Sat", "Temp", "SBP", "MAP", "DBP", "Resp"]
DAY = 86_400


def boosted(columns: pd.DataFrame, data: Dataset) -> np.ndarray:
    """LightGBM's scores of the test rows. `columns` has a row for each row of the file.

    The validation rows choose the number of trees, and are then trained on as well.
    """
    train, val, test = (columns.iloc[part.places] for part in data.parts.values())
    options = {"learning_rate": 0.05, "num_leaves": 15, "min_child_samples": 50, "reg_lambda": 10, "verbose": -1}
    options |= {"colsample_bytree": 0.7, "n_jobs": n_threads(), "objective": "binary"}
    options["max_bin"] = 1023  # with the usual 255, no bin is as rare as the cases
    held, stop = lightgbm.Dataset(val, data.val.y), lightgbm.early_stopping(30, verbose=False)
    trees = lightgbm.train(
        options, lightgbm.Dataset(train, data.train.y), 1000, [held], callbacks=[stop]
    ).best_iteration
    both = lightgbm.Dataset(pd.concat([train, val]), np.r_[data.train.y, data.val.y])
    return lightgbm.train(options, both, trees).predict(test, num_threads=n_threads())


def compare(scores: dict[str, np.ndarray], data: Dataset) -> pd.DataFrame:
    """Each score on the test rows, with a paired interval for how far its AUPRC is from that of the first."""
    test = data.test
    resampled = Bootstrap(test.y, test.groups, 0, test.weights)
    draws = {name: resampled.auprc(score) for name, score in scores.items()}
    lines = {
        name: (
            roc_auc_score(test.y, score, sample_weight=test.weights),
            average_precision_score(test.y, score, sample_weight=test.weights),
            *interval(draws[name] - next(iter(draws.values()))),
        )
        for name, score in scores.items()
    }
    return pd.DataFrame(lines, ["auc", "auprc", "gain_low", "gain_high"]).T


def fit_and_show(data: Dataset, seed: int) -> Model:
    model = fit_default(data, seed)
    kinds = summarize(model.network, model.kinds).set_index("module")
    show(
        f"Kinds, seed {seed}",
        kinds.filter(["share", "precision", "confirmed", "episodes", "entities", "rule"]).astype(object),
    )
    return model


def card_columns(path: Path) -> pd.DataFrame:
    """Hand-made: for both entities, the count, mean amount and share of cases in three windows, and three more."""
    made = ["amount"]
    for entity, other in (("customer", "terminal"), ("terminal", "customer")):
        over = f"OVER (PARTITION BY {entity} ORDER BY second RANGE BETWEEN {{}} PRECEDING AND {{}} PRECEDING)".format
        ever = over("UNBOUNDED", 1)
        made += [f"second - MAX(second) {ever}", f"amount / AVG(amount) {ever}", f"COUNT(DISTINCT {other}) {ever}"]
        for days in (1, 7, 30):
            made += [f"{value} {over(days * DAY, 1)}" for value in ("COUNT(*)", "AVG(amount)")]
            made += [f"AVG(label) {over((days + 7) * DAY, 7 * DAY)}"]
    rows = duckdb.read_parquet(str(path)).select("*, epoch(time) AS second")
    named = ", ".join(f"{value} AS c{place}" for place, value in enumerate(made))
    return rows.query("log", f"SELECT {named} FROM log ORDER BY payment").df().astype(float)


def cards(seeds: int) -> pd.DataFrame:
    path = DATA / "card_log/payments.parquet"
    settings = TableSettings(path=str(path), id="payment", drop=["kind"], test_from="2018-05-21", **CARDS)
    data, columns, ari = TableDataModule(settings).prepare(), card_columns(path), {}
    scores = {"LightGBM, hand-made columns": boosted(columns, data), "LightGBM, amount": boosted(columns[["c0"]], data)}
    for seed in range(seeds):
        model, name = fit_and_show(data, seed), f"ours, seed {seed}"
        scores[name], found = model.risk.logit(data.test.x), Assignment.of(model.network, model.kinds, data.test)
        truth = data.table.hidden["kind"].iloc[data.test.rows]
        ari[name] = score_kinds(truth, found.cases, found.member(model.kinds), found.by_rule)["ari"]
    return compare(scores, data).assign(ari=pd.Series(ari))


def rolling_columns(raw: pd.DataFrame, patients: np.ndarray) -> pd.DataFrame:
    """Hand-made: each last known value, and the vitals' mean, extremes and spread over 6 and 24 hours."""
    made = [raw.groupby(patients, sort=False).ffill()]
    for hours in (6, 24):
        window = raw[VITALS].groupby(patients, sort=False).rolling(hours, min_periods=1)
        made += [
            getattr(window, how)().droplevel(0).add_suffix(f"_{how}_{hours}") for how in ("mean", "min", "max", "std")
        ]
    return pd.concat([part.astype(np.float32) for part in made], axis=1)


def hours(seeds: int, max_others: int) -> pd.DataFrame:
    """The publisher's files as they are: one for each patient, in a folder for each hospital."""
    with tempfile.TemporaryDirectory() as folder, tarfile.open(DATA / "physionet2019/training.tar.gz") as archive:
        archive.extractall(folder, filter="data")
        log = {"time": "ICULOS", "entities": ["file"], "domain": "folder", "target": "training_setB"}
        settings = TableSettings(path=folder, label="SepsisLabel", max_others=max_others, **log)
        data = TableDataModule(settings).prepare()
        print(*data.table.notes, *data.warnings, f"Read in {time.process_time():.0f} s of CPU time.", sep="\n")
        batches = [(b.rows.astype("float32[pyarrow]"), b.file) for b in read_parts(folder, settings)]
    raw = pd.concat([rows for rows, _ in batches], ignore_index=True).drop(columns="SepsisLabel").astype(np.float32)
    patients = pd.factorize(np.concatenate([np.broadcast_to(file, len(rows)) for rows, file in batches]))[0]
    scores = {"LightGBM, rolling columns": boosted(rolling_columns(raw, patients), data)}
    scores["LightGBM, raw hours"] = boosted(raw, data)
    scores |= {f"ours, seed {seed}": fit_and_show(data, seed).risk.logit(data.test.x) for seed in range(seeds)}
    return compare(scores, data)


def write_log(path: Path, rows: int, rows_per_customer: int) -> None:
    """SIMULATED payments of 180 days, in no order."""
    random, customers = np.random.default_rng(0), max(rows // rows_per_customer, 1)
    columns = {
        "time": np.datetime64("2024-01-01", "s") + random.integers(180 * 86_400, size=rows),
        "customer": random.integers(customers, size=rows),
        "terminal": random.integers(rows // 100, size=rows),
        "amount": random.lognormal(3, 1, rows).round(2),
        "label": random.random(rows) < 0.01,
    }
    pd.DataFrame(columns).to_parquet(path)


def time_history(path: Path) -> dict[str, float]:
    """From the file to the last batch of rows with their made columns."""
    settings = TableSettings(path=str(path), **CARDS)
    wall, cpu = time.perf_counter(), time.process_time()
    started = start_history(read_parts(path, settings), settings)
    rows = sum(len(batch.rows) for batch in started.batches)
    return {
        "rows": rows,
        "columns": len(started.history.made),
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - cpu,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


def scale(sizes: list[int]) -> pd.DataFrame:
    """Each step has a process of its own, so that its peak memory is its own."""
    logs = {f"{rows:,} rows": (rows, 200) for rows in sizes} | {"one customer": (sizes[0], sizes[0])}
    lines, pool = {}, ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        for name, shape in logs.items():
            pool.submit(write_log, Path(folder, "log.parquet"), *shape).result()
            lines[name] = pool.submit(time_history, Path(folder, "log.parquet")).result()
    return pd.DataFrame(lines).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["cards", "hours", "scale"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--max-others", type=int, default=300_000, help="the hours that are kept besides the cases")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    given = parser.parse_args()
    if given.study == "cards":
        show("SIMULATED card payments", cards(given.seeds))
    elif given.study == "hours":
        show("PhysioNet's hours, hospital A to B", hours(given.seeds, given.max_others))
    else:
        show("SIMULATED logs", scale(given.rows), ".1f")
