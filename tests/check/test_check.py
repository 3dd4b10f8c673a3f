"""All rows here are SIMULATED, by the generator that made the model's training rows."""

import copy
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import average_precision_score, roc_auc_score
from support import claims

from hhsae_lightning.check.advice import Commands
from hhsae_lightning.check.figures import expected_cases
from hhsae_lightning.check.stage import check
from hhsae_lightning.check.verdicts import compare
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.discovery.confirm import Assignment
from hhsae_lightning.discovery.kinds import KindFigures, Kinds
from hhsae_lightning.errors import UserError
from hhsae_lightning.estimators.notebook import check_frame
from hhsae_lightning.evaluation.groups import by_value, period_rows
from hhsae_lightning.pipeline.labelled import frame_part, labelled_part
from hhsae_lightning.pipeline.model import ModelFigures

NEW = claims(2500, seed=1)
NIGHT = (NEW["hour"] < 4) & (NEW["amount"] > 300)


def checked(model, rows, by=None, **options):
    return check_frame(getattr(model, "model_", model), rows.drop(columns="fraud"), rows["fraud"], by, **options)


def verdicts(found):
    return dict(zip(found.verdicts["subject"], found.verdicts["verdict"], strict=True))


@pytest.fixture(scope="module")
def scored(model):
    return model.explain(NEW)


@pytest.fixture(scope="module")
def night_kind(scored):
    return f"kind {scored['module'][NIGHT].mode()[0]}"


def test_the_figures_are_those_of_the_scored_rows(model, scored):
    found, y = checked(model, NEW), NEW["fraud"]
    summary = found.summary.iloc[0]
    assert summary["expected"] == pytest.approx(scored["risk"].sum(), rel=1e-4)
    assert summary["auc"] == pytest.approx(roc_auc_score(y, scored["logit"]))
    assert summary["auprc"] == pytest.approx(average_precision_score(y, scored["logit"]))
    assert summary["unexplained"] == (scored["module"].isna() & (y == 1)).sum()
    assert summary["auc_then"] == model.model_.figures.auc
    modules, precision = found.modules.set_index("module"), y.groupby(scored["module"]).mean()
    np.testing.assert_allclose(modules["precision"], precision[modules.index])
    np.testing.assert_allclose(modules["lift"], precision[modules.index] / y.mean())
    assert modules["lift_then"].tolist() == model.modules_["lift"].tolist()
    assert found.members["id"].tolist() == NEW["claim"][scored["module"].notna() | (y == 1)].tolist()


def test_training_rows_are_told_from_new_ones(model):
    assert [checked(model, rows).summary["repeats_training"].item() for rows in (claims(), NEW)] == [True, False]


def test_unchanged_rows_do_not_fail(model):
    found = [checked(model, claims(rows, seed)) for seed, rows in enumerate([200, 400, 1000, 2000] * 3, start=10)]
    assert [each.failed for each in found] == [[]] * 12
    assert set(found[-1].modules["verdict"]) == {"holds"}


@pytest.mark.parametrize("knows_then", [True, False])
def test_shuffled_labels_fail_with_or_without_earlier_figures(model, knows_then):
    fitted = model.model_
    if not knows_then:
        kinds = replace(fitted.kinds, listed=[replace(kind, figures=KindFigures()) for kind in fitted.kinds])
        fitted = replace(fitted, kinds=kinds, figures=ModelFigures())
        assert checked(fitted, NEW).failed == []
    rows = claims(30_000, seed=2)  # enough for a kind's lift to be clearly near 1
    found = checked(fitted, rows.assign(fraud=np.random.default_rng(0).permutation(rows["fraud"])))
    assert "ranking" in found.failed
    assert any(subject.startswith("kind") for subject in found.failed)
    assert "expected cases" not in found.failed


def test_a_kind_fails_when_its_rows_are_no_longer_cases_and_when_they_no_longer_come(model, scored, night_kind):
    own = scored["module"].eq(int(night_kind[5:])).fillna(False)
    for rows in (NEW.assign(fraud=NEW["fraud"].mask(own, 0)), NEW[~own]):
        assert [subject for subject in checked(model, rows).failed if "kind" in subject] == [night_kind]


