"""Constraints, costs and recourse beside the libraries that boosted trees need for them; and the slices of mistakes.

python -m experiments.studies.decisions [FIRST_SEED]

It needs: pip install fairlearn dice-ml sliceline
"""

import sys
import time
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial
from io import StringIO

import dice_ml
import lightgbm
import numpy as np
import pandas as pd
from fairlearn import metrics as fair
from raiutils.exceptions import UserConfigValidationException
from sklearn.metrics import average_precision_score, f1_score, make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV, train_test_split
from sliceline import Slicefinder

from experiments.common import gather, keep, show
from experiments.kind_tables import kind_table
from experiments.tables import OTHERS, SEPSIS, TABLES
from hhsae_lightning import HHSAEClassifier
from hhsae_lightning.decisions.recourse import Recourse
from hhsae_lightning.evaluation.groups import by_value

# The columns that raise the risk and that lower it, the protected ones, those that may change, and the cost of a miss.
STUDIES = {
    "credit": (["PAY_0", "PAY_2"], ["LIMIT_BAL", "PAY_AMT1"], ["SEX", "AGE"],
               ["LIMIT_BAL", "PAY_AMT1", "PAY_AMT2", "BILL_AMT1"], 4),
    "sepsis": (["HR_mean", "Temp_max"], ["MAP_min"], ["Gender", "Age"],
               ["HR_mean", "Temp_max", "MAP_min", "Resp_mean"], 12),
    "machines": (["Tool wear [min]"], [], [], ["Torque [Nm]", "Rotational speed [rpm]", "Tool wear [min]"], 20),
}  # fmt: skip
CHANGED_ROWS = 8  # of each split, since DiCE is slow


def table(name: str) -> tuple[pd.DataFrame, pd.Series]:
    if name == "machines":
        frame = kind_table(name, 0).drop(columns="kind")
        return pd.get_dummies(frame.drop(columns="label"), dtype=int), frame["label"]
    own = OTHERS["credit"] if name == "credit" else SEPSIS
    frame = pd.read_csv(own["path"]).drop(columns=[own["id"], "hospital"], errors="ignore")
    return frame.drop(columns=own["label"]), frame[own["label"]]


def fairlearn_gap(model: HHSAEClassifier, x: pd.DataFrame, y: pd.Series, column: str) -> float:
    """The largest difference between our figures for the groups of a column and fairlearn's."""
    figures = {"flagged": fair.selection_rate, "false_positive_rate": fair.false_positive_rate}
    figures["false_negative_rate"] = fair.false_negative_rate
    groups = np.asarray(by_value(x[column], 12, 5))
    theirs = fair.MetricFrame(metrics=figures, y_true=y, y_pred=model.predict(x), sensitive_features=groups).by_group
    ours = model.check(x, y).protected.query("column == @column").set_index("group")
    return float((ours[list(figures)] - theirs).abs().max(axis=None, skipna=False))


def with_dice(model: HHSAEClassifier, seen: pd.DataFrame, rows: pd.DataFrame, change: list[str]) -> dict[str, float]:
    """DiCE's random search, on our own model and threshold."""

    class AtEven:
        classes_ = np.arange(2)

        def predict_proba(self, x: pd.DataFrame) -> np.ndarray:
            risk = model.predict_proba(x.astype(float), force=True)[:, 1]
            risk = np.interp(risk, [0, model.threshold_, 1], [0, 0.5, 1])
            return np.c_[1 - risk, risk]

    data = dice_ml.Data(dataframe=seen.assign(y=0), continuous_features=list(seen), outcome_name="y")
    dice, counts, start = dice_ml.Dice(data, dice_ml.Model(AtEven(), backend="sklearn")), [], time.process_time()
    moved = rows.astype(float)
    for place in range(len(rows)):
        counts.append(np.nan)
        with suppress(UserConfigValidationException), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            found = dice.generate_counterfactuals(rows[place : place + 1], 1, 0, features_to_vary=change, random_seed=0)
            changed = found.cf_examples_list[0].final_cfs_df_sparse[change].to_numpy(float)
            moved.loc[rows.index[place], change] = changed[0]
            counts[-1] = (~np.isclose(changed, rows[change].iloc[place].to_numpy(float))).sum()
    seconds, start = time.process_time() - start, time.process_time()
    ours = model.recourse(rows, change)
    seconds = {"DiCE s": seconds, "our s": time.process_time() - start}
    keeper, (before, after) = (
        Recourse.of(model.model_, change).keeper,
        map(model.model_.preprocessor.read, (rows, moved)),
    )
    is_possible = ~np.isnan(counts)
    for relation in keeper.relations:  # DiCE does not know that a mean lies between its least and its most
        is_possible[keeper.breakers(relation, after, np.arange(len(rows)), before)] = False
    both, sizes = ours["found"].to_numpy() & ~np.isnan(counts), (ours[change] != rows[change]).sum(axis=1)
    return seconds | {
        "we find": ours["found"].mean(),
        "DiCE finds": np.mean(~np.isnan(counts)),
        "DiCE finds, within the relations": is_possible.mean(),
        "our columns": sizes[both].mean(),
        "DiCE's columns": pd.Series(counts)[both].mean(),
        "ours that pass": 1 - model.predict(ours[ours["found"]], force=True).mean() if ours["found"].any() else np.nan,
    }


