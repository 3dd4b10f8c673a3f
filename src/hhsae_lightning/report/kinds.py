"""The kinds of a run as its reader meets them: the largest first, each in a sentence that says how sure we are."""

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from hhsae_lightning.discovery.confirm import ALPHA
from hhsae_lightning.discovery.kinds import summarize
from hhsae_lightning.evaluation.metrics import VERDICT_CASES
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.report.words import beside, count, p_value, percent
from hhsae_lightning.storage.records import describe_made
from hhsae_lightning.storage.runs import Run
from hhsae_lightning.sweeps.measures import held_out_cases

STRONG_LIFT = 2.0
STABLE = 0.6
UNTESTED = "not yet tested"
# What an older run's table, or that of a plain table's kinds, may lack.
OPTIONAL = ["rule", "rule_precision", "rule_rows", "status", "family", "family_name", "episodes", "entity", "mistake"]

Kind = dict[str, Any]


class Verdict(NamedTuple):
    strength: str  # strong, weak, or note for no verdict
    label: str
    clause: str  # that ends the kind's sentence


def confirmation(run: Run) -> str:
    """How the kinds were checked: test, cross_fit, validation, too_few or none; or, for a model alone, stored."""
    stated = run.results["statements"].get("confirmation", "test" if run.results["data"]["rows"]["test"] else "none")
    return "too_few" if stated != "none" and held_out_cases(run) < VERDICT_CASES else stated


def cohort(run: Run) -> str | None:
    """The condition that the kinds are kinds of, where that is not the label."""
    return run.results["config"]["discovery"]["cohort"]


def case_word(run: Run) -> str:
    """What the kinds' figures count. Format 1 counted cases even with a cohort."""
    return "cohort row" if cohort(run) and "modules/cases" in run.results["metrics"] else "case"


def labels(run: Run) -> dict[str, Any]:
    return run.results["data"].get("labels", {})


def known_cases(run: Run) -> str:
    """What a kind's share is a share of."""
    return f"known {'and likely ' * (labels(run).get('partial', False) and not cohort(run))}{case_word(run)}s"


def about_labels(run: Run) -> list[str]:
    """What the figures rest on, where that is not a label for every row."""
    known = labels(run)
    said = [known["last_round"]] if known.get("last_round") else []
    if "cases" in known:
        said += [f"This rests on {count(known['cases'], 'known case')} and {count(known['cleared'], 'cleared row')}."]
    if known.get("partial"):
        said += ["The other rows have no label, and some of them will be cases, so no precision can be given."]
        level = "only ranks the rows" if known["only_ranks"] else "takes its level from data.expected_share"
        said += [f"The risk {level}."]
    return said + ["A model chose the rows that were asked about, so they confirm nothing."] * bool(known.get("asked"))


def verdict(kind: Kind, checked: str) -> Verdict:
    if kind["status"] == "gone":
        return Verdict("note", "gone", "it was not found again")
    if checked == "none" or not kind["held_out"]:
        return Verdict("note", UNTESTED, "it is not yet tested on unseen rows")
    if checked == "too_few":
        return Verdict("note", "too few cases", "there are too few cases to tell whether it is real")
    if not kind["confirmed"]:
        clause = "chance could give this" if kind["measured"] else "no unseen row is in it"
        return Verdict("note", "not confirmed", clause)
    if kind["stability"] is not None and kind["stability"] < STABLE:
        return Verdict("weak", "unstable", "we are sure that it is real, but not of its borders")
    if kind["lift"] < STRONG_LIFT:
        return Verdict("weak", "weak", "we are sure that it is real, though it is mild")
    return Verdict("strong", "strong", "we are sure that it is real")


def sentence(kind: Kind, run: Run) -> str:
    word = case_word(run)
    if kind["status"] == "gone":
        return f"The earlier model had this kind, and {kind['verdict'].clause}."
    said = f"It holds {percent(kind['share'])} of the {known_cases(run)}"
    if kind["measured"] and kind["precision"] is None:
        rows = count(kind["test_rows"], "unseen row" if kind["is_tested"] else "row")
        said += f", and its {rows} hold {count(kind['test_positives'], f'known {word}')}"
    elif kind["measured"] and kind["lift"] is not None:
        said += f", and {percent(kind['precision'])} of its {'unseen ' * kind['is_tested']}rows are {word}s"
        said += f" ({beside(kind['lift'], STRONG_LIFT, 1)} times the usual share)"
    mistake = kind["mistake"] and f" Its commonest mistake is “{kind['mistake']}”, at {percent(kind['mistake_share'])}."
    return f"{said}; {kind['verdict'].clause}.{mistake or ''}"


