"""The one way to read labelled rows, from a file or a frame, for training and for a saved model.

`read_rows` and `label_rows` return a `Table` whose `features` are still untyped, and include the columns with a role.
Training then infers their types (`with_types`), while a saved model reads them as it was trained to.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from hhsae_lightning.data.answers import MOST_NAMES, read_rounds
from hhsae_lightning.data.people import names_person
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.data.splits import domain_rows, listed
from hhsae_lightning.data.table import Labelling, Provenance, Table, of_rows
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.logs.recipe import History
from hhsae_lightning.reading import sampling
from hhsae_lightning.reading.cells import BLANK, as_levels, gap_words, id_text, unique_names
from hhsae_lightning.reading.files import Batch, find_column, stated_rows
from hhsae_lightning.reading.inference import Typed, infer, read_weights, without_gap_words
from hhsae_lightning.reading.labels import (
    Label,
    label_key,
    label_levels,
    rare_values,
    read_label,
    read_outcomes,
    totals_rows,
)
from hhsae_lightning.reading.notices import quote
from hhsae_lightning.reading.outcomes import CaseRule
from hhsae_lightning.reading.scales import Spelling
from hhsae_lightning.text.finding import typed_text

ROLES = ("id", "group", "time", "domain", "split", "weight", "prediction")
FEW_LABELLED = 500  # other rows. With fewer, and more that have no label, those are the background.
# The settings that name several columns.
LISTS = ("drop", "categorical", "numeric", "as_written", "text", "trust", "protected", "show")
WRITTEN_VECTOR = r"\[[-+\d.e,\s]{40,}\]"


def with_exact_names(settings: TableSettings, names: list[str]) -> TableSettings:
    """The settings, with each column that they name spelled as in `names`."""
    changes: dict = {}
    for role in ("label", *ROLES):
        if (wanted := getattr(settings, role)) is not None:
            changes[role] = find_column(names, wanted, f"data.{role}")
    for role in (*LISTS, "entities", "tracked"):
        changes[role] = [find_column(names, name, f"data.{role}") for name in listed(getattr(settings, role))]
    changes["entities"] = list(dict.fromkeys(changes["entities"]))
    for role in (*ROLES, "entities", "tracked", "protected"):
        if changes.get("label") in listed(changes.get(role)):
            raise UserError(f"The label {changes['label']!r} cannot also be data.{role}.")
    for role in ("entities", "tracked"):
        if both := [name for name in changes[role] if name in changes["protected"]]:
            raise UserError(f"{both[0]!r} is protected, and data.{role} would make features of it. Keep it in one.")
    return replace(settings, **changes)


def set_aside(settings: TableSettings, history: History | None) -> set[str | None]:
    """The columns that are no features: those with a role, the dropped ones, and the ids of entities and keys."""
    keys = [table.to.name for table in history.related] if history else []
    named = *settings.drop, *settings.protected, *settings.show, *settings.entities
    return {*(getattr(settings, role) for role in ROLES), *named, *keys}


def read_times(column: pd.Series, settings: TableSettings) -> Typed:
    times = infer(column, replace(settings, categorical=[], numeric=[column.name]))
    if (unread := times.values.isna()).any():
        raise UserError(
            f"data.time={column.name} needs a date or a number in every row, but {unread.sum():,} rows "
            f"have neither, such as {quote(column[unread].unique())}. Correct them, or set data.date_format to a "
            "strptime format that reads them, such as '%d.%m.%Y'."
        )
    return times


def with_arguments(
    frame: pd.DataFrame, settings: TableSettings, y: Any, groups: Any, sample_weight: Any
) -> tuple[pd.DataFrame, TableSettings]:
    """An estimator's arguments as more columns of `frame`, and the settings that name them."""
    frame = frame.reset_index(drop=True)
    for role, name, values in [
        ("label", "y", y),
        ("group", "groups", groups),
        ("weight", "sample_weight", sample_weight),
    ]:
        if values is not None or role == "label":
            if len(values := np.ravel(values)) != len(frame):
                raise UserError(f"X has {len(frame):,} rows, but {name} has {len(values):,} values.")
            column: Any = unique_names([*frame.columns, name])[-1]
            frame, settings = frame.assign(**{column: values}), replace(settings, **{role: column})
    return frame, settings


def rule_for(settings: TableSettings, trained: Label | None) -> CaseRule | None:
    """The settings' own; or the `trained` label's, unless they name a rare value."""
    stored = trained.rule if trained and settings.positive is None else None
    return CaseRule.of(settings) or (CaseRule(**stored) if stored else None)


