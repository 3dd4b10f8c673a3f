"""Columns that name something, and measure nothing."""

import re

import numpy as np
import pandas as pd

ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|nbr|key|uid))$|[a-z](Id|ID)$"
    r"|(?i:^(user|customer|client|account|card|terminal|merchant|device|machine|patient|subject)[\W_]?(id|no|number)?$)"
)
MEASURE_NAME = re.compile(
    r"(?i:(^|[\W_])|(?-i:(?=[A-Z])))(?i:(second|minute|hour|day|week|month|year|cycle|cent|mile|point|count)s?|time|age"
    r"|tenure|duration|amount|price|cost|income|salary|balance|total|score|size|length|distance|weight)(?![a-z])"
)


def looks_like_id(column: pd.Series) -> bool:
    """Whether nearly every row has a level or a whole number of its own."""
    values = column.dropna()
    if (
        len(values) < 30
        or values.nunique() < 0.98 * len(values)
        or not (values.dtype == "category" or values.dtype.kind in "iuf")
    ):
        return False
    return values.dtype == "category" or bool((values % 1 == 0).all())


def is_named_as_id(name: str) -> bool:
    return bool(ID_NAME.search(name))


def looks_like_repeating_id(column: pd.Series) -> bool:
    """Whether whole numbers that repeat are named as an id, or are no measure by name, and spread like serials."""
    values = column.dropna()
    if values.dtype.kind not in "iuf" or looks_like_id(values) or not (values % 1 == 0).all():
        return False
    if is_named_as_id(str(column.name)):
        return values.nunique() > 40
    if MEASURE_NAME.search(str(column.name)) or not 1000 <= values.nunique() <= len(values) / 2:
        return False
    deciles = np.quantile(values.to_numpy(float), np.linspace(0, 1, 11))
    return bool(np.ptp(np.diff(deciles)) < 0.03 * np.ptp(deciles))
