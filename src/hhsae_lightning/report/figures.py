"""The figures of one run, drawn from its tables."""

from itertools import pairwise

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from hhsae_lightning.report.style import COLOURS, GREY, colour, dot_plot, faded, figure, intervals, safe
from hhsae_lightning.report.tables import protocols
from hhsae_lightning.storage.runs import Run

ROW_FIGURES = ("map", "subtype_cluster", "subtype_truth")  # a point is a row
CURVES = {
    "Loss parts, before weighting": ("train/fidelity", "train/stiffness", "train/coherence", "train/sparsity"),
    "Reconstruction error": ("train/rare_mse", "train/background_mse", "val/rare_mse", "val/background_mse"),
    "Logic loss": ("train/logic_loss", "val/logic_loss"),
    "Share of atoms": ("train/atoms_active", "train/atoms_ever_active", "train/atoms_dead"),
    "Share of motifs": ("train/motifs_active", "train/motifs_ever_active", "train/motifs_dead"),
    "Energy": ("train/atoms_energy", "train/motifs_energy"),
}
HIDDEN_AXES: dict = {"xaxis_visible": False, "yaxis_visible": False}


def hierarchy(profiles: pd.DataFrame, motifs: pd.DataFrame) -> go.Figure:
    """Module -> its busiest motifs -> their atoms -> features."""
    chosen = motifs[motifs["module"].between(0, 5)].sort_values(["module", "share"], ascending=[True, False])
    lines = chosen.groupby("module").head(2).merge(profiles)
    lines = (
        lines[lines.groupby("motif")["atom_weight"].rank("dense", ascending=False) <= 2]
        .groupby(["motif", "atom"])
        .head(2)
    )
    share = lines["feature_weight"].abs() / lines["feature_weight"].abs().groupby(
        [lines["motif"], lines["atom"]]
    ).transform("sum")
    flow = share * lines["atom_weight"]
    steps = [f"{name} " + lines[name].astype(str) for name in ("module", "motif", "atom")] + [" " + lines["feature"]]
    links = (
        pd.concat(
            pd.DataFrame({"source": a, "target": b, "module": lines["module"], "flow": flow})
            for a, b in pairwise(steps)
        )
        .groupby(["source", "target", "module"], sort=False, as_index=False)
        .sum()
    )
    nodes = pd.Index(pd.concat(steps).unique())
    tint = [colour(int(node.split()[1])) if node.startswith("module ") else "#6b7280" for node in nodes]
    sankey = go.Sankey(
        node={
            "label": [safe(node, 44) for node in nodes],
            "color": tint,
            "thickness": 10,
            "pad": 10,
            "line": {"width": 0},
        },
        link={
            "source": nodes.get_indexer(links["source"]),
            "target": nodes.get_indexer(links["target"]),
            "value": links["flow"],
            "color": [faded(colour(module), 0.25) for module in links["module"]],
        },
        textfont={"shadow": "none"},
    )
    return figure([sankey], height=100 + 26 * steps[-1].nunique())


def affinity(motifs: pd.DataFrame, edges: pd.DataFrame) -> go.Figure:
    """Motifs on a circle, by module; a chord for each pair that fires together."""
    nodes = motifs.sort_values("module", key=lambda module: module.replace(-1, 10**6), kind="stable").set_index("motif")
    angles = 2 * np.pi * np.arange(len(nodes)) / len(nodes)
    nodes = nodes.assign(x=np.sin(angles), y=np.cos(angles))
    traces = []
    for edge in edges.nlargest(120, "affinity").itertuples() if len(edges) else ():
        ends = nodes.loc[[edge.motif, edge.other]]
        line = {"width": 0.5 + 5 * edge.affinity, "color": faded("#4b5563", round(min(0.1 + edge.affinity, 0.8), 2))}
        traces.append(go.Scatter(x=ends["x"], y=ends["y"], mode="lines", line=line, hoverinfo="skip", showlegend=False))
    for module, group in nodes.groupby("module", sort=False):
        marker = {"color": colour(module), "size": 15 + 22 * group["share"] ** 0.5, "opacity": 1}
        hover = [f"motif {motif}: fires in {share:.0%} of the cohort" for motif, share in group["share"].items()]
        name = "no module" if module < 0 else f"module {module}"
        labels = {"text": group.index.astype(str), "textfont": {"color": "white", "size": 9}, "hovertext": hover}
        traces.append(
            go.Scatter(
                x=group["x"], y=group["y"], mode="markers+text", marker=marker, name=name, hoverinfo="text", **labels
            )
        )
    return figure(traces, "Motifs that fire together", height=480, yaxis_scaleanchor="x", **HIDDEN_AXES)


def points(rows: pd.DataFrame, name: str, tint: str, size: int, opacity: float = 0.85) -> go.Scatter:
    hover = [f"{name}<br>{safe(row)}" for row in rows["id"]] if "id" in rows else name
    marker = {"color": tint, "size": size, "opacity": opacity}
    return go.Scatter(
        x=rows["x"], y=rows["y"], mode="markers", marker=marker, name=name, hovertext=hover, hoverinfo="text"
    )


