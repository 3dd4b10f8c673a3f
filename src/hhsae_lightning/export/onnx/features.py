"""`Preprocessor.read` and `expand`, for all columns at once, since a row's time goes by the number of operators."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from onnx import TensorProto

from hhsae_lightning.data.columns import FLAG, REACH, CategoryColumn, Column, NumberColumn
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.export.onnx.graph import Graph, Value
from hhsae_lightning.export.spellings import near_far, spellings

UNITS = {
    "number": "a number",
    "date": "days since 1970-01-01 (in UTC, if it has a time zone)",
    "time": "days since midnight",
    "duration": "days",
}
OTHER_CASES = (str.lower, str.upper, str.title)
GAP = np.inf  # stands for NaN where cells are tested for equality; no cell is infinite


@dataclass(frozen=True)
class Cells:
    """The cells of the columns that the model uses."""

    value: Value  # (rows, len(places))
    places: list[int]  # of those columns, among all

    def take(self, places: list[int]) -> Value:
        return self.value.take([self.places.index(place) for place in places])


def level_cells(graph: Graph, column: CategoryColumn) -> Value:
    """-> (rows,)"""
    words = spellings(column)
    words = {case(word): cell for word, cell in words.items() for case in OTHER_CASES} | words
    if np.isnan(words.get("nan", 0)):
        words["NaN"] = np.nan
    given = graph.input(column.name, TensorProto.STRING, 'a level, or "" for a gap')
    table: dict[str, Any] = {"keys_strings": list(words), "values_floats": [float(cell) for cell in words.values()]}
    return given.op("LabelEncoder", domain="ai.onnx.ml", default_float=float(len(column.levels)), **table).cast()


def read(graph: Graph, preprocessor: Preprocessor) -> Cells:
    used = {place: column for place, column in enumerate(preprocessor.columns) if column.features}
    lines = [
        level_cells(graph, column)
        if isinstance(column, CategoryColumn)
        else graph.input(column.name, TensorProto.DOUBLE, f"{UNITS[column.kind]}, or NaN for a gap")
        for column in used.values()
    ]
    given = graph.op("Concat", *(line.op("Unsqueeze", [1]) for line in lines), axis=1)
    origins = [float(column.origin) if isinstance(column, NumberColumn) else 0.0 for column in used.values()]
    cells = given.op("Abs").op("Less", np.inf).pick(given - origins, np.nan)
    for masses in zip_longest(*(near_far(column).items() for column in used.values()), fillvalue=(np.nan, 0.0)):
        value, reach = np.array(masses).T
        cells = (cells - value).op("Abs").op("LessOrEqual", reach).pick(value, cells)
    return Cells(cells, list(used))


def number_values(cells: Value, columns: list[NumberColumn], curve: str) -> Value:
    """The value feature of `columns`, which share a curve."""
    typical = [float(column.typical or 0) for column in columns]
    absent = cells.op("IsNaN")
    for rank in range(max(len(column.far) for column in columns)):
        far = [float(column.far[rank]) if rank < len(column.far) else GAP for column in columns]
        absent = absent.op("Or", cells.op("Equal", far))
    values = absent.pick(typical, cells)
    if any(column.clipped for column in columns):
        low, high = np.array([(c.low, c.high) if c.clipped else (-np.inf, np.inf) for c in columns], float).T
        values = values.op("Max", low).op("Min", high)
    if curve == "asinh":
        values = ((values - typical) / [float(column.spread) for column in columns]).arcsinh()
    elif curve == "log1p":
        values = (values.op("Relu") + 1.0).op("Log")
    mean, scale = np.array([(column.mean, column.scale) for column in columns], float).T
    return ((values - mean) / scale).clip(-REACH - 2, REACH + 2)


def indicators(column: Column) -> list[tuple[float, float]]:
    """The code that turns each of the column's indicators on, and its share. They are its last features."""
    if isinstance(column, NumberColumn):
        return [*zip(column.far, column.far_shares, strict=True), *[(GAP, column.gaps)] * column.flagged]
    return [(slot, column.shares[slot]) for slot in column.used] if column.one_hot else []


def codes_of(cells: Cells, columns: tuple[Column, ...]) -> Cells:
    """A level's slot, or a number's cell with GAP for NaN."""
    used = [columns[place] for place in cells.places]
    most, gap = np.array([(c.own, c.own + 1) if isinstance(c, CategoryColumn) else (GAP, GAP) for c in used], float).T
    return Cells(cells.value.op("IsNaN").pick(gap, cells.value.op("Min", most)), cells.places)


def expand(cells: Cells, preprocessor: Preprocessor) -> Value:
    """-> (rows, n_features), rounded to float32 as ours are."""
    columns, spans = preprocessor.columns, preprocessor.spans
    codes, blocks, order = codes_of(cells, columns), [], []
    numbers = {place: c for place, c in enumerate(columns) if isinstance(c, NumberColumn) and c.varies}
    for curve in sorted({column.curve for column in numbers.values()}):
        alike = {place: column for place, column in numbers.items() if column.curve == curve}
        blocks.append(number_values(cells.take(list(alike)), list(alike.values()), curve))
        order += [spans[place].start for place in alike]
    ranked = {p: c for p, c in enumerate(columns) if isinstance(c, CategoryColumn) and c.features and not c.one_hot}
    if ranked:
        mean, scale = np.array([column.code_scale() for column in ranked.values()]).T
        blocks.append((codes.take(list(ranked)) - mean) / scale)
        order += [spans[place].start for place in ranked]
    flags = {place: indicators(column) for place, column in enumerate(columns)}
    if owners := [place for place in flags for _ in flags[place]]:
        code, share = np.array([flag for place in flags for flag in flags[place]], float).T
        blocks.append((codes.take(owners).op("Equal", code).cast() - share) * FLAG)
        order += [f for place in flags for f in range(spans[place].stop - len(flags[place]), spans[place].stop)]
    return Value.beside(*blocks).take(np.argsort(order)).cast(TensorProto.FLOAT).cast()
