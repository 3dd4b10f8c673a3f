"""Time and peak memory of whole commands. Large inputs are SIMULATED.

python -m experiments.studies.scale table     1,000,000 x 100 from file to report, and a tenth of it
python -m experiments.studies.scale read      reading alone, of a clean 1,000,000 x 100 CSV file, in CPU seconds
python -m experiments.studies.scale huge      100,000,000 x 30 in Parquet parts at 0.05% cases, from file to report
python -m experiments.studies.scale sampling  what keeping a sample of the other rows costs in AUPRC, at 1,000,000 rows
python -m experiments.studies.scale mimic     50 million events in MIMIC's layout, a fifth of that, and a cached start
python -m experiments.studies.scale ieee      files of the size and layout of Kaggle's
python -m experiments.studies.scale use       scoring and sampling with a loaded model, at 60 columns
python -m experiments.studies.scale sweep     4 and 12 jobs, one at a time and two at a time
"""

import gzip
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit, ndtri
from sklearn.metrics import average_precision_score

from hhsae_lightning.data.domains.ieee import standin as ieee
from hhsae_lightning.data.domains.mimic import MimicSettings
from hhsae_lightning.data.domains.mimic import standin as mimic
from hhsae_lightning.data.domains.planted import PlantedSettings, simulate
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.storage import models
from hhsae_lightning.writing import write_batches