def test_a_new_kind_fails_the_unexplained_cases_and_the_count(model):
    found = checked(model, NEW.assign(fraud=NEW["fraud"] | (NEW["noise0"] > 1.4)))
    assert {"unexplained cases", "expected cases"} <= set(found.failed)


def test_commoner_cases_lower_every_lift_but_fail_no_kind(model):
    found = checked(model, NEW, sample_weight=np.where(NEW["fraud"], 10, 1))
    assert set(found.modules["verdict"]) == {"holds"}
    assert (found.modules["lift"] < found.modules["lift_then"] / 2).all()


def test_too_few_cases_give_no_verdict_however_bad_they_look(model):
    def with_cases(count):
        return checked(model, NEW.assign(fraud=NEW.index.isin(NEW.index[NEW["fraud"] == 0][:count]).astype(int)))

    for count in (0, 9):
        found = verdicts(with_cases(count))
        assert found.pop("expected cases") == "warning"
        assert set(found.values()) == {"no verdict"}
    assert "expected cases" in with_cases(10).failed
    assert checked(model, NEW[NEW["fraud"] == 1]).failed == checked(model, NEW[:1]).failed == []


@pytest.mark.parametrize("design", ["plain", "sampled", "grouped", "miscalibrated"])
def test_the_range_of_expected_cases_holds_the_count_about_19_times_in_20(design):
    random, inside = np.random.default_rng(0), []
    for _ in range(400):
        risk = special.expit(random.normal(-3.5, 1, 3000))
        y, weights, groups, calibrating = (random.random(3000) < risk).astype(int), np.ones(3000), np.arange(3000), 1e9
        if design == "sampled":
            kept = (y == 1) | (random.random(3000) < 0.1)
            y, risk, weights, groups = y[kept], risk[kept], np.where(y[kept], 1, 10.0), groups[kept]
        if design == "grouped":
            y, risk, groups = (np.repeat(values[:1000], 3) for values in (y, risk, groups))
        if design == "miscalibrated":
            calibrating = random.poisson(40)
            risk = np.minimum(risk * calibrating / 40, 1)
        found = expected_cases(y, risk, Assignment(y, y, y == 1, weights, groups), calibrating)
        inside.append(found["expected_low"] <= weights @ y <= found["expected_high"])
    assert 0.92 < np.mean(inside) < 0.99


def test_groups_repeat_the_figures_on_any_column(model, scored):
    rows = NEW.assign(region=np.where(NEW.index % 3, "South", np.where(NEW.index % 2, "north", "NORTH ")))
    found = checked(model, rows, ["Region", "age", "zip"])
    region, age, codes = (found.groups[found.groups["column"] == name] for name in ("region", "age", "zip"))
    assert region["rows"].tolist() == [834, 1666]
    assert codes["group"].tolist() == ["00501", "01001", "90210"]
    south = rows["region"] == "South"
    assert region["auc"].iloc[1] == pytest.approx(roc_auc_score(NEW["fraud"][south], scored["logit"][south]))
    assert (region["auc_low"] < region["auc"]).all()
    top = float(age["group"].iloc[0].removeprefix("up to "))
    assert age["rows"].iloc[[0, -1]].tolist() == [(NEW["age"] <= top).sum(), NEW["age"].isna().sum()]
    assert len(age) == 6
    totals = found.group_modules.groupby(["column", "module"])["test_positives"].sum().unstack()
    assert (totals[found.modules["module"]] == found.modules["test_positives"].to_numpy()).all(axis=None)


def test_a_blank_column_a_flag_and_a_time_of_day_make_groups(model):
    rows = NEW[:300].assign(blank=None, flag=NEW["hour"] > 9, clock=NEW["hour"].map("{:02}:30".format))
    sizes = checked(model, rows, ["blank", "flag", "clock"]).groups.groupby("column", sort=False)["rows"]
    assert sizes.count().tolist() == [1, 2, 5]
    assert set(sizes.sum()) == {300}


