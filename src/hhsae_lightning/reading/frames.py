"""Any library's data frame -> pandas, with its column names and exact values."""

from collections.abc import Iterable
from typing import Any

import narwhals as nw
import pandas as pd
import pyarrow as pa

from hhsae_lightning.errors import UserError

MAX_COLUMNS = 2000
BATCH_CELLS = 3_000_000
EXACT = 2**53  # floats hold every whole number below this


def unique_names(cells: Iterable[object]) -> list[str]:
    """Blank names become `column3`, and repeats `name_2`."""
    given = ["" if pd.isna(cell) is True else str(cell).strip() for cell in cells]
    names: dict[str, None] = {}
    for place, name in enumerate(given):
        base = candidate = name or f"column{place}"
        repeat = 1
        while candidate in names or (candidate != name and candidate in given):
            repeat += 1
            candidate = f"{base}_{repeat}"
        names[candidate] = None
    return list(names)


def batch_rows(width: int) -> int:
    if width > MAX_COLUMNS:
        raise UserError(f"The table has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Select fewer first.")
    return BATCH_CELLS // max(width, 30)


def pandas_type(kind: pa.DataType) -> Any:
    """Long whole numbers stay exact beside a gap, and no cell becomes a Python object. None is Arrow's own choice."""
    if pa.types.is_decimal(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return pd.ArrowDtype(kind)
    return {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}.get(kind)


def from_arrow(rows: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    plain = rows.rename_columns(unique_names(rows.schema.names)).replace_schema_metadata()
    return plain.to_pandas(types_mapper=pandas_type, split_blocks=True)


def as_pandas(frame: Any) -> pd.DataFrame | None:
    """A pandas, Arrow or Polars frame, or any other that narwhals knows. None for what is no frame."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return from_arrow(frame)
    wrapped = nw.from_native(frame, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    return from_arrow(wrapped.to_arrow()) if isinstance(wrapped, nw.DataFrame) else None


def named_frame(frame: Any) -> pd.DataFrame:
    """The frame in pandas, with names that are text and unique, and rows numbered from 0."""
    rows = as_pandas(frame)
    if rows is None:
        raise UserError(f"Expected a pandas, Polars or Arrow table, but got a {type(frame).__name__}.")
    return rows.set_axis(unique_names(rows.columns), axis=1).reset_index(drop=True)
