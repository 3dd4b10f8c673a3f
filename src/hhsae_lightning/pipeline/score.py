"""Score rows with a fitted model."""

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.discovery.evidence import confidence, module_column, top_evidence
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.evaluation.drift import Census
from hhsae_lightning.evaluation.unusual import unusual_columns
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.risk.reasons import top_reasons


def unclashed(name: str, taken: pd.Index) -> str:
    """One of our output names, with underscores added if the user has a column called that."""
    return unclashed(f"{name}_", taken) if name in taken else name


def score_cells(model: Model, cells: np.ndarray) -> tuple[pd.DataFrame, Census]:
    """A line per row: its module and evidence, its risk and reasons if there is a risk score, and how unusual it is."""
    fitted, kinds = model.fitted, model.kinds or Kinds()
    x = fitted.preprocessor.expand(cells)
    codes = fitted.encode(x)
    logit = None if model.risk is None else model.risk.logit(x)
    member = kinds.assign(fitted, cells, x, logit)
    columns = {
        "module": module_column(member),
        "module_name": kinds.by_row(member, np.array([*(kind.name for kind in kinds), None], dtype=object)),
        "evidence": top_evidence(fitted.preprocessor, cells, x, member, kinds),
    }
    if model.risk is not None:
        columns |= {"risk": special.expit(logit), "logit": logit}
        columns |= top_reasons(model.risk, fitted.preprocessor, cells, x)
    columns["module_confidence"] = confidence(kinds, fitted.preprocessor, cells, x, member)
    columns |= unusual_columns(model.unusual, fitted.preprocessor, cells, x)
    typed = {name: pd.array(c, dtype="string[pyarrow]") if c.dtype == object else c for name, c in columns.items()}
    return pd.DataFrame(typed), Census.take(fitted, cells, codes.atoms)