def evidence(kind: Kind, word: str) -> str:
    """The counts and tests behind a measured kind's sentence."""
    said = f"Of its {count(kind['test_rows'], 'held-out row' if kind['held_out'] else 'row')}, "
    said += f"{kind['test_positives']:,.0f} {f'is a {word}' if kind['test_positives'] == 1 else f'are {word}s'}"
    said += f", which is {percent(kind['coverage'])} of all {word}s there."
    if kind["episodes"]:
        whose = f", and belong to {count(kind['entities'], 'value')} of {kind['entity']}" if kind["entity"] else ""
        said += f" Those make {count(kind['episodes'], 'episode')}{whose}."
    if kind["lift_low"] is not None:
        said += f" The 95% interval of its lift is {kind['lift_low']:.1f} to {kind['lift_high']:.1f}."
    if kind["held_out"] and kind["p_adjusted"] is not None:
        said += f" Its p is {p_value(kind['p_adjusted'], ALPHA)}."
    return said + ("" if kind["stability"] is None else f" Its stability is {beside(kind['stability'], STABLE, 2)}.")


def about_rule(kind: Kind, word: str, checked: str) -> str:
    """The rule's own figures. An older run that was checked in folds has only those of the folds' other rules."""
    if kind["rule_precision"] is None or (kind["rule_rows"] is None and checked in ("cross_fit", "stored")):
        return ""
    shares = f"{percent(kind['rule_precision'])} are {word}s, "
    shares += f"and those are {percent(kind['rule_coverage'])} of all {word}s."
    if kind["rule_rows"] is None:
        return f"Of the held-out rows that this rule picks, {shares}"
    rows = "the held-out rows" if kind["rule_held_out"] else "all the rows given, which shaped it"
    picks = f"{count(kind['rule_rows'], 'row')}, {kind['rule_rows_in_module']:,.0f} of them in this kind"
    return f"Among {rows}, this rule picks {picks}. Of the rule's rows, {shares}"


def described(run: Run) -> list[Kind]:
    """The lines of `modules`, each with a `verdict` and its `match` in a hidden column, if any.

    The largest comes first, and the others of a kind's family, which are its `related`, follow it.
    """
    checked, cases, kinds = confirmation(run), held_out_cases(run), list[Kind]()
    matches = {line["module"]: line for line in run.table("subtype_matches").to_dict("records")}
    for line in run.table("modules").to_dict("records"):
        known = {name: value for name, value in line.items() if pd.notna(value)}
        kind: Kind = dict.fromkeys([*line, *OPTIONAL]) | {"held_out": True} | known
        kind["measured"] = bool(kind["test_rows"])
        if kind["measured"]:
            kind.setdefault("precision", kind["test_positives"] / kind["test_rows"])
            kind.setdefault("coverage", kind["test_positives"] / max(cases, 1))
        kind |= {"share": kind["share"] or 0.0, "is_tested": bool(kind["held_out"]) and checked != "validation"}
        kinds.append(kind | {"verdict": verdict(kind, checked), "match": matches.get(kind["module"])})
    families: dict[int, list[Kind]] = {}
    for kind in sorted(kinds, key=lambda kind: (kind["status"] == "gone", -kind["share"], kind["module"])):
        families.setdefault(kind["module"] if kind["family"] is None else kind["family"], []).append(kind)
    return [
        kind | {"related": [other["module"] for other in family if other is not kind]}
        for family in families.values()
        for kind in family
    ]


def confirmed(kinds: list[Kind]) -> list[Kind]:
    return [kind for kind in kinds if kind["verdict"].strength != "note"]


def standing(kinds: list[Kind]) -> list[Kind]:
    """Those that have not failed a test: the confirmed, and those that have had none yet."""
    return [kind for kind in kinds if kind["verdict"].strength != "note" or kind["verdict"].label == UNTESTED]


def are_weighted(kinds: list[Kind]) -> bool:
    """Whether rows stand for several, so that the shares do not follow from the counts."""
    known = [kind for kind in kinds if kind["measured"] and kind["precision"] is not None]
    return any(abs(kind["precision"] * kind["test_rows"] - kind["test_positives"]) > 0.01 for kind in known)


def marks(run: Run, number: int) -> pd.DataFrame:
    """A kind's typical values, less those that read the same as the other rows'."""
    lines = run.table("module_features").reindex(columns=["module", "feature", "typical", "background"])
    lines = lines[(lines["module"] == number) & (lines["typical"] != lines["background"])].drop(columns="module")
    return lines.set_axis(["median or share", "this kind", "other rows"], axis=1)


def rows_of(table: pd.DataFrame, number: int | None) -> pd.DataFrame:
    """The lines of a kind, or with None those of no kind, riskiest first."""
    rows = table[table["module"].fillna(-1) == (-1 if number is None else number)] if len(table) else table
    return rows.sort_values("risk", ascending=False, kind="stable") if "risk" in rows else rows


