"""The default way to find kinds, on SIMULATED tables."""

import re

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support import FORMULA, QUICK, SCRIPT, claims, cli, quick_classifier, results

from experiments.shifted import shifted
from hhsae_lightning import HHSAE, TableDataModule
from hhsae_lightning.discovery.confirm import is_range_of_dates
from hhsae_lightning.errors import UserError


def found(model, frame):
    return model.explain(frame)["module"].fillna(-1).to_numpy(int)


def test_kinds_match_planted_subtypes(planted):
    model, data, truth = planted
    cases = data.test.select(data.test.y == 1)
    assert adjusted_rand_score(truth.subtype[cases.rows], model.assign_part(cases)) >= 0.93
    assert all(kind.motifs and kind.figures.stability > 0.9 for kind in model.kinds)


@pytest.mark.parametrize("cases", [[150], [80, 50, 30], [20, 20, 20]], ids=str)
def test_it_finds_and_confirms_as_many_kinds_as_there_are(cases):
    frame, kind = shifted(cases, 0)
    model = quick_classifier(frame, kind >= 0)
    assert model.modules_["confirmed"].tolist() == [True] * len(cases)
    new, truth = shifted(cases, 1)
    assert (pd.crosstab(truth, found(model, new)).drop(index=-1, columns=-1).max(axis=1) > 0.7 * np.array(cases)).all()


@pytest.mark.parametrize("cases", [60, 600])
def test_shuffled_labels_have_no_kind(cases):
    frame, kind = shifted([cases], 0, rows=4000)
    assert quick_classifier(frame, np.random.default_rng(0).permutation(kind >= 0)).modules_.empty


@pytest.mark.parametrize("cohort", ["x0 > 1e9", "x0 > -1e9"])
def test_an_empty_or_total_cohort_has_no_kind(cohort):
    frame, kind = shifted([100], 0)
    assert quick_classifier(frame, kind >= 0, discovery={"cohort": cohort}).modules_.empty


@pytest.mark.slow
def test_with_no_risk_score_a_cohort_gets_a_gate_of_its_own():
    frame, kind = shifted([100], 0)
    model = HHSAE(model={"epochs": 1, "epoch_steps": 20}, discovery={"cohort": "x7 > 1.3"}, random_state=0)
    inside = found(model.fit(frame, kind >= 0), frame) >= 0
    assert (frame["x7"][inside] > 1.1).all()
    assert inside[frame["x7"] > 1.5].all()


def test_rules_names_cards_and_evidence_speak_in_the_users_terms(model, claims_run):
    table, rows = model.modules_, claims()
    assert len(table) == table["name"].nunique() == 2
    assert all(words in " | ".join(table["name"]) for words in ("amount >", "hour <=", f"{SCRIPT} >", FORMULA))
    for line in table.itertuples():
        assert duckdb.from_df(rows).filter(line.rule).df()["fraud"].mean() == pytest.approx(
            line.rule_precision, abs=0.2
        )
    card = pd.read_csv(claims_run / "tables/module_features.csv").query("column == 'amount'").iloc[0]
    assert float(card["background"]) == pytest.approx(np.exp(5), rel=0.1)
    assert float(card["typical"]) > 4 * float(card["background"])
    rows = rows.query("fraud == 1")
    chain, codes = model.evidence(rows), model.encode(rows)
    assert chain["row"].nunique() > 0.9 * len(rows)
    hours = chain[chain["column"] == "hour"]
    assert len(hours)
    assert hours["evidence"].str.split(" (", regex=False).str[0].tolist() == [
        f"hour = {rows['hour'].iloc[row]}" for row in hours["row"]
    ]
    assert np.allclose(codes.atoms.toarray()[chain["row"], chain["atom"]], chain["atom_activation"])


@pytest.mark.slow
def test_a_small_run_cross_fits_names_its_members_by_line_and_scores_against_a_truth(tmp_path):
    frame, kind = shifted([35, 35], 0)
    frame = frame.assign(case=(kind >= 0).astype("Int64").mask(kind.index % 7 == 0), truth=kind)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    arguments = [f"data.path={tmp_path}/rows.csv", "data.label=case", "subtypes.truth=truth", "stages=[]"]
    assert cli(*arguments, *QUICK, "risk.steps=300", f"hydra.run.dir={tmp_path}/run").status == 0
    run = results(tmp_path / "run")
    assert run["statements"]["confirmation"] == "cross_fit"
    assert (run["metrics"]["modules/cases"], run["metrics"]["modules/confirmed"]) == (frame["case"].sum(), 2)
    members = pd.read_csv(tmp_path / "run/tables/members.csv")
    assert members["label"].tolist() == frame["case"].iloc[members["line"] - 2].tolist()
    assert members["label"].sum() == frame["case"].sum()
    assert pd.read_csv(tmp_path / "run/tables/subtypes.csv").set_index("features")["f1"]["modules"] > 0.7


def test_examples_name_their_kinds_and_split_one_that_looked_whole():
    frame, kind = shifted([120, 60, 60], 0)
    frame["x11"] += np.where(kind == 0, np.where(frame.index % 2, 2.0, -2.0), 0)
    truth = np.select([(kind == 0) & (frame.index % 2 == 1), kind == 0, kind == 1], ["Up", "Down", "Second"], None)
    examples = pd.Series(truth).dropna().groupby(truth[pd.notna(truth)]).head(5).reindex(frame.index)
    model = quick_classifier(frame, kind >= 0, kinds=examples)
    names = model.explain(frame)["module_name"]
    assert all((names[truth == name] == name).mean() > 0.75 for name in ("Up", "Down", "Second"))
    assert "x4" in names[kind == 2].mode()[0] or "x5" in names[kind == 2].mode()[0]
    with pytest.raises(UserError, match="names no case"):
        quick_classifier(frame, kind >= 0, kinds=np.where(kind < 0, "Ordinary", None))


@pytest.mark.parametrize("sure", [False, True])
def test_one_cause_is_one_kind_whatever_structure_the_background_has(sure):
    """Three columns follow the season, which makes tight clusters of any rows."""
    random = np.random.default_rng(0)
    season = random.integers(4, size=4000)
    X = pd.DataFrame({name: np.array(list("abcd"))[season] for name in ("season", "billed", "claimed")})
    X = X.assign(age=random.normal(size=4000), urban=random.choice(["yes", "no"], 4000), noise=random.normal(size=4000))
    y = (X["age"] > 0.5) & (X["urban"] == "yes") & (sure | (random.random(4000) < 0.35))
    [kind] = quick_classifier(X, y).modules_.itertuples()
    assert (
        set(re.findall(r'"(\w+)"', kind.rule)) == set(re.findall(r'"(\w+)"', kind.name_condition)) == {"age", "urban"}
    )
    picked = duckdb.from_df(X.assign(y=y)).filter(kind.rule).df()["y"]
    assert (kind.rule_held_out, kind.rule_rows, kind.rule_precision) == (
        False,
        len(picked),
        pytest.approx(picked.mean()),
    )


def test_a_range_of_dates_alone_is_not_confirmed():
    random = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(700, size=600), "D")
    data = TableDataModule(
        frame=pd.DataFrame({"day": days, "birth": days[::-1], "y": random.random(600) < 0.2}), label="y"
    )
    preprocessor = data.prepare().preprocessor
    assert is_range_of_dates("day > DATE '2021-01-01' AND day <= DATE '2021-02-01'", preprocessor)
    assert not is_range_of_dates("birth > DATE '2021-01-01'", preprocessor)
