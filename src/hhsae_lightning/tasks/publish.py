"""`task=publish`: upload offline W&B runs, and save a workspace with the dashboard's comparisons."""

import os
import subprocess
import sys

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from hhsae_lightning.comparison.study import Study, by_data
from hhsae_lightning.errors import UserError
from hhsae_lightning.report.figures import CURVES
from hhsae_lightning.report.sweep_figures import HEADLINE_METRICS
from hhsae_lightning.storage.runs import Run, find_runs
from hhsae_lightning.tasks.compare import runs_folder
from hhsae_lightning.tasks.job import Job


def build_workspace(runs: list[Run], entity: str, project: str) -> workspaces.Workspace:
    """Runs are grouped by data set and by what differs, so each bar or line is a mean over seeds. Needs no network."""
    differing = {key for name, group in by_data(runs).items() for key in Study(name, group).settings}
    groups = ["dataset", *sorted("recipe" if key == "model" else key for key in differing)]
    metrics = sorted({name for run in runs for name in run.results["metrics"]})
    headline = [name for name in HEADLINE_METRICS if name in metrics]

    def bars(*prefixes: str) -> list:
        return [panels.BarPlot(title=name, metrics=[name]) for name in metrics if name.startswith(prefixes)]

    columns: list = [*map(panels.Config, groups), *map(panels.SummaryMetric, headline)]
    sections = {
        "Table 1: AUC by tier": bars("test/auc/", "test/synergy_gain", "test/denoising_delta"),
        "Modules and risk": bars("modules/", "subtypes/", "test/risk_"),
        "Table 3: synthesis": bars("synthesis/"),
        "Training": [panels.LinePlot(title=title, x="epoch", y=list(names)) for title, names in CURVES.items()],
        "Metrics against settings": [
            panels.ParallelCoordinatesPlot(columns=[panels.ParallelCoordinatesPlotColumn(metric=m) for m in columns])
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="HH-SAE comparison",
        sections=[
            workspaces.Section(name=name, panels=found, is_open=True) for name, found in sections.items() if found
        ],
        runset_settings=workspaces.RunsetSettings(groupby=[workspaces.Config(key) for key in groups]),
    )


def main(job: Job) -> None:
    root, settings = runs_folder(job, "run-*.wandb"), job.config.logger
    if settings.entity is None:
        raise UserError("Say where to publish: logger.entity=YOUR_WANDB_TEAM. Run `wandb login` first.")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    workspace = build_workspace(find_runs(root)[0], settings.entity, settings.project)
    offline = [str(path) for path in sorted(root.rglob("offline-run-*"))]
    command = [
        sys.executable,
        "-m",
        "wandb",
        "sync",
        "--entity",
        settings.entity,
        "--project",
        settings.project,
        *offline,
    ]
    retry = "Nothing on disk is lost. Check `wandb login` and the network, then run this again."
    if offline and subprocess.run(command).returncode:
        raise UserError(f"The upload to W&B failed. {retry}")
    try:
        print(f"Workspace: {workspace.save().url}")
    except Exception as error:  # the client raises its own, requests' and GraphQL's
        raise UserError(f"The workspace could not be saved: {error}. {retry}") from error
