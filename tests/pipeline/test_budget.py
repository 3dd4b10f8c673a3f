import numpy as np
import pandas as pd
import pytest
from scipy import special

from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.budget import Budget, Shortlist, mark_budget


@pytest.mark.parametrize(
    ("given", "total", "rows"), [(200, 1000, 200), ("200", 50, 50), ("7%", 100, 7), ("0.5%", 30, 1), ("100%", 9, 9)]
)
def test_a_budget_is_a_count_or_a_share(given, total, rows):
    assert Budget.parse(given).rows(total) == rows


@pytest.mark.parametrize("given", [0, -3, "0.01", "101%", "many", "%", "nan", "1/0"])
def test_anything_else_is_refused(given):
    with pytest.raises(UserError, match="such as 200"):
        Budget.parse(given)


@pytest.mark.parametrize("rows", [1, 37, 500])
def test_batches_give_the_ranks_of_one_sort_with_ties_to_the_earlier_row(rows):
    lines = pd.DataFrame({"logit": np.random.default_rng(0).normal(size=500).round(1)})
    ranks = lines["logit"].rank(method="first", ascending=False)
    starts = range(0, 500, 64)
    shortlist = Shortlist.choose((lines["logit"][start : start + 64].to_numpy() for start in starts), rows)
    marked = pd.concat(shortlist.mark(lines[start : start + 64], start) for start in starts)
    assert marked["alert"].equals(ranks <= rows)
    assert marked["alert_rank"].dropna().tolist() == ranks[ranks <= rows].tolist()
    assert marked.equals(mark_budget(lines, rows)[0])


def test_the_count_falls_in_its_interval_when_the_risks_are_right():
    random = np.random.default_rng(0)
    logits = random.normal(-4, 2, 20_000)
    marked, shortlist = mark_budget(pd.DataFrame({"logit": logits}), "1%")
    counts = (random.random((2000, 200)) < special.expit(logits[marked["alert"]])).sum(1)
    low, high = shortlist.interval
    assert shortlist.expected == pytest.approx(counts.mean(), rel=0.01)
    assert 0.94 < ((low <= counts) & (counts <= high)).mean() < 0.99
