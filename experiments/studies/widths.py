"""CPU seconds of a whole fit on one thread, beside LightGBM with its defaults, SHAP values and k-means.

OMP_NUM_THREADS=1 python -m experiments.studies.widths [COLUMNS ...]

The tables are SIMULATED, with six planted kinds. Each is fitted in a fresh process, for its peak memory.
"""

import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

import lightgbm
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, average_precision_score

from experiments.common import show
from hhsae_lightning import TableDataModule
from hhsae_lightning.data.domains.planted import PlantedSettings, simulate
from hhsae_lightning.model.fast.compiling import compile_kernels
from hhsae_lightning.model.settings import TrainerSettings
from hhsae_lightning.pipeline.fit import Watcher, fit
from hhsae_lightning.pipeline.recipe import Recipe
from hhsae_lightning.pipeline.training import train_autoencoder

ROWS = {50: 7650, 400: 7650, 1999: 2000}  # by the number of columns


class Clock(Watcher):
    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.process_time()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.process_time() - start


def measure(columns: int, seed: int = 0) -> dict[str, float]:
    planted = simulate(PlantedSettings(rows=ROWS[columns], features=columns, positives=0.08, noise=0.15), seed)
    frame, y, clock = planted.frame, planted.subtype >= 0, Clock()
    recipe = Recipe(seed, ["discovery", "risk"], trainer=TrainerSettings(progress_bar=False))
    compile_kernels()  # once for each installation
    with clock.timing("ours"):
        with clock.timing("read"):
            data = TableDataModule(frame=frame.assign(y=y), label="y", seed=seed).prepare()
        with clock.timing("train"):
            module = train_autoencoder(data, recipe)
        model = fit(data, recipe, module, clock).model
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    with clock.timing("plain"):  # on the whole table, as an analyst would who wants its kinds
        booster = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(frame, y)
        KMeans(6, n_init=10, random_state=seed).fit(booster.predict(frame[y], pred_contrib=True))
    test, seen = data.test, np.r_[data.train.rows, data.val.rows]
    booster.fit(frame.iloc[seen], y[seen])
    shap = booster.predict(frame, pred_contrib=True)
    clusters = KMeans(6, n_init=10, random_state=seed).fit(shap[seen][y[seen]]).predict(shap[test.rows])
    truth, cases = planted.subtype[test.rows], test.y == 1
    return clock.seconds | {
        "limit": 3 * clock.seconds["plain"] + 10,
        "GB": memory,
        "AUPRC": average_precision_score(test.y, model.risk.logit(test.x)),
        "plain AUPRC": average_precision_score(test.y, shap[test.rows].sum(1)),
        "ARI": adjusted_rand_score(truth[cases], model.assign_part(test)[cases]),
        "plain ARI": adjusted_rand_score(truth[cases], clusters[cases]),
    }


if __name__ == "__main__":
    widths = [int(word) for word in sys.argv[1:]] or list(ROWS)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        show("SIMULATED", pd.DataFrame(pool.map(measure, widths), pd.Index(widths, name="columns")).T, ".2f")
