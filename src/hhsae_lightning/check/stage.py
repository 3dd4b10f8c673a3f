"""Check a saved model on new rows, with or without labels. Nothing is trained, and the model is not changed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache, partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.analysis.kinds import members_of
from hhsae_lightning.check import figures, verdicts
from hhsae_lightning.check.advice import Commands, with_advice
from hhsae_lightning.check.candidates import find_candidates
from hhsae_lightning.check.figures import Scored
from hhsae_lightning.check.verdicts import FAILS, INPUT, Verdict, unproven
from hhsae_lightning.conditions.rules import parse_rule
from hhsae_lightning.conditions.tree import places_in
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.data.people import FEWEST_PEOPLE
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.decisions.audit import group_errors, protected_groups, proxies
from hhsae_lightning.discovery.confirm import FEWEST_COMPARED, Assignment, are_unseen, short_hashes
from hhsae_lightning.discovery.kinds import Kinds, figure_table
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.drift import Histograms, measure_drift
from hhsae_lightning.evaluation.groups import (
    can_group,
    group_rows,
    period_rows,
    points_at_someone,
    without_small,
)
from hhsae_lightning.evaluation.metrics import calibration_bins
from hhsae_lightning.pipeline.labelled import PLAIN
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.labels import NO_LABEL, NoLabelError
from hhsae_lightning.reading.notices import without_cells

ALWAYS_WRITTEN = ("verdicts", "modules", "candidates")
NARROWED = 0.2  # the share of the training rows whose values of a column have all but gone
MANY_LABELLED = 1000  # rows, which are measured on even where most rows have no label

Reader = Callable[[], Part]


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
    candidates: pd.DataFrame  # a line per group of unusual rows that may be a new kind
    candidate_rows: pd.DataFrame
    protected: pd.DataFrame  # the errors in each group of the model's protected columns
    proxies: pd.DataFrame  # the features that stand in for those

    @property
    def failed(self) -> list[str]:
        """What no longer holds."""
        return self.verdicts["subject"][self.verdicts["verdict"] == FAILS].tolist()

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {field.name: getattr(self, field.name) for field in fields(Check)}
        return {name: table for name, table in tables.items() if len(table) or name in ALWAYS_WRITTEN}


def score_part(model: Model, kinds: Kinds, part: Part) -> tuple[Scored, Histograms]:
    network, logits, counts, unusual = model.network, [], [], []
    for batch in part.batches():
        counts.append(Histograms.of(model.preprocessor, batch.cells, network.atom_codes(batch.x)))
        unusual.append(np.full(len(batch), np.nan) if model.unusual is None else model.unusual(batch.x))
        if model.risk is not None:
            logits.append(model.risk.logit(batch.x))
    logit = np.concatenate(logits) if logits else None
    return Scored(part.y, logit, Assignment.of(network, kinds, part), np.concatenate(unusual)), reduce(add, counts)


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


def narrowed_columns(then: Histograms, now: Histograms) -> np.ndarray:
    """Which columns (n_columns,) lack many of the values that they had, as a quarter's rows lack nine months."""
    before, after = (counts / counts.sum(1, keepdims=True) for counts in (then.columns, now.columns))
    return (before * (after < before / 10)).sum(1) > NARROWED


def named(model: Model, kinds: Kinds, narrowed: np.ndarray) -> pd.DataFrame:
    """A line per kind. `narrowed` names those of its rule's columns that are."""
    lines, columns = [], model.preprocessor.columns
    for kind in kinds:
        read = places_in(parse_rule(kind.rule, model.preprocessor)[0]) if kind.rule else []
        lacking = dict.fromkeys(columns[place].name for place in read if place < len(columns) and narrowed[place])
        lines.append((kind.number, kind.name, kind.rule, " and ".join(lacking)))
    return pd.DataFrame(lines, columns=["module", "name", "rule", "narrowed"])


class Judged(NamedTuple):
    """What differs between a check with labels and one without."""

    summary: dict[str, float]
    modules: pd.DataFrame
    overall: dict[str, Verdict]  # by subject
    of_kinds: list[Verdict]
    figures: Callable[[Scored], dict[str, float]]  # those of the summary, for any group of the rows
    kind_figures: Callable[[Scored], pd.DataFrame]


