import re

import numpy as np
import pandas as pd
import pytest
from made_runs import STORED, kinds_run

from hhsae_lightning.analysis.risk import points_of
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.report import findings, kinds, pages, tables, words
from hhsae_lightning.report.figures import column_curves
from hhsae_lightning.report.pages import render_report
from hhsae_lightning.storage.runs import Run
from hhsae_lightning.tasks import summary

GONE = {"status": "gone"} | dict.fromkeys(
    ["lift", "share", "test_rows", "test_positives", "precision", "confirmed"], np.nan
)
OWN_RULE = {"rule_rows": 38, "rule_rows_in_module": 30, "rule_held_out": True}


def body(run):
    return render_report(run, {}).split("<main>")[1].split("</main>")[0]


def lead(run):
    return " ".join(kinds.lead(run))


@pytest.mark.parametrize(
    ("change", "strength", "label", "words"),
    [
        ({}, "strong", "strong", "It holds 25% of the known cases, and 50% of its unseen rows are cases"),
        ({"stability": 0.598}, "weak", "unstable", "stability is 0.598"),
        ({"lift": 1.97}, "weak", "weak", "1.97 times"),
        ({"confirmed": False, "p_adjusted": 0.01004}, "note", "not confirmed", "p is 0.01004"),
        ({"held_out": False, "confirmed": False}, "note", "not yet tested", "1 kind holds 25% of the known cases"),
        (GONE, "note", "gone", "not found again"),
    ],
)
def test_a_kinds_verdict(change, strength, label, words):
    page = body(kinds_run(change))
    assert f'<span class="tag {strength}">{label}</span>' in page
    assert words in page


def test_the_page_opens_with_what_was_found_and_the_largest_kind():
    run = kinds_run({"share": 0.1}, GONE, {"confirmed": False}, {"status": "new", "share": 0.4})
    assert lead(run) == (
        "2 kinds hold 50% of the known cases. On unseen rows, they hold 40% of 100 cases. Kind 9 is new. "
        "Kind 3 is gone. 1 other kind was not confirmed."
    )
    assert [kind["module"] for kind in kinds.described(run)] == [9, 6, 0, 3]


def test_related_kinds_stand_together_under_what_they_share():
    family = {"family": 0, "family_name": "at night"}
    run = kinds_run(family | {"share": 0.4}, {"family": 3, "share": 0.3}, family)
    assert re.findall(r"Kinds 0 and 6 are related: <b>at night|Kind \d:", body(run))[1:] == [
        "Kind 0:",
        "Kind 6:",
        "Kind 3:",
    ]


@pytest.mark.parametrize(
    ("change", "checked", "said"),
    [
        (
            OWN_RULE,
            "test",
            "Among the held-out rows, this rule picks 38 rows, 30 of them in this kind. Of the rule&#39;s rows, 40%",
        ),
        (
            OWN_RULE | {"rule_held_out": False},
            "cross_fit",
            "Among all the rows given, which shaped it, this rule picks 38",
        ),
        ({}, "test", "Of the held-out rows that this rule picks, 40% are cases"),
        ({}, "cross_fit", '<p class="rule-figures"></p>'),  # an older run has only the figures of its folds' rules
    ],
)
def test_a_figure_beside_a_rule_is_that_rules_own(change, checked, said):
    assert said in body(kinds_run(change, confirmation=checked))


def test_the_header_has_the_counts_of_the_file_and_says_why_rows_were_left_out():
    run = kinds_run({})
    used, notes = sum(run.results["data"]["rows"].values()), ["7 rows have no label and are left out.", "Another note."]
    run.results["data"] |= {"source": {"rows": used + 7, "cases": 100, "columns": 12}, "notes": notes}
    said = findings.about_rows(run)
    assert said.startswith(f"{used + 7:,} rows and 12 columns, with 100 cases")
    assert said.endswith(f"The run used {used:,} of the rows. {notes[0]}")


def test_a_made_column_is_defined_where_it_is_shown_and_its_gap_is_put_in_words(capsys):
    run = kinds_run({"name": "share_7d missing", "rule": '"share_7d" IS NULL'})
    run.results["data"]["made"] = {"share_7d": {"sentence": "From 14 to 7 days before.", "gap": "no known case"}}
    summary.show_kinds(run)
    for text in (body(run).split("</article>")[0], capsys.readouterr().out):
        assert ("share_7d: no known case" in text, "From 14 to 7 days before." in text) == (True, True)
    assert "<code>task=export</code> writes makes them" in body(run)


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (kinds_run({"confirmed": False}), "1 possible kind was found in the training rows; none passed"),
        (kinds_run(), "No group of cases stands out"),
        (kinds_run({}, cases=1), "With 1 held-out case, there are too few"),
        (kinds_run({}, confirmation="too_few"), "too few to tell"),
    ],
)
def test_with_nothing_confirmed_the_page_says_so_first_and_nothing_is_green(run, cause):
    page = body(run)
    assert page.split("<h2")[1].startswith(' class="lead">No kind was confirmed.')
    assert cause in page
    assert "tag strong" not in page
    assert "AUC is 0.991" in page


def test_one_test_case_gives_no_verdict_however_narrow_the_interval():
    run = Run.read(STORED)
    assert len(findings.verdicts(run)) == 4
    run.results["data"]["positives"]["test"] = 1
    assert findings.verdicts(run) == []
    assert "The test rows hold 1 case: too few" in body(run)
    assert "too few for a verdict" in list(tables.headline(run))[-1]


