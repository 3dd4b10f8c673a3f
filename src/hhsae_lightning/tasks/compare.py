"""`task=compare`: one dashboard, with CSV, Markdown and LaTeX tables, from a folder of runs."""

import html
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from hhsae_lightning.comparison.study import Study, by_data
from hhsae_lightning.data.writing import write_table, write_text
from hhsae_lightning.errors import UserError
from hhsae_lightning.report import tables
from hhsae_lightning.report.pages import render_dashboard
from hhsae_lightning.storage.runs import JOB, RESULTS, find_runs
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.job import Job


def export(folder: Path, name: str, table: pd.DataFrame) -> None:
    write_table(folder / f"{name}.csv", table)
    text = tables.as_text(table)
    escaped = text.map(lambda cell: html.escape(cell, quote=False).replace("|", "\\|"))
    for ending, layout, cells in (("md", "github", escaped), ("tex", "latex_booktabs", text)):
        write_text(
            folder / f"{name}.{ending}", tabulate(cells.to_dict("list"), "keys", layout, disable_numparse=True) + "\n"
        )


def write_dashboard(root: Path, folder: Path) -> int:
    """Compare the runs below `root`, write to `folder`, and return how many runs failed."""
    runs, failed = find_runs(root)
    if not runs and not len(failed):
        return 0
    studies = [Study(name, group) for name, group in by_data(runs).items()]
    for name in ("table1", "differences", "table3", "runs"):
        parts = {study.name: study.tables[name] for study in studies if len(study.tables[name])}
        if parts:
            export(folder / "comparison", name, pd.concat(parts, names=["data"]).reset_index(level=0))
    write_text(folder / "dashboard.html", render_dashboard(studies, failed, folder))
    for study in studies:
        terminal.show(f"Table 1 of {study.name}, mean over seeds", tables.sweep_headline(study))
    terminal.show("Failed runs", failed)
    print(f"\nDashboard: {folder / 'dashboard.html'}")
    return len(failed)


def runs_folder(job: Job, *patterns: str) -> Path:
    root = Path(str(job.config.runs)).expanduser().absolute()
    if not any(any(root.rglob(pattern)) for pattern in patterns):
        raise UserError(f"runs={root} holds no {patterns[0]}. Give a sweep's folder, or one that holds run folders.")
    return root


def main(job: Job) -> None:
    write_dashboard(runs_folder(job, RESULTS, JOB), job.folder)
