"""Constraints, protected columns, costs and recourse, on SIMULATED loans."""

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from support import cli, results

from hhsae_lightning import HHSAEClassifier
from hhsae_lightning.decisions.costs import total_costs
from hhsae_lightning.errors import UserError

SIGNS = {"debt": 1, "years": -1}
ALARM = 300


def loans(rows=4000, seed=0):
    """The truth goes against both constraints: it dips at a debt of 40, in a gap, and at the code 99 it jumps."""
    random = np.random.default_rng(seed)
    sex, (cash, bonds) = random.choice(["f", "m"], rows), random.integers(0, 50, (2, rows))
    frame = pd.DataFrame(
        {
            "debt": np.where(random.random(rows) < 0.1, np.nan, random.uniform(0, 60, rows).round(1)),
            "years": np.where(random.random(rows) < 0.05, 99, random.integers(0, 30, rows)),
            "amount": random.integers(100, 3000, rows),
            "job": np.where(random.random(rows) < np.where(sex == "f", 0.8, 0.1), "care", "trade"),
            "late": np.where(random.random(rows) < 0.1, np.nan, random.integers(0, 4, rows)),
            "cash": cash, "bonds": bonds, "assets": cash + bonds, "sex": sex, "age": random.integers(18, 80, rows),
        }
    )  # fmt: skip
    logit = (frame["debt"] / 12 - 2 * frame["debt"].between(38, 46)).fillna(-1) + (frame["late"] - 1).fillna(-2)
    logit += np.where(frame["years"] == 99, 1, -frame["years"] / 15) - frame["assets"] / 40 - 2
    return frame, pd.Series(random.random(rows) < 1 / (1 + np.exp(-logit)), name="bad").astype(int)


