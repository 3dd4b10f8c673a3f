"""Which rows a table keeps, what each is called, and what it weighs."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import claims

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading import cells, sampling
from hhsae_lightning.reading.files import read_batches, read_parts
from hhsae_lightning.reading.notices import DataWarning

FRAME = claims(2000)


def load(path, **settings):
    return TableDataModule(TableSettings(path=str(path), label="fraud", drop=["claim"], **settings)).prepare()


@pytest.fixture
def saved(tmp_path):
    def save(frame=FRAME):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return tmp_path / "t.csv"

    return save


def whole(data):
    return Part(data.table, np.arange(len(data.table.y)), data.preprocessor)


def test_ids_and_places_survive_every_way_of_leaving_rows_out(saved):
    frame = FRAME.assign(fraud=FRAME["fraud"].mask(FRAME.index % 9 == 0), w=FRAME.index % 5)
    data = load(saved(frame), weight="w", domain="zip", source="00501", target="90210", max_rows=700, max_others=1200)
    part = whole(data)
    claim = data.table.hidden["claim"].astype(int)
    assert_array_equal(part.places, claim)
    assert_array_equal(part.ids, claim + 2)


def test_ids_of_parts_name_their_file_and_other_formats_count_rows(tmp_path):
    FRAME[:1200].to_csv(tmp_path / "p2.csv", index=False)
    FRAME[1200:].to_csv(tmp_path / "p10.csv", index=False)
    assert list(whole(load(tmp_path)).ids[[0, 1199, 1200]]) == ["p2.csv:2", "p2.csv:1201", "p10.csv:2"]
    FRAME.to_parquet(tmp_path / "t.parquet")
    assert_array_equal(whole(load(tmp_path / "t.parquet")).ids, FRAME.index + 1)


def test_weights_are_checked_and_are_no_feature(saved):
    data = load(saved(FRAME.assign(w=1 + FRAME.index % 3)), weight="W")
    assert_array_equal(data.test.weights, 1 + data.test.rows % 3)
    assert "w" not in data.table.features
    for bad in (-1, None, "heavy"):
        with pytest.raises(UserError, match=r"data\.weight=w needs a number"):
            load(saved(FRAME.assign(w=[bad, *[1] * 1999])), weight="w")


def test_a_hidden_column_is_no_feature_and_keeps_its_values(saved):
    table = load(saved()).table
    hidden = table.hiding("HOUR", "subtypes.truth")
    assert "hour" not in hidden.features
    assert list(hidden.hidden["hour"]) == list(FRAME["hour"].astype(str))
    assert hidden.hiding("hour", "subtypes.truth") is hidden
    with pytest.raises(UserError, match=r"subtypes\.truth names the column 'hours'"):
        table.hiding("hours", "subtypes.truth")


def test_a_huge_table_keeps_every_case_and_weights_the_rest(saved, tmp_path, monkeypatch):
    assert load(saved()).table.weights is None
    for name, value in (("WHOLE_CELLS", 10_000), ("SAMPLE_ROWS", (300, 300))):
        monkeypatch.setattr(sampling, name, value)
    at_once = load(saved()).table
    monkeypatch.setattr(cells, "BATCH_CELLS", 3000)
    table = load(saved()).table
    assert_array_equal(table.provenance.places, at_once.provenance.places)
    assert (table.y.sum(), (table.y == 0).sum()) == (FRAME["fraud"].sum(), 300)
    assert_allclose(np.bincount(table.y, table.weights), np.bincount(FRAME["fraud"]))
    assert table.provenance.places[table.y == 0].mean() == pytest.approx(1000, abs=100)
    assert "random sample of 300" in table.notes[0]
    FRAME.to_parquet(tmp_path / "t.parquet")  # which states its size, so that sampling starts at once
    assert_array_equal(load(tmp_path / "t.parquet").table.provenance.places, table.provenance.places)


def test_a_label_that_needs_a_positive_is_refused_before_the_later_parts_are_read(tmp_path):
    named = FRAME.assign(fraud=FRAME["fraud"].map({0: "paid", 1: "refused"}))
    named[:1000].to_csv(tmp_path / "p1.csv", index=False)
    named[1000:].to_csv(tmp_path / "p2.csv", index=False)
    (tmp_path / "p3.csv").write_text("other,columns\n1,2\n")
    with pytest.raises(UserError, match=r"data\.positive=VALUE"):
        load(tmp_path)
    with pytest.raises(UserError, match="not parts of one table"):
        load(tmp_path, positive="refused")


def test_a_subclass_may_recode_the_label_of_a_table_in_parts(tmp_path):
    class Recoded(TableDataModule):
        def edit(self, raw):
            return raw.assign(fraud=(raw["fraud"] == "refused").astype(int))

    named = FRAME.assign(fraud=FRAME["fraud"].map({0: "paid", 1: "refused"}))
    named[:1000].to_csv(tmp_path / "p1.csv", index=False)
    named[1000:].to_csv(tmp_path / "p2.csv", index=False)
    assert_array_equal(Recoded(path=str(tmp_path), label="fraud").read().y, FRAME["fraud"])


def test_a_first_part_may_have_no_case_and_end_in_totals(tmp_path):
    others, cases = FRAME[FRAME["fraud"] == 0], FRAME[FRAME["fraud"] == 1]
    pd.concat([others, pd.DataFrame({"claim": ["Total"], "fraud": [7]})]).to_csv(tmp_path / "p1.csv", index=False)
    cases.to_csv(tmp_path / "p2.csv", index=False)
    assert_array_equal(np.bincount(load(tmp_path).table.y), [len(others), len(cases)])


def test_a_parquet_file_of_one_row_group_is_never_held_whole(tmp_path, monkeypatch):
    rows = pd.DataFrame(np.random.default_rng(0).random((2_000_000, 2)), columns=["a", "b"])
    rows.to_parquet(tmp_path / "t.parquet", row_group_size=len(rows))
    monkeypatch.setattr(cells, "BATCH_CELLS", 600_000)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in read_parts(tmp_path / "t.parquet", TableSettings())]
    assert max(held) < (tmp_path / "t.parquet").stat().st_size / 3


def test_group_time_and_transfer_splits_hold_in_a_sample(saved):
    frame = FRAME.assign(person=FRAME.index // 7, order=np.argsort(np.argsort(FRAME["fraud"] + FRAME["noise0"])))
    path = saved(frame)
    people = [set(frame["person"][part.places]) for part in load(path, group="person", max_others=400).parts.values()]
    assert sum(map(len, people)) == len(set.union(*people))
    timed = load(path, time="order", max_others=400)
    assert frame["order"][timed.val.places].max() < frame["order"][timed.test.places].min()
    assert timed.test.weights.sum() == pytest.approx(400, abs=6)  # a fifth of the source, not of the sample
    test = load(path, domain="zip", target="90210", max_others=400).test
    assert set(frame["zip"][test.places]) == {"90210"}
    assert_allclose(np.bincount(test.y, test.weights), np.bincount(frame["fraud"][frame["zip"] == "90210"]))


def test_a_sample_of_a_weighted_part_keeps_the_cases_and_the_totals(saved):
    part = whole(load(saved(), max_others=600))
    sample = part.sample(400, seed=0)
    assert (len(sample), sample.y.sum()) == (400, part.y.sum())
    assert_allclose(np.bincount(sample.y, sample.weights), np.bincount(FRAME["fraud"]))
    assert_array_equal(sample.select(np.arange(9)).weights, sample.weights[:9])
    plain = whole(load(saved())).sample(400, seed=0)
    assert plain.y.mean() == pytest.approx(FRAME["fraud"].mean(), abs=0.003)
    assert set(plain.weights) == {1}


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.from_pandas, lambda f: pl.from_pandas(f).lazy()])
def test_a_frame_of_any_library_is_read_by_name(convert, saved):
    data = load(saved())
    reordered = convert(FRAME[FRAME.columns[::-1]])
    assert_array_equal(data.preprocessor.read(reordered), whole(data).cells)


@pytest.mark.parametrize("positive", [None, "1"])
@pytest.mark.parametrize("first", ["Total", ""])
def test_a_totals_row_is_named_and_left_out(first, positive, saved):
    totals = pd.DataFrame([{"claim": first, "amount": FRAME["amount"].sum(), "fraud": FRAME["fraud"].sum()}])
    data = load(saved(pd.concat([FRAME, totals])), positive=positive)
    assert len(data.table.y) == 2000
    assert "(row 2002) looks like a row of totals" in data.table.notes[0]
    with pytest.warns(DataWarning, match="row of totals"):
        list(read_batches(saved(pd.concat([FRAME, totals.assign(claim="Total")])), TableSettings()))


def test_a_row_of_units_is_named(saved):
    with pytest.raises(UserError, match="first row holds units"):
        load(saved(pd.concat([pd.DataFrame([{"amount": "$", "fraud": "0/1"}]), FRAME])))


def test_a_frame_is_read_as_its_file_is_and_left_as_it_was(saved):
    frame = FRAME.set_axis(FRAME.index[::-1])
    data = TableDataModule(frame=frame, label="fraud", drop="claim").prepare()
    assert_array_equal(data.train.x, load(saved()).train.x)
    assert_array_equal(data.train.ids, data.train.rows)
    assert frame.reset_index(drop=True).equals(FRAME)
    flipped = TableDataModule(frame=pl.from_pandas(FRAME), label="fraud", positive=0).read()
    assert_array_equal(flipped.y, 1 - FRAME["fraud"])
