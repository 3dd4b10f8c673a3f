"""Rows in, and the same rows out with their made columns: `start_history` in training, `continue_history` after it."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.data.labelled import LISTS, set_aside, with_exact_names
from hhsae_lightning.data.people import names_person, people_of
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.data.splits import MARKERS, domain_rows, listed
from hhsae_lightning.data.table import TEST, Table
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.logs import columns, coverage, related, windows
from hhsae_lightning.logs.query import slot
from hhsae_lightning.logs.recipe import Field, History, Related
from hhsae_lightning.logs.store import as_keys, named, text_field
from hhsae_lightning.logs.work import Work
from hhsae_lightning.reading.cells import unique_names
from hhsae_lightning.reading.files import Batch, explained, find_column
from hhsae_lightning.reading.labels import Label, check_first_labels
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.reading.outcomes import CaseRule
from hhsae_lightning.text.finding import text_and_vectors

Judge = Callable[[list[str]], None]  # is told why a model cannot judge some rows, in a sentence for each cause


def warn_of(doubts: list[str]) -> None:
    for doubt in doubts:
        warnings.warn(DataWarning(doubt), stacklevel=3)


@dataclass(frozen=True)
class Started:
    batches: Iterator[Batch]
    history: History | None = None
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def noted_in(self, table: Table) -> Table:
        """`table`, which was read from the batches, with their history and what there is to say about it."""
        notes, doubts = (*self.notes, *table.notes), (*self.warnings, *table.warnings)
        return replace(table, history=self.history, notes=notes, warnings=doubts)


def before_making(settings: TableSettings, names: list[str]) -> TableSettings:
    """The settings with exact `names`, less what they say of columns that are yet to be made."""

    def known(wanted: list[str]) -> list[str]:
        stems = [stem.casefold() for stem in (*settings.entities, *settings.tables)]
        present = [name.casefold() for name in names]
        return [n for n in wanted if n.casefold() in present or not any(stem in n.casefold() for stem in stems)]

    lists: dict = {role: known(listed(getattr(settings, role))) for role in LISTS}
    return with_exact_names(replace(settings, **lists), names)


def training_rows(probe: pd.DataFrame, settings: TableSettings, time: Field | None) -> pd.DataFrame:
    """The rows of `probe` that may shape the recipe: the earlier half of those that are not marked for testing."""
    kept = np.ones(len(probe), bool)
    if settings.domain is not None:
        kept = domain_rows(probe[settings.domain], settings)[0]
    if settings.split is not None:
        kept = (probe[settings.split].astype("string").str.strip().str.lower().map(MARKERS) != TEST).to_numpy(bool)
    if time is not None and kept.any():
        instants = windows.instants_of(probe[time.name], settings, time)
        kept &= instants <= np.nanmedian(instants[kept])
    return probe[kept]


def people_in(probe: pd.DataFrame, table: Related, history: History, work: Work) -> np.ndarray:
    """A number (rows,) for the person of each related row. Many keys, such as orders, may be one person's."""
    keys = pd.Series(as_keys(probe[table.key.name], table.key))
    if history.entities:
        entity = max(
            map(slot, history.entities), key=lambda own: work.count(f"(SELECT DISTINCT {own} FROM hhsae_rows)")
        )
        work.database.register("keys", keys.astype("string").to_frame("key"))
        rows = f"hhsae_rows WHERE {slot(table.to)} IN (FROM keys)"
        owners = work.database.sql(f"SELECT {slot(table.to)}, ARG_MIN({entity}, HASH(place)) FROM {rows} GROUP BY 1")
        keys = keys.map(dict(owners.fetchall())).fillna(keys)
    return people_of([pd.factorize(keys)[0]], len(keys))


