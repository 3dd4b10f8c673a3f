"""Teach the network a motif for each cluster of cases. Its risk does not change at all."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.discovery.cases import cluster_chances
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.model.autoencoder import unit
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.risk.prototypes import Whitening
from hhsae_lightning.risk.rows import TuningRows
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.start import restarted, spare_atoms
from hhsae_lightning.risk.tuning import MIXED_BATCH, PRUNING_ROWS, REAL_BATCH, Phase, Tunable, Tuner, as_tensor, shifted

MIXED_ROWS = 20_000
CASE_SHARE = 0.6  # of the rows that are mixed, so that many of them pass the cut
STEPS = 500
SPARE_ATOMS, FEWEST_SPARE = 3, 8  # for each motif, and in all
ORDINARY_WEIGHT = 0.2  # to miss a row of a kind costs more than to fire on an ordinary one
MARGIN = 2.0  # the activation at which a motif's kind is as likely as an ordinary row
WEAK_LINK = 0.1  # a motif gives up an atom that adds less than this share of what its strongest does


class MotifPhase(Phase):
    """Every motif may read every atom, and the `spare` atoms are tuned afresh to serve them.

    Its own network holds only the spare atoms. The others are fixed, so their activations are worked out once.
    """

    name = "motifs"

    def __init__(
        self,
        network: TunedNetwork,
        spare: np.ndarray,
        rows: TuningRows,
        chances: np.ndarray,
        cases: np.ndarray,
        clusters: np.ndarray,
        settings: RiskSettings,
        random: np.random.Generator,
        device: str,
    ) -> None:
        """`chances` (mixed rows, n_clusters) are all 0 for an ordinary row. The real `cases` are in `clusters`."""
        super().__init__(network, rows, random, device)
        whole, count = Tunable(shifted(network, self.centre), (), device).eval().requires_grad_(False), chances.shape[1]
        shuffled = random.permutation(np.resize(np.arange(len(cases)), max(len(cases), 4 * REAL_BATCH)))
        self.cases = self.centred(network, cases[shuffled], device)
        # The first class is "an ordinary row".
        self.mixed_targets = as_tensor(np.c_[ORDINARY_WEIGHT * ~chances.any(1), chances], device)
        self.case_targets = as_tensor(np.eye(count + 1)[clusters[shuffled] + 1], device)

        is_fixed = as_tensor(~np.isin(np.arange(len(network.bias)), spare), device)
        of_mixed, of_cases, of_real = (
            torch.cat([whole.fire(whole.gates(batch)) * is_fixed for batch in inputs.split(4096)])
            for inputs in (self.mixed, self.cases, self.real)
        )
        self.alive = (of_mixed.any(0) | of_cases.any(0)).nonzero()[:, 0]
        self.mixed_atoms, self.case_atoms = of_mixed[:, self.alive], of_cases[:, self.alive]
        self.residual = self.residual - of_real @ whole.decoder

        served = np.arange(len(spare)) % count  # each spare atom starts towards one cluster's mean
        means = unit((self.case_targets[:, 1:].T @ self.cases).cpu().numpy())
        weights: dict[str, Any] = {
            "encoder": (network.encoder[spare] + means[served]) / 2,
            "bias": np.zeros(len(spare)),
            "decoder": network.decoder[spare],
            "motif_weights": np.c_[np.zeros((count, len(self.alive))), np.eye(count)[served].T / 2],
            "motif_bias": np.zeros(count),
        }
        self.network = Tunable(replace(network, **weights, k=None, activation=None), weights, device)
        self.loss_weights = {
            "clusters": 4.0,
            "ordinary": 0.05,
            "links": 0.002,
            "l1": 5 * settings.l1,
            "reconstruction": settings.reconstruction * settings.network,
        }
        self.steps, self.lr = min(settings.steps, STEPS), settings.lr

    def atoms(self, inputs: Tensor, fixed: Tensor) -> Tensor:
        return torch.cat([fixed, self.network.gates(inputs).relu()], dim=1)

    def loss_terms(self) -> dict[str, Tensor]:
        network, mixed, cases = (
            self.network,
            self.batch_of(self.mixed, MIXED_BATCH),
            self.batch_of(self.cases, REAL_BATCH),
        )
        inputs = torch.cat([self.mixed[mixed], self.cases[cases]])
        atoms = self.atoms(inputs, torch.cat([self.mixed_atoms[mixed], self.case_atoms[cases]]))
        targets = torch.cat([self.mixed_targets[mixed], self.case_targets[cases]])
        motifs, real = F.linear(atoms, network.motif_weights, network.motif_bias), self.batch_of(self.real, REAL_BATCH)
        return {
            "clusters": F.cross_entropy(F.pad(motifs, (1, 0), value=MARGIN), targets),
            "ordinary": (targets[:, 0] > 0).float() @ (motifs - network.motif_bias).sum(1) / len(targets),
            "links": network.motif_weights.sum(),
            "l1": network.encoder.abs().sum(),
            "reconstruction": self.reconstruction(network.gates(self.real[real]).relu(), self.residual[real]),
        }

    def constrain(self) -> None:
        self.network.motif_weights.clamp_(min=0)

    def prune(self) -> dict[str, Tensor]:
        """Each motif gives up its weak atoms, and each of the spare atoms its weak columns."""
        parts = self.network.motif_weights * (self.case_targets[:, 1:].T @ self.atoms(self.cases, self.case_atoms))
        return {"encoder": self.needed_inputs(), "motif_weights": parts > WEAK_LINK * parts.amax(1, keepdim=True)}


def teach_motifs(
    network: TunedNetwork,
    cut: float,
    rows: Rows,
    clusters: np.ndarray,
    whitening: Whitening,
    settings: RiskSettings,
    seed: int,
    tuner: Tuner,
) -> TunedNetwork:
    """The network with new motifs. `clusters` (rows,) numbers the clusters of some cases from 0, and is NONE elsewhere.

    A few hundred cases would be learned by heart, so mixed rows that pass the `cut` are given clusters too.
    """
    settings, count = replace(settings, lessons=min(settings.lessons, MIXED_ROWS)), clusters.max() + 1
    drawn = TuningRows.draw(
        network.autoencoder, whitening.preprocessor.owners, rows, settings, np.random.default_rng(seed), CASE_SHARE
    )
    chances, passes = np.zeros((len(drawn.mixed), count)), network.logit(drawn.mixed) > cut
    chances[passes] = cluster_chances(rows, clusters, whitening, drawn.mixed[passes])

    random, known = np.random.default_rng(seed), clusters != NONE
    spare = spare_atoms(network, drawn.real.x[:PRUNING_ROWS])[: max(SPARE_ATOMS * count, FEWEST_SPARE)]
    network = restarted(network, spare, random)
    phase = MotifPhase(network, spare, drawn, chances, rows.x[known], clusters[known], settings, random, tuner.device)
    fresh = tuner.run(phase)
    network.encoder[spare], network.bias[spare], network.decoder[spare] = fresh.encoder, fresh.bias, fresh.decoder
    links = np.zeros((count, len(network.bias)))
    links[:, np.r_[phase.alive.cpu().numpy(), spare]] = fresh.motif_weights
    return replace(network, motif_weights=links, motif_bias=fresh.motif_bias)
