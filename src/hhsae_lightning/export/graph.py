"""Arithmetic that is recorded instead of done, so that it can be printed as SQL or as ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Value:
    """A table of floats (rows, width), or of truths. Operations have ONNX's names where it has them.

    An input is a Value or a constant: a number, or one for each column. An input of width 1 stands for every column.
    The operations with no input are Number, Level, Text and Rule, which a printer reads from the user's columns.
    """

    operation: str
    inputs: tuple[Any, ...] = ()
    width: int = 1
    detail: Any = None  # what else the operation needs, such as the weights of a MatMul

    def apply(self, operation: str, *others: Any) -> "Value":
        """An operation that goes cell by cell."""
        inputs = [one if isinstance(one, Value) else np.array(one, float, ndmin=1) for one in (self, *others)]
        return Value(operation, tuple(inputs), max(one.width if isinstance(one, Value) else len(one) for one in inputs))

    def __add__(self, other: Any) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply("Div", other)

    def __gt__(self, other: Any) -> "Value":
        return self.apply("Greater", other)

    def __ge__(self, other: Any) -> "Value":
        return self.apply("GreaterOrEqual", other)

    def __matmul__(self, weights: np.ndarray) -> "Value":
        """`weights` is (width, n) or (width,) -> (rows, n) or (rows, 1)."""
        matrix = np.array(weights, float).reshape(self.width, -1)
        return Value("MatMul", (self,), matrix.shape[1], matrix)

    def between(self, low: Any, high: Any) -> "Value":
        """With both ends. It is false at a gap, and for ends that are NaN."""
        return self.apply("Between", low, high)

    def pick(self, where_true: Any, otherwise: Any) -> "Value":
        return self.apply("Where", where_true, otherwise)

    def relu(self) -> "Value":
        return self.apply("Max", 0)

    def clip(self, low: Any, high: Any) -> "Value":
        return self.apply("Max", low).apply("Min", high)

    def exp(self) -> "Value":
        return self.clip(-700, 700).apply("Exp")  # PostgreSQL stops at an overflow, and at an underflow too

    def take(self, places: Any) -> "Value":
        """Some of the columns."""
        return Value("Gather", (self,), len(places), np.array(places, np.int64))

    def largest(self, rank: int = 1) -> "Value":
        """Each row's largest, or its second largest, and so on -> (rows, 1)."""
        return Value("Largest", (self,), 1, rank)

    def at_largest(self, labels: Sequence[float]) -> "Value":
        """The label of each row's largest column, or of the first among equals -> (rows, 1)."""
        return Value("AtLargest", (self,), 1, np.array(labels, float))

    def named(self, step: str, names: Sequence[Any] | None = None) -> "Value":
        """The same, as a step of a query. Name what is used twice, or SQL would work it out twice."""
        numbers = range(self.width) if self.width > 1 else [""]
        return Value("Named", (self,), self.width, (step, list(numbers if names is None else names)))


def joined(values: Sequence[Value]) -> Value:
    """Side by side."""
    return Value("Concat", tuple(values), sum(value.width for value in values))
