"""The risk score on test rows, beside LightGBM and logistic regression, with a few worked cases."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special
from sklearn.metrics import precision_recall_curve, roc_auc_score, roc_curve

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.evaluation.classifiers import Labelled, fit_lightgbm, fit_linear
from hhsae_lightning.evaluation.intervals import Bootstrap, interval
from hhsae_lightning.evaluation.metrics import alert_budget, calibration_bins, calibration_error, classification_metrics
from hhsae_lightning.risk.reasons import contributions
from hhsae_lightning.risk.score import RiskScore
from hhsae_lightning.risk.settings import RiskSettings

OURS = "HH-SAE"
CURVE_POINTS = 200


@dataclass(frozen=True)
class RiskResults:
    """The tables are None where there are no test rows."""

    metrics: dict[str, float]
    table: pd.DataFrame | None = None
    curves: pd.DataFrame | None = None
    budget: pd.DataFrame | None = None
    cases: pd.DataFrame | None = None


def baseline_logits(data: Dataset, test: Part, most: int, seed: int) -> dict[str, np.ndarray]:
    train, val = (Labelled(part.x, part.y) for part in (data.train.sample(most, seed), data.val.sample(most, seed)))
    return {"LightGBM": fit_lightgbm(train, val, seed)(test.x), "logistic": fit_linear(train, val)(test.x)}


def curves(y: np.ndarray, logit: np.ndarray) -> pd.DataFrame:
    precision, recall, _ = precision_recall_curve(y, logit, drop_intermediate=True)
    bins = calibration_bins(y, special.expit(logit))
    points = {
        "roc": roc_curve(y, logit)[:2],
        "precision_recall": (recall[:-1], precision[:-1]),
        "calibration": (bins["risk"], bins["observed"]),
    }
    lines = [pd.DataFrame({"curve": name, "x": x, "y": height}) for name, (x, height) in points.items()]
    return pd.concat(line.iloc[np.unique(np.linspace(0, len(line) - 1, CURVE_POINTS).astype(int))] for line in lines)


def evaluate_scores(logits: dict[str, np.ndarray], test: Part, seed: int) -> dict[str, pd.DataFrame]:
    """`auc_gap` is our AUC less each model's, with a paired interval."""
    resampled = Bootstrap(test.y, test.groups, seed)
    draws = {name: resampled.auc(logit) for name, logit in logits.items()}
    table = pd.DataFrame({"model": name, **classification_metrics(test.y, logit)} for name, logit in logits.items())
    table["calibration_error"] = [calibration_error(test.y, special.expit(logit)) for logit in logits.values()]
    table[["auc_low", "auc_high"]] = [interval(draws[name]) for name in logits]
    table["auc_gap"] = table["auc"][list(logits).index(OURS)] - table["auc"]
    table[["gap_low", "gap_high"]] = [interval(draws[OURS] - draws[name]) for name in logits]
    lines = pd.concat(curves(test.y, logit).assign(model=name) for name, logit in logits.items())
    return {"risk": table, "risk_curves": lines, "alert_budget": alert_budget(test.y, logits[OURS])}


def worked_cases(score: RiskScore, test: Part, logit: np.ndarray) -> pd.DataFrame:
    """The terms of a hit, a typical case and a false alarm."""
    positives, negatives = (rows[np.argsort(-logit[rows])] for rows in (np.flatnonzero(test.y == y) for y in (1, 0)))
    picks = {
        "The true case with the highest risk": positives[0],
        "A true case of median risk": positives[len(positives) // 2],
        "The strongest false alarm": negatives[0],
    }
    rows = np.array(list(picks.values()))
    cases = pd.DataFrame({"case": list(picks), "id": test.select(rows).ids, "risk": special.expit(logit[rows])})
    return cases.merge(
        contributions(score, test.preprocessor, test.select(rows).cells), left_index=True, right_on="row"
    )


def evaluate_risk(score: RiskScore, data: Dataset, settings: RiskSettings, seed: int) -> RiskResults:
    val, test = (part.sample(settings.max_rows, seed) for part in (data.val, data.test))
    metrics = {"val/risk_auc": roc_auc_score(val.y, score.logit(val.x))} if len(set(val.y)) == 2 else {}
    if not len(test):
        return RiskResults(metrics)
    logits = {OURS: score.logit(test.x), **baseline_logits(data, test, settings.max_rows, seed)}
    table, lines, budget = evaluate_scores(logits, test, seed).values()
    metrics |= {f"test/risk_{name}": table[name][0] for name in ("auc", "auprc", "calibration_error")}
    return RiskResults(metrics, table, lines, budget, worked_cases(score, test, logits[OURS]))
