"""Is the chain of evidence true, and what does the autoencoder add? docs/results.md has the figures.

python -m experiments.studies.one_network [TABLE ...]
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from experiments.common import QUIET, SEEDS, gather, keep, saved_model, show
from experiments.kind_tables import WITH_KINDS, prepared
from experiments.studies.kinds import scored_kinds
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.discovery.method import cohort_rows
from hhsae_lightning.discovery.profiles import profiles
from hhsae_lightning.pipeline.fit import fit
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.recipe import Recipe
from hhsae_lightning.pipeline.score import answers_for
from hhsae_lightning.risk.settings import RiskSettings


def leaving(model: Model, data: Dataset, seed: int) -> dict[str, float]:
    """The share of test rows that leave their kind when three columns are made typical: its evidence, or any three."""
    preprocessor, test = data.preprocessor, data.test
    member = model.assign_part(test)
    cells, x, member = (values[member != NONE] for values in (test.cells, test.x, member))

    def share(weights: np.ndarray) -> float:
        chosen = (weights > 1e-6) & ((-weights).argsort(1).argsort(1) < 3)
        return np.mean(model.assign(np.where(chosen, preprocessor.usual, cells)) != member)

    at_random = np.random.default_rng(seed).random(cells.shape)
    return {
        "leave": share(answers_for(model, cells, x).evidence),
        "leave at random": share(at_random),
    }


def true_profiles(model: Model, data: Dataset) -> dict[str, float]:
    """The profiles come from the training and validation rows, as in a run, and are judged on the test rows."""
    network, kinds, test = model.network, model.kinds, data.test
    rows = cohort_rows(replace(data.train, rows=np.r_[data.train.rows, data.val.rows]), None)
    lines = profiles(
        data.preprocessor, network, rows, model.assign(rows.cells), {kind.number: kind.motifs for kind in kinds}
    )
    member, atoms = model.assign_part(test), network.encode(test.x).atoms.toarray()
    lines = lines[lines["module"].isin(member)]
    listed, fire, carried, commoner = lines.drop_duplicates(["module", "atom"]), [], [], []
    for number, own in listed.groupby("module"):
        inside, elsewhere = ((atoms[(member == number) == side][:, own["atom"]] > 0).mean(0) for side in (True, False))
        fire += list((inside >= 0.2) & (inside >= 1.5 * elsewhere))
        parts = atoms[member == number].mean(0) * network.motif_atoms[own["motif"].iloc[0]]
        carried.append(parts[own["atom"]].sum() / parts.sum())
    for line in lines.itertuples():
        feature = next(n for n, words in enumerate(data.preprocessor.features) if line.feature in words[1:3])
        gap = test.x[member == line.module, feature].mean() - test.x[member != line.module, feature].mean()
        commoner.append(gap * line.feature_weight > 0)
    return {"atoms that fire": np.mean(fire), "carried": np.mean(carried), "values commoner": np.mean(commoner)}


def accuracy(model: Model, data: Dataset) -> dict[str, float]:
    logit, y = model.risk.logit(data.test.x), data.test.y
    found = {"auprc": average_precision_score(y, logit), "auc": roc_auc_score(y, logit), "kinds": len(model.kinds)}
    return found | (scored_kinds(data, model) if "kind" in data.table.hidden else {})


def measure(name: str, seed: int) -> pd.DataFrame:
    data = prepared(name, seed)
    model = saved_model(name, data, seed)
    recipe = Recipe(seed, ["discovery", "risk"], trainer=QUIET, risk=RiskSettings(network=False))
    control = fit(data, recipe).model
    ours = accuracy(model, data) | leaving(model, data, seed) | true_profiles(model, data)
    ours["without held-out rows"] = sum(not kind.figures.test_rows for kind in model.kinds)
    return pd.DataFrame([ours, accuracy(control, data)]).assign(model=["ours", "control"], table=name)


if __name__ == "__main__":
    for seed in SEEDS:
        for name in sys.argv[1:] or [*WITH_KINDS, "embeddings", "car_claims", "sepsis"]:
            keep("one_network", f"{name}-{seed}", partial(measure, name, seed))
    for name, lines in gather("one_network").groupby("model"):
        show(name, lines.groupby("table").mean(numeric_only=True).dropna(axis=1, how="all"))
