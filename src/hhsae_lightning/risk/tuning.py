"""Tune the network by gradient descent: first its risk, on a teacher's logits, and later a motif for each kind.

Both keep the autoencoder's own task, which is to rebuild the residual from a few atoms.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from hhsae_lightning.data.rows import Rows, step_share
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.progress import progress
from hhsae_lightning.risk.inputs import CASE_SHARE, draw_chances, mixed_rows
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.start import restarted, spare_atoms
from hhsae_lightning.threads import torch_on_one_thread

MIXED_BATCH, REAL_BATCH = 256, 64
USUAL_ROWS = 60_000  # mixed ones
MOST_FLOATS = 60_000_000  # of the mixed rows' inputs
TEMPERATURE = 3.0  # between matching risks, which ignores the order of safe rows, and matching logits, which chases it
RISK_WEIGHT = 8.0
ACTIVITY = 0.1  # the penalty on the atoms' activations, beside the error in rebuilding the residual
WEAK_COLUMNS = 0.02  # the share of an atom's power that it gives up, weakest columns first
WEAK_ATOM = 0.05  # an atom leaves the risk if it moves it by less than this share of what the strongest does
RISK_SHARE = 2 / 3  # the most of the dictionary that the risk may take, so that some atoms are left for the motifs
PRUNING_ROWS = 2048
MOTIF_STEPS = 800
MOTIF_WEIGHT = 4.0
SPARE_ATOMS, FEWEST_SPARE = 3, 8  # for each motif, and in all
ORDINARY_WEIGHT = 0.2
MARGIN = 2.0  # the activation at which a motif's kind is as likely as an ordinary row
QUIET = 0.05  # the penalty on what atoms add to the motifs of ordinary rows
LINK_L1 = 0.002
MOTIF_L1 = 5.0
WEAK_LINK = 0.1  # a motif gives up an atom that adds less than this share of what its strongest does


@dataclass(frozen=True)
class TuningRows:
    """Rows in random order, so that any slice is a fair batch."""

    mixed: np.ndarray  # (rows, n_features): training rows that took some of their columns from another
    real: Rows  # training rows, with the rarer class drawn more often
    residual: np.ndarray  # of the real rows
    owners: np.ndarray  # (n_features,): each feature's column

    @classmethod
    def draw(
        cls,
        fitted: Fitted,
        train: Rows,
        settings: RiskSettings,
        random: np.random.Generator,
        case_share: float = CASE_SHARE,
        residual_share: float = 0.0,
    ) -> "TuningRows":
        (rows, width), owners = train.x.shape, fitted.preprocessor.owners
        wanted = max(3 * rows, min(100 * rows, round(USUAL_ROWS * step_share(width))))
        count = min(settings.lessons, wanted, MOST_FLOATS // (width + settings.knots))
        mixed, chosen = mixed_rows(train, owners, count, random, case_share), random.random(count) < residual_share
        if chosen.any():  # swapped columns break a strong background, so these rows mix only what it leaves
            residual = fitted.residual(train.x)
            mixed[chosen] = mixed_rows(replace(train, x=residual), owners, chosen.sum(), random, case_share)
            mixed[chosen] += (train.x - residual)[random.integers(rows, size=chosen.sum())]
        real = train.select(random.choice(rows, count // 2 + 1, p=draw_chances(train)))
        return cls(mixed, real, fitted.residual(real.x), owners)


def centred_inputs(network: TunedNetwork, rows: TuningRows) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs of the mixed rows and of the real ones, less their mean, and that mean. Descent is faster on these."""
    device = network.encoder.device
    mixed, real = (
        torch.cat([network.inputs(batch.to(device)) for batch in torch.from_numpy(x).split(4096)])
        for x in (rows.mixed, rows.real.x)
    )
    centre = mixed.mean(0)
    return mixed.sub_(centre), real.sub_(centre), centre