def strata_of(rows: pd.DataFrame, settings: TableSettings, positive: object, rule: CaseRule | None) -> np.ndarray:
    """Which rows are sampled together, if the table is too large to keep whole -> (rows,)."""
    column = rows[settings.label]
    if rule is not None:
        column, positive = rule.apply(rows, str(settings.label))[0], None
    codes, values = label_levels(column, positive)
    expected = [positive is not None or label_key(value) == "0" for value in values]
    by_value = np.select(
        [rare_values(values, positive), np.array(expected, bool)], [sampling.CASE, sampling.OTHER], sampling.ODD
    )
    strata = np.append(by_value, sampling.ODD)[codes]
    if settings.domain is None:
        return strata
    source, target = domain_rows(rows[settings.domain], settings)
    return np.where(target, strata + sampling.TARGET, np.where(source, strata, sampling.ODD))


def read_rows(
    batches: Iterable[Batch],
    settings: TableSettings,
    trained: Label | None = None,
    edit: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
    added_width: int = 0,
) -> Table:
    """As `label_rows`, without a row of totals. Of a huge table, every case and a weighted sample of the rest are kept.

    `edit` may change the cells before their label is read. `added_width` is as in `sampling.collect`.
    """
    positive = trained.positive if trained and settings.positive is None else settings.positive
    (raw, facts), seen = sampling.collect(
        batches,
        lambda rows: strata_of(rows, settings, positive, rule_for(settings, trained)),
        settings.max_others,
        transfer=settings.domain is not None,
        stated=0 if settings.path is None else stated_rows(settings.path),
        added_width=added_width,
    )
    notes = [note] if (note := sampling.describe(facts, seen)) else []
    if totals := totals_rows(raw, str(settings.label), facts["file"].to_numpy()):
        lines = ", ".join(str(line) for line in facts["line"].iloc[totals[:5]])
        notes.append(f"The last row (row {lines}) looks like a row of totals, and is left out.")
        raw = raw.drop(index=totals)
    raw = raw if edit is None else edit(raw)
    facts = facts.loc[raw.index]
    table = label_rows(raw, settings, trained, facts["weight"].to_numpy())
    cases = facts["weight"].to_numpy()[table.source.places] @ table.y
    provenance = replace(
        table.source,
        places=facts["place"].to_numpy(),
        lines=None if settings.path is None else facts["line"].to_numpy(),
        files=facts["file"].to_numpy() if facts["file"].iloc[0] else None,
        rows=int(seen.sum()),
        cases=max(round(cases), table.source.cases or 0),
    )
    return replace(table, notes=(*notes, *table.notes), provenance=of_rows(provenance, table.source.places))


def read_labels(
    raw: pd.DataFrame, settings: TableSettings, trained: Label | None
) -> tuple[np.ndarray, Label, Labelling]:
    """1, 0, or -1 for no label (rows,), by the label's column and then by the answers."""
    column, positive, known = raw[settings.label], settings.positive, Labelling(expected_share=settings.expected_share)
    if rule := rule_for(settings, trained):
        if trained is None:
            rule.check(raw, str(settings.label))
        (column, names), positive = rule.apply(raw, str(settings.label)), None
        if rule.prediction is not None:
            known = replace(known, mistakes=names)
        elif len(set(names)) <= MOST_NAMES + 1:  # more are an open list, such as diagnoses
            known = replace(known, names=names)
    if trained is not None:
        return read_outcomes(column, Label(trained.name, 1, ["0"]) if rule else trained, positive), trained, known
    y, label = read_label(column, positive)
    if settings.answers:
        asked = read_rounds(settings.answers, raw, settings.id)
        given, rounds = asked[asked["y"] >= 0], np.zeros(len(y), int)
        names = np.full(len(y), None) if known.names is None else known.names.copy()
        last = given[given["round"] == len(settings.answers)]
        met = {*names, *given["name"].drop(last.index)}
        cases, kinds = ((last["y"] == 1) & (y[last.index] != 1)).sum(), sorted(set(last["name"].dropna()) - met)
        news = f"The last round's {len(last):,} answers brought {cases:,} new case{'s' * int(cases != 1)} and "
        news += f"{len(kinds)} new kind{'s' * (len(kinds) != 1)}" + (f": {listing(kinds)}." if kinds else ".")
        y[given.index], names[given.index], rounds[asked.index] = given["y"], given["name"], asked["round"]
        known = replace(known, names=names, rounds=rounds, last_round=news)
    return y, replace(label, rule=asdict(rule) if rule else None), known


