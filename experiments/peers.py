"""Plain ways to find kinds. Each sees the training and validation rows, and assigns the test rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.tree import DecisionTreeClassifier

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.discovery.kinds import NONE
from hhsae_lightning.evaluation.classifiers import fit_booster

SUBGROUPS = 8


class Found(NamedTuple):
    member: np.ndarray  # (test rows,)
    by_rule: np.ndarray | None = None  # (test rows, rules), where the peer gives rules


def seen_rows(data: Dataset) -> Part:
    return Part(data.table, np.r_[data.train.rows, data.val.rows], data.preprocessor)


def f2_cut(scores: np.ndarray, y: np.ndarray) -> float:
    order = np.argsort(-scores)
    return scores[order][np.argmax(np.cumsum(y[order]) / (4 * y.sum() + np.arange(1, len(y) + 1)))]


def by_silhouette(cases: np.ndarray, seed: int) -> KMeans:
    models = [KMeans(count, n_init=3, random_state=seed).fit(cases) for count in range(2, 9)]
    return max(models, key=lambda model: silhouette_score(cases, model.labels_))


def clusters(data: Dataset, seed: int) -> dict[str, Found]:
    """A kind is given only to the rows that LightGBM finds risky, at the cut with the best out-of-fold F2."""
    seen, test = seen_rows(data), data.test
    rows, folds, honest = (
        Rows(seen.x, seen.y),
        np.random.default_rng(seed).integers(3, size=len(seen)),
        np.zeros(len(seen)),
    )
    for fold in range(3):
        honest[folds == fold] = fit_booster(rows.select(folds != fold), None, seed, 100, learning_rate=0.1).predict(
            seen.x[folds == fold]
        )
    booster = fit_booster(rows, None, seed, 100, learning_rate=0.1)
    risky, cases = booster.predict(test.x) >= f2_cut(honest, seen.y), seen.x[seen.y == 1]

    def assigned(model: KMeans, view: np.ndarray) -> Found:
        member = np.full(len(test), NONE)
        member[risky] = model.predict(view)
        return Found(member)

    told = KMeans(data.table.hidden["kind"].nunique(), n_init=10, random_state=seed).fit(cases)
    shap, test_shap = (booster.predict(x, pred_contrib=True)[:, :-1] for x in (cases, test.x[risky]))
    return {
        "k-means, by silhouette": assigned(by_silhouette(cases, seed), test.x[risky]),
        "k-means, told the count": assigned(told, test.x[risky]),
        "SHAP + k-means": assigned(by_silhouette(shap, seed), test_shap),
    }


def tree(data: Dataset, seed: int, min_lift: float = 2.0) -> Found:
    """The leaves of a tree of depth 3 that have twice the base rate."""
    seen = seen_rows(data)
    model = DecisionTreeClassifier(max_depth=3, min_samples_leaf=10, random_state=seed).fit(seen.x, seen.y)
    rates = pd.Series(seen.y).groupby(model.apply(seen.x)).mean()
    kinds, leaves = rates.index[rates >= min_lift * seen.y.mean()].to_numpy(), model.apply(data.test.x)
    return Found(np.where(np.isin(leaves, kinds), leaves, NONE), leaves[:, None] == kinds)


@np.errstate(invalid="ignore")
def subgroups(data: Dataset) -> Found:
    """pysubgroup's beam search, run again on the rows not yet covered, or its subgroups would be near copies."""
    import pysubgroup as ps

    seen = seen_rows(data)
    rest, test = (pd.DataFrame(part.x).add_prefix("f").astype(float) for part in (seen, data.test))
    selectors, covers = ps.create_selectors(rest, nbins=10, intervals_only=False), []
    rest["label"] = seen.y == 1
    while len(covers) < SUBGROUPS and rest["label"].sum() >= 5:
        task = ps.SubgroupDiscoveryTask(rest, ps.BinaryTarget("label", True), selectors, ps.StandardQF(0.5), 1, 4)
        best = ps.BeamSearch(5).execute(task).to_dataframe()["subgroup"][0]
        inside = best.covers(rest)
        if rest["label"][inside].sum() < 5 or rest["label"][inside].mean() < 2 * seen.y.mean():
            break
        covers.append(best.covers(test))
        rest = rest[~inside]
    by_rule = np.reshape(covers, (len(covers), len(test))).T.astype(bool)
    return Found(np.where(by_rule.any(1), np.c_[by_rule, np.ones(len(test))].argmax(1), NONE), by_rule)
