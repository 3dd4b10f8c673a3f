"""Print the model's graph as ONNX: raw columns in, `risk` and `module` out."""

import json
from collections.abc import Iterator
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from hhsae_lightning import __version__
from hhsae_lightning.conditions.tree import FALSE, TRUE, UNKNOWN, Call, evaluate
from hhsae_lightning.data.columns import CategoryColumn, Column, NumberColumn
from hhsae_lightning.errors import listing
from hhsae_lightning.export.columns import FINITE, SPACES, Letters, beside, far_ranges, renamed, spellings
from hhsae_lightning.export.graph import Value
from hhsae_lightning.export.scoring import outputs
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.cells import GAPS
from hhsae_lightning.text.columns import TextColumn, WordColumn

OPSET, IR_VERSION = 20, 9  # the oldest that have regular expressions
INPUTS = {
    "number": "float64 numbers, with NaN for a gap",
    "date": "float64 days since 1970-01-01 (in UTC, if it has a time zone), with NaN for a gap",
    "time": "float64 days since midnight, with NaN for a gap",
    "duration": "float64 days, with NaN for a gap",
    "category": 'strings, with "" for a gap',
    "text": 'strings of free text, with "" for a gap',
}
LONGEST_PATTERN = 1000  # characters of words. ONNX Runtime has little memory for one regular expression.
COMPARISONS = {">": "Greater", ">=": "GreaterOrEqual", "<": "Less", "<=": "LessOrEqual", "=": "Equal", "<>": "Equal"}


def as_regex(word: str, letters: Letters, special: dict[str, str]) -> str:
    """Each letter in all its cases. The `special` ones stand for something else."""
    cases = ("".join(f"\\x{{{ord(one):X}}}" for one in letters.alike(letter)) for letter in word)
    return "".join(special.get(letter, f"[{own}]") for letter, own in zip(word, cases, strict=True))


