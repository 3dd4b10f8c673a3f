"""List the rows that are in a kind, or are cases."""

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.discovery.cohorts import in_cohort
from hhsae_lightning.discovery.evidence import module_column
from hhsae_lightning.discovery.kinds import NONE, Kinds, batches
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.risk.score import RiskScore


def list_members(fitted: Fitted, kinds: Kinds, risk: RiskScore | None, data: Dataset) -> pd.DataFrame:
    """In the order of the source. A row is named by its id, or else by its line in the file."""
    name, tables = "line" if data.table.id is None else "id", []
    for split, part in data.parts.items():
        for batch in batches(part):
            x = fitted.preprocessor.expand(batch.cells)
            logit = None if risk is None else risk.logit(x)
            member = kinds.assign(fitted, batch.cells, x, logit)
            lines = {name: batch.ids, "split": split, "label": batch.y, "module": module_column(member)}
            table = pd.DataFrame(lines | {"risk": np.nan if logit is None else special.expit(logit)}, batch.places)
            tables.append(table[(member != NONE) | (batch.y == 1) | in_cohort(batch, kinds.cohort, "discovery.cohort")])
    return pd.concat([table for table in tables if len(table)]).sort_index(kind="stable", ignore_index=True)
