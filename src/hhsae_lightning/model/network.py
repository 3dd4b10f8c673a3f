"""The HH-SAE: a linear context, atoms on what it leaves, and motifs on the atoms."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hhsae_lightning.model.tiers import AtomTier, Firing, MotifTier, SparseCode


@dataclass(frozen=True)
class Shape:
    """All that is needed to rebuild a network. A rank of 0 means no context; 0 motifs, no motif tier."""

    n_features: int
    context_rank: int
    n_atoms: int
    k_atoms: int
    n_motifs: int
    k_motifs: int
    gated: bool = True


class Pass(NamedTuple):
    context: Tensor  # (batch, context_rank)
    background: Tensor  # (batch, n_features): the decoded context
    residual: Tensor  # (batch, n_features), with no gradient
    atoms: Firing
    motifs: Firing


class Network(nn.Module):
    def __init__(self, shape: Shape, seed: int = 0) -> None:
        super().__init__()
        self.shape = shape
        generator = torch.Generator().manual_seed(seed)
        basis = torch.randn(shape.context_rank, shape.n_features, generator=generator)
        basis /= max(shape.n_features, shape.context_rank) ** 0.5
        self.context_encoder = nn.Parameter(basis.clone())  # (context_rank, n_features)
        self.context_decoder = nn.Parameter(basis.clone())
        self.atoms = AtomTier(shape.n_features, shape.n_atoms, shape.k_atoms, shape.gated, generator)
        self.motifs = MotifTier(shape.n_atoms, shape.n_motifs, shape.k_motifs, shape.gated, generator)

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
        motifs = self.motifs(SparseCode(atoms.code.values.detach(), atoms.code.indices))
        return Pass(context, background, residual, atoms, motifs)

    def decoders(self) -> list[nn.Parameter]:
        """The weights whose rows keep unit norm, or the L1 terms could be dodged by rescaling."""
        return [self.atoms.decoder, self.motifs.decoder]

    @torch.no_grad()
    def normalize(self) -> None:
        for decoder in self.decoders():
            decoder.div_(decoder.norm(dim=1, keepdim=True))
