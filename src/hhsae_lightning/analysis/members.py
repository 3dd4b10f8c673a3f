"""List the rows that are in a kind, or are cases."""

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.discovery.evidence import module_column
from hhsae_lightning.discovery.kinds import NONE, Kinds
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.model.tuned import TunedNetwork


def member_lines(part: Part, kinds: Kinds, member: np.ndarray, logit: np.ndarray | None) -> pd.DataFrame:
    """From each row's kind and logit (rows,). The index is the row's place in the source."""
    lines = pd.DataFrame({"id": part.ids, "label": part.y, "module": module_column(member)}, part.places)
    if logit is not None:
        lines["risk"] = special.expit(logit)
    return lines[(member != NONE) | (part.y == 1) | in_cohort(part, kinds.cohort, "discovery.cohort")]


def list_members(fitted: Fitted, kinds: Kinds, risk: TunedNetwork | None, data: Dataset) -> pd.DataFrame:
    """Of all splits, in the order of the source. A row is named by its id, or else by its line in the file."""
    tables = []
    for split, part in data.parts.items():
        for batch in part.batches():
            x = fitted.preprocessor.expand(batch.cells)
            logit = None if risk is None else risk.logit(x)
            lines = member_lines(batch, kinds, kinds.assign(fitted, batch.cells, x, logit), logit)
            tables.append(lines.assign(split=split).reindex(columns=["id", "split", "label", "module", "risk"]))
    members = pd.concat([table for table in tables if len(table)]).sort_index(kind="stable", ignore_index=True)
    return members.rename(columns={"id": "line"}) if data.table.id is None else members
