"""`task=check`: does a saved model still hold on new rows? With no label, it says what can be known without one."""

import textwrap
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from hhsae_lightning.check.stage import check
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.discovery.kinds import KindFigures
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.drift import drift_warning
from hhsae_lightning.pipeline.labelled import labelled_or_all
from hhsae_lightning.pipeline.model import Model, ModelFigures
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.report import check_tables
from hhsae_lightning.report.check_page import render_check
from hhsae_lightning.report.words import listed
from hhsae_lightning.storage import models, runs
from hhsae_lightning.storage.records import NOT_NEW, describe_check
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.commands import ShellCommands
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.labelled import read_labelled

NO_LONGER_HOLDS = 3  # the exit status; 1 is a mistake in the command or its files
SCREEN_WARNINGS = 5


def with_run_figures(model: Model, folder: Path) -> Model:
    """A model of format 1 holds no figures, but the run folder that it lies in does."""
    kinds = model.kinds
    if model.figures != ModelFigures() or any(kind.is_measured for kind in kinds or ()) or folder.name != runs.MODEL:
        return model
    try:
        run = runs.Run.read(folder.parent)
    except UserError:
        return model
    data, lines = run.results["data"], run.table("modules").to_dict("records")
    if not data["rows"]["test"] or [line["name"] for line in lines] != [kind.name for kind in kinds or ()]:
        return model
    cases = data["positives"]["test"]
    figures = {"rate": cases / data["rows"]["test"], "calibrating_cases": data["positives"]["val"]}
    for ours in run.table("risk").head(1).to_dict("records"):
        figures |= {name: ours[name] for name in vars(ModelFigures()) if name in ours and name != "cases"}
    if kinds is not None:
        for line in lines:
            held = line["test_positives"]
            line |= {"precision": held / (line["test_rows"] or float("nan")), "coverage": held / cases}
        known = [{name: line[name] for name in vars(KindFigures()) if name in line} for line in lines]
        kinds = replace(kinds, listed=[kind.measured(own) for kind, own in zip(kinds, known, strict=True)])
        figures |= {"cases": cases, "unexplained": cases - sum(line["test_positives"] for line in lines)}
    return replace(model, kinds=kinds, figures=ModelFigures(**figures))


def read_with_doubts(model: Model, config: Config) -> tuple[Part, list[str]]:
    """The rows, and for the page what reading them warned of. The terminal gets the warnings whole."""
    with warnings.catch_warnings(record=True) as caught:
        read = partial(read_labelled, model, config)
        part = labelled_or_all(read, partial(read, with_label=False), config.strict)
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
    # A file whose label turns out to be of no use is read twice.
    doubts = {str(w.message): w.message for w in caught if isinstance(w.message, DataWarning)}.values()
    if config.report.rows:
        return part, [str(doubt) for doubt in doubts]
    return part, [f"Column {d.column!r} may not be read as it was in training: see the terminal." for d in doubts]


def show(run: runs.Run, drift: pd.DataFrame) -> None:
    metrics, data = run.results["metrics"], run.results["data"]
    cases = f"{metrics['cases']:,} cases of {data['label']}" if metrics["labelled"] else "no label to go by"
    print(f"{metrics['rows']:,} rows, with {cases}")
    for note in data["notes"]:
        print(textwrap.fill(note, 120))
    print("", textwrap.fill(" ".join(check_tables.lead(run)), 120), sep="\n")
    for title, table in check_tables.for_terminal(run).items():
        terminal.show(title + " [SIMULATED]" * data["simulated"], table)
    print(flush=True)
    troubles = check_tables.troubles(run).head(SCREEN_WARNINGS)
    for line in troubles.itertuples():
        terminal.warn(f"{line.subject.capitalize()}: {line.reason}")
    if metrics.get("repeats_training"):
        terminal.warn(NOT_NEW)
    if warning := drift_warning(drift[drift["kind"] == "column"]):
        terminal.warn(warning)
    for command, lines in troubles.groupby("command", sort=False):
        for advice, subjects in lines.groupby("advice", sort=False)["subject"]:
            print(textwrap.fill(f"For {listed(list(subjects))}: {advice}", 120))
        print(f"  {command}")
    terminal.show_paths(run)


def main(job: Job) -> int | None:
    config = job.config
    folder = models.find(Path(str(config.model_dir))).resolve()
    model = with_run_figures(job.model(), folder)
    part, doubts = read_with_doubts(model, config)
    found = check(model, part, config.by, config.data, config.report.rows, ShellCommands(model, job))
    results = describe_check(model, part.table, found, Path(str(config.input)).name, doubts)
    run = runs.Run(job.folder, results | {"config": config.record()}, found.tables())
    run.write({runs.REPORT: render_check(run), **job.hydra_files})
    show(run, found.drift)
    return NO_LONGER_HOLDS if config.strict and found.failed else None
