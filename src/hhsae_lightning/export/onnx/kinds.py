"""`Kinds.assign`. A group or a kind's number is (rows, 1) in int64."""

from functools import partial
from typing import Any

import numpy as np

from hhsae_lightning.conditions.rules import parse_rule
from hhsae_lightning.conditions.tree import FALSE, TRUE, UNKNOWN, Operations, evaluate
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.discovery.membership import LIKENESS_UNIT, NONE, ByGate, Direction
from hhsae_lightning.export.onnx import scores
from hhsae_lightning.export.onnx.features import Cells
from hhsae_lightning.export.onnx.graph import Value
from hhsae_lightning.fitted import Fitted

OPERATORS = {">": "Greater", ">=": "GreaterOrEqual", "<": "Less", "<=": "LessOrEqual", "=": "Equal", "<>": "Equal"}


def by_gate(membership: ByGate, x: Value, risk_logit: Value | None) -> Value:
    gate, sorter = membership.gate, membership.sorter
    logit = risk_logit if gate.is_risk and risk_logit is not None else scores.logit(gate.score, x)
    if len(gate.prototypes):
        each = x @ gate.prototypes.T + gate.offsets
        most = each.largest()
        likeness = (((each - most).op("Exp").op("ReduceSum", [1]).op("Log") + most) / LIKENESS_UNIT).arcsinh()
        logit = logit * gate.blend[0] + likeness * gate.blend[1] + gate.blend[2]
    return (logit > float(gate.cut)).pick((x @ sorter.weights.T + sorter.offsets).op("ArgMax", axis=1), NONE)


def by_direction(directions: list[Direction], fitted: Fitted, x: Value) -> Value:
    if directions[0].template is None:
        members = [np.bincount(d.motifs, minlength=fitted.network.shape.n_motifs) for d in directions]
        strength = scores.motifs(fitted.network, x) @ np.array(members, float).T
    else:
        strength = x @ np.array([d.template for d in directions], np.float32).T + [float(d.offset) for d in directions]
    best = strength.op("ArgMax", axis=1)
    threshold = x.graph.op("Gather", [float(d.threshold) for d in directions], best)
    return (strength.largest() > threshold).pick(best, NONE)


def comparing(sign: str, column: Value, cell: float) -> Value:
    answers = (FALSE, TRUE) if sign == "<>" else (TRUE, FALSE)
    return column.op("IsNaN").pick(UNKNOWN, column.op(OPERATORS[sign], cell).pick(*answers))


IN_ONNX: Operations = {
    **{sign: partial(comparing, sign) for sign in OPERATORS},
    "IS NULL": lambda column: column.op("IsNaN").pick(TRUE, FALSE),
    "AND": lambda first, *others: first.op("Min", *others),
    "BETWEEN": lambda first, second: first.op("Min", second),
    "OR": lambda first, *others: first.op("Max", *others),
    "NOT": lambda part: part.graph.op("Sub", TRUE, part),
}


def assign(kinds: Kinds, fitted: Fitted, cells: Cells, x: Value, risk_logit: Value | None) -> Value:
    member = x.graph.op("Expand", NONE, x.take([0]).op("Shape"))
    membership: Any = kinds.membership
    if max(membership.numbers, default=NONE) > NONE:
        if isinstance(membership, ByGate):
            strongest = by_gate(membership, x, risk_logit)
        else:
            strongest = by_direction(membership.directions, fitted, x)
        for detector, number in enumerate(membership.numbers):
            member = strongest.op("Equal", detector).pick(max(number, NONE), member)
    for rule, kind in kinds.overriding_rules:
        truth = evaluate(parse_rule(rule, fitted.preprocessor)[0], lambda place: cells.take([place]), IN_ONNX)
        member = (truth > UNKNOWN).pick(kind.number, member)
    return member
