"""SQL conditions on the user's columns: parse one into a small tree, and evaluate that on cells.

Only the grammar below is accepted, and no database ever sees the text, so a rule can read no file and run nothing.
"""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import sqlglot
from sqlglot import exp

from hhsae_lightning.data.columns import CategoryColumn, Column
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.reading.files import find_column
from hhsae_lightning.reading.settings import ReadSettings

LONGEST = 4000  # characters
GRAMMAR = "A rule compares columns with values, and may use IN, IS NULL, AND, OR and NOT."
COMPARISONS: dict[type, str] = {exp.GT: ">", exp.GTE: ">=", exp.LT: "<", exp.LTE: "<=", exp.EQ: "=", exp.NEQ: "<>"}
MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "=": "=", "<>": "<>"}
COMPARE = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
}
FALSE, UNKNOWN, TRUE = 0.0, 0.5, 1.0  # so that SQL's AND is the minimum, OR the maximum, and NOT one less it


@dataclass(frozen=True)
class Comparison:
    place: int  # of the column
    sign: str  # a key of COMPARE
    cell: float


@dataclass(frozen=True)
class IsNull:
    place: int


@dataclass(frozen=True)
class Logic:
    word: str  # AND, OR or NOT
    parts: tuple["Rule", ...]


Rule = Comparison | IsNull | Logic


