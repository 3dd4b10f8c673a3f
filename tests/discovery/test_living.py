"""Reviewing kinds, and keeping them through retraining, on SIMULATED tables."""

import numpy as np
import pytest
from support import cli, quick_classifier

from experiments.shifted import shifted
from hhsae_lightning import HHSAE

FRAME, KIND = shifted([90, 70, 50], 0)
NEW, NEW_KIND = shifted([90, 70, 50], 1)


@pytest.fixture(scope="module")
def first():
    model = quick_classifier(FRAME, KIND >= 0)
    assert model.modules_["module"].tolist() == [0, 1, 2]
    return model


@pytest.fixture(scope="module")
def saved(first, tmp_path_factory):
    folder = tmp_path_factory.mktemp("living")
    first.save(folder / "model")
    FRAME.assign(label=KIND >= 0).to_csv(folder / "rows.csv", index=False)
    return folder


def modules(model, frame=NEW):
    return model.explain(frame)["module"].fillna(-1).to_numpy(int)


def test_scores_samples_and_rules_follow_the_edits(first):
    before = modules(first)
    edited = first.review(NEW, NEW_KIND >= 0, rename={1: "Both"}, merge=[[1, 0]], drop=[2], add={"Far": "X11 > 2.5"})
    far = NEW["x11"] > 2.5
    assert modules(edited).tolist() == np.where(far, 3, np.where(np.isin(before, [0, 1]), 1, -1)).tolist()
    assert modules(first).tolist() == before.tolist()
    table = edited.modules_.set_index("module")
    assert table["name"].to_dict() == {1: "Both", 3: "Far"}
    assert table["rule"][1] == "({}) OR ({})".format(*first.modules_["rule"][[1, 0]])
    assert table["precision"][3] == pytest.approx((NEW_KIND >= 0)[far].mean())
    assert table[["confirmed", "held_out"]].to_numpy().tolist() == [[True, True], [False, True]]
    assert (edited.sample(200, module=3)["x11"] > 2.5).mean() > 0.9
    assert set(edited.sample(200)["module"].dropna()) <= {1, 3}


def review_command(saved, output, edits):
    (saved / "edits.yaml").write_text(edits)
    return cli(
        "task=review",
        f"model_dir={saved}/model",
        f"edits={saved}/edits.yaml",
        f"input={saved}/rows.csv",
        f"output={output}",
    )


def test_the_command_records_its_edits_and_marks_training_rows_as_not_held_out(saved, tmp_path):
    before = (saved / "model/model.json").read_bytes()
    done = review_command(saved, tmp_path / "new", "merge: [[0, 2]]\nrename: {1: Second}")
    assert (done.status, (saved / "model/model.json").read_bytes()) == (0, before)
    assert "NOT held out" in done.out
    edited = HHSAE.load(tmp_path / "new")
    assert edited.modules_.set_index("module")["held_out"].to_dict() == {0: False, 1: True}
    assert edited.model_.kinds.edits == [{"rename": {"1": "Second"}, "merge": [[0, 2]]}]
    assert "never changes" in review_command(saved, saved / "model", "drop: [0]").err


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ("drop: [7]", "no module 7"),
        ("add: {A: 'x0 >'}", "does not parse"),
        ("add: {A: 'x0 > 99'}", "matches no row"),
        ("merge: [0, 1]", "merge: [[1, 3]]"),
        ("merge: [[0, 1]]\ndrop: [1]", "more than once"),
        ("merge: [[0, 1]]\nrename: {1: A}", "keeps its first number"),
        ("rename: {0: A, 1: a}", "Two kinds"),
        ("drop: [0]\ndrop: [1]", "given twice"),
        ("renme: {0: A}", "Did you mean 'rename'"),
    ],
)
def test_a_bad_edit_is_named_and_nothing_is_written(saved, tmp_path, edits, words):
    done = review_command(saved, tmp_path / "new", edits)
    assert (done.status, words in done.err, (tmp_path / "new").exists()) == (1, True, False)


def retrained(earlier, cases, seed, folder):
    earlier.save(folder)
    frame, kind = shifted(cases, seed)
    model = quick_classifier(frame, kind >= 0, discovery={"keep": folder})
    return model, model.modules_.set_index("module")


def test_retraining_keeps_numbers_and_names_and_never_reuses_a_number(first, tmp_path):
    second, table = retrained(first, [40, 0, 100, 70], 2, tmp_path)
    assert table["status"].to_dict() == {0: "kept", 1: "gone", 2: "kept", 3: "new"}
    assert table["name"][[0, 1, 2]].tolist() == first.modules_["name"].tolist()
    assert (modules(second)[NEW_KIND == 2] == 2).mean() > 0.8
    _, table = retrained(second, [40, 70, 100], 3, tmp_path)
    assert table["status"].to_dict() == {0: "kept", 2: "kept", 3: "gone", 4: "new"}


def test_retraining_keeps_merges_drops_and_added_rules(first, tmp_path):
    edited = first.review(FRAME, KIND >= 0, merge=[[0, 1]], drop=[2], add={"Far": "x0 > 4.5"})
    model, table = retrained(edited, [90, 70, 50], 2, tmp_path)
    assert table["status"].to_dict() == {0: "kept", 3: "kept"}
    assert (modules(model) == modules(edited)).mean() > 0.98