def measure(name: str, seed: int) -> pd.DataFrame:
    (x, y), (up, down, protected, change, miss) = table(name), STUDIES[name]
    seen, test, y_seen, y_test = train_test_split(x, y, test_size=0.3, stratify=y, random_state=seed)
    settings = {"risk": {"increasing": up, "decreasing": down}, "costs": {"miss": miss, "alarm": 1}}
    model = HHSAEClassifier(**settings, protected=protected, random_state=seed).fit(seen, y_seen)

    def cost(truth: pd.Series, flagged: np.ndarray) -> float:
        return float(np.where(truth, miss * (flagged == 0), flagged == 1).sum())

    used = [column for column in x if column not in protected]
    signs = [(column in up) - (column in down) for column in used]
    booster = lightgbm.LGBMClassifier(n_estimators=1000, learning_rate=0.05, n_jobs=1, verbose=-1)
    booster.set_params(monotone_constraints=signs)
    train, val, y_train, y_val = train_test_split(seen[used].to_numpy(), y_seen, test_size=0.2, random_state=seed)
    booster.fit(train, y_train, eval_set=[(val, y_val)], callbacks=[lightgbm.early_stopping(50, verbose=False)])
    same_rows = average_precision_score(y_test, booster.predict(test[used].to_numpy(), raw_score=True))
    booster.set_params(n_estimators=booster.best_iteration_)
    tuned = TunedThresholdClassifierCV(booster, scoring=make_scorer(cost, greater_is_better=False), random_state=seed)
    tuned.fit(seen[used].to_numpy(), y_seen)
    line = {
        "AUPRC": average_precision_score(y_test, model.decision_function(test)),
        "LightGBM's AUPRC": same_rows,
        "refitted on all rows": average_precision_score(y_test, tuned.predict_proba(test[used].to_numpy())[:, 1]),
        "cost": cost(y_test, model.predict(test)),
        "LightGBM's cost": cost(y_test, tuned.predict(test[used].to_numpy())),
        "gap to fairlearn": max((fairlearn_gap(model, test, y_test, column) for column in protected), default=np.nan),
    }
    filled = test.fillna(seen.median())  # DiCE takes no gaps
    flagged = filled[model.predict(filled, force=True) == 1][:CHANGED_ROWS]
    return pd.DataFrame([line | with_dice(model, seen.fillna(seen.median()), flagged, change)]).assign(table=name)


def slices(seed: int) -> pd.DataFrame:
    """SIMULATED mistakes on real claims: 3% of all rows, and 60% of the rows in each of three slices."""
    own, random = TABLES["car_claims"], np.random.default_rng(seed)
    x = pd.read_csv(own["path"]).drop(columns=[own["label"], own["id"]]).select_dtypes(exclude="number")
    planted: list[pd.Series] = []
    while len(planted) < 3:
        columns = random.choice(x.columns, 2, replace=False)
        inside = (x[columns] == x[columns].iloc[random.integers(len(x))]).all(axis=1)
        planted += [inside] * bool(0.01 < inside.mean() < 0.04)
    is_wrong = random.random(len(x)) < np.where(np.any(planted, axis=0), 0.6, 0.03)
    seen, test = x[::2], x[1::2]
    member = HHSAEClassifier(random_state=seed).fit(seen, is_wrong[::2]).explain(test)["module"].fillna(-1)
    finder = Slicefinder(k=10, max_l=2, alpha=0.95, min_sup=20).fit(seen, is_wrong[::2].astype(float))
    found = {"HH-SAE": [member == kind for kind in set(member) - {-1}], "sliceline": list(finder.transform(test).T)}
    return pd.DataFrame(
        {"method": method, "found": len(own), "F1": max((f1_score(one[1::2], rows) for rows in own), default=0)}
        for method, own in found.items()
        for one in planted
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    first = int(sys.argv[1]) if sys.argv[1:] else 0
    for seed in range(first, first + 5):
        for name in STUDIES:
            keep(f"decisions-{first}", f"{name}-{seed}", partial(measure, name, seed))
        keep(f"slices-{first}", str(seed), partial(slices, seed))
    show("Decisions", gather(f"decisions-{first}").groupby("table").mean().T)
    show("SIMULATED slices of mistakes", gather(f"slices-{first}").groupby("method").mean())
