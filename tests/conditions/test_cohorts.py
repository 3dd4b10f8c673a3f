import numpy as np
import pandas as pd
import pytest
from support import claims

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.domains.table import TableDataModule
from hhsae_lightning.errors import UserError

ROWS = claims(600).drop(columns="claim").assign(day=lambda rows: pd.to_datetime(rows["day"]))


@pytest.fixture(scope="module")
def train():
    return TableDataModule(frame=ROWS.rename(columns={"noise0": "a & b"}), label="fraud").prepare().train


@pytest.mark.parametrize(
    "condition",
    [
        "age > 40 & hour < 12 | fraud == 1",
        "not age > 40",
        "~(age <= 40) and age != 50",
        "20 < age <= 30",
        "hour % 2 == 0 or amount / 2 ** 3 - hour // 5 > 40",
        "abs(`a & b`) > 1 and log(amount) < inf and -`a & b` < 0",
        "shop == \"it's\" or shop == 'a | b'",
        "shop != 'Café'",
        "hour in [1, 2] or shop not in ('Café', \"it's\")",
        "hour == [1, 2]",
        "age.isna() | hour.isin([3, 4])",
        "age.notna() and age.between(30, 40, inclusive='left')",
        "shop.str.contains('caf', case=False, na=False)",
        "amount > amount.median() and amount < amount.quantile(0.9)",
        "day > '2021-03-01' and day < 20210901 and day.dt.month != 5",
    ],
)
def test_a_cohort_has_the_rows_that_pandas_gives(train, condition):
    frame = train.table.features.iloc[train.rows].assign(fraud=train.y)
    expected = frame.eval(condition, engine="python").fillna(False).to_numpy(bool)
    assert 0 < expected.sum() < len(frame)
    np.testing.assert_array_equal(in_cohort(train, condition, "cohort"), expected)


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("age.to_csv('written.csv')", "to_csv is not allowed"),
        ("age.isna().to_csv('written.csv').isna()", "to_csv is not allowed"),
        ("open('written.csv', 'w')", "open is not allowed"),
        ("shop.str.upper() == 'A'", "str.upper is not allowed"),
        ("age.__class__ == 1", "__class__ is not allowed"),
        ("age[0] > 1", r"age\[0\] is not allowed"),
        ("`aeg` > 1", "no column 'aeg'"),
        ("age + 1", "not true or false"),
        ("1 < 2", "not true or false"),
    ],
)
def test_anything_else_is_refused_by_name_and_not_run(train, condition, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=words):
        in_cohort(train, condition, "cohort")
    assert not list(tmp_path.iterdir())
