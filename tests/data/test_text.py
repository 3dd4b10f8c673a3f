"""Free text and vectors, from the table to the report. The tables here are SIMULATED."""

import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support import QUICK, SCRIPT, cli, quick_classifier, results

from experiments.studies.text import ENCODER, noted_claims, split
from hhsae_lightning import HHSAE, HHSAEClassifier
from hhsae_lightning.data.batches import as_batch
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading import sampling
from hhsae_lightning.synthesis.relations.wording import Wording
from hhsae_lightning.text import encoder
from hhsae_lightning.text.columns import TextColumn, WordColumn
from hhsae_lightning.text.finding import is_free_text
from hhsae_lightning.text.terms import choose_terms, matching


def in_duckdb(frame, rule):
    return duckdb.sql(f"SELECT COALESCE({rule}, FALSE) FROM frame").df().iloc[:, 0].to_numpy()


def with_embeddings(rows=1500, width=300):
    """One kind lies along a direction of the vector, and one has a high amount."""
    random = np.random.default_rng(0)
    kind = random.choice(3, rows, p=[0.88, 0.06, 0.06])
    vectors = random.normal(size=(rows, width)) + np.outer(kind == 1, random.normal(0, 0.8, width))
    frame = pd.DataFrame({"amount": random.normal(6.0 * (kind == 2)).round(2), "label": (kind > 0).astype(int)})
    return frame, (1000 * vectors).astype(np.float32), kind


@pytest.fixture(scope="module")
def notes():
    frame = noted_claims(4000)
    frame["note"] = SCRIPT + " " + frame["note"]
    frame.loc[frame.index[frame["label"] == 0][:40], "note"] = None
    return frame.drop(columns="kind"), frame["kind"]


