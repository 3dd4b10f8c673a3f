"""Pick rows by a condition on the table's columns."""

import numpy as np
import pandas as pd

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.errors import UserError, listing


def in_cohort(part: Part, condition: str | None, setting: str) -> np.ndarray:
    """(rows,) bool. `condition` is a pandas expression; None means the positives."""
    if condition is None:
        return part.y == 1
    table = part.table
    columns = {name: frame[name].iloc[part.rows] for frame in (table.features, table.hidden) for name in frame}
    named = {name: comparable(column) for name, column in columns.items() if name in condition}
    frame = pd.DataFrame(named, index=part.rows).assign(**{table.label.name: part.y})
    try:
        chosen = frame.eval(condition, engine="python", local_dict={}, global_dict={})
        if not pd.api.types.is_bool_dtype(chosen):
            raise ValueError("it is not true or false for each row")
        return chosen.fillna(False).to_numpy(bool)
    except Exception as error:  # pandas raises a dozen kinds for a bad expression
        raise UserError(
            f"{setting}={condition!r} cannot be evaluated: {error}. Write a condition such as "
            f"\"Age > 65 and Sex == 'Male'\", with `backticks` around odd names. Columns: {listing(columns)}."
        ) from error


def comparable(column: pd.Series) -> pd.Series:
    """Columns set aside are kept as text, but numbers among them should compare as numbers."""
    if column.dtype == "category" or column.dtype.kind in "fiM":
        return column
    plain = column.astype(object).where(column.notna(), None)
    numbers = pd.to_numeric(plain, errors="coerce")
    return numbers if numbers.count() == column.count() else plain