PART_ROWS = 1_000_000
# A process starts with the peak memory of its parent, so a small one in between starts and measures the command.
METER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss, used.ru_utime + used.ru_stime)"""


def command(title: str, *arguments: str) -> None:
    start = time.perf_counter()
    line = [sys.executable, "-c", METER, sys.executable, "-m", "hhsae_lightning", *arguments]
    peak, cpu = map(float, subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout.split())
    print(f"{title}: {time.perf_counter() - start:.1f} s ({cpu:.1f} s of CPU), {peak / 2**20:.2f} GB", flush=True)


def planted_rows(rows: int, features: int) -> pd.DataFrame:
    truth = simulate(PlantedSettings(rows=rows, features=features), seed=0)
    return truth.frame.round(4).assign(label=(truth.subtype >= 0).astype(int))


def table(folder: Path) -> None:
    frame = planted_rows(1_000_000, 100)
    for rows in (100_000, 1_000_000):
        write_batches(folder / "t.csv", (frame[start : start + 50_000] for start in range(0, rows, 50_000)))
        command(f"{rows:,} x 100", f"data.path={folder}/t.csv", "data.label=label", f"hydra.run.dir={folder}/run")


def read(folder: Path) -> None:
    frame = planted_rows(50_000, 100)
    write_batches(folder / "t.csv", [frame] * 20)
    start = time.process_time()
    TableDataModule(path=folder / "t.csv", label="label").read()
    print(f"1,000,000 x 100: {time.process_time() - start:.1f} s of CPU")


def rare_rows(rows: int, seed: int, prevalence: float = 0.0005) -> pa.Table:
    """30 columns, each a draw from 256 values, which is cheap to make and small on disk.

    Each of three kinds of case raises three columns. Other rows reach those values too, so no kind is certain.
    """
    random, values = np.random.default_rng([seed, 3]), ndtri((np.arange(256) + 0.5) / 256).round(3)
    codes = random.integers(256, size=(30, rows), dtype=np.uint8)
    label = random.random(rows) < prevalence
    cases = np.flatnonzero(label)
    kinds = random.integers(3, size=len(cases))
    for step in range(3):
        codes[3 * kinds + step, cases] = 256 - random.geometric(0.12, len(cases)).clip(max=256)
    columns = {f"x{place}": values[column] for place, column in enumerate(codes)}
    return pa.table(columns | {"label": label.astype(np.int8)})


def fresh_scores(model_dir: Path, rows: int, prevalence: float) -> pd.DataFrame:
    """The label, risk and module of rows that the model has not seen."""
    model, scored = models.load(model_dir), []
    for number in range(rows // PART_ROWS):
        part = rare_rows(PART_ROWS, 10_000 + number, prevalence)
        x = model.preprocessor.expand(cells := model.preprocessor.read(part))
        logit = model.risk.logit(x)
        module = model.assign(cells, x)
        scored.append(pd.DataFrame({"label": part["label"].to_numpy(), "risk": expit(logit), "module": module}))
    return pd.concat(scored, ignore_index=True)


def beside_fresh_rows(run: Path, rows: int, prevalence: float = 0.0005) -> None:
    """What the run says of its own sample, beside what happens on rows that were not sampled."""
    fresh, told = fresh_scores(run / "model", rows, prevalence), pd.read_csv(run / "tables/risk.csv").iloc[0]
    print(f"  {len(fresh):,} fresh rows hold {fresh['label'].sum():,} cases; risks sum to {fresh['risk'].sum():,.0f}")
    auprc = average_precision_score(fresh["label"], fresh["risk"])
    print(f"  AUPRC {auprc:.3f}; the run says {told.auprc:.3f} [{told.auprc_low:.3f}, {told.auprc_high:.3f}]")
    for kind in pd.read_csv(run / "tables/modules.csv").itertuples() if (fresh["module"] != NONE).any() else ():
        lift = fresh["label"][fresh["module"] == kind.module].mean() / fresh["label"].mean()
        print(
            f"  {kind.name}: lift {lift:.0f}; the run says {kind.lift:.0f} [{kind.lift_low:.0f}, {kind.lift_high:.0f}]"
        )


def huge(folder: Path) -> None:
    (folder / "parts").mkdir()
    for number in range(100):
        pq.write_table(rare_rows(PART_ROWS, number), folder / f"parts/part-{number}.parquet", write_statistics=False)
    arguments = [f"data.path={folder}/parts", "data.label=label", f"hydra.run.dir={folder}/run", "logger=none"]
    command("100,000,000 x 30", *arguments)
    beside_fresh_rows(folder / "run", 10_000_000)


def sampling(folder: Path) -> None:
    """A tenth of the other rows is kept, and both models are scored on the same fresh rows."""
    prevalence = 0.002
    for seed in range(3):
        pq.write_table(rare_rows(1_000_000, seed, prevalence), folder / "t.parquet")
        every_row = ["risk.max_rows=1000000"]
        for title, settings in (("all rows", every_row), ("defaults", []), ("sampled", ["data.max_others=100000"])):
            arguments = [f"data.path={folder}/t.parquet", "data.label=label", "stages=[risk]", "logger=none"]
            command(f"seed {seed}, {title}", *arguments, *settings, f"seed={seed}", f"hydra.run.dir={folder}/run")
            beside_fresh_rows(folder / "run", 2_000_000, prevalence)


def mimic_files(folder: Path) -> None:
    settings = MimicSettings()
    arguments = ["task=inspect", "data=mimic", f"data.root={folder}", f"data.cache={folder}"]
    mimic.write_standin(folder, 430_000, settings.cases.prefixes(), settings.labs, settings.vitals, events=10_000_000)
    command("10 million events", *arguments)
    for name in ("hosp/labevents.csv.gz", "icu/chartevents.csv.gz"):  # gzip files can be joined end to end
        again = gzip.compress(gzip.decompress((folder / name).read_bytes()).split(b"\n", 1)[1], 1)
        with (folder / name).open("ab") as file:
            file.write(4 * again)
    command("50 million events", *arguments)
    command("the same, cached", *arguments)


def ieee_files(folder: Path) -> None:
    ieee.write_standin(folder, 59_054)
    for name in ("train_transaction.csv", "train_identity.csv"):
        rows = pd.read_csv(folder / name)
        write_batches(folder / name, (rows.assign(TransactionID=rows["TransactionID"] + 59_054 * n) for n in range(10)))
    for transfer in ("paper", "device", "none"):
        command(
            f"data.transfer={transfer}", "task=inspect", "data=ieee", f"data.root={folder}", f"data.transfer={transfer}"
        )


def use(folder: Path) -> None:
    from hhsae_lightning import HHSAEClassifier

    frame = planted_rows(200_000, 60)
    y = frame.pop("label")
    model = HHSAEClassifier(random_state=0).fit(frame[:20_000], y[:20_000])
    work: dict[str, tuple[int, Callable[[], object]]] = {
        "predict_proba": (len(frame), lambda: model.predict_proba(frame)),
        "explain": (len(frame), lambda: model.explain(frame)),
        "sample": (20_000, lambda: model.sample(20_000)),
    }
    for name, (rows, call) in work.items():
        seconds = statistics.median(timeit.repeat(call, number=1, repeat=3))
        print(f"{name}: {rows:,} rows in {seconds:.2f} s, {rows / seconds:,.0f} a second")

    model.save(folder / "model")
    for copies, rows in ((1, frame[:100]), (5, frame)):
        write_batches(folder / "rows.csv", [rows] * copies)
        files = [f"model_dir={folder}/model", f"input={folder}/rows.csv", f"output={folder}/scored.csv"]
        command(f"task=score on {copies * len(rows):,} rows", "task=score", *files)


def sweep(folder: Path) -> None:
    for count in (4, 12):
        jobs = ["-m", "data=planted", f"seed=range({count})"]
        command(f"{count} jobs, one at a time", *jobs, f"hydra.sweep.dir={folder}/serial{count}")
        jobs += ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
        command(f"{count} jobs, two at a time", *jobs, f"hydra.sweep.dir={folder}/parallel{count}")


if __name__ == "__main__":
    parts: dict[str, Callable[[Path], None]] = {
        "table": table,
        "read": read,
        "huge": huge,
        "sampling": sampling,
        "mimic": mimic_files,
        "ieee": ieee_files,
        "use": use,
        "sweep": sweep,
    }
    if not sys.argv[1:] or set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    for part in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