@pytest.mark.parametrize(("by", "message"), [("claim", "over 30 groups"), ("agee", "Did you mean 'age'")])
def test_a_bad_by_is_named(model, by, message):
    with pytest.raises(UserError, match=message):
        checked(model, NEW, by)


@pytest.mark.parametrize(
    "values",
    [
        np.r_[np.zeros(990), np.arange(1, 21)],
        np.r_[np.arange(20), np.full(990, 50)],
        1e9 + np.arange(100) / 7,
        np.arange(13),
    ],
)
def test_bands_hold_what_their_names_say(values):
    bands = by_value(pd.Series(values, name="v"), 12, 5)
    assert len(set(bands)) == len(bands.categories) > 1
    for value, name in zip(values, bands, strict=True):
        ends = dict(end.rsplit(" ", 1) for end in name.split(", "))
        assert float(ends.get("over", "-inf")) < value <= float(ends.get("up to", "inf"))


def test_periods_are_as_fine_as_the_cases_allow():
    days = pd.Series(pd.to_datetime(NEW["day"])).mask(NEW.index < 5)
    assert [period_rows(days, cases).categories[0] for cases in (20, 2000)] == ["2020Q1", "2020-01"]
    assert pd.isna(period_rows(days, 200)).sum() == 5
    assert list(period_rows(pd.Series([1996.0, 1994.0, 1995.0]), 1).categories) == ["1994", "1995", "1996"]


def test_a_kind_that_stops_is_seen_to_over_time(model, scored, night_kind):
    number = int(night_kind[5:])
    rows = NEW[~(scored["module"].eq(number).fillna(False) & (NEW["day"] >= "2021"))]
    lines = checked(model, rows, time="day").period_modules.query("module == @number")
    assert ((lines["rate"] > 0) == lines["group"].str.startswith("2020")).all()


def test_a_model_may_lack_its_kinds_or_its_risk_but_not_both(model):
    no_kinds = checked(replace(model.model_, kinds=Kinds()), NEW, "zip", time="day")
    assert list(verdicts(no_kinds)) == ["expected cases", "ranking"]
    no_risk = checked(replace(model.model_, gives_risk=False), NEW, "zip", time="day")
    assert list(verdicts(no_risk)) == ["unexplained cases", *(f"kind {n}" for n in model.modules_["module"])]
    with pytest.raises(UserError, match="nothing to check"):
        checked(replace(model.model_, gives_risk=False, kinds=None), NEW)


def test_kinds_of_a_cohort_count_its_rows(model):
    fitted = replace(model.model_, kinds=replace(model.model_.kinds, cohort="fraud == 1 and ward == 2"))
    summary = checked(fitted, NEW.assign(ward=NEW.index % 3)).summary.iloc[0]
    assert summary[["cases", "cohort_rows"]].tolist() == [NEW["fraud"].sum(), NEW["fraud"][2::3].sum()]


def test_without_rows_small_groups_and_periods_are_not_named(model):
    rows = NEW.assign(team=np.where(NEW.index < 2, "Ann's", "others"), year=np.where(NEW.index < 2, 1901, 2020))
    part = labelled_part(model.model_, rows, TableSettings(time="year"))
    found = check(model.model_, part, ["team"], rows=False)
    assert found.groups["group"].tolist() == ["others", "(small groups)"]
    assert found.periods["group"].tolist() == ["2020"]
    assert "members" not in found.tables()


@pytest.mark.parametrize("thinned", [0, 1])
def test_cases_five_times_commoner_or_rarer_fail_no_kind(model, thinned):
    rows = claims(12_000, seed=3)
    found = checked(model, rows[(rows["fraud"] != thinned) | (rows.index % 5 == 0)])
    assert set(found.modules["verdict"]) == set(found.modules["rule_verdict"]) == {"holds"}


def test_a_kind_that_was_perfect_holds_with_2150_cases_in_2152_rows():
    now = {"precision": 2150 / 2152, "precision_high": 0.9997, "coverage": 0.4, "coverage_high": 0.42}
    then = {"precision_then": 1.0, "lift_then": 16.0, "coverage_then": 0.4, "test_positives_then": 72}
    assert compare(now | then | {"training_share": 0.4}, "", rate=0.55) is None


