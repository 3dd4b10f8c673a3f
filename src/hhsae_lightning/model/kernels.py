"""Forward pass, backward pass and Adam for a CPU, in numba. `loss.evaluate` is the readable version.

Rows are shared out among threads first, then units. Each unit sums its rows in order, so the result
does not depend on the number of threads.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, prange

from hhsae_lightning.model.loss import EPS

Array = np.ndarray
Index = int | np.int64
f32 = np.float32
# Reassociation vectorises the sums. NaNs keep their meaning, so that divergence is seen.
FAST = {"reassoc", "contract", "nsz", "arcp"}
serial = njit(fastmath=FAST, cache=True, error_model="numpy")
threaded = njit(fastmath=FAST, cache=True, error_model="numpy", parallel=True)
LANES = 64
FIDELITY, STIFFNESS, DIRECTION, MAGNITUDE, ATOM_L1, MOTIF_L1, ATOM_GATE, MOTIF_GATE, GATE_L1 = range(9)


class Weights(NamedTuple):
    """A tier's parameters, or their gradients."""

    encoder: Array
    decoder: Array
    gate_bias: Array
    log_scale: Array
    magnitude_bias: Array


class Work(NamedTuple):
    """What a tier keeps between the two passes. Each is (batch, k)."""

    indices: Array
    drive: Array
    gates: Array
    values: Array
    d_gates: Array
    d_values: Array
    d_drive: Array


@serial
def dot(a: Array, b: Array) -> np.float32:
    result = f32(0)
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@serial
def add_scaled(out: Array, scale: np.float32, row: Array) -> None:
    for i in range(len(out)):
        out[i] += scale * row[i]


@serial
def offer(best: Array, where: Array, score: np.float32, index: int) -> None:
    """Insert into the falling list `best`, whose last entry is no better. Ties go to the lower index."""
    slot = len(best) - 1
    if score == best[slot] and index > where[slot]:
        return
    while slot > 0 and (score > best[slot - 1] or (score == best[slot - 1] and index < where[slot - 1])):
        best[slot], where[slot] = best[slot - 1], where[slot - 1]
        slot -= 1
    best[slot], where[slot] = score, index


@serial
def choose(scores: Array, where: Array) -> int:
    """Write the places of the largest positive `scores` to `where`, and return how many there are."""
    n, k = len(scores), len(where)
    lanes = np.zeros(LANES, f32)
    for start in range(0, n, LANES):  # a vectorised maximum of every 64th score
        part = scores[start : start + LANES]
        for lane in range(len(part)):
            lanes[lane] = part[lane] if part[lane] > lanes[lane] else lanes[lane]
    floor = f32(0)  # k lanes reach it, so no lane below it holds a winner
    for lane in range(LANES):
        reached = np.int32(0)
        for other in range(LANES):
            reached = np.int32(reached + np.int32(lanes[other] >= lanes[lane]))
        floor = max(floor, lanes[lane] if reached >= k else f32(0))
    best = np.zeros(k, f32)
    where[:] = 0
    for lane in range(LANES):
        if lanes[lane] >= floor:
            for index in range(lane, n, LANES):
                if scores[index] >= max(floor, best[k - 1]):
                    offer(best, where, scores[index], index)
    return int(np.count_nonzero(best))


@serial
def fire(tier: Weights, work: Work, row: Index, slot: int, drive: np.float32) -> None:
    unit = work.indices[row, slot]
    gate = drive + tier.gate_bias[unit]
    if gate > 0:
        size = np.exp(tier.log_scale[unit]) * drive + tier.magnitude_bias[unit]
        work.drive[row, slot], work.gates[row, slot] = drive, gate
        work.values[row, slot] = max(size, f32(0))


@serial
def unfire(tier: Weights, work: Work, row: Index, slot: int, d_value: np.float32, d_gate: np.float32) -> None:
    d_value = d_value if work.values[row, slot] > 0 else f32(0)
    d_gate = d_gate if work.gates[row, slot] > 0 else f32(0)
    work.d_values[row, slot], work.d_gates[row, slot] = d_value, d_gate
    work.d_drive[row, slot] = d_gate + d_value * np.exp(tier.log_scale[work.indices[row, slot]])