def with_summaries(history: History, work: Work, main: list[str]) -> History:
    """The history with the columns that sum up the related tables that have many rows per key."""
    tables, made = [], list(history.made)
    for table in history.related:
        (source, spool), setting = work.sources[table.name], f"data.tables.{table.name}"
        how, remarks = "joined", list[str]()
        if not table.joined:
            probe, lengths, how = spool.probe(), history.windows, "summarised"
            if time := related.find_time(table, source, probe, history):
                own = windows.related_time(probe[time], source, history.time, setting)
                table, how = replace(table, time=own), f"summarised as of each row's time, going by its {time!r}"
                if not (history.entities or work.settings.windows):
                    instants = windows.instants_of(probe[time], source, own)
                    lengths = windows.default_windows(own, np.nanmax(instants) - np.nanmin(instants), np.inf)
            by = text_field(probe[find_column(probe, source.by, setting)], "level", source) if source.by else None
            asked = [find_column(probe, name, f"{setting}.columns") for name in source.columns]
            names = [name for name in asked or probe if name not in (table.key.name, time, by and by.name)]
            impersonal = [name for name in names if not names_person(probe[name], bool(asked))]
            fields, remarks = columns.typed_fields(probe[impersonal], source, bool(asked))
            people = people_in(probe, table, history, work)
            made += columns.summary_columns(table, lengths, probe, people, list(fields), by, source)
            related.check_width(table, len(main) + len(made))
            if unused := [name for name in names if name not in {field.name for field in fields}]:
                remarks.append(f"Ids, dates, constants and what names a person are left out: {listing(unused, 6)}.")
        said = f"The table {table.name} ({sum(spool.sizes):,} rows) is matched by {table.to.name!r} and {how}."
        work.notes.append(" ".join([said, *(remark.replace(" data.", f" {setting}.") for remark in remarks)]))
        tables.append(table)
    names = unique_names([*main, *(one.name for one in made)])[len(main) :]
    renamed = tuple(replace(one, name=name) for one, name in zip(made, names, strict=True))
    return replace(history, made=renamed, related=tuple(tables))


def start_history(batches: Iterable[Batch], settings: TableSettings) -> Started:
    """Choose the columns that `settings` ask for, and make them for all rows of the training table."""
    if not settings.entities and not settings.tables:
        return Started(iter(batches))
    work = Work(settings)
    with explained(Path(settings.path or "the table"), settings):
        first = next(batches := iter(batches))
        asked = {str(name).casefold() for name in (*settings.entities, settings.group, settings.domain)}
        history = History(by_file=tuple(n for n in ("file", "folder") if n in asked and not named(first.rows, n)))
        for name, given in settings.tables.items():
            names = list(work.joined(Batch(first.rows[:0]), history, settings.path).rows.columns)
            table = related.describe(name, given, *work.open(name, given), names)
            history = replace(history, related=(*history.related, table))
            work.lookups |= {name: related.Lookup(table, work.sources[name][1])} if table.joined else {}

        # A column that the settings misspell is named before the long read.
        names = list(work.joined(Batch(first.rows[:0]), history, settings.path).rows.columns)
        settings = before_making(settings, names)
        if settings.label_delay is not None and settings.label in first.rows:
            check_first_labels(first.rows[settings.label].iloc[:-1], CaseRule.of(settings) or settings.positive)
        spool = work.spool(chain([first], batches), history)
        probe = spool.probe()
        time = windows.time_field(probe[settings.time], settings, "data.time") if settings.time else None
        ids = tuple(text_field(probe[name], "id", settings) for name in settings.entities)
        tables = tuple(replace(table, to=text_field(probe[table.to.name], "id", settings)) for table in history.related)
        history = windows.given_lengths(replace(history, time=time, entities=ids, related=tables), settings)
        if time is not None:
            for table in history.related:
                related.check_joined_dates(table, *work.sources[table.name], probe, time, settings)

        early = training_rows(probe, settings, time)
        aside = {*set_aside(settings, history), *history.names, settings.label}
        aside = aside.union(*text_and_vectors(early, settings))
        followed = settings.tracked or [name for name in names if name not in aside and history.entities]
        fields, _ = columns.typed_fields(early[followed], settings, bool(settings.tracked))
        tracked, notes = columns.choose_tracked(history.entities, early, fields, bool(settings.tracked))
        label = Field("label", "label") if history.delay is not None and history.entities else None
        read = [time, *history.entities, *(one.of for one in tracked), label, *(t.to for t in history.related)]
        positive = Label(str(settings.label), settings.positive)
        work.load("hhsae_rows", "the main table", spool, filter(None, read), settings, [positive])
        work.database.execute("CREATE VIEW hhsae_log AS FROM hhsae_rows")

        history = windows.with_span(history, settings, work.database)
        history = replace(history, made=tuple(columns.log_columns(history, tracked, label)))
        if time and history.entities:
            lengths = ", ".join(map(time.length, history.windows))
            entities = " and ".join(settings.entities)
            work.notes += [f"{len(history.made)} columns are made from the history of {entities}, over {lengths}."]
        if time and history.own_clock:
            entity = settings.entities[0]
            work.notes += [
                f"{time.name} starts anew for each {entity}, so it is a feature, and the split is by {entity}."
            ]
        history = with_summaries(history, work, names)
        work.load_related(history)
        if work.findings:
            raise UserError("\n".join(work.findings))
        history = coverage.with_pauses(history, work)
    return Started(work.batches(spool, history), history, work.notes + notes, work.warnings)


