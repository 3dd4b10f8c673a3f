"""The package, the queries on every engine, and ONNX give each row the same risk and kind."""

import functools
import json
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from awkward import RULES, SITES, by_our_rules, same_scores, table, untrained, with_rules
from scipy import special
from support import claims, tuned_network

from experiments.studies.export import TABLES, feed, roughen
from experiments.studies.text import noted_claims
from hhsae_lightning import HHSAE, HHSAEClassifier
from hhsae_lightning.conditions.rules import able_to_read, holds, quoted_name
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.evaluation.drift import Histograms
from hhsae_lightning.export.files import to_sql
from hhsae_lightning.export.onnx import to_onnx
from hhsae_lightning.model.autoencoder import Autoencoder
from hhsae_lightning.model.network import Network, Shape
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import score_cells
from hhsae_lightning.reading.cells import from_arrow
from hhsae_lightning.text.columns import as_typed, fit_text

runtime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")
pytestmark = pytest.mark.filterwarnings("ignore::hhsae_lightning.reading.notices.DataWarning")
STORED = sorted((Path(__file__).parents[1] / "stored").glob("format-*"))
QUICK = {"model": {"epochs": 1, "epoch_steps": 20}, "risk": {"steps": 100, "lessons": 2000, "n_atoms": 16}}


def labels(rows):
    """SIMULATED: one kind lies just past a 32-bit value, and the other in a level that has many spellings."""
    frame = rows.to_pandas()
    return ((frame["ratio"] > 2.25) | (frame["site"].isin(SITES[0]) & (frame["hour"] < 6))).astype(int)


@functools.cache
def drawn(seed):
    """A model of some of the awkward columns with an analyst's rule, the rows that it was reviewed on, and odd rows."""
    random, needed = np.random.default_rng(seed), ["ratio", "site", "hour", "amount", "age"]
    others = np.random.default_rng(seed // 2).permutation(
        table(1).drop_columns([*needed, "row", "serial"]).column_names
    )
    names = [*needed, *others[seed % 2 :: 2]]  # two seeds have every column between them
    train, later, odd = (table(900, 3 * seed + part, odd=part == 2).select([*names, "row"]) for part in range(3))
    settings = QUICK | {"model": QUICK["model"] | {"one_hot": seed % 3 != 1}}
    model = HHSAEClassifier(**settings, random_state=seed).fit(from_arrow(train.select(names)), labels(train))
    cut = random.integers(1, 9) / 10
    rule = f"ratio {random.choice(['<', '<=', '='])} {cut} AND amount > {random.integers(2, 6)} * age"
    return model.review(from_arrow(later), labels(later), add={"An analyst's": rule}), later, odd


def scores(model, rows):
    return score_cells(model, model.preprocessor.read(rows))[0]


def check_query(model, rows, load):
    stored = load(rows)
    found = stored.run(to_sql(model, stored.dialect, stored.name, "model")[0])
    assert list(found.columns[: rows.num_columns]) == rows.column_names
    ours = scores(model, rows)
    same_scores(found.iloc[:, rows.num_columns :].rename(columns={"module_": "module"}), ours)
    assert ours["module"].nunique() > 1
    if any(kind.rule for kind in model.kinds):
        check_rules(model, rows, stored)


def check_rules(model, rows, stored):
    found = stored.run(to_sql(model, stored.dialect, stored.name)[0]).iloc[:, -2:].astype(object)
    expected = by_our_rules(model, rows)
    assert list(found.where(found.notna(), None).itertuples(index=False, name=None)) == expected
    return expected


def check_onnx(model, rows):
    given = feed(model.preprocessor, from_arrow(rows))
    risk, module = runtime.InferenceSession(to_onnx(model)[0]).run(None, given)
    ours = scores(model, rows)
    np.testing.assert_array_equal(module, ours["module"].fillna(-1))
    np.testing.assert_allclose(risk, ours["risk"], atol=1e-6, rtol=0)


def numbered(frame):
    return pa.Table.from_pandas(frame.assign(row=np.arange(len(frame))), preserve_index=False)


@pytest.mark.parametrize("seed", range(2))
def test_a_drawn_models_query(seed, load):
    model, _, odd = drawn(seed)
    check_query(model.model_, odd, load)


def test_postgres_finds_the_query_too_cheap_to_compile(psql):
    model = HHSAE.load(STORED[-1]).model_
    columns = ", ".join(f"CAST(n AS TEXT) AS {quoted_name(c.name)}" for c in model.preprocessor.columns)
    psql(f"CREATE VIEW many AS SELECT {columns} FROM generate_series(1, 100000000) AS n")
    [explained] = json.loads(psql(f"EXPLAIN (FORMAT json) {to_sql(model, 'postgres', 'many', 'model')[0]}"))
    assert explained["Plan"]["Total Cost"] < float(psql("SHOW jit_above_cost"))


