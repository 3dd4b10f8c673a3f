"""The dashboard of a folder of runs, by `task=compare` or at the end of a sweep.

A sweep's folder holds the jobs of its latest command. Earlier ones move out, and are never deleted.
"""

import html
import re
import textwrap
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
from tabulate import tabulate

from hhsae_lightning.errors import UserError
from hhsae_lightning.report import dashboard, tables
from hhsae_lightning.report.pages import render_dashboard
from hhsae_lightning.storage.runs import DASHBOARD, JOB, RESULTS, claim, earlier_results, find_runs, record_in
from hhsae_lightning.sweeps.study import TABLES, studies
from hhsae_lightning.sweeps.variants import natural
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.job import Job, check_dashboard_folder
from hhsae_lightning.writing import write_table, write_text

SCREEN_FINDINGS = 4
BEST = "optimization_results.yaml"  # a search's, which goes with its trials
JOB_FOLDER = re.compile(r"(.*-)?[0-9a-f]{6}")


def export(folder: Path, name: str, table: pd.DataFrame) -> None:
    write_table(folder / f"{name}.csv", table)
    text = tables.as_text(table)
    escaped = text.map(lambda cell: html.escape(cell, quote=False).replace("|", "\\|"))
    for ending, layout, cells in (("md", "github", escaped), ("tex", "latex_booktabs", text)):
        write_text(
            folder / f"{name}.{ending}", tabulate(cells.to_dict("list"), "keys", layout, disable_numparse=True) + "\n"
        )


def job_settings(folder: Path) -> str:
    """What set a job apart in its sweep, or else all that was typed for it."""
    job = record_in(folder / JOB)
    return job["name"] if "=" in job.get("name", "") else " ".join(job.get("overrides", []))


def write_dashboard(root: Path, folder: Path) -> int:
    """Compare the runs below `root`, write to `folder`, and return how many runs failed."""
    runs, failed = find_runs(root)
    if not runs and not len(failed):
        return 0
    failed.insert(0, "settings", [job_settings(root / name) for name in failed["folder"]])
    failed = failed.iloc[sorted(range(len(failed)), key=lambda line: natural(failed["settings"].iloc[line]))]
    compared = studies(runs)
    for name in TABLES:
        if parts := {study.name: study.tables[name] for study in compared if len(study.tables[name])}:
            export(folder / "comparison", name, pd.concat(parts, names=["data"]).reset_index(level=0))
        else:  # an earlier comparison may have left one
            for ending in ("csv", "md", "tex"):
                (folder / "comparison" / f"{name}.{ending}").unlink(missing_ok=True)
    write_text(folder / DASHBOARD, render_dashboard(compared, failed, folder))
    for study in compared:
        for title, table in dashboard.headline(study).items():
            terminal.show(title, table)
        findings = dashboard.difference_findings(study)[:SCREEN_FINDINGS] + dashboard.best_findings(study)
        for finding in [] if len(study.tables["dictionaries"]) else findings:  # those get no verdict
            print(textwrap.fill(finding.text, 120, max_lines=2, placeholder=" ... (more on the dashboard)"))
    terminal.show("Failed runs", failed[["settings", "cause"]])
    print(f"\nDashboard: {folder / DASHBOARD}")
    return len(failed)


def runs_folder(job: Job, *patterns: str) -> Path:
    root = Path(str(job.config.runs)).expanduser().absolute()
    if not any(any(root.rglob(pattern)) for pattern in patterns):
        raise UserError(f"runs={root} holds no {patterns[0]}. Give a sweep's folder, or one that holds run folders.")
    return root


def main(job: Job) -> None:
    write_dashboard(runs_folder(job, RESULTS, JOB), job.folder)


def retire(root: Path, folders: list[Path]) -> None:
    """Move job folders to a folder beside `root`, so that `root` can be shared whole."""
    aside = root.with_name(f"{root.name}.earlier") / time.strftime("%Y-%m-%d_%H-%M-%S")
    try:
        for folder in folders:
            (target := aside / folder.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            with claim(folder) if folder.is_dir() else nullcontext():
                folder.rename(target)
        terminal.warn(f"Moved the jobs of an earlier sweep out of this one's folder, to {aside}")
    except (OSError, UserError) as error:
        terminal.warn(f"Jobs of an earlier sweep stay in {root} and on its dashboard: {error}")


def run_jobs(launch: Callable[[], None], root: Path) -> list[Path]:
    """Returns what is in `root` from earlier sweeps, and is no part of this one."""

    def untouched() -> list[Path]:
        return [path for path, attempt in attempts(root).items() if before.get(path, "") == attempt]

    before = attempts(root)
    try:
        launch()
    except ValueError:
        # A search in which every trial failed has no best one. The dashboard gives the causes.
        own = set(attempts(root)) - set(untouched())
        if not own or any(earlier_results(folder) for folder in own):
            raise
    return untouched()


def run_sweep(launch: Callable[[], None], root: Path, continues: bool) -> int:
    """Returns the exit status. A search that `continues` keeps its earlier trials."""
    check_dashboard_folder(root, "hydra.sweep.dir")
    with claim(root):
        try:
            if (earlier := run_jobs(launch, root)) and not continues:
                retire(root, earlier)
        finally:
            failed = write_dashboard(root, root)
    return int(failed > 0)


def attempts(root: Path) -> dict[Path, str | None]:
    """Each sweep job's folder below `root`, with the mark of the last attempt at it. Single runs are left out."""
    found = {}
    for path in root.rglob(JOB):
        job = record_in(path)  # if that is damaged, the dashboard says so
        # The first release did not say which jobs were a sweep's, but named their folders so.
        is_job = job and job.get("in_sweep", JOB_FOLDER.fullmatch(path.parent.name))
        if is_job and not in_another_sweep(path.parent, root):
            found[path.parent] = job.get("attempt")
    if (root / BEST).exists():
        found[root / BEST] = str((root / BEST).stat().st_mtime_ns)
    return found


def in_another_sweep(folder: Path, root: Path) -> bool:
    between = [parent for parent in folder.parents if root in parent.parents]
    return folder == root or any((parent / "multirun.yaml").exists() for parent in between)
