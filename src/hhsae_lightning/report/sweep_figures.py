"""The figures of one data set in a dashboard."""

import pandas as pd
import plotly.graph_objects as go

from hhsae_lightning.comparison.study import Study
from hhsae_lightning.report.figures import synthesis_gains
from hhsae_lightning.report.style import COLOURS, dot_plot, figure, intervals, safe
from hhsae_lightning.report.tables import protocols

HEADLINE_METRICS = [
    "val/auc", "test/auc/all", "test/auc/atoms", "test/auc/motifs", "test/synergy_gain", "test/risk_auc",
    "modules/confirmed", "subtypes/ari/modules", "val/fidelity",
]  # fmt: skip
OVERLAID = ["train/fidelity", "val/rare_mse", "train/logic_loss", "train/atoms_dead"]


def gains(block: pd.DataFrame) -> go.Figure:
    block = block[block["probe"] == block["probe"].iloc[0]]
    traces = [
        intervals(lines["features"], lines["gain"], lines["gain_low"], lines["gain_high"], name=safe(variant))
        for variant, lines in block.groupby("variant", sort=False)
    ]
    return dot_plot(traces, f"AUC gain of the {block['probe'].iloc[0]} probe [95%]", block["features"].nunique(), 0)


def against(runs: pd.DataFrame, setting: str, metric: str) -> go.Figure:
    """A dot per run, and a bar at their mean."""
    order = (
        pd.to_numeric(runs[setting], errors="coerce").argsort()
        if runs[setting].str.match(r"[\d.]").all()
        else slice(None)
    )
    runs = runs.iloc[order]
    labels = runs[setting].map(safe)
    means = runs[metric].groupby(labels, sort=False).mean()
    hover = [f"{safe(variant, 200)}, seed {seed}" for variant, seed in zip(runs["variant"], runs["seed"], strict=True)]
    bar = {"symbol": "line-ew", "size": 26, "line": {"width": 2, "color": "#111827"}}
    traces = [
        go.Scatter(
            x=labels,
            y=runs[metric],
            mode="markers",
            hovertext=hover,
            marker={"color": COLOURS[0], "size": 8, "opacity": 0.6},
            name="run",
        ),
        go.Scatter(x=means.index, y=means, mode="markers", marker=bar, name="mean"),
    ]
    drawn = figure(traces, metric, safe(setting), height=260, showlegend=False, xaxis_type="category")
    # An axis that hugs the dots would make a gap of 0.0001 look large.
    return drawn.update_yaxes(autorangeoptions_include=[means.mean() - 0.01, means.mean() + 0.01])


def draw_study(study: Study) -> dict[str, go.Figure]:
    drawn, runs, curves = {}, study.tables["runs"], study.curves()
    for block in list(protocols(study.tables["table1"]).values())[:1]:
        drawn["gains"] = gains(block)
    if len(study.tables["table3"]):
        drawn["synthesis"] = synthesis_gains(study.tables["table3"])
    for name in (name for name in OVERLAID if name in curves):
        traces = [
            go.Scatter(x=c["epoch"], y=c[name], name=safe(v), mode="lines")
            for v, c in curves.groupby("variant", sort=False)
        ]
        drawn[f"curve_{name}"] = figure(traces, name, "epoch", showlegend=True)
    for setting in study.settings:
        drawn |= {f"against_{setting}_{m}": against(runs, setting, m) for m in HEADLINE_METRICS if m in runs}
    return drawn