def with_labels(model: Model, kinds: Kinds, part: Part, scored: Scored, names: pd.DataFrame) -> Judged:
    cases_then = max(model.figures.calibrating_cases or figures.CALIBRATING_CASES, 1)
    main_figures = partial(figures.main_figures, calibrating_cases=cases_then)
    summary = main_figures(scored) | earlier_summary(model)
    cases = part.select(np.flatnonzero(scored.assignment.cases))
    summary["repeats_training"] = repeats_training(kinds, part.preprocessor.as_trained(cases.cells))
    then = figure_table(kinds.listed).drop(columns=["p_adjusted", "stability"])
    modules = pd.concat([names, figures.kind_figures(scored), then.add_suffix("_then")], axis=1)
    modules["training_share"] = [kind.share for kind in kinds]
    of_kinds, modules["rule_verdict"] = verdicts.judge_kinds(summary, modules)
    overall = verdicts.judge_all_rows(summary)
    if model.only_ranks:  # it never claimed a level
        overall.pop("expected cases", None)
    if summary["repeats_training"]:  # such rows can show a failure, but not that anything holds
        overall, of_kinds = {key: unproven(line) for key, line in overall.items()}, list(map(unproven, of_kinds))
    return Judged(summary, modules, overall, of_kinds, main_figures, figures.kind_figures)


def without_labels(model: Model, kinds: Kinds, part: Part, scored: Scored, names: pd.DataFrame) -> Judged:
    summary = figures.unlabelled_figures(scored) | {"rate_then": model.figures.rate or np.nan}
    then = figures.earlier_figures(kinds, part.weights.sum())
    modules = pd.concat([names, figures.unlabelled_kind_figures(scored), then], axis=1)
    of_kinds = [verdicts.judge_share(kind) for kind in modules.to_dict("records")]
    return Judged(summary, modules, {}, of_kinds, figures.unlabelled_figures, figures.unlabelled_kind_figures)