def shifted(network: TunedNetwork, by: Tensor) -> TunedNetwork:
    """The same network, for inputs from which `by` (n_inputs,) was taken off."""
    return replace(network, bias=network.bias + network.encoder @ by, baseline=network.baseline + network.curves @ by)


def some(rows: Tensor, count: int, random: np.random.Generator) -> slice:
    first = random.integers(max(len(rows) - count, 0) + 1)
    return slice(first, first + count)


def reconstruction_loss(network: TunedNetwork, atoms: Tensor, residual: Tensor, variance: float) -> Tensor:
    """The share of the residual's `variance` that the `atoms` (rows, n_atoms) miss, plus a price on their activity."""
    error = F.mse_loss(atoms @ network.decoder, residual, reduction="sum")
    return (error + ACTIVITY * variance**0.5 * atoms.sum()) / (variance * len(atoms))


def needed_inputs(network: TunedNetwork, inputs: Tensor, owners: np.ndarray) -> Tensor:
    """Which inputs each atom keeps (n_atoms, n_inputs): it gives up the columns that hardly move it where it fires."""
    fires = network.fire(network.gates(inputs)) > 0
    columns, owners = np.unique(network.owners(owners), return_inverse=True)
    power = inputs.new_empty(len(network.bias), len(columns))
    power[:, owners] = network.encoder.square() * (fires.T.float() @ inputs.square())
    for column in np.flatnonzero(np.bincount(owners) > 1):  # a column's inputs can cancel
        own = np.flatnonzero(owners == column)
        power[:, column] = (F.linear(inputs[:, own], network.encoder[:, own]).square() * fires).sum(0)
    rising, order = power.sort(dim=1)
    up_to_here = torch.empty_like(power).scatter_(1, order, rising.cumsum(1))
    return (up_to_here > WEAK_COLUMNS * power.sum(1, keepdim=True))[:, owners]


def descend(
    weights: list[Tensor], loss: Callable[[], Tensor], constrain: Callable[[int], None], steps: int, lr: float
) -> None:
    """Adam, at a rate that falls to zero over the second half. `constrain(step)` is called after each step."""
    optimizer = torch.optim.Adam(
        [weight.requires_grad_() for weight in weights], lr, betas=(0.9, 0.99), eps=1e-6, fused=True
    )
    with torch_on_one_thread(), torch.enable_grad():  # more threads only slow down products this small
        for step in progress("Tuning", range(steps)):
            optimizer.param_groups[0]["lr"] = lr * min(2 * (1 - step / steps), 1)
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
            with torch.no_grad():
                constrain(step)