def test_a_cohort_is_named_and_counted():
    run = kinds_run({})
    run.results["config"]["discovery"]["cohort"] = "age > 60"
    assert lead(run).startswith("1 kind holds 25% of the known cohort rows. On unseen rows, it holds 20% of 100 cohort")
    assert "age &gt; 60" in body(run)


def test_weighted_shares_are_pointed_out():
    assert "stand for several" not in body(kinds_run({}))
    assert "stand for several" in body(kinds_run({"precision": 0.1}))


def test_curves_are_drawn_for_numbers_dates_and_levels():
    lines = [("amount", 5.0, None), ("amount", 9.0, None), ("amount", None, "missing"), ("shop", None, "007")]
    lines += [("day", None, "2020-01-01"), ("day", None, "2021-01-01")]
    table = pd.DataFrame(lines, columns=["column", "value", "level"]).assign(contribution=range(6), importance=1)
    amount, shop, day = column_curves(table).values()
    assert (list(amount.data[0].x), amount.layout.shapes[0].y0) == ([5, 9], 2)
    assert (shop.data[0].type, shop.layout.yaxis.ticktext) == ("bar", ("007",))
    assert (day.data[0].type, list(day.data[0].x)) == ("scatter", ["2020-01-01", "2021-01-01"])
    assert amount.layout.yaxis.range == shop.layout.xaxis.range


def test_rounding_claims_nothing():
    assert [words.percent(share) for share in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
    assert [words.p_value(p, 0.01) for p in (1e-9, 0.00996, 0.01, 0.5)] == ["< 0.001", "0.00996", "0.010", "0.50"]
    assert [words.count(n, "case") for n in (0, 1, 1200)] == ["0 cases", "1 case", "1,200 cases"]


def test_a_mark_that_reads_the_same_for_other_rows_is_left_out():
    run = Run.read(STORED)
    before = len(kinds.marks(run, 0))
    run.tables["module_features"].loc[0, ["typical", "background"]] = "2"
    assert len(kinds.marks(run, 0)) == before - 1


def test_a_long_list_keeps_its_riskiest_rows_and_says_so(monkeypatch):
    run = kinds_run({})
    run.tables["members"] = pd.DataFrame({"id": ["a", "b", "c"], "label": 1, "module": 0, "risk": [0.1, 0.9, 0.5]})
    monkeypatch.setattr(pages, "MOST_EMBEDDED", 2)
    assert '"data": [["b", 1, 0, 0.9], ["c", 1, 0, 0.5]]' in body(run)
    assert "Download the first 2 rows" in body(run)


def test_with_a_known_truth_each_kinds_whole_rule_stands_beside_it():
    rule = " AND ".join(f'"column {n}" > {n}' for n in range(4))
    run = kinds_run({"rule": rule}, {})
    run.tables["subtype_matches"] = pd.DataFrame([{"module": 0, "truth": "theft", "matching": 14, "cases": 15}])
    shown = tables.kinds_on_screen(run)
    assert (shown["rule"][0].replace("\n", " "), shown["kind's commonest truth"][0]) == (rule, "theft, 14 of 15")
    assert shown["rule's precision"][0] == "40%"  # the kind's is 50%
    assert "14 of its 15 cases are <b>theft</b>" in body(run)


def test_the_terminal_fits_a_screen_however_many_kinds(capsys):
    run = kinds_run(*[{"name": "long " * 40}] * 30, cases=1000)
    summary.show_kinds(run)
    summary.show_findings(run)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 30
    assert max(map(len, lines)) <= 120
    assert ("".join(lines).count("long"), "and 29 more" in "".join(lines)) == (40, True)  # no name is cut short


def test_figures_from_folds_are_called_so():
    assert "In folds, where each of 100 cases" in lead(kinds_run({}, confirmation="cross_fit"))
    assert "folds" not in lead(kinds_run({}))


def test_a_tiny_effect_looks_tiny_and_left_out_levels_are_counted():
    table = pd.DataFrame({"column": "shop", "value": np.nan, "level": ["a", "b"], "contribution": [0, 0.02]})
    [chart] = column_curves(table.assign(importance=1, levels_left_out=30)).values()
    assert np.ptp(chart.layout.xaxis.range) > 1
    assert "30 rarer levels not shown" in chart.layout.xaxis.title.text


def test_a_curve_reaches_the_cases_and_shows_no_one_persons_value():
    random = np.random.default_rng(0)
    y, people = np.arange(4000) < 30, np.arange(4000) % 400
    amounts = np.where(y, random.uniform(500, 1000, 4000), random.lognormal(size=400)[people])  # one for each person
    amounts[people == 50], amounts[people > 390] = 1e6, 1.5
    points = points_of(Preprocessor.fit(pd.DataFrame({"amount": amounts})).columns[0], amounts, y, people)
    assert np.quantile(amounts[y], 0.75) < points.max() < amounts[y].max()
    assert set(points) & set(amounts) <= {1.5}


def test_a_rule_is_copied_exactly(tmp_path, open_page):
    rule = "\"shop\" = 'two  spaces,\r\n<b>it''s</b>'"
    (path := tmp_path / "report.html").write_text(render_report(kinds_run({"rule": rule}), {}), encoding="utf-8")
    page = open_page(path)
    page.get_by_text("Its evidence").click()
    assert "two  spaces" in page.inner_text(".rule code")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").first.click()
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == rule