NEW, NEW_Y = loans(1500, seed=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (frame, y) = tmp_path_factory.mktemp("loans"), loans()
    frame.join(y).to_csv(folder / "loans.csv", index=False)
    NEW.join(NEW_Y).to_csv(folder / "new.csv", index=False)
    done = cli(
        "data=table", f"data.path={folder}/loans.csv", "data.label=bad", "risk.increasing=[Debt]",
        "risk.decreasing=[years]", "data.protected=[sex,age]", "costs.miss=amount", f"costs.alarm={ALARM}",
        "risk.steps=400", "logger=none", f"hydra.run.dir={folder}/run",
    )  # fmt: skip
    assert done.status == 0, done.err
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return HHSAEClassifier.load(folder / "run")


def by_sql(model, rows, path):
    model.export(path / "model.sql", form="model", table="rows")
    with duckdb.connect() as base:
        base.register("rows", rows.assign(place=range(len(rows))))
        return base.sql((path / "model.sql").read_text()).df().sort_values("place")


def by_onnx(model, rows, path):
    model.export(path / "model.onnx")
    session = onnxruntime.InferenceSession(path / "model.onnx")
    types = {one.name: object if "string" in one.type else float for one in session.get_inputs()}
    given = {name: rows[name].to_numpy(own) for name, own in types.items()}
    return dict(zip((one.name for one in session.get_outputs()), session.run(None, given), strict=True))


@pytest.mark.parametrize("score", [lambda model, rows, _: model.explain(rows, force=True), by_sql, by_onnx])
def test_no_step_goes_against_a_constraint_and_a_gap_is_no_way_out(model, score, tmp_path):
    values = np.sort(np.r_[-1e6, np.random.default_rng(0).uniform(-5, 110, 40), 98, 99, 100, 1e6])
    for name, sign in SIGNS.items():
        typical = next(column.typical for column in model.model_.preprocessor.columns if column.name == name)
        tried = np.r_[values, typical, np.nan]
        rows = NEW[:40].loc[np.arange(40).repeat(len(tried))].assign(**{name: np.tile(tried, 40)})
        scored = score(model, rows.reset_index(drop=True), tmp_path)
        risk = np.reshape(np.asarray(scored["risk"]), (40, -1))
        assert (sign * np.diff(risk[:, :-2]) >= -1e-12).all()
        assert (sign * (risk[:, -3] - risk[:, 0])).mean() > 0.01
        assert (risk[:, -1] >= risk[:, -2] - 1e-12).all()
        assert (np.asarray(scored["flagged"]) == (risk.ravel() >= model.threshold_)).all()
    assert roc_auc_score(NEW_Y, model.decision_function(NEW)) > 0.8


def test_the_report_names_the_column_that_is_best_left_blank_and_the_stand_in_for_sex(folder):
    gaps, proxies = (pd.read_csv(folder / f"run/tables/{name}.csv") for name in ("gaps", "proxies"))
    assert gaps.set_index("column")["against_typical"]["late"] < -0.5
    assert not set(gaps["column"]) & set(SIGNS)
    assert proxies[["column", "feature"]].to_numpy().tolist() == [["sex", "job"]]


def test_a_protected_column_changes_no_output(model):
    assert model.explain(NEW).equals(model.explain(NEW.assign(sex="x", age=NEW["age"][::-1].to_numpy())))
    assert model.explain(NEW).equals(model.explain(NEW.drop(columns=["sex", "age"])))


def test_the_groups_figures_are_those_of_the_decisions(model):
    table = model.check(NEW, NEW_Y).protected
    lines, flagged = table.query("column == 'sex'").set_index("group"), pd.Series(model.predict(NEW))
    assert_allclose(lines["flagged"], flagged.groupby(NEW["sex"]).mean())
    assert_allclose(lines["false_positive_rate"], flagged[NEW_Y == 0].groupby(NEW["sex"]).mean())
    assert_allclose(lines["false_negative_rate"], 1 - flagged[NEW_Y == 1].groupby(NEW["sex"]).mean())
    assert_allclose(lines["mean_risk"], model.explain(NEW)["risk"].groupby(NEW["sex"]).mean())
    assert (table["flagged_low"] < table["flagged"]).all()
    assert table.query("column == 'age'")["group"].str.match("up to|over").tolist() == [True] * 5


def test_the_threshold_costs_nearly_the_least_and_the_kinds_costs_add_up(model, folder):
    risk = model.predict_proba(NEW)[:, 1]

    def cost(threshold):
        return (
            NEW["amount"][(NEW_Y == 1) & (risk < threshold)].sum() + ALARM * ((NEW_Y == 0) & (risk >= threshold)).sum()
        )

    tried = np.linspace(0, 1, 51)
    assert_allclose(
        total_costs(risk, (NEW["amount"] * NEW_Y).to_numpy(), ALARM * (1 - NEW_Y.to_numpy()), tried),
        [*map(cost, tried)],
    )
    assert cost(model.threshold_) < 1.1 * min(map(cost, tried)) < cost(0.5)
    by_kind = pd.read_csv(folder / "run/tables/module_costs.csv")
    assert (
        by_kind[["cost_of_misses", "cost_of_alarms"]].sum(axis=None) == results(folder / "run")["metrics"]["test/cost"]
    )


def test_a_threshold_by_hand_replaces_the_models(model, folder):
    risk = model.predict_proba(NEW)[:, 1]
    assert (model.predict(NEW) == (risk >= model.threshold_)).all()
    assert (
        cli(
            "task=score",
            f"model_dir={folder}/run",
            f"input={folder}/new.csv",
            f"output={folder}/s.csv",
            "threshold=0.6",
        ).status
        == 0
    )
    assert (pd.read_csv(folder / "s.csv")["flagged"] == (risk >= 0.6)).all()
    assert (model.predict(NEW, threshold=0.6) == (risk >= 0.6)).all()


def test_recourse_passes_keeps_types_ranges_and_relations_and_changes_nothing_else(model, folder):
    change, rows = ["debt", "cash", "assets", "job"], NEW[:300].set_axis(range(900, 0, -3))
    found, flagged = model.recourse(rows, change), model.predict(rows) == 1
    assert found.index.equals(rows.index)
    assert found[list(rows)].dtypes.equals(rows.dtypes)
    assert_allclose(found["risk"], model.predict_proba(found, force=True)[:, 1])
    assert (found["found"] == (found["risk"] < model.threshold_)).all()
    assert found["found"][flagged].mean() > 0.8
    assert found[list(rows)].drop(columns=change).equals(rows.drop(columns=change))
    assert found[list(rows)][~flagged | ~found["found"]].equals(rows[~flagged | ~found["found"]])
    assert (found["cash"] + found["bonds"] == found["assets"]).all()
    assert (found["cash"] != rows["cash"]).any()
    assert found["cash"].between(0, 49).all()
    command = ["task=recourse", f"model_dir={folder}/run", f"input={folder}/new.csv", "change=[debt,cash,assets,job]"]
    assert cli(*command, f"output={folder}/changes.csv").status == 0
    assert_allclose(pd.read_csv(folder / "changes.csv")["risk"][:300], found["risk"])


def test_recourse_in_one_column_is_what_trying_every_value_finds(model):
    rows = NEW.dropna()[lambda frame: model.predict(frame) == 1][:40]
    debt = model.model_.preprocessor.columns[0]
    found, values = model.recourse(rows, ["debt"]), np.arange(round(10 * debt.low), 10 * debt.high) / 10
    every = rows.loc[rows.index.repeat(len(values))].assign(debt=np.tile(values, len(rows)))
    passes = model.predict(every, force=True).reshape(len(rows), -1) == 0
    assert 0 < passes.any(1).mean() < 1
    assert (found["found"] == passes.any(1)).all()
    assert_allclose(found["debt"][found["found"]], (passes * values).max(1)[passes.any(1)], atol=0.15)
    assert found["changes"][~found["found"]].str.startswith("no change").all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"risk": {"increasing": ["job"]}}, "levels or text"),
        ({"risk": {"increasing": ["dept"]}}, "'debt'"),
        ({"risk": {"increasing": ["debt"], "decreasing": ["DEBT"]}}, "both"),
        ({"risk": {"increasing": ["debt"], "k_atoms": 4}}, "monotone"),
        ({"risk": {"increasing": ["age"]}, "protected": ["age"]}, "protected"),
        ({"costs": {"miss": 5}}, "both"),
        ({"costs": {"miss": -1, "alarm": 1}}, "above 0"),
        ({"costs": {"miss": "job", "alarm": 1}}, "amounts"),
        ({"threshold": 30}, "between 0 and 1"),
    ],
)
def test_a_wrong_setting_is_refused_before_training(settings, message, monkeypatch):
    monkeypatch.setattr("hhsae_lightning.pipeline.fit.train_autoencoder", None)
    with pytest.raises(UserError, match=message):
        HHSAEClassifier(**settings).fit(NEW, NEW_Y)


def test_recourse_refuses_a_protected_column(model):
    with pytest.raises(UserError, match="protected"):
        model.recourse(NEW, ["age"])
