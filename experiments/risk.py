"""The risk score beside LightGBM, logistic regression and the Explainable Boosting Machine, on 5 splits.

python -m experiments.risk        needs the benchmarks extra
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from experiments.common import fit_default, gather, keep, show
from experiments.tables import TABLES, load
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.splits import Split
from hhsae_lightning.evaluation.classifiers import Labelled, Scorer, fit_lightgbm, fit_linear
from hhsae_lightning.evaluation.metrics import calibration_error, classification_metrics
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import score_cells

TESTED_ROWS = 20_000  # for faithfulness, whose high-risk rows are the top 5% of these


def reset_ratio(scorer: Scorer, preprocessor: Preprocessor, cells: np.ndarray, named: np.ndarray) -> float:
    """The fall in logit when the columns `named` (rows, 3) become typical, over that for three at random."""

    def fall(columns: np.ndarray) -> float:
        reset = cells.copy()
        np.put_along_axis(reset, columns, preprocessor.usual[columns], axis=1)
        return float((scorer(preprocessor.expand(cells)) - scorer(preprocessor.expand(reset))).mean())

    random, used = np.random.default_rng(0), np.unique(preprocessor.owners)
    return fall(named) / np.mean(
        [fall(random.permuted(np.tile(used, (len(cells), 1)), axis=1)[:, :3]) for _ in range(10)]
    )


def high_risk(scorer: Scorer, preprocessor: Preprocessor, cells: np.ndarray) -> np.ndarray:
    return cells[np.argsort(-scorer(preprocessor.expand(cells)))[: len(cells) // 20]]


def faithfulness(model: Model, cells: np.ndarray) -> float:
    assert model.risk is not None
    preprocessor = model.fitted.preprocessor
    cells = high_risk(model.risk.logit, preprocessor, cells)
    places = {column.name: place for place, column in enumerate(preprocessor.columns)}
    reasons = score_cells(model, cells)[0].filter(like="_column").ffill(axis=1)
    return reset_ratio(model.risk.logit, preprocessor, cells, reasons.map(places.get).to_numpy(int))


def shap_faithfulness(scorer: partial, preprocessor: Preprocessor, cells: np.ndarray) -> float:
    cells = high_risk(scorer, preprocessor, cells)
    values = preprocessor.by_column(scorer(preprocessor.expand(cells), pred_contrib=True)[:, :-1])
    return reset_ratio(scorer, preprocessor, cells, np.argsort(-values)[:, :3])


def fit_ebm(data: Dataset, seed: int) -> np.ndarray:
    """On the table's own columns, stopped early on the validation rows. One bag of its usual 14, for time."""
    from interpret.glassbox import ExplainableBoostingClassifier

    kinds = ["nominal" if column.kind == "category" else "continuous" for column in data.preprocessor.columns]
    model = ExplainableBoostingClassifier(
        feature_types=kinds, outer_bags=1, interactions=10, n_jobs=1, random_state=seed
    )
    bag = np.r_[np.ones(len(data.train)), -np.ones(len(data.val))].astype(np.int8)
    model.fit(np.r_[data.train.cells, data.val.cells], np.r_[data.train.y, data.val.y], bags=bag[:, None])
    return model.decision_function(data.test.cells)


def small(data: Dataset, seed: int) -> Dataset:
    """1,000 rows in all to fit on, and every other row to test on; in a transfer, the target rows."""
    train, val = data.train.sample(800, seed).rows, data.val.sample(200, seed).rows
    groups = data.table.groups()
    rest = np.flatnonzero(~np.isin(groups, groups[np.r_[train, val]]))
    return Dataset.prepare(data.table, Split(train, val, rest if data.table.is_target is None else data.test.rows))


def measure(name: str, seed: int, size: str) -> pd.DataFrame:
    data = load(name, seed) if size == "full" else small(load(name, seed), seed)
    model, test = fit_default(data, seed), data.test
    assert model.risk is not None
    train, val = (Labelled(part.x, part.y) for part in (data.train, data.val))
    boosted = fit_lightgbm(train, val, seed)
    logits = {
        "HH-SAE": model.risk.logit(test.x),
        "LightGBM": boosted(test.x),
        "logistic": fit_linear(train, val)(test.x),
    }
    ratios = {}
    if size == "full":
        logits["EBM"], cells = fit_ebm(data, seed), test.cells[:TESTED_ROWS]
        ratios = {
            "HH-SAE": faithfulness(model, cells),
            "LightGBM": shap_faithfulness(boosted, data.preprocessor, cells),
        }
    return pd.DataFrame(
        {
            "size": size,
            "table": name,
            "model": who,
            "faithfulness": ratios.get(who),
            **classification_metrics(test.y, logit),
        }
        | {"calibration_error": calibration_error(test.y, special.expit(logit))}
        for who, logit in logits.items()
    )


if __name__ == "__main__":
    for seed in range(5):
        for size in ("full", "small"):
            for name in TABLES:
                keep("risk", f"{size}-{name}-{seed}", partial(measure, name, seed, size))
    lines = gather("risk")
    for size, metric in [("full", m) for m in ("auc", "auprc", "calibration_error", "faithfulness")] + [
        ("small", "auc")
    ]:
        table = lines[lines["size"] == size].pivot_table(metric, "model", "table", sort=False)
        show(f"{metric}, {size} tables", table.assign(mean=table.mean(axis=1)))
