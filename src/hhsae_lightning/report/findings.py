"""A run's findings beyond its kinds, in plain sentences, by rule. What chance could give gets no verdict."""

import re
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from hhsae_lightning.evaluation.metrics import VERDICT_CASES
from hhsae_lightning.report import kinds
from hhsae_lightning.report.words import beside, count, percent, rate
from hhsae_lightning.storage.runs import Run
from hhsae_lightning.sweeps.measures import judge

STRONG_AUC = 0.7
STRONG_ARI = 0.3
FEWEST_FOR_ARI = 20  # among fewer cases, chance alone can pass STRONG_ARI
LEFT_OUT = re.compile(r"rows?\b.*left out|sample of|thinned")  # in a note

Signs = dict[Hashable, int]


class Finding(NamedTuple):
    strength: str  # strong, which alone is green; clear; weak; loss; or note, which is no verdict
    text: str


def about_rows(run: Run) -> str:
    """The counts of the user's own table, and why the run used fewer of its rows, if it did."""
    data = run.results["data"]
    used = {"rows": sum(data["rows"].values()), "cases": sum(data["positives"].values()), "columns": data["columns"]}
    own = data["source"] if data.get("source", {}).get("rows") else used  # an older run did not count them
    noun = "known case" if kinds.labels(run).get("partial") else "case"
    said = f"{count(own['rows'], 'row')} and {count(own['columns'], 'column')}, with {count(own['cases'], noun)}"
    said += f" ({rate(own['cases'] / own['rows'])})."
    if (weighted := data.get("weighted")) and (rows := sum(weighted["rows"].values())) > own["rows"] + 0.5:
        share = rate(sum(weighted["positives"].values()) / rows)
        said += f" By their weights they stand for {rows:,.0f} rows, of which {share} are cases."
    if used["rows"] < own["rows"]:
        said += f" The run used {used['rows']:,} of the rows."
        said += "".join(f" {note}" for note in data["notes"] if LEFT_OUT.search(note))
    return said + ("" if data["rows"]["test"] else " No rows were set aside as test rows.")


def top_rows(run: Run) -> str:
    """Such as "The riskiest 5% of the rows hold 21% of the cases."."""
    top = run.table("alert_budget").iloc[1]
    return f"The riskiest {100 * top['share']:g}% of the rows hold {percent(top['recall'])} of the cases."


def about_risk(run: Run, signs: Signs) -> Iterator[Finding]:
    if "risk" not in signs:
        return
    ours, boosted = run.table("risk").iloc[0], run.table("risk").iloc[1]
    auc = f"{beside(ours['auc'], STRONG_AUC, 3)} ({ours['auc_low']:.3f} to {ours['auc_high']:.3f})"
    if not signs["risk"]:
        yield Finding("note", f"The risk score cannot be told from chance: its AUC is {auc}.")
        return
    rank = {1: "above", -1: "below", 0: "not clearly different from"}[signs["boosted"]]
    text = f"{top_rows(run)} The score's AUC is {auc}, {rank} the {boosted['auc']:.3f} of LightGBM, a standard model."
    yield Finding("weak" if ours["auc"] < STRONG_AUC else "clear" if signs["boosted"] < 0 else "strong", text)


def about_stored_risk(run: Run, signs: Signs) -> Iterator[Finding]:
    """For a fit with no test rows, and for a model alone."""
    if not len(run.table("risk")) and (own := run.results.get("figures", {})).get("auc") is not None:
        said = [top_rows(run)] if len(run.table("alert_budget")) else []
        said += [f"The score's AUC is {own['auc']:.3f} ({own['auc_low']:.3f} to {own['auc_high']:.3f})."]
        said += ["That is on validation rows, which guided the training and may flatter it."] * own["on_validation"]
        yield Finding("note" if own["on_validation"] or own["auc_low"] <= 0.5 else "clear", " ".join(said))


def about_tiers(run: Run, signs: Signs) -> Iterator[Finding]:
    if not len(table := run.table("contrasts")):
        return
    lines = table[table["evaluated_on"] == "test"].drop_duplicates("contrast").set_index("contrast")
    for name, subject, base in (
        ("synergy_gain", "Adding atoms to the context", "the context alone"),
        ("gain_over_raw", "Using context and atoms", "the raw columns"),
    ):
        if name in signs:
            line = lines.loc[name]
            change = f"{line['value']:+.3f} ({line['low']:+.3f} to {line['high']:+.3f})"
            strength, end = {1: ("clear", ""), -1: ("loss", ": a loss"), 0: ("note", ": not clear")}[signs[name]]
            yield Finding(strength, f"{subject} changes AUC by {change} against {base}{end}.")


def about_subtypes(run: Run, signs: Signs) -> Iterator[Finding]:
    if len(table := run.table("subtypes")):
        ari = table.set_index("features")["ari"]
        names = {"modules": "the kinds", "raw": "k-means on the columns", "motifs": "k-means on the motifs"}
        scores = ", ".join(f"{beside(ari[key], STRONG_ARI, 2)} for {name}" for key, name in names.items() if key in ari)
        text = f"The ARI with the hidden column is {scores}."
        enough = run.results["data"]["positives"]["test"] >= FEWEST_FOR_ARI
        yield Finding("strong" if enough and ari.filter(["modules", "motifs"]).max() >= STRONG_ARI else "note", text)
    elif "subtypes" in run.results["statements"]:
        yield Finding("note", run.results["statements"]["subtypes"])


def about_synthesis(run: Run, signs: Signs) -> Iterator[Finding]:
    lines = [line for line in run.table("synthesis").itertuples() if line.dose == "fixed"]
    tried = [(signs[key], line) for line in lines if (key := (line.generator, line.classifier)) in signs]
    for sign, strength, verb in ((1, "strong", "raise"), (-1, "loss", "lower")):
        if names := [f"{x.generator} for {x.classifier} ({x.delta_relative:+.0%})" for own, x in tried if own == sign]:
            text = f"Synthetic cases {verb} a classifier's average precision (AUPRC): {', '.join(names)}."
            yield Finding(strength, text)
    if tried and not any(sign > 0 for sign, _ in tried):
        yield Finding("note", "No synthetic cases clearly raise a classifier's average precision (AUPRC).")


def about_test_rows(run: Run) -> Iterator[Finding]:
    data = run.results["data"]
    if data["rows"]["test"] and data["positives"]["test"] < VERDICT_CASES:
        held = f"The test rows hold {count(data['positives']['test'], 'case')}"
        yield Finding("note", f"{held}: too few for a verdict on any score. That takes {VERDICT_CASES}.")


def findings(run: Run) -> list[Finding]:
    """Those for every reader. Where kinds were looked for and none was confirmed, nothing is called strong."""
    signs = judge(run)
    topics = (about_risk, about_stored_risk, about_subtypes, about_synthesis)
    found = [*about_test_rows(run), *(finding for topic in topics for finding in topic(run, signs))]
    if "modules" in run.tables and not kinds.confirmed(kinds.described(run)):
        return [Finding("clear" if strength == "strong" else strength, text) for strength, text in found]
    return found


def tier_findings(run: Run) -> list[Finding]:
    """Those for researchers, which stand where the tiers are explained."""
    return list(about_tiers(run, judge(run)))


def verdicts(run: Run) -> list[str]:
    """Every claim on the run's report that something is real."""
    real = [kind["name"] for kind in kinds.confirmed(kinds.described(run))]
    return real + [text for strength, text in (*findings(run), *tier_findings(run)) if strength != "note"]
