"""A parsed rule as a condition that keeps the same rows in a database as `rules.holds` does here.

It is written from the parsed rule, so none of the rule's own text reaches the database.
"""

import re
from dataclasses import dataclass

import numpy as np
import sqlglot
from sqlglot import exp

from hhsae_lightning.conditions.rules import COMPARISONS
from hhsae_lightning.conditions.tree import COMPARE, FALSE, TRUE, Call, on_cells, places_in
from hhsae_lightning.data.columns import CategoryColumn, Column, NumberColumn
from hhsae_lightning.errors import UserError
from hhsae_lightning.export.spellings import near_far, spellings

NODES = {sign: node for node, sign in COMPARISONS.items()}
OPPOSITE = {">": "<=", ">=": "<", "<": ">=", "<=": ">", "=": "<>", "<>": "="}
LARGEST = "1e308"  # databases sort NaN above it, and to us NaN and the infinities are gaps


def identifier(name: str, dialect: str) -> exp.Identifier:
    if dialect == "spark" and "${" in name:
        raise UserError(f"Spark would take the name {name!r} for a variable. Rename it, or use score_spark.")
    if dialect == "bigquery" and set(name) & set("`\\.\n"):
        raise UserError(f"BigQuery cannot have the name {name!r}, with a backtick, backslash, dot or line break in it.")
    return exp.to_identifier(name, quoted=True)


def text(value: str, dialect: str) -> exp.Expr:
    """Spark fills in ${name} even between quotes, so there the text is cut after the dollar."""
    parts = [
        exp.Literal.string(part) for part in (re.split(r"(?<=\$)(?=\{)", value) if dialect == "spark" else [value])
    ]
    return parts[0] if len(parts) == 1 else exp.Anonymous(this="CONCAT", expressions=parts)


def numeral(digits: str) -> exp.Expr:
    """Just as it is spelled, which `Literal.number` does not keep for a negative one."""
    return exp.Literal(this=digits, is_string=False)


def number(column: NumberColumn, cell: float) -> exp.Expr:
    """With an exponent, a fraction is a 64-bit float to the database, as it is to us, and not a decimal."""
    if column.origin or (cell.is_integer() and abs(cell) < 2**63):
        return numeral(column.literal(cell))
    return numeral(repr(cell) if "e" in repr(cell) else f"{cell!r}e0")


@dataclass(frozen=True)
class Conditions:
    columns: tuple[Column, ...]
    dialect: str

    def where(self, rule: Call, wanted: float = TRUE) -> exp.Expr:
        """True on just the rows where the rule is `wanted`, TRUE or FALSE.

        Each NOT is carried down to the columns, so that a gap can be left out there in whatever form it comes.
        """
        first, *others = places_in(rule)
        column = self.columns[first]
        if isinstance(column, CategoryColumn) and not others:
            return self.of_levels(rule, column, wanted)
        sign = rule.operation
        if sign == "NOT":
            return self.where(rule.arguments[0], TRUE - wanted)
        if sign in ("AND", "BETWEEN", "OR"):
            join = exp.and_ if (sign != "OR") == (wanted == TRUE) else exp.or_
            return join(*(self.where(part, wanted) for part in rule.arguments))
        assert isinstance(column, NumberColumn)
        if sign == "IS NULL":
            return self.of_gaps(column, wanted)
        return self.compared(column, OPPOSITE[sign] if wanted == FALSE else sign, rule.arguments[1])

    def name(self, column: Column) -> exp.Column:
        return exp.Column(this=identifier(column.name, self.dialect))

    def finite(self, column: NumberColumn, sign: str = "<>") -> exp.Expr:
        """Shuts out NaN and the infinities, at the ends that a comparison by `sign` leaves open."""
        name, low, high = self.name(column), numeral(f"-{LARGEST}"), numeral(LARGEST)
        return name.between(low, high) if sign == "<>" else name < high if ">" in sign else name > low

    def of_gaps(self, column: NumberColumn, wanted: float) -> exp.Expr:
        null = self.name(column).is_(exp.null())
        if column.kind != "number":
            return null if wanted == TRUE else null.not_()
        return null.or_(exp.paren(self.finite(column)).not_()) if wanted == TRUE else self.finite(column)

    def compared(self, column: NumberColumn, sign: str, cell: float) -> exp.Expr:
        name: exp.Expr = self.name(column)
        if column.kind == "number":
            if reach := near_far(column).get(cell):
                near = name.between(number(column, cell - reach), number(column, cell + reach))
                name = exp.case().when(near, number(column, cell)).else_(name)
            comparison = NODES[sign](this=name, expression=number(column, cell))
            return comparison if sign == "=" else comparison.and_(self.finite(column, sign))
        if column.kind == "time" and not 0 <= cell < 1:  # such as 24:00, which every time of day is on one side of
            return self.of_gaps(column, FALSE) if COMPARE[sign](0, cell) else exp.false()
        value = sqlglot.parse_one(column.literal(cell), dialect="duckdb")
        if column.kind == "duration" and "." in value.name:  # not every dialect takes a fraction of a second
            value = exp.Interval(this=exp.Literal.string(round(float(value.name) * 1e6)), unit=exp.var("MICROSECONDS"))
        if column.kind == "time" and self.dialect == "spark":  # it has no such type, but 05:30:00 sorts as text
            name, value = exp.cast(name, "text"), value.this
        return NODES[sign](this=name, expression=value)

    def of_levels(self, rule: Call, column: CategoryColumn, wanted: float) -> exp.Expr:
        """One list of words, for a rule on this column alone. As text, the column's type does not matter."""
        words = spellings(column)
        cells = np.array([*words.values(), len(column.levels)])
        *known, unseen = on_cells(rule, np.broadcast_to(cells[:, None], (len(cells), len(self.columns)))) == wanted
        holds = dict(zip(words, known, strict=True))
        listed = [self.lowered(word) for word in words if holds[word] != unseen]
        if not listed:
            return exp.true() if unseen else exp.false()
        value: exp.Expr = exp.Lower(this=exp.Trim(this=exp.cast(self.name(column), "text")))
        if holds[""]:
            value = exp.Coalesce(this=value, expressions=[exp.Literal.string("")])
        among = exp.In(this=value, expressions=listed)
        return exp.paren(among).not_() if unseen else among

    def lowered(self, word: str) -> exp.Expr:
        """The database lowers both sides, since its idea of letter case need not be Python's."""
        value = text(word, self.dialect)
        return value if word == word.lower() else exp.Lower(this=value)