def patterns(words: list[str], letters: Letters) -> Iterator[str]:
    """Regular expressions that match the words between them, in any letter case and spacing."""
    size = max(LONGEST_PATTERN // max(map(len, [" ", *words])), 1)
    for start in range(0, len(words), size):
        either = "|".join(as_regex(word, letters, {" ": f"{SPACES}+"}) for word in words[start : start + size])
        yield f"{SPACES}*(?:{either}){SPACES}*"


class Printer:
    """Its methods add operators, and return the name of their result. What is there already is not added again."""

    def __init__(self, columns: tuple[Column, ...]) -> None:
        self.columns = columns
        self.prefix = next("_" * n for n in count(1) if not any(c.name.startswith("_" * n) for c in columns))
        self.nodes: dict[tuple, onnx.NodeProto] = {}
        self.constants: dict[tuple, TensorProto] = {}
        self.printed: dict[Value, str] = {}

    def name(self, given: Any) -> str:
        """Of a Value, or of a constant: int64 if it is of integers, and else float64."""
        if isinstance(given, str):
            return given
        if isinstance(given, Value):
            if given not in self.printed:
                self.printed[given] = self.print(given)
            return self.printed[given]
        array = np.asarray(given, np.int64 if np.asarray(given).dtype.kind == "i" else float)
        constant = numpy_helper.from_array(array, f"{self.prefix}c{len(self.constants)}")
        return self.constants.setdefault((array.dtype, array.shape, array.tobytes()), constant).name

    def op(self, kind: str, *inputs: Any, results: int = 1, **attributes: Any) -> str:
        given = [self.name(one) for one in inputs]
        names = [f"{self.prefix}{len(self.nodes)}.{result}" for result in range(results)]
        node = helper.make_node(kind, given, names, **attributes)
        return self.nodes.setdefault((kind, *given, *attributes.items()), node).output[0]

    def matches(self, name: str, pattern: str) -> str:
        return self.op("RegexFullMatch", self.op("Unsqueeze", name, [1]), pattern=pattern)

    def is_gap(self, name: str) -> str:
        return self.matches(name, next(patterns(GAPS, Letters())))

    def print(self, value: Value) -> str:
        op, inputs, detail = self.op, value.inputs, value.detail
        match value.operation:
            case "Number":
                given = op("Unsqueeze", detail.name, [1])
                return op("Sub", given, float(detail.origin)) if detail.origin else given
            case "Level":
                return self.lookup(*detail)
            case "Text":
                return op("Where", self.holds(detail[0]), *detail[1:])
            case "Rule":
                return op("Greater", self.truth(detail), UNKNOWN)
            case "Named":
                return self.name(inputs[0])
            case "Between":
                return self.between(*inputs)
            case "Float32":
                return op("Cast", op("Cast", *inputs, to=TensorProto.FLOAT), to=TensorProto.DOUBLE)
            case "Asinh":  # ONNX Runtime has it only for float32
                size = op("Min", op("Abs", *inputs), 1e150)
                root = op("Sqrt", op("Add", op("Mul", size, size), 1.0))
                return op("Mul", op("Sign", *inputs), op("Log", op("Add", size, root)))
            case "MatMul":
                return op("MatMul", *inputs, detail)
            case "Gather":
                return op("Gather", *inputs, detail, axis=1)
            case "Concat":
                return op("Concat", *inputs, axis=1)
            case "Largest":
                return op("Gather", op("TopK", *inputs, [detail], results=2, axis=1), [detail - 1], axis=1)
            case "AtLargest":
                return op("Gather", detail, op("ArgMax", *inputs, axis=1))
        return op(value.operation, *inputs)

    def between(self, values: Any, low: Any, high: Any) -> str:
        return self.op("And", self.op("GreaterOrEqual", values, low), self.op("LessOrEqual", values, high))

    def lookup(self, column: CategoryColumn, table: dict[str, float], default: float) -> str:
        """The number that `table` has for each row's word. Its place among the numbers is found a bit at a time."""
        numbers, places = np.unique([*table.values(), default], return_inverse=True)
        # The bits are those in which a word's place differs from the default's.
        differences = dict(zip(table, places ^ places[-1], strict=False))
        letters, found = Letters.of(column.name, self.columns), self.name(places[-1])
        for bit in (1 << power for power in range(len(numbers).bit_length())):
            words = [word for word in table if differences[word] & bit]
            if matches := [self.matches(column.name, one) for one in patterns(words, letters)]:
                found = self.op("BitwiseXor", found, self.op("Where", reduce(partial(self.op, "Or"), matches), bit, 0))
        return self.op("Gather", numbers.astype(float), found)

    def holds(self, column: TextColumn) -> str:
        """Whether each text holds the term; or, for the text's own column, whether it is a gap."""
        if not isinstance(column, WordColumn):
            return self.is_gap(column.name)
        like = as_regex(column.pattern, Letters.of(column.name, self.columns), {"%": ".*", "_": "."})
        return self.op("And", self.matches(column.name, f"(?s){like}"), self.op("Not", self.is_gap(column.name)))

    def finite(self, values: str) -> str:
        return self.op("Where", self.between(values, *FINITE), values, np.nan)

    def cell(self, place: int) -> str:
        """As `Preprocessor.read`, for a rule."""
        if isinstance(column := self.columns[place], TextColumn):
            known = self.op("Where", self.holds(column), 1.0, 0.0) if isinstance(column, WordColumn) else 1.0
            return self.op("Where", self.is_gap(column.name), np.nan, known)
        if not isinstance(column, NumberColumn):
            return self.lookup(column, spellings(column), len(column.levels))
        cells = self.finite(self.name(Value("Number", detail=column)))
        for value, ends in far_ranges(column).items():
            cells = self.op("Where", self.between(cells, *ends), float(value), cells)
        return cells

    def truth(self, rule: Call) -> str:
        """As `tree.on_cells`."""
        op = self.op

        def compare(sign: str, left: Any, right: Any) -> str:
            answers = (FALSE, TRUE) if sign == "<>" else (TRUE, FALSE)
            known = op("Where", op(COMPARISONS[sign], left, right), *answers)
            return op("Where", op("Or", op("IsNaN", left), op("IsNaN", right)), UNKNOWN, known)

        def compute(kind: str, *numbers: Any) -> str:
            return self.finite(op(kind, *numbers))

        operations: dict[str, Any] = {sign: partial(compare, sign) for sign in COMPARISONS}
        operations |= {
            sign: partial(compute, kind) for sign, kind in zip("+-*/", ("Add", "Sub", "Mul", "Div"), strict=True)
        }
        operations |= {
            word: partial(op, kind)
            for word, kind in (("AND", "Min"), ("BETWEEN", "Min"), ("OR", "Max"), ("ABS", "Abs"))
        }
        operations |= {
            "NOT": partial(op, "Sub", TRUE),
            "IS NULL": lambda cells: op("Where", op("IsNaN", cells), TRUE, FALSE),
        }
        return evaluate(rule, self.cell, operations)


def feeding(columns: list[Column]) -> list[str]:
    """What the caller must pass for each column."""
    names = {kind: [column.name for column in columns if column.kind == kind] for kind in INPUTS}
    notes = [f"Pass as {INPUTS[kind]}: {listing(names[kind])}." for kind in INPUTS if names[kind]]
    typed = [c.name for c in columns if isinstance(c, NumberColumn) and (c.unit or c.decimal == "comma")]
    if typed:
        notes.append(f"Take off the units and decimal commas that these had in training: {listing(typed)}.")
    return notes


def to_onnx(model: Model) -> tuple[bytes, list[str]]:
    """The file's content, and what its caller must know."""
    values, printer = outputs(model), Printer(model.preprocessor.columns)
    used = {column.name for column in printer.columns if column.features}
    columns = [column for column in printer.columns if column.name in used and column.kind != "word"]
    names = {name: beside(name, [column.name for column in columns]) for name in values}
    results = []
    for name, value in values.items():
        kind = {"module": TensorProto.INT64, "flagged": TensorProto.BOOL, "risk": TensorProto.DOUBLE}[name]
        flat = printer.op("Squeeze", value, [1])
        printer.nodes[name,] = helper.make_node("Cast", [flat], [names[name]], to=kind)
        results.append(helper.make_tensor_value_info(names[name], kind, ["rows"]))
    inputs = [
        helper.make_tensor_value_info(
            c.name,
            TensorProto.STRING if c.kind in ("category", "text") else TensorProto.DOUBLE,
            ["rows"],
            INPUTS[c.kind],
        )
        for c in columns
    ]
    file = helper.make_model(
        helper.make_graph([*printer.nodes.values()], "hhsae", inputs, results, [*printer.constants.values()]),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="hhsae-lightning",
        producer_version=__version__,
    )
    helper.set_model_props(file, {"module_names": json.dumps({kind.number: kind.name for kind in model.kinds or ()})})
    onnx.checker.check_model(file, full_check=True)
    return file.SerializeToString(), feeding(columns) + renamed(names)