@pytest.mark.parametrize("seed", range(2))
def test_a_drawn_model_in_onnx(seed):
    model, _, odd = drawn(seed)
    check_onnx(model.model_, odd)


@functools.cache
def of_notes():
    """A model of SIMULATED notes with an analyst's pattern, and rows with awkward ones."""
    frame = noted_claims(1500)
    X, y = frame[["note", "amount"]].assign(note=frame["note"].mask(frame.index % 9 == 0)), frame["label"]
    model = HHSAEClassifier(**QUICK, random_state=0).fit(X, y)
    model = model.review(X, y, add={"own": "note ILIKE '%(ref 1_)' OR (note IS NULL AND amount > 600)"})
    odd = ["", " NULL ", "n/a", "STOLEN\ncard", "it's 100% (REF 1.)", "盗", None]
    return model.model_, numbered(pd.concat([X[:400], pd.DataFrame({"note": odd, "amount": 700.0})]))


def test_the_query_of_a_model_with_text(load):
    check_query(*of_notes(), load)


def test_a_model_with_text_in_onnx():
    check_onnx(*of_notes())


WORDS = [
    "iptal", "kayıp", "ılık", "izmir", "κλοπής", "οδος", "σας", "straße", "café", "украли", "µg", "kelvin", "it's",
    "被盗", "돈", "😡", "#refund", "𐐨𐐩",
]  # fmt: skip


def in_any_case(word, random):
    turkish = word.replace("i", "İ").upper()
    return str(
        random.choice([word, word, word.upper(), word.title(), turkish, turkish.title(), word.replace("k", "\u212a")])
    )


@functools.cache
def of_scripts(caseless):
    """A random model of SIMULATED notes and levels in several scripts, with today's folding or a stored one."""
    random, y = np.random.default_rng(caseless), np.zeros(400)

    def rows():
        notes = [" ".join(in_any_case(word, random) for word in random.choice(WORDS, 4)) for _ in range(398)]
        cities = [in_any_case(word, random) for word in random.choice(WORDS, 400)]
        return pd.DataFrame({"note": [*notes, "\n", None], "city": cities})

    train = rows().assign(note=lambda frame: as_typed(frame["note"])).astype({"city": "category"})
    fitted = Preprocessor.fit(train, text=fit_text(train, y, {}, True, None, np.arange(400)))
    stored = [{k: v for k, v in record.items() if caseless or k != "caseless"} for record in fitted.to_json()]
    rules = [
        "note ILIKE '%ΚΛΟΠΉΣ _%' OR city = 'ΟΔΟΣ'",
        "note NOT ILIKE '%KAYIP%' AND note ILIKE 'İptal%'",
        "note IS NULL",
    ]
    preprocessor = able_to_read(rules, Preprocessor.from_json(stored))
    network, cells = tuned_network(len(preprocessor.features)), preprocessor.read(train)
    autoencoder = Autoencoder.of(Network(Shape(len(preprocessor.features), 2, 16, 4, 6, 2)).eval())
    reference = Histograms.of(preprocessor, cells, autoencoder.encode(preprocessor.expand(cells)).atoms)
    model = with_rules(Model(preprocessor, autoencoder, untrained().label, reference, risk_network=network), rules)
    added = [replace(kind, added_rules=[kind.rule]) for kind in model.kinds]
    return replace(model, kinds=replace(model.kinds, listed=added)), numbered(rows())


@pytest.mark.parametrize("caseless", [True, False], ids=["new", "stored"])
def test_letters_in_a_query(caseless, load):
    check_query(*of_scripts(caseless), load)


@pytest.mark.parametrize("caseless", [True, False], ids=["new", "stored"])
def test_letters_in_onnx(caseless):
    check_onnx(*of_scripts(caseless))


