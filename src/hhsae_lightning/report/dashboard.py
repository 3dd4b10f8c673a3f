"""A study's verdicts, tables and charts, for the dashboard and the terminal alike."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from hhsae_lightning.evaluation.metrics import VERDICT_CASES
from hhsae_lightning.report.figures import colour, dot_plot, figure, intervals, safe, synthesis_gains
from hhsae_lightning.report.findings import Finding
from hhsae_lightning.report.tables import as_text, numbers, protocols, spans
from hhsae_lightning.report.words import count, listed, number, p_value, shortened
from hhsae_lightning.sweeps.study import Study
from hhsae_lightning.sweeps.variants import natural
from hhsae_lightning.sweeps.verdicts import ALPHA

KIND_FIGURES = {
    ("coverage", "modules"): "kinds' coverage",
    ("precision", "modules"): "kinds' precision",
    ("ari", "modules"): "kinds' ARI",
    ("ari", "motifs"): "motif clusters' ARI",
}
OBSTACLES = {
    "one seed": "one seed cannot tell a setting's effect from the luck of training. Add seed=0,1,2.",
    "too few cases": f"fewer than {VERDICT_CASES} held-out cases are too few to tell.",
}
TWO_SEEDS = "Two seeds are too few to show any but a very large difference. Use three or more: seed=0,1,2."
ABLATIONS = {
    "full": "The whole model, with nothing removed.",
    "no_l0": "No context (the paper's tier L0), so the atoms must also explain the background.",
    "no_motifs": "No tier of motifs.",
    "no_gate": "Plain top-k units, with no gates.",
    "no_coherence": "No loss that makes the motifs rebuild the atoms.",
    "no_stiffness": "No penalty on the size of the context. It matters only where the context is trained.",
    "no_rare_weight": "A case weighs no more in training than any other row.",
    "flat": "One plain top-k autoencoder, with no context, gates or motifs.",
}
SCREEN_LINES = 12
# The paper's own figures (arXiv 2605.10536), to stand beside ours.
TABLE_1 = {  # (ablation, features): the AUC on MIMIC, and on IEEE-CIS
    ("full", "context"): (0.6133, 0.8726),
    ("full", "atoms"): (0.6084, 0.8121),
    ("full", "motifs"): (0.5381, 0.8731),
    ("full", "context+atoms"): (0.6305, 0.9156),
    ("no_l0", "atoms"): (0.5686, 0.8137),
    ("no_l0", "motifs"): (0.5838, 0.6864),
    ("no_l0", "atoms+motifs"): (0.5515, 0.7380),
}
TABLE_3 = pd.DataFrame(
    [
        ("none", 0.6650, 0.0213, 0.2177, 0.0581),
        ("CTGAN", 0.6672, 0.0200, 0.2245, 0.0565),
        ("TVAE", 0.6583, 0.0206, 0.1970, 0.0557),
        ("TabDiff", 0.6659, 0.0212, 0.2151, 0.0566),
        ("HHSAE-xb", 0.6724, 0.0229, 0.2170, 0.0602),
        ("HH-SAE", 0.6729, 0.0234, 0.2317, 0.0630),
    ],
    columns=["generator", "AUC", "AUPRC", "recall at 0.90", "best F1"],
)


def figure_name(line: Any) -> str:
    """Of a line of a study's tables."""
    if line.measure == "gain":
        return f"AUPRC gain of {line.probe} from {line.features}"
    if line.measure != "auc":
        return KIND_FIGURES[line.measure, line.features]
    if line.features == "risk":
        return "risk score's AUC"
    how = ([] if line.probe == "linear" else [line.probe]) + ([] if line.fit_on == "train" else [line.fit_on])
    return f"AUC on {'all tiers' if line.features == 'all' else line.features}" + f" ({', '.join(how)})" * bool(how)