def test_another_kind_that_grows_fails_no_kind(model):
    found = checked(model, NEW, sample_weight=np.where(NIGHT & (NEW["fraud"] == 1), 10, 1))
    assert "no longer holds" not in set(found.modules["verdict"])


def test_a_dead_rule_fails_its_kind_and_is_named_first(model):
    first, *others = model.model_.kinds
    dead = copy.copy(model)
    kinds = replace(model.model_.kinds, listed=[replace(first, rule='"amount" <= 60 AND "noise0" > 1'), *others])
    dead.model_ = replace(model.model_, kinds=kinds)
    found = dead.check(NEW.drop(columns="fraud"), NEW["fraud"] * (NEW["amount"] > 60))
    assert found.failed == [f"kind {first.number}"]
    assert re.search(
        rf"rule of kind {first.number} no longer holds: it matches \d+ rows and no case", repr(found)[:200]
    )
    assert found.verdicts.query("verdict == 'no longer holds'")["advice"].item().startswith("Stop using")


def test_training_rows_are_not_said_to_pass(model):
    rows = claims()
    found = model.check(rows.drop(columns="fraud"), rows["fraud"])
    assert repr(found).startswith("These are not new rows")
    assert "holds" not in set(found.verdicts["verdict"])


def test_each_listed_row_has_the_reasons_that_scoring_gives(model, scored):
    members = checked(model, NEW).members
    firsts = scored["reason_1"].set_axis(NEW["claim"])[members["id"]].fillna("no column")
    assert len(members) > 150
    assert all(reasons.startswith(first) for reasons, first in zip(members["reasons"], firsts, strict=True))


def test_a_rule_that_no_row_could_meet_does_not_fail(model):
    first, *others = model.model_.kinds
    kinds = replace(model.model_.kinds, listed=[replace(first, rule="\"zip\" = '90210'"), *others])
    found = checked(replace(model.model_, kinds=kinds), NEW[NEW["zip"] != "90210"])
    assert found.failed == []
    assert "lack many of the usual values of zip" in found.verdicts.set_index("module")["reason"][first.number]


def test_rows_that_scoring_refuses_are_checked_and_fail(model):
    found = checked(model, NEW.assign(amount=NEW["amount"] * 100))
    assert (found.failed[0], "'amount'" in found.verdicts["reason"][0]) == ("input", True)
    assert repr(found).startswith("The model cannot judge these rows.")


def test_without_rows_no_group_or_candidate_is_one_persons(model):
    person = np.where(NEW.index < 60, 0, NEW.index)
    rows = NEW.assign(who=person, team=np.where(person == 0, "Ann's", np.where(NEW.index % 2, "a@b.example", "others")))
    found = check(model.model_, labelled_part(model.model_, rows, TableSettings(group="who")), ["team"], rows=False)
    assert found.groups["group"].tolist() == ["others", "(small groups)"]


def test_the_advice_in_python_runs_and_keeps_the_roles(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, weights = NEW.drop(columns="fraud").assign(secret=NEW["fraud"]), NEW["fraud"], np.where(NEW["fraud"], 1, 2.0)
    part = frame_part(model.model_, X, y, sample_weight=weights)
    commands, names = Commands(model.model_, part.table), {"model": model, "X": X, "y": y, "sample_weight": weights}
    assert eval(commands.locate("zip"), names).groups["rows"].sum() == len(X)
    assert len(eval(commands.score(), names)) == len(X)
    assert eval(commands.candidates(), names).empty
    assert 0 not in eval(commands.drop(0), names).modules_["module"].tolist()
    fits = []
    monkeypatch.setattr(type(model), "fit", lambda self, X, y, **roles: fits.append((self.discovery, list(X), roles)))
    exec(commands.retrain(), names)
    assert fits == [({"keep": "earlier"}, list(model.feature_names_in_), {"sample_weight": weights})]