def tune_risk(
    network: TunedNetwork,
    rows: TuningRows,
    teacher_logits: np.ndarray,
    base_logit: float,
    trust: float,
    settings: RiskSettings,
    seed: int,
    device: str = "cpu",
) -> TunedNetwork:
    """Teach it the `teacher_logits` of the mixed rows. The real rows' labels count too, with a weight of `trust`."""
    network, random = network.to(device, torch.float32), np.random.default_rng(seed)
    mixed, real, centre = centred_inputs(network, rows)
    residual, labels, logits = (
        torch.tensor(a, dtype=torch.float32, device=device) for a in (rows.residual, rows.real.y, teacher_logits)
    )
    network = replace(shifted(network, centre), baseline=logits.mean(0, keepdim=True))
    variance = float(residual.square().sum(1).mean()) + 1e-6
    # Agreement counts most halfway between the base rate and an even chance.
    targets = torch.sigmoid((logits - base_logit / 2) / TEMPERATURE)
    oversampling = float(labels.mean().logit(1e-4)) - base_logit
    gentleness = (1 + trust) / 2  # the patterns of a noisy table are faint, so all else pulls less there
    steps = min(settings.steps, max(len(mixed) // 40, 300))
    kept_inputs, in_risk = torch.ones_like(network.encoder), torch.ones_like(network.head)
    is_trained, directions = network.decoder.any(1, keepdim=True), network.decoder.clone()
    own = [] if network.activation is None else list(network.activation.train().parameters())

    def loss() -> Tensor:
        taught, shown = some(mixed, MIXED_BATCH, random), some(real, REAL_BATCH, random)
        inputs, count = torch.cat([mixed[taught], real[shown]]), len(targets[taught])
        atoms = network.fire(gates := network.gates(inputs))
        of_mixed, of_real = network.logit_from(inputs, atoms).tensor_split([count])
        risk = TEMPERATURE**2 * F.binary_cross_entropy_with_logits(
            (of_mixed - base_logit / 2) / TEMPERATURE, targets[taught]
        )
        if trust:
            risk = risk + trust * F.binary_cross_entropy_with_logits(of_real + oversampling, labels[shown])
        total = RISK_WEIGHT * risk + gentleness * settings.l1 * network.encoder.abs().sum()
        if settings.network:
            total = total + gentleness**2 * settings.reconstruction * reconstruction_loss(
                network, atoms[count:], residual[shown], variance
            )
        penalty = None if network.activation is None else network.activation.penalty(gates)
        return total if penalty is None else total + penalty

    def prune(step: int) -> None:
        """Halfway through, weak atoms leave the risk, and every atom gives up its weak columns."""
        network.decoder.copy_(torch.where(is_trained, directions, network.decoder))  # or they would lose their meaning
        if step == steps // 2:
            kept_inputs[:] = needed_inputs(network, mixed[:PRUNING_ROWS], rows.owners)
            strength = network.fire(network.gates(mixed[:PRUNING_ROWS])).std(0) * network.head.abs()
            most = max(min(settings.n_atoms, int(RISK_SHARE * len(strength))), 1)
            in_risk[:] = (strength > WEAK_ATOM * strength.max()) & (strength >= strength.topk(most).values[-1])
        if step >= steps // 2:
            network.encoder.mul_(kept_inputs)
            network.head.mul_(in_risk)

    weights = [network.encoder, network.bias, network.decoder, network.baseline, network.curves, network.head, *own]
    descend(weights, loss, prune, steps, gentleness * settings.lr)
    return shifted(network, -centre).to("cpu", torch.float64)


def tune_motifs(
    network: TunedNetwork,
    rows: TuningRows,
    chances: np.ndarray,
    cases: np.ndarray,
    clusters: np.ndarray,
    settings: RiskSettings,
    seed: int,
    device: str = "cpu",
) -> TunedNetwork:
    """Give the network a motif for each cluster, in place of any that it had. Its risk does not change at all.

    `chances` (mixed rows, n_clusters) are each mixed row's chances of the clusters, and all 0 for an ordinary row.
    `cases` (cases, n_features) are real ones, and `clusters` (cases,) their numbers.
    Every motif may read every atom, and the atoms that do least for the network are tuned afresh to serve them.
    """
    random, count = np.random.default_rng(seed), chances.shape[1]
    spare = spare_atoms(network, rows.real.x[:PRUNING_ROWS])[: max(SPARE_ATOMS * count, FEWEST_SPARE)]
    start = restarted(network, spare, random)
    tuned = start.to(device, torch.float32)
    mixed, real, centre = centred_inputs(tuned, rows)
    shuffled = random.permutation(np.resize(np.arange(len(cases)), max(len(cases), 4 * REAL_BATCH)))
    known = tuned.inputs(torch.tensor(cases[shuffled], device=device)) - centre
    tuned = shifted(tuned, centre)

    def other_atoms(inputs: Tensor) -> Tensor:
        atoms = torch.cat([tuned.fire(tuned.gates(batch)) for batch in inputs.split(4096)])
        atoms[:, spare] = 0
        return atoms

    fixed = [other_atoms(inputs) for inputs in (mixed, known, real)]
    alive = (fixed[0].any(0) | fixed[1].any(0)).nonzero()[:, 0]
    residual = torch.tensor(rows.residual, device=device)
    variance, left = float(residual.square().sum(1).mean()) + 1e-6, residual - fixed[2] @ tuned.decoder
    fixed = [atoms[:, alive] for atoms in fixed[:2]]
    # The first class is "an ordinary row". To miss a row of a kind costs more than to fire on an ordinary one.
    of_mixed = torch.tensor(np.c_[ORDINARY_WEIGHT * ~chances.any(1), chances], dtype=torch.float32, device=device)
    of_known = F.one_hot(torch.tensor(clusters[shuffled], device=device) + 1, count + 1).float()

    served = torch.arange(len(spare), device=device) % count  # each spare atom starts towards one cluster's mean
    means = F.normalize(of_known[:, 1:].T @ known)
    fresh = replace(
        tuned,
        encoder=(tuned.encoder[spare] + means[served]) / 2,
        bias=torch.zeros_like(tuned.bias[spare]),
        decoder=tuned.decoder[spare],
        motif_weights=torch.cat([known.new_zeros(count, len(alive)), F.one_hot(served, count).T / 2], dim=1),
        motif_bias=known.new_zeros(count),
        k=None,
        activation=None,
    )
    steps = min(settings.steps, MOTIF_STEPS)
    kept_inputs, kept_links = torch.ones_like(fresh.encoder), torch.ones_like(fresh.motif_weights)

    def atoms_of(inputs: Tensor, others: Tensor) -> Tensor:
        return torch.cat([others, fresh.gates(inputs).relu()], dim=1)

    def loss() -> Tensor:
        taught, shown = some(mixed, MIXED_BATCH, random), some(known, REAL_BATCH, random)
        atoms = atoms_of(torch.cat([mixed[taught], known[shown]]), torch.cat([fixed[0][taught], fixed[1][shown]]))
        targets, motifs = torch.cat([of_mixed[taught], of_known[shown]]), fresh.motifs_from(atoms)
        total = MOTIF_WEIGHT * F.cross_entropy(F.pad(motifs, (1, 0), value=MARGIN), targets)
        parts_on_ordinary = (targets[:, 0] > 0).float() @ (motifs - fresh.motif_bias).sum(1) / len(targets)
        total = total + QUIET * parts_on_ordinary + LINK_L1 * fresh.motif_weights.sum()
        total = total + MOTIF_L1 * settings.l1 * fresh.encoder.abs().sum()
        if settings.network:
            shown = some(real, REAL_BATCH, random)
            rebuilding = reconstruction_loss(fresh, fresh.gates(real[shown]).relu(), left[shown], variance)
            total = total + settings.reconstruction * rebuilding
        return total

    def prune(step: int) -> None:
        """Halfway through, each motif gives up its weak atoms, and each of the fresh atoms its weak columns."""
        fresh.motif_weights.clamp_(min=0)
        if step == steps // 2:
            parts = fresh.motif_weights * (of_known[:, 1:].T @ atoms_of(known, fixed[1]))
            kept_links[:] = parts > WEAK_LINK * parts.amax(1, keepdim=True)
            kept_inputs[:] = needed_inputs(fresh, mixed[:PRUNING_ROWS], rows.owners)
        if step >= steps // 2:
            fresh.encoder.mul_(kept_inputs)
            fresh.motif_weights.mul_(kept_links)

    weights = [fresh.encoder, fresh.bias, fresh.decoder, fresh.motif_weights, fresh.motif_bias]
    descend(weights, loss, prune, steps, settings.lr)
    fresh = shifted(fresh, -centre).to("cpu", torch.float64)
    start.encoder[spare], start.bias[spare], start.decoder[spare] = fresh.encoder, fresh.bias, fresh.decoder
    links = torch.zeros(count, len(start.bias), dtype=torch.float64)
    links[:, np.r_[alive.cpu().numpy(), spare]] = fresh.motif_weights
    return replace(start, motif_weights=links, motif_bias=fresh.motif_bias)
