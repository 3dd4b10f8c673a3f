"""Partial labels, searches and other labels, on SIMULATED claims with a SIMULATED analyst."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from support import claims, cli, quick_classifier, results, table_arguments

from hhsae_lightning import HHSAEClassifier, TableDataModule
from hhsae_lightning.errors import UserError

ROWS, NEW = claims(2000), claims(1500, seed=1)
KIND = pd.Series(np.select([ROWS["fraud"] == 0, (ROWS["hour"] < 4) & (ROWS["amount"] > 300)], ["No", "night"], "shop"))
KNOWN = ROWS["fraud"].where(ROWS.index.isin(ROWS.query("fraud == 1").index[:15])).astype("Int64")


def train(folder, name, *more):
    done = cli(*table_arguments(folder / "rows.csv"), "risk.steps=300", f"hydra.run.dir={folder / name}", *more)
    assert done.status == 0, done.err
    return " ".join(done.out.split())


def search(folder, name, output):
    assert cli("task=search", f"model_dir={folder / name}", f"input={folder}/rows.csv", f"output={output}").status == 0
    return pd.read_csv(output)


@pytest.fixture(scope="module")
def rounds(tmp_path_factory):
    """The questions come back as a spreadsheet would save them, and one of them is left open."""
    folder = tmp_path_factory.mktemp("few")
    ROWS.assign(fraud=KNOWN).to_csv(folder / "rows.csv", index=False)
    train(folder, "first")
    first = search(folder, "first", folder / "round1.csv")
    first["answer"] = KIND[first["claim"]].mask(np.arange(20) == 5, "not sure").to_numpy()
    first.sample(frac=1, random_state=0).round(1).to_csv(folder / "round1.csv", index=False, sep=";")
    said = train(folder, "second", f"data.answers=[{folder}/round1.csv]", "data.expected_share=0.08")
    return folder, first, said


def test_fifteen_cases_rank_new_rows_and_claim_no_precision(rounds):
    folder = rounds[0] / "first"
    model = HHSAEClassifier.load(folder)
    assert average_precision_score(NEW["fraud"], model.decision_function(NEW)) > 0.7
    assert len(model.modules_) >= 2
    assert model.modules_[["precision", "rule_precision", "lift"]].isna().all(axis=None)
    assert not model.modules_["confirmed"].any()
    assert not {"risk", "alert_budget", "cases"} & set(results(folder)["tables"])
    assert pd.read_csv(folder / "tables/members.csv")["label"].dropna().unique().tolist() == [1]
    assert "only ranks" in (folder / "report.html").read_text()
    checked = model.check(NEW.drop(columns="fraud"))
    assert "expected" not in {*checked.summary, *checked.modules}


def test_a_search_finds_cases_of_both_kinds_and_never_asks_twice(rounds):
    folder, first, _ = rounds
    assert KNOWN[first["claim"]].isna().all()
    assert KIND[first["claim"]].value_counts()[["night", "shop"]].min() >= 3
    assert first["reasons"].str.contains(" = ").all()
    assert not set(search(folder, "second", folder / "round2.csv")["claim"]) & set(first["claim"])


def test_answers_are_labels_and_names_and_the_run_says_what_they_brought(rounds):
    folder, first, said = rounds
    model, cases = HHSAEClassifier.load(folder / "second"), first["answer"].isin(["night", "shop"]).sum()
    assert f"19 answers brought {cases} new cases and 2 new kinds" in said
    assert results(folder / "second")["data"]["positives"] == {"train": 15 + cases, "val": 0, "test": 0}
    lines = model.explain(ROWS)
    assert (lines["module_name"] == KIND)[ROWS["fraud"] == 1].fillna(False).mean() > 0.75
    assert lines["risk"].mean() == pytest.approx(0.08, abs=1e-3)


def test_in_python_a_search_gives_unknown_rows_under_their_index(rounds):
    rows = ROWS.drop(columns="fraud").set_index(ROWS.index * 7)
    asked = HHSAEClassifier.load(rounds[0] / "first").search(rows, KNOWN.astype(float), rows=20)
    assert sorted(asked.index // 7) == sorted(rounds[1]["claim"])


def test_rows_marked_at_random_give_no_kind():
    y = np.where(np.arange(len(ROWS)) % 133 == 7, 1, np.nan)
    assert len(quick_classifier(ROWS.drop(columns=["claim", "fraud"]), y).modules_) == 0


def prepared(frame, **keys):
    return TableDataModule(frame=frame, label="fraud", id="claim", **keys).prepare()


def test_blank_rows_change_nothing_beside_many_labels_of_both_classes():
    more = pd.concat([ROWS, claims(3000, seed=2).assign(fraud=np.nan)], ignore_index=True)
    assert prepared(more).digest() == prepared(ROWS).digest()


def test_many_marked_cases_get_test_rows_that_stay_through_the_rounds(tmp_path):
    rows = claims(4000).assign(fraud=lambda frame: frame["fraud"].where((frame["fraud"] == 1) & (frame.index % 4 > 0)))
    before = prepared(rows)
    asked = np.r_[before.test.rows[before.test.y == 0][:5], before.train.rows[before.train.y == 0][:5]]
    rows.iloc[asked].drop(columns="fraud").assign(answer="yes").to_csv(tmp_path / "answers.csv", index=False)
    after = prepared(rows, answers=[str(tmp_path / "answers.csv")])
    assert before.test.y.sum() >= 40
    assert set(asked) <= set(after.train.rows[after.train.y == 1])
    assert not set(after.test.rows[after.test.y == 1]) - set(before.test.rows)
    assert set(after.test.rows) == set(before.test.rows) - set(asked)


@pytest.mark.parametrize("keys", [{"positive": ["Night", "shop"]}, {"negative": "no"}])
def test_several_classes_are_all_cases_and_carry_their_names(keys):
    table = prepared(ROWS.assign(fraud=KIND), **keys).table
    assert (table.y == ROWS["fraud"]).all()
    assert pd.Series(table.labelling.names).fillna("No").tolist() == KIND.tolist()


def test_the_kinds_of_a_models_mistakes_say_which_they_are(tmp_path):
    guess = np.where((KIND == "night") | ((ROWS["noise0"] > 1.7) & (KIND == "No")), "yes", "no")
    ROWS.assign(guess=guess).to_csv(tmp_path / "rows.csv", index=False)
    train(tmp_path, "run", "data.prediction=guess", "report.rows=false")
    kinds = pd.read_csv(tmp_path / "run/tables/modules.csv")
    assert "guess" not in HHSAEClassifier.load(tmp_path / "run").feature_names_in_
    assert set(kinds["mistake"][kinds["rule"].str.contains('noise0"? > 1')]) == {"false alarm"}
    assert set(kinds["mistake"]) == {"false alarm", "missed case"}
    assert (kinds["mistake_share"] > 0.9).all()
    assert (
        cli(
            "task=check", f"model_dir={tmp_path}/run", f"input={tmp_path}/rows.csv", f"hydra.run.dir={tmp_path}/c"
        ).status
        == 0
    )
    assert results(tmp_path / "c")["metrics"]["cases"] == ((guess == "yes") != ROWS["fraud"]).sum()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prediction": "amount"}, "not a score"),
        ({"positive": [1, 2]}, "lacks"),
        ({"positive": 1, "negative": 0}, "Keep one"),
        ({"expected_share": 0.1}, "most rows have no label"),
    ],
)
def test_a_setting_that_does_not_suit_the_label_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        prepared(ROWS, **keys)
