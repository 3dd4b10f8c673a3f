"""A column that says how many rows each one stands for."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from hhsae_lightning.data.inference import infer
from hhsae_lightning.data.notices import quote
from hhsae_lightning.data.settings import ReadSettings
from hhsae_lightning.errors import UserError


def read_weights(column: pd.Series, settings: ReadSettings) -> np.ndarray:
    typed = infer(column, replace(settings, categorical=[], numeric=[column.name])).values
    weights = typed.to_numpy(float, na_value=np.nan) if is_numeric_dtype(typed) else np.full(len(typed), np.nan)
    if (bad := ~(weights >= 0)).any() or not weights.any():
        found = f"{bad.sum():,} rows have {quote(column[bad].unique())}" if bad.any() else "all are 0"
        raise UserError(f"data.weight={column.name} needs a number of 0 or more in every row, but {found}.")
    return weights