def label_rows(
    raw: pd.DataFrame, settings: TableSettings, trained: Label | None = None, weights: np.ndarray | None = None
) -> Table:
    """The rows that have a label and a weight above 0. `settings` name columns exactly.

    In training, rows with no label stay as the background if few others are known to be no case.
    `trained` is the label of the model that the rows are for. `weights` (rows,) multiply the weight column.
    """
    column, (y, label, known), notes = raw[settings.label], read_labels(raw, settings, trained), []
    weights = np.ones(len(y)) if weights is None else weights.copy()
    cleared = (y == 0) if known.rounds is None else (y == 0) & (known.rounds == 0)
    if trained is None and cleared.sum() < FEW_LABELLED and 2 * (y < 0).sum() > len(y):
        notes.append(f"{weights[y < 0].sum():,.0f} rows have no label, and are the background to learn from.")
        y, known = y.clip(0), replace(known, unknown=y < 0)
    elif trained is None and settings.expected_share is not None:
        raise UserError("data.expected_share is for a table in which most rows have no label. Leave it out.")

    blank = (y < 0) & (as_levels(column)[0] < 0)
    if blank.any():
        notes.append(f"{weights[blank].sum():,.0f} rows have no label and are left out.")
    if (unknown := (y < 0) & ~blank).any():
        said = (
            "says that the outcome is not known" if trained is None else 'says "not known", or that training never saw'
        )
        notes.append(f"{weights[unknown].sum():,.0f} rows have a label that {said}, and are left out.")
    if (others := len(set(map(label_key, as_levels(column[cleared])[1])))) > 1 and not label.rule:
        notes.append(f"The label has {others:,} values besides the rare one, and all of them count as no case.")
    if settings.weight is not None:
        weights[y >= 0] *= read_weights(raw[settings.weight][y >= 0], settings)
    if unweighted := int((weights == 0).sum()):
        notes.append(f"{unweighted:,} rows have weight 0 and are left out.")

    places = np.flatnonzero((y >= 0) & (weights > 0))
    cells = (raw if len(places) == len(raw) else raw.iloc[places]).drop(columns=settings.label).reset_index(drop=True)
    provenance = Provenance(
        places, weight=settings.weight, rows=len(y), cases=int((y == 1).sum()), columns=raw.shape[1]
    )
    return Table(
        settings.name or "table", cells, y[places], label, cells[[]], settings.id, settings.group, settings.time,
        notes=tuple(notes), weights=None if (weights[places] == 1).all() else weights[places],
        provenance=provenance, labelling=of_rows(known, places),
    )  # fmt: skip


def with_types(table: Table, settings: TableSettings, hide: Collection[str] = (), is_text: bool = False) -> Table:
    """For training. Columns that have a role, are dropped, name a person or are in `hide` become hidden text.

    The rest are typed. `is_text` says that words such as NA stand for gaps. `table.features` is emptied on the way, so
    that the table is not held twice.
    """

    def as_hidden(column: pd.Series) -> pd.Series:
        if column.name == settings.id and column.name != settings.group:
            return id_text(column)
        return id_text(column, gap_words(column) if is_text and column.name not in settings.as_written else BLANK)

    raw = table.features
    aside = set_aside(settings, table.history) | set(hide)
    times = None if settings.time is None else read_times(raw[settings.time], settings)
    declared = (*settings.categorical, *settings.numeric, *settings.text)
    personal = [name for name in raw if name not in aside and names_person(raw[name], name in declared)]
    hidden = pd.DataFrame({n: as_hidden(raw.pop(n)) for n in list(raw) if n in aside or n in personal}, raw.index)
    notes = [*table.notes, *(f"Column {name!r} names a person, and is left out." for name in personal)]
    names, texts = list(raw), typed_text(raw, settings)
    for name in texts:
        del raw[name]
    typed = Table.from_cells(table.name, raw, table.y, table.label, hidden, settings)
    for name, text in texts.items():
        typed.features.insert(names.index(name), name, text.values)
    warnings = [*table.warnings, *typed.warnings]
    for name in typed.features.select_dtypes("category").columns.difference(settings.as_written, sort=False):
        found = without_gap_words(typed.features[name], is_text)
        if found.values.dtype != typed.features[name].dtype:
            typed.features[name] = found.values
        notes += filter(None, [found.note])
        if re.fullmatch(WRITTEN_VECTOR, str(found.values.iloc[0])):
            warnings.append(f"Column {name!r} holds vectors as text, which are not read. Give Parquet or data.vectors.")
    if times is not None:
        hidden[settings.time] = times.values
        typed.encoding.spellings[str(settings.time)] = times.spelling or Spelling()
        if table.own_clock and settings.time not in settings.drop:
            typed.features[settings.time] = times.values
    return replace(
        table, group=settings.group or (settings.entities[0] if table.own_clock else None),
        features=typed.features, hidden=hidden, encoding=replace(typed.encoding, encoder=settings.encoder),
        notes=(*notes, *typed.notes, *(str(text.note) for text in texts.values())), warnings=tuple(warnings),
        protected=settings.protected, shown=settings.show,
    )  # fmt: skip
