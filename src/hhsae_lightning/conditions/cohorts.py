"""Pick rows by a condition in pandas' spelling. It is parsed into a tree, so only the operations below can run."""

import ast
import operator
import re
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from hhsae_lightning.conditions.tree import ARITHMETIC, COMPARE, Operations, Variable, call, evaluate
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.errors import UserError, listing

OPERATORS = {
    ast.Gt: ">", ast.GtE: ">=", ast.Lt: "<", ast.LtE: "<=", ast.Eq: "=", ast.NotEq: "<>", ast.In: "=", ast.NotIn: "<>",
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^", ast.FloorDiv: "//", ast.Mod: "%",
    ast.And: "AND", ast.Or: "OR", ast.Not: "NOT", ast.Invert: "NOT", ast.USub: "NEGATIVE", ast.UAdd: "POSITIVE",
}  # fmt: skip
FUNCTIONS = ("abs", "sqrt", "exp", "log", "log1p", "log10", "floor", "ceil")
METHODS = ("isna", "notna", "isnull", "notnull", "isin", "between", "str.contains", "median", "quantile", "abs")
DATE_PARTS = tuple(f"dt.{part}" for part in ("year", "quarter", "month", "day", "dayofweek", "hour", "minute", "days"))
TOKENS = r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|`((?:``|[^`])*)`|([&|])"""  # text, an odd name, or & and |


def compare(sign: str, left: Any, right: Any) -> Any:
    if isinstance(right, list) and sign in ("=", "<>"):
        return left.isin(right) == (sign == "=")
    is_date = isinstance(left, pd.Series) and left.dtype.kind == "M"
    return COMPARE[sign](left, str(right) if is_date and isinstance(right, int) else right)  # as in day > 20240131


IN_PANDAS: Operations = {
    **ARITHMETIC,
    **{sign: partial(compare, sign) for sign in COMPARE},
    **{name: getattr(np, name) for name in FUNCTIONS},
    "//": operator.floordiv,
    "%": np.mod,
    "NEGATIVE": operator.neg,
    "POSITIVE": operator.pos,
    "AND": lambda *parts: reduce(operator.and_, parts),
    "OR": lambda *parts: reduce(operator.or_, parts),
    "NOT": operator.invert,
    "LIST": lambda *values: list(values),
    "ATTRIBUTE": lambda column, name: operator.attrgetter(name)(column),
    "METHOD": lambda method, keywords, *values: method(*values, **keywords),
}


def attribute(node: ast.expr, allowed: tuple[str, ...]) -> tuple[ast.expr, str]:
    """`column.str.contains` -> `column` and "str.contains", if that is `allowed`."""
    owner, name = (node.value, node.attr) if isinstance(node, ast.Attribute) else (node, "")
    if isinstance(owner, ast.Attribute) and owner.attr in ("str", "dt"):
        name, owner = f"{owner.attr}.{name}", owner.value
    if name not in allowed:
        raise ValueError(f"{name or ast.unparse(node)} is not allowed. A column has {', '.join(METHODS + DATE_PARTS)}")
    return owner, name


def to_tree(node: ast.expr, places: dict[str, int]) -> Any:
    def trees(*nodes: ast.expr) -> list[Any]:
        return [to_tree(one, places) for one in nodes]

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in places:
            return Variable(places[name])
        case ast.Name("inf" | "Inf"):
            return np.inf
        case ast.Name(name):
            raise ValueError(f"there is no column {name!r}")
        case ast.List(items) | ast.Tuple(items):
            return call("LIST", *trees(*items))
        case ast.BoolOp(sign, parts):
            return call(OPERATORS[type(sign)], *trees(*parts))
        case ast.UnaryOp(sign, part):
            return call(OPERATORS[type(sign)], *trees(part))
        case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
            return call(OPERATORS[type(sign)], *trees(left, right))
        case ast.Compare(first, signs, others) if all(type(sign) in OPERATORS for sign in signs):
            pairs = zip(signs, pairwise(trees(first, *others)), strict=True)
            return call("AND", *(call(OPERATORS[type(sign)], *sides) for sign, sides in pairs))
        case ast.Attribute():
            owner, name = attribute(node, DATE_PARTS)
            return call("ATTRIBUTE", *trees(owner), name)
        case ast.Call(ast.Name(name), [value], []) if name in FUNCTIONS:
            return call(name, *trees(value))
        case ast.Call(function, values, keywords):
            owner, name = attribute(function, METHODS)
            options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
            return call("METHOD", call("ATTRIBUTE", *trees(owner), name), options, *trees(*values))
    raise ValueError(f"{ast.unparse(node)} is not allowed")


def parse_cohort(text: str, names: list[str]) -> Any:
    """As in pandas, backticks hold odd names, and & and | bind as loosely as `and` and `or` do."""
    places = {name: place for place, name in enumerate(names)}

    def in_python(token: re.Match[str]) -> str:
        if token[2] is None:
            return token[1] or {"&": " and ", "|": " or "}[token[3]]
        if (name := token[2].replace("``", "`")) not in places:
            raise ValueError(f"there is no column {name!r}")
        stand_in = f"_column_{places[name]}_"
        places[stand_in] = places[name]
        return f" {stand_in} "

    return to_tree(ast.parse(re.sub(TOKENS, in_python, text).strip(), mode="eval").body, places)


def in_cohort(part: Part, condition: str | None, setting: str) -> np.ndarray:
    """(rows,) bool. `condition` is a pandas expression; None means the positives."""
    if condition is None:
        return part.y == 1
    table = part.table
    frames = {name: frame for frame in (table.features, table.hidden) for name in frame}
    names = [*frames, table.label.name]

    def column(place: int) -> pd.Series:
        if (name := names[place]) == table.label.name:
            return pd.Series(part.y)
        return comparable(frames[name][name].iloc[part.rows].reset_index(drop=True))

    try:
        chosen = evaluate(parse_cohort(condition, names), column, IN_PANDAS)
        if not isinstance(chosen, pd.Series) or not pd.api.types.is_bool_dtype(chosen):
            raise ValueError("it is not true or false for each row")
        return chosen.fillna(False).to_numpy(bool)
    except Exception as error:  # pandas raises a dozen kinds for a bad expression
        raise UserError(
            f"{setting}={condition!r} cannot be evaluated: {error}. Write a condition such as "
            f"\"Age > 65 and Sex == 'Male'\", with `backticks` around odd names. Columns: {listing(frames)}."
        ) from error


def comparable(column: pd.Series) -> pd.Series:
    """Columns set aside are kept as text, but numbers among them should compare as numbers."""
    if column.dtype == "category" or column.dtype.kind in "fiM":
        return column
    plain = column.astype(object).where(column.notna(), None)
    numbers = pd.to_numeric(plain, errors="coerce")
    return numbers if numbers.count() == column.count() else plain
