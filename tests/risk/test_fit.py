"""Fits from arrays. All rows are SIMULATED."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import average_precision_score, roc_auc_score

from hhsae_lightning.analysis.risk import run_risk
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.evaluation.classifiers import fit_lightgbm, fit_linear
from hhsae_lightning.risk.distil import Weights, backward, forward
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.student import fit_score
from hhsae_lightning.risk.teacher import fit_teacher, honest_logits

WIDTH = 6
NO_NETWORK = SimpleNamespace(preprocessor=SimpleNamespace(owners=np.arange(WIDTH)))


def features(rows, seed):
    return np.random.default_rng(seed).normal(size=(rows, WIDTH)).astype(np.float32)


def sharp(rows, seed):
    """A corner and a narrow band."""
    x = features(rows, seed)
    return Rows(x, (((x[:, 0] > 1) & (x[:, 1] > 0.8)) | (np.abs(x[:, 2] - 0.5) < 0.05)).astype(int))


def noisy(rows, seed, intercept=-3.0):
    x = features(rows, seed)
    risk = special.expit(intercept + 0.6 * x[:, :4].sum(1))
    return Rows(x, (np.random.default_rng([seed, 1]).random(rows) < risk).astype(int))


def fit(train, val, **settings):
    return fit_score(NO_NETWORK, train, val, RiskSettings(network=False, lessons=20_000, **settings), seed=0)


def test_it_draws_a_corner_and_a_band_and_needs_its_ramps_for_that():
    train, val, test = sharp(4000, 0), sharp(1000, 1), sharp(5000, 2)
    curved, straight = (average_precision_score(test.y, fit(train, val, knots=k).logit(test.x)) for k in (96, 0))
    assert curved > 0.95
    assert straight < curved - 0.05


def test_the_votes_go_to_the_member_that_fits_the_table():
    on_sharp, on_noisy = (fit_teacher(make(3000, 0), make(1500, 1), None, 0) for make in (sharp, noisy))
    assert on_sharp.votes.argmax() == 1
    assert on_noisy.votes.argmax() == 2  # its truth is linear
    assert on_noisy.clarity < 0.35 < 0.65 < on_sharp.clarity


@pytest.mark.parametrize("cases", [1, 4, 30])
def test_a_few_cases_and_no_validation_rows_are_enough(cases):
    x = features(300, 0)
    y = (x[:, 0] >= np.sort(x[:, 0])[-cases]).astype(int)
    risk = fit(Rows(x, y), None).risk(x)
    assert roc_auc_score(y, risk) > 0.95
    assert cases / 3 < risk.sum() < 3 * cases


def test_columns_that_never_vary_give_the_base_rate():
    x, y = np.zeros((40, WIDTH), np.float32), np.arange(40) % 4 // 3
    assert_allclose(fit(Rows(x, y), None).risk(x), 0.25, atol=0.02)


def test_k_atoms_limits_a_rows_atoms():
    train = sharp(1000, 0)
    assert (fit(train, None, k_atoms=2).terms(train.x).atoms != 0).sum(1).max() == 2


def test_with_a_thinned_background_risks_still_sum_to_the_count_of_cases():
    def thinned(seed):
        x, y, _ = noisy(1_200_000, seed, intercept=-8.3)
        kept = (y == 1) | (np.arange(len(y)) % 200 == 0)
        return Rows(x[kept], y[kept], np.where(y[kept] == 1, 1.0, 200.0))

    train, val, fresh = thinned(0), thinned(1), features(100_000, 2)
    expected = special.expit(-8.3 + 0.6 * fresh[:, :4].sum(1)).sum()
    for scorer in (fit(train, val).logit, fit(train, None).logit, fit_linear(train, val), fit_lightgbm(train, val)):
        assert special.expit(scorer(fresh)).sum() == pytest.approx(expected, rel=0.1)


def test_weights_within_a_class_count():
    x, y, _ = noisy(3000, 0)
    weights = np.where((y == 1) & (x[:, 5] > 0), 5.0, 1.0)
    logit = fit(Rows(x, y, weights), None).logit(x)
    assert logit[x[:, 5] > 0.3].mean() - logit[x[:, 5] < -0.3].mean() == pytest.approx(np.log(5), abs=0.5)


def test_honest_logits_do_not_know_their_own_label_or_their_groups():
    x, y = features(300, 0), (np.arange(300) < 60).astype(int)
    twice, groups = Rows(np.r_[x, x], np.r_[y, y]), np.tile(np.arange(300), 2)
    assert roc_auc_score(twice.y, honest_logits(twice, groups, 0)) < 0.62
    assert roc_auc_score(twice.y, honest_logits(twice, None, 0)) > 0.75


@pytest.mark.parametrize("k", [2, 5])
def test_gradients_equal_autograds(k):
    random = np.random.default_rng(0)
    weights = Weights(*(random.normal(size=shape) for shape in ((6, 7), (6, 1), 5)))
    inputs, pull = random.normal(size=(20, 7)), random.normal(size=20)
    logits, atoms = forward(weights, inputs, k)
    leaves = units, bias, head = [torch.tensor(weight, requires_grad=True) for weight in weights]
    drive = units @ torch.tensor(inputs).T + bias
    values, places = drive[1:].topk(k, dim=0)
    plain = drive[0] + (values.relu() * head[places]).sum(0)
    assert_allclose(logits, plain.detach())
    expected = torch.autograd.grad(plain, leaves, torch.tensor(pull))
    for ours, theirs in zip(backward(weights, inputs, atoms, pull), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-12)


def test_the_networks_atoms_find_what_trees_cannot(planted):
    model, data, _ = planted
    control = run_risk(model.fitted, data, RiskSettings(network=False, lessons=20_000, max_rows=6000), seed=0).score
    ours, without = (average_precision_score(data.test.y, s.logit(data.test.x)) for s in (model.risk, control))
    assert ours > 0.9
    assert without < ours - 0.15