def why_none(run: Run, found: int) -> str:
    """Why no kind was confirmed."""
    training, cases, word = run.results["metrics"].get("modules/cohort_rows"), held_out_cases(run), case_word(run)
    if not found and labels(run).get("partial"):
        return "The known cases are no more alike than other rows are."
    if not found and training is not None and training < VERDICT_CASES:
        return f"The training rows hold {count(training, word)}: too few to look for a pattern."
    if confirmation(run) == "too_few":
        return f"With {count(cases, f'held-out {word}')}, there are too few to tell."
    if not found:
        return f"No group of {word}s stands out from the other rows."
    return f"{count(found, 'possible kind')} {'was' if found == 1 else 'were'} found in the training rows; none passed."


def on_unseen_rows(run: Run, kinds: list[Kind]) -> str:
    """How the `standing` kinds did on rows that had no part in finding them."""
    cases = count(held_out_cases(run), case_word(run))
    if untested := len(kinds) - len(confirmed(kinds)):
        which = f"{untested} of the kinds" if untested < len(kinds) else "The kinds" if untested > 1 else "The kind"
        return f"{which} {'are' if untested > 1 else 'is'} not yet tested on unseen rows, so the figures may flatter."
    said = f"{'they hold' if len(kinds) > 1 else 'it holds'} {percent(min(sum(kind['coverage'] for kind in kinds), 1))}"
    return {
        "cross_fit": f"In folds, where each of {cases} was held out once, {said}.",
        "validation": f"On validation rows, which shaped the kinds and may flatter them, {said} of {cases}.",
    }.get(confirmation(run), f"On unseen rows, {said} of {cases}.")


def lead(run: Run) -> tuple[str, str]:
    """The first sentence about the kinds, and those that follow it. Both are empty if none were looked for."""
    if "modules" not in run.tables:
        return "", ""
    kinds = described(run)
    present, real = [kind for kind in kinds if kind["status"] != "gone"], standing(kinds)
    more = [f"The kinds are those of the cohort {cohort(run)}."] if cohort(run) else []
    more += [f"Kind {kind['module']} is new." for kind in real if kind["status"] == "new"]
    more += [f"Kind {kind['module']} is gone." for kind in kinds if kind["status"] == "gone"]
    if not real:
        return "No kind was confirmed.", " ".join([why_none(run, len(present)), *more, *about_labels(run)])
    held = percent(min(round(sum(kind["share"] for kind in real), 9), 1))
    first = f"{count(len(real), 'kind')} {'holds' if len(real) == 1 else 'hold'} {held} of the {known_cases(run)}."
    if unsure := len(present) - len(real):
        more.append(f"{count(unsure, 'other kind')} {'was' if unsure == 1 else 'were'} not confirmed.")
    return first, " ".join([on_unseen_rows(run, real), *more, *about_labels(run)])


def made_columns(run: Run) -> dict[str, str]:
    """The sentence that defines each column which was joined or made, by its name."""
    return {name: made["sentence"] for name, made in run.results["data"].get("made", {}).items()}


def made_in(run: Run, text: str) -> dict[str, str]:
    """The `made_columns` that `text` names."""
    return {name: said for name, said in made_columns(run).items() if re.search(rf"\b{re.escape(name)}\b", text)}


def with_gaps_in_words(run: Run) -> Run:
    """For its pages. A gap in a made column means something, such as "no known case"."""
    gaps = {name: made["gap"] for name, made in run.results["data"].get("made", {}).items() if made["gap"] != "missing"}
    pattern = re.compile(rf"\b({'|'.join(map(re.escape, gaps))})(?: =)? missing")

    def in_words(table: pd.DataFrame) -> pd.DataFrame:
        table = table.copy()
        for name in table.columns.intersection(["name", "feature", "features", "reasons", "unusual_columns"]):
            text = table[name].astype("string")
            table[name] = text.str.replace(pattern, lambda m: f"{m[1]}: {gaps[m[1]]}", regex=True)
        for name in table.columns.intersection(["level", "typical", "background"]) if "column" in table else ():
            table[name] = table[name].mask(table[name] == "missing", table["column"].map(gaps).fillna("missing"))
        return table

    worded = {name: in_words(table) for name, table in run.tables.items() if gaps and name != "questions"}
    return replace(run, tables=run.tables | worded)


def stored_run(model: Model) -> Run:
    """As much of a run as the section on the kinds needs, from the figures that the model stores."""
    figures, kinds = model.figures, model.kinds
    data: dict[str, Any] = {
        "label": model.label.name,
        "simulated": model.simulated,
        "made": describe_made(model.history),
    }
    data["labels"] = {"partial": model.partial_labels, "only_ranks": model.only_ranks}
    results = {
        "data": data | {"rows": {"test": 0}, "positives": {"test": 0}},
        "statements": {"confirmation": "none" if figures.cases is None else "stored"},
        "metrics": {"modules/cases": figures.cases or 0},
        "figures": asdict(figures),
        "config": {"discovery": {"cohort": (kinds and kinds.cohort) or None}},
    }
    return Run(Path(), results, {} if kinds is None else {"modules": summarize(model.network, kinds)})
