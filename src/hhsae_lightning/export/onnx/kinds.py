"""`Kinds.assign`. A group or a kind's number is (rows, 1) in int64."""

from functools import reduce

import numpy as np

from hhsae_lightning.conditions.rules import FALSE, TRUE, UNKNOWN, IsNull, Logic, Rule, parse_rule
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


def truth(rule: Rule, cells: Cells) -> Value:
    """As `rules.truth` -> (rows, 1)."""
    if isinstance(rule, Logic):
        parts = [truth(part, cells) for part in rule.parts]
        if rule.word == "NOT":
            return parts[0].graph.op("Sub", TRUE, parts[0])
        return reduce(lambda one, other: one.op("Min" if rule.word == "AND" else "Max", other), parts)
    column = cells.take([rule.place])
    if isinstance(rule, IsNull):
        return column.op("IsNaN").pick(TRUE, FALSE)
    answers = (FALSE, TRUE) if rule.sign == "<>" else (TRUE, FALSE)
    return column.op("IsNaN").pick(UNKNOWN, column.op(OPERATORS[rule.sign], rule.cell).pick(*answers))


def assign(kinds: Kinds, fitted: Fitted, cells: Cells, x: Value, risk_logit: Value | None) -> Value:
    member = x.graph.op("Expand", NONE, x.take([0]).op("Shape"))
    if any(kind.groups for kind in kinds):
        if isinstance(kinds.membership, ByGate):
            groups = by_gate(kinds.membership, x, risk_logit)
        else:
            groups = by_direction(kinds.membership.directions, fitted, x)
        for kind in kinds:
            for group in kind.groups:
                member = groups.op("Equal", group).pick(kind.number, member)
    for rule, kind in kinds.overriding_rules:
        member = (truth(parse_rule(rule, fitted.preprocessor), cells) > UNKNOWN).pick(kind.number, member)
    return member
