"""What mistakes cost, and the threshold that costs least."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.table import Table
from hhsae_lightning.discovery.evidence import module_column
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.files import find_column
from hhsae_lightning.reading.inference import infer
from hhsae_lightning.reading.settings import ReadSettings

THRESHOLDS = np.unique([float(f"{risk:.3g}") for risk in special.expit(np.arange(-12, 7, 0.05))])


@dataclass(frozen=True)
class CostSettings:
    miss: Any = None  # what a case costs that is not flagged: a number, or a column of amounts
    alarm: Any = None  # and what it costs to flag any other row

    def __post_init__(self) -> None:
        if (self.miss is None) != (self.alarm is None):
            raise UserError("A threshold weighs costs.miss against costs.alarm. Give both.")
        for name, cost in vars(self).items():
            is_number = isinstance(cost, int | float) and not isinstance(cost, bool) and 0 < cost < np.inf
            if not (cost is None or isinstance(cost, str) or is_number):
                raise UserError(f"costs.{name} is {cost!r}. Give a number above 0, or a column of amounts.")

    @property
    def given(self) -> bool:
        return self.miss is not None


def amounts(table: Table, cost: Any, setting: str, rows: np.ndarray) -> np.ndarray:
    """The `cost` of each of the `rows` (rows,) bool. A gap costs what the others do on average."""
    if not isinstance(cost, str):
        return np.full(rows.sum(), float(cost))
    name = find_column(dict.fromkeys([*table.features, *table.hidden]), cost, setting)
    column = infer(table.hidden[name], ReadSettings()).values if name in table.hidden else table.features[name]
    if column.dtype.kind not in "iuf" or (column[rows] < 0).any() or not (column[rows] > 0).any():
        raise UserError(f"{setting}={cost} must be a column of amounts, with none below 0 and some above.")
    values = column[rows].astype(float)
    return values.fillna(values.mean()).to_numpy()


def mistake_costs(table: Table, costs: CostSettings) -> np.ndarray:
    """What it costs (rows,) to be wrong about each row: to miss it if it is a case, and else to flag it."""
    cases, found = table.y == 1, np.empty(len(table.y))
    found[cases] = amounts(table, costs.miss, "costs.miss", cases)
    found[~cases] = amounts(table, costs.alarm, "costs.alarm", ~cases)
    return found


def total_costs(risk: np.ndarray, if_missed: np.ndarray, if_flagged: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The cost of all rows at each of the `thresholds`. The other arguments are (rows,)."""
    order = np.argsort(risk)
    spared = np.searchsorted(risk[order], thresholds)
    return if_flagged.sum() + np.r_[0, (if_missed - if_flagged)[order].cumsum()][spared]


def choose_threshold(risk: np.ndarray, val: Part, costs: np.ndarray) -> float:
    """`risk` and `costs` are those of the validation rows.

    What their labels cost is noisy where mistakes are few, so what their calibrated risks expect counts as much.
    """
    weights, cases = val.weights, val.y == 1
    miss, alarm = (np.average(costs[own], weights=weights[own]) for own in (cases, ~cases))
    if_missed, if_flagged = weights * (costs * cases + miss * risk), weights * (costs * ~cases + alarm * (1 - risk))
    totals = total_costs(risk, if_missed, if_flagged, THRESHOLDS)
    best = THRESHOLDS[np.isclose(totals, totals.min(), rtol=1e-12)]
    return float(best[np.abs(best - alarm / (alarm + miss)).argmin()])


def cost_tables(
    risk: np.ndarray, member: np.ndarray, held: Part, costs: np.ndarray, threshold: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """On held-out rows: the cost at each threshold, from flagging all to flagging none; and that of each kind."""
    costs, cases, flagged = costs * held.weights, held.y == 1, risk >= threshold
    thresholds = np.unique(np.r_[0, THRESHOLDS[(risk.min() < THRESHOLDS) & (risk.max() > THRESHOLDS)], threshold, 1])
    totals = total_costs(risk.clip(max=1 - 1e-12), costs * cases, costs * ~cases, thresholds)
    each = {
        "module": module_column(member),
        "cases": cases,
        "missed": cases & ~flagged,
        "false_alarms": ~cases & flagged,
        "cost_of_misses": costs * (cases & ~flagged),
        "cost_of_alarms": costs * (~cases & flagged),
        "cost_if_none_flagged": costs * cases,
    }
    by_kind = pd.DataFrame(each).groupby("module", dropna=False, as_index=False).sum()
    return pd.DataFrame({"threshold": thresholds, "cost": totals}), by_kind
