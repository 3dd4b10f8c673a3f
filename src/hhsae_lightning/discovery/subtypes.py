"""Figure 2: do a cohort's motifs split it along a column that the model never saw?"""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from hhsae_lightning.data.cells import fold
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.words import describe
from hhsae_lightning.discovery.cohorts import in_cohort
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.discovery.maps import FEWEST_POINTS, embed
from hhsae_lightning.discovery.settings import SubtypeSettings
from hhsae_lightning.discovery.stage import try_kinds
from hhsae_lightning.discovery.truth import score_kinds
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.fitted import Fitted


@dataclass(frozen=True)
class Subtypes:
    statement: str
    clusters: pd.DataFrame | None = None
    table: pd.DataFrame | None = None  # with a truth to score against
    map: pd.DataFrame | None = None


def choose_cohorts(data: Dataset, settings: SubtypeSettings, seed: int) -> list[Part]:
    """The cohort's training rows, and its held-out rows. Also checks the settings against the table."""
    if settings.truth is not None and fold(settings.truth) not in map(fold, data.table.hidden):
        raise UserError(
            f"subtypes.truth={settings.truth} must be a column that the model does not see. List it in "
            f"data.drop, or choose from {listing(data.table.hidden) or 'those, once there are some'}."
        )
    parts = (data.train, data.test if len(data.test) else data.val)
    return [p.select(in_cohort(p, settings.cohort, "subtypes.cohort")).sample(settings.max_rows, seed) for p in parts]


def hidden_truth(part: Part, column: str) -> pd.Series:
    return part.table.hidden_column(column, "subtypes.truth").iloc[part.rows].astype("string").fillna("missing")


def kinds_against_truth(fitted: Fitted, kinds: Kinds, data: Dataset, settings: SubtypeSettings) -> pd.DataFrame:
    """One line, for the kinds themselves, over all held-out rows: a kind that takes in other rows loses by it."""
    held = data.test or data.val
    trial, cases = try_kinds(fitted, kinds, held), in_cohort(held, settings.cohort, "subtypes.cohort")
    truth = hidden_truth(held, str(settings.truth))
    nmi = normalized_mutual_info_score(truth[cases], trial.member[cases])
    scores = score_kinds(truth, cases, trial.member, trial.by_rule)
    return pd.DataFrame([{"features": "modules", "ari": scores["ari"], "nmi": nmi} | scores])


def find_subtypes(
    fitted: Fitted, kinds: Kinds, data: Dataset, settings: SubtypeSettings, seed: int, draw: bool
) -> Subtypes:
    """k-means is fitted on the training rows of the cohort, and judged on the held-out ones."""
    train, held = parts = choose_cohorts(data, settings, seed)
    name = f"The cohort ({settings.cohort or 'the positives'})"
    ours_scored = kinds_against_truth(fitted, kinds, data, settings) if settings.truth and len(held) else None
    if min(len(train), len(held)) < max(FEWEST_POINTS, settings.clusters):
        return Subtypes(
            f"{name} has {len(train)} training and {len(held)} held-out rows: too few to cluster.", table=ours_scored
        )
    shape = fitted.network.shape
    principal = PCA(min(max(shape.context_rank, settings.clusters), *train.x.shape), random_state=seed).fit(train.x)
    # Motifs are compared by what they decode to, so that two with one meaning count as near.
    meanings = fitted.motif_atoms @ fitted.atom_directions
    views = {
        "motifs": [fitted.encode(part.x).motifs @ meanings for part in parts],
        "raw": [part.x for part in parts],
        "pca": [principal.transform(part.x) for part in parts],
    }
    with warnings.catch_warnings(action="ignore"):  # fewer distinct codes than clusters is a finding, not a fault
        model = KMeans(settings.clusters, n_init=5, random_state=seed)
        clusters = {view: model.fit(seen).predict(unseen) for view, (seen, unseen) in views.items()}

    ours, lines = clusters["motifs"], []
    for cluster in np.unique(ours):
        difference = held.x[ours == cluster].mean(0) - held.x.mean(0)
        lines.append((cluster, (ours == cluster).sum(), describe(fitted.preprocessor, difference)))
    named, table = pd.DataFrame(lines, columns=["cluster", "rows", "name"]), None
    points = pd.DataFrame({"cluster": ours})
    if settings.truth is not None:
        truth = points["truth"] = hidden_truth(held, settings.truth).array
        scores = [
            (v, adjusted_rand_score(truth, c), normalized_mutual_info_score(truth, c)) for v, c in clusters.items()
        ]
        table = pd.DataFrame(scores, columns=["features", "ari", "nmi"])
        table = pd.concat([table, ours_scored], ignore_index=True)
    if draw and shape.n_motifs:
        points[["x", "y"]] = embed(views["motifs"][1], seed)
    return Subtypes(
        f"{name} is split in {len(lines)} by its motifs, shown on {len(held):,} held-out rows.",
        named,
        table,
        points if "x" in points else None,
    )
