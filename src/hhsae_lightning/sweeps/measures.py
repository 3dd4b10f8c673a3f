"""The figures by which runs are compared, and which comparisons within one run may be called real."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.evaluation.metrics import VERDICT_CASES
from hhsae_lightning.storage.runs import Run
from hhsae_lightning.sweeps.verdicts import Z_95

ALPHA = 0.04  # with the 0.01 at which kinds are confirmed, a page's chance of any false verdict is 0.05
CONTRASTS = ("synergy_gain", "gain_over_raw")


class Key(NamedTuple):
    """What is measured, and for an AUC, of which scores."""

    measure: str  # auc; coverage or precision of the kinds; ari, against a hidden column; or gain, by synthetic cases
    features: str  # for a gain, the generator
    probe: str = ""  # and its classifier
    fit_on: str = ""
    evaluated_on: str = "test"

    @property
    def is_main(self) -> bool:
        """About what a user takes away, and not about one tier."""
        return (
            self.features == "modules"
            or self.measure == "gain"
            or (self.features in ("risk", "all") and self.fit_on == "train")
        )


class Figure(NamedTuple):
    value: float
    variance: float  # from the luck of the held-out rows
    cases: int  # held out


RISK = Key("auc", "risk", "score", "train")


def share(value: float, of: float, cases: int) -> Figure:
    """A binomial variance, which stays above zero at either end."""
    return Figure(value, (abs(value * (1 - value)) + 1 / of) / of, cases)


def held_out_cases(run: Run) -> int:
    """Those on which the kinds were measured."""
    return int(run.results["metrics"].get("modules/cases", run.results["data"]["positives"]["test"]))


def confirmed_kinds(run: Run) -> pd.DataFrame:
    """Each one's `coverage`, `precision` and `test_rows`. Format 1 has only the counts."""
    kinds = run.table("modules")
    if not len(kinds) or "confirmed" not in kinds:
        return pd.DataFrame(columns=["coverage", "precision", "test_rows"])
    kinds = kinds[kinds["confirmed"].isin([True])]
    if "coverage" in kinds:
        return kinds
    held = kinds["test_positives"]
    return kinds.assign(coverage=held / held_out_cases(run), precision=held / kinds["test_rows"])


def figures(run: Run) -> dict[Key, Figure]:
    found, tested = {}, run.results["data"]["positives"]["test"]
    if "modules" in run.tables and (cases := held_out_cases(run)):
        kinds = confirmed_kinds(run)
        found[Key("coverage", "modules")] = share(coverage := kinds["coverage"].sum(), cases, cases)
        if len(kinds):
            precision = coverage / (kinds["coverage"] / kinds["precision"]).sum()
            rows, held = kinds["test_rows"].sum(), kinds["test_positives"].sum()
            if 0 < held < rows:  # the same number, unless cases and other rows weigh differently
                rows = held * (rows - held) / (rows * precision * (1 - precision))
            found[Key("precision", "modules")] = share(precision, rows, cases)
    for features in ("modules", "motifs") if tested else ():
        if (ari := run.results["metrics"].get(f"subtypes/ari/{features}")) is not None:
            found[Key("ari", features)] = share(ari, tested, tested)
    for line in run.table("risk").head(1).itertuples():
        found[RISK] = Figure(line.auc, ((line.auc_high - line.auc_low) / (2 * Z_95)) ** 2, tested)
    for line in run.table("tiers").itertuples():
        key = Key("auc", line.features, line.probe, line.fit_on, line.evaluated_on)
        found[key] = Figure(line.auc, line.auc_sd**2, tested)
    for line in run.table("synthesis").itertuples():
        if line.dose == "fixed" and line.generator != "none":
            variance = ((line.delta_high - line.delta_low) / (2 * Z_95)) ** 2
            found[Key("gain", line.generator, line.classifier)] = Figure(line.delta_auprc, variance, tested)
    return {key: figure for key, figure in found.items() if np.isfinite(figure.value)}


class Claim(NamedTuple):
    """A difference from no effect, with its 95% interval."""

    value: float
    low: float
    high: float

    def sign(self, stretch: float) -> int:
        """+1 or -1 if the interval, stretched about the value, leaves out zero; else 0."""
        sign, near = (1, self.low) if self.value > 0 else (-1, self.high)
        return sign if abs(self.value) > stretch * abs(self.value - near) else 0


def over_chance(auc: float, low: float, cases: int) -> Claim:
    """A score that knows nothing has a known spread, and no interval may be surer than that. One-sided."""
    return Claim(auc - 0.5, min(low, auc - Z_95 / np.sqrt(12 * cases)) - 0.5, np.inf)


def signals(run: Run, cases: int) -> dict[Hashable, Claim]:
    """Do the rows say anything about the label?"""
    found: dict[Hashable, Claim] = {}
    if len(tiers := run.table("tiers")):
        tiers = tiers[(tiers["features"] == "all") & (tiers["evaluated_on"] == "test")]
    for name, table in {"risk": run.table("risk"), "probe": tiers}.items():
        for line in table.head(1).itertuples():
            found[name] = over_chance(line.auc, line.auc_low, cases)
    return found


def contests(run: Run) -> dict[Hashable, Claim]:
    """Does one model beat another?"""
    found: dict[Hashable, Claim] = {}
    for line in run.table("risk").iloc[1:2].itertuples():
        found["boosted"] = Claim(line.auc_gap, line.gap_low, line.gap_high)
    for line in run.table("contrasts").itertuples():
        if line.contrast in CONTRASTS and line.evaluated_on == "test":
            found.setdefault(line.contrast, Claim(line.value, line.low, line.high))
    for line in run.table("synthesis").itertuples():
        if line.dose == "fixed" and line.generator != "none":
            found[line.generator, line.classifier] = Claim(line.delta_auprc, line.delta_low, line.delta_high)
    return found


def judge(run: Run) -> dict[Hashable, int]:
    """The sign of each claim that holds, and 0 for one that does not. Empty with too few test cases for any.

    Bonferroni's correction shares out `ALPHA`. Models are ranked only once some model is shown to know something.
    """
    cases = run.results["data"]["positives"]["test"]
    if cases < VERDICT_CASES:
        return {}
    first, second = signals(run, cases), contests(run)
    stretch = special.ndtri(1 - ALPHA / 2 / max(len(first) + len(second), 1)) / Z_95
    signs = {name: claim.sign(stretch) for name, claim in first.items()}
    has_signal = any(signs.values()) or len(confirmed_kinds(run)) > 0
    return signs | {name: claim.sign(stretch) * has_signal for name, claim in second.items()}
