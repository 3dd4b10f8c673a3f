"""Tables as text, for the terminal and the pages alike."""

from typing import Any

import pandas as pd

from hhsae_lightning.comparison.study import Study
from hhsae_lightning.report import published
from hhsae_lightning.storage.runs import Run


def number(value: Any, form: str = ".3f") -> str:
    return "" if pd.isna(value) else format(value, form)


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    def word(value: Any) -> str:
        return number(value, ".4g") if isinstance(value, float) or pd.isna(value) else str(value)

    return table.astype(object).map(word)


def spans(table: pd.DataFrame, value: str, low: str, high: str, form: str = "+.3f") -> list[str]:
    """Such as "+0.017 [-0.002, +0.035]"."""
    return [
        number(v, form) + ("" if pd.isna(lo) else f" [{lo:{form}}, {hi:{form}}]")
        for v, lo, hi in zip(table[value], table[low], table[high], strict=True)
    ]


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
        "synergy_gain": "synergy gain: context+atoms - context",
        "denoising_delta": "denoising delta: denoised_atoms - atoms",
        "gain_over_raw": "context+atoms - raw",
    }
    table = table[table["evaluated_on"] == "test"]
    shown = varying(table, ["probe", "fit_on"]).assign(**{"AUC difference [95%]": spans(table, "value", "low", "high")})
    return pd.concat([table["contrast"].map(names), shown], axis=1)


def modules(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "test cases / rows": [f"{a} / {b}" for a, b in zip(table["test_positives"], table["test_rows"], strict=True)],
        "lift [95%]": spans(table, "lift", "lift_low", "lift_high", ".1f"),
        "confirmed": table["confirmed"].astype(object).map({True: "yes", False: "no"}).fillna(""),
    }
    return table[["module", "name"]].assign(**columns)


def table4(table: pd.DataFrame) -> pd.DataFrame:
    forms = {
        "atom_count": ".1f",
        "entropy": ".2f",
        "intensity": ".3f",
        "share": ".0%",
        "p_adjusted": ".2g",
        "stability": ".2f",
    }
    return table[["module", "role", "size"]].assign(**{name: numbers(table[name], f) for name, f in forms.items()})


def risk(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "AUC [95%]": spans(table, "auc", "auc_low", "auc_high", ".3f"),
        "AUPRC": numbers(table["auprc"]),
        "calibration error": numbers(table["calibration_error"], ".4f"),
        "ours minus this [95%]": ["", *spans(table, "auc_gap", "gap_low", "gap_high")[1:]],
    }
    return table[["model"]].assign(**columns)


def synthesis(table: pd.DataFrame) -> pd.DataFrame:
    table = table.sort_values(["classifier", "dose"], ascending=False, kind="stable")
    names = {"auc": "AUC", "auprc": "AUPRC", "recall_at_90": "recall at 0.90", "best_f1": "best F1"}
    columns = {title: numbers(table[name], ".4f" if name == "auprc" else ".3f") for name, title in names.items()}
    columns["AUPRC gain [95%]"] = spans(table, "delta_auprc", "delta_low", "delta_high", "+.4f")
    keys = table[[name for name in ("variant", "classifier", "generator", "dose") if name in table]]
    return keys.assign(rows=numbers(table["rows"], ",.0f"), **columns)


def fidelity(table: pd.DataFrame) -> pd.DataFrame:
    forms = {
        "rows": ("rows", ",.0f"),
        "column_shapes": ("column shapes", ".2f"),
        "correlation_error": ("correlation error", ".3f"),
        "detection_auc": ("detection AUC", ".2f"),
        "exact_copies": ("copies", ",.0f"),
        "closest_distance": ("closest row", ".2f"),
        "closest_distance_real": ("same, real rows", ".2f"),
        "fit_seconds": ("fit, s", ".1f"),
        "sample_seconds": ("sample, s", ".1f"),
    }
    shown = {title: numbers(table[name], form) for name, (title, form) in forms.items() if name in table}
    return table[["generator"]].assign(**shown)


def headline(run: Run) -> dict[str, pd.DataFrame]:
    """What a run ends with in the terminal; Table 1 comes last."""
    titles = {"modules": "Modules", "risk": "Risk score", "synthesis": "Table 3: added synthetic cases"}
    makers = {"modules": modules, "risk": risk, "synthesis": synthesis}
    shown = {titles[name]: make(run.table(name)) for name, make in makers.items() if len(run.table(name))}
    shown["Agreement with the hidden column"] = as_text(run.table("subtypes"))
    if len(run.table("contrasts")):
        shown["Contrasts on test rows"] = contrasts(run.table("contrasts"))
    blocks = reversed(protocols(run.table("tiers")).items())
    return shown | {f"Table 1: {title}": tiers(block) for title, block in blocks}


def sweep_tiers(study: Study, block: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "AUC": numbers(block["auc"]),
        "sd over seeds": numbers(block["auc_sd"]),
        "gain [95%]": spans(block, "gain", "gain_low", "gain_high"),
        "gain over": block["gain_over"].str.replace(r" \(\w+\)", "", regex=True),
    }
    if paper := study.runs[0].results["config"]["paper"]:
        ablation = {v: run.results["choices"]["ablation"] for v, run in zip(study.variants, study.runs, strict=True)}
        theirs = published.TABLE_1.set_index(["ablation", "features"])[paper]
        keys = zip(block["variant"].map(ablation), block["features"], strict=True)
        columns["published AUC (paper, real data)"] = [number(theirs.get(key), ".4f") for key in keys]
    shown = block[["variant", "features", "probe", "seeds"]].assign(**columns)
    return shown.loc[:, (shown != "").any()]


def sweep_headline(study: Study) -> pd.DataFrame:
    for block in protocols(study.tables["table1"]).values():
        return sweep_tiers(study, block[block["probe"] == block["probe"].iloc[0]])
    return pd.DataFrame()


def differences(table: pd.DataFrame) -> pd.DataFrame:
    shown = pd.concat([table[["variant", "features"]], varying(table, ["probe", "fit_on"]), table["seeds"]], axis=1)
    columns = {"AUC difference [95%]": spans(table, "auc_gap", "gap_low", "gap_high")}
    return shown.assign(**columns, verdict=table["clear"].map({True: "clear", False: "within noise"}))
