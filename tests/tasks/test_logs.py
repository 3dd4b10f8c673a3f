"""A SIMULATED log through the command line, the estimators and the exports."""

import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from logs import DAY, START, payments
from support import QUICK, cli, results

from hhsae_lightning import HHSAEClassifier
from hhsae_lightning.reading.notices import DataWarning

CUT = START + 50 * DAY


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the files of docs/logs.md, after its commands have run."""
    folder, (log, customers, logins) = tmp_path_factory.mktemp("log"), payments()
    late = log["time"] >= CUT
    files = {"payments": log, "customers": customers, "logins": logins, "earlier": log[~late]}
    for name, frame in (files | {"this_week": log[late].drop(columns="fraud"), "labelled": log[late]}).items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    page = (Path(__file__).parents[2] / "docs/logs.md").read_text(encoding="utf-8")
    commands = re.findall(r"^python -m hhsae_lightning (.*)", page.split("## Reference")[0].replace("\\\n", ""), re.M)
    assert len(commands) == 4
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for command in commands:
            quick = [] if "task=" in command else [*QUICK, "stages=[discovery,risk,report]"]
            outcome = cli(*command.replace("'", "").split(), *quick)
            assert outcome.status == 0 and "history" not in outcome.err, outcome.err
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return HHSAEClassifier.load(folder / "run")


def test_the_kinds_are_told_in_made_columns_and_counted_in_episodes(folder, model):
    names = {column.name for column in model.model_.fitted.preprocessor.columns}
    assert {"customer_rows_7d", "amount_vs_customer_usual", "terminal_case_share_7d", "age", "logins_rows_7d"} < names
    assert not {"customer", "terminal", "time"} & names
    rules = " ".join(model.modules_["rule"])
    assert "amount_vs_customer_usual" in rules and re.search("terminal_[a-z_]*case", rules)
    assert "labels come after the test begins" in " ".join(results(folder / "run")["data"]["notes"])


def test_scoring_a_piece_with_its_history_equals_scoring_the_whole(folder, model):
    log = pd.read_csv(folder / "payments.csv", parse_dates=["time"])
    late, X = log["time"] >= CUT, log.drop(columns="fraud")
    whole = model.explain(log)[late]
    np.testing.assert_allclose(pd.read_csv(folder / "scored.csv")["risk"], whole["risk"], rtol=1e-4)
    risks = model.predict_proba(X[late], history=(X[~late], log["fraud"][~late]))[:, 1]
    np.testing.assert_allclose(risks, whole["risk"], rtol=1e-4)
    with pytest.warns(DataWarning, match="Pass the rows of the 37d before"):
        model.predict(X[late])


def test_the_query_gives_the_package_s_risks_and_onnx_says_what_it_takes(folder, model, tmp_path):
    with duckdb.connect() as database:
        for name in ("payments", "customers", "logins"):
            database.read_csv(folder / f"{name}.csv").create(name)
        found = database.sql(f"FROM ({(folder / 'model.sql').read_text()}) ORDER BY payment").df()
        model.export(tmp_path / "rules.sql", table="payments")
        assert database.sql((tmp_path / "rules.sql").read_text()).df()["module"].notna().any()
    np.testing.assert_allclose(found["risk"], model.explain(pd.read_csv(folder / "payments.csv"))["risk"], rtol=1e-3)
    pytest.importorskip("onnx")
    assert "takes the history columns as inputs" in " ".join(model.export(tmp_path / "model.onnx"))


def test_synthetic_rows_keep_the_relations_among_made_columns(model):
    rows = model.sample(500, random_state=0).filter(like="customer").astype(float)
    assert (rows["customer_rows_1d"] <= rows["customer_rows_7d"]).all()
    assert (rows["customer_distinct_terminal_30d"] <= rows["customer_rows_30d"]).all()
    assert ((rows["customer_rows_1d"] > 0) == (rows["customer_hours_since_last"] <= 24)).all()
    assert rows["customer_days_since_first_case"][rows["customer_case_share_7d"] > 0].notna().all()
    assert rows["customer_rows_1d"].nunique() > 3


def test_an_estimator_holds_out_the_latest_rows_and_saves_no_row_of_a_frame(tmp_path):
    log, customers, _ = payments()
    log = log[:2500].sample(frac=1, random_state=0).drop(columns="payment")
    X, y, tables = log.drop(columns="fraud"), log["fraud"], {"customers": {"path": customers, "key": "customer"}}
    history = {"time": "time", "entities": "customer", "label_delay": "1d", "tables": tables}
    model = HHSAEClassifier(history=history, model={"epochs": 1, "epoch_steps": 5}, risk={"steps": 20}, random_state=0)
    data = model._split(model._table(X, y, None, None, None), model._recipe(0))
    assert X["time"].iloc[data.train.rows].max() < X["time"].iloc[data.val.rows].min()
    model.fit(X, y).save(tmp_path)
    loaded = HHSAEClassifier.load(tmp_path)
    assert loaded.history["tables"] == {"customers": {"path": None, "key": "customer"}}
    np.testing.assert_array_equal(loaded.set_params(history=history).predict_proba(log), model.predict_proba(log))
    made = model.with_history(X, y)
    assert made.index.equals(X.index) and made["customer_last_was_case"].max() == 1
    assert len(model.check(X[:900], y[:900], history=log).summary)
