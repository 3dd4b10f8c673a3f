import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hhsae_lightning.data.rows import Rows
from hhsae_lightning.evaluation.classifiers import fit_booster
from hhsae_lightning.risk import trees
from hhsae_lightning.risk.teacher import SHARP, SMOOTH
from hhsae_lightning.risk.trees import Trees


def rows(count, seed):
    """Numbers, repeated values and flags, so that cuts fall near zero and between ties."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 9)).astype(np.float32)
    x[:, 3:6], x[:, 6:] = x[:, 3:6].round(), x[:, 6:] > 1
    return Rows(x, (x[:, 0] * x[:, 3] + 2 * x[:, 6] + random.normal(size=count) > 2).astype(int))


@pytest.mark.parametrize("changes", [SMOOTH, SHARP, {}])
@pytest.mark.parametrize("stops_early", [False, True])
def test_logits_equal_lightgbms(changes, stops_early, monkeypatch):
    monkeypatch.setattr(trees, "BLOCK", 500)
    booster = fit_booster(rows(2000, 0), rows(300, 1) if stops_early else None, 0, 60, **changes)
    x = rows(1007, 2).x
    assert_array_equal(Trees(booster)(x), booster.predict(x, raw_score=True))


def test_a_booster_with_no_split_gives_its_base_rate():
    train = Rows(rows(8, 0).x, np.array([1, 1, 0, 0, 0, 0, 0, 0]))
    assert Trees(fit_booster(train, None))(train.x) == pytest.approx(np.log(2 / 6))


def test_too_many_leaves_are_refused():
    with pytest.raises(ValueError, match="257 leaves"):
        Trees(fit_booster(rows(5000, 0), None, rounds=1, num_leaves=257, min_data_in_leaf=1, min_sum_hessian_in_leaf=0))
