"""From 15 known cases, through five rounds of 20 answers by a SIMULATED analyst who knows every row's kind.

python -m experiments.studies.few_cases [FIRST_SEED] [--seeds N] [--slips] [--peers] [TABLE ...]

With --slips, one answer in ten is wrong. The peers need: pip install coniferest
"""

import argparse
from collections.abc import Callable
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import adjusted_rand_score, average_precision_score

from experiments.common import gather, keep, show
from experiments.kind_tables import WITH_KINDS, kind_table, split_by_kind
from hhsae_lightning import HHSAEClassifier

KNOWN, ROUNDS, QUESTIONS = 15, 5, 20


class Analyst:
    """Holds the rows to search and those to test on, and the labels so far."""

    def __init__(self, name: str, seed: int, slips: float = 0.0) -> None:
        frame = kind_table(name, seed)
        self.data, self.random, self.slips = split_by_kind(frame, seed), np.random.default_rng(seed), slips
        self.rows = np.sort(np.r_[self.data.train.rows, self.data.val.rows])
        self.pool, self.test = frame.iloc[self.rows].reset_index(drop=True), frame.iloc[self.data.test.rows]
        self.y, self.names = np.full(len(self.pool), np.nan), np.full(len(self.pool), None)
        self.y[self.random.choice(np.flatnonzero(self.pool["label"]), KNOWN, replace=False)] = 1

    def answer(self, rows: np.ndarray) -> None:
        choices = [None, *self.pool["kind"].dropna().unique()]
        for row, kind in self.pool["kind"].iloc[rows].items():
            name = None if pd.isna(kind) else kind
            if self.random.random() < self.slips:
                name = self.random.choice([other for other in choices if other != name])
            self.y[row], self.names[row] = name is not None, name

    def figures(self, scores: np.ndarray) -> dict[str, float]:
        met = self.pool["kind"][pd.notna(self.names)].nunique() / self.pool["kind"].nunique()
        return {"auprc": average_precision_score(self.test["label"], scores), "kinds met": met}


def ours(name: str, seed: int, slips: float) -> pd.DataFrame:
    analyst, lines = Analyst(name, seed, slips), []
    x, x_test = (rows.drop(columns=["label", "kind"]) for rows in (analyst.pool, analyst.test))
    for turn in range(ROUNDS + 1):
        model = HHSAEClassifier(random_state=seed).fit(x, analyst.y, kinds=analyst.names)
        scored, cases = model.explain(x_test, force=True), analyst.test["label"] == 1
        ari = adjusted_rand_score(analyst.test["kind"][cases], scored["module"][cases].fillna(-1))
        lines.append({"round": turn, **analyst.figures(scored["risk"]), "ari": ari})
        analyst.answer(model.search(x, analyst.y, QUESTIONS).index if turn < ROUNDS else [])
    return pd.DataFrame(lines).assign(table=name, method="HH-SAE" + ", with slips" * bool(slips))


def peers(name: str, seed: int) -> pd.DataFrame:
    from coniferest.pineforest import PineForest

    def boosted(x: np.ndarray, y: np.ndarray) -> Callable:
        model = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, random_state=seed).fit(x, y == 1)
        return partial(model.predict, raw_score=True)

    def isolated(x: np.ndarray, y: np.ndarray) -> Callable:
        model = IsolationForest(random_state=seed).fit(x)
        return lambda rows: -model.score_samples(rows)

    def pines(x: np.ndarray, y: np.ndarray) -> Callable:
        known = ~np.isnan(y)
        model = PineForest(n_jobs=1, random_seed=seed).fit_known(x, x[known], np.where(y[known] == 1, -1, 1))
        return lambda rows: -model.score_samples(rows)

    lines = []
    for method, fit in {"LightGBM": boosted, "isolation forest": isolated, "PineForest": pines}.items():
        analyst = Analyst(name, seed)
        x = analyst.data.preprocessor.transform(analyst.data.table.features, analyst.rows)
        for turn in range(1 if fit is isolated else ROUNDS + 1):
            score = fit(x, analyst.y)
            lines.append({"method": method, "round": turn, **analyst.figures(score(analyst.data.test.x))})
            analyst.answer(np.argsort(np.where(np.isnan(analyst.y), -score(x), np.inf))[:QUESTIONS])
    return pd.DataFrame(lines).assign(table=name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", nargs="?", type=int, default=0)
    parser.add_argument("tables", nargs="*", default=WITH_KINDS)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--slips", action="store_true")
    parser.add_argument("--peers", action="store_true")
    given = parser.parse_intermixed_args()
    way, measure = ("peers", peers) if given.peers else (f"ours-{given.slips}", partial(ours, slips=0.1 * given.slips))
    for seed in range(given.first, given.first + given.seeds):
        for name in given.tables:
            keep(f"few-{given.first}", f"{way}-{name}-{seed}", partial(measure, name, seed))
    lines = gather(f"few-{given.first}").query(f"round in (0, {ROUNDS})")
    six = lines[lines["table"] != "bank_messages"]
    show("Means on the six tables", six.groupby(["round", "method"]).mean(numeric_only=True))
    for figure in ("auprc", "ari"):
        show(figure, lines.pivot_table(figure, ["round", "method"], "table"), ".2f")
