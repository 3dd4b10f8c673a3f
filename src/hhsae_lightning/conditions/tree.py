"""The tree that every condition is parsed into. A table of operations gives it a meaning, on cells or in pandas."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

Operations = Mapping[str, Callable[..., Any]]
FALSE, UNKNOWN, TRUE = 0.0, 0.5, 1.0  # so that SQL's AND is the minimum, OR the maximum, and NOT one less it
COMPARE = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
}
ARITHMETIC: Operations = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.float_power}


@dataclass(frozen=True)
class Variable:
    place: int  # of a column


@dataclass(frozen=True)
class Call:
    operation: str
    arguments: tuple[Any, ...]  # each is a Variable, a Call or a constant


def call(operation: str, *arguments: Any) -> Call:
    return Call(operation, arguments)


def walk(node: Any) -> Iterator[Any]:
    yield node
    for argument in node.arguments if isinstance(node, Call) else ():
        yield from walk(argument)


def places_in(node: Any) -> list[int]:
    """The columns that `node` names, in the order in which it first does."""
    return list(dict.fromkeys(part.place for part in walk(node) if isinstance(part, Variable)))


def evaluate(
    node: Any,
    column: Callable[[int], Any],
    operations: Operations,
    constant: Callable[[Any], Any] = lambda value: value,
) -> Any:
    """The value of `node`, where `column(place)` is that of a variable."""
    if isinstance(node, Call):
        return operations[node.operation](*(evaluate(part, column, operations, constant) for part in node.arguments))
    return column(node.place) if isinstance(node, Variable) else constant(node)


def comparing(sign: str) -> Callable[..., np.ndarray]:
    """As in SQL, comparing a gap is unknown."""
    return lambda left, right: np.where(np.isnan(left) | np.isnan(right), UNKNOWN, COMPARE[sign](left, right))


def computing(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """What overflows, or divides by zero, is a gap."""
    return lambda *numbers: np.where(np.isfinite(value := function(*numbers)), value, np.nan)


def rounded(values: np.ndarray, decimals: np.ndarray) -> np.ndarray:
    unit = 10 ** np.clip(decimals, -15, 15)
    return np.round(values * unit) / unit


ON_CELLS: Operations = {
    **{sign: comparing(sign) for sign in COMPARE},
    **{sign: computing(function) for sign, function in ARITHMETIC.items()},
    "ABS": np.abs,
    "ROUND": rounded,
    "RECODE": lambda cells, codes: np.array([*codes, np.nan])[np.nan_to_num(cells, nan=-1).astype(int)],
    "IS NULL": lambda cells: np.where(np.isnan(cells), TRUE, FALSE),
    "AND": lambda *parts: reduce(np.minimum, parts),
    "BETWEEN": np.minimum,  # of its two comparisons
    "OR": lambda *parts: reduce(np.maximum, parts),
    "NOT": lambda part: TRUE - part,
    "AGREE": lambda one, other: np.where((one == UNKNOWN) | (other == UNKNOWN), UNKNOWN, one == other),
}


def on_cells(node: Any, cells: np.ndarray, operations: Operations = ON_CELLS) -> np.ndarray:
    """The value of `node` for `cells` (rows, n_columns) -> (rows,). That of a condition is TRUE, FALSE or UNKNOWN."""
    with np.errstate(all="ignore"):
        return np.broadcast_to(evaluate(node, lambda place: cells[:, place], operations), len(cells))