def named(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(figure=[figure_name(line) for line in table.itertuples()])


def difference_findings(study: Study) -> list[Finding]:
    """Each variant's clear gains and clear losses against the first. Variants with neither share a sentence."""
    table, found, unclear = named(study.verdicts[0]), [], {}
    reference, *others = dict.fromkeys(study.variants)
    for variant in others:
        lines = table[table["variant"] == variant]
        for verdict in ("better", "worse"):
            clear = lines[lines["verdict"] == verdict]
            if changes := [
                f"{x.figure} {x.gap:+.3f} ({x.gap_low:+.3f} to {x.gap_high:+.3f})" for x in clear.itertuples()
            ]:
                found.append(Finding(verdict, f"{variant} is {verdict} than {reference}: {'; '.join(changes)}."))
        if not lines["clear"].any():
            unclear[variant] = lines["verdict"].min() if len(lines) else "unpaired"  # "not clear" sorts first
    for cause in dict.fromkeys(unclear.values()):
        alike = [f"“{variant}”" for variant, own in unclear.items() if own == cause]
        names = listed(alike, "or") if len(alike) <= 3 else f"{len(alike)} of the {len(others)} other variants"
        if cause == "not clear":
            found.append(Finding("note", f"No clear difference from “{reference}” shows in {names}."))
        else:
            why = OBSTACLES.get(cause, "no run has the same seed, test rows and stages as one of its runs.")
            why = why if study.keys else "no stage ran whose figures these settings can change."
            found.append(Finding("note", f"No verdict on {names} against “{reference}”: {why}"))
    if ((table["seeds"] == 2) & (table["verdict"] == "not clear")).any():
        found.append(Finding("note", TWO_SEEDS))
    return found


def ablations(study: Study) -> dict[str, str]:
    """What each ablation among the study's variants removes."""
    used = dict.fromkeys(study.settings.get("ablation", []))
    return {f"ablation={name}": ABLATIONS[name] for name in used if name in ABLATIONS}


def best_findings(study: Study) -> list[Finding]:
    table, found = named(study.verdicts[1]), []
    for setting in study.settings:
        lines = table[table["setting"] == setting]
        for value, wins in lines[lines["clear"].astype(bool)].groupby("value", sort=False):
            found.append(Finding("best", f"{setting}={value} is clearly best in the {listed(list(wins['figure']))}."))
        if len(rest := lines[~lines["clear"].astype(bool)]) or not len(lines):
            where = f" in the {listed(list(rest['figure']), 'or')}" if len(rest) < len(lines) else ""
            found.append(Finding("note", f"No value of {setting} is clearly best{where}."))
    return found


def summary(study: Study) -> pd.DataFrame:
    """A line per variant and a column per main figure."""
    if not len(table := named(study.tables["summary"])):
        return pd.DataFrame()
    table["text"] = [number(x.mean) + f" ± {x.sd:.3f}" * (x.seeds > 1) for x in table.itertuples()]
    wide = table.pivot_table("text", "variant", "figure", "first", sort=False).fillna("")
    wide = wide.filter(dict.fromkeys(map(figure_name, study.summary_keys)))  # a lone run's figure is not there
    wide.insert(0, "seeds", table.groupby("variant")["seeds"].max())
    return wide.reset_index()


def differences(study: Study) -> pd.DataFrame:
    table = named(study.verdicts[0])
    columns = {
        "difference [95%]": spans(table, "gap", "gap_low", "gap_high"),
        "adjusted p": ["" if x.verdict in OBSTACLES else p_value(x.p_adjusted, ALPHA) for x in table.itertuples()],
    }
    return table[["variant", "figure", "seeds"]].assign(**columns, verdict=table["verdict"])


def shows_published(study: Study) -> str | None:
    """Whose figures from the paper may stand beside ours: never beside simulated ones."""
    first = study.runs[0].results
    return None if first["data"]["simulated"] else first["config"]["paper"]


def tiers(study: Study, block: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "AUC": numbers(block["auc"]),
        "sd over seeds": numbers(block["auc_sd"]),
        "gain [95%]": spans(block, "gain", "gain_low", "gain_high"),
        "gain over": block["gain_over"].str.replace(r" \(\w+\)", "", regex=True),
    }
    if paper := shows_published(study):
        ablation = {v: run.results["choices"]["ablation"] for v, run in zip(study.variants, study.runs, strict=True)}
        theirs = {key: figures[paper == "ieee"] for key, figures in TABLE_1.items()}
        keys = zip(block["variant"].map(ablation), block["features"], strict=True)
        columns["published AUC"] = [number(theirs.get(key), ".4f") for key in keys]
    shown = block[["variant", "features", "probe", "seeds"]].assign(**columns)
    return shown.loc[:, (shown != "").any()]


def headline(study: Study) -> dict[str, pd.DataFrame]:
    """What a sweep ends with in the terminal: the paper's Table 1 for its experiments, or else the main figures."""
    blocks = list(protocols(study.tables["table1"]).values())
    if blocks and study.runs[0].results["config"]["paper"]:
        block = blocks[0][blocks[0]["probe"] == blocks[0]["probe"].iloc[0]]
        shown = tiers(study, block).drop(columns=["probe", "seeds", "sd over seeds"], errors="ignore")
        return {f"{study.name}: what each tier knows (the paper's Table 1), mean over seeds": shown}
    if len(table := study.tables["dictionaries"]):
        return {f"{study.name}: on held-out rows, mean over seeds": as_text(table)}
    table = summary(study)
    if len(table):
        table["variant"] = [shortened(variant, 40) for variant in table["variant"]]
    more = f", the first {SCREEN_LINES} of {count(len(table), 'variant')}" * (len(table) > SCREEN_LINES)
    return {f"{study.name}: mean ± sd over seeds{more}": table.head(SCREEN_LINES)}


HEADLINE_METRICS = {
    "modules/confirmed": "Kinds confirmed",
    "modules/unexplained": "Cases in no kind",
    "subtypes/ari/modules": "Kinds' ARI",
    "test/risk_auc": "Risk score's AUC",
    "test/risk_auprc": "Risk score's AUPRC",
    "test/auc/all": "AUC on all tiers",
    "test/auc/atoms": "AUC on atoms",
    "test/auc/motifs": "AUC on motifs",
    "test/synergy_gain": "AUC that atoms add to the context",
    "val/auc": "AUC on all tiers, validation rows",
    "val/fidelity": "Reconstruction error, validation rows",
}
OVERLAID = {
    "train/fidelity": "Reconstruction error",
    "val/rare_mse": "Reconstruction error of validation cases",
    "train/logic_loss": "Motifs' error in rebuilding the atoms",
    "train/atoms_dead": "Share of atoms never used",
}


def gains(block: pd.DataFrame) -> go.Figure:
    block = block[block["probe"] == block["probe"].iloc[0]]
    groups, ends = block.groupby("variant", sort=False), ["features", "gain", "gain_low", "gain_high"]
    traces = [intervals(*(own[end] for end in ends), name=safe(name), meta=name) for name, own in groups]
    return dot_plot(traces, f"AUC gain, {block['probe'].iloc[0]} [95%]", block["features"].nunique(), 0)


def against(runs: pd.DataFrame, setting: str, metric: str, title: str) -> go.Figure:
    """A dot per run, and a bar at their mean."""
    order = list(dict.fromkeys(runs[setting])) if setting == "ablation" else sorted(set(runs[setting]), key=natural)
    labels = runs[setting].map(safe)
    means = runs[metric].astype(float).groupby(labels, sort=False).mean()
    hover = [f"{safe(variant, 200)}, seed {seed}" for variant, seed in zip(runs["variant"], runs["seed"], strict=True)]
    dot = {"color": runs["colour"], "size": 8, "opacity": 0.7}
    bar = {"symbol": "line-ew", "size": 26, "line": {"width": 2, "color": "#111827"}}
    traces = [
        go.Scatter(x=labels, y=runs[metric], mode="markers", hovertext=hover, marker=dot, name="run"),
        go.Scatter(x=means.index, y=means, mode="markers", marker=bar, name="mean"),
    ]
    # An axis that hugs the dots would make a gap of 0.0001 look large.
    reach = [0, 1] if metric.startswith("modules/") else [means.mean() - 0.01, means.mean() + 0.01]
    axes: dict = {"xaxis_type": "category", "xaxis_categoryarray": list(map(safe, order))}
    axes |= {"yaxis_autorangeoptions_include": reach}
    return figure(traces, title, safe(setting), "", 260, showlegend=False, **axes)


def draw(study: Study) -> dict[str, go.Figure]:
    """A variant has one colour in all of them."""
    drawn, curves, table3 = dict[str, go.Figure](), study.curves(), study.tables["table3"]
    colours = {variant: colour(place) for place, variant in enumerate(dict.fromkeys(study.variants))}
    runs = study.tables["runs"].iloc[study.side_by_side].assign(colour=lambda runs: runs["variant"].map(colours))

    def by_variant(lines: pd.DataFrame, x: str, y: str, mode: str, *titles: Any) -> go.Figure:
        groups = lines.groupby("variant", sort=False)
        traces = [go.Scatter(x=own[x], y=own[y], name=safe(v), meta=v, mode=mode, marker_size=9) for v, own in groups]
        return figure(traces, *titles).update_layout(showlegend=True, xaxis_rangemode="tozero")

    for block in list(protocols(study.tables["table1"]).values())[:1]:
        drawn["gains"] = gains(block)
    for classifier, lines in table3.groupby("classifier", sort=False):
        drawn[f"synthesis_{classifier}"] = synthesis_gains(lines, "variant", f"For {classifier}")
    for name in (name for name in OVERLAID if name in curves):
        drawn[f"curve_{name}"] = by_variant(curves, "epoch", name, "lines", OVERLAID[name], "epoch")
    if "autoencoder/l0" in runs:
        titles = "Sparsity against fidelity", "L0: atoms in a row", "explained variance"
        drawn["sparsity"] = by_variant(runs, "autoencoder/l0", "autoencoder/explained_variance", "markers", *titles)
    for trace in (trace for chart in drawn.values() for trace in chart.data):
        trace.update(marker_color=colours[trace.meta], line_color=colours[trace.meta])
    gained = [(key.features, key.probe) for key in study.keys if key.measure == "gain"]
    of_synthesis = {f"synthesis/auprc/{source}/{model}": f"AUPRC of {model} with {source}" for source, model in gained}
    for setting in study.settings:
        shown = of_synthesis if setting.startswith("synthesis") else HEADLINE_METRICS
        drawn |= {f"against_{setting}_{m}": against(runs, setting, m, shown[m]) for m in shown if m in runs}
    return drawn
