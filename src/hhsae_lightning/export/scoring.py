"""A row's risk and kind as a graph. Each function mirrors one of the package's own, which the tests compare it with."""

from typing import Any

import numpy as np
from torch import Tensor

from hhsae_lightning.conditions.rules import parse_rule
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.discovery.membership import LIKENESS_UNIT, NONE, ByDirection, ByGate
from hhsae_lightning.errors import UserError
from hhsae_lightning.export.features import features
from hhsae_lightning.export.graph import Value, joined
from hhsae_lightning.model.activations import BatchTopK, GatedTopK, JumpReLU, TopK
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.tiers import Tier
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.risk.score import RiskScore


def outputs(model: Model) -> dict[str, Value]:
    """`risk`, if the model has one, and `module`, which is NONE for a row of no kind. Each is (rows, 1)."""
    if not model.kinds and model.risk is None:
        raise UserError("This model has neither modules nor a risk score. Train with the discovery or risk stage.")
    x = features(model.fitted.preprocessor)
    if model.risk is None:
        return {"module": assign(model, x, None)}
    logit = risk_logit(model.risk, x)
    return {"risk": ((logit * -1).exp() + 1).apply("Reciprocal"), "module": assign(model, x, logit)}


def among_top(values: Value, k: int) -> Value:
    """1 at each row's `k` largest, and else 0."""
    return (values >= values.largest(k).named("top")).pick(1, 0)


def risk_logit(score: RiskScore, x: Value) -> Value:
    ramps, inputs = score.ramps, x
    if len(ramps.features):
        rising = (x.take(ramps.features) - ramps.start) * (1 / (ramps.end - ramps.start))
        inputs = joined([x, rising.clip(0, 1).named("ramp")])
    total = inputs @ score.context + score.baseline
    if len(score.head):
        atoms = (inputs @ score.encoder.T + score.bias).relu().named("atom")
        if score.k[0] < atoms.width:
            atoms *= among_top(atoms, int(score.k[0]))
        total += atoms @ score.head
    return total.named("logit")


def assign(model: Model, x: Value, logit: Value | None) -> Value:
    kinds = model.kinds or Kinds()
    membership: Any = kinds.membership
    numbers = [max(number, NONE) for number in membership.numbers]
    if max(numbers, default=NONE) == NONE:
        member = x @ np.zeros(x.width) + NONE
    elif isinstance(membership, ByGate):
        member = by_gate(membership, numbers, x, logit)
    else:
        member = by_direction(membership, numbers, x, model.fitted.network)
    for rule, kind in kinds.overriding_rules:
        member = Value("Rule", detail=parse_rule(rule, model.fitted.preprocessor)[0]).pick(kind.number, member)
    return member.named("kind")


def by_gate(membership: ByGate, numbers: list[int], x: Value, logit: Value | None) -> Value:
    gate, sorter = membership.gate, membership.sorter
    logit = logit if gate.is_risk and logit is not None else risk_logit(gate.score, x)
    if len(gate.prototypes):
        each = (x @ gate.prototypes.T + gate.offsets).named("prototype")
        most = each.largest().named("nearest")
        likeness = (((each - most).exp() @ np.ones(each.width)).apply("Log") + most) / LIKENESS_UNIT
        logit = logit * gate.blend[0] + likeness.named("likeness").apply("Asinh") * gate.blend[1] + gate.blend[2]
    strengths = (x @ sorter.weights.T + sorter.offsets).named("strength")
    return (logit > gate.cut).pick(strengths.at_largest(numbers), NONE)


def by_direction(membership: ByDirection, numbers: list[int], x: Value, network: Network) -> Value:
    directions = membership.directions
    if directions[0].template is None:
        members = [np.bincount(one.motifs, minlength=network.shape.n_motifs) for one in directions]
        strengths = motifs(network, x) @ np.transpose(members)
    else:
        strengths = x @ np.array([one.template for one in directions], np.float32).T + [d.offset for d in directions]
    strengths = strengths.named("strength")
    threshold = strengths.at_largest([one.threshold for one in directions])
    return (strengths.largest() > threshold).pick(strengths.at_largest(numbers), NONE)


def array(weight: Tensor) -> np.ndarray:
    return weight.detach().numpy()


def python_code(part: object) -> UserError:
    return UserError(
        f"This model's kinds go through its network, and its {type(part).__name__} is Python code, which SQL and ONNX "
        "cannot hold. Export the rules with form=rules, or score on Spark with score_spark."
    )


def fire(tier: Tier, drive: Value) -> Value:
    """Every unit's encoder output -> its activation. A subclass may do anything, so only the exact types are known."""
    drive = drive.named("drive")
    gates, activation = drive + array(tier.gate_bias), tier.activation
    if type(activation) is TopK:
        return gates.relu() * among_top(gates, tier.k)
    if type(activation) is GatedTopK:
        size = (drive * array(tier.log_scale.exp()) + array(tier.magnitude_bias)).relu()
        return (gates > 0).pick(size, 0) * among_top(gates, tier.k)
    if type(activation) is JumpReLU:
        return (gates > array(activation.log_threshold.exp())).pick(gates, 0)
    if type(activation) is BatchTopK:
        return (gates >= array(activation.threshold)).pick(gates.relu(), 0)
    raise python_code(activation)


def motifs(network: Network, x: Value) -> Value:
    """-> (rows, n_motifs)"""
    if type(network) is not Network:
        raise python_code(network)
    residual = x
    if network.shape.context_rank:
        context = (x @ array(network.context_encoder).T).named("context")
        residual = (x - context @ array(network.context_decoder)).named("residual")
    atoms = fire(network.atoms, residual @ array(network.atoms.encoder).T).named("atom")
    return fire(network.motifs, atoms @ array(network.motifs.encoder))
