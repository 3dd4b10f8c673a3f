"""Users' own relations: SQL conditions, which may compare columns and compute with them.

The rules' parser reads them, and they are evaluated here on cells. No database sees them.
As with a SQL CHECK, a row breaks one only if it is false; a gap makes it unknown.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sqlglot import exp

from hhsae_lightning.conditions import rules
from hhsae_lightning.conditions.rules import COMPARE, COMPARISONS, FALSE, MIRRORED, TRUE, UNKNOWN
from hhsae_lightning.data.columns import CategoryColumn, Column, NumberColumn
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.errors import UserError
from hhsae_lightning.synthesis.marginals import Marginal
from hhsae_lightning.synthesis.relations.base import Relation

ARITHMETIC: dict[Any, np.ufunc] = {
    exp.Add: np.add,
    exp.Sub: np.subtract,
    exp.Mul: np.multiply,
    exp.Div: np.divide,
    exp.Pow: np.power,
}
GRAMMAR = "A condition may use comparisons, + - * / ^, ABS, ROUND, BETWEEN, IN, IS NULL, AND, OR and NOT."
ERROR = 1e-13  # relative, of arithmetic


@dataclass(frozen=True)
class Compared:
    left: exp.Expr
    sign: str
    right: exp.Expr


def comparisons(node: exp.Expr) -> list[Compared]:
    """Those that `node` stands for, if it is a comparison or a BETWEEN. A lone column goes on the left."""
    sides = [(COMPARISONS[type(node)], node.expression)] if type(node) in COMPARISONS else []
    if isinstance(node, exp.Between) and not node.args.get("symmetric"):
        sides = [(">=", node.args["low"]), ("<=", node.args["high"])]
    found = []
    for sign, right in sides:
        left, right = node.this.unnest(), right.unnest()
        swap = isinstance(right, exp.Column) and not isinstance(left, exp.Column)
        found.append(Compared(right, MIRRORED[sign], left) if swap else Compared(left, sign, right))
    return found


@dataclass(frozen=True)
class Evaluator:
    """Of conditions on `own` (rows, columns), the cells of the preprocessor's columns."""

    preprocessor: Preprocessor
    own: np.ndarray

    def column(self, node: exp.Expr) -> tuple[int, Any]:
        place = rules.column_place(node, self.preprocessor)
        return place, self.preprocessor.columns[place]

    def number(self, node: exp.Expr) -> np.ndarray:
        """(rows,). Dates and durations count in days."""
        node = node.unnest()
        if isinstance(node, exp.Column):
            place, column = self.column(node)
            if isinstance(column, CategoryColumn):
                raise UserError(f"The column {column.name!r} holds levels, with which nothing can be computed.")
            return self.own[:, place] + column.origin
        if type(node) in ARITHMETIC:
            with np.errstate(all="ignore"):
                value = ARITHMETIC[type(node)](self.number(node.this), self.number(node.expression))
            return np.where(np.isfinite(value), value, np.nan)
        if isinstance(node, exp.Neg | exp.Abs):
            return (np.negative if isinstance(node, exp.Neg) else np.abs)(self.number(node.this))
        if isinstance(node, exp.Round):
            unit = 10 ** self.number(node.args.get("decimals") or exp.Literal.number(0)).clip(-15, 15)
            return np.round(self.number(node.this) * unit) / unit
        return np.full(len(self.own), constant(node))

    def sides(self, compared: Compared) -> tuple[np.ndarray, np.ndarray, float]:
        """Both sides (rows,), and how far apart they may be and still be equal."""
        left, right = compared.left, compared.right
        if not isinstance(left, exp.Column):
            return self.number(left), self.number(right), 0.0
        place, column = self.column(left)
        if isinstance(column, CategoryColumn):
            if compared.sign not in ("=", "<>"):
                raise UserError(f"The column {column.name!r} holds levels, which have no order. Use =, <> or IN.")
            return self.own[:, place], self.levels(right, column), 0.0
        if not right.find(exp.Column, *ARITHMETIC):
            return self.own[:, place], np.full(len(self.own), rules.literal_cell(right, column)), 0.0
        # A column equals a formula if it is that formula, rounded to the column's own precision.
        return self.own[:, place], self.number(right) - column.origin, column.step / 2 * (compared.sign in ("=", "<>"))

    def levels(self, node: exp.Expr, column: CategoryColumn) -> np.ndarray:
        """A value or another category, as cells of `column` (rows,)."""
        if not isinstance(node, exp.Column):
            return np.full(len(self.own), rules.literal_cell(node, column))
        place, other = self.column(node)
        if not isinstance(other, CategoryColumn):
            raise UserError(f"{column.name!r} holds levels and {other.name!r} does not, so they cannot be compared.")
        table = np.array([*(column.place_of(str(level)) for level in other.levels), len(column.levels), np.nan])
        return table[np.nan_to_num(self.own[:, place], nan=-1).astype(int)]

    def compare(self, compared: Compared) -> np.ndarray:
        left, right, slack = self.sides(compared)
        right = np.where(np.abs(left - right) <= slack + ERROR * (np.abs(left) + np.abs(right)), left, right)
        return np.where(np.isnan(left + right), UNKNOWN, COMPARE[compared.sign](left, right))

    def truth(self, node: exp.Expr) -> np.ndarray:
        """TRUE, FALSE or UNKNOWN (rows,)."""
        node = node.unnest()
        if isinstance(node, exp.And | exp.Or):
            return (np.min if isinstance(node, exp.And) else np.max)(list(map(self.truth, node.flatten())), axis=0)
        if isinstance(node, exp.Not):
            return TRUE - self.truth(node.this)
        if isinstance(node, exp.EQ | exp.NEQ) and isinstance(
            node.this.unnest(), exp.Predicate | exp.Not | exp.Connector
        ):
            first, second = self.truth(node.this), self.truth(node.expression)
            unknown = (first == UNKNOWN) | (second == UNKNOWN)
            return np.where(unknown, UNKNOWN, (first == second) == isinstance(node, exp.EQ))
        if parts := comparisons(node):
            return np.min(list(map(self.compare, parts)), axis=0)
        if isinstance(node, exp.In | exp.Is):
            return rules.truth(rules.to_rule(node, self.preprocessor), self.own)
        raise UserError(f"{node.sql('duckdb')} is not allowed. {GRAMMAR}")

    def satisfy(self, node: exp.Expr, rows: np.ndarray, random: np.random.Generator) -> None:
        """Make `node` true in `rows` (rows,), as far as setting a lone column does that."""
        node = node.unnest()
        rows = rows & (self.truth(node) == FALSE)
        if isinstance(node, exp.And | exp.Or):
            parts = list(node.flatten())
            chosen = random.integers(len(parts), size=len(rows))
            for index, part in enumerate(parts):
                self.satisfy(part, rows if isinstance(node, exp.And) else rows & (chosen == index), random)
        elif isinstance(node, exp.In):
            self.satisfy(exp.or_(*(node.this.eq(value) for value in node.expressions)), rows, random)
        for compared in comparisons(node):
            if isinstance(compared.left, exp.Column) and compared.sign != "<>":
                (place, column), wrong = self.column(compared.left), rows & (self.compare(compared) == FALSE)
                self.own[wrong, place] = beyond(column, compared.sign, self.sides(compared)[1][wrong], random)


