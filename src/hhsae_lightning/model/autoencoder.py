"""The trained autoencoder as the later stages use it: NumPy rows in, codes out.

torch takes seconds to import, and scoring with a tuned network has no use for it. So it is imported where it is used.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hhsae_lightning.errors import UserError
from hhsae_lightning.model.settings import Shape

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from hhsae_lightning.model.network import Network, Pass

BATCH_FLOATS = 1 << 20  # the size of the widest array in a batch, whatever the number of atoms


class Codes(NamedTuple):
    context: np.ndarray  # (rows, context_rank)
    atoms: "csr_matrix"  # (rows, n_atoms)
    motifs: "csr_matrix"  # (rows, n_motifs)


def to_sparse(batches: list[Any], width: int) -> "csr_matrix":
    """Pairs of values and indices (rows, k) -> (rows, width)."""
    from scipy.sparse import csr_matrix  # training needs only torch and lightning

    values, indices = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    starts = np.arange(len(values) + 1) * values.shape[1]
    matrix = csr_matrix((values.ravel(), indices.ravel(), starts), (len(values), width))
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix.copy()  # lets go of the zeros


def highest(values: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The `k` highest of each row of `values` (rows, n), cut off at 0, and their places."""
    places = np.argsort(-values, axis=1)[:, :k]
    return np.take_along_axis(values, places, 1).clip(0), places


@dataclass(frozen=True, eq=False)
class Autoencoder:
    """The paper's recipe answers with this. The default one tunes it into a `TunedNetwork`, which has its methods."""

    shape: Shape
    weights: dict[str, np.ndarray]  # the network's state dict
    spec: dict[str, Any] | None = None  # names a user's subclass of Network

    @classmethod
    def of(cls, module: "Network") -> "Autoencoder":
        """`module` is on the CPU, and is frozen here."""
        from hhsae_lightning.model.network import spec_of

        own = cls(module.shape, {name: w.numpy() for name, w in module.state_dict().items()}, spec_of(module))
        vars(own)["module"] = module.eval().requires_grad_(False)
        return own

    @cached_property
    def module(self) -> "Network":
        from hhsae_lightning.model.network import build_network, with_weights

        return with_weights(build_network(self.shape, self.spec, allow_import=True), self.weights)

    @property
    def autoencoder(self) -> "Autoencoder":
        return self

    @property
    def atom_directions(self) -> np.ndarray:
        """(n_atoms, n_features), unit rows."""
        return self.weights["atoms.decoder"]

    atom_decoder = atom_steps = atom_directions  # tuning sets these apart

    @property
    def motif_atoms(self) -> np.ndarray:
        """(n_motifs, n_atoms), unit rows."""
        return self.weights["motifs.decoder"]

    def passes(self, x: np.ndarray) -> Iterator["Pass"]:
        """The network's outputs for the features `x` (rows, n_features), in at least one batch."""
        import torch

        size = max(BATCH_FLOATS // max(self.shape.n_atoms, self.shape.k_atoms * self.shape.n_features), 32)
        for start in range(0, max(len(x), 1), size):
            with torch.no_grad():
                out = self.module(torch.tensor(x[start : start + size], dtype=torch.float32))
            yield out

    def encode(self, x: np.ndarray) -> Codes:
        """Features (rows, n_features) -> the three tiers."""
        tiers = ((out.context, out.atoms.code, out.motifs.code) for out in self.passes(x))
        context, atoms, motifs = map(list, zip(*tiers, strict=True))
        shape = self.shape
        return Codes(np.concatenate(context), to_sparse(atoms, shape.n_atoms), to_sparse(motifs, shape.n_motifs))

    def atom_codes(self, x: np.ndarray) -> "csr_matrix":
        return self.encode(x).atoms

    def motif_codes(self, x: np.ndarray) -> "csr_matrix":
        return self.encode(x).motifs

    def mean_drive(self, x: np.ndarray) -> np.ndarray:
        """The mean over the rows `x` of what each feature adds to each atom -> (n_atoms, n_features)."""
        return self.atom_directions * x.mean(0)

    def context(self, x: np.ndarray) -> np.ndarray:
        """-> (rows, context_rank). A subclass may work it out anywhere in its `forward`."""
        if self.spec is None:
            return x.astype(np.float32, copy=False) @ self.weights["context_encoder"].T
        return np.concatenate([out.context for out in self.passes(x)])

    def residual(self, x: np.ndarray) -> np.ndarray:
        """What the context leaves of `x` (rows, n_features)."""
        if self.spec is None:
            return x.astype(np.float32, copy=False) - self.context(x) @ self.weights["context_decoder"]
        return np.concatenate([out.residual for out in self.passes(x)])

    def through_residual(self, weights: np.ndarray) -> np.ndarray:
        """Weights (n, n_features) on the residual -> the same maps, as weights on the features."""
        return weights @ self.residual_matrix.T

    @cached_property
    def residual_matrix(self) -> np.ndarray:
        """`residual(x)` is `x @` this (n_features, n_features), if the context is linear."""
        width = self.shape.n_features
        matrix, x = self.residual(np.eye(width)), np.random.default_rng(0).normal(size=(8, width))
        if not np.allclose(x @ matrix, self.residual(x), rtol=1e-2, atol=1e-2):
            raise UserError(
                f"The paper's modules are directions, which need a linear context, and that of "
                f"{type(self.module).__name__} is not. Set discovery.membership=activation, or discovery.method=cases."
            )
        return matrix

    def denoised_atoms(self, motifs: "csr_matrix") -> "csr_matrix":
        """The k strongest of the atoms that `motifs` decode to -> (rows, n_atoms)."""
        size = max(BATCH_FLOATS // self.shape.n_atoms, 32)
        batches = (motifs[start : start + size] for start in range(0, max(motifs.shape[0], 1), size))
        return to_sparse([highest(own @ self.motif_atoms, self.shape.k_atoms) for own in batches], self.shape.n_atoms)


def unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
