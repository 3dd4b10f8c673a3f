"""How every figure looks, and how users' text enters one."""

import html
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from hhsae_lightning.report.words import shortened

# No green: on these pages that is a verdict.
COLOURS = ["#2563eb", "#e8710a", "#7c3aed", "#0ea5e9", "#db2777", "#ca8a04", "#92400e", "#1e3a8a", "#dc2626", "#c026d3"]
GREY, GRID = "#9ca3af", "#eceef1"


def colour(number: Any) -> str:
    return GREY if pd.isna(number) or number < 0 else COLOURS[int(number) % len(COLOURS)]


def faded(hex_colour: str, opacity: float) -> str:
    return f"rgba({','.join(str(byte) for byte in bytes.fromhex(hex_colour[1:]))},{opacity})"


def safe(text: Any, most: int = 60) -> str:
    """Plotly reads tags and `%{...}` in labels, so they are escaped."""
    return html.escape(shortened(text, most), quote=False).replace("%{", "% {")


def figure(traces: list[Any], title: str = "", x: str = "", y: str = "", height: int = 340, **layout: Any) -> go.Figure:
    # Plotly would write 0.786 as 786m.
    digits = {"exponentformat": "none", "hoverformat": ",.4~r"}
    axis = {"gridcolor": GRID, "zerolinecolor": "#d1d5db", "automargin": True, **digits}
    look = {
        "template": {},
        "title": {"text": title, "x": 0, "xref": "container", "font": {"size": 14}, "pad": {"l": 4}},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#1f2937"},
        "colorway": COLOURS,
        "height": height,
        "margin": {"l": 8, "r": 12, "t": 40 if title else 12, "b": 8},
        "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "x": 0},
        "xaxis": axis | {"title": {"text": x, "standoff": 8}},
        "yaxis": axis | {"title": {"text": y, "standoff": 8}},
    }
    return go.Figure(traces, look | layout)  # `update_layout` would take three times as long


def intervals(labels: Any, value: pd.Series, low: pd.Series, high: pd.Series, **more: Any) -> go.Scatter:
    """Dots with horizontal error bars."""
    bars = {"type": "data", "array": high - value, "arrayminus": value - low, "thickness": 1.3, "width": 0}
    return go.Scatter(x=value, y=labels, error_x=bars, mode="markers", marker_size=8, **more)


def dot_plot(traces: list[go.Scatter], x: str, lines: int, mark: float, title: str = "") -> go.Figure:
    """A line per label, the traces side by side, and a dotted line at `mark`."""
    made = figure(traces, title, x, height=130 + lines * (16 + 7 * len(traces)), scattermode="group", scattergap=0.4)
    ends = np.concatenate([[mark], *(np.r_[t.x + t.error_x.array, t.x - t.error_x.arrayminus, t.x] for t in traces)])
    margin = 0.05 * (np.nanmax(ends) - np.nanmin(ends)) + 1e-4  # grouping would otherwise start the axis at zero
    made.update_xaxes(range=[np.nanmin(ends) - margin, np.nanmax(ends) + margin])
    made.update_traces(orientation="h").update_yaxes(autorange="reversed", type="category")
    return made.add_vline(mark, line={"dash": "dot", "color": GREY, "width": 1})
