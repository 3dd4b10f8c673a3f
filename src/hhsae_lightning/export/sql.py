"""The kinds' rules as one query."""

import csv

from sqlglot import exp

from hhsae_lightning.conditions.rules import parse_rule
from hhsae_lightning.conditions.tree import places_in
from hhsae_lightning.data.columns import Column, NumberColumn
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.export.conditions import Conditions, identifier, text
from hhsae_lightning.export.names import beside, renamed
from hhsae_lightning.pipeline.model import Model

DIALECTS = ("duckdb", "postgres", "spark", "bigquery", "snowflake")
UNTESTED = ("bigquery", "snowflake")
TYPES = {"number": "a number", "date": "a DATE or TIMESTAMP", "time": "a TIME", "duration": "an INTERVAL"}


def table_sql(table: str, dialect: str) -> str:
    """Dots divide the parts of the name, except between double quotes. Every part is quoted."""
    parts = next(csv.reader([table], delimiter="."), []) if table.isprintable() else []
    if not parts or not all(part.strip() for part in parts):
        raise UserError(f"table={table!r} must be the name of a table or view, such as claims or fraud.claims.")
    return ".".join(identifier(part, dialect).sql(dialect) for part in parts)


def in_lines(condition: exp.Expr, dialect: str) -> str:
    parts = condition.flatten(unnest=False) if isinstance(condition, exp.And) else [condition]
    return "\n      AND ".join(part.sql(dialect) for part in parts)


def as_typed(column: NumberColumn) -> str:
    """Its name, and what was odd about its spelling in the training file."""
    odd = {
        f"with {column.unit!r}": column.unit,
        "with a decimal comma": column.decimal == "comma",
        f"as {column.date_format}": column.date_format,
        "with words among its values": column.lenient,
    }
    said = " and ".join(words for words, is_so in odd.items() if is_so)
    return f"{column.name!r} (typed {said} in training)" if said else repr(column.name)


def casts(columns: list[Column], dialect: str) -> list[str]:
    types = TYPES | {"time": "text such as 05:30:00"} if dialect == "spark" else TYPES
    names = {kind: [as_typed(c) for c in columns if isinstance(c, NumberColumn) and c.kind == kind] for kind in types}
    return [
        f"Cast to {types[kind]}, unless it is that already: {', '.join(names[kind])}." for kind in types if names[kind]
    ]


def to_sql(model: Model, dialect: str, table: str) -> tuple[str, list[str]]:
    """The query, and what its caller must know."""
    preprocessor = model.fitted.preprocessor
    if not model.kinds:
        raise UserError("This model has no kinds, so it has no rules to write as SQL. Train with the discovery stage.")
    rules = [
        (kind, parse_rule(kind.rule, preprocessor)[0]) for kind in model.kinds.by_precedence if kind.rule is not None
    ]
    if not rules:
        raise UserError(
            "This model's kinds have no rules, as in every model of format 1. "
            "task=review with labelled rows finds them; then export the model that it writes. Or export to .onnx."
        )
    conditions = Conditions(preprocessor.columns, dialect)
    tests = [in_lines(conditions.where(rule), dialect) for _, rule in rules]

    def case(values: list[str], name: str) -> str:
        lines = "".join(f"    WHEN {test}\n      THEN {value}\n" for test, value in zip(tests, values, strict=True))
        return f"  CASE\n{lines}  END AS {name}"

    taken = [*(column.name for column in preprocessor.columns), model.label.name, model.id or ""]
    names = {name: beside(name, taken) for name in ("module", "module_name")}
    numbers = case([exp.Literal.number(int(kind.number)).sql(dialect) for kind, _ in rules], names["module"])
    titles = case([text(str(kind.name), dialect).sql(dialect) for kind, _ in rules], names["module_name"])
    query = f"SELECT\n  *,\n{numbers},\n{titles}\nFROM {table_sql(table, dialect)}\n"

    places = sorted(set().union(*(places_in(rule) for _, rule in rules)))
    notes = casts([preprocessor.columns[place] for place in places], dialect) + renamed(names)
    if left_out := [kind.number for kind in model.kinds if kind.rule is None]:
        notes.append(f"These modules have no rule, so the query never gives them: {listing(left_out)}.")
    if dialect in UNTESTED:
        notes.append(f"The {dialect} dialect is untested. Compare its rows with those of dialect=duckdb on a sample.")
    return query, notes
