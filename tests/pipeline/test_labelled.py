from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import claims

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.labelled import frame_part, labelled_part
from hhsae_lightning.reading.labels import Label

ROWS = claims(400, seed=1)


@pytest.mark.parametrize("words", [("0", "1"), ("no", "YES"), (False, True), (0.0, 1.0)])
def test_the_label_is_read_in_any_spelling_and_blank_ones_are_left_out(model, words):
    label = pd.Series(np.array(words, object)[ROWS["fraud"]]).mask(ROWS.index < 7)
    part = labelled_part(model.model_, ROWS.drop(columns="fraud").assign(FRAUD=label))
    assert part.y.tolist() == ROWS["fraud"][7:].tolist()
    assert part.ids.tolist() == ROWS["claim"][7:].tolist()
    assert part.table.notes == ("7 rows have no label and are left out.",)


def test_cells_are_those_that_scoring_reads(model):
    typed = ROWS.assign(amount=ROWS["amount"].astype(str).str.replace(".", ","))
    typed.loc[:5, "shop"] = "a new one"
    settings, preprocessor = TableSettings(decimal="comma"), model.model_.fitted.preprocessor
    part, places = labelled_part(model.model_, typed, settings), np.arange(0, 400, 3)
    cells = preprocessor.read(typed, settings)
    np.testing.assert_array_equal(part.select(places).cells, cells[places])
    np.testing.assert_array_equal(part.select(places).x, preprocessor.expand(cells[places]))
    chosen = in_cohort(part, "amount > 300.5 or shop == 'a new one'", "cohort")
    assert chosen.tolist() == ((ROWS["amount"] > 300.5) | (ROWS.index <= 5)).tolist()


def test_roles_and_other_columns_are_kept(model):
    frame = ROWS.assign(person=ROWS.index // 4, stands_for=ROWS.index % 3, region="north")
    part = labelled_part(model.model_, frame, TableSettings(group="Person", weight="stands_for", time="day"))
    kept = frame[frame["stands_for"] > 0]
    assert part.weights.tolist() == kept["stands_for"].tolist()
    assert part.places.tolist() == kept.index.tolist()
    assert len(set(part.groups)) == 100
    assert part.table.hidden["day"].tolist() == pd.to_datetime(kept["day"]).tolist()
    assert in_cohort(part, "region == 'north' and person < 2", "cohort").sum() == 5


def test_a_named_class_may_be_given_by_its_name_or_as_1(model):
    named, rows = replace(model.model_, label=Label("fraud", "bad")), ROWS.drop(columns="fraud").assign(y=5)
    for y in (ROWS["fraud"], ROWS["fraud"].map({0: "fine", 1: "Bad"}).tolist()):
        assert frame_part(named, rows, y).y.tolist() == ROWS["fraud"].tolist()
    with pytest.raises(UserError, match="400 rows, but y has 3"):
        frame_part(named, rows, [0, 1, 0])


@pytest.mark.parametrize("value", [0, 1])
def test_rows_may_all_be_of_one_class(model, value):
    assert set(labelled_part(model.model_, ROWS.assign(fraud=value)).y) == {value}


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (ROWS.drop(columns="fraud"), "no column 'fraud'.*data.label"),
        (ROWS.assign(fraud=None), "blank in every row"),
        (ROWS.assign(fraud=ROWS["fraud"].map({0: "fine", 1: "bad"})), "never occurs.*data.positive=VALUE"),
        (ROWS.drop(columns="amount"), "lacks: 'amount'"),
    ],
)
def test_a_mistake_is_named(model, frame, message):
    with pytest.raises(UserError, match=message):
        labelled_part(model.model_, frame)
