"""All rows here are SIMULATED."""

import numpy as np
import pandas as pd
import pytest
from made_runs import STORED
from scipy import stats
from support import claims

from hhsae_lightning import HHSAE
from hhsae_lightning.evaluation import unusual
from hhsae_lightning.evaluation.unusual import Ordinary

NEW = claims(2000, seed=1)


def test_the_distance_is_mahalanobis_and_a_wide_table_keeps_its_order(monkeypatch):
    random = np.random.default_rng(0)
    x = (random.normal(size=(4000, 3)) @ random.normal(size=(3, 30)) + random.normal(size=(4000, 30))).astype("f4")
    fitted = Ordinary.fit(x, np.ones(len(x)), np.ones(30, bool))
    covariance = np.cov(x.T, bias=True)
    inverse = np.linalg.inv(covariance + np.eye(30) * unusual.FLOOR * covariance.trace() / 30)
    plain = np.einsum("ri,ij,rj->r", x - x.mean(0), inverse, x - x.mean(0))
    np.testing.assert_allclose(fitted.distance(x), plain, rtol=2e-3)
    monkeypatch.setattr(unusual, "MOST_AXES", 5)
    wide = Ordinary.fit(x, np.ones(len(x)), np.ones(30, bool))
    assert wide.axes.shape == (30, 5)
    assert stats.spearmanr(wide.distance(x), plain).statistic > 0.98
    np.testing.assert_allclose([fitted.spread(), wide.spread()], [x.std(0)] * 2, rtol=0.05)
    np.testing.assert_allclose(wide.parts(x).sum(1), wide.distance(x), rtol=1e-3)


def test_rows_like_the_training_rows_spread_evenly_from_0_to_1(model):
    scored = model.explain(NEW)
    for least in (0.1, 0.5, 0.9):
        assert (scored["unusual"] > least).mean() == pytest.approx(1 - least, abs=0.04)
    assert (scored["unusual_columns"].notna() == (scored["unusual"] >= 0.9)).all()


def test_an_odd_value_is_named_and_a_later_date_is_not_odd(model):
    rows = NEW[NEW["fraud"] == 0][:50]
    odd = model.explain(rows.assign(noise3=9))
    assert odd["unusual"].min() > 0.99
    assert odd["unusual_columns"].str.startswith("noise3 = 9").all()
    pd.testing.assert_series_equal(
        model.explain(rows.assign(day="2031-01-01"))["unusual"], model.explain(rows)["unusual"]
    )


def test_an_earlier_format_leaves_the_columns_empty_and_its_check_says_why():
    old = HHSAE.load(STORED.with_name("format-2"))
    assert old.explain(NEW[:5])[["unusual", "unusual_columns"]].isna().all(axis=None)
    assert "cannot look for new kinds" in repr(old.check(NEW[:300]))
    assert "cannot look for new kinds" in repr(old.check(NEW[:300], ["pending"] * 300))