def row_map(rows: pd.DataFrame) -> go.Figure:
    traces = [points(rows[rows["label"] == 0], "negative", "#cbd2db", 4, 0.7)]
    for module, group in rows[rows["label"] == 1].astype({"module": float}).fillna({"module": -1}).groupby("module"):
        name, tint = ("case, no module", "#4b5563") if module < 0 else (f"case, module {module:.0f}", colour(module))
        traces.append(points(group, name, tint, 5 if module < 0 else 7))
    return figure(traces, "Held-out rows by their atoms (UMAP)", height=480, **HIDDEN_AXES)


def subtype_map(rows: pd.DataFrame, column: str, title: str) -> go.Figure:
    levels = rows[column].value_counts().index
    traces = [
        points(rows[rows[column] == level], safe(level), colour(rank), 4)
        for rank, level in enumerate(sorted(levels[:10]))
    ]
    if len(levels) > 10:
        traces.append(points(rows[rows[column].isin(levels[10:])], "others", GREY, 4))
    return figure(traces, title, height=420, **HIDDEN_AXES)


def tiers(block: pd.DataFrame) -> go.Figure:
    traces = [
        intervals(lines["features"], lines["auc"], lines["auc_low"], lines["auc_high"], name=probe)
        for probe, lines in block.groupby("probe", sort=False)
    ]
    return dot_plot(traces, "AUC [95%]", block["features"].nunique(), 0.5)


def risk_curves(curves: pd.DataFrame) -> dict[str, go.Figure]:
    labels = {
        "roc": ("ROC", "share of negatives flagged", "share of cases found"),
        "precision_recall": ("Precision and recall", "recall", "precision"),
        "calibration": ("Calibration, by tenths", "mean risk", "observed share"),
    }
    drawn = {}
    for name, curve in curves.groupby("curve"):
        mode = "lines+markers" if name == "calibration" else "lines"
        traces = [
            go.Scatter(x=c["x"], y=c["y"], name=model, mode=mode, line_width=1.6)
            for model, c in curve.groupby("model", sort=False)
        ]
        drawn[f"risk_{name}"] = figure(traces, *labels[name])
        if name != "precision_recall":
            end = curve["x"].max()
            drawn[f"risk_{name}"].add_shape(
                type="line", x0=0, y0=0, x1=end, y1=end, line={"dash": "dot", "color": GREY, "width": 1}
            )
    return drawn


def training_curves(history: pd.DataFrame) -> dict[str, go.Figure]:
    drawn = {}
    for place, (title, names) in enumerate(CURVES.items()):
        traces = [
            go.Scatter(x=history["epoch"], y=history[n], name=n.removeprefix("train/"), mode="lines")
            for n in names
            if n in history
        ]
        if traces:
            drawn[f"training_{place}"] = figure(
                traces, title, "epoch", height=300, yaxis_type="log" if place == 0 else None
            )
    return drawn


def synthesis_gains(table: pd.DataFrame) -> go.Figure:
    table = table[(table["dose"] == "fixed") & (table["generator"] != "none")]
    labels = table["generator"].map(safe)
    if "variant" in table and table["variant"].nunique() > 1:
        labels += " · " + table["variant"].map(safe)
    traces = [
        intervals(labels[lines.index], lines["delta_auprc"], lines["delta_low"], lines["delta_high"], name=classifier)
        for classifier, lines in table.groupby("classifier", sort=False)
    ]
    return dot_plot(traces, "AUPRC gain [95%]", labels.nunique(), 0)


def distribution(column: str, shares: pd.DataFrame) -> go.Figure:
    """The real cases and the first generator show at first; a click on the legend adds another."""
    traces = [
        go.Bar(
            x=lines["bin"].map(safe),
            y=lines["share"],
            name=safe(source),
            marker_color=[GREY, *COLOURS * 9][place],
            visible=place < 2 or "legendonly",
        )
        for place, (source, lines) in enumerate(shares.groupby("source", sort=False))
    ]
    return figure(traces, safe(column, 40), height=400, yaxis_tickformat=".0%", xaxis_type="category")


def draw_run(run: Run) -> dict[str, go.Figure]:
    drawn = training_curves(run.table("training"))
    if len(run.table("profiles")):
        drawn["hierarchy"] = hierarchy(run.table("profiles"), run.table("motifs"))
    if len(run.table("motifs")):
        drawn["affinity"] = affinity(run.table("motifs"), run.table("affinity"))
    if len(run.table("map")):
        drawn["map"] = row_map(run.table("map"))
    titles = {
        "cluster": "By cluster of motifs",
        "truth": f"By {safe(run.results['config']['subtypes']['truth'])}, never seen",
    }
    for column, title in titles.items():
        if column in run.table("subtype_map"):
            drawn[f"subtype_{column}"] = subtype_map(run.table("subtype_map"), column, title)
    for block in list(protocols(run.table("tiers")).values())[:1]:
        drawn["tiers"] = tiers(block)
    if len(run.table("risk_curves")):
        drawn |= risk_curves(run.table("risk_curves"))
    if len(run.table("synthesis")):
        drawn["synthesis"] = synthesis_gains(run.table("synthesis"))
        for place, (column, shares) in enumerate(run.table("distributions").groupby("column", sort=False)):
            drawn[f"distribution_{place}"] = distribution(column, shares)
    return drawn
