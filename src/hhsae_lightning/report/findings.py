"""A run's findings in plain sentences, by rule. Weak ones are called weak."""

from collections.abc import Iterator
from typing import NamedTuple

from hhsae_lightning.storage.runs import Run

STRONG_LIFT = 2.0


class Finding(NamedTuple):
    strength: str  # strong, weak or note
    text: str


def about_modules(run: Run) -> Iterator[Finding]:
    if "modules" not in run.tables:
        return
    modules, cohort = run.table("modules"), run.results["metrics"]["modules/cohort_rows"]
    if not len(modules):
        cause = "No motifs fire together in enough of its rows, and more than in other rows, to form one."
        cause = "That is too few to look for a pattern." if cohort < 10 else cause
        yield Finding("weak", f"No module was found. The cohort has {cohort:,} training rows. {cause}")
        return
    if not run.results["data"]["rows"]["test"]:
        yield Finding("note", f"{len(modules)} module(s) were found. With no test rows, none could be checked.")
        return
    confirmed = modules[modules["confirmed"].astype(bool)]
    for line in confirmed.sort_values("lift", ascending=False).itertuples():
        text = (
            f"Rows marked “{line.name}” (module {line.module}) are {line.lift:.1f} times as likely to be positive "
            f"({line.lift_low:.1f} to {line.lift_high:.1f}; "
            f"{line.test_positives:,} cases among {line.test_rows:,} test rows)."
        )
        yield (
            Finding("strong", text)
            if round(line.lift, 1) >= STRONG_LIFT
            else Finding("weak", f"{text} That is real, but weak.")
        )
    if rest := sorted(set(modules["module"]) - set(confirmed["module"])):
        names = ", ".join(map(str, rest))
        yield Finding(
            "weak", f"Not confirmed on test rows, so weak leads at best: module{'s' * (len(rest) > 1)} {names}."
        )
    if not len(run.table("affinity")):
        yield Finding("note", "No two motifs ever fire together in the cohort.")


def about_risk(run: Run) -> Iterator[Finding]:
    if not len(table := run.table("risk")):
        return
    ours, boosted = table.iloc[0], table.iloc[1]
    if ours["auc_low"] <= 0.5:
        yield Finding("weak", f"The risk score is weak: its AUC of {ours['auc']:.3f} cannot be told from chance.")
        return
    verdict = "above" if boosted["gap_low"] > 0 else "below" if boosted["gap_high"] < 0 else "within noise of"
    top = run.table("alert_budget").iloc[1]
    text = (
        f"The risk score reaches AUC {ours['auc']:.3f}, {verdict} LightGBM's {boosted['auc']:.3f}. "
        f"The top {top['share']:.0%} of rows holds {top['recall']:.0%} of the cases."
    )
    yield Finding("strong", text) if ours["auc"] >= 0.7 else Finding("weak", f"{text} That is a weak signal.")


def about_tiers(run: Run) -> Iterator[Finding]:
    if not len(table := run.table("contrasts")):
        return
    lines = table[table["evaluated_on"] == "test"].drop_duplicates("contrast").set_index("contrast")
    for name, subject, base in (
        ("synergy_gain", "Adding atoms to the context", "the context alone"),
        ("gain_over_raw", "Using context and atoms", "the raw columns"),
    ):
        if name in lines.index:
            line = lines.loc[name]
            change = f"{line['value']:+.3f} ({line['low']:+.3f} to {line['high']:+.3f})"
            text = f"{subject} changes AUC by {change} against {base}"
            if line["low"] > 0:
                yield Finding("strong", f"{text}.")
            else:
                yield (
                    Finding("weak", f"{text}: a loss.")
                    if line["high"] < 0
                    else Finding("note", f"{text}: within noise.")
                )


def about_subtypes(run: Run) -> Iterator[Finding]:
    if len(table := run.table("subtypes")):
        ari = table.set_index("features")["ari"]
        text = (
            f"Clusters of motifs agree with the hidden column at ARI {ari['motifs']:.2f}, and the modules at "
            f"{ari['modules']:.2f}, beside {ari['raw']:.2f} for raw features and {ari['pca']:.2f} for PCA."
        )
        strong = max(ari["motifs"], ari["modules"]) >= 0.3
        yield (
            Finding("strong", text) if strong else Finding("weak", f"{text} That is weak: 0 is chance, and 1 a match.")
        )
    elif "subtypes" in run.results["statements"]:
        yield Finding("note", run.results["statements"]["subtypes"])


def about_synthesis(run: Run) -> Iterator[Finding]:
    if len(table := run.table("synthesis")):
        tried = table[(table["dose"] == "fixed") & (table["generator"] != "none")]
        for strength, verb, lines in (
            ("strong", "raise", tried["delta_low"] > 0),
            ("weak", "lower", tried["delta_high"] < 0),
        ):
            names = [
                f"{line.generator} for {line.classifier} ({line.delta_relative:+.0%})"
                for line in tried[lines].itertuples()
            ]
            if names:
                yield Finding(strength, f"Added cases clearly {verb} AUPRC: {', '.join(names)}.")
        if not (tried["delta_low"] > 0).any():
            yield Finding("weak", "No generator raises AUPRC by more than the sampling noise of the test rows.")


def findings(run: Run) -> list[Finding]:
    topics = (about_modules, about_risk, about_tiers, about_subtypes, about_synthesis)
    found = [finding for topic in topics for finding in topic(run)]
    if not run.results["data"]["rows"]["test"]:
        found.append(
            Finding("note", "This is a final model with no test rows, so nothing here is measured on unseen rows.")
        )
    return found or [Finding("note", "The model was trained and saved. No stage that makes findings was run.")]