def quoted_name(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql("duckdb")


def quoted_level(level: Any) -> str:
    return exp.convert(level).sql("duckdb")


def parse_sql(text: str) -> exp.Expr:
    """One expression, not yet checked against any grammar."""
    if not isinstance(text, str) or not text.strip() or len(text) > LONGEST:
        raise UserError(f'A rule is text of 1 to {LONGEST:,} characters, such as "amount > 300 AND hour < 5".')
    try:
        trees = [tree for tree in sqlglot.parse(text, "duckdb") if tree is not None]
    except (sqlglot.errors.SqlglotError, RecursionError):
        trees = []
    if len(trees) != 1:
        raise UserError(f"The rule {text!r} does not parse as one SQL condition. {GRAMMAR}")
    return trees[0]


def column_place(node: exp.Expr, preprocessor: Preprocessor) -> int:
    if not isinstance(node, exp.Column) or node.table:
        raise UserError(f"{node.sql('duckdb')} stands where a column should. {GRAMMAR}")
    names = [column.name for column in preprocessor.columns]
    place = names.index(find_column(names, node.name, "The rule"))
    if not preprocessor.columns[place].features:
        raise UserError(f"The model does not use the column {names[place]!r}, so a rule cannot.")
    return place


def literal_value(node: exp.Expr) -> Any:
    """A number, text or truth value. A date, time or interval comes as its text."""
    if isinstance(node, exp.Boolean):
        return node.this
    if isinstance(node, exp.Neg) and node.this.is_number:
        return -literal_value(node.this)
    if isinstance(node, exp.Literal):
        return node.name if node.is_string else int(node.name) if node.is_int else float(node.name)
    if isinstance(node, exp.Cast) and node.this.is_string and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
        return node.this.name
    if isinstance(node, exp.Interval) and isinstance(node.this, exp.Literal):
        return f"{node.this.name} {node.text('unit').lower()}".strip()
    raise UserError(f"{node.sql('duckdb')} stands where a value should. Put text in single quotes. {GRAMMAR}")


def literal_cell(node: exp.Expr, column: Column) -> float:
    value = literal_value(node)
    if isinstance(column, CategoryColumn):
        cell = column.read(pd.Series([str(value)], name=column.name), ReadSettings())[0]
        if not cell < len(column.levels):
            raise UserError(f"The model knows no level {value!r} of {column.name!r}. It has {listing(column.levels)}.")
        return float(cell)
    try:
        if column.kind == "number":
            typed = pd.to_numeric(value) * 1
        elif isinstance(value, str):
            typed = {"date": pd.Timestamp, "duration": pd.Timedelta, "time": str}[column.kind](value)
        else:
            raise ValueError
        cell = column.read(pd.Series([typed], name=column.name), ReadSettings())[0]
    except (ValueError, OverflowError):
        cell = np.nan
    if np.isnan(cell):
        raise UserError(f"The column {column.name!r} holds a {column.kind}, and {value!r} is not one.")
    return float(cell)


def compared(left: exp.Expr, sign: str, right: exp.Expr, preprocessor: Preprocessor) -> Comparison:
    if isinstance(right, exp.Column) and not isinstance(left, exp.Column):
        left, sign, right = right, MIRRORED[sign], left
    place = column_place(left, preprocessor)
    column = preprocessor.columns[place]
    if isinstance(column, CategoryColumn) and sign not in ("=", "<>"):
        raise UserError(f"The column {column.name!r} holds levels, which have no order. Use =, <> or IN.")
    return Comparison(place, sign, literal_cell(right, column))


def to_rule(node: exp.Expr, preprocessor: Preprocessor) -> Rule:
    node = node.unnest()
    if isinstance(node, exp.And | exp.Or):
        return Logic(node.key.upper(), tuple(to_rule(part, preprocessor) for part in node.flatten()))
    if isinstance(node, exp.Not):
        return Logic("NOT", (to_rule(node.this, preprocessor),))
    if type(node) in COMPARISONS:
        return compared(node.this, COMPARISONS[type(node)], node.expression, preprocessor)
    if isinstance(node, exp.In) and node.expressions:
        return Logic("OR", tuple(compared(node.this, "=", value, preprocessor) for value in node.expressions))
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        ends = ((">=", node.args["low"]), ("<=", node.args["high"]))
        return Logic("AND", tuple(compared(node.this, sign, end, preprocessor) for sign, end in ends))
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
        gap = IsNull(column_place(node.this, preprocessor))
        return Logic("NOT", (gap,)) if node.args.get("negate") else gap
    raise UserError(f"{node.sql('duckdb')} is not allowed. {GRAMMAR}")


def parse_rule(text: str, preprocessor: Preprocessor) -> Rule:
    tree = parse_sql(text)
    try:
        return to_rule(tree, preprocessor)
    except UserError as error:
        raise UserError(f"In the rule {text!r}: {error}") from None


def canonical_sql(text: str, preprocessor: Preprocessor) -> str:
    """A checked rule with no comment, and with each column and level spelled as the model has it."""
    parse_rule(text, preprocessor)
    tree = parse_sql(text)
    for node in list(tree.find_all(exp.Column)):
        column = preprocessor.columns[column_place(node, preprocessor)]
        node.set("this", exp.to_identifier(column.name, quoted=True))
        if isinstance(column, CategoryColumn) and isinstance(test := node.parent, exp.EQ | exp.NEQ | exp.In):
            for value in [part for part in test.iter_expressions() if part is not node]:
                value.replace(exp.convert(column.levels[int(literal_cell(value, column))]))
    return tree.sql("duckdb", comments=False)


def truth(rule: Rule, cells: np.ndarray) -> np.ndarray:
    """TRUE, FALSE or UNKNOWN for `cells` (rows, n_columns) -> (rows,). As in SQL, comparing a gap is unknown."""
    if isinstance(rule, Logic):
        parts = [truth(part, cells) for part in rule.parts]
        return 1 - parts[0] if rule.word == "NOT" else (np.min if rule.word == "AND" else np.max)(parts, axis=0)
    column = cells[:, rule.place]
    if isinstance(rule, IsNull):
        return np.where(np.isnan(column), TRUE, FALSE)
    return np.where(np.isnan(column), UNKNOWN, COMPARE[rule.sign](column, rule.cell))


def holds(text: str, preprocessor: Preprocessor, cells: np.ndarray) -> np.ndarray:
    """The rows (rows,) that `WHERE text` would keep."""
    return truth(parse_rule(text, preprocessor), cells) == TRUE
