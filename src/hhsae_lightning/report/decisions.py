"""The threshold, what it costs, and how the score treats protected groups."""

import pandas as pd
import plotly.graph_objects as go

from hhsae_lightning.report.figures import GREY, figure
from hhsae_lightning.report.tables import numbers, spans
from hhsae_lightning.storage.runs import Run

SHARES = {
    "flagged": "flagged",
    "false_positive_rate": "false positive rate",
    "false_negative_rate": "false negative rate",
}


def held_out(run: Run) -> str:
    rows = run.results["data"]["rows"]
    return "test rows" if rows["test"] else "validation rows" if rows["val"] else "training rows"


def amount(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 100 else f"{cost:.3g}"


def about_threshold(run: Run) -> list[str]:
    if (threshold := run.results.get("threshold")) is None:
        return []
    how = "as you set it" if run.results["config"]["threshold"] else "which cost least on the validation rows"
    said = [f"A row is flagged from a risk of {threshold:g}, {how}."]
    if len(curve := run.table("costs")):
        own = curve["cost"][(curve["threshold"] - threshold).abs().idxmin()]
        none, everything = (amount(curve["cost"].iloc[end]) for end in (-1, 0))
        against = f"against {none} to flag none and {everything} to flag all"
        said += [f"On the {held_out(run)} that costs {amount(own)}, {against}."]
    return said


def kind_costs(table: pd.DataFrame) -> pd.DataFrame:
    shown = table.assign(module=table["module"].map("kind {:.0f}".format, na_action="ignore").fillna("no kind"))
    shown = shown.assign(**{name: shown[name].map(amount) for name in shown if name.startswith("cost")})
    return shown.rename(columns={"module": "rows of"}).rename(columns=lambda name: name.replace("_", " "))


def group_errors(lines: pd.DataFrame) -> pd.DataFrame:
    def share(name: str) -> list[str]:
        return spans(lines, name, f"{name}_low", f"{name}_high", ".1%")

    columns = {title: share(name) for name, title in SHARES.items() if name in lines}
    columns |= {"mean risk": numbers(lines["mean_risk"], ".1%")} | ({"cases": share("rate")} if "rate" in lines else {})
    return lines[["group"]].assign(rows=numbers(lines["rows"], ",.0f"), **columns)


def draw(run: Run) -> dict[str, go.Figure]:
    if not len(curve := run.table("costs")):
        return {}
    inner, threshold = curve[1:-1], run.results["threshold"]
    traces = [go.Scatter(x=inner["threshold"], y=inner["cost"], name="the model", mode="lines")]
    for name, end, dash in (("flag none", -1, "dash"), ("flag all", 0, "dot")):
        ends, level = inner["threshold"].iloc[[0, -1]], [curve["cost"].iloc[end]] * 2
        traces.append(go.Scatter(x=ends, y=level, name=name, mode="lines", line={"color": GREY, "dash": dash}))
    own = curve.loc[[(curve["threshold"] - threshold).abs().idxmin()]]
    traces.append(go.Scatter(x=own["threshold"], y=own["cost"], name="its threshold", mode="markers", marker_size=10))
    top = 1.05 * min(curve["cost"].max(), 4 * curve["cost"].iloc[[0, -1]].min())  # or the low part would look flat
    axes: dict = {"xaxis_type": "log" if threshold < 0.05 else "linear", "yaxis_range": [0, top]}
    return {"costs": figure(traces, f"Cost on the {held_out(run)}", "threshold", "cost", **axes)}
