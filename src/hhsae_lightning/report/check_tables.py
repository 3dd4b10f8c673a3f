"""A check's findings as text, for the terminal and its page alike."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from hhsae_lightning.check.verdicts import FAILS, HOLDS, OPEN, WARNING, too_few
from hhsae_lightning.report.tables import numbers
from hhsae_lightning.report.words import count, number, percent, shortened
from hhsae_lightning.storage.runs import Run

TAGS = {FAILS: "loss", WARNING: "weak", HOLDS: "strong", OPEN: "note"}  # the worst first
SHOWN_DRIFT = 10  # columns; half as many atoms
SHOWN_CASES = 10
SCREEN_KINDS = 8

Figures = Mapping[str, Any]


def lead(run: Run) -> tuple[str, str]:
    """The first sentence, and those that follow it."""
    verdicts, metrics = run.table("verdicts"), run.results["metrics"]
    having = {verdict: list(verdicts["subject"][verdicts["verdict"] == verdict]) for verdict in TAGS}
    titles = {FAILS: "No longer holding", WARNING: "With a warning", OPEN: "With no verdict"}
    rest = " ".join(f"{title}: {', '.join(having[verdict])}." for verdict, title in titles.items() if having[verdict])
    things = count(len(verdicts), "test")
    if failed := len(having[FAILS]):
        return f"The model fails {failed} of {things} on these rows.", rest
    if having[HOLDS]:
        return f"The model passes {len(having[HOLDS])} of {things} on these rows, and fails none.", rest
    if scarce := too_few(metrics["cases"], metrics["rows"]):
        return "These rows are too few for a verdict, or too nearly of one class.", scarce.reason
    return "These rows give no verdict.", rest


def worst_first(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("verdict", key=lambda verdicts: verdicts.map(list(TAGS).index), kind="stable")


def as_words(value: Any, form: str) -> str:
    return percent(value, int(form[1])) if form.endswith("%") else number(value, form)


def ranged(figures: Figures, name: str, form: str, suffix: str = "") -> str:
    """Such as "0.82 [0.79, 0.85]". What is not known is left out."""
    value, low, high = (as_words(figures.get(f"{name}{end}{suffix}"), form) for end in ("", "_low", "_high"))
    return f"{value} [{low}, {high}]" if value and low else value


def without_empty(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table != "").any()]


def overall(run: Run) -> pd.DataFrame:
    metrics = run.results["metrics"]
    forms = {
        "rate": ("share of rows that are cases", ".2%"),
        "auc": ("AUC", ".3f"),
        "auprc": ("AUPRC", ".3f"),
        "calibration_error": ("calibration error", ".4f"),
        "unexplained_share": ("share of cases in no kind", ".0%"),
    }
    lines = [
        (title, ranged(metrics, name, form), ranged(metrics, name, form, "_then"))
        for name, (title, form) in forms.items()
    ]
    return without_empty(pd.DataFrame([line for line in lines if line[1]], columns=["figure", "now [95%]", "then"]))


def expectation(metrics: Figures) -> str:
    return f"{metrics['seen']:,.0f} cases were seen, and {ranged(metrics, 'expected', ',.0f')} were expected."


def groups(lines: pd.DataFrame, weighted: bool) -> pd.DataFrame:
    """The groups of one column, or the periods."""
    forms = {
        "rate": ("rate", ".1%"),
        "expected": ("cases expected", ",.0f"),
        "auc": ("AUC", ".2f"),
        "auprc": ("AUPRC", ".2f"),
        "unexplained_share": ("in no kind", ".0%"),
    }
    shown = {"group": list(lines["group"]), "rows": numbers(lines["rows"], ","), "cases": numbers(lines["cases"], ",")}
    shown |= {"cases, weighted": numbers(lines["seen"], ",.0f")} if weighted else {}
    records = lines.to_dict("records")
    shown |= {title: [ranged(line, name, form) for line in records] for name, (title, form) in forms.items()}
    return without_empty(pd.DataFrame(shown))


def kinds_by_group(lines: pd.DataFrame) -> pd.DataFrame:
    """Each kind's precision in the groups of one column."""
    words = [
        f"{ranged(line, 'precision', '.0%')} of {line['test_rows']:,}" if line["test_rows"] else "no row"
        for line in lines.to_dict("records")
    ]
    table = lines.assign(words=words).pivot(index="group", columns="module", values="words")
    return table.loc[lines["group"].unique()].add_prefix("kind ").reset_index()


def drifted(run: Run) -> pd.DataFrame:
    """Columns come before atoms, since a reader can act on them."""
    found = run.table("drift").query("drifted")
    lines = pd.concat(
        [found.query("kind == 'column'")[:SHOWN_DRIFT], found.query("kind == 'atom'")[: SHOWN_DRIFT // 2]]
    )
    return pd.DataFrame({"what": lines["kind"], "name": lines["name"], "stability index": numbers(lines["psi"], ".2f")})


def unexplained_cases(run: Run) -> pd.DataFrame:
    """The first few, the riskiest first."""
    if not len(members := run.table("members")) or not len(run.table("modules")):
        return pd.DataFrame()
    cases = members[members["module"].isna()].drop(columns="module")
    return (cases.sort_values("risk", ascending=False) if "risk" in cases else cases).head(SHOWN_CASES)


def for_terminal(run: Run) -> dict[str, pd.DataFrame]:
    modules, metrics = run.table("modules"), run.results["metrics"]

    def pair(kind: Figures, name: str, form: str) -> str:
        now, then = as_words(kind[name], form), as_words(kind[f"{name}_then"], form)
        return f"{now or '-'} ({then})" if then else now

    lines = [
        {
            "kind": kind["module"],
            "name": shortened(kind["name"], 48),
            "cases": f"{kind['test_positives']:,}",
            "precision": pair(kind, "precision", ".0%"),
            "lift": pair(kind, "lift", ".1f"),
            "verdict": kind["verdict"],
        }
        for kind in worst_first(modules).head(SCREEN_KINDS).to_dict("records")
    ]
    cut = f": {len(lines)} of {len(modules)}" if len(lines) < len(modules) else ""
    return {
        f"Kinds, now (then){cut}": pd.DataFrame(lines),
        expectation(metrics) if "expected" in metrics else "All rows": overall(run),
    }
