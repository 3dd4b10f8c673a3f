"""task=inspect, task=score and task=sample."""

import csv

import numpy as np
import pandas as pd
import pytest
from support import FORMULA, QUICK, claims, cli, table_arguments

from hhsae_lightning import HHSAE, HHSAEClassifier
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading import cells
from hhsae_lightning.reading.notices import DataWarning

NEW = claims(400, seed=3).drop(columns="fraud")


@pytest.fixture
def use(claims_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    NEW.to_csv("new.csv", index=False)
    return lambda task, *arguments: cli(
        f"task={task}", f"model_dir={claims_run / 'model'}", "output=out.csv", *arguments
    )


def test_inspect_prints_the_reading_and_writes_nothing(claims_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = cli("task=inspect", *table_arguments(claims_file), "data.id=null")
    assert all(words in done.out for words in ("3 levels", "unused: constant", "date", "1800"))
    assert not list(tmp_path.iterdir())


def test_score_streams_any_layout_to_the_same_lines_in_order(use, model, monkeypatch):
    done = use("score", "input=new.csv")
    assert (done.status, done.err) == (0, "")
    whole = pd.read_csv("out.csv", dtype={"claim": str})
    assert whole["claim"].tolist() == NEW["claim"].tolist()
    assert np.allclose(whole["risk"], model.explain(NEW)["risk"])
    assert 0 < whole["module"].count() < 100

    monkeypatch.setattr(cells, "BATCH_CELLS", 30 * 7)
    NEW[NEW.columns[::-1]].assign(extra="x").rename(columns=str.upper).to_csv(
        "other.tsv", sep="\t", index=False, decimal=","
    )
    assert use("score", "input=other.tsv", "data.decimal=comma", "output=out.parquet").status == 0
    parts = pd.read_parquet("out.parquet")
    assert parts["claim"].tolist() == whole["claim"].tolist()
    assert np.allclose(parts["risk"], whole["risk"], rtol=1e-12)


def test_score_takes_unseen_levels_and_warns_of_drift(use):
    NEW.assign(shop=NEW["shop"].mask(NEW.index % 3 == 0, "brand new")).to_csv("new.csv", index=False)
    done = use("score", "input=new.csv")
    assert done.status == 0
    assert "Drift" in done.err
    assert "shop" in done.err


FAILURES = {
    "score input=less.csv": "lacks: 'amount'",
    "score input=late.csv": "has 'lots'",
    "score input=cents.csv budget=5": "'amount' are about",
    "score input=out.csv": "would overwrite",
    "sample module=99": "The valid ones are",
    "sample atoms={9999:1}": "The valid ones are",
    "sample input=new.csv": "say what to change",
    "sample model_dir=nowhere": "no model.json",
}


@pytest.mark.parametrize(("arguments", "message"), FAILURES.items(), ids=FAILURES)
def test_a_failure_keeps_an_existing_output(arguments, message, use, tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "BATCH_CELLS", 30 * 100)
    NEW.drop(columns="amount").to_csv("less.csv", index=False)
    NEW.assign(amount=[*NEW["amount"][:-1], "lots"]).to_csv("late.csv", index=False)
    NEW.assign(amount=NEW["amount"] * 100).to_csv("cents.csv", index=False)
    (tmp_path / "out.csv").write_text("precious")
    done = use(*arguments.split())
    assert (done.status, message in done.err) == (1, True), done.err
    assert (tmp_path / "out.csv").read_text() == "precious"
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("extra", [[], ["carriers=new.csv"], ["synthesis=paper", "atoms={3:1.5}"]], ids=str)
def test_sampled_rows_score_as_their_module(extra, use):
    assert use("sample", "rows=321", "module=1", *extra).status == 0
    made = pd.read_csv("out.csv")
    assert (len(made), set(made["fraud"]), set(made["module"])) == (321, {1}, {1})
    assert use("score", "input=out.csv", "output=back.csv").status == 0
    if "synthesis=paper" not in extra:  # the paper's recipe screens nothing, and its rows need not pass the gate
        assert (pd.read_csv("back.csv")["module"] == 1).mean() > 0.95


def test_a_what_if_keeps_the_rows_and_their_ids(use):
    assert use("sample", "input=new.csv", "module=0", "intensity=2").status == 0
    assert pd.read_csv("out.csv", dtype=str)["claim"].tolist() == NEW["claim"].tolist()


def test_no_cell_of_any_csv_is_a_formula(use, claims_run, tmp_path):
    NEW.assign(claim="@" + NEW["claim"]).to_csv(tmp_path / "new.tsv", index=False)
    assert use("sample", "rows=300").status == use("score", "input=new.tsv", "output=scored.csv").status == 0
    files = [tmp_path / "out.csv", tmp_path / "scored.csv", *claims_run.glob("tables/*.csv")]
    written = {cell for path in files for line in csv.reader(path.read_text().splitlines()) for cell in line}
    assert {f"'{FORMULA}", "'@000001"} <= written
    assert not [cell for cell in written if cell.startswith(("=", "@", "+"))]


def test_a_budget_marks_the_highest_risks_across_batches_and_changes_nothing_else(use, monkeypatch):
    monkeypatch.setattr(cells, "BATCH_CELLS", 30 * 50)
    assert use("score", "input=new.csv", "output=plain.csv").status == 0
    done = use("score", "input=new.csv", "budget=5%")
    lines = pd.read_csv("out.csv")
    assert lines.drop(columns=["alert", "alert_rank"]).equals(pd.read_csv("plain.csv"))
    assert lines[lines["alert"]].sort_values("alert_rank").index.equals(lines["logit"].nlargest(20).index)
    assert f"about {lines['risk'][lines['alert']].sum():.1f} cases" in done.out


def test_a_budget_can_go_by_expected_loss_and_once_for_each_entity(use, model, monkeypatch):
    monkeypatch.setattr(cells, "BATCH_CELLS", 30 * 50)
    done = use("score", "input=new.csv", "budget=10", "value=amount", "once_per=hour")
    lines, rows = pd.read_csv("out.csv"), pd.read_csv("new.csv")
    losses = lines["risk"] * rows["amount"]
    expected = losses[losses.groupby(rows["hour"]).idxmax()].nlargest(10)
    assert lines["alert_rank"].dropna().sort_values().index.equals(expected.index)
    assert lines["expected_loss"].tolist() == pytest.approx(losses.tolist())
    assert f"loss among them is {expected.sum():,.2f}" in done.out
    assert model.explain(rows, budget=10, value="amount", once_per="hour")["alert"].equals(lines["alert"])
    assert "such as budget=200" in use("score", "input=new.csv", "value=amount").err


def test_a_setting_that_the_task_would_ignore_gets_a_warning(use, claims_file):
    done = use("score", "input=new.csv", "model.lr=0.5", "module=1", "data.sep=comma", "threads=1")
    assert done.err.splitlines() == [
        "Warning: task=score ignores model.lr. It is for task=run or task=inspect.",
        "Warning: task=score ignores module. It is for task=sample.",
    ]
    done = cli(*table_arguments(claims_file), *QUICK, "stages=[]", "model_dir=old")
    assert "discovery.keep" in done.err
    assert "risk.steps is ignored" in done.err


@pytest.mark.parametrize("method", ["predict_proba", "predict", "explain", "evidence", "contributions", "transform"])
def test_every_way_of_scoring_refuses_another_unit_unless_forced(claims_run, method):
    score = getattr((HHSAE if method == "transform" else HHSAEClassifier).load(claims_run), method)
    cents = NEW[:60].assign(amount=NEW["amount"] * 100)
    with pytest.raises(UserError, match=r"(?s)'amount' are about \d+ times.*force=True"):
        score(cents)
    with pytest.warns(DataWarning, match="'amount' are about"):
        assert len(score(cents, force=True))
