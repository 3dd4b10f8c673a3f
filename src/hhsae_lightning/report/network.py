"""The inside of the network: its hierarchy, its motifs, maps of rows, and its dictionary of atoms."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from hhsae_lightning.reading.labels import NO_LABEL
from hhsae_lightning.report.figures import COLOURS, GREY, colour, faded, figure, safe
from hhsae_lightning.storage.runs import Run

HIDDEN_AXES: dict = {"xaxis_visible": False, "yaxis_visible": False}
MAP: dict = HIDDEN_AXES | {"meta": {"map": True}}  # page.js lets a mouse zoom these, and names the nearest point
MOST_LISTED = 1000
NETWORKS = {"autoencoder": "the autoencoder, as trained", "atoms": "the finished model"}


def hierarchy(profiles: pd.DataFrame, motifs: pd.DataFrame, atoms: pd.DataFrame) -> go.Figure | None:
    """Kind -> its busiest motifs -> their atoms, under the names that they have everywhere."""
    if "module" not in profiles:  # an older run's, which knows only the decoder
        busiest = motifs[motifs["module"] >= 0].sort_values("share", ascending=False)
        profiles = busiest.merge(profiles).assign(atom_share=lambda lines: lines["atom_weight"])
    names = profiles.drop_duplicates(["atom", "feature"]).groupby("atom")["feature"].agg(", ".join)
    names = atoms.set_index("atom")["name"] if len(atoms) else names
    lines = profiles[profiles["module"].isin(sorted(set(profiles["module"]))[:6])].sort_values("module", kind="stable")
    lines = lines[lines.groupby("module")["motif"].transform(lambda own: pd.factorize(own)[0]) < 2]
    if not len(lines := lines.drop_duplicates(["module", "motif", "atom"]).groupby(["module", "motif"]).head(3)):
        return None
    steps = [f"{word} " + lines[name].astype(str) for name, word in (("module", "kind"), ("motif",) * 2, ("atom",) * 2)]
    steps[2] += ": " + lines["atom"].map(names)
    flow, height = lines["atom_share"], 100 + 30 * max(step.nunique() for step in steps)
    # Plotly writes the last step's labels leftwards, over the motifs' labels. So an unseen step follows the atoms.
    steps.append(pd.Series("", lines.index))
    links = (
        pd.concat(
            pd.DataFrame({"source": a, "target": b, "module": lines["module"], "flow": flow})
            for a, b in pairwise(steps)
        )
        .groupby(["source", "target", "module"], sort=False, as_index=False)
        .sum()
    )
    nodes = pd.Index(pd.concat(steps).unique())
    tint = [colour(int(node.split()[1])) if node.startswith("kind ") else "#6b7280" for node in nodes[:-1]]
    sankey = go.Sankey(
        node={
            "label": [safe(node, 64) for node in nodes],
            "color": [*tint, faded(GREY, 0)],
            "thickness": 10,
            "pad": 16,  # more than a label's height
            "line": {"width": 0},
        },
        link={
            "source": nodes.get_indexer(links["source"]),
            "target": nodes.get_indexer(links["target"]),
            "value": links["flow"],
            "color": [faded(colour(link.module), 0.25 if link.target else 0) for link in links.itertuples()],
        },
        domain={"x": [0, 0.5]},
        textfont={"shadow": "none"},
        valueformat=".3f",
        arrangement="fixed",
    )
    return figure([sankey], height=height)


def affinity(motifs: pd.DataFrame, edges: pd.DataFrame) -> go.Figure:
    """Motifs on a circle, each with the number of its kind; a chord for each pair that fires together."""
    nodes = motifs.sort_values("module", key=lambda module: module.replace(-1, 10**6), kind="stable").set_index("motif")
    angles = 2 * np.pi * np.arange(len(nodes)) / len(nodes)
    nodes = nodes.assign(x=np.sin(angles), y=np.cos(angles))
    traces = []
    strongest = edges.nlargest(120, "affinity") if len(edges) else None
    for strength, pairs in () if strongest is None else strongest.groupby(strongest["affinity"].round(1)):
        # One trace holds all chords of a width, with a gap after each.
        x, y = (
            np.c_[nodes[axis][pairs["motif"]], nodes[axis][pairs["other"]], np.full(len(pairs), np.nan)].ravel()
            for axis in "xy"
        )
        line = {"width": 0.6 + 5 * strength, "color": faded("#4b5563", round(min(0.15 + strength, 0.8), 2))}
        traces.append(go.Scatter(x=x, y=y, mode="lines", line=line, hoverinfo="skip", showlegend=False))
    for module, group in nodes.groupby("module", sort=False):
        marker = {"color": colour(module), "size": 15 + 22 * group["share"] ** 0.5, "opacity": 1}
        hover = [f"motif {motif}: fires in {share:.0%} of the cohort" for motif, share in group["share"].items()]
        name = "no kind" if module < 0 else f"kind {module}"
        labels = {"text": str(module) * (module >= 0), "textfont": {"color": "white", "size": 9}, "hovertext": hover}
        traces.append(
            go.Scatter(
                x=group["x"], y=group["y"], mode="markers+text", marker=marker, name=name, hoverinfo="text", **labels
            )
        )
    return figure(
        traces, "Motifs that fire together, numbered by their kinds", height=480, yaxis_scaleanchor="x", **HIDDEN_AXES
    )


def points(rows: pd.DataFrame, name: str, tint: str, size: int, opacity: float = 0.85) -> go.Scatter:
    hover = [f"{name}<br>{safe(row)}" for row in rows["id"]] if "id" in rows else name
    marker = {"color": tint, "size": size, "opacity": opacity}
    return go.Scatter(
        x=rows["x"], y=rows["y"], mode="markers", marker=marker, name=name, hovertext=hover, hoverinfo="text"
    )


def row_map(rows: pd.DataFrame) -> go.Figure:
    traces = [points(rows[rows["label"] == 0], "other row", "#cbd2db", 5, 0.7)]
    for module, group in rows[rows["label"] == 1].astype({"module": float}).fillna({"module": -1}).groupby("module"):
        name, tint = ("case, no kind", "#4b5563") if module < 0 else (f"case, kind {module:.0f}", colour(module))
        traces.append(points(group, name, tint, 5 if module < 0 else 7))
    return figure(traces, "Held-out rows by their atoms (UMAP)", height=480, **MAP)


def subtype_map(rows: pd.DataFrame, column: str, title: str) -> go.Figure:
    levels = rows[column].value_counts().index
    traces = [
        points(rows[rows[column] == level], safe(level), colour(rank), 4)
        for rank, level in enumerate(sorted(levels[:10]))
    ]
    if len(levels) > 10:
        traces.append(points(rows[rows[column].isin(levels[10:])], "others", GREY, 4))
    return figure(traces, title, height=420, **MAP)


def listed(run: Run) -> list[dict[str, Any]]:
    """The atoms that fire, each with its `rows`. Those that add most cases to what chance would give come first."""
    atoms = run.table("atoms").query("share > 0")
    excess = atoms["share"] * (atoms["lift"] * np.log(atoms["lift"].clip(lower=1))).fillna(0)
    rows = dict(list(run.table("atom_rows").groupby("atom"))) if len(run.table("atom_rows")) else {}
    lines = atoms.loc[excess.sort_values(ascending=False, kind="stable").index[:MOST_LISTED]].to_dict("records")
    return [line | {"rows": rows.get(line["atom"], pd.DataFrame())} for line in lines]


def is_labelled(run: Run) -> bool:
    return run.results["data"]["label"] != NO_LABEL.name


def about_dictionary(run: Run) -> str:
    """For a run with no label."""
    metrics, shape = run.results["metrics"], run.results["network"]
    said = (
        f"On held-out rows, a context of rank {shape['context_rank']} and {metrics['autoencoder/l0']:.1f} of "
        f"{shape['n_atoms']:,} atoms explain {metrics['autoencoder/explained_variance']:.1%} of the variance. "
        f"Of the atoms, {metrics['autoencoder/dead']:.1%} never fire there, and {metrics['autoencoder/dense']:.1%} "
        "fire on over a tenth of the rows."
    )
    if "language_model/loss" in metrics:
        losses = metrics["language_model/loss"], metrics["language_model/spliced_loss"]
        said += " The model's loss goes from {:.3f} to {:.3f} when they are spliced in.".format(*losses)
    if scores := [f"{metrics[name]:.2f} for {name[9:]}" for name in metrics if name.startswith("concepts/")]:
        said += f" The best unit for each hidden value has a mean F1 of {', '.join(scores)}."
    return said


def by_key(table: pd.DataFrame, key: str) -> dict[int, list[dict[str, Any]]]:
    """The table's lines, by their number in the column `key`, and -1 for none."""
    found: dict[int, list[dict[str, Any]]] = {}
    for line in table.to_dict("records"):
        found.setdefault(-1 if pd.isna(line[key]) else int(line[key]), []).append(line)
    return found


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


def draw(run: Run) -> dict[str, go.Figure]:
    profiles, motifs, atoms, rows = map(run.table, ("profiles", "motifs", "atoms", "map"))
    drawn = {"hierarchy": flows} if len(profiles) and (flows := hierarchy(profiles, motifs, atoms)) else {}
    drawn |= {"density": density(atoms)} if len(atoms) else {}
    drawn |= {"affinity": affinity(motifs, run.table("affinity"))} if len(motifs) else {}
    drawn |= {"map": row_map(rows)} if len(rows) else {}
    truth, cases = safe(run.results["config"]["subtypes"]["truth"]), run.table("subtype_map")
    titles = {"cluster": "By cluster of motifs", "truth": f"By {truth}, never seen"}
    return drawn | {f"subtype_{name}": subtype_map(cases, name, titles[name]) for name in titles if name in cases}
