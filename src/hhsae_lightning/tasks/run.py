"""`task=run`, the main job: load, train, run the stages, and write the run folder."""

import gc
import math
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.errors import UserError, check_choice
from hhsae_lightning.model.training import Trained
from hhsae_lightning.pipeline.boosters import Boosters, fitting_boosters
from hhsae_lightning.pipeline.fit import check_recipe, fit
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.results import Results
from hhsae_lightning.pipeline.training import fit_network
from hhsae_lightning.pipeline.watcher import Watcher
from hhsae_lightning.report import figures, findings, tables
from hhsae_lightning.report.pages import render_report
from hhsae_lightning.storage import models, runs
from hhsae_lightning.tasks import fingerprints, ranks, terminal
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.loggers import log_results, open_logger
from hhsae_lightning.tasks.parts import Parts
from hhsae_lightning.tasks.records import describe_run, run_warnings
from hhsae_lightning.writing import write_text

CHECKPOINTS = f"checkpoint-{'[0-9a-f]' * 16}.*"


class Progress(Watcher):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job, self.model_folder = job, runs.growing_model(job.folder)

    def starting(self, stage: str) -> None:
        print(f"Running {stage} ...", flush=True)

    def grown(self, model: Model) -> None:
        models.save(model, self.model_folder)

    def discovered(self, results: Results) -> None:
        if self.job.sweep is None:  # a sweep ends with one table of all its jobs
            run = runs.Run(self.job.folder, describe_run(self.job, results, {}), results.tables())
            terminal.show_kinds(run, findings.lead(run), tables.kinds_on_screen(run))

    def measured(self, results: Results) -> None:
        if results.recipe.draws_maps:
            runs.write_early(self.job.folder, results.tables())


@contextmanager
def timed(seconds: dict[str, float], step: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[step] = time.perf_counter() - start


def train(job: Job, parts: Parts, logger: Logger | None) -> Trained:
    config, data = job.config, parts.data
    checkpoint = job.folder / f"checkpoint-{fingerprints.of_training(config, data)}.ckpt"
    try:
        with ranks.as_single_run(job):
            return fit_network(
                data, config.model, config.trainer, config.seed, logger, checkpoint, parts.callbacks, parts.data_module
            )[1]
    except MisconfigurationException as error:
        raise UserError(f"Lightning refuses these settings: {error}") from error


def analyse(
    job: Job, parts: Parts, trained: Trained, boosters: Boosters, logger: Logger | None, seconds: dict[str, float]
) -> runs.Run:
    """Run the stages, and only then replace whatever run the folder held."""
    config = job.config
    runs.discard_unfinished(job.folder)
    progress = Progress(job)
    try:
        found = fit(parts.data, config, trained, progress, parts.earlier, boosters)
        models.save(found.model, progress.model_folder)
        seconds |= progress.seconds
        run = runs.Run(job.folder, describe_run(job, found, seconds), found.tables(), found.test_scores())
        drawn, pages = {}, {**job.hydra_files, runs.JOB: job.trace()}
        if config.wants("report"):
            with timed(seconds, "report"):
                drawn = figures.draw_run(run)
                pages[runs.REPORT] = render_report(run, drawn)
        run.write(pages)
    except Exception:
        print(f"What was trained is kept in {progress.model_folder}. The same command resumes.", file=sys.stderr)
        raise
    for checkpoint in job.folder.glob(CHECKPOINTS):
        checkpoint.unlink()
    if job.sweep is None:
        terminal.show_findings(run, "" if found.discovery else findings.lead(run), tables.headline(run))
    terminal.show_paths(run)
    log_results(logger, run, drawn, config.logger)
    return run


def attempt(job: Job) -> dict[str, Any]:
    """Returns the run's metrics."""
    config, seconds = job.config, {"imports": time.perf_counter() - job.started}
    with timed(seconds, "load"):
        parts = Parts.build(config)
        data = parts.data
        check_recipe(data, config, parts.earlier)
    if is_done(job, data):
        print(f"Job {job.name} is already finished: skipped.")
        write_text(job.folder / runs.JOB, job.trace())
        return runs.earlier_results(job.folder)["metrics"]
    if job.sweep is not None or not (job.folder / runs.RESULTS).exists():
        write_text(job.folder / runs.JOB, job.trace(error=runs.STOPPED))  # so that a dashboard can list it
    terminal.show_data(data, run_warnings(job, data))

    with ExitStack() as stack:
        with timed(seconds, "logging"):
            logger = stack.enter_context(open_logger(job, data))
        with timed(seconds, "train"), fitting_boosters(data, config) as boosters:
            trained = train(job, parts, logger)
        if trained.reason:
            print(f"Training took the plain step, because {trained.reason}.")
        seconds |= {"compile": trained.compile_seconds, "train": seconds["train"] - trained.compile_seconds}
        return analyse(job, parts, trained, boosters, logger, seconds).results["metrics"]


def is_done(job: Job, data: Dataset) -> bool:
    """Only a sweep skips. A single run is done again when it is asked for again."""
    earlier = runs.earlier_results(job.folder) if job.sweep is not None else {}
    return bool(earlier) and earlier.get("fingerprint") == fingerprints.of_run(job.config, data)


def objective(job: Job, metrics: dict[str, Any]) -> float | None:
    """None makes a search count the trial as failed."""
    if job.sweep is not None and job.choices.get("hydra/sweeper") != "basic":
        check_choice("objective", job.config.objective, [name for name in metrics if name.startswith("val/")])
    value = metrics.get(job.config.objective)
    return value if value is not None and math.isfinite(value) else None


def help_to_train(job: Job) -> None:
    # The first process meets the same mistake and reports it. A failing exit here would make Lightning kill that one.
    with suppress(UserError):
        parts = Parts.build(job.config)
        if not is_done(job, parts.data):
            train(job, parts, None)


def main(job: Job) -> float | None:
    """Returns the objective. In a sweep a failure is recorded, so that the other jobs go on."""
    if ranks.is_helper(job):
        help_to_train(job)
        return None
    with runs.claim(job.folder):
        try:
            return objective(job, attempt(job))
        except Exception as error:
            if job.sweep is None:
                raise
            known = isinstance(error, UserError)
            cause = str(error) if known else f"{type(error).__name__}: {error}"
            write_text(job.folder / runs.JOB, job.trace(error=cause))
            print(f"Job {job.name} failed: {error if known else traceback.format_exc()}", file=sys.stderr)
            return None
        finally:
            if job.sweep is not None:
                gc.collect()  # Lightning's Trainer is a cycle, which would keep this job's table through the next
