import numpy as np
import pandas as pd
import pytest
from support import claims

from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.errors import UserError

FRAME = claims(2000)


@pytest.fixture
def load(tmp_path):
    def loaded(frame=FRAME, **settings):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return TableDataModule(
            TableSettings(path=str(tmp_path / "t.csv"), label="fraud", **{"id": "claim"} | settings)
        ).prepare()

    return loaded


def test_the_default_split_is_stratified_and_uses_each_row_once(load):
    parts = load().parts.values()
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(2000))
    for part, share in zip(parts, (0.6, 0.2, 0.2), strict=True):
        assert len(part) == pytest.approx(2000 * share, abs=2)
        assert part.y.sum() == pytest.approx(FRAME["fraud"].sum() * share, abs=1)


def test_no_group_is_in_two_splits(load):
    frame = FRAME.assign(person=FRAME.index // 7)
    data = load(frame, group="person")
    people = [set(frame["person"][part.rows]) for part in data.parts.values()]
    assert sum(map(len, people)) == frame["person"].nunique()
    assert "person" not in data.table.features


def test_time_splits_test_on_the_latest_rows(load):
    train, val, test = (FRAME["day"][part.rows] for part in load(time="day").parts.values())
    assert train.max() < val.min() <= val.max() < test.min()


def test_a_transfer_tests_on_exactly_the_target(load):
    data = load(domain="zip", source="00501", target="90210")
    assert (len(data.test), len(data.train) + len(data.val)) == tuple(
        (FRAME["zip"] == z).sum() for z in ("90210", "00501")
    )
    with pytest.raises(UserError, match="'90210'"):
        load(domain="zip", source="00501", target="moon")


def test_thinning_reaches_the_prevalence_and_keeps_every_negative(load):
    y = load(prevalence=0.02).table.y
    assert y.mean() == pytest.approx(0.02, abs=0.001)
    assert (y == 0).sum() == (FRAME["fraud"] == 0).sum()


def test_sources_and_targets_may_be_lists(load):
    data = load(domain="hour", source=[0, 1, "2"], target=[3, 4])
    assert set(FRAME["hour"][data.test.places]) == {3, 4}
    assert set(FRAME["hour"][data.train.places]) == {0, 1, 2}
    assert set(FRAME["zip"][load(domain="zip", target=501).test.places]) == {"00501"}
    with pytest.raises(UserError, match="is 99"):
        load(domain="hour", target=[3, 99])


@pytest.mark.parametrize("test_from", ["2021-06-03", "03/06/2021"])
def test_a_date_cuts_off_the_test_rows(test_from, load):
    frame = FRAME.assign(day=pd.to_datetime(FRAME["day"]).dt.strftime("%d/%m/%Y"))
    data = load(frame, time="day", test_from=test_from)
    assert list(data.test.places) == list(FRAME.index[FRAME["day"] >= "2021-06-03"])
    assert FRAME["day"][data.train.places].max() < FRAME["day"][data.val.places].min()
    for wrong, cause in (("2030-01-01", "leaves no row"), ("soon", "must be a date")):
        with pytest.raises(UserError, match=cause):
            load(time="day", test_from=wrong)


def test_a_column_may_mark_the_splits(load):
    marks = np.resize(["Train", "train", "validation", "TEST", None], len(FRAME))
    data = load(FRAME.assign(fold=marks), split="fold")
    assert [set(part.places % 5) for part in data.parts.values()] == [{0, 1}, {2}, {3}]
    assert "fold" not in data.table.features
    data = load(FRAME.assign(fold=np.resize(["train", "test"], len(FRAME))), split="fold")
    assert [(len(part), set(part.places % 2)) for part in data.parts.values()] == [(800, {0}), (200, {0}), (1000, {1})]
    with pytest.raises(UserError, match="'hour' in different splits"):
        load(FRAME.assign(fold=marks), split="fold", group="hour")
    with pytest.raises(UserError, match="must say train, val or test"):
        load(split="zip")
