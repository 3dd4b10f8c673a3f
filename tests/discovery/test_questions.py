"""Questions, answers and splits, on SIMULATED rows with a simulated analyst."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support import cli, quick_classifier

from experiments.shifted import shifted
from hhsae_lightning import HHSAE
from hhsae_lightning.data.answers import match_answers
from hhsae_lightning.errors import UserError

NAMES = np.array(["Card testing", "1.10", "Refunds", "Night", None])


def table(seed):
    """Four kinds, under an index that is not the rows' places."""
    frame, kind = shifted([90, 80, 60, 50], seed, rows=2500, shift=4.5)
    frame["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.index % 300, "D")).strftime("%Y-%m-%d")
    frame.index = [f"row {place}" for place in frame.index]
    return frame, pd.Series(NAMES[kind], frame.index)


(FRAME, TRUTH), (NEW, NEW_TRUTH) = table(0), table(1)
Y = TRUTH.notna()


@pytest.fixture(scope="module")
def lumped():
    """It was told that there are two kinds."""
    return quick_classifier(FRAME, Y, discovery={"n_modules": 2})


@pytest.fixture(scope="module")
def questions(lumped):
    return lumped.ask(FRAME, Y)


def right(model):
    """By true kind, the share of new cases that get its name."""
    return (model.explain(NEW)["module_name"] == NEW_TRUTH).fillna(False).groupby(NEW_TRUTH).mean()


def test_questions_are_cases_with_their_own_cells_and_stand_for_all(questions):
    pd.testing.assert_frame_equal(questions[FRAME.columns], FRAME.loc[questions.index])
    assert list(questions)[-3:] == ["module", "stands_for", "answer"]
    assert (len(set(questions.index)), TRUTH[questions.index].nunique(dropna=False)) == (20, 4)
    assert questions["stands_for"].sum() == pytest.approx(Y.sum(), rel=0.05)


def test_answers_split_join_and_name_despite_slips_and_a_second_round_builds_on_them(lumped, questions):
    answers = TRUTH[questions.index].replace("Night", "Refunds")
    answers[answers[answers == "Card testing"].index[:2]] = ["1.10", " card  TESTING"]
    answers[answers[answers == "Refunds"].index[:2]] = ["Not sure", ""]
    first = lumped.review(FRAME, Y, answers=answers)
    assert len(lumped.modules_) == 2
    assert sorted(first.modules_["name"]) == ["1.10", "Card testing", "Refunds"]
    assert first.modules_["rule"].notna().all()
    assert (right(first).drop("Night") > 0.88).all()
    assert (first.predict_proba(NEW) == lumped.predict_proba(NEW)).all()

    again = first.ask(FRAME, Y, rows=8)
    assert not set(again.index) & set(answers[~answers.isin(["Not sure", ""])].index)
    night = answers.index[TRUTH[answers.index] == "Night"]
    second = first.review(FRAME, Y, answers=TRUTH[night.union(again.index)])
    assert (right(second) > 0.88).all()
    numbers = [model.modules_.set_index("name")["module"] for model in (first, second)]
    assert numbers[1][numbers[0].index].equals(numbers[0])


def test_a_split_cuts_one_kind_and_an_unanswered_kind_keeps_to_itself(lumped):
    cases = NEW[NEW_TRUTH.notna()]
    holds = pd.crosstab(lumped.explain(cases)["module"], NEW_TRUTH).gt(20).sum(axis=1)
    split = lumped.review(FRAME, Y, split={number: count for number, count in holds.items() if count > 1})
    assert adjusted_rand_score(NEW_TRUTH.dropna(), split.explain(cases)["module"].fillna(-1)) > 0.88
    named = split.review(FRAME, Y, answers=TRUTH[TRUTH == "Night"][:3])
    assert len(named.modules_) == 4
    assert right(named)["Night"] > 0.88
    assert (named.explain(cases)["module_name"] == "Night").sum() < 60


def test_answers_that_cannot_be_used_are_named(lumped):
    for answers, words in (
        (pd.Series({"row 0": " "}), "No case has an answer"),
        (pd.Series({"nobody": "A"}), "index of just one row"),
        (pd.Series({Y.idxmin(): "A"}), "not cases"),
    ):
        with pytest.raises(UserError, match=words):
            lumped.review(FRAME, Y, answers=answers)


def test_the_file_survives_a_spreadsheet(lumped, tmp_path):
    lumped.save(tmp_path / "model")
    rows = FRAME.assign(label=Y.astype(int), claim=[f"{n:05}" for n in range(len(Y))])
    rows.to_csv(tmp_path / "rows.csv", index=False, encoding="utf-16")
    common = [f"model_dir={tmp_path}/model", f"input={tmp_path}/rows.csv", "data.encoding=utf-16"]
    assert cli("task=ask", *common, f"output={tmp_path}/questions.csv").status == 0
    sheet = pd.read_csv(tmp_path / "questions.csv")
    assert list(sheet) == [*FRAME, "label", "claim", "module", "stands_for", "reasons", "answer"]
    sheet["answer"], sheet["day"] = (
        TRUTH.to_numpy()[sheet["claim"]],
        pd.to_datetime(sheet["day"]).dt.strftime("%d.%m.%Y"),
    )
    sheet.sort_values("x3").round(2).to_csv(
        tmp_path / "saved.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig"
    )
    assert cli("task=review", *common, f"answers={tmp_path}/saved.csv", f"output={tmp_path}/new").status == 0
    assert (right(HHSAE.load(tmp_path / "new")) > 0.88).all()
    sheet.loc[3, ["x0", "x5"]] = 9
    sheet.to_csv(tmp_path / "changed.csv", index=False)
    refused = cli("task=review", *common, f"answers={tmp_path}/changed.csv", f"output={tmp_path}/other")
    assert (refused.status, "line 5, are not among" in refused.err) == (1, True)
    sheet.assign(answer="Nächtlich").to_csv(tmp_path / "changed.csv", index=False, encoding="cp1252")
    assert "CSV UTF-8" in cli("task=review", *common, f"answers={tmp_path}/changed.csv", f"output={tmp_path}/other").err


def test_an_answer_goes_to_its_own_row_or_to_none():
    cases = pd.DataFrame({"id": ["0100", "0102", "0104"], "amount": ["1.254", "1.251", "7"], "shop": ["a", "a", "b"]})

    def match(**columns):
        return match_answers(pd.DataFrame(columns).assign(answer="A"), cases, "id").index.tolist()

    assert match(id=["102"], amount=["1.25"]) == [1]
    assert match(amount=["1.251", "7"]) == [1, 2]
    for columns in ({"id": ["101"]}, {"id": ["103"], "amount": ["7"], "shop": ["b"]}):
        with pytest.raises(UserError, match="not among"):
            match(**columns)
    with pytest.raises(UserError, match="fits several"):
        match(amount=["1.25"], shop=["a"])


def test_one_stray_answer_does_not_give_a_kind_the_name_of_another(lumped):
    member = lumped.explain(FRAME)["module"][Y].dropna()
    first, second = (member.index[member == number] for number in (0, 1))
    reviewed = lumped.review(FRAME, Y, answers=pd.Series("Large", [*first[:: len(first) // 10], second[0]]))
    names = reviewed.explain(FRAME)["module_name"]
    assert (names[first] == "Large").mean() > 0.9
    assert (names[second] == "Large").mean() < 0.1
