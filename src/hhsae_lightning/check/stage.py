"""Check a saved model on newly labelled rows. Nothing is trained, and the model is not changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.analysis.members import member_lines
from hhsae_lightning.check.figures import CALIBRATING_CASES, Scored, kind_figures, main_figures
from hhsae_lightning.check.groups import POOLED, group_rows, in_small_group, period_rows, renamed
from hhsae_lightning.check.verdicts import FAILS, judge
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.discovery.confirm import Assignment
from hhsae_lightning.discovery.kinds import Kinds, figure_table
from hhsae_lightning.discovery.sketch import FEWEST_COMPARED, are_unseen, short_hashes
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.drift import Census, measure_drift
from hhsae_lightning.evaluation.metrics import calibration_bins
from hhsae_lightning.pipeline.labelled import PLAIN, frame_part
from hhsae_lightning.pipeline.model import Model


@dataclass(frozen=True)
class Check:
    """Plain columns describe the new rows, and the model's earlier figures end in `_then`. A table may be empty."""

    verdicts: pd.DataFrame  # a line per thing that should hold
    summary: pd.DataFrame  # one line, for all rows
    modules: pd.DataFrame
    calibration: pd.DataFrame
    drift: pd.DataFrame
    groups: pd.DataFrame  # the summary's figures, per group of each `by` column
    group_modules: pd.DataFrame
    periods: pd.DataFrame  # the same per period of the time column
    period_modules: pd.DataFrame
    members: pd.DataFrame  # a line per row that is a case or is in a kind

    @property
    def failed(self) -> list[str]:
        """What no longer holds."""
        return self.verdicts["subject"][self.verdicts["verdict"] == FAILS].tolist()

    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: table for name, table in vars(self).items() if len(table) or name == "modules"}


def score_part(model: Model, kinds: Kinds, part: Part) -> tuple[Scored, Census]:
    fitted, logits, counts = model.fitted, [], []
    for batch in part.batches():
        counts.append(Census.take(fitted, batch.cells, fitted.encode(batch.x).atoms))
        if model.risk is not None:
            logits.append(model.risk.logit(batch.x))
    return Scored(part.y, np.concatenate(logits) if logits else None, Assignment.of(fitted, kinds, part)), reduce(
        add, counts
    )


def repeats_training(kinds: Kinds, cells: np.ndarray) -> bool:
    """Whether many of these cases (cases, n_columns) are ones that the kinds were found in."""
    met = np.isin(short_hashes(cells), kinds.sketch).sum()
    return bool(met >= FEWEST_COMPARED and not are_unseen(cells, kinds.sketch))


def earlier_summary(model: Model) -> dict[str, float]:
    then = {name: np.nan if value is None else value for name, value in vars(model.figures).items()}
    del then["calibrating_cases"]
    then["cohort_rows"] = then.pop("cases")
    then["unexplained_share"] = then["unexplained"] / (then["cohort_rows"] or np.nan)
    return {f"{name}_then": value for name, value in then.items()}


def kinds_now_and_then(kinds: Kinds, scored: Scored) -> pd.DataFrame:
    named = pd.DataFrame([(kind.number, kind.name, kind.rule) for kind in kinds], columns=["module", "name", "rule"])
    then = figure_table(kinds.listed).drop(columns=["p_adjusted", "stability"])
    return pd.concat([named, kind_figures(scored.assignment), then.add_suffix("_then")], axis=1)


def break_down(
    kinds: Kinds, scored: Scored, cuts: dict[str, pd.Categorical], calibrating_cases: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The main figures of each group, and those of each kind in it. `cuts` gives each row's group, by column."""
    lines, kind_lines = [], []
    for column, groups in cuts.items():
        for code, group in enumerate(groups.categories):
            own, place = scored.select(groups.codes == code), {"column": column, "group": group}
            lines.append(place | main_figures(own, calibrating_cases))
            of_kinds = kind_figures(own.assignment).drop(columns=["p_adjusted", "confirmed"]).to_dict("records")
            kind_lines += [place | {"module": n} | line for n, line in zip(kinds.numbers, of_kinds, strict=True)]
    return pd.DataFrame(lines), pd.DataFrame(kind_lines)


def check(
    model: Model, part: Part, by: Sequence[str] = (), settings: TableSettings = PLAIN, rows: bool = True
) -> Check:
    """`settings` say how the `by` columns are spelled. Without `rows`, no table shows or names a single row."""
    kinds, table = model.kinds or Kinds(), part.table
    if model.risk is None and not len(kinds):
        raise UserError("This model has no kinds and no risk score, so there is nothing to check. Train it with both.")
    groups = dict(group_rows(table, name, settings) for name in by)
    periods = {} if table.time is None else {table.time: period_rows(table.hidden[table.time], int(table.y.sum()))}
    if not rows:
        groups = {name: renamed(cut, in_small_group(cut), POOLED) for name, cut in groups.items()}
        periods = {name: cut.remove_categories(set(cut[in_small_group(cut)].dropna())) for name, cut in periods.items()}

    scored, census = score_part(model, kinds, part)
    calibrating = max(model.figures.calibrating_cases or CALIBRATING_CASES, 1)
    summary = main_figures(scored, calibrating) | earlier_summary(model)
    summary["repeats_training"] = repeats_training(kinds, part.select(np.flatnonzero(scored.assignment.cases)).cells)
    modules = kinds_now_and_then(kinds, scored)
    verdicts = judge(summary, modules)
    modules.insert(2, "verdict", verdicts.dropna(subset="module")["verdict"].to_numpy())
    risk = None if scored.logit is None else special.expit(scored.logit)
    member = scored.assignment.member(kinds)
    return Check(
        verdicts,
        pd.DataFrame([summary]),
        modules,
        pd.DataFrame() if risk is None or len(risk) < 100 else calibration_bins(scored.y, risk, weights=part.weights),
        measure_drift(model.fitted, model.census, census),
        *break_down(kinds, scored, {name: cut[part.rows] for name, cut in groups.items()}, calibrating),
        *break_down(kinds, scored, {name: cut[part.rows] for name, cut in periods.items()}, calibrating),
        member_lines(part, kinds, member, scored.logit).reset_index(drop=True) if rows else pd.DataFrame(),
    )


def check_frame(
    model: Model,
    frame: pd.DataFrame,
    y: Any,
    by: str | Sequence[str] | None = None,
    *,
    time: str | None = None,
    groups: Any = None,
    sample_weight: Any = None,
) -> Check:
    """As `frame_part` takes them. `by` names columns of `frame`."""
    part = frame_part(model, frame, y, time=time, groups=groups, sample_weight=sample_weight)
    return check(model, part, [by] if isinstance(by, str) else [] if by is None else list(by))
