"""A row's risk and kind as a graph. Each function mirrors one of the package's own, which the tests compare it with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from hhsae_lightning.conditions.rules import parse_rule
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.discovery.membership import NONE, ByDirection, ByMotif
from hhsae_lightning.errors import UserError
from hhsae_lightning.export.graph import Value, features, joined
from hhsae_lightning.model.activations import BatchTopK, GatedTopK, JumpReLU, TopK
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.tiers import Tier
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.risk.prototypes import LIKENESS_UNIT
from hhsae_lightning.storage.migrations import BySorter


def outputs(model: Model) -> dict[str, Value]:
    """`risk` and `flagged`, if the model has them, and `module`, which is NONE for no kind. Each is (rows, 1)."""
    if not model.kinds and model.risk is None:
        raise UserError("This model has neither modules nor a risk score. Train with the discovery or risk stage.")
    x = features(model.preprocessor)
    if model.risk is None:
        return {"module": assign(model, x, None)}
    risk = through(model.risk, x)
    values = {"risk": ((risk.logit * -1).exp() + 1).apply("Reciprocal"), "module": assign(model, x, risk)}
    return values if model.threshold is None else values | {"flagged": values["risk"] >= model.threshold}


def among_top(values: Value, k: int) -> Value:
    """1 at each row's `k` largest, and else 0."""
    return (values >= values.largest(k).named("top")).pick(1, 0)


class Tuned(NamedTuple):
    logit: Value
    motifs: Callable[[Value], Value]  # given the rows that they are wanted for


def through(network: TunedNetwork, x: Value) -> Tuned:
    for own in (network.activation, network.autoencoder.module if network.context else None):
        if own is not None:
            raise python_code(own)
    network, inputs = network.only((network.head != 0) | network.motif_weights.any(0)), x
    if len(network.ramp_features):
        starts, ends = network.ramp_starts, network.ramp_ends
        rising = (x.take(network.ramp_features) - starts) * (1 / (ends - starts))
        inputs = joined([x, rising.clip(0, 1).named("ramp")])
    logit, motif_bias = inputs @ network.curves + network.baseline, network.motif_bias
    if not len(network.head):
        return Tuned(logit.named("logit"), lambda _: x @ np.zeros((x.width, len(motif_bias))) + motif_bias)
    firing = (inputs @ network.encoder.T + network.bias).relu()
    atoms = firing.named("atom")
    if network.k is not None:
        atoms *= among_top(atoms, network.k)

    def motifs(wanted: Value) -> Value:
        """A database works out an atom that has no part in the risk only for the few rows that pass the cut."""
        is_late = (network.head == 0) & (network.k is None)
        both = joined([atoms, wanted.pick(firing, 0).named("atom")])
        return both.take(np.arange(atoms.width) + atoms.width * is_late) @ network.motif_weights.T + motif_bias

    return Tuned((logit + atoms @ network.head).named("logit"), motifs)


def assign(model: Model, x: Value, risk: Tuned | None) -> Value:
    kinds = model.kinds or Kinds()
    membership: Any = kinds.membership
    numbers = [max(number, NONE) for number in membership.numbers]
    if max(numbers, default=NONE) == NONE:
        member = x @ np.zeros(x.width) + NONE
    elif isinstance(membership, ByDirection):
        member = by_direction(membership, numbers, x, model.network.autoencoder.module)
    else:
        network: Any = membership.network if isinstance(membership, BySorter) else model.network
        tuned = risk if risk is not None and network is model.risk else through(network, x)
        member = (
            by_motif(membership, numbers, tuned)
            if isinstance(membership, ByMotif)
            else by_sorter(membership, numbers, x, tuned.logit)
        )
    for rule, kind in kinds.overriding_rules:
        member = Value("Rule", detail=parse_rule(rule, model.preprocessor)[0]).pick(kind.number, member)
    return member.named("kind")


def by_motif(membership: ByMotif, numbers: list[int], tuned: Tuned) -> Value:
    passes = tuned.logit > membership.cut
    motifs = tuned.motifs(passes).named("motif")
    return passes.pick((motifs.largest() > 0).pick(motifs.at_largest(numbers), NONE), NONE)


def by_sorter(gate: BySorter, numbers: list[int], x: Value, logit: Value) -> Value:
    if len(gate.prototypes):
        each = (x @ gate.prototypes.T + gate.prototype_offsets).named("prototype")
        most = each.largest().named("nearest")
        likeness = (((each - most).exp() @ np.ones(each.width)).apply("Log") + most) / LIKENESS_UNIT
        logit = logit * gate.blend[0] + likeness.named("likeness").apply("Asinh") * gate.blend[1] + gate.blend[2]
    strengths = (x @ gate.weights.T + gate.offsets).named("strength")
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
        f"This model goes through its network, whose {type(part).__name__} is Python code, which SQL and ONNX "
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
