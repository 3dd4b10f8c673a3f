"""The forward and backward pass for a CPU, in numba. `loss.evaluate` is the readable version.

Rows are shared out among threads first, then units. Each unit sums its rows in order, so the result
does not depend on the number of threads.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from hhsae_lightning.model.fast.vectors import (
    Array,
    Threaded,
    add_rows,
    add_scaled,
    allocating,
    choose,
    dot,
    f32,
    inner_products,
    rescale,
    serial,
    total,
)

EPS = 1e-6  # as in loss.py, which imports torch
Index = int | np.int64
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


class Scratch(NamedTuple):
    """One thread's working memory."""

    spare: Array  # (3, the wider tier), for `choose`
    gate_error: Array  # (n_features,)
    motifs: Array  # (2, n_motifs)
    products: Array  # (3, k_motifs)
    gram: Array  # (k_motifs, k_motifs)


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
    tier: Weights, work: Work, row: Index, scores: Array, u: Array, weight: Array, terms: Array, error: Array,
    scratch: Scratch,
) -> None:  # fmt: skip
    """One row's atoms, from its residual `u`. Leaves the gradient of the reconstruction in `error`."""
    add_scaled(scores, f32(1), tier.gate_bias)
    count, gate_error = choose(scores, work.indices[row], scratch.spare), scratch.gate_error
    for i in range(len(u)):
        error[i] = gate_error[i] = -u[i]
    for slot in range(count):
        unit = work.indices[row, slot]
        fire(tier, work, row, slot, dot(tier.encoder[unit], u))
        add_scaled(error, work.values[row, slot], tier.decoder[unit])
        add_scaled(gate_error, work.gates[row, slot], tier.decoder[unit])
    terms[FIDELITY], terms[ATOM_GATE] = dot(error, error), dot(gate_error, gate_error)
    terms[ATOM_L1], terms[GATE_L1] = total(work.values[row]), total(work.gates[row])
    rescale(error, f32(2) * weight[FIDELITY])
    for slot in range(count):
        decoder = tier.decoder[work.indices[row, slot]]
        d_gate = f32(2) * weight[ATOM_GATE] * dot(gate_error, decoder) + weight[GATE_L1]
        unfire(tier, work, row, slot, dot(error, decoder) + weight[ATOM_L1], d_gate)


@serial
def motif_row(
    tier: Weights, work: Work, row: Index, atoms: Work, weight: Array, terms: Array, pull: Array, scratch: Scratch
) -> None:
    """One row's motifs. The gradient of the denoised atoms is `pull[0] * atoms + pull[1] * denoised`."""
    target, places = atoms.values[row], atoms.indices[row]
    drive, scores, products = scratch.motifs[0], scratch.motifs[1], scratch.products
    drive[:], products[:] = 0, 0
    for slot in range(len(target)):
        add_scaled(drive, target[slot], tier.encoder[places[slot]])
    chosen, values, gates = work.indices[row], work.values[row], work.gates[row]
    for unit in range(len(drive)):
        scores[unit] = drive[unit] + tier.gate_bias[unit]
    count = choose(scores, chosen, scratch.spare)
    # Each motif's inner product with the atoms, the denoised atoms, and what the gates decode to.
    overlap, by_values, by_gates = products[0], products[1], products[2]
    for p in range(count):
        fire(tier, work, row, p, drive[chosen[p]])
        for slot in range(len(target)):
            overlap[p] += tier.decoder[chosen[p], places[slot]] * target[slot]
    inner_products(tier.decoder, chosen[:count], scratch.gram)
    for p in range(count):
        by_values[p], by_gates[p] = dot(scratch.gram[p, :count], values), dot(scratch.gram[p, :count], gates)
    target_energy = dot(target, target)
    norm, target_norm = np.sqrt(dot(values, by_values) + f32(EPS)), np.sqrt(target_energy + f32(EPS))
    cosine = dot(values, overlap) / (norm * target_norm)
    terms[DIRECTION] = 1 - cosine
    terms[MAGNITUDE] = (norm - target_norm) ** 2
    terms[MOTIF_L1] = total(values)
    terms[MOTIF_GATE] = dot(gates, by_gates) - 2 * dot(gates, overlap) + target_energy
    pull[0] = -weight[DIRECTION] / (norm * target_norm)
    pull[1] = (weight[DIRECTION] * cosine / norm + 2 * weight[MAGNITUDE] * (norm - target_norm)) / norm
    for p in range(count):
        d_value = pull[0] * overlap[p] + pull[1] * by_values[p] + weight[MOTIF_L1]
        unfire(tier, work, row, p, d_value, f32(2) * weight[MOTIF_GATE] * (by_gates[p] - overlap[p]))


@serial
def context_row(background: Array, weight: Array, terms: Array, error: Array) -> None:
    terms[STIFFNESS] = dot(background, background)
    rescale(background, f32(2) * weight[STIFFNESS])
    add_scaled(background, f32(1), error)


@serial
def add_bias_gradients(tier: Weights, grad: Weights, work: Work, row: Index, slot: int) -> None:
    unit, d_value = work.indices[row, slot], work.d_values[row, slot]
    grad.gate_bias[unit] += work.d_gates[row, slot]
    grad.magnitude_bias[unit] += d_value
    grad.log_scale[unit] += d_value * work.drive[row, slot] * np.exp(tier.log_scale[unit])


