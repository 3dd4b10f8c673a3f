"""The HH-SAE: a linear context, atoms on what it leaves, and motifs on the atoms."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hhsae_lightning.model.activations import Firing
from hhsae_lightning.model.parts import ACTIVATIONS, bind, refuse_imports
from hhsae_lightning.model.sparse import SparseCode, combine
from hhsae_lightning.model.tiers import AtomTier, MotifTier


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


class Pass(NamedTuple):
    context: Tensor  # (batch, context_rank)
    background: Tensor  # (batch, n_features): the decoded context
    residual: Tensor  # (batch, n_features), with no gradient
    atoms: Firing
    motifs: Firing


class Output(NamedTuple):
    """A `Pass`, and the rows that it rebuilds."""

    context: Tensor
    background: Tensor
    residual: Tensor
    atoms: Firing
    motifs: Firing
    reconstruction: Tensor  # (batch, n_features)


class Network(nn.Module):
    def __init__(self, shape: Shape, seed: int = 0, allow_import: bool = False) -> None:
        """An activation from outside the package needs `allow_import`, since a shape may come from a file."""
        super().__init__()
        if not allow_import:
            refuse_imports(shape.activation)
        activation = bind(shape.activation, "model.activation")
        self.shape = shape
        generator = torch.Generator().manual_seed(seed)
        basis = torch.randn(shape.context_rank, shape.n_features, generator=generator)
        basis /= max(shape.n_features, shape.context_rank) ** 0.5
        self.context_encoder = nn.Parameter(basis.clone())  # (context_rank, n_features)
        self.context_decoder = nn.Parameter(basis.clone())
        self.atoms = AtomTier(shape.n_features, shape.n_atoms, shape.k_atoms, activation, generator)
        self.motifs = MotifTier(shape.n_atoms, shape.n_motifs, shape.k_motifs, activation, generator)

    def fix_context(self, basis: Tensor) -> None:
        """Make the context a fixed projection on orthonormal `basis` (context_rank, n_features)."""
        for weight in (self.context_encoder, self.context_decoder):
            weight.requires_grad_(False).copy_(basis)

    def forward(self, x: Tensor) -> Pass:
        """Split scaled rows (batch, n_features) into the three tiers."""
        context = x @ self.context_encoder.T
        background = context @ self.context_decoder
        residual = x - background.detach()
        atoms = self.atoms(residual)
        # Motifs explain the atoms; they must not bend them to be easier to explain.
        motifs = self.motifs(SparseCode(atoms.values.detach(), atoms.indices))
        return Pass(context, background, residual, atoms, motifs)

    def rebuild(self, x: Tensor, top_down: float = 0.0) -> Output:
        """`forward`, and back to rows. `top_down` is the share of the denoised atoms in them."""
        out: Pass = self(x)
        rebuilt = combine(out.atoms.code, self.atoms.decoder)
        if top_down and self.shape.n_motifs:
            denoised = combine(out.motifs.code, self.motifs.decoder) @ self.atoms.decoder
            rebuilt = torch.lerp(rebuilt, denoised.to(rebuilt.dtype), top_down)
        return Output(*out, out.background + rebuilt)

    def decoders(self) -> list[nn.Parameter]:
        """The weights whose rows keep unit norm, or the L1 terms could be dodged by rescaling."""
        return [self.atoms.decoder, self.motifs.decoder]

    @torch.no_grad()
    def normalize(self) -> None:
        for decoder in self.decoders():
            if decoder.requires_grad:
                decoder.div_(decoder.norm(dim=1, keepdim=True))
