"""`task=check`: does a saved model still hold on newly labelled rows?"""

import textwrap
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd

from hhsae_lightning import __version__
from hhsae_lightning.check.stage import check
from hhsae_lightning.check.verdicts import FAILS, WARNING
from hhsae_lightning.data.dataset import Part
from hhsae_lightning.discovery.kinds import KindFigures
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.drift import drift_warning
from hhsae_lightning.pipeline.model import Model, ModelFigures
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.report import check_tables
from hhsae_lightning.report.check_page import render_check
from hhsae_lightning.storage import models, runs
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.labelled import read_labelled

NO_LONGER_HOLDS = 3  # the exit status; 1 is a mistake in the command or its files
SCREEN_WARNINGS = 5
NOT_NEW = "Many of these cases equal ones that the model was trained on, which flatters it. Check it on new rows."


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
        part = read_labelled(model, config)
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
    doubts = [warning.message for warning in caught if isinstance(warning.message, DataWarning)]
    if config.report.rows:
        return part, [str(doubt) for doubt in doubts]
    return part, [f"Column {d.column!r} may not be read as it was in training: see the terminal." for d in doubts]


def show(run: runs.Run, drift: pd.DataFrame) -> None:
    metrics, verdicts = run.results["metrics"], run.table("verdicts")
    print(f"{metrics['rows']:,} rows, with {metrics['cases']:,} cases of {run.results['data']['label']}")
    for note in run.results["data"]["notes"]:
        print(textwrap.fill(note, 120))
    print("", textwrap.fill(" ".join(check_tables.lead(run)), 120), sep="\n")
    for title, table in check_tables.for_terminal(run).items():
        terminal.show(title + " [SIMULATED]" * run.results["data"]["simulated"], table)
    print(flush=True)
    troubles = verdicts[verdicts["verdict"].isin([FAILS, WARNING])].sort_values("verdict", kind="stable")
    for line in troubles.head(SCREEN_WARNINGS).itertuples():
        terminal.warn(f"{line.subject.capitalize()}: {line.reason}")
    if warning := drift_warning(drift[drift["kind"] == "column"]):
        terminal.warn(warning)
    terminal.show_paths(run)


def main(job: Job) -> int | None:
    config = job.config
    folder = models.find(Path(str(config.model_dir))).resolve()
    model = with_run_figures(job.model(), folder)
    part, doubts = read_with_doubts(model, config)
    found = check(model, part, config.by, config.data, config.report.rows)
    if found.summary["repeats_training"].item():
        terminal.warn(NOT_NEW)
        doubts.append(NOT_NEW)
    results = {
        "task": "check",
        "config": config.record(),
        "versions": {"hhsae_lightning": __version__},
        "data": {
            "name": Path(str(config.input)).name,
            "label": model.label.name,
            "simulated": model.simulated,
            "weighted": part.table.weights is not None,
            "cohort": None if model.kinds is None else model.kinds.cohort,
            "time": part.table.time,
            "notes": list(part.table.notes),
        },
        "warnings": doubts,
        "failed": found.failed,
        "verdicts": dict(zip(found.verdicts["subject"], found.verdicts["verdict"], strict=True)),
        "metrics": found.summary.to_dict("records")[0],
    }
    run = runs.Run(job.folder, results, found.tables())
    run.write({runs.REPORT: render_check(run), **job.hydra_files})
    show(run, found.drift)
    return NO_LONGER_HOLDS if config.strict and found.failed else None