def drop_input_rows(history: History, work: Work) -> None:
    """Earlier rows that run on into the input, as a whole log does, may hold the input's own rows. Drop one for each.

    A row whose label is unknown takes that of its copy.
    """
    first = "(SELECT MIN(hhsae_time) FROM hhsae_rows)"
    if not work.count(f"earlier WHERE hhsae_time > {first}"):
        return
    fields, execute = history.fields(), work.database.execute
    execute("CREATE TABLE copies (hhsae_rows BIGINT, earlier BIGINT)")  # the places of a row and of its copy
    # Among twins, a row is paired with one of its own label first.
    for compared in (fields, *[[field for field in fields if field != history.label]] * bool(history.label)):
        slots = [slot(field) for field in compared]
        ours, theirs = (
            f"""(SELECT *, ROW_NUMBER() OVER (PARTITION BY {", ".join(slots)} ORDER BY place) AS twin FROM {table}
            WHERE place NOT IN (SELECT {table} FROM copies) AND hhsae_time >= {first})"""
            for table in ("hhsae_rows", "earlier")
        )
        same = " AND ".join(f"r.{name} IS NOT DISTINCT FROM e.{name}" for name in (*slots, "twin"))
        execute(f"INSERT INTO copies SELECT r.place, e.place FROM {ours} r JOIN {theirs} e ON {same}")
    if label := history.label and slot(history.label):
        paired = "copies c, earlier e WHERE r.place = c.hhsae_rows AND e.place = c.earlier"
        execute(f"UPDATE hhsae_rows r SET {label} = COALESCE(r.{label}, e.{label}) FROM {paired}")
    execute("DELETE FROM earlier WHERE place IN (SELECT earlier FROM copies)")


def complete(batch: Batch, history: History, source: str) -> Batch:
    """The `batch` of `source`, if it has every column that the made ones come from."""
    read = {field.name for field in (*history.fields(), *(t.to for t in history.related)) if field.role != "label"}
    if lacking := sorted(name for name in read - {*history.names, *history.by_file} if not named(batch.rows, name)):
        raise UserError(f"The model makes its history from column(s) that {source} lacks: {listing(lacking)}.")
    return batch


def continue_history(
    history: History | None,
    batches: Iterable[Batch],
    earlier: Iterable[Batch] | None,
    settings: TableSettings,
    label: Label,
    earlier_path: object = None,
    judge: Judge = warn_of,
) -> Iterator[Batch]:
    """New rows with the columns of a model's `history`. `judge` is told if those would be wrong.

    `earlier` are rows that came before, read from `earlier_path` if from files. `settings.tables` replace the related
    tables of training. With no `earlier` rows, those that already have the made columns are left as they are.
    """
    if earlier is not None and not (history and history.entities):
        warn_of(["history is ignored: this model was trained with no entities."])
    if history is None:
        return iter(batches)
    first = next(batches := iter(batches))
    if earlier is None and all(named(first.rows, name) for name in history.names):
        return chain([first], batches)
    complete(first, history, "the input")
    for name in set(settings.tables) - {table.name for table in history.related}:
        raise UserError(f"data.tables.{name} is no table of this model: {listing(t.name for t in history.related)}.")

    own = label if settings.positive is None else Label(label.name, settings.positive)
    work, labels = Work(settings), [replace(own, name=settings.label or label.name), label]
    with explained(Path(settings.path or "the table"), settings):
        for table in history.related:
            _, spool = work.open(table.name, table.source | dict(settings.tables.get(table.name, {})))
            work.lookups |= {table.name: related.Lookup(table, spool)} if table.joined else {}
        spool = work.spool(chain([first], batches), history)
        fields = [*history.fields(), *(table.to for table in history.related)]
        work.load("hhsae_rows", "the input", spool, fields, settings, labels)
        given = earlier if earlier is not None and history.entities else ()
        before = (work.joined(complete(batch, history, "history="), history, earlier_path) for batch in given)
        work.load("earlier", "history=", before, fields, settings, labels)
        for entity in history.entities if work.count("earlier") else ():
            if work.unmatched(entity, "earlier", entity, "history=") == sum(spool.sizes) > 0:
                work.warnings.append(f"No {entity.name!r} of the input is in history=, so each counts as new.")
        if history.entities:
            drop_input_rows(history, work)
        work.database.execute(
            "CREATE VIEW hhsae_log AS FROM hhsae_rows UNION ALL SELECT * REPLACE (NULL AS place) FROM earlier"
        )
        work.load_related(history)
        coverage.check_coverage(history, work, label.name)
    judge(work.findings)
    warn_of([*work.warnings, *work.notes])
    return work.batches(spool, history)