@pytest.mark.parametrize("zone", [None, "America/Chicago", "Europe/Berlin", "+05:30"])
def test_a_time_counts_the_same_in_any_session_however_it_is_stored(zone, load):
    """Around the nights when the clocks go back, in both zones."""
    random = np.random.default_rng(len(zone or ""))
    nights = pd.to_datetime(random.choice(["2024-10-27", "2024-11-03"], 120)).as_unit("us")
    wall = pd.Series(nights + pd.to_timedelta(random.integers(0, 10, 120) * 30, "min"))
    zoned = wall.dt.tz_localize("UTC").dt.tz_convert(zone or "Asia/Dubai")
    given = pd.DataFrame(
        {"plain": wall, "zoned": zoned, "text": wall.astype(str), "offsets": zoned.astype(str), "day": wall.dt.date}
    )
    preprocessor = Preprocessor.fit(pd.DataFrame(dict.fromkeys(given, zoned if zone else wall)))
    rules = [f"{name} BETWEEN '2024-10-27 0{hour}:00' AND '2024-11-03 01:30'" for hour, name in enumerate(given)]
    model = with_rules(replace(untrained(), preprocessor=preprocessor, risk_network=tuned_network(5)), rules[::-1])
    rows = numbered(given)
    stored = load(rows, random.choice(["Asia/Tokyo", "America/Lima", "Australia/Adelaide"]))
    if stored.dialect == "spark" and not zone:  # there a TIMESTAMP stands for plain times too
        stored = load(rows, "UTC")
    found = stored.run(to_sql(model, stored.dialect, stored.name, "model")[0])
    np.testing.assert_allclose(special.logit(found["risk"]), model.risk.logit(preprocessor.transform(given)), atol=1e-6)
    assert len(set(check_rules(model, rows, stored))) > 1


def test_codes_in_32_bits_and_hundreds_of_long_levels(capfd):
    random = np.random.default_rng(0)
    sentences = [" ".join(random.choice(["café", "dock", "(mill)", "a.b", "İz"], 12)) for _ in range(300)]
    codes = random.choice([0.1, 0.7, 1.5], 900)
    frame = pd.DataFrame({"note": random.choice(sentences, 900), "code": codes.astype(np.float32)})
    preprocessor, bare = Preprocessor.fit(frame.astype("category"), one_hot=False), untrained()
    np.testing.assert_array_equal(preprocessor.read(frame.assign(code=codes)), preprocessor.read(frame))
    model = replace(bare, preprocessor=preprocessor, risk_network=tuned_network(2))
    x = preprocessor.transform(frame)
    session = runtime.InferenceSession(to_onnx(model)[0])
    in_duckdb = duckdb.connect().register("t", frame).sql(to_sql(model, "duckdb", "t", "model")[0]).df()["risk"]
    for risk in (session.run(None, feed(preprocessor, frame))[0], in_duckdb):
        np.testing.assert_allclose(special.logit(risk), model.risk.logit(x), atol=1e-9)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("bits", [32, 64])
def test_each_printed_rule_selects_the_rows_that_were_counted(seed, bits):
    """A rule names a level by one spelling, so the table here has only that one."""
    model, later, _ = drawn(seed)
    preprocessor, frame = model.model_.preprocessor, from_arrow(later)
    cells = preprocessor.read(frame)
    clean = frame.assign(site=preprocessor.write(cells)["site"])
    if bits == 64:
        clean["ratio"] = clean["ratio"].astype(float).round(1)
    assert any('"ratio" >' in rule for rule in model.modules_["rule"])
    for line in model.modules_.itertuples():
        selected = duckdb.from_df(clean).filter(line.rule).df()["row"].tolist()
        assert selected == np.flatnonzero(holds(line.rule, preprocessor, cells)).tolist() != []
        if line.name == "An analyst's":
            assert len(selected) == line.test_rows


def test_every_type_of_rule_keeps_the_rows_that_ours_does(load):
    model, rows = untrained(), table(seed=1, odd=True)
    stored = load(rows)
    for rules in [*([rule] for rule in RULES), RULES[:-4]]:
        expected = check_rules(with_rules(model, rules), rows, stored)
        assert len(set(expected)) > 1 or "'north' AND" in rules[0], rules


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_models_query(folder, load):
    model = HHSAE.load(folder).model_
    check_query(
        model, numbered(roughen(model.preprocessor, claims(500, seed=1).assign(source=1, logit=2), seed=0)), load
    )


@functools.cache
def public(path, label, left_out):
    frame = pd.read_csv(path, na_values="?")
    model = HHSAEClassifier(random_state=0).fit(frame.drop(columns=[label, left_out]), frame[label]).model_
    return model, numbered(roughen(model.preprocessor, frame, seed=0))


@pytest.mark.engines
@pytest.mark.parametrize("name", TABLES)
def test_a_public_table(name, load, shared, request):
    file, *columns = TABLES[name]
    model, rows = public(shared / file, *columns)
    if "zetasql" in request.node.name:  # it takes a third of a second for a row
        rows = rows.take(scores(model, rows).groupby("module", dropna=False).head(20).index.to_numpy())
    check_query(model, rows, load)
    check_onnx(model, rows)
