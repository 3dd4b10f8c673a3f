"""A preprocessor and a trained network: rows in, codes out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.model.network import Network
from hhsae_lightning.model.tiers import SparseCode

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
    network: Network

    @cached_property
    def atom_directions(self) -> np.ndarray:
        """(n_atoms, n_features), unit rows."""
        return self.network.atoms.decoder.detach().numpy()

    @cached_property
    def motif_atoms(self) -> np.ndarray:
        """(n_motifs, n_atoms), unit rows."""
        return self.network.motifs.decoder.detach().numpy()

    def batches(self, rows: int) -> list[slice]:
        shape = self.network.shape
        size = max(BATCH_FLOATS // max(shape.n_atoms, shape.k_atoms * shape.n_features), 32)
        return [slice(start, start + size) for start in range(0, rows, size)]

    @torch.no_grad()
    def encode(self, x: np.ndarray) -> Codes:
        """Features (rows, n_features) -> the three tiers."""
        shape, contexts, atoms, motifs = self.network.shape, [], [], []
        for rows in self.batches(len(x)) or [slice(0)]:
            out = self.network(torch.tensor(x[rows]))
            contexts.append(out.context.numpy())
            atoms.append(to_sparse(out.atoms.code, shape.n_atoms))
            motifs.append(to_sparse(out.motifs.code, shape.n_motifs))
        return Codes(np.concatenate(contexts), sparse.vstack(atoms, format="csr"), sparse.vstack(motifs, format="csr"))

    @cached_property
    def context_path(self) -> tuple[np.ndarray, np.ndarray]:
        """The context's encoder and decoder, each (context_rank, n_features)."""
        return self.network.context_encoder.detach().numpy(), self.network.context_decoder.detach().numpy()

    def background(self, x: np.ndarray) -> np.ndarray:
        """What the context path makes of `x` (rows, n_features)."""
        return x @ self.context_path[0].T @ self.context_path[1]

    def residual(self, x: np.ndarray) -> np.ndarray:
        return x - self.background(x)

    def through_residual(self, weights: np.ndarray) -> np.ndarray:
        """Weights (n, n_features) on the residual -> the same maps, as weights on the features."""
        return weights - weights @ self.context_path[1].T @ self.context_path[0]

    def denoised_atoms(self, motifs: sparse.csr_matrix) -> sparse.csr_matrix:
        """The k strongest of the atoms that `motifs` decode to -> (rows, n_atoms)."""
        shape, parts = self.network.shape, []
        for rows in self.batches(motifs.shape[0]):
            values, indices = torch.from_numpy(motifs[rows] @ self.motif_atoms).topk(shape.k_atoms)
            parts.append(to_sparse(SparseCode(values.relu(), indices), shape.n_atoms))
        return sparse.vstack(parts, format="csr")