@serial
def atom_row(
    tier: Weights, work: Work, row: Index, scores: Array, u: Array, weight: Array, terms: Array, error: Array
) -> None:
    """One row's atoms, from its residual `u`. Leaves the gradient of the reconstruction in `error`."""
    count = choose(scores, work.indices[row])
    gate_error = -u
    error[:] = gate_error
    for slot in range(count):
        unit = work.indices[row, slot]
        fire(tier, work, row, slot, dot(tier.encoder[unit], u))
        add_scaled(error, work.values[row, slot], tier.decoder[unit])
        add_scaled(gate_error, work.gates[row, slot], tier.decoder[unit])
    terms[FIDELITY], terms[ATOM_GATE] = dot(error, error), dot(gate_error, gate_error)
    terms[ATOM_L1], terms[GATE_L1] = work.values[row].sum(), work.gates[row].sum()
    error *= f32(2) * weight[FIDELITY]
    for slot in range(count):
        decoder = tier.decoder[work.indices[row, slot]]
        d_gate = f32(2) * weight[ATOM_GATE] * dot(gate_error, decoder) + weight[GATE_L1]
        unfire(tier, work, row, slot, dot(error, decoder) + weight[ATOM_L1], d_gate)


@serial
def motif_row(tier: Weights, work: Work, row: Index, atoms: Work, weight: Array, terms: Array, pull: Array) -> None:
    """One row's motifs. The gradient of the denoised atoms is `pull[0] * atoms + pull[1] * denoised`."""
    target, places = atoms.values[row], atoms.indices[row]
    drive = np.zeros(len(tier.gate_bias), f32)
    for slot in range(len(target)):
        add_scaled(drive, target[slot], tier.encoder[places[slot]])
    chosen, values, gates = work.indices[row], work.values[row], work.gates[row]
    count = choose(drive + tier.gate_bias, chosen)
    # Each motif's inner product with the atoms, the denoised atoms, and what the gates decode to.
    products = np.zeros((3, len(chosen)), f32)
    overlap, by_values, by_gates = products[0], products[1], products[2]
    for p in range(count):
        fire(tier, work, row, p, drive[chosen[p]])
        for slot in range(len(target)):
            overlap[p] += tier.decoder[chosen[p], places[slot]] * target[slot]
        for q in range(p + 1):
            gram = dot(tier.decoder[chosen[p]], tier.decoder[chosen[q]])
            by_values[p] += gram * values[q]
            by_gates[p] += gram * gates[q]
            if q < p:
                by_values[q] += gram * values[p]
                by_gates[q] += gram * gates[p]
    target_energy = dot(target, target)
    norm, target_norm = np.sqrt(dot(values, by_values) + f32(EPS)), np.sqrt(target_energy + f32(EPS))
    cosine = dot(values, overlap) / (norm * target_norm)
    terms[DIRECTION], terms[MAGNITUDE], terms[MOTIF_L1] = 1 - cosine, (norm - target_norm) ** 2, values.sum()
    terms[MOTIF_GATE] = dot(gates, by_gates) - 2 * dot(gates, overlap) + target_energy
    pull[0] = -weight[DIRECTION] / (norm * target_norm)
    pull[1] = (weight[DIRECTION] * cosine / norm + 2 * weight[MAGNITUDE] * (norm - target_norm)) / norm
    for p in range(count):
        d_value = pull[0] * overlap[p] + pull[1] * by_values[p] + weight[MOTIF_L1]
        unfire(tier, work, row, p, d_value, f32(2) * weight[MOTIF_GATE] * (by_gates[p] - overlap[p]))


@serial
def add_bias_gradients(tier: Weights, grad: Weights, work: Work, row: Index, slot: int) -> None:
    unit, d_value = work.indices[row, slot], work.d_values[row, slot]
    grad.gate_bias[unit] += work.d_gates[row, slot]
    grad.magnitude_bias[unit] += d_value
    grad.log_scale[unit] += d_value * work.drive[row, slot] * np.exp(tier.log_scale[unit])


