"""What an epoch reports. Sums stay on the device until it ends."""

from collections.abc import Callable

import torch
from torch import Tensor

from hhsae_lightning.model.loss import PARTS, TERMS, Outcome
from hhsae_lightning.model.network import Shape
from hhsae_lightning.model.sparse import SparseCode

TIERS = {"atoms": "atom_l1", "motifs": "motif_l1"}  # and the term that sums each one's activations
NAMES = {
    *PARTS, "loss", "direction", "magnitude", "logic_loss", "background_mse", "rare_mse", "activation",
    *(f"{tier}_{figure}" for tier in TIERS for figure in ("active", "ever_active", "energy", "dead")),
}  # fmt: skip


class Diagnostics:
    """The loss, its parts before weighting, the reconstruction error by class, and how each tier is used.

    *Active* is the share of a tier that fires in a row, and *energy* the mean of those activations.
    *Ever active* is the share that fired at all in the epoch.
    """

    def __init__(self, shape: Shape, device: torch.device) -> None:
        self.n_features, self.device = shape.n_features, device
        sizes = {"terms": (2, len(TERMS)), "rows": (2,), "atoms": (shape.n_atoms,), "motifs": (shape.n_motifs,)}
        # Those four are by class or by unit. `add_mean` adds sums named "mean/NAME".
        self.sums = {name: torch.zeros(size, device=device, dtype=torch.float32) for name, size in sizes.items()}

    def add_terms(self, terms: Tensor, y: Tensor) -> None:
        self.sums["terms"].index_add_(0, y, terms.detach().float())

    def add_rows(self, y: Tensor, atoms: SparseCode, motifs: SparseCode) -> None:
        self.sums["rows"].index_add_(0, y, torch.ones_like(y, dtype=torch.float32))
        for tier, code in (("atoms", atoms), ("motifs", motifs)):
            self.sums[tier].index_add_(0, code.indices.flatten(), code.values.detach().sign().flatten().float())

    def add_mean(self, name: str, mean: Tensor, rows: int) -> None:
        if f"mean/{name}" not in self.sums:
            self.sums[f"mean/{name}"] = self.sums["rows"].new_zeros(())
        self.sums[f"mean/{name}"].add_(mean.detach(), alpha=rows)

    def add(self, outcome: Outcome, y: Tensor, loss: Tensor) -> None:
        """All that a fast step yields."""
        self.add_terms(outcome.terms, y)
        self.add_rows(y, outcome.atoms, outcome.motifs)
        self.add_mean("loss", loss, len(y))

    def drain(self, total: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """The sums, each put through `total` to add up the processes. They then start again from zero."""
        sums = {name: total(value.clone()).cpu() for name, value in self.sums.items()}
        for value in self.sums.values():
            value.zero_()  # in place, because a CUDA graph keeps writing to the same memory
        return sums

    def summarize(self, sums: dict[str, Tensor]) -> dict[str, float]:
        """Named numbers from `drain()`; none if no row was counted."""
        rows = float(sums["rows"].sum())
        if not rows:
            return {}
        values = {name[5:]: float(value) / rows for name, value in sums.items() if name.startswith("mean/")}
        if not sums["terms"].any():  # a subclass has a loss of its own
            return values
        term = dict(zip(TERMS, (sums["terms"].sum(0) / rows).tolist(), strict=True))
        values |= {part: sum(term[name] for name in names) for part, names in PARTS.items()}
        values |= {name: term[name] for name in ("direction", "magnitude")} | {"logic_loss": values["coherence"]}
        errors = sums["terms"][:, TERMS.index("fidelity")] / sums["rows"] / self.n_features
        values["background_mse"], values["rare_mse"] = errors.tolist()
        for tier, l1 in TIERS.items():
            fired = sums[tier]
            if len(fired):
                per_row = float(fired.sum()) / rows
                values[f"{tier}_active"] = per_row / len(fired)
                values[f"{tier}_ever_active"] = float((fired > 0).float().mean())
                values[f"{tier}_energy"] = term[l1] / per_row if per_row else 0.0
        return values
