"""The defaults here are `model=auto`. A size left as None is chosen from the training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from hhsae_lightning.errors import UserError, check_choice, check_range
from hhsae_lightning.model.parts import ACTIVATIONS, as_spec, bind, plain

PARTS = ("network", "activation", "optimizer", "scheduler")
FOR_TABLES = {"atom_l1": 0.1, "gate": 1.0, "gate_l1": 0.3, "lr": 1e-2, "lr_hold": 0.0, "lr_end": 0.1}
# Embeddings and activations hold no noise columns for a penalty to shut out, and their atoms need longer at full rate.
FOR_VECTORS = {"atom_l1": 0.0, "gate": 0.3, "gate_l1": 0.0, "lr": 3e-3, "lr_hold": 0.6, "lr_end": 0.05}
PRECISIONS = ["32-true", "bf16-mixed", "16-mixed", "bf16-true", "64-true", "32", "64", "16", "bf16"]


@dataclass(frozen=True)
class Shape:
    """All that is needed to rebuild a network. A rank of 0 means no context; 0 motifs, no motif tier."""

    n_features: int
    context_rank: int
    n_atoms: int
    k_atoms: int
    n_motifs: int
    k_motifs: int
    gated: bool = True  # False turns the gated top-k into the plain one
    activation: Any = None  # a dict with a `_target_`; None for the gated top-k

    def __post_init__(self) -> None:
        gated, ungated = ({"_target_": ACTIVATIONS[name]} for name in ("gated_top_k", "top_k"))
        if self.activation in (None, gated):
            object.__setattr__(self, "activation", gated if self.gated else ungated)
        object.__setattr__(self, "gated", self.activation == gated)


@dataclass(frozen=True)
class ModelSettings:
    context_rank: int | None = None
    n_atoms: int | None = None
    k_atoms: int | None = None
    active: int | None = field(default=None, kw_only=True)  # context_rank + k_atoms, to compare ranks at equal cost
    n_motifs: int | None = None  # 0: no motif tier
    k_motifs: int | None = None

    context: str = "principal"  # principal (of the negatives, fixed), trained, or none
    gated: bool = True  # False turns the gated top-k into the plain one
    top_down: float = 0.0  # share of the denoised atoms in the reconstruction
    nonnegative_motifs: bool = field(default=True, kw_only=True)  # in their decoder, since atoms are never negative
    one_hot: bool = True  # else categories are label-encoded
    missing_flags: bool = True

    rare_weight: float | None = None  # of a positive row, in the atoms' terms
    bridge_weight: float | None = None  # of a positive row, in the motifs' terms
    weighted_l1: bool = True  # those two weights also reach the L1 terms
    stiffness: float = 0.01
    direction: float = 1.0
    magnitude: float = 0.1
    atom_l1: float | None = None  # 0.1; for vectors alone, 0
    motif_l1: float = 0.01
    gate: float | None = None  # the auxiliary term that the gates learn from: 1; for vectors alone, 0.3
    gate_l1: float | None = None  # shuts the gates of atoms that only fit noise: 0.3; for vectors alone, 0
    revival: float = 0.0  # AuxK, for atoms that did not fire in the last `dead_epochs`
    dead_epochs: int = 2

    lr: float | None = None  # 0.01; for vectors alone, 0.003
    lr_hold: float | None = None  # the share of the epochs before the rate decays: 0; for vectors alone, 0.6
    lr_end: float | None = None  # it decays exponentially to this share of `lr`: 0.1; for vectors alone, 0.05
    weight_decay: float = 0.0
    batch_size: int = 256
    epochs: int = 20
    epoch_steps: int | str | None = "auto"  # auto: up to 100, and 10 if it only starts the risk; None: all the rows

    # Parts to swap, each a dict with a `_target_`: see parts.py.
    activation: Any = None  # None: the gated top-k
    terms: dict[str, Any] = field(default_factory=dict)  # extra loss terms, by name
    optimizer: Any = None  # None: Adam
    scheduler: Any = None  # None: the decay to `lr_end`
    network: Any = None  # a subclass of Network
    module: Any = None  # `model._target_`: a subclass of HHSAEModule, with the keywords that only it takes

    def __post_init__(self) -> None:
        vars(self).update(plain(vars(self)))
        for name in ("module", *PARTS):
            object.__setattr__(self, name, as_spec(getattr(self, name), f"model.{name}"))
        terms = {name: as_spec(term, f"model.terms.{name}") for name, term in (self.terms or {}).items()}
        object.__setattr__(self, "terms", {name: term for name, term in terms.items() if term is not None})
        if callable(self.activation):
            raise UserError(
                "Each tier builds its own activation. Give model.activation a subclass of hhsae_lightning.Activation, "
                "or functools.partial(that class, keyword=value), and not an instance."
            )
        check_choice("model.context", self.context, ["principal", "trained", "none"])
        counts = "active n_atoms k_atoms k_motifs dead_epochs batch_size epochs"
        if isinstance(self.epoch_steps, str):
            check_choice("model.epoch_steps, unless it is a whole number or null,", self.epoch_steps, ["auto"])
        check_range(self, "model.", counts if self.epoch_steps == "auto" else f"{counts} epoch_steps", 1)
        weights = "stiffness direction magnitude atom_l1 motif_l1 gate gate_l1 revival weight_decay"
        check_range(self, "model.", f"context_rank n_motifs {weights}", 0)
        check_range(self, "model.", "lr lr_end rare_weight bridge_weight", 0, above=True)
        check_range(self, "model.", "top_down lr_hold", 0, 1)
        if self.active and (self.k_atoms or self.active <= (self.context_rank or 0) * (self.context != "none")):
            raise UserError("model.active must be above model.context_rank, and takes the place of model.k_atoms.")
        for tier, k, n in (("atoms", self.k_atoms, self.n_atoms), ("motifs", self.k_motifs, self.n_motifs)):
            if k and n and k > n:
                raise UserError(
                    f"Cannot keep {k} active {tier} out of {n}. Lower model.k_{tier} or raise model.n_{tier}."
                )

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> "ModelSettings":
        """The settings for `model.*` keys. Beside a `_target_`, a key that is no setting goes to that class."""
        own = {name: value for name, value in keys.items() if name not in KEYS}
        for name in () if "_target_" in own else own:
            check_choice("A key of `model`", name, KEYS)
        return cls(**{name: keys[name] for name in KEYS if name in keys}, module=own)

    def filled(self, defaults: Mapping[str, Any] = FOR_TABLES) -> Any:
        """With the `defaults` in place of the settings that were left open."""
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def changed(self) -> dict[str, Any]:
        """The keywords of HHSAEModule that differ from their defaults."""
        defaults = ModelSettings()
        return {name: getattr(self, name) for name in KEYS if getattr(self, name) != getattr(defaults, name)}

    def check_parts(self) -> None:
        """Import every part now, so that a misspelt one fails before the long work."""
        named = {"model._target_": self.module} | {f"model.{name}": getattr(self, name) for name in PARTS}
        named |= {f"model.terms.{name}": term for name, term in self.terms.items()}
        for name, spec in named.items():
            if isinstance(spec, dict):
                ours = ("interval", "monitor") if name == "model.scheduler" else ()
                bind({key: value for key, value in spec.items() if key not in ours}, name)


KEYS = [setting.name for setting in fields(ModelSettings) if setting.name != "module"]


@dataclass(frozen=True)
class TrainerSettings:
    accelerator: str = "auto"  # auto takes a CUDA GPU if there is one
    devices: int = 1  # processes per node; more than one process in all means DDP
    nodes: int = 1
    fused: bool | None = None  # the fast steps; None takes the CPU's where compiling pays, and the plain step on a GPU
    compile: bool = False  # torch.compile the GPU step first: a slower start, a faster step
    progress_bar: bool = True
    checkpoint_seconds: float = 30.0  # between two saves of the checkpoint

    # As in Lightning's Trainer.
    max_steps: int | None = None  # replaces model.epochs
    precision: str = "32-true"
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: str = "norm"
    accumulate_grad_batches: int = 1

    def __post_init__(self) -> None:
        check_choice("trainer.accelerator", self.accelerator, ["auto", "cpu", "gpu"])
        check_range(self, "trainer.", "devices nodes max_steps accumulate_grad_batches", 1)
        check_range(self, "trainer.", "checkpoint_seconds gradient_clip_val", 0)
        check_choice("trainer.precision", str(self.precision), PRECISIONS)
        check_choice("trainer.gradient_clip_algorithm", self.gradient_clip_algorithm, ["norm", "value"])

    @property
    def processes(self) -> int:
        return self.devices * self.nodes
