"""Tables as text, for the terminal and the pages alike."""

from itertools import accumulate
from typing import Any

import pandas as pd

from hhsae_lightning.discovery.confirm import ALPHA
from hhsae_lightning.evaluation.metrics import VERDICT_CASES
from hhsae_lightning.report import kinds
from hhsae_lightning.report.words import beside, count, number, p_value, percent, shortened, span, wrapped
from hhsae_lightning.storage.runs import Run

SCREEN_LINES = 10  # of kinds


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    def word(value: Any) -> str:
        return number(value, ".4g") if isinstance(value, float) or pd.isna(value) else str(value)

    return table.astype(object).map(word)


def spans(table: pd.DataFrame, value: str, low: str, high: str, form: str = "+.3f") -> list[str]:
    return [span(*line, form) for line in zip(table[value], table[low], table[high], strict=True)]


def numbers(column: pd.Series, form: str = ".3f") -> list[str]:
    return [number(value, form) for value in column]


def varying(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return table[[name for name in names if table[name].nunique() > 1]]


def protocols(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Table 1 in blocks, by where the probes were fitted and judged."""
    fitted = {"train": "fitted on training rows", "test_cv": "cross-validated on them, using their labels"}
    blocks = table.groupby(["evaluated_on", "fit_on"], sort=False) if len(table) else ()
    ordered = sorted(blocks, key=lambda block: (block[0][0] != "test", block[0][1] != "train"))
    return {f"{rows} rows, probes {fitted[fit_on]} (fit_on={fit_on})": block for (rows, fit_on), block in ordered}


def tiers(block: pd.DataFrame) -> pd.DataFrame:
    over = block["gain_over"].iloc[0].split()[0]
    columns = {
        "AUC [95%]": spans(block, "auc", "auc_low", "auc_high", ".3f"),
        "AUPRC": numbers(block["auprc"]),
        f"gain over {over} [95%]": spans(block, "gain", "gain_low", "gain_high"),
    }
    return block[["features", "probe"]].assign(**columns)


def contrasts(table: pd.DataFrame) -> pd.DataFrame:
    names = {
        "synergy_gain": "context+atoms against context (the paper's synergy gain)",
        "denoising_delta": "denoised_atoms against atoms (its denoising delta)",
        "gain_over_raw": "context+atoms against raw",
    }
    table = table[table["evaluated_on"] == "test"]
    shown = varying(table, ["probe", "fit_on"]).assign(**{"AUC difference [95%]": spans(table, "value", "low", "high")})
    return pd.concat([table["contrast"].map(names), shown], axis=1)


def table4(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "motifs": numbers(table["size"], ".0f"),
        "atoms per motif": numbers(table["atom_count"], ".1f"),
        "entropy": numbers(table["entropy"], ".2f"),
        "intensity": numbers(table["intensity"]),
        "share of the training cohort": list(map(percent, table["share"])),
        "adjusted p": [p_value(p, ALPHA) for p in table["p_adjusted"]],
    }
    return table[["module", "role"]].rename(columns={"module": "kind"}).assign(**columns)


def subtypes(run: Run) -> pd.DataFrame:
    told = f"told the count ({run.results['config']['subtypes']['clusters']})"
    views = {"raw": "the columns", "pca": "their principal components", "motifs": "the motifs"}
    groups = {"modules": "the kinds"} | {view: f"k-means on {words}, {told}" for view, words in views.items()}
    table = run.table("subtypes").sort_values("features", key=lambda views: views.map(list(groups).index))
    names = {"ari": "ARI", "nmi": "NMI", "f1": "F1", "rule_f1": "rule F1", "precision": "precision"}
    columns = {title: numbers(table[name], ".2f") for name, title in names.items() if name in table}
    return pd.DataFrame({"groups": table["features"].replace(groups).tolist(), **columns})


def risk(table: pd.DataFrame) -> pd.DataFrame:
    table = table.reindex(columns=table.columns.union(["auprc_low", "auprc_high"]))  # which format 1 may lack
    columns = {
        "AUC [95%]": spans(table, "auc", "auc_low", "auc_high", ".3f"),
        "AUPRC [95%]": spans(table, "auprc", "auprc_low", "auprc_high", ".3f"),
        "calibration error": numbers(table["calibration_error"], ".4f"),
        "our AUC less this [95%]": ["", *spans(table, "auc_gap", "gap_low", "gap_high")[1:]],
    }
    return table[["model"]].assign(**columns)


def worked_cases(terms: pd.DataFrame) -> pd.DataFrame:
    """A line per row of the table `cases`. An older run has only its terms, whose strongest stand for its reasons."""
    lines = terms.sort_values("contribution", ascending=False).dropna(subset="features").drop_duplicates("case")
    reasons = lines.filter(regex=r"^reason_\d$" if "reason_1" in lines else "features").fillna("")
    said = ["; ".join(filter(None, line)) for line in reasons.to_numpy()]
    return lines.filter(["case", "id", "risk"]).assign(reasons=said).sort_index()


def synthesis(table: pd.DataFrame) -> pd.DataFrame:
    table = table.sort_values(["classifier", "dose"], ascending=False, kind="stable")
    names = {"auc": "AUC", "auprc": "AUPRC", "recall_at_90": "recall at 0.90", "best_f1": "best F1"}
    columns = {title: numbers(table[name], ".4f" if name == "auprc" else ".3f") for name, title in names.items()}
    columns["AUPRC gain [95%]"] = spans(table, "delta_auprc", "delta_low", "delta_high", "+.4f")
    keys = table[
        [name for name in ("variant", "classifier", "generator", "seeds", "dose", "mix") if name in table]
    ].fillna("")
    return keys.assign(rows=numbers(table["rows"], ",.0f"), **columns)


def fidelity(table: pd.DataFrame) -> pd.DataFrame:
    forms = {
        "rows": ("rows", ",.0f"),
        "column_shapes": ("column shapes", ".2f"),
        "correlation_error": ("correlation error", ".3f"),
        "detection_auc": ("detection AUC", ".2f"),
        "broken_relations": ("break a relation", ".1%"),
        "exact_copies": ("copies", ",.0f"),
        "closest_distance": ("closest row", ".2f"),
        "closest_distance_real": ("same, real rows", ".2f"),
        "fit_seconds": ("fit, s", ".1f"),
        "sample_seconds": ("sample, s", ".1f"),
    }
    shown = {title: numbers(table[name], form) for name, (title, form) in forms.items() if name in table}
    return table[["generator"]].assign(**shown)


def kind_on_screen(run: Run, kind: kinds.Kind) -> dict[str, Any]:
    """Where the truth is known, the rule and its own precision stand beside it, in place of the name."""
    word = kinds.case_word(run)
    if len(run.table("subtype_matches")):
        match, is_own = kind["match"], kinds.about_rule(kind, word, kinds.confirmation(run))
        truth = f"{shortened(match['truth'], 18)}, {match['matching']:,} of {match['cases']:,}" if match else ""
        line = {"rule": wrapped(kind["rule"] or kind["name"], 52)}
        line |= {"rule's precision": percent(kind["rule_precision"]) if is_own else "", "kind's commonest truth": truth}
    else:
        line = {"name": wrapped(kind["name"], 48), f"of {kinds.known_cases(run)}": percent(kind["share"])}
        if kinds.labels(run).get("partial"):
            line["known cases"] = f"{kind['test_positives'] or 0:,.0f} of {count(kind['test_rows'] or 0, 'row')}"
        else:
            line["kind's precision"] = percent(kind.get("precision"))
            line["lift"] = beside(kind["lift"], kinds.STRONG_LIFT, 1)
        if "mistake" in run.table("modules"):
            line["mostly"] = kind["mistake"] or ""
    return {"kind": kind["module"], **line, "how sure": "new, " * (kind["status"] == "new") + kind["verdict"].label}


def kinds_on_screen(run: Run) -> pd.DataFrame:
    lines = [kind_on_screen(run, kind) for kind in kinds.described(run)]
    heights = list(accumulate(list(line.values())[1].count("\n") + 1 for line in lines))
    if (fitting := max(sum(height < SCREEN_LINES for height in heights), 1)) < len(lines) - 1:
        more = {list(lines[0])[1]: f"and {len(lines) - fitting} more, in the report"}
        lines[fitting:] = [dict.fromkeys(lines[0], "") | more]
    return pd.DataFrame(lines)


def gains_on_screen(table: pd.DataFrame) -> pd.DataFrame:
    table = table[(table["dose"] == "fixed") & (table["generator"] != "none")]
    gains = table.assign(gain=spans(table, "delta_auprc", "delta_low", "delta_high"))
    return gains.pivot_table("gain", "generator", "classifier", "first", sort=False).reset_index()


def tiers_on_screen(table: pd.DataFrame) -> pd.DataFrame:
    """The main probe, with a column for each way of fitting and judging it."""
    table = table[table["probe"] == table["probe"].iloc[0]]
    table = table.assign(
        AUC=spans(table, "auc", "auc_low", "auc_high", ".3f"),
        rows=table["evaluated_on"] + table["fit_on"].map({"train": "", "test_cv": ", cross-validated"}),
    )
    return table.pivot_table("AUC", "features", "rows", "first", sort=False).fillna("").reset_index()


def headline(run: Run) -> dict[str, pd.DataFrame]:
    """What a run ends with in the terminal, by title. Together with its kinds, that fits a screen."""
    shown = {}
    if len(run.table("synthesis")):
        shown["AUPRC gained by adding synthetic cases [95%]"] = gains_on_screen(run.table("synthesis"))
    elif len(run.table("subtypes")):
        shown["Agreement with the hidden column"] = subtypes(run)
    elif len(run.table("tiers")) and (run.results["config"]["paper"] or not len(run.table("risk"))):
        probe = run.table("tiers")["probe"].iloc[0]
        shown[f"What each tier knows (the paper's Table 1), by a {probe} probe: AUC [95%]"] = tiers_on_screen(
            run.table("tiers")
        )
    if len(run.table("risk")):
        cases = run.results["data"]["positives"]["test"]
        doubt = f" with {count(cases, 'case')}: too few for a verdict" * (cases < VERDICT_CASES)
        shown[f"Risk score, on test rows{doubt}"] = risk(run.table("risk"))
    return {title: table for title, table in shown.items() if len(table)}
