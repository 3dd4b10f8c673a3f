"""Measures of a score against labels."""

import numpy as np
import pandas as pd
from sklearn import metrics


def classification_metrics(y: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """AUC, AUPRC, recall at 0.90 specificity, and the best F1 over all thresholds."""
    false_rate, true_rate, _ = metrics.roc_curve(y, scores, drop_intermediate=False)
    precision, recall, _ = metrics.precision_recall_curve(y, scores)
    return {
        "auc": float(metrics.auc(false_rate, true_rate)),
        "auprc": float(-np.diff(recall) @ precision[:-1]),
        "recall_at_90": float(true_rate[false_rate <= 0.1].max()),
        "best_f1": float((2 * precision * recall / np.maximum(precision + recall, 1e-12)).max()),
    }


def calibration_bins(y: np.ndarray, risk: np.ndarray, bins: int = 10) -> pd.DataFrame:
    """Mean risk and observed share in equally full bins."""
    parts = np.array_split(np.argsort(risk, kind="stable"), min(bins, len(y)))
    return pd.DataFrame([(risk[p].mean(), y[p].mean(), len(p)) for p in parts], columns=["risk", "observed", "rows"])


def calibration_error(y: np.ndarray, risk: np.ndarray) -> float:
    bins = calibration_bins(y, risk)
    return float(np.average((bins["risk"] - bins["observed"]).abs(), weights=bins["rows"]))


def alert_budget(y: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    """What share of the cases lies in the top 1, 5, 10 and 20% of rows."""
    found = np.cumsum(y[np.argsort(-scores, kind="stable")])
    shares = np.array([0.01, 0.05, 0.1, 0.2])
    rows = np.ceil(shares * len(y)).astype(int)
    cases = found[rows - 1]
    return pd.DataFrame(
        {"share": shares, "rows": rows, "cases": cases, "recall": cases / y.sum(), "precision": cases / rows}
    )
