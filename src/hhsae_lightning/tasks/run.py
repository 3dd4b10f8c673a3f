"""`task=run`, the main job: load, train, run the stages, and write the run folder."""

import os
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib.metadata import version
from typing import Any
from unittest.mock import patch

import torch
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from hhsae_lightning import __version__
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.writing import write_text
from hhsae_lightning.errors import check_choice
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.model.training import Trained
from hhsae_lightning.pipeline.fit import Watcher, check_recipe, fit
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.training import fit_network
from hhsae_lightning.report import figures, tables
from hhsae_lightning.report.pages import render_report
from hhsae_lightning.storage import models, runs
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.loggers import log_results, open_logger

LIBRARIES = ("torch", "lightning", "numpy", "pandas", "scikit-learn", "lightgbm", "numba")
ANALYSIS_KEYS = ("stages", "probes", "discovery", "subtypes", "risk", "synthesis", "report")


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[stage] = seconds.get(stage, 0.0) + time.perf_counter() - start


def model_warnings(job: Job, data: Dataset) -> list[str]:
    settings, width = job.config.model, len(data.preprocessor.features)
    if settings.context == "none" or (settings.context_rank or 0) < width:
        return []
    return [f"model.context_rank ({settings.context_rank}) is not below the {width} features: it is no bottleneck."]


def train(job: Job, data: Dataset, logger: Logger | None) -> tuple[Fitted, Trained]:
    config, checkpoint = job.config, job.folder / f"checkpoint-{job.fingerprint(data)}.ckpt"
    if checkpoint.exists():
        print(f"Resuming from {checkpoint}")
    # DDP starts its other processes with this one's arguments and environment. They must be this job's alone.
    with patch.object(sys, "argv", [sys.argv[0], *job.overrides]), patch.dict(os.environ):
        return fit_network(data, config.model, config.trainer, config.seed, logger, checkpoint)


def describe_run(job: Job, data: Dataset, fitted: Fitted, trained: Trained) -> dict[str, Any]:
    table, parts = data.table, data.parts
    return {
        "name": job.name,
        "seed": job.config.seed,
        "data": {
            "name": table.name,
            "simulated": table.simulated,
            "label": table.label.name,
            "features": len(data.preprocessor.features),
            "columns": table.features.shape[1],
            "rows": {name: len(part) for name, part in parts.items()},
            "positives": {name: int(part.y.sum()) for name, part in parts.items()},
            "transfer": table.is_target is not None,
            "digest": data.digest(),
            "test_digest": data.digest(data.test.rows),
            "origin": table.origin,
            "notes": [terminal.SIMULATED] * table.simulated + list(table.notes),
        },
        "warnings": data.warnings + model_warnings(job, data),
        "network": asdict(fitted.network.shape),
        "steps": trained.history[-1]["step"],
        "step_path": trained.path,
        "versions": {
            "hhsae_lightning": __version__,
            "python": platform.python_version(),
            **{n: version(n) for n in LIBRARIES},
        },
        "fingerprint": job.fingerprint(data, *ANALYSIS_KEYS),
        "choices": {group: option for group, option in job.choices.items() if not group.startswith("hydra/")},
        "overrides": job.overrides,
        "config": asdict(job.config),
    }


class Progress(Watcher):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def starting(self, stage: str) -> None:
        print(f"Running {stage} ...", flush=True)

    def grown(self, model: Model) -> None:
        models.save(model, self.job.folder / "model")


def show_tables(run: runs.Run) -> None:
    mark = " [SIMULATED]" if run.results["data"]["simulated"] else ""
    for title, table in tables.headline(run).items():
        terminal.show(title + mark, table)
    budget = run.results["config"]["synthesis"]["budget_seconds"]
    if budget is not None and {"ctgan", "tvae", "tabdiff"} & set(run.table("fidelity").get("generator", ())):
        print(f"\nCTGAN, TVAE and TabDiff had {budget:g} s each to fit: far below their published training.")


def show_paths(run: runs.Run) -> None:
    print("", *(note for note in run.results["data"]["notes"] if "SIMULATED" in note), sep="\n")
    if (run.folder / runs.REPORT).exists():
        print(f"Report: {run.folder / runs.REPORT}")
    print(f"Run folder: {run.folder}", flush=True)


def objective(job: Job, metrics: dict[str, Any]) -> float:
    if job.sweep is not None and job.choices.get("hydra/sweeper") != "basic":
        check_choice("objective", job.config.objective, [name for name in metrics if name.startswith("val/")])
    return metrics.get(job.config.objective) or 0.0


def main(job: Job) -> float | None:
    config, seconds = job.config, {"imports": time.perf_counter() - job.started}
    if config.threads is not None:
        torch.set_num_threads(config.threads)
    with timed(seconds, "load"):
        data = job.load()
        check_recipe(data, config)
        if job.sweep is not None and (job.folder / runs.RESULTS).exists():
            earlier = runs.read_json(job.folder / runs.RESULTS)
            if earlier.get("fingerprint") == job.fingerprint(data, *ANALYSIS_KEYS):
                print(f"Job {job.name} is already finished: skipped.")
                job.record()
                return objective(job, earlier["metrics"])
        if config.trainer.processes > 1 and rank_zero_only.rank > 0:  # type: ignore[attr-defined]
            train(job, data, None)
            return None
        job.record()
        terminal.show_data(data)
        for warning in model_warnings(job, data):
            terminal.warn(warning)

    with ExitStack() as stack:
        with timed(seconds, "logging"):
            logger = stack.enter_context(open_logger(job, data))
        with timed(seconds, "train"):
            fitted, trained = train(job, data, logger)
        seconds |= {"compile": trained.compile_seconds, "train": seconds["train"] - trained.compile_seconds}

        runs.clear(job.folder)
        progress = Progress(job)
        found = fit(data, config, trained, progress)
        seconds |= progress.seconds
        results = describe_run(job, data, fitted, trained)
        results |= {"metrics": found.metrics(), "statements": found.statements(), "seconds": seconds}
        run = runs.Run(job.folder, results, found.tables(), found.test_scores())
        with timed(seconds, "report"):
            drawn = figures.draw_run(run) if config.wants("report") else {}
            if config.wants("report"):
                write_text(job.folder / runs.REPORT, render_report(run, drawn))
        run.write()
        for checkpoint in job.folder.glob("checkpoint-*"):
            checkpoint.unlink()
        log_results(logger, run, drawn, config.logger)
    if job.sweep is None:  # a sweep ends with one table of all its jobs
        show_tables(run)
    show_paths(run)
    return objective(job, run.results["metrics"])