def constant(node: exp.Expr) -> float:
    if node.is_number:
        return float(node.name)
    try:
        if isinstance(node, exp.Interval):
            return pd.Timedelta(rules.literal_value(node)) / pd.Timedelta(days=1)
        if isinstance(node, exp.Cast) or node.is_string:
            return pd.Timestamp(rules.literal_value(node)).timestamp() / 86_400
    except ValueError:
        pass
    raise UserError(f"{node.sql('duckdb')} is no number, date, or interval of days or less. {GRAMMAR}")


def beyond(column: Column, sign: str, bounds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Cells that equal `bounds` (rows,), or that are drawn from the column's distribution on one side of them."""
    if not isinstance(column, NumberColumn) or (marginal := Marginal.of_quantiles(column)) is None:
        return bounds
    if sign == "=":
        return column.legal(bounds)
    share, end = special.ndtr(marginal.scores(bounds, random)), float(sign[0] == ">")
    return marginal.at_scores(column, special.ndtri(share + random.random(len(bounds)) * (end - share)))


tree = lru_cache(256)(rules.parse_sql)


@dataclass(frozen=True)
class Condition(Relation):
    text: str

    @classmethod
    def parse(cls, text: str, preprocessor: Preprocessor) -> "Condition":
        try:
            Evaluator(preprocessor, preprocessor.usual[None]).truth(tree(text))
            places = [rules.column_place(node, preprocessor) for node in tree(text).find_all(exp.Column, bfs=False)]
            if not places:
                raise UserError("It names no column.")
        except (UserError, RecursionError) as error:
            reason = str(error).replace(rules.GRAMMAR, GRAMMAR) if isinstance(error, UserError) else "It is too deep."
            raise UserError(f"synthesis.conditions has {text[:200]!r}. {reason}") from None
        return cls("condition", list(dict.fromkeys(places)), text)

    def broken(self, own: np.ndarray, columns: Sequence[Any]) -> np.ndarray:
        return Evaluator(Preprocessor(tuple(columns)), own).truth(tree(self.text)) == FALSE

    def mend(
        self, own: np.ndarray, columns: Sequence[Any], spare: np.ndarray, back: np.ndarray, random: np.random.Generator
    ) -> None:
        rows = np.flatnonzero(back)
        places = random.integers(own.shape[1], size=len(rows))
        own[rows, places] = spare[rows, places]
        Evaluator(Preprocessor(tuple(columns)), own).satisfy(tree(self.text), np.ones(len(own), bool), random)

    def describe(self, columns: Sequence[Any]) -> str:
        return self.text
