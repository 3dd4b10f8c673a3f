"""Fits from arrays. All rows are SIMULATED."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import average_precision_score, roc_auc_score

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.evaluation.classifiers import fit_lightgbm, fit_linear
from hhsae_lightning.model.autoencoder import Autoencoder
from hhsae_lightning.model.network import Network, Shape
from hhsae_lightning.model.settings import ModelSettings
from hhsae_lightning.risk.settings import RiskSettings
from hhsae_lightning.risk.stage import fit_risk
from hhsae_lightning.risk.start import dense_atoms
from hhsae_lightning.risk.teacher import fit_teacher, out_of_fold_logits
from hhsae_lightning.risk.tuning import Tuner

WIDTH = 6
UNTRAINED = (
    Autoencoder.of(Network(Shape(WIDTH, 0, 16, 2, 4, 2))),
    SimpleNamespace(owners=np.arange(WIDTH), columns=[], features=range(WIDTH)),
)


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
    val = train.select(slice(0)) if val is None else val
    settings = RiskSettings(network=False, lessons=20_000, **settings)
    return fit_risk(*UNTRAINED, train, val, fit_teacher(train, val, 0), settings, None, 0, Tuner())


def test_it_draws_a_corner_and_a_band_and_needs_its_ramps_for_that():
    train, val, test = sharp(4000, 0), sharp(1000, 1), sharp(5000, 2)
    curved, straight = (average_precision_score(test.y, fit(train, val, knots=k).logit(test.x)) for k in (96, 0))
    assert curved > 0.95
    assert straight < curved - 0.05


def test_the_votes_go_to_the_member_that_fits_the_table():
    on_sharp, on_noisy = (fit_teacher(make(3000, 0), make(1500, 1), 0) for make in (sharp, noisy))
    assert on_sharp.votes.argmax() == 1
    assert on_noisy.votes.argmax() == 2  # its truth is linear
    assert on_noisy.pseudo_r2 < 0.35 < 0.65 < on_sharp.pseudo_r2


@pytest.mark.parametrize("cases", [1, 4, 30])
def test_a_few_cases_and_no_validation_rows_are_enough(cases):
    x = features(300, 0)
    y = (x[:, 0] >= np.sort(x[:, 0])[-cases]).astype(int)
    risk = special.expit(fit(Rows(x, y), None).logit(x))
    assert roc_auc_score(y, risk) > 0.95
    assert cases / 3 < risk.sum() < 3 * cases


def test_columns_that_never_vary_give_the_base_rate():
    x, y = np.zeros((40, WIDTH), np.float32), np.arange(40) % 4 // 3
    assert_allclose(special.expit(fit(Rows(x, y), None).logit(x)), 0.25, atol=0.02)


def test_k_atoms_limits_a_rows_atoms():
    train = sharp(1000, 0)
    assert (dense_atoms(fit(train, None, k_atoms=2), train.x) != 0).sum(1).max() == 2


def test_with_a_thinned_background_risks_still_sum_to_the_count_of_cases():
    def thinned(seed):
        rows = noisy(1_200_000, seed, intercept=-8.3)
        x, y = rows.x, rows.y
        kept = (y == 1) | (np.arange(len(y)) % 200 == 0)
        return Rows(x[kept], y[kept], np.where(y[kept] == 1, 1.0, 200.0))

    train, val, fresh = thinned(0), thinned(1), features(100_000, 2)
    expected = special.expit(-8.3 + 0.6 * fresh[:, :4].sum(1)).sum()
    for scorer in (fit(train, val).logit, fit(train, None).logit, fit_linear(train, val), fit_lightgbm(train, val)):
        assert special.expit(scorer(fresh)).sum() == pytest.approx(expected, rel=0.1)


def test_weights_within_a_class_count():
    rows = noisy(3000, 0)
    x, y = rows.x, rows.y
    weights = np.where((y == 1) & (x[:, 5] > 0), 5.0, 1.0)
    logit = fit(Rows(x, y, weights), None).logit(x)
    assert logit[x[:, 5] > 0.3].mean() - logit[x[:, 5] < -0.3].mean() == pytest.approx(np.log(5), abs=0.5)


def test_out_of_fold_logits_do_not_know_their_own_label_or_their_groups():
    x, y = features(300, 0), (np.arange(300) < 60).astype(int)
    twice, groups = Rows(np.r_[x, x], np.r_[y, y]), np.tile(np.arange(300), 2)
    assert roc_auc_score(twice.y, out_of_fold_logits(Rows(twice.x, twice.y, groups=groups), 0)) < 0.62
    assert roc_auc_score(twice.y, out_of_fold_logits(twice, 0)) > 0.75


@pytest.mark.slow
def test_the_networks_atoms_find_what_trees_cannot(planted):
    model, data, _ = planted
    rows = data.train.arrays(), data.val.arrays()
    control = fit_risk(
        model.network.autoencoder,
        data.preprocessor,
        *rows,
        fit_teacher(*rows, 0),
        RiskSettings(network=False),
        ModelSettings(),
        0,
        Tuner(),
    )
    assert len(control.bias) == len(model.risk.bias)
    ours, without = (average_precision_score(data.test.y, s.logit(data.test.x)) for s in (model.risk, control))
    assert ours > 0.9
    assert without < ours - 0.15
