"""The level of the risks on a thinned table. All rows are SIMULATED."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special
from support import tuned_network

from hhsae_lightning.data.domains.planted import PlantedDataModule, PlantedSettings
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.risk.stage import calibration_rows, recalibrate_intercept, sampling_noise

TRUE_BASELINE = np.log(0.001) - 4.5  # for cases 3 above the others, at odds of 1 in 1,000


def line(baseline):
    return replace(tuned_network(1, atoms=0, ramps=0), baseline=[baseline], curves=[3.0])


def sample(cases, others, seed=0):
    """Of a table in which `cases` are expected."""
    random = np.random.default_rng(seed)
    y = np.r_[np.ones(random.poisson(cases), int), np.zeros(others, int)]
    return Rows(random.normal(3 * y)[:, None], y, np.where(y, 1, 1000 * cases / others))


@pytest.mark.parametrize("error", [-0.5, 0.5])
def test_a_large_sample_sets_the_level(error):
    score = recalibrate_intercept(line(TRUE_BASELINE + error), sample(5000, 500_000))
    assert score.baseline.item() == pytest.approx(TRUE_BASELINE, abs=0.08)


def test_one_risky_row_of_a_tiny_sample_does_not_halve_every_risk():
    rows = sample(300, 300)
    rows.x[-1] = 5  # it stands for 1,000 rows, which is more than all the cases
    assert recalibrate_intercept(line(TRUE_BASELINE), rows).baseline > TRUE_BASELINE - np.log(2)


def test_a_score_that_is_sure_of_every_row_keeps_its_level():
    rows = sample(300, 3000)
    rows.x[:] = 1000 * (rows.y[:, None] - 0.5)
    rows.x[-1] = 500
    assert recalibrate_intercept(line(0.0), rows).baseline.item() == pytest.approx(0, abs=1e-3)


def test_the_noise_of_a_thin_sample_is_foretold():
    score = line(TRUE_BASELINE)

    def variances(others):
        samples = [sample(100, others, seed) for seed in range(300)]
        foretold = np.mean([sampling_noise(special.expit(score.logit(rows.x[rows.y == 1])), rows) for rows in samples])
        return foretold, np.var([rows.weights @ (special.expit(score.logit(rows.x)) - rows.y) for rows in samples])

    (noise, thin), (no_noise, whole) = variances(10_000), variances(100_000)
    assert no_noise == 1
    assert noise == pytest.approx(thin / whole, rel=0.3)
    assert noise > 2


def test_training_rows_join_the_validation_rows_only_if_unused_and_split_by_chance():
    data = PlantedDataModule(PlantedSettings(rows=5000, features=10, rank=2), seed=0).prepare()
    taught = data.train.keep_cases(1000, seed=0)
    rows = calibration_rows(data, taught, seed=0)
    assert len(rows.y) == len(data.val) + len(data.train) - 1000
    assert np.bincount(rows.y, rows.weights) == pytest.approx(np.bincount(data.val.y))
    assert not {*map(bytes, rows.x)} & {*map(bytes, taught.x), *map(bytes, data.test.x)}
    for role in ("group", "time"):
        steered = replace(data, table=replace(data.table, **{role: "any"}))
        assert len(calibration_rows(steered, taught, seed=0).y) == len(data.val)