@serial
def add_atom_gradients(
    tier: Weights, grad: Weights, motif_encoder: Array, atoms: Work, motifs: Work, residual: Array, error: Array,
    cells: Array,
) -> None:  # fmt: skip
    """Every gradient that is stored by atom, from `cells` (n, 2) of rows and slots."""
    for cell in range(len(cells)):
        row, slot = cells[cell, 0], cells[cell, 1]
        unit, value = atoms.indices[row, slot], atoms.values[row, slot]
        if atoms.gates[row, slot] > 0:
            add_bias_gradients(tier, grad, atoms, row, slot)
            add_scaled(grad.encoder[unit], atoms.d_drive[row, slot], residual[row])
            add_scaled(grad.decoder[unit], value, error[row])
            for p in range(motifs.indices.shape[1]):
                motif_encoder[unit, motifs.indices[row, p]] += value * motifs.d_drive[row, p]


@serial
def add_motif_gradients(
    tier: Weights, grad: Weights, atoms: Work, motifs: Work, pull: Array, partners: Array, first: Index
) -> None:
    """The gradients of the motifs from `first` on, one for each row of the zeroed `partners` (units, n_motifs).

    The dense part is summed there per partner motif, then applied once.
    """
    for row in range(len(pull)):
        for p in range(motifs.indices.shape[1]):
            unit, value = motifs.indices[row, p], motifs.values[row, p]
            if first <= unit < first + len(partners) and motifs.gates[row, p] > 0:
                add_bias_gradients(tier, grad, motifs, row, p)
                for slot in range(atoms.indices.shape[1]):
                    grad.decoder[unit, atoms.indices[row, slot]] += value * pull[row, 0] * atoms.values[row, slot]
                for q in range(motifs.indices.shape[1]):
                    partners[unit - first, motifs.indices[row, q]] += value * pull[row, 1] * motifs.values[row, q]
    for place in range(len(partners)):
        add_rows(grad.decoder[first + place], partners[place], tier.decoder)


@allocating
def by_unit(indices: Array, n_units: int) -> tuple[Array, Array]:
    """Every (row, slot), sorted by unit so that gradients are written front to back; and where each unit starts."""
    starts, order = np.zeros(n_units + 2, np.int64), np.empty((indices.size, 2), np.int64)
    for unit in indices.flat:
        starts[unit + 2] += 1
    for unit in range(n_units + 1):
        starts[unit + 1] += starts[unit]
    for (row, slot), unit in np.ndenumerate(indices):
        order[starts[unit + 1], 0], order[starts[unit + 1], 1] = row, slot
        starts[unit + 1] += 1
    return order, starts


@allocating
def new_scratch(n_features: int, n_atoms: int, n_motifs: int, k_motifs: int) -> Scratch:
    spare = np.empty((3, max(n_atoms, n_motifs)), np.int32)
    products, gram = np.empty((3, k_motifs), f32), np.empty((k_motifs, k_motifs), f32)
    return Scratch(spare, np.empty(n_features, f32), np.empty((2, n_motifs), f32), products, gram)


@Threaded
def forward_backward(
    atom_tier: Weights, atom_grad: Weights, atoms: Work, motif_tier: Weights, motif_grad: Weights, motifs: Work,
    drives: Array, background: Array, residual: Array, y: Array, coefficients: Array, terms: Array, error: Array,
    threads: int,
) -> None:  # fmt: skip
    """Fill `terms` (batch, terms), add to the tiers' gradients, and replace `background` by its gradient.

    `drives` (batch, n_atoms) is spent, and `error` (batch, n_features) is working memory.
    """
    (batch, n_atoms), n_motifs = drives.shape, len(motif_tier.decoder)
    weights, pull = np.empty((2, terms.shape[1]), f32), np.empty((batch, 2), f32)
    for label in range(2):
        for term in range(terms.shape[1]):
            weights[label, term] = coefficients[label, term] * f32(1 / batch)
    for thread in prange(threads):
        t = np.int64(thread)  # prange counts unsigned, which would turn sums of indices into floats
        scratch = new_scratch(residual.shape[1], n_atoms, n_motifs, motifs.indices.shape[1])
        for i in range(t * batch // threads, (t + 1) * batch // threads):
            weight = weights[y[i]]
            atom_row(atom_tier, atoms, i, drives[i], residual[i], weight, terms[i], error[i], scratch)
            motif_row(motif_tier, motifs, i, atoms, weight, terms[i], pull[i], scratch)
            context_row(background[i], weight, terms[i], error[i])
    order, starts = by_unit(atoms.indices, n_atoms)
    for thread in prange(threads):
        t = np.int64(thread)
        first, last = t * n_atoms // threads, (t + 1) * n_atoms // threads
        own = order[starts[first] : starts[last]]
        add_atom_gradients(atom_tier, atom_grad, motif_grad.encoder, atoms, motifs, residual, error, own)
        start = t * n_motifs // threads
        partners = np.zeros(((t + 1) * n_motifs // threads - start, n_motifs), f32)
        add_motif_gradients(motif_tier, motif_grad, atoms, motifs, pull, partners, start)
