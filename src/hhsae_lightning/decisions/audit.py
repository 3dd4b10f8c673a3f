"""What a reviewer asks of a score: its errors in each protected group, what stands in for those, and what gaps do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.screening import lone_auc
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.data.table import Table
from hhsae_lightning.evaluation.groups import group_rows, without_small
from hhsae_lightning.evaluation.metrics import share_interval
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.risk.reasons import column_effects
from hhsae_lightning.text.columns import TEXT, VECTORS, WordColumn

EVEN = 0.5  # the threshold of a model that has none, as in `predict`
PROXY_ROWS, FEWEST_IN_GROUP = 5000, 50
PROXY_AUC, MOST_PROXIES = 0.6, 5
RISKIEST, TRIED_COLUMNS = 200, 50
LARGE_DROP = 0.2  # in the logit


def protected_groups(table: Table, pooled: bool = False) -> dict[str, pd.Categorical]:
    """Each row's group, by protected column. With `pooled`, groups that would point at someone are joined."""
    cuts = dict(group_rows(table, name, TableSettings(), "data.protected") for name in table.protected)
    return {name: without_small(cut, table.people) for name, cut in cuts.items()} if pooled else cuts


@np.errstate(invalid="ignore", divide="ignore")
def share_of(name: str, hits: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """With Wilson's interval, for as many rows as the `weights` are worth."""
    share = hits @ weights / weights.sum()
    low, high = share_interval(share, weights.sum() ** 2 / (weights @ weights))
    return {name: share, f"{name}_low": float(low), f"{name}_high": float(high)}


def group_errors(
    cuts: dict[str, pd.Categorical], part: Part, risk: np.ndarray, threshold: float | None, is_labelled: bool
) -> pd.DataFrame:
    """A line for each group of each column. `cuts` gives the group of each of the table's rows, by column."""
    threshold, lines = threshold or EVEN, []
    for column, groups in cuts.items():
        for code, group in enumerate(groups.categories):
            if (own := groups.codes[part.rows] == code).any():
                weights, cases, flagged = part.weights[own], part.y[own] == 1, risk[own] >= threshold
                line = {"column": column, "group": group, "rows": own.sum(), "threshold": threshold}
                line |= share_of("flagged", flagged, weights) | {"mean_risk": np.average(risk[own], weights=weights)}
                if is_labelled:
                    line |= share_of("rate", cases, weights)
                    line |= share_of("false_positive_rate", flagged[~cases], weights[~cases])
                    line |= share_of("false_negative_rate", ~flagged[cases], weights[cases])
                lines.append(line)
    return pd.DataFrame(lines)


def proxies(cuts: dict[str, pd.Categorical], part: Part) -> pd.DataFrame:
    """The features that tell a protected group from the other rows, each by itself, with the AUC at which they do."""
    part = part.sample(PROXY_ROWS, 0)
    frame, columns = part.table.features.iloc[part.rows], part.preprocessor.columns

    def features() -> Iterator[tuple[str, pd.Series]]:
        for place, column in enumerate(columns):
            if isinstance(column, WordColumn):
                yield f"{column.name} has {column.word}", pd.Series(part.cells[:, place])
            elif column.features and frame[column.name].dtype not in (TEXT, VECTORS):
                yield column.name, frame[column.name]

    lines = [
        (column, name, group, lone_auc(values, own.astype(int)))
        for column, groups in cuts.items()
        for code, group in enumerate(groups.categories)
        if FEWEST_IN_GROUP <= (own := groups.codes[part.rows] == code).sum() <= len(part) - FEWEST_IN_GROUP
        for name, values in features()
    ]
    table = pd.DataFrame(lines, columns=["column", "feature", "group", "auc"]).sort_values("auc", ascending=False)
    table = table[table["auc"] >= PROXY_AUC].drop_duplicates(["column", "feature"])
    return table.groupby("column").head(MOST_PROXIES).sort_values("column", kind="stable", ignore_index=True)


def gap_effects(network: TunedNetwork, part: Part, signs: np.ndarray) -> pd.DataFrame:
    """The columns with no constraint that lower the logit of the riskiest rows much, if they are left blank."""
    preprocessor, logit = part.preprocessor, network.logit(part.x)
    top, lines = np.argsort(-logit)[:RISKIEST], []
    recorded = np.zeros(len(preprocessor.usual))  # the commonest level has the cell 0
    recorded[: len(preprocessor.columns)] = [getattr(c, "typical", None) or 0 for c in preprocessor.columns]
    x, (blank, typical) = part.x[top], preprocessor.expand(np.outer([np.nan, 1], recorded))
    weight = np.abs(column_effects(network, preprocessor, np.r_[x, [blank]]))
    for place in np.argsort(-weight[:-1].mean(0) - weight[-1])[:TRIED_COLUMNS]:
        own, column = preprocessor.owners == place, preprocessor.columns[place]
        if own.any() and not signs[own].any() and not isinstance(column, WordColumn):
            blanked, ordinary = (network.logit(np.where(own, row, x)).mean() for row in (blank, typical))
            lines.append((column.name, blanked - logit[top].mean(), blanked - ordinary))
    table = pd.DataFrame(lines, columns=["column", "against_own", "against_typical"])
    return table[table.min(axis=1, numeric_only=True) < -LARGE_DROP].sort_values("against_own", ignore_index=True)
