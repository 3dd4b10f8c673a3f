"""What can be known of rows with no label: how many each kind takes, and how many cases the risks expect."""

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.check.figures import Scored, share
from hhsae_lightning.check.verdicts import OPEN, WARNING, Figures, Verdict
from hhsae_lightning.discovery.kinds import Kinds, figure_table
from hhsae_lightning.evaluation.intervals import share_interval

VERY_UNUSUAL = 0.99
SHARE_MARGIN = 1.5  # times, by which the interval of a kind's share of the rows must lie past the earlier one


def main_figures(scored: Scored) -> dict[str, float]:
    """All but `rows` are weighted."""
    assignment = scored.assignment
    figures: dict[str, float] = {"rows": len(scored.y)}
    if scored.logit is not None:
        expected = float(assignment.weights @ special.expit(scored.logit.astype(float)))
        figures |= {"expected": expected, "expected_rate": expected / assignment.weights.sum()}
    if not np.isnan(scored.unusual).any():
        figures |= share("unusual_share", scored.unusual > VERY_UNUSUAL, assignment)
    return figures


def kind_figures(scored: Scored) -> pd.DataFrame:
    """A line per kind. `share` is its rows as a share of all, and `expected` the sum of their risks."""
    assignment = scored.assignment
    risk = np.nan if scored.logit is None else special.expit(scored.logit.astype(float))
    lines = [
        {"rows": own.sum(), "rule_rows": by_rule.sum(), "expected": (assignment.weights * risk)[own].sum()}
        | share("share", own, assignment)
        for own, by_rule in zip(assignment.in_kind.T, assignment.by_rule.T, strict=True)
    ]
    table = pd.DataFrame(lines, columns=["rows", "rule_rows", "expected", "share", "share_low", "share_high"])
    return table.drop(columns=["expected"] if scored.logit is None else [])


def earlier_figures(kinds: Kinds, rows: float) -> pd.DataFrame:
    """A line per kind: its earlier `share`, and the `rows` and `expected` cases that this would be among `rows`."""
    then = figure_table(kinds.listed)
    shares = then["coverage"] / then["lift"]
    # Folds may have joined or split a kind, so the interval also reaches to its share of the training cases.
    trained = [kind.share for kind in kinds] / then["lift"]
    held_out = then["test_rows"].astype(float) / shares
    low = share_interval(np.minimum(shares, trained), held_out)[0]
    high = share_interval(np.maximum(shares, trained).clip(upper=1), held_out)[1]
    figures = {"share": shares, "share_low": low, "share_high": high, "rows": shares * rows}
    return pd.DataFrame(figures | {"expected": shares * rows * then["precision"]}).add_suffix("_then")


def judge_share(kind: Figures) -> Verdict:
    """With no label nothing holds and nothing fails, but a large change is worth a warning."""
    said = f"It takes {kind['share']:.2%} of the rows"
    if pd.isna(kind["share_then"]):
        return Verdict(OPEN, f"{said}, and there is no earlier figure.")
    said += f", and took {kind['share_then']:.2%}."
    if kind["share_low"] > kind["share_high_then"] * SHARE_MARGIN:
        return Verdict(WARNING, f"{said} It has grown.", "label")
    if kind["share_high"] < kind["share_low_then"] / SHARE_MARGIN:
        return Verdict(WARNING, f"{said} It has shrunk.", "locate")
    return Verdict(OPEN, f"{said} That is not clearly a large change.")