def break_down(
    kinds: Kinds, scored: Scored, cuts: dict[str, pd.Categorical], found: Judged
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The main figures of each group, and those of each kind in it. `cuts` gives each row's group, by column."""
    lines, kind_lines = [], []
    for column, groups in cuts.items():
        for code, group in enumerate(groups.categories):
            own, place = scored.select(groups.codes == code), {"column": column, "group": group}
            lines.append(place | found.figures(own))
            of_kinds = found.kind_figures(own).drop(columns=["p_adjusted", "confirmed"], errors="ignore")
            records = zip(kinds.numbers, of_kinds.to_dict("records"), strict=True)
            kind_lines += [place | {"module": number} | line for number, line in records]
    return pd.DataFrame(lines), pd.DataFrame(kind_lines)


def rows_to_check(labelled: Reader, every_row: Reader, strict: bool = False) -> tuple[Part, Part]:
    """The rows to measure on, and all the rows, which have NO_LABEL unless they are the same.

    Where the labels cannot be used, both are all the rows, with a note that says why; or if `strict` it is an error.
    """
    every_row = cache(every_row)
    try:
        part = everything = labelled()
        source = part.table.source
        if (len(part) if source.weight else part.weights.sum()) < (source.rows or 0) - 0.5:
            with suppress(*[UserError] * bool(source.weight)):  # where only a weighted sample has labels and weights
                everything = every_row()
        if len(everything) == len(part):
            return part, part
        if part.y.all():
            raise NoLabelError(
                f"Only the cases are labelled ({len(part):,} of them), so every precision would be 100%. "
                "If the other rows are known to be no cases, label them so."
            )
        if len(part) < min(len(everything) / 2, MANY_LABELLED):
            raise NoLabelError(
                f"Only {len(part):,} of the {source.rows:,} rows have a label, with {part.y.sum():,} cases. "
                "So few cannot stand for the rest. If they are a random sample, check a file of them alone."
            )
        return part, everything
    except NoLabelError as error:
        if strict:
            raise
        part = replace(every_row(), table=replace(every_row().table, notes=(str(error), *every_row().table.notes)))
        return part, part


def check(
    model: Model,
    part: Part,
    by: Sequence[str] = (),
    settings: TableSettings = PLAIN,
    rows: bool = True,
    commands: Commands | None = None,
    findings: Sequence[str] = (),
    everything: Part | None = None,
) -> Check:
    """`settings` say how the `by` columns are spelled. Without `rows`, no table points at a row or a person.

    The advice is given in Python, unless `commands` are the shell's. `findings` say why scoring would refuse the rows.
    New kinds are looked for in `everything`, where that has rows with no label besides those of `part`.
    """
    kinds, table, is_labelled = model.kinds or Kinds(), part.table, part.table.label != NO_LABEL
    if model.risk is None and not len(kinds) and (is_labelled or model.unusual is None):
        raise UserError("This model has no kinds and no risk score, so there is nothing to check. Train it with both.")
    if not len(part):
        raise UserError("There are no rows to check.")
    groups = dict(group_rows(table, name, settings) for name in by)
    cases = int(table.y.sum() if is_labelled else len(part) * (model.figures.rate or 0))
    periods = {} if table.time is None else {table.time: period_rows(table.hidden[table.time], cases)}
    if not rows:
        groups = {name: without_small(cut, table.people) for name, cut in groups.items()}
        for name, cut in periods.items():
            periods[name] = cut.remove_categories(set(cut[points_at_someone(cut, table.people)].dropna()))

    kinds = kinds if is_labelled else replace(kinds, cohort=None)  # a cohort's condition may name the label
    model, everything = replace(model, kinds=kinds), everything or part
    scored, histograms = of_all = score_part(model, kinds, part)
    if everything is not part:
        of_all = score_part(model, replace(kinds, cohort=None), everything)
        of_all = replace(of_all[0], y=np.isin(everything.places, part.places[part.y == 1])), of_all[1]
    narrowed = narrowed_columns(model.reference, of_all[1])
    candidates, candidate_rows = find_candidates(model, everything, of_all[0], narrowed, 1 if rows else FEWEST_PEOPLE)
    names = named(model, kinds, narrowed_columns(model.reference, histograms))
    logit = scored.logit
    if model.only_ranks and not is_labelled:  # the sum of such risks is no count of cases
        scored = replace(scored, logit=None)
    found = (with_labels if is_labelled else without_labels)(model, kinds, part, scored, names)
    overall = found.overall | ({"unusual rows": verdicts.judge_candidates(candidates)} if len(candidates) else {})
    if findings:
        reason = " ".join(dict.fromkeys(findings if rows else without_cells(findings)))
        overall = {INPUT: Verdict(FAILS, reason)} | overall
    found.modules.insert(2, "verdict", [line.verdict for line in found.of_kinds])

    drift = measure_drift(model.preprocessor, model.reference, of_all[1])
    columns = drift["name"][(drift["kind"] == "column") & ~drift["name"].isin([*groups, table.time])]
    column = next((name for name in columns if name in table.features and can_group(table, name, settings)), None)
    calibration = pd.DataFrame()
    if is_labelled and scored.logit is not None and len(part) >= 100:
        calibration = calibration_bins(scored.y, special.expit(scored.logit), weights=part.weights)
    members = members_of(model, part).reset_index(drop=True) if rows else pd.DataFrame()
    audit = pd.DataFrame(), pd.DataFrame()
    if logit is not None and (cuts := protected_groups(table, pooled=not rows)):
        audit = group_errors(cuts, part, special.expit(logit), model.threshold, is_labelled), proxies(cuts, part)
    lines = verdicts.verdict_table(overall, kinds.numbers, found.of_kinds)
    return Check(
        with_advice(lines, commands or Commands(model, table), column),
        pd.DataFrame([found.summary | {"labelled": is_labelled}]),
        found.modules,
        calibration,
        drift,
        *break_down(kinds, scored, {name: cut[part.rows] for name, cut in groups.items()}, found),
        *break_down(kinds, scored, {name: cut[part.rows] for name, cut in periods.items()}, found),
        members.drop(columns=[] if is_labelled else ["label"], errors="ignore"),
        candidates if is_labelled else candidates.drop(columns="cases"),
        candidate_rows if rows else pd.DataFrame(),
        *audit,
    )
