"""Time and peak memory of whole commands. Large inputs are SIMULATED.

python -m experiments.scale table     1,000,000 x 100 from file to report, and a tenth of it
python -m experiments.scale mimic     50 million events in MIMIC's layout, a fifth of that, and a cached start
python -m experiments.scale ieee      files of the size and layout of Kaggle's
python -m experiments.scale use       scoring and sampling with a loaded model, at 60 columns
python -m experiments.scale sweep     4 and 12 jobs, one at a time and two at a time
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

import pandas as pd

from hhsae_lightning.data.domains.ieee import standin as ieee
from hhsae_lightning.data.domains.mimic import MimicSettings
from hhsae_lightning.data.domains.mimic import standin as mimic
from hhsae_lightning.data.domains.planted import PlantedSettings, simulate
from hhsae_lightning.data.writing import write_batches

# A process starts with the peak memory of its parent, so a small one in between starts and measures the command.
METER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def command(title: str, *arguments: str) -> None:
    start = time.perf_counter()
    line = [sys.executable, "-c", METER, sys.executable, "-m", "hhsae_lightning", *arguments]
    peak = int(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    print(f"{title}: {time.perf_counter() - start:.1f} s, {peak / 2**20:.2f} GB", flush=True)


def planted_rows(rows: int, features: int) -> pd.DataFrame:
    truth = simulate(PlantedSettings(rows=rows, features=features), seed=0)
    return truth.frame.round(4).assign(label=(truth.subtype >= 0).astype(int))


def table(folder: Path) -> None:
    frame = planted_rows(1_000_000, 100)
    for rows in (100_000, 1_000_000):
        write_batches(folder / "t.csv", (frame[start : start + 50_000] for start in range(0, rows, 50_000)))
        command(f"{rows:,} x 100", f"data.path={folder}/t.csv", "data.label=label", f"hydra.run.dir={folder}/run")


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
        jobs = ["-m", "data=planted", f"seed=range({count})", "report.map=false"]
        command(f"{count} jobs, one at a time", *jobs, f"hydra.sweep.dir={folder}/serial{count}")
        jobs += ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
        command(f"{count} jobs, two at a time", *jobs, f"hydra.sweep.dir={folder}/parallel{count}")


if __name__ == "__main__":
    parts = {"table": table, "mimic": mimic_files, "ieee": ieee_files, "use": use, "sweep": sweep}
    if not sys.argv[1:] or set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    for part in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
