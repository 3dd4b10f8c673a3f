"""`task=check`: does a saved model still hold on new rows? With no label, it says what can be known without one."""

import warnings
from functools import partial
from pathlib import Path

import pandas as pd

from hhsae_lightning.check.stage import check, rows_to_check
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.evaluation.drift import drift_warning
from hhsae_lightning.logs.making import Judge
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import unclashed
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.report import check_tables
from hhsae_lightning.report.check_page import render_check
from hhsae_lightning.report.kinds import with_gaps_in_words
from hhsae_lightning.report.words import listed
from hhsae_lightning.storage import runs
from hhsae_lightning.storage.records import NOT_NEW, describe_check
from hhsae_lightning.tasks import summary, terminal
from hhsae_lightning.tasks.commands import ShellCommands
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.job import Job, output_of
from hhsae_lightning.tasks.labelled import read_labelled, rows_at
from hhsae_lightning.writing import check_output, write_table

NO_LONGER_HOLDS = 3  # the exit status; 1 is a mistake in the command or its files
SCREEN_WARNINGS = 5


def read_with_doubts(model: Model, config: Config, judge: Judge) -> tuple[Part, Part, list[str]]:
    """The rows, and for the page what reading them warned of. The terminal gets the warnings whole."""
    with warnings.catch_warnings(record=True) as caught:
        read = partial(read_labelled, model, config, judge)
        parts = rows_to_check(read, partial(read, with_label=False), config.strict)
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
    # A file that is not all labelled is read twice.
    doubts = {str(w.message): w.message for w in caught if isinstance(w.message, DataWarning)}.values()
    if config.report.rows:
        return *parts, [str(doubt) for doubt in doubts]
    return *parts, [f"Column {d.column!r} may not be read as it was in training: see the terminal." for d in doubts]


def show(run: runs.Run, drift: pd.DataFrame) -> None:
    metrics, data = run.results["metrics"], run.results["data"]
    cases = f"{metrics['cases']:,} cases of {data['label']}" if metrics["labelled"] else "no label to go by"
    print(f"{metrics['rows']:,} rows, with {cases}")
    for note in data["notes"]:
        terminal.say(note)
    print()
    terminal.say(" ".join(check_tables.lead(run)))
    for title, table in check_tables.for_terminal(run).items():
        terminal.show(title + " [SIMULATED]" * data["simulated"], table)
    print(flush=True)
    troubles = check_tables.troubles(run).head(SCREEN_WARNINGS)
    for line in troubles.itertuples():
        terminal.warn(f"{line.subject.capitalize()}: {line.reason}")
    if metrics.get("repeats_training"):
        terminal.warn(NOT_NEW)
    if warning := drift_warning(drift):
        terminal.warn(warning)
    for command, lines in troubles.groupby("command", sort=False):
        for advice, subjects in lines.groupby("advice", sort=False)["subject"]:
            terminal.say(f"For {listed(list(subjects))}: {advice}")
        print(f"  {command}")
    summary.show_paths(run)


def main(job: Job) -> int | None:
    config = job.config
    model, findings = job.model(), list[str]()
    for output in output_of(config):
        check_output(output)
    part, everything, doubts = read_with_doubts(model, config, findings.extend)
    commands, rows = ShellCommands(model, part.table, job), config.report.rows
    found = check(model, part, config.by, config.data, rows, commands, findings, everything)
    results = describe_check(model, part.table, found, Path(str(config.input)).name, doubts, rows)
    run = runs.Run(job.folder, results | {"config": config.record()}, found.tables())
    run.write({runs.REPORT: render_check(run), **job.hydra_files})
    for output in output_of(config) if len(listed_rows := found.candidate_rows) else ():
        lines = rows_at(model, config, listed_rows.index.to_numpy())
        added = {"candidate": listed_rows["candidate"], "unusual_columns": listed_rows["unusual_columns"], "answer": ""}
        write_table(output, lines.assign(**{unclashed(name, lines.columns): values for name, values in added.items()}))
        print(f"Wrote the candidates' {len(lines):,} rows, with a column for your answers: {output}")
    show(with_gaps_in_words(run), found.drift)
    return NO_LONGER_HOLDS if config.strict and found.failed else None
