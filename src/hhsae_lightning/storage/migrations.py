"""Bring the index of an older model to today's format. Nothing here changes how a model scores."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from hhsae_lightning.discovery.membership import DROPPED, NONE, Membership
from hhsae_lightning.model.tuned import TunedNetwork

Record = dict[str, Any]


def section(arrays: Record, part: str) -> Record:
    """The arrays whose names start with `part`, by the rest of their names."""
    return {name.split(".", 1)[1]: array for name, array in arrays.items() if name.startswith(f"{part}.")}


def from_format_1(index: Record, arrays: Record) -> Record:
    """To format 2. Its parts were bare arrays, which the index did not name, and each module was a direction."""
    density, modules, kinds = section(arrays, "density"), index["modules"], None
    if modules is not None:
        directions = [{key: old[key] for key in ("motifs", "template", "offset", "threshold")} for old in modules]
        listed = [
            {key: old[key] for key in ("name", "motifs", "marks", "share", "beta", "push")}
            | {"number": number, "groups": [number], "figures": {}}
            for number, old in enumerate(modules)
        ]
        kinds = {"listed": listed, "gone": [], "dropped_groups": [], "membership": {"directions": directions}}
    return index | {
        "figures": {},
        "census": section(arrays, "census"),
        "risk": section(arrays, "risk") or None,
        "kinds": kinds,
        "blueprint": {"density": density} if density else None,
    }


def as_tuned_network(score: Record) -> Record:
    """A risk score was a tuned network with no decoder and no motif. In format 1 it had no ramps either."""
    ramps, (n_atoms, n_inputs), k = score.get("ramps", {}), score["encoder"].shape, int(score["k"][0])
    features = ramps.get("features", np.zeros(0, np.int64))
    return {
        "ramp_features": features,
        "ramp_starts": ramps.get("start", np.zeros(0)),
        "ramp_ends": ramps.get("end", np.zeros(0)),
        **{name: score[name] for name in ("encoder", "bias", "baseline", "head")},
        "curves": score["context"],
        "decoder": np.zeros((n_atoms, n_inputs - len(features))),
        "motif_weights": np.zeros((0, n_atoms)),
        "motif_bias": np.zeros(0),
        "k": k if k < n_atoms else None,
        "activation": None,
        "context": None,
    }


def from_format_2(index: Record) -> None:
    """To format 3, in place. Each kind listed the membership's groups that it had, which now name their kind."""
    networks: list[Record] = []

    def network_number(score: Record) -> int:
        networks.append(as_tuned_network(score))
        return len(networks) - 1

    index.update(tuned_networks=networks, tuned=None, n_motifs=None)
    index["risk"] = index["risk"] and network_number(index["risk"])
    if (kinds := index["kinds"]) is None:
        return
    membership = kinds["membership"]
    if gate := membership.get("gate"):
        membership = membership["sorter"] | {name: gate[name] for name in ("cut", "is_risk", "prototypes", "blend")}
        membership["network"], membership["prototype_offsets"] = network_number(gate["score"]), gate["offsets"]
        membership["in_residual"] = len(gate["prototypes"]) > 0
    numbers = dict.fromkeys(kinds.pop("dropped_groups"), DROPPED)
    for kind in (*kinds["listed"], *kinds["gone"]):
        numbers |= dict.fromkeys(kind.pop("groups"), kind["number"])
    count = len(membership["offsets" if gate else "directions"])
    kinds["membership"] = membership | {"numbers": [numbers.get(group, NONE) for group in range(count)]}


def is_made_name(name: str, index: Record) -> bool:
    """Older formats did not say who had named a kind. A name of ours began with what is said of a column."""
    titles = "|".join(re.escape(column["title"]) for column in index["columns"])
    said = "=|>|<=|not|has|missing|recorded|high|low|late|early|long|short|rarer|commoner"
    typed = [
        own
        for edit in index["kinds"].get("edits", ())
        for own in (*edit.get("rename", {}).values(), *edit.get("add", ()))
    ]
    return name not in typed and bool(re.match(rf"({titles}) ({said})( |,|$)|(module|atom) \d", name))


def from_format_3(index: Record) -> None:
    """To format 4, in place. The tuned networks were listed, and the parts that used one held its number."""
    networks, tuned, risk = index["tuned_networks"], index["tuned"], index["risk"]
    index["tuned"] = None if tuned is None else networks[tuned] | {"n_motifs": index["n_motifs"]}
    index["risk_network"] = None if risk in (None, tuned) else networks[risk]
    index["gives_risk"], index["reference"] = risk is not None and risk == tuned, index["census"]
    index["sampler"] = index["blueprint"]
    membership = index["kinds"]["membership"] if index["kinds"] else {}
    number, _ = membership.pop("network", None), membership.pop("is_risk", None)
    for kind in index["kinds"]["listed"] if index["kinds"] else ():
        kind["is_named"] = not is_made_name(kind["name"], index)
    if "prototypes" in membership:
        membership["network"] = networks[number]


@dataclass(frozen=True)
class BySorter(Membership):
    """That of models of format 2. A row that passes a gate is of the kind that a linear classifier picks."""

    network: TunedNetwork
    cut: float
    # Where there are prototypes of cases, the gate blends the network's logit with the row's likeness to them.
    prototypes: np.ndarray  # (n or 0, n_features)
    prototype_offsets: np.ndarray  # (n or 0,)
    blend: np.ndarray  # (3,): the weights of the logit and of the likeness, and an offset
    weights: np.ndarray  # (n_classes, n_features)
    offsets: np.ndarray  # (n_classes,)

    def strongest(self, network: Any, x: np.ndarray) -> np.ndarray:
        logit = self.network.logit(x)
        if len(self.prototypes):
            from hhsae_lightning.risk.prototypes import likeness  # it brings scikit-learn

            alike = likeness(x, self.prototypes, self.prototype_offsets)
            logit = self.blend[0] * logit + self.blend[1] * alike + self.blend[2]
        return np.where(logit > self.cut, (x @ self.weights.T + self.offsets).argmax(1), NONE)


def upgraded(index: Record, arrays: Record) -> Record:
    """The index of a model of any format, in today's."""
    index = from_format_1(index, arrays) if index["format"] < 2 else index
    if index["format"] < 3:
        from_format_2(index)
    if index["format"] < 4:
        from_format_3(index)
    return index
