"""The dictionary of atoms as a reader meets it: a list to browse, its figures, and its histogram of density."""

from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from hhsae_lightning.report.style import COLOURS, figure, safe
from hhsae_lightning.storage.runs import Run

MOST_LISTED = 1000
NETWORKS = {"autoencoder": "the autoencoder, as trained", "atoms": "the finished model"}


def listed(run: Run) -> list[dict[str, Any]]:
    """The atoms that fire, each with its `rows`. Those that add most cases to what chance would give come first."""
    atoms = run.table("atoms").query("share > 0")
    excess = atoms["share"] * (atoms["lift"] * np.log(atoms["lift"].clip(lower=1))).fillna(0)
    rows = dict(list(run.table("atom_rows").groupby("atom"))) if len(run.table("atom_rows")) else {}
    lines = atoms.loc[excess.sort_values(ascending=False, kind="stable").index[:MOST_LISTED]].to_dict("records")
    return [line | {"rows": shown(rows.get(line["atom"], pd.DataFrame()))} for line in lines]


def shown(rows: pd.DataFrame) -> list[dict[str, Any]]:
    return rows.fillna({"features": ""}).to_dict("records") if len(rows) else []


def typical(run: Run, number: int) -> list[dict[str, Any]]:
    """A kind's most typical cases."""
    cases = run.table("typical_cases")
    return shown(cases[cases["module"] == number]) if len(cases) else []


def has_text(run: Run) -> bool:
    """Whether the table has free text or vectors. A kind's typical cases then say more than its marks."""
    columns = run.table("columns")
    return "kind" in columns and bool(columns["kind"].isin(["text", "vector"]).any())


def figures_table(run: Run) -> pd.DataFrame:
    metrics = run.results["metrics"]
    return pd.DataFrame(
        {
            "atoms of": title,
            "explained variance": f"{metrics[f'{network}/explained_variance']:.1%}",
            "L0": f"{metrics[f'{network}/l0']:.1f}",
            "dead": f"{metrics[f'{network}/dead']:.0%}",
            "dense": f"{metrics[f'{network}/dense']:.0%}",
        }
        for network, title in NETWORKS.items()
        if metrics.get(f"{network}/explained_variance") is not None
    )


def density(atoms: pd.DataFrame) -> go.Figure:
    logs = np.log10(atoms["share"][atoms["share"] > 0]).clip(upper=0)
    counts, edges = np.histogram(logs, np.arange(4 * np.floor(np.min(logs.to_numpy(), initial=-1)), 1) / 4)
    bars = go.Bar(x=edges[:-1] + 0.125, y=counts, marker_color=COLOURS[0], hoverinfo="y")
    ticks = np.arange(edges[0], 1)
    axis: dict = {"xaxis_tickvals": ticks, "xaxis_ticktext": [f"{100 * 10**tick:g}%" for tick in ticks], "bargap": 0.06}
    return figure([bars], "Density of the atoms", "share of rows on which an atom fires", "atoms", 260, **axis)


def sparsity_against_fidelity(runs: pd.DataFrame) -> go.Figure:
    """A dot per run of a study's table `runs`."""
    traces = [
        go.Scatter(x=own["autoencoder/l0"], y=own["autoencoder/explained_variance"], name=safe(name), mode="markers")
        for name, own in runs.groupby("variant", sort=False)
    ]
    made = figure(traces, "Sparsity against fidelity", "L0: atoms in a row", "explained variance", showlegend=True)
    return made.update_traces(marker_size=9).update_xaxes(rangemode="tozero")  # equal values would leave no axis