@serial
def add_atom_gradients(
    tier: Weights, grad: Weights, motif_encoder: Array, atoms: Work, motifs: Work, residual: Array, error: Array,
    first: Index, last: Index,
) -> None:  # fmt: skip
    """Every gradient that is stored by atom, for the atoms in [first, last)."""
    for row in range(len(residual)):
        for slot in range(atoms.indices.shape[1]):
            unit, value = atoms.indices[row, slot], atoms.values[row, slot]
            if first <= unit < last and atoms.gates[row, slot] > 0:
                add_bias_gradients(tier, grad, atoms, row, slot)
                add_scaled(grad.encoder[unit], atoms.d_drive[row, slot], residual[row])
                add_scaled(grad.decoder[unit], value, error[row])
                for p in range(motifs.indices.shape[1]):
                    motif_encoder[unit, motifs.indices[row, p]] += value * motifs.d_drive[row, p]


@serial
def add_motif_gradients(tier: Weights, grad: Weights, atoms: Work, motifs: Work, pull: Array, unit: int) -> None:
    """One motif's gradients. The dense part is summed per partner motif, then applied once."""
    partners = np.zeros(len(tier.decoder), f32)
    for row in range(len(pull)):
        for p in range(motifs.indices.shape[1]):
            if motifs.indices[row, p] == unit and motifs.gates[row, p] > 0:
                add_bias_gradients(tier, grad, motifs, row, p)
                value = motifs.values[row, p]
                for slot in range(atoms.indices.shape[1]):
                    grad.decoder[unit, atoms.indices[row, slot]] += value * pull[row, 0] * atoms.values[row, slot]
                for q in range(motifs.indices.shape[1]):
                    partners[motifs.indices[row, q]] += value * pull[row, 1] * motifs.values[row, q]
    for partner in range(len(partners)):
        if partners[partner] != 0:
            add_scaled(grad.decoder[unit], partners[partner], tier.decoder[partner])


@threaded
def forward_backward(
    atom_tier: Weights, atom_grad: Weights, atoms: Work, motif_tier: Weights, motif_grad: Weights, motifs: Work,
    scores: Array, residual: Array, weights: Array, terms: Array, error: Array, threads: int,
) -> None:  # fmt: skip
    """Fill `terms` (batch, terms) and `error` (batch, features), and add to the tiers' gradients."""
    pull = np.empty((len(residual), 2), f32)
    for row in prange(len(residual)):
        i = np.int64(row)  # prange counts unsigned, which would turn sums of indices into floats
        atom_row(atom_tier, atoms, i, scores[i], residual[i], weights[i], terms[i], error[i])
        motif_row(motif_tier, motifs, i, atoms, weights[i], terms[i], pull[i])
    n_atoms = scores.shape[1]
    for thread in prange(threads):
        t = np.int64(thread)
        first, last = t * n_atoms // threads, (t + 1) * n_atoms // threads
        add_atom_gradients(atom_tier, atom_grad, motif_grad.encoder, atoms, motifs, residual, error, first, last)
        for unit in range(t, len(motif_tier.decoder), threads):
            add_motif_gradients(motif_tier, motif_grad, atoms, motifs, pull, unit)


@serial
def adam_span(weight: Array, grad: Array, mean: Array, square: Array, rates: Array) -> None:
    step, root_bias, decay, beta1, beta2, eps = rates
    for i in range(len(weight)):
        g = grad[i] + decay * weight[i]
        # The state of an unused unit decays into denormals, which many processors handle slowly.
        g = f32(0) if abs(g) < f32(1e-15) else g
        m = beta1 * mean[i] + (f32(1) - beta1) * g
        v = beta2 * square[i] + (f32(1) - beta2) * g * g
        mean[i], square[i] = f32(0) if abs(m) < f32(1e-25) else m, f32(0) if v < f32(1e-35) else v
        weight[i] -= step * m / (np.sqrt(v) * root_bias + eps)
        grad[i] = 0


@threaded
def adam(weight: Array, grad: Array, mean: Array, square: Array, rates: Array, unit_rows: bool) -> None:
    """Update 2-D `weight` and clear `grad` in one sweep; `unit_rows` then rescales each row to norm 1."""
    for row in prange(len(weight)):
        adam_span(weight[row], grad[row], mean[row], square[row], rates)
        if unit_rows:
            scale = f32(1) / np.sqrt(dot(weight[row], weight[row]))
            for i in range(weight.shape[1]):
                weight[row, i] *= scale
