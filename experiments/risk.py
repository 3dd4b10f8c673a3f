"""The risk score beside LightGBM and logistic regression, on 5 splits, with a control that has no network.

python -m experiments.risk           accuracy, calibration and the faithfulness of reasons
python -m experiments.risk --ebm     adds the Explainable Boosting Machine (benchmarks extra) on the known-kind tables
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from experiments.common import gather, keep, show
from experiments.tables import KNOWN, TABLES, load
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.domains.planted import PlantedDataModule, PlantedSettings
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.data.splits import Split
from hhsae_lightning.evaluation.classifiers import Scorer, fit_booster, fit_linear
from hhsae_lightning.evaluation.metrics import calibration_error, classification_metrics
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.model.settings import ModelSettings, TrainerSettings
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.pipeline.training import fit_network
from hhsae_lightning.risk.reasons import column_effects
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.stage import fit_risk
from hhsae_lightning.risk.start import dense_atoms
from hhsae_lightning.risk.teacher import Teacher, fit_teacher

SEEDS = range(5)
TESTED_ROWS = 20_000  # for faithfulness, whose high-risk rows are the top 5% of these
STUDIES = {"sharp": list(KNOWN), "noisy": list(TABLES), "small": list(TABLES), "simulated": ["planted"]}


def reset_ratio(scorer: Scorer, blame: Callable, preprocessor: Preprocessor, cells: np.ndarray) -> float:
    """The fall in logit when a risky row's three most blamed columns become typical, over that for three at random.

    `blame` maps features (rows, n_features) to (rows, n_columns). A column with no positive blame is not reset.
    """
    cells = cells[np.argsort(-scorer(preprocessor.expand(cells)))[: len(cells) // 20]]
    x = preprocessor.expand(cells)

    def fall(values: np.ndarray) -> float:
        chosen = (values > 0) & ((-values).argsort(1).argsort(1) < 3)
        return float((scorer(x) - scorer(preprocessor.expand(np.where(chosen, preprocessor.usual, cells)))).mean())

    random, used = np.random.default_rng(0), np.isin(np.arange(cells.shape[1]), preprocessor.owners)
    return fall(blame(x)) / np.mean([fall(random.random(cells.shape) * used) for _ in range(10)])


def faithfulness(score: TunedNetwork, preprocessor: Preprocessor, cells: np.ndarray) -> float:
    return reset_ratio(score.logit, partial(column_effects, score, preprocessor), preprocessor, cells)


def best_lightgbm(teacher: Teacher, train: Rows, val: Rows, metric: str, seed: int) -> partial:
    """With the library's defaults, or stopped early: whichever is better on the validation rows."""
    stopped = teacher.members[1].booster if teacher.is_guided else fit_booster(train, val, seed)
    boosters = [fit_booster(train, None, seed, 100, learning_rate=0.1, feature_fraction=1.0), stopped]
    scorers = [partial(booster.predict, raw_score=True, num_threads=1) for booster in boosters]
    return max(scorers, key=lambda scorer: classification_metrics(val.y, scorer(val.x))[metric])


def small(data: Dataset, seed: int) -> Dataset:
    """1,000 rows in all to fit on, and every other row to test on; in a transfer, the target rows."""
    train, val = data.train.sample(800, seed).rows, data.val.sample(200, seed).rows
    groups = data.table.groups()
    rest = np.flatnonzero(~np.isin(groups, groups[np.r_[train, val]]))
    return Dataset.prepare(data.table, Split(train, val, rest if data.table.is_target is None else data.test.rows))


def prepare(study: str, name: str, seed: int) -> Dataset:
    if study == "simulated":
        return PlantedDataModule(PlantedSettings(rows=20_000), seed).setup()
    return small(load(name, seed), seed) if study == "small" else load(name, seed)


def trained_on(data: Dataset, seed: int) -> Fitted:
    return fit_network(data, ModelSettings(), TrainerSettings(progress_bar=False), seed)[0]


def lines_of(study: str, name: str, y: np.ndarray, logits: dict[str, np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame(
        {"study": study, "table": name, "model": model, **classification_metrics(y, logit)}
        | {"calibration_error": calibration_error(y, special.expit(logit))}
        for model, logit in logits.items()
    )


def measure(study: str, name: str, seed: int) -> pd.DataFrame:
    data = prepare(study, name, seed)
    fitted, preprocessor = trained_on(data, seed), data.preprocessor
    train, val = data.train.arrays(), data.val.arrays()
    teacher = fit_teacher(train, val, seed)
    score = fit_risk(fitted, train, val, RiskSettings(), ModelSettings(), seed, teacher)
    boosted = best_lightgbm(teacher, train, val, "auc" if name in TABLES else "auprc", seed)
    linear = teacher.members[2] if teacher.is_guided else fit_linear(train, val)
    scorers = {"HH-SAE": score.logit, "LightGBM": boosted, "logistic": linear}
    ratios = {}
    if study != "small":
        scorers["HH-SAE, no network"] = fit_risk(
            fitted, train, val, RiskSettings(network=False), ModelSettings(), seed, teacher
        ).logit
        cells = data.test.cells[:TESTED_ROWS]
        ratios["HH-SAE"] = faithfulness(score, preprocessor, cells)
        ratios["LightGBM"] = reset_ratio(
            boosted, lambda x: preprocessor.by_column(boosted(x, pred_contrib=True)[:, :-1]), preprocessor, cells
        )
    lines = lines_of(study, name, data.test.y, {model: scorer(data.test.x) for model, scorer in scorers.items()})
    in_risk = dense_atoms(score.only(score.head != 0), val.x) != 0
    atoms = {"atoms": in_risk.shape[1], "active_atoms": in_risk.sum(1).mean()}
    ours = {column: lines["model"].map({"HH-SAE": count}) for column, count in atoms.items()}
    return lines.assign(faithfulness=lines["model"].map(ratios), seed=seed, **ours)


def measure_ebm(name: str, seed: int) -> pd.DataFrame:
    """With its default settings, on the table's own columns."""
    from interpret.glassbox import ExplainableBoostingClassifier

    data = load(name, seed)
    kinds = ["nominal" if column.kind == "category" else "continuous" for column in data.preprocessor.columns]
    model = ExplainableBoostingClassifier(feature_types=kinds, n_jobs=1, random_state=seed)
    logit = model.fit(data.train.cells, data.train.y).decision_function(data.test.cells)
    return lines_of("sharp", name, data.test.y, {"EBM": logit}).assign(seed=seed)


if __name__ == "__main__":
    for study, names in STUDIES.items():
        for seed in SEEDS:
            for name in names:
                keep("risk", f"{study}-{name}-{seed}", partial(measure, study, name, seed))
    for name in KNOWN if "--ebm" in sys.argv else ():
        for seed in SEEDS:
            keep("risk", f"ebm-{name}-{seed}", partial(measure_ebm, name, seed))
    for study, lines in gather("risk").groupby("study"):
        for metric in ("auc", "auprc", "calibration_error", "faithfulness", "atoms", "active_atoms"):
            if len(table := lines.pivot_table(metric, "model", "table")):
                show(f"{metric}, {study} tables", table.assign(mean=table.mean(axis=1, skipna=False)))
