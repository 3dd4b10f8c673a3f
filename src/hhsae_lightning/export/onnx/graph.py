"""Write an ONNX graph as arithmetic on values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSETS = {"": 18, "ai.onnx.ml": 3}
IR_VERSION = 8  # the oldest that has these operators, so that older runtimes open the file


@dataclass
class Graph:
    prefix: str  # of the names inside the graph; no column's name starts with it
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[TensorProto] = field(default_factory=list)
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)

    def input(self, name: str, kind: int, about: str) -> "Value":
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows"], about))
        return Value(self, name)

    def output(self, name: str, kind: int, value: "Value") -> None:
        self.nodes.append(helper.make_node("Cast", [value.name], [name], to=kind))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows"]))

    def value(self, given: Any) -> "Value":
        """Numbers become a constant: int64 if they are integers, and else float64."""
        if isinstance(given, Value):
            return given
        array, name = np.asarray(given), f"{self.prefix}c{len(self.constants)}"
        array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float64)
        self.constants.append(numpy_helper.from_array(array, name))
        return Value(self, name)

    def op(self, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> "Value":
        """Add an operator, and return the first of its `results`."""
        names = [f"{self.prefix}{len(self.nodes)}.{result}" for result in range(results)]
        self.nodes.append(helper.make_node(kind, [self.value(given).name for given in inputs], names, **attributes))
        return Value(self, names[0])

    def serialized(self, facts: dict[str, str], **header: Any) -> bytes:
        graph = helper.make_graph(self.nodes, "hhsae", self.inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, **header)
        helper.set_model_props(model, facts)
        onnx.checker.check_model(model, full_check=True)
        return model.SerializeToString()


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Those that hold rows are (rows, width) in float64, unless they say otherwise."""

    graph: Graph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.op("MatMul", other)

    def __gt__(self, other: Any) -> "Value":
        return self.op("Greater", other)

    def __ge__(self, other: Any) -> "Value":
        return self.op("GreaterOrEqual", other)

    def pick(self, where_true: Any, otherwise: Any) -> "Value":
        return self.op("Where", where_true, otherwise)

    def cast(self, kind: int = TensorProto.DOUBLE) -> "Value":
        return self.op("Cast", to=kind)

    def take(self, places: Any) -> "Value":
        """Some of the columns."""
        return self.op("Gather", np.asarray(places, np.int64), axis=1)

    def beside(self, *others: "Value") -> "Value":
        return self.op("Concat", *others, axis=1)

    def clip(self, low: float, high: float) -> "Value":
        return self.op("Clip", float(low), float(high))

    def largest(self) -> "Value":
        """-> (rows, 1)"""
        return self.op("ReduceMax", [1])

    def arcsinh(self) -> "Value":
        """ONNX Runtime has it only for float32."""
        size = self.op("Abs").clip(0, 1e150)  # its square must not overflow
        return self.op("Sign") * (size + (size * size + 1.0).op("Sqrt")).op("Log")

    def among_top(self, k: int) -> "Value":
        """1 at each row's `k` largest, and else 0."""
        return (self >= self.op("TopK", [k], results=2, axis=1).take([k - 1])).cast()
