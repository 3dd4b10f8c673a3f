"""Seconds of whole commands, each in a fresh process with two threads. Run it on a quiet machine.

python -m experiments.studies.end_to_end [--rounds N]

The default run on the sepsis table stands beside `plain_script.py`, and small jobs beside the imports that any script
needs. A first run finds no compiled kernels.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from experiments.common import show
from experiments.tables import SEPSIS

OURS = ["-m", "hhsae_lightning"]
TABLE = ["data=table", *(f"data.{key}={value!r}" for key, value in SEPSIS.items())]
SWEEP = [*OURS, "-m", *TABLE, "data.path=1000.csv", "seed=0,1", "hydra.sweep.dir=sweep"]
SCRIPT = [str(Path(__file__).parents[1] / "plain_script.py"), *SEPSIS.values(), "map.html"]
THREADS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "2")


def timed(arguments: list[str], folder: Path, is_first: bool = False) -> dict[str, float]:
    """The seconds of one process, and of its stages if it is a run into `folder`/run."""
    environment = os.environ | THREADS | ({"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)} if is_first else {})
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    if is_run := "hydra.run.dir=run" in arguments:
        shutil.rmtree(folder / "run", ignore_errors=True)
    start, before = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    seconds = {"wall": time.perf_counter() - start, "CPU": sum(os.times()[2:4]) - before}
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stderr}")
    return seconds | (json.loads((folder / "run/results.json").read_text())["seconds"] if is_run else {})


def main(rounds: int, folder: Path) -> None:
    for rows in (100, 1000):
        pd.read_csv(SEPSIS["path"], nrows=rows).to_csv(folder / f"{rows}.csv", index=False)
    timed(SCRIPT, folder)  # fills UMAP's cache, which takes a minute the very first time
    timed(SWEEP, folder)
    run = [*OURS, "hydra.run.dir=run"]
    contenders = {
        "the demo, a first run": ([*run, "+experiment=demo"], True),
        "ieee_zero_shot, a first run": ([*run, "+experiment=ieee_zero_shot"], True),
        "the script on sepsis": (SCRIPT, False),
        "sepsis, a first run": ([*run, *TABLE], True),
        "importing pandas and LightGBM": (["-c", "import pandas, lightgbm"], False),
        "scoring 100 rows": ([*OURS, "task=score", "model_dir=run", "input=100.csv", "output=scored.csv"], False),
        "inspecting 1,000 rows": ([*OURS, "task=inspect", *TABLE, "data.path=1000.csv"], False),
        "a finished sweep": (SWEEP, False),
    }
    lines = [
        timed(arguments, folder, is_first) | {"command": name}
        for _ in range(rounds)
        for name, (arguments, is_first) in contenders.items()
    ]
    show("Seconds", pd.DataFrame(lines).groupby("command", sort=False).median().T, ".1f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=1, help="whose median is taken")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().rounds, Path(scratch))
