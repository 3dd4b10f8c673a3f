from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import roc_auc_score
from support import FORMULA, SCRIPT, claims, quick_classifier

from experiments.studies.risk import faithfulness
from hhsae_lightning import HHSAE
from hhsae_lightning.data.rows import Rows
from hhsae_lightning.risk.reasons import Attribution, column_effects
from hhsae_lightning.risk.stage import calibrate

ROWS = claims(1500, seed=1)
FORMAT_1 = Path(__file__).parents[1] / "stored/format-1"


def test_the_score_equals_its_plain_twin(model):
    score, x = model.model_.risk, model.model_.preprocessor.transform(ROWS).astype(float)
    logit, own = score.logit(x), score
    x = np.c_[x, np.clip((x[:, own.ramp_features] - own.ramp_starts) / (own.ramp_ends - own.ramp_starts), 0, 1)]
    assert_allclose(logit, own.baseline + x @ own.curves + (x @ own.encoder.T + own.bias).clip(0) @ own.head)


def test_contributions_sum_to_the_logit_and_name_their_features(model):
    terms, lines = model.contributions(ROWS), model.explain(ROWS)
    assert_allclose(terms.groupby("row")["contribution"].sum(), special.logit(lines["risk"]), atol=1e-9)
    assert terms.groupby("row").size().max() <= 2 + (model.model_.risk.head != 0).sum()
    assert terms[terms["term"] != "baseline"]["features"].str.contains(" = |typical values").all()
    assert roc_auc_score(ROWS["fraud"], lines["risk"]) > 0.97


def test_a_rows_score_does_not_depend_on_its_batch(model):
    whole = model.explain(ROWS)
    for rows in (ROWS[7:8], ROWS[::-3]):
        part = model.explain(rows)
        assert_allclose(part["risk"], whole["risk"][rows.index], rtol=1e-12)
        assert part[["module", "reason_1"]].equals(whole.loc[rows.index, ["module", "reason_1"]])


def test_reasons_are_faithful(model):
    stored = model.model_
    assert faithfulness(stored.risk, stored.preprocessor, stored.preprocessor.read(ROWS)) >= 3
    assert set(model.explain(ROWS).nlargest(30, "risk")["reason_1_column"]) <= {"amount", "hour", "shop", SCRIPT}


@pytest.mark.parametrize("stored", [False, True], ids=["new", "format 1"])
def test_effects_sum_to_the_logit_less_that_of_the_average_row(model, stored):
    whole = (HHSAE.load(FORMAT_1 / "model") if stored else model).model_
    x = whole.preprocessor.transform(pd.read_csv(FORMAT_1 / "rows.csv", dtype={"zip": str}) if stored else ROWS)
    baseline = Attribution(whole.risk, whole.preprocessor).average.logit.item()
    assert_allclose(column_effects(whole.risk, whole.preprocessor, x).sum(1), whole.risk.logit(x) - baseline, atol=1e-9)


def test_the_average_row_from_the_stored_quantiles_is_the_mean_of_real_rows(model):
    network, preprocessor = model.model_.risk, model.model_.preprocessor
    mean = network.inputs(preprocessor.transform(claims())).mean(0)
    assert_allclose(Attribution(network, preprocessor).average.inputs[0], mean, atol=0.07)


def test_the_commonest_level_is_a_reason_and_a_number_says_which_way():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"fault": random.choice(["own", "other"], 2500, p=[0.7, 0.3]), "value": random.normal(size=2500)})
    y = (X["fault"] == "own") & (X["value"] < -1)
    lines = quick_classifier(X, y).explain(X[y]).head(100)
    assert lines["reason_1"].str.fullmatch(r"value = -[\d.]+ \(low\)").mean() > 0.9
    assert (lines["reason_2"] == "fault = own").mean() > 0.9


def test_worked_cases_give_the_reasons_of_explain(model, claims_run):
    cases = pd.read_csv(claims_run / "tables/cases.csv", dtype={"id": str}).drop_duplicates("case")
    lines = model.explain(claims().set_index("claim").loc[cases["id"]])
    for name in ("risk", "logit", "reason_1_effect", "reason_2_effect", "reason_3_effect"):
        assert_allclose(cases[name], lines[name])
    assert cases["reason_1"].tolist() == lines["reason_1"].tolist()


def test_curves_are_in_the_users_units_and_show_no_extreme_cell(claims_run):
    curves = pd.read_csv(claims_run / "tables/column_curves.csv")
    assert set(curves["column"].unique()[:4]) == {"amount", "hour", "shop", SCRIPT}
    amount, cells = curves[curves["column"] == "amount"], claims()["amount"]
    assert cells.nsmallest(5).max() < amount["value"].min() < amount["value"].max() < cells.nlargest(5).min()
    assert np.interp(cells.median(), amount["value"], amount["contribution"]) == pytest.approx(0, abs=0.1)
    assert amount["contribution"].iloc[-1] > 1
    assert curves[curves["column"] == "shop"].set_index("level")["contribution"].idxmax().endswith(FORMULA)


@pytest.mark.slow
def test_codes_are_the_same_with_and_without_the_risk_stage():
    X = ROWS[:400].drop(columns=["fraud", "claim"])
    y = ROWS["fraud"][:400]
    settings = {"model": {"epochs": 1}, "random_state": 0}
    plain, scored = HHSAE(**settings).fit(X, y), HHSAE(risk={}, **settings).fit(X, y)
    assert plain.model_.risk is None
    assert scored.model_.risk is not None
    assert (plain.transform(X) == scored.transform(X)).all()


def test_calibration_corrects_a_shifted_score(model):
    score, x = model.model_.risk, model.model_.preprocessor.transform(claims(20_000, seed=2))
    truth = special.expit(0.7 * score.logit(x) + 0.5)
    fitted = calibrate(score, Rows(x, (np.random.default_rng(0).random(len(x)) < truth).astype(int)))
    assert np.abs(special.expit(fitted.logit(x)) - truth).mean() == pytest.approx(0, abs=0.005)


def test_drift_names_the_shifted_columns_and_nothing_else(model):
    for rows in (ROWS, ROWS[:5]):
        assert not model.drift(rows)["drifted"].any()
    drifted = model.drift(ROWS.assign(amount=ROWS["amount"] * 5, zip="99999")).query("drifted")
    assert set(drifted.query("kind == 'column'")["name"]) == {"amount", "zip"}
    assert drifted.query("kind == 'atom'")["psi"].max() > 1
