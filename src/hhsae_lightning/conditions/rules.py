"""Parse a SQL condition on the user's columns, a rule or a sampling condition, into a tree.

Only the grammar below is accepted, and no database ever sees the text, so a condition can read no file and run nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import sqlglot
from sqlglot import exp

from hhsae_lightning.conditions.tree import COMPARE, TRUE, Call, Variable, call, on_cells, places_in, walk
from hhsae_lightning.data.columns import CategoryColumn, Column
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.reading.files import find_column
from hhsae_lightning.reading.settings import ReadSettings

LONGEST = 4000  # characters
GRAMMAR = "A rule compares columns with values, and may use IN, IS NULL, AND, OR and NOT."
COMPARISONS: dict[type, str] = {exp.GT: ">", exp.GTE: ">=", exp.LT: "<", exp.LTE: "<=", exp.EQ: "=", exp.NEQ: "<>"}
OPERATORS: dict[Any, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Pow: "^"}
MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "=": "=", "<>": "<>"}
IN_RULES = {*COMPARE, "IS NULL", "AND", "BETWEEN", "OR", "NOT"}  # what every export can hold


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
        raise UserError("It does not parse as one SQL condition.")
    return trees[0]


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
    raise UserError(f"{node.sql('duckdb')} stands where a value should. Put text in single quotes.")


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


def constant(node: exp.Expr) -> float:
    """A number in a formula. Dates and durations count in days."""
    if isinstance(node, exp.Func) and not isinstance(node, exp.Cast):
        raise UserError(f"{node.sql('duckdb')} stands where a column should.")
    value = literal_value(node)
    try:
        if isinstance(node, exp.Interval):
            return pd.Timedelta(value) / pd.Timedelta(days=1)
        return pd.Timestamp(value).timestamp() / 86_400 if isinstance(value, str) else float(value)
    except (ValueError, OverflowError):
        raise UserError(f"{node.sql('duckdb')} is no number, date, or interval of days or less.") from None


@dataclass(frozen=True)
class Parser:
    """From sqlglot's nodes to ours. On its way it spells the columns and levels in those as the model has them."""

    columns: tuple[Column, ...]

    def column(self, node: exp.Expr) -> tuple[Variable, Column]:
        if not isinstance(node, exp.Column) or node.table:
            raise UserError(f"{node.sql('duckdb')} stands where a column should.")
        names = [column.name for column in self.columns]
        place = names.index(find_column(names, node.name, "The rule"))
        if not self.columns[place].features:
            raise UserError(f"The model does not use the column {names[place]!r}, so a rule cannot.")
        node.set("this", exp.to_identifier(names[place], quoted=True))
        return Variable(place), self.columns[place]

    def number(self, node: exp.Expr) -> Any:
        node = node.unnest()
        if isinstance(node, exp.Column):
            variable, column = self.column(node)
            if isinstance(column, CategoryColumn):
                raise UserError(f"The column {column.name!r} holds levels, with which nothing can be computed.")
            return call("+", variable, float(column.origin)) if column.origin else variable
        if type(node) in OPERATORS:
            return call(OPERATORS[type(node)], self.number(node.this), self.number(node.expression))
        if isinstance(node, exp.Neg):
            return call("-", 0.0, self.number(node.this))
        if isinstance(node, exp.Abs):
            return call("ABS", self.number(node.this))
        if isinstance(node, exp.Round):
            return call("ROUND", self.number(node.this), self.number(node.args.get("decimals") or exp.convert(0)))
        return constant(node)

    def level(self, node: exp.Expr, column: CategoryColumn) -> Any:
        """A value, or another column of levels, as cells of `column`."""
        if not isinstance(node, exp.Column):
            cell = literal_cell(node, column)
            node.replace(exp.convert(column.levels[int(cell)]))
            return cell
        try:
            variable, other = self.column(node)
        except UserError as error:
            raise UserError(f"{error} Put text in single quotes.") from None
        if not isinstance(other, CategoryColumn):
            raise UserError(f"{column.name!r} holds levels and {other.name!r} does not, so they cannot be compared.")
        return call("RECODE", variable, (*(column.place_of(str(level)) for level in other.levels), len(column.levels)))

    def comparison(self, left: exp.Expr, sign: str, right: exp.Expr) -> Call:
        """A lone column goes on the left, and the other side is then in its cells."""
        left, right = left.unnest(), right.unnest()
        if isinstance(right, exp.Column) and not isinstance(left, exp.Column):
            left, sign, right = right, MIRRORED[sign], left
        if not isinstance(left, exp.Column):
            return call(sign, self.number(left), self.number(right))
        variable, column = self.column(left)
        if isinstance(column, CategoryColumn):
            if sign not in ("=", "<>"):
                raise UserError(f"The column {column.name!r} holds levels, which have no order. Use =, <> or IN.")
            return call(sign, variable, self.level(right, column))
        if not right.find(exp.Column, *OPERATORS):
            return call(sign, variable, literal_cell(right, column))
        formula = self.number(right)
        return call(sign, variable, call("-", formula, float(column.origin)) if column.origin else formula)

    def condition(self, node: exp.Expr) -> Call:
        node = node.unnest()
        if isinstance(node, exp.And | exp.Or):
            return call(node.key.upper(), *map(self.condition, node.flatten()))
        if isinstance(node, exp.Not):
            return call("NOT", self.condition(node.this))
        if isinstance(node, exp.EQ | exp.NEQ) and isinstance(
            node.this.unnest(), exp.Predicate | exp.Not | exp.Connector
        ):
            agree = call("AGREE", self.condition(node.this), self.condition(node.expression))
            return agree if isinstance(node, exp.EQ) else call("NOT", agree)
        if type(node) in COMPARISONS:
            return self.comparison(node.this, COMPARISONS[type(node)], node.expression)
        if isinstance(node, exp.In) and node.expressions:
            return call("OR", *(self.comparison(node.this, "=", value) for value in list(node.expressions)))
        if isinstance(node, exp.Between) and not node.args.get("symmetric"):
            low, high = node.args["low"], node.args["high"]
            return call("BETWEEN", self.comparison(node.this, ">=", low), self.comparison(node.this, "<=", high))
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            gap = call("IS NULL", self.column(node.this)[0])
            return call("NOT", gap) if node.args.get("negate") else gap
        raise UserError(f"{node.sql('duckdb')} is not allowed.")

    def parse(self, text: str) -> tuple[Call, str]:
        """The tree, and the text in the model's spelling, with no comment."""
        sql = parse_sql(text)
        try:
            tree = self.condition(sql)
            if not places_in(tree):
                raise UserError("It names no column.")
            return tree, sql.sql("duckdb", comments=False)
        except RecursionError:
            raise UserError("It is too deep.") from None


def parse_rule(text: str, preprocessor: Preprocessor) -> tuple[Call, str]:
    """As `Parser.parse`, for what every export can hold."""
    try:
        tree, spelled = Parser(preprocessor.columns).parse(text)
        for node in walk(tree):
            is_call = isinstance(node, Call)
            if is_call and (
                node.operation not in IN_RULES or isinstance(node.arguments[1:] and node.arguments[1], Variable)
            ):
                raise UserError("Computing with columns is not allowed.")
    except UserError as error:
        raise UserError(f"In the rule {str(text)[:200]!r}: {error} {GRAMMAR}") from None
    return tree, spelled


def canonical_sql(text: str, preprocessor: Preprocessor) -> str:
    """A checked rule with no comment, and with each column and level spelled as the model has it."""
    return parse_rule(text, preprocessor)[1]


def holds(text: str, preprocessor: Preprocessor, cells: np.ndarray) -> np.ndarray:
    """The rows (rows,) that `WHERE text` would keep."""
    return on_cells(parse_rule(text, preprocessor)[0], cells) == TRUE
