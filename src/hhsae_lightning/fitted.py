"""A preprocessor and a trained network: rows in, codes out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.network import Network, Shape
from hhsae_lightning.model.sparse import SparseCode
from hhsae_lightning.model.tuned import TunedNetwork

ALIGNED = 0.5  # the cosine from which an atom reads what it decodes to
FLATTEST = 0.5  # an atom with a lesser slope is turned as if it had this one, or rows would go far out
BATCH_FLOATS = 1 << 20  # the size of the widest array in a batch, whatever the number of atoms


class Codes(NamedTuple):
    context: np.ndarray  # (rows, context_rank)
    atoms: sparse.csr_matrix  # (rows, n_atoms)
    motifs: sparse.csr_matrix  # (rows, n_motifs)


def to_sparse(code: SparseCode, width: int) -> sparse.csr_matrix:
    """(rows, k) values and indices -> (rows, width)."""
    values, indices = code.values.numpy(), code.indices.numpy()
    starts = np.arange(len(values) + 1) * values.shape[1]
    matrix = sparse.csr_matrix((values.ravel(), indices.ravel(), starts), (len(values), width))
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix.copy()  # lets go of the zeros


@dataclass(frozen=True)
class Fitted:
    preprocessor: Preprocessor
    network: Network  # the autoencoder, as it was trained
    tuned: TunedNetwork | None = None  # its atoms and motifs after tuning; the paper's recipe leaves them as they are
    n_motifs: int | None = None  # the width that a user gave the motifs; by default there is one for each cluster

    @property
    def untuned(self) -> "Fitted":
        return Fitted(self.preprocessor, self.network)

    @property
    def shape(self) -> Shape:
        """The sizes of what `encode` gives."""
        if self.tuned is None:
            return self.network.shape
        n_motifs = len(self.tuned.motif_bias) if self.n_motifs is None else self.n_motifs
        k_motifs = min(self.network.shape.k_motifs, n_motifs)
        return replace(self.network.shape, n_atoms=len(self.tuned.bias), n_motifs=n_motifs, k_motifs=k_motifs)

    @cached_property
    def atom_directions(self) -> np.ndarray:
        """(n_atoms, n_features), unit rows."""
        if self.tuned is None:
            return self.network.atoms.decoder.detach().numpy()
        return F.normalize(self.tuned.decoder).float().numpy()

    @cached_property
    def atom_steps(self) -> np.ndarray:
        """(n_atoms, n_features): the change of a row that turns each atom up by one unit.

        That is the atom's direction, unless tuning has made it read something else. Then it follows the encoder.
        """
        if self.tuned is None:
            return self.atom_directions
        apart = 2 * torch.eye(self.network.shape.n_features)
        high, low = (self.tuned.gates(self.tuned.inputs(rows)).T for rows in (apart, -apart))
        slopes = (high - low) / 4
        steps = (F.normalize(slopes) / slopes.norm(dim=1, keepdim=True).clamp(min=FLATTEST)).float().numpy()
        reads_own = (F.normalize(slopes).numpy() * self.atom_directions).sum(1, keepdims=True) > ALIGNED
        return np.where(reads_own | ~steps.any(1, keepdims=True), self.atom_directions, steps)

    @cached_property
    def atom_decoder(self) -> np.ndarray:
        """(n_atoms, n_features): the atoms times this rebuild the residual."""
        return self.atom_directions if self.tuned is None else self.tuned.decoder.float().numpy()

    @cached_property
    def motif_atoms(self) -> np.ndarray:
        """(motifs, n_atoms), unit rows."""
        if self.tuned is None:
            return self.network.motifs.decoder.detach().numpy()
        return F.normalize(self.tuned.motif_weights).float().numpy()

    def batches(self, rows: int) -> list[slice]:
        shape = self.network.shape
        size = max(BATCH_FLOATS // max(shape.n_atoms, shape.k_atoms * shape.n_features), 32)
        return [slice(start, start + size) for start in range(0, max(rows, 1), size)]

    def tensors(self, x: np.ndarray) -> Iterator[Tensor]:
        return (torch.tensor(x[rows], dtype=torch.float32) for rows in self.batches(len(x)))

    @torch.no_grad()
    def encode(self, x: np.ndarray) -> Codes:
        """Features (rows, n_features) -> the three tiers."""
        shape, contexts, atoms, motifs = self.shape, [], [], []
        for batch in self.tensors(x):
            if self.tuned is None:
                out = self.network(batch)
                context, atom_code, motif_code = out.context, out.atoms.code, out.motifs.code
            else:
                context, values = self.split(batch)[0], self.tuned.fire(self.tuned.gates(self.tuned.inputs(batch)))
                atom_code = SparseCode(values.float(), torch.arange(shape.n_atoms).expand_as(values))
                fired = self.tuned.motifs_from(values).relu().float()
                motif_code = SparseCode(*F.pad(fired, (0, shape.n_motifs - fired.shape[1])).topk(shape.k_motifs))
            contexts.append(context.numpy())
            atoms.append(to_sparse(atom_code, shape.n_atoms))
            motifs.append(to_sparse(motif_code, shape.n_motifs))
        return Codes(np.concatenate(contexts), sparse.vstack(atoms, format="csr"), sparse.vstack(motifs, format="csr"))

    @torch.no_grad()
    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The context and the residual of a batch. A subclass may have worked them out anywhere in its `forward`."""
        if type(self.network) is Network:
            context, background = self.network.context_and_background(x)
            return context, x - background
        out = self.network(x)
        return out.context, out.residual

    def residual(self, x: np.ndarray) -> np.ndarray:
        """What the context leaves of `x` (rows, n_features)."""
        return torch.cat([self.split(batch)[1] for batch in self.tensors(x)]).numpy()

    def background(self, x: np.ndarray) -> np.ndarray:
        return x - self.residual(x)

    def through_residual(self, weights: np.ndarray) -> np.ndarray:
        """Weights (n, n_features) on the residual -> the same maps, as weights on the features."""
        return weights @ self.residual_matrix.T

    @cached_property
    def residual_matrix(self) -> np.ndarray:
        """`residual(x)` is `x @` this (n_features, n_features), if the context is linear."""
        width = self.network.shape.n_features
        matrix, x = self.residual(np.eye(width)), np.random.default_rng(0).normal(size=(8, width))
        if not np.allclose(x @ matrix, self.residual(x), rtol=1e-2, atol=1e-2):
            raise UserError(
                f"The paper's modules are directions, which need a linear context, and that of "
                f"{type(self.network).__name__} is not. Set discovery.membership=activation, or discovery.method=cases."
            )
        return matrix

    def denoised_atoms(self, motifs: sparse.csr_matrix) -> sparse.csr_matrix:
        """The k strongest of the atoms that `motifs` decode to -> (rows, n_atoms)."""
        shape, parts = self.network.shape, []
        for rows in self.batches(motifs.shape[0]):
            values, indices = torch.from_numpy(motifs[rows] @ self.motif_atoms).topk(shape.k_atoms)
            parts.append(to_sparse(SparseCode(values.relu(), indices), shape.n_atoms))
        return sparse.vstack(parts, format="csr")
