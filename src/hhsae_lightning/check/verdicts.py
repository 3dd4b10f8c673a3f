"""What still holds. A scheduled job acts on this, so only a change that is both clear and large is a failure.

Clear means that the new 95% interval lies wholly past the earlier one, and large that it does so by a margin.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hhsae_lightning.check.figures import FEWEST_CASES, is_enough
from hhsae_lightning.evaluation.intervals import share_interval

HOLDS, WARNING, FAILS, OPEN = "holds", "warning", "no longer holds", "no verdict"
COUNT_MARGIN = 1.25  # times
AUC_MARGIN = 0.02
UNEXPLAINED_MARGIN = 0.05
# With no earlier figure, a score or a kind fails if it does not beat chance and is clearly under these.
LEAST_AUC = 0.6
LEAST_LIFT = 1.5

Figures = Mapping[str, Any]


class Verdict(NamedTuple):
    verdict: str
    reason: str


def too_few(cases: int, rows: int) -> Verdict | None:
    if is_enough(cases, rows):
        return None
    reason = f"A verdict needs {FEWEST_CASES} cases and {FEWEST_CASES} other rows"
    return Verdict(OPEN, f"{reason}, and there are {cases:,} and {rows - cases:,}.")


def earlier(value: float, form: str) -> str:
    return "" if pd.isna(value) else f", and was {value:{form}}"


def judge_count(found: Figures) -> Verdict:
    """With too few cases this may warn, and never fails."""
    seen, expected, low, high = (found[key] for key in ("seen", "expected", "expected_low", "expected_high"))
    said = f"The risks sum to {expected:,.0f} ({low:,.0f} to {high:,.0f} is usual), and the cases to {seen:,.0f}."
    scarce = too_few(found["cases"], found["rows"])
    if low <= seen <= high:
        return Verdict(OPEN if scarce else HOLDS, said)
    said += " The risks are too high, or some cases are not labelled yet." if seen < low else " The risks are too low."
    far = seen < low / COUNT_MARGIN or seen > high * COUNT_MARGIN
    return Verdict(FAILS if far and not scarce else WARNING, said)


def judge_ranking(found: Figures) -> Verdict:
    low, high, low_then = found["auc_low"], found["auc_high"], found["auc_low_then"]
    said = f"The AUC is {found['auc']:.3f} ({low:.3f} to {high:.3f}){earlier(found['auc_then'], '.3f')}."
    if high < low_then:
        return Verdict(FAILS if high < low_then - AUC_MARGIN else WARNING, f"{said} It has fallen.")
    if low > 0.5:
        return Verdict(HOLDS, f"{said} It beats chance" + ("." if pd.isna(low_then) else ", with no clear fall."))
    if pd.isna(low_then) and high < LEAST_AUC:
        return Verdict(FAILS, f"{said} It does not beat chance.")
    return Verdict(OPEN, f"{said} It is not clear that it beats chance.")


def judge_unexplained(found: Figures) -> Verdict:
    then = found["unexplained_share_then"]
    said = f"In no kind: {found['unexplained']:,} of {found['cohort_rows']:,}. "
    said += f"That share is {found['unexplained_share']:.1%}{earlier(then, '.1%')}."
    if pd.isna(then):
        return Verdict(OPEN, f"{said} There is no earlier figure.")
    rise = found["unexplained_share_low"] - share_interval(then, found["cohort_rows_then"])[1]
    if rise > 0:
        advice = "The kinds may have moved, or a new one appeared: retrain with discovery.keep to see."
        return Verdict(FAILS if rise > UNEXPLAINED_MARGIN else WARNING, f"{said} {advice}")
    return Verdict(HOLDS, f"{said} There is no clear rise.")


def least_coverage(kind: Figures) -> float:
    """The low end of the interval of its earlier coverage."""
    then = kind["coverage_then"]
    return float(share_interval(then, kind["test_positives_then"] / then)[0]) if then > 0 else np.nan


def judge_kind(kind: Figures) -> Verdict:
    """A kind that was never confirmed cannot fail."""
    unknown = pd.isna(kind["confirmed_then"])
    held = not unknown and kind["confirmed_then"]
    lift = f"Its lift is {kind['lift']:.1f}{earlier(kind['lift_then'], '.1f')}."
    lift = lift if kind["test_rows"] else "No row is in it."
    # Where cases have become commoner, a lift must fall though the kind is as good as it was.
    weaker = held and kind["lift_high"] < kind["lift_low_then"] and kind["precision"] < kind["precision_then"]
    if weaker and kind["lift_high"] < (1 + kind["lift_low_then"]) / 2:
        return Verdict(FAILS, f"{lift} It has lost over half of its lead over the usual rate.")
    if held and kind["coverage_high"] < least_coverage(kind) / 2:
        return Verdict(
            FAILS, f"It has faded: its coverage is {kind['coverage']:.1%}, and was {kind['coverage_then']:.1%}."
        )
    if kind["confirmed"]:
        return (
            Verdict(WARNING, f"{lift} It is confirmed, but weaker.")
            if weaker
            else Verdict(HOLDS, f"{lift} It is confirmed.")
        )
    if unknown and kind["lift_high"] < LEAST_LIFT:
        return Verdict(FAILS, f"{lift} It is not confirmed, and its lift is clearly under {LEAST_LIFT}.")
    if held:
        return Verdict(WARNING if weaker else OPEN, f"{lift} These rows neither confirm it nor rule it out.")
    return Verdict(OPEN, f"{lift} It is not confirmed{'' if unknown else ', and was not before'}.")


def judge(found: Figures, modules: pd.DataFrame) -> pd.DataFrame:
    """A line per subject, the kinds last and in their order. `found` is the summary of all rows."""
    lines: list[tuple[str, int | None, str, str]] = []
    if "expected" in found:
        lines.append(("expected cases", None, *judge_count(found)))
        lines.append(("ranking", None, *(too_few(found["cases"], found["rows"]) or judge_ranking(found))))
    if len(modules):
        scarce = too_few(found["cohort_rows"], found["rows"])
        lines.append(("unexplained cases", None, *(scarce or judge_unexplained(found))))
        lines += [(f"kind {k['module']}", k["module"], *(scarce or judge_kind(k))) for k in modules.to_dict("records")]
    return pd.DataFrame(lines, columns=["subject", "module", "verdict", "reason"]).astype({"module": "Int64"})