@pytest.fixture(scope="module")
def run(notes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    notes[0].to_csv(folder / "notes.csv", index=False)
    table = ["data=table", f"data.path={folder}/notes.csv", "data.label=label", "stages=[risk,discovery,report]"]
    assert cli(*table, *QUICK, "risk.steps=500", f"hydra.run.dir={folder}/run").status == 0
    return folder / "run"


def test_a_text_holds_a_term_where_duckdbs_ilike_says_so():
    random, pieces = np.random.default_rng(0), ["Stol", "en", " ", "  ", "\n", "É", "é", "ß", "İ", "盗", "难", "%", "a"]
    frame = pd.DataFrame({"note": [*("".join(random.choice(pieces, 8)) for _ in range(1500)), None]})
    patterns = ["%stolen%", "%en é%", "%É%", "%ss%", "%i%", "%盗难%", "stol%", "%a_a%", "% en%", "%a%en%", "%"]
    expected = np.stack([in_duckdb(frame, f"note ILIKE '{pattern}'") for pattern in patterns], axis=1)
    np.testing.assert_array_equal(matching(pa.array(frame["note"]), patterns), expected)


def prepared(notes, y, **settings):
    """The words that a model would keep of the `notes`, and its preprocessor."""
    frame = pd.DataFrame({"note": notes, "label": y, **settings.pop("columns", {})})
    preprocessor = TableDataModule(frame=frame, label="label", **settings).prepare().preprocessor
    return [c.pattern[1:-1] for c in preprocessor.columns if isinstance(c, WordColumn)], preprocessor


def filler(rows, words="order parcel arrived today kitchen window yellow morning please thanks", joint=" "):
    random = np.random.default_rng(0)
    return [joint.join(random.choice(words.split(), 6)) for _ in range(rows)]


@pytest.mark.parametrize(("small", "capitals"), [("iptal", "İPTAL"), ("kayıp", "KAYIP"), ("κλοπής", "ΚΛΟΠΉΣ")])
def test_a_word_is_one_term_in_any_letter_case_and_a_stored_model_keeps_its_own_folding(small, capitals):
    said = [small, small, capitals, *[""] * 7] * 40
    terms, preprocessor = prepared([f"{a} {b}" for a, b in zip(filler(400), said, strict=True)], [*map(bool, said)])
    place, new = 1 + terms.index(small), pd.DataFrame({"note": [small, capitals, "other"]})
    assert preprocessor.read(new)[:, place].tolist() == [1, 1, 0]
    stored = [{key: value for key, value in record.items() if key != "caseless"} for record in preprocessor.to_json()]
    assert Preprocessor.from_json(stored).read(new)[:, place].tolist() == [1, small == "iptal", 0]


@pytest.mark.parametrize(
    ("term", "cases", "others"),
    [
        ("偷", ["客偷银", "行偷户", "电偷话"], ["客银", "行户"]),
        ("돈", [" 돈을", " 돈이", " 돈"], [" 집을", " 집이"]),
        ("😡", ["😡", " 😡😡"], ["🙂", ""]),
        ("🇹🇷", ["🇹🇷"], ["🇹🇭", "🇰🇷"]),
        ("#refund", [" #Refund"], [" refund", " later"]),
        ("€", [" €5", " 7€"], [" $5", " 7"]),
        ("vitamin d", [" vitamin D"], [" vitamin C", " vitamin E"]),
    ],
)
def test_one_character_or_sign_can_tell_the_cases(term, cases, others):
    y = np.arange(500) % 10 == 0
    notes = [text + (own := cases if y[n] else others)[n // 10 % len(own)] for n, text in enumerate(filler(500))]
    terms, preprocessor = prepared(notes, y)
    np.testing.assert_array_equal(preprocessor.read(pd.DataFrame({"note": notes}))[:, 1 + terms.index(term)], y)


@pytest.mark.parametrize("odd", [404, 1.5, pd.Timestamp("2024-05-01"), True, "half an emoji \ud83d"], ids=range(5))
def test_one_odd_cell_leaves_a_column_its_words(odd):
    assert "parcel" in prepared(pd.Series([odd, *filler(199)], dtype=object), np.arange(200) % 10 == 0)[0]


@pytest.mark.parametrize(
    "address",
    [
        "4111 1111 1111 1111", "4111-1111-1111-1111", "(555) 010-9999", "GB29NWBK60161331926819", "192.168.10.21",
        "GB29 NWBK 6016 1331 9268 19", "jo.o'neil@gmail.com", "www.site.org/jo", "221B Baker Street, London NW1 6XE",
        "Hauptstraße 5, 10115 Berlin", "Calle Mayor 17",
    ],
)  # fmt: skip
def test_no_part_of_an_address_or_a_long_number_is_kept(address):
    y = np.arange(300) % 5 == 0
    notes = [f"stolen {address} {text}" if case else text for case, text in zip(y, filler(300), strict=True)]
    terms = choose_terms(pa.array(notes), y, np.arange(300))
    assert set(terms) == {"stolen", *" ".join(filler(300)).split()}


def test_a_word_of_a_few_people_is_not_kept_however_often_they_write():
    customer = np.arange(1200) % 40
    notes = [f"{text} {'zelenka' if who < 2 else 'regards'}" for who, text in zip(customer, filler(1200), strict=True)]
    terms, _ = prepared(notes, np.arange(1200) % 7 == 0, columns={"customer": customer}, group="customer")
    assert "zelenka" not in terms and "parcel" in terms
    assert "zelenka" in choose_terms(pa.array(notes), np.zeros(1200), np.arange(1200))


@pytest.mark.parametrize(
    ("text", "term"),
    [("Ma carte a été VOLÉE hier", "volée"), ("我的信用卡被盗了请帮忙", "被盗"), ("मेरा कार्ड चोरी हो गया", "चोरी")],
)
def test_accents_and_other_scripts_give_words(text, term):
    texts = pd.Series([f"{text} {number}" for number in range(100)])
    assert is_free_text(texts)
    assert term in choose_terms(pa.array(texts), np.zeros(100), np.arange(100))


def test_codes_names_dates_and_repeated_phrases_are_no_free_text():
    dates = pd.date_range("2020-01-01", periods=300, freq="D").strftime("%a, %d %b %Y %H:%M:%S GMT")
    for cells in (dates, [f"A-{n}-x" for n in range(300)], ["paid by credit card", "paid in cash today"] * 150):
        assert not is_free_text(pd.Series(cells))


def test_only_words_of_many_rows_are_kept_and_no_pair_for_a_label_of_chance():
    random = np.random.default_rng(0)
    texts = [" ".join(f"w{n:02}" for n in random.integers(30, size=8)) + " secret" * (row < 9) for row in range(3000)]
    terms = choose_terms(pa.array(texts), np.r_[np.ones(9), random.random(2991) < 0.1], np.arange(3000))
    assert sorted(terms) == sorted(f"w{n:02}" for n in range(30))


def test_a_short_word_that_mostly_lies_inside_others_is_left_out():
    texts = pa.array(["my phone was stolen"] * 60 + ["one atm stole it"] * 20)
    assert set(choose_terms(texts, np.zeros(80), np.arange(80))) == {
        "my",
        "phone",
        "was",
        "stolen",
        "atm",
        "stole",
        "it",
    }


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[2] / "docs/tutorial-text.md").read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            assert cli(*shlex.split(code)[3:], *QUICK, "risk.steps=300", "stages=[risk,discovery]").status == 0
    assert names["scored"]["reason_1"][0] == 'note has "stolen"'
    assert names["scored"]["risk"].round().tolist() == [1, 0]
    assert (names["flagged"]["module"].notna() == names["claims"]["fraud"]).mean() > 0.99
    assert names["reviewed"].modules_.set_index("name")["precision"]["Large claim after a move"] == 0


def test_kinds_in_the_text_in_the_numbers_and_in_both_get_their_rules(notes, run):
    (frame, truth), rules = notes, pd.read_csv(run / "tables/modules.csv")["rule"]
    named = {"text": ["ILIKE"], "numbers": ["hour", "account_days"], "both": ["ILIKE", "amount"]}
    for kind, words in named.items():
        rule = max(rules, key=lambda rule: in_duckdb(frame, rule)[truth == kind].sum())
        rows = in_duckdb(frame, rule)
        assert 2 * rows[truth == kind].sum() / (rows.sum() + (truth == kind).sum()) > 0.85, rule
        assert [word for word in ("ILIKE", "amount", "hour", "account_days") if word in rule] == words


def test_reasons_evidence_and_the_report_speak_in_words(notes, run):
    (frame, truth), model = notes, HHSAE.load(run)
    assert list(model.feature_names_in_) == list(frame.columns[:-1])
    stolen = frame[truth == "text"]
    lines = model.explain(stolen)
    assert lines["reason_1"].mode()[0] == 'note has "stolen"' and lines["reason_1_column"].mode()[0] == "note"
    assert model.evidence(stolen)["evidence"].str.contains("stolen").any()
    atoms, page = pd.read_csv(run / "tables/atoms.csv"), (run / "report.html").read_text()
    assert atoms.query("lift > 5")["name"].str.contains("stolen").any()
    assert SCRIPT not in page and "&lt;script&gt;alert(1)&lt;/script&gt; customer called" in page
    assert any("free text" in note for note in results(run)["data"]["notes"])
    assert "ref 1" not in (run / "model/model.json").read_text()


def test_an_analysts_rule_may_name_any_word_and_is_exported(notes, run, tmp_path):
    frame, rule = notes[0], "note ILIKE '%REF 12_)' AND note NOT ILIKE '%refund%'"
    HHSAE.load(run).review(frame.drop(columns="label"), frame["label"], add={"own": rule}).save(tmp_path / "model")
    model = HHSAE.load(tmp_path / "model")
    expected = in_duckdb(frame, rule)
    assert expected.any()
    np.testing.assert_array_equal((model.explain(frame)["module_name"] == "own").fillna(False), expected)
    model.export(tmp_path / "rules.sql", table="frame")
    exported = duckdb.sql((tmp_path / "rules.sql").read_text()).df()
    np.testing.assert_array_equal(exported["module_name"] == "own", expected)
    assert model.check(frame.drop(columns="label"), frame["label"]).summary["auc"][0] > 0.9
    assert not model.modules_.set_index("name")["held_out"]["own"]  # the new words do not disguise the training rows
    with pytest.raises(UserError, match="ILIKE '%word%'"):
        model.review(frame.drop(columns="label"), frame["label"], add={"own": "note = 'stolen'"})


@pytest.mark.parametrize("with_carriers", [False, True])
def test_sampled_texts_hold_only_shared_terms_and_are_read_as_their_kind(notes, run, with_carriers):
    X, y = notes[0].drop(columns="label"), notes[0]["label"]
    model = HHSAE.load(run).review(X, y, add={"own": "note ILIKE '%REF 12_)' OR note ILIKE '%(ref 33%'"})
    carriers = {"carriers": X, "y": y} if with_carriers else {}
    [stolen] = model.modules_.query("rule.str.contains('stolen')")["module"]
    rows = model.sample(200, module=stolen, **carriers)
    assert list(rows) == [*X, "label", "module"]
    assert (model.explain(rows)["module"] == stolen).all() and rows["note"].str.contains("stolen").mean() > 0.9
    for fragment in rows["note"].dropna().str.findall(r" ?(.+?)\.\.\.").explode().dropna().unique():
        assert X["note"].str.lower().str.contains(fragment, regex=False).sum() >= 10
    [own] = model.modules_.query("name == 'own'")["module"]
    assert model.sample(20, module=own, **carriers)["note"].str.contains("(ref 33", regex=False).all()


def test_a_what_if_edits_a_text_only_where_its_terms_move(notes, run):
    frame, model = notes[0], HHSAE.load(run)
    numbers = {word: model.modules_.query("rule.str.contains(@word)")["module"].item() for word in ("stolen", "hour")}
    rows = frame[frame["label"] == 0][20:220]
    moved = model.what_if(rows, module=numbers["stolen"])
    assert (model.explain(moved)["module"] == numbers["stolen"]).sum() > 150
    assert moved["note"].dtype == rows["note"].dtype and moved["note"].str.startswith(SCRIPT).sum() > 150
    assert model.what_if(rows, module=numbers["stolen"], intensity=0)["note"].equals(rows["note"])
    elsewhere = model.what_if(rows, module=numbers["hour"])
    assert (elsewhere["note"] == rows["note"]).sum() > 150 > (elsewhere["hour"] == rows["hour"]).sum()


def test_a_text_is_recorded_where_another_column_says_so_and_then_gains_its_kinds_terms():
    frame = noted_claims(2500)
    channel = np.where((frame.index % 3 == 0) & (frame["kind"] != "text"), "branch", "web")
    X = frame[["amount"]].assign(channel=channel, note=frame["note"].mask(channel == "branch"))
    model = quick_classifier(X, frame["kind"] == "text")
    assert model.relations_["name"].tolist() == ["gap:channel:note"]
    rows = model.sample(200)
    assert (rows["note"].isna() == (rows["channel"] == "branch")).all()
    moved = model.what_if(X[channel == "branch"][:100], module=0)
    assert moved["note"].str.contains("stolen").sum() > 80


def test_a_written_text_holds_the_terms_inside_its_terms_and_a_gap_holds_none():
    words = [WordColumn(name="n", title="n", gaps=0, pattern=f"%{w}%") for w in ("stole", "stolen", "my card", "null")]
    columns = [TextColumn(name="n", title="n", gaps=0), *words]
    cells = np.array([[1, 0, 1, 1, 0], [np.nan, 1, 0, 0, 0], [1, 0, 0, 0, np.nan], [1, 0, 0, 0, 1], [1, 1, 0, 0, 0]])
    text = Wording.of("n", columns)
    assert text.write(cells, columns).fillna("gap").tolist() == [
        "my card... stolen...",
        "gap",
        "...",
        "null...",
        "stole...",
    ]
    assert text.broken(cells, columns).tolist() == [True, True, True, False, False]
    given = pd.Series(["It's UNSTOLEN, my card"]), np.array([[1.0, 1, 1, 1, 0]])
    assert text.write(np.array([[1.0, 1, 0, 1, 0]]), columns, given).item() == "It's ..., my card stole..."


@pytest.mark.slow
def test_the_synthesis_stage_carries_words(run, tmp_path):
    table = ["data=table", f"data.path={run.parent}/notes.csv", "data.label=label", *QUICK, "risk.steps=300"]
    small = ["synthesis.generators=[steered,paper,smote]", "synthesis.rows=100", "synthesis.runs=1"]
    assert cli(*table, *small, "stages=[risk,discovery,synthesis,report]", f"hydra.run.dir={tmp_path}").status == 0
    fidelity = pd.read_csv(tmp_path / "tables/fidelity.csv").set_index("generator")
    assert fidelity["broken_relations"]["steered"] == 0 and fidelity["column_shapes"]["steered"] > 0.9


def test_a_huge_cell_and_empty_strings_are_read():
    frame = noted_claims(1500).assign(empty="")
    frame.loc[:9, "note"] = "word " * 200_000 + "stolen"
    data = TableDataModule(frame=frame, label="label", drop=["kind"], text=["empty"]).prepare()
    [place] = [at for at, c in enumerate(data.preprocessor.columns) if getattr(c, "pattern", "") == "%stolen%"]
    np.testing.assert_array_equal(data.preprocessor.read(frame)[:, place], frame["note"].str.contains("stolen"))
    assert np.isfinite(data.train.x).all()


def test_text_counts_towards_the_size_at_which_a_table_is_sampled(monkeypatch):
    monkeypatch.setattr("hhsae_lightning.reading.cells.BATCH_CELLS", 15_000)
    monkeypatch.setattr(sampling, "WHOLE_CELLS", 500_000)
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", (300, 300))
    frame = noted_claims(1500)
    with_text, without = (TableDataModule(frame=frame, label="label", drop=drop).read() for drop in ([], ["note"]))
    assert (len(with_text.y), len(without.y)) == (300 + frame["label"].sum(), 1500)


@pytest.mark.slow
def test_a_log_with_text_and_vectors_takes_answers_from_a_spreadsheet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, vectors, kind = with_embeddings(700, 16)
    frame = frame.assign(time=range(700), shop=np.arange(700) % 20, note=noted_claims(700)["note"], kind=kind)
    frame.assign(embedding=list(vectors)).to_parquet("log.parquet")
    table = ["data=table", "data.path=log.parquet", "data.label=label", "data.time=time", "data.entities=[shop]"]
    assert cli(*table, "data.drop=[kind]", *QUICK, "stages=[risk,discovery]", "hydra.run.dir=run").status == 0
    columns = pd.read_csv("run/tables/columns.csv")["column"]
    assert list(columns[columns.str.contains("note|embedding")]) == ["note", "embedding"]
    given = ["model_dir=run", "input=log.parquet"]
    assert cli("task=ask", *given, "rows=8", "output=asked.csv").status == 0
    pd.read_csv("asked.csv").eval("answer = kind").to_csv("asked.csv", index=False)
    assert cli("task=review", *given, "answers=asked.csv", "output=named").status == 0
    assert set(HHSAE.load("named").modules_["name"]) == {"1", "2"}


def test_vectors_that_were_written_as_text_get_a_warning():
    frame, vectors, _ = with_embeddings(200, 16)
    data = TableDataModule(frame=frame.assign(embedding=list(map(str, vectors.tolist()))), label="label").prepare()
    assert "holds vectors as text" in data.warnings[0]


def test_a_vector_is_one_column_that_no_rule_or_reason_names(tmp_path):
    frame, vectors, kind = with_embeddings()
    rows = frame[["amount"]].assign(embedding=[None, *vectors[1:]])
    quick_classifier(rows, frame["label"]).save(tmp_path / "model")
    model = HHSAEClassifier.load(tmp_path / "model")
    lines, kinds = model.explain(pa.Table.from_pandas(rows)), model.modules_.set_index("module")
    of_vector, of_amount = (lines[kind == number] for number in (1, 2))
    assert of_vector["reason_1"].mode()[0] == "embedding as a whole"
    assert of_amount["reason_1_column"].mode()[0] == "amount"
    assert kinds["rule"][of_amount["module"].mode()[0]].startswith('"amount" >')
    told = kinds.loc[of_vector["module"].mode()[0]]
    assert pd.isna(told["rule"]) and "atom" in told["name"]
    with pytest.raises(UserError, match="the model's have 300"):
        model.explain(rows.assign(embedding=list(vectors[:, :5])))
    for work in (lambda: model.sample(5), lambda: model.export(tmp_path / "model.onnx")):
        with pytest.raises(UserError, match=r"cannot carry vectors.*'embedding'"):
            work()


def test_vectors_come_from_a_file_and_no_row_shows_when_rows_are_off(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, vectors, _ = with_embeddings(800, 24)
    frame[["label"]].assign(note=noted_claims(800)["note"]).to_parquet("rows.parquet")
    np.save("vectors.npy", vectors)
    np.save("short.npy", vectors[1:])
    table = ["data=table", "data.path=rows.parquet", "data.label=label", *QUICK, "stages=[risk,discovery,report]"]
    assert "799 rows, and the table 800" in cli(*table, "data.vectors=short.npy", "hydra.run.dir=bad").err
    refused = cli(*table, "data.vectors=vectors.npy", "stages=[risk,synthesis]", "hydra.run.dir=refused")
    assert "cannot carry vectors" in refused.err and not Path("refused/model").exists()
    assert cli(*table, "data.vectors=vectors.npy", "report.rows=false", "hydra.run.dir=run").status == 0
    written = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert b"(ref " not in written and b"The atoms" in written
    score = ["task=score", "model_dir=run", "input=rows.parquet", "output=scored.csv"]
    assert "data.vectors=FILE.npy" in cli(*score).err
    assert cli(*score, "data.vectors=vectors.npy").status == 0
    expected = HHSAE.load("run").explain(pd.read_parquet("rows.parquet").assign(vectors=list(vectors)))
    np.testing.assert_allclose(pd.read_csv("scored.csv")["risk"], expected["risk"], rtol=1e-4)


def test_the_encoder_is_recorded_and_encodes_each_text_once(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "user_cache_path", lambda *_, **__: tmp_path)
    try:
        named = encoder.identify(ENCODER)
        model = encoder.load(*named)
    except UserError as error:
        pytest.skip(str(error))
    frame = noted_claims(120)
    data = split(frame, 0, ENCODER)
    meaning = data.preprocessor.to_json()[-1]
    assert (meaning["encoder"], len(meaning["revision"])) == (ENCODER, 40) and np.isfinite(data.test.x).all()
    plain = model.encode(frame["note"][data.train.rows[:5]].tolist(), normalize_embeddings=True)
    monkeypatch.setattr(encoder, "load", None)
    np.testing.assert_allclose(encoder.encode(frame["note"][data.train.rows[:5]].tolist(), *named), plain, atol=1e-5)


@pytest.fixture
def fake_encoder(tmp_path, monkeypatch):
    """An encoder that costs nothing. Its list holds the device of each call."""
    calls = []

    def load(name, revision, device):
        calls.append(device)
        return SimpleNamespace(encode=lambda texts, **_: np.eye(8)[[len(text) % 8 for text in texts]])

    monkeypatch.setattr(encoder, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr(encoder, "device", None)
    monkeypatch.setattr(encoder, "require_extra", lambda: None)
    monkeypatch.setattr(encoder, "load", load)
    return calls


@pytest.mark.parametrize("fault", ["not a database", "cut short", "a damaged vector", "no folder"])
def test_a_damaged_or_unwritable_cache_gives_the_same_vectors(fault, fake_encoder, tmp_path):
    texts = filler(300)
    expected = encoder.encode(texts, "name", "1")
    [path] = (tmp_path / "cache").iterdir()
    if fault == "a damaged vector":
        with closing(sqlite3.connect(path)) as store, store:
            store.execute("UPDATE vectors SET vector = x'0000803e' WHERE rowid = 5")
    elif fault == "no folder":
        path.unlink(), path.parent.rmdir(), path.parent.write_text("")
    else:
        path.write_bytes(path.read_bytes()[:5000] if fault == "cut short" else b"words" * 999)
    for _ in range(4):
        np.testing.assert_array_equal(encoder.encode(texts, "name", "1"), expected)
    assert 2 <= len(fake_encoder) <= 3


def test_the_encoder_stays_on_the_cpu_when_asked(fake_encoder, tmp_path):
    (folder := tmp_path / "encoder").mkdir()
    frame = pd.DataFrame({"note": filler(400), "label": np.arange(400) % 5 == 0})
    frame[:200].to_csv(tmp_path / "notes.csv", index=False)
    table = ["data=table", f"data.path={tmp_path}/notes.csv", "data.label=label", f"data.encoder={folder}"]
    assert cli("task=inspect", *table, "trainer=cpu").status == 0
    assert set(fake_encoder) == {"cpu"}
    encoder.use_accelerator("auto"), fake_encoder.clear()
    HHSAE(encoder=folder, accelerator="cpu", model={"epochs": 1, "epoch_steps": 2}).fit(frame[["note"]][200:])
    assert set(fake_encoder) == {"cpu"}


def test_a_static_model_has_a_revision(monkeypatch):
    hub = pytest.importorskip("huggingface_hub")

    def download(name, file):
        if file != "modules.json":
            raise hub.errors.EntryNotFoundError(file)
        return f"snapshots/abc123/{file}"

    monkeypatch.setattr(hub, "hf_hub_download", download)
    assert encoder.identify("someone/static") == ("someone/static", "abc123")


def test_an_encoders_folder_may_move_but_not_change(tmp_path, monkeypatch):
    pytest.importorskip("sentence_transformers")
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "first/encoder").mkdir(parents=True)
    (folder / "own.py").write_text("open('ran', 'w')")
    (folder / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    named = encoder.identify("first/encoder")
    with pytest.raises(UserError, match="code of its own"):
        encoder.load(*named)
    assert not Path("ran").exists()
    assert encoder.find_folder(*named) == str(folder)
    moved = folder.rename(tmp_path / "encoder")
    assert encoder.find_folder(*named) == str(moved)
    (moved / "config.json").write_text("{}")
    with pytest.raises(UserError, match="gone or changed"):
        encoder.find_folder(*named)


def test_the_autoencoder_fits_with_no_label_and_rebuilds_its_rows(tmp_path):
    random = np.random.default_rng(0)
    planted = random.normal(size=(12, 24))
    x = 100 + (random.random((2000, 12)) < 0.1) @ planted + random.normal(0, 0.05, (2000, 24))
    model = HHSAE(model={"epochs": 4}, random_state=0).fit(x)
    rebuilt = model.inverse_transform(model.transform(x)).to_numpy(float)
    explained = 1 - np.mean(np.square(rebuilt - x).mean(0) / x.var(0))
    assert explained > 0.85 and len(model.modules_)
    assert model.components_.shape == (model.encode(x).atoms.shape[1], 24)
    page = model.report(tmp_path / "report.html").read_text()
    assert "modules, motifs and atoms" in page
    assert model._fit_run[1].results["metrics"]["atoms/explained_variance"] == pytest.approx(explained, abs=0.03)
    for batch in (torch.ones(3, 2), [torch.ones(3, 2)]):
        assert as_batch(batch)[1].tolist() == [0, 0, 0]
