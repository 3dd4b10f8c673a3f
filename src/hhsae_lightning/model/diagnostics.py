"""What an epoch reports. Sums stay on the device until it ends."""

import torch
from torch import Tensor
from torchmetrics import Metric

from hhsae_lightning.model.loss import PARTS, TERMS, Outcome
from hhsae_lightning.model.network import Shape


class Diagnostics(Metric):
    """Loss parts before weighting, reconstruction error by class, and how each tier is used.

    *Active* is the share of a tier that fires in a row, and *energy* the mean of those activations.
    *Ever active* is the share that fired at all in the epoch.
    """

    full_state_update = False
    sums: Tensor  # (2, len(TERMS)), for background and rare rows
    rows: Tensor  # (2,)
    atoms: Tensor  # (n_atoms,): how often each fired
    motifs: Tensor  # (n_motifs,)

    def __init__(self, shape: Shape) -> None:
        super().__init__(compute_with_cache=False)
        self.n_features = shape.n_features
        sizes = {"sums": (2, len(TERMS)), "rows": (2,), "atoms": (shape.n_atoms,), "motifs": (shape.n_motifs,)}
        for name, size in sizes.items():
            self.add_state(name, torch.zeros(size), dist_reduce_fx="sum")

    def update(self, outcome: Outcome, y: Tensor) -> None:
        terms = outcome.terms.detach()
        self.sums.index_add_(0, y, terms)
        self.rows.index_add_(0, y, terms.new_ones(len(y)))
        for fired, code in ((self.atoms, outcome.atoms), (self.motifs, outcome.motifs)):
            fired.index_add_(0, code.indices.flatten(), code.values.detach().sign().flatten())

    def reset(self) -> None:
        # In place, because a CUDA graph keeps writing to the same memory.
        for state in self.metric_state.values():
            assert isinstance(state, Tensor)
            state.zero_()

    def compute(self) -> dict[str, Tensor]:
        return {name: getattr(self, name).to("cpu", copy=True) for name in self.metric_state}

    def summarize(self, counts: dict[str, Tensor], weights: Tensor) -> dict[str, float]:
        """Named numbers from `compute()` and the loss's coefficients (2, len(TERMS))."""
        sums, by_class = counts["sums"], counts["rows"]
        rows = float(by_class.sum())
        term = dict(zip(TERMS, (sums.sum(0) / rows).tolist(), strict=True))
        values = {part: sum(term[name] for name in names) for part, names in PARTS.items()}
        values |= {name: term[name] for name in ("direction", "magnitude")}
        values |= {"loss": float((sums * weights.cpu()).sum()) / rows, "logic_loss": values["coherence"]}
        errors = sums[:, TERMS.index("fidelity")] / by_class / self.n_features
        values["background_mse"], values["rare_mse"] = errors.tolist()
        for tier, l1 in (("atoms", "atom_l1"), ("motifs", "motif_l1")):
            fired = counts[tier]
            if len(fired):
                per_row = float(fired.sum()) / rows
                values[f"{tier}_active"] = per_row / len(fired)
                values[f"{tier}_ever_active"] = float((fired > 0).float().mean())
                values[f"{tier}_energy"] = term[l1] / per_row if per_row else 0.0
        return values
