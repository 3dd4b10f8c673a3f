"""The plain classifiers behind probes, baselines and teachers. Choices are made on validation rows."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from scipy import special
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from hhsae_lightning.threads import n_threads

Scorer = Callable[[Any], np.ndarray]  # rows, dense or sparse -> logits (rows,)
PENALTIES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


class Labelled(NamedTuple):
    x: Any  # (rows, features), dense or sparse
    y: np.ndarray


def fit_linear(train: Labelled, val: Labelled | None, seed: int = 0, c: float = 0.1, weights: Any = None) -> Scorer:
    """Logistic regression. With `val`, the penalty is eased from strong to weak while that helps."""
    model = LogisticRegression(max_iter=200, tol=1e-4, warm_start=True)
    best = (0.0, 0.0)
    lowest = np.inf
    # BLAS threads only slow down products this thin.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        for penalty in PENALTIES if val else [c]:
            model.set_params(C=penalty).fit(*train, sample_weight=weights)
            loss = log_loss(val.y, model.predict_proba(val.x), labels=[0, 1]) if val else 0.0
            if loss >= lowest:
                break
            best, lowest = (model.coef_[0].copy(), model.intercept_[0]), loss
    return lambda x: np.asarray(x @ best[0] + best[1], np.float64)


def fit_forest(train: Labelled, val: Labelled | None, seed: int = 0) -> Scorer:
    model = RandomForestClassifier(
        100, min_samples_leaf=5, max_samples=min(len(train.y), 10_000), n_jobs=n_threads(), random_state=seed
    )
    # One thread predicts, since several would sum the trees in any order.
    model.fit(*train).set_params(n_jobs=1)
    return lambda x: special.logit(model.predict_proba(x)[:, 1].clip(1e-4, 1 - 1e-4))


def fit_booster(
    train: Labelled, val: Labelled | None, seed: int = 0, rounds: int = 1000, weights: Any = None, **changes: Any
) -> lightgbm.Booster:
    """LightGBM, stopped early on `val` if that is given."""
    params = {"objective": "binary", "learning_rate": 0.05, "feature_fraction": 0.8, "seed": seed} | changes
    params |= {"num_threads": n_threads(), "verbose": -1, "deterministic": True, "force_col_wise": True}
    rows = lightgbm.Dataset(train.x, train.y, weight=weights)
    held_out = [rows.create_valid(*val)] if val else []
    stopping: list[Any] = [lightgbm.early_stopping(50, verbose=False)] if val else []
    return lightgbm.train(params, rows, rounds, held_out, callbacks=stopping)


def fit_lightgbm(*args: Any, **changes: Any) -> Scorer:
    """The logits of `fit_booster`, which takes the same arguments."""
    return partial(fit_booster(*args, **changes).predict, raw_score=True, num_threads=n_threads())  # type: ignore[return-value]


CLASSIFIERS: dict[str, Callable[..., Scorer]] = {"linear": fit_linear, "forest": fit_forest, "lightgbm": fit_lightgbm}
