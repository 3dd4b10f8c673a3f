"""Every fast path against the dense twin."""

import copy

import numpy as np
import pytest
import torch
from numba import njit
from torch.testing import assert_close

from experiments.dense_twin import dense_terms
from hhsae_lightning.model import loss, sparse
from hhsae_lightning.model.fast import vectors
from hhsae_lightning.model.fast.fused import FusedAdam, FusedGradients
from hhsae_lightning.model.network import Network, Shape
from hhsae_lightning.model.settings import ModelSettings

SHAPES = {
    "full": Shape(13, 3, 150, 5, 20, 3),
    "no_l0": Shape(13, 0, 150, 5, 20, 3),
    "k_is_width": Shape(4, 1, 6, 6, 2, 2),
    "k_above_lanes": Shape(9, 2, 700, 300, 8, 2),
    "one_motif": Shape(9, 2, 30, 4, 1, 1),
    "motifs_outnumber_rows": Shape(9, 2, 30, 4, 300, 3),
}


def problem(shape, case="plain"):
    generator = torch.Generator().manual_seed(1)
    network = Network(shape, seed=0)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.1 * torch.randn(weight.shape, generator=generator)
        if case == "few_open":
            network.atoms.gate_bias -= 1.9
            network.motifs.gate_bias -= 0.3
        if case == "ties":  # with a zero encoder the gates tie exactly, whatever the order of the sums
            for tier in (network.atoms, network.motifs):
                tier.encoder.zero_()
                tier.gate_bias.copy_(torch.arange(len(tier.gate_bias)) % 3)
                tier.magnitude_bias.abs_()
    x = torch.randn(40, shape.n_features, generator=generator)
    y = (torch.arange(40) % 5 == 0).long()
    # Random weights per term, so that no wrong gradient hides behind a right one.
    return network, x, y, torch.rand(2, len(loss.TERMS), generator=generator)


def fused_backward(network, weights, x, y, threads=1):
    gradients = FusedGradients(network, weights)
    gradients.threads = threads
    outcome = gradients(x, y)
    for weight, grad in gradients.grads.items():
        weight.grad = grad
    return outcome


@njit
def choose(scores, where, spare):
    """Only a kernel can call the real one."""
    return vectors.choose(scores, where, spare)


def assert_same_gradients(network, twin, **tolerance):
    for (name, weight), other in zip(network.named_parameters(), twin.parameters(), strict=True):
        ours, theirs = (torch.zeros_like(w) if w.grad is None else w.grad for w in (weight, other))
        assert_close(ours, theirs, msg=lambda text, name=name: f"{name}: {text}", **tolerance)


@pytest.mark.parametrize("case", ["plain", "few_open", "ties"])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_fused_step_equals_dense_twin(shape, case):
    network, x, y, weights = problem(shape, case)
    twin = copy.deepcopy(network).double()
    expected = dense_terms(twin, x.double(), stable=True)
    loss.total(expected, y, weights).backward()
    outcome = fused_backward(network, weights, x, y)
    assert_close(outcome.terms, expected.float(), rtol=1e-4, atol=1e-4)
    assert_same_gradients(network, twin, rtol=1e-3, atol=1e-3, check_dtype=False)
    if case == "few_open":
        assert (outcome.atoms.values > 0).sum(1).min() < shape.k_atoms


@pytest.mark.parametrize("small_table", [0, 10**6])
@pytest.mark.parametrize("top_down", [0.0, 0.4])
@pytest.mark.parametrize("case", ["plain", "few_open"])
@pytest.mark.parametrize("shape", [*SHAPES.values(), Shape(13, 3, 150, 5, 20, 3, gated=False)])
def test_sparse_step_equals_dense_twin(shape, case, top_down, small_table, monkeypatch):
    monkeypatch.setattr(sparse, "SMALL_TABLE", small_table)
    network, x, y, weights = problem(shape, case)
    twin = copy.deepcopy(network.double())
    ours = loss.evaluate(network, x.double(), top_down).terms
    theirs = dense_terms(twin, x.double(), top_down)
    assert_close(ours, theirs)
    for terms in (ours, theirs):
        loss.total(terms, y, weights).backward()
    assert_same_gradients(network, twin)


@pytest.mark.parametrize("n", [1, 7, 255, 256, 257, 2048])
def test_choosing_equals_a_stable_sort(n):
    random = np.random.default_rng(n)
    for k in {1, min(n, 12), n}:
        for shift in (-3, 0, 3):
            drawn = random.normal(shift, size=n)
            for scores in np.float32([drawn, drawn.round(), np.exp(8 * drawn), np.full(n, shift)]):
                where, best = np.empty(k, np.int64), np.argsort(-scores, kind="stable")[:k]
                count = choose(scores, where, np.empty((3, n), np.int32))
                assert sorted(where[:count]) == sorted(best[scores[best] > 0])


def test_fused_adam_equals_torch_adam():
    network, x, y, weights = problem(SHAPES["full"])
    twin = copy.deepcopy(network)
    theirs = torch.optim.Adam(twin.parameters(), 1e-2, weight_decay=1e-3)
    gradients = FusedGradients(network, weights)
    ours = FusedAdam(torch.optim.Adam(network.parameters(), 1e-2, weight_decay=1e-3), network, gradients.grads)
    for _ in range(5):
        gradients(x, y)
        for weight, other in zip(network.parameters(), twin.parameters(), strict=True):
            other.grad = gradients.grads[weight].clone()
        ours.step()
        theirs.step()
        twin.normalize()
    assert_close(network.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)
    assert all(not grad.any() for grad in gradients.grads.values())


def test_bf16_ranking_picks_nearly_the_same_atoms_and_keeps_exact_values():
    network, x, y, weights = problem(Shape(160, 3, 256, 8, 16, 2))
    exact = FusedGradients(network, weights)(x, y)
    network.atoms.bf16 = True
    rough = FusedGradients(network, weights)(x, y)
    same = (exact.atoms.indices.sort().values == rough.atoms.indices.sort().values).all(1)
    assert same.float().mean() > 0.75
    assert_close(rough.terms[same], exact.terms[same])


def test_class_weights_reach_their_own_terms():
    def boost(**settings):
        background, rare = loss.coefficients(ModelSettings(**settings), rare=7.0, bridge=3.0)
        return dict(zip(loss.TERMS, (rare / background).tolist(), strict=True))

    assert boost()["motif_l1"] == pytest.approx(3)
    paper = boost(weighted_l1=False)
    assert (paper["fidelity"], paper["direction"], paper["atom_l1"], paper["stiffness"]) == (7, 3, 1, 1)


def test_revival_sends_gradient_to_dead_atoms_alone():
    network, x, _, _ = problem(SHAPES["full"])
    dead = torch.arange(150) < 10
    with torch.no_grad():
        network.atoms.gate_bias[dead] = -5
    loss.evaluate(network, x, dead=dead).terms[:, loss.TERMS.index("revival")].sum().backward()
    moved = network.atoms.encoder.grad.abs().sum(1) > 0
    assert moved[dead].any()
    assert not moved[~dead].any()


@pytest.mark.slow
def test_gradients_do_not_depend_on_the_number_of_threads():
    network, x, y, weights = problem(SHAPES["full"])
    twin = copy.deepcopy(network)
    fused_backward(network, weights, x, y, threads=1)
    fused_backward(twin, weights, x, y, threads=3)
    assert_same_gradients(network, twin, rtol=0, atol=0)
