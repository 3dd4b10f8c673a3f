import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from hhsae_lightning.evaluation.intervals import Bootstrap, holm, share_interval
from hhsae_lightning.evaluation.metrics import alert_budget, calibration_error, classification_metrics

RANDOM = np.random.default_rng(0)
Y = (RANDOM.random(400) < 0.2).astype(int)
SCORES = (Y + RANDOM.normal(size=400)).round(1)  # with many ties


def test_each_draw_equals_scikit_learn_on_the_resampled_groups():
    groups = np.arange(400) // 3
    resampled = Bootstrap(Y, groups)
    weights = resampled.weights[groups].T[:10]
    assert_allclose(resampled.auc(SCORES)[:10], [roc_auc_score(Y, SCORES, sample_weight=w) for w in weights])
    assert_allclose(
        resampled.auprc(SCORES)[:10], [average_precision_score(Y, SCORES, sample_weight=w) for w in weights]
    )


def test_repeating_rows_within_groups_does_not_narrow_the_interval():
    once = Bootstrap(Y, np.arange(400)).auc(SCORES)
    assert_allclose(Bootstrap(Y.repeat(4), np.arange(400).repeat(4)).auc(SCORES.repeat(4)), once)


def test_holm_and_wilson():
    assert_allclose(holm(np.array([0.04, 0.01, 0.03, 0.9])), [0.09, 0.04, 0.09, 0.9])
    assert_allclose(
        share_interval(np.float64(0.25), np.float64(40)), stats.binomtest(10, 40).proportion_ci(method="wilson")
    )


def test_metrics_on_a_case_worked_by_hand():
    y, scores = np.array([1, 0, 1, *[0] * 8, 1, 0]), -np.arange(13.0)
    expected = {"auc": 20 / 30, "auprc": (1 + 2 / 3 + 3 / 12) / 3, "recall_at_90": 2 / 3, "best_f1": 2 / 3}
    assert classification_metrics(y, scores) == pytest.approx(expected)
    assert alert_budget(y, scores)["cases"].tolist() == [1, 1, 1, 2]
    assert calibration_error(np.tile([0, 1], 50), np.full(100, 0.2)) == pytest.approx(0.3)
