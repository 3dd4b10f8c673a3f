"""The figures of docs/logs.md: `python -m experiments.logs cards`, `hours` or `scale`."""

import argparse
import resource
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.data.history.making import start_history
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.reading.files import read_parts

CARDS = {"label": "label", "time": "time", "entities": ["customer", "terminal"], "label_delay": "7d"}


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
    import hhsae_lightning.pipeline.fit  # noqa: F401  so that the memory is that of a training run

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
