"""W&B, CSV, any other logger or none, through Lightning's loggers. The run folder never depends on any of them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger
from plotly.graph_objects import Figure

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.report.figures import ROW_FIGURES
from hhsae_lightning.storage.runs import Run
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.config import LoggerSettings
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.parts import build

# Summaries only. No data row and no checkpoint is sent.
SENT_TABLES = ("tiers", "contrasts", "modules", "invisible", "subtypes", "risk", "synthesis", "fidelity")
WAIT_SECONDS = 20
STEP = "trainer/global_step"  # the x-axis, as Lightning logs it


def start_wandb(job: Job, data: Dataset, online: bool) -> WandbLogger:
    import wandb

    settings, simulated = job.config.logger, data.table.simulated
    facts = {
        "dataset": data.table.name + " [SIMULATED]" * simulated,
        "simulated": simulated,
        "recipe": job.choices["model"],
    }
    # The run is started here, since Lightning would pass W&B an argument that it has dropped.
    run = wandb.init(
        name="SIMULATED " * simulated + (job.name if job.sweep else f"{data.table.name} {job.name}"),
        dir=job.folder,
        project=settings.project or "hhsae",
        entity=settings.entity or None,
        group="/".join(job.sweep.parts[-2:]) if job.sweep else None,
        tags=["SIMULATED"] * simulated,
        config=job.config.record() | facts,
        mode="online" if online else "offline",
        # The terminal may quote a cell, so it is not captured.
        settings=wandb.Settings(
            console="off", silent=not online, init_timeout=WAIT_SECONDS, login_timeout=WAIT_SECONDS, disable_git=True
        ),
    )
    run.define_metric(STEP)
    run.define_metric("*", step_metric=STEP, step_sync=True)
    run.summary.update(facts)
    return WandbLogger(run.name, job.folder, project=run.project, experiment=run)


def wandb_mode(settings: LoggerSettings) -> str:
    """online, offline or disabled. WANDB_MODE can only restrict: an upload always needs `logger.online=true`."""
    asked = os.environ.get("WANDB_MODE", "").lower()
    if asked == "disabled":
        return asked
    return "online" if settings.online and asked not in ("offline", "dryrun") else "offline"


@contextmanager
def only_a_warning() -> Iterator[None]:
    """A logger's trouble must neither fail a finished run, nor hide why another one stopped."""
    try:
        yield
    except Exception as error:
        terminal.warn(f"The logger failed ({type(error).__name__}: {error}). The run folder does not depend on it.")


@contextmanager
def wandb_folders(folder: Path) -> Iterator[None]:
    """W&B stages a run's tables in the home folder, where they would outlive the run, and which may be read-only."""
    inside = {"WANDB_DATA_DIR": folder / "wandb" / "data", "WANDB_CACHE_DIR": folder / "wandb" / "cache"}
    earlier = {name: os.environ[name] for name in inside if name in os.environ}
    os.environ.update({name: str(path) for name, path in inside.items()})
    try:
        yield
    finally:
        for name in inside:
            del os.environ[name]
        os.environ.update(earlier)


@contextmanager
def open_wandb(job: Job, data: Dataset, online: bool) -> Iterator[Logger]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        tracker = start_wandb(job, data, online)
    except Exception as error:
        if not online:
            raise
        terminal.warn(f"W&B cannot be reached ({error}). Logging offline; upload later with task=publish.")
        wandb.teardown()
        tracker = start_wandb(job, data, online=False)
    failed = True
    try:
        yield tracker
        failed = False
    finally:
        with only_a_warning():  # the signal that stops a job may have stopped W&B's own process first
            wandb.finish(exit_code=int(failed))  # or the next job of a sweep would pour into this run


@contextmanager
def open_logger(job: Job, data: Dataset) -> Iterator[Logger | None]:
    settings, spec, mode = job.config.logger, job.config.own_logger, wandb_mode(job.config.logger)
    if spec or settings.kind == "csv":
        logger = build("logger", spec, Logger, save_dir=str(job.folder)) if spec else CSVLogger(job.folder, name="csv")
        status = "failed"
        try:
            yield logger
            status = "success"
        finally:
            logger.finalize(status)
    elif settings.kind == "wandb" and mode != "disabled":
        if settings.online and mode == "offline":
            terminal.warn("WANDB_MODE forbids logger.online=true. Logging offline; upload later with task=publish.")
        with wandb_folders(job.folder), open_wandb(job, data, mode == "online") as tracker:
            yield tracker
    else:
        yield None


@only_a_warning()
def log_results(logger: Logger | None, run: Run, figures: dict[str, Figure], settings: LoggerSettings) -> None:
    if logger is None:
        return
    results = run.results
    seconds = {f"seconds/{step}": value for step, value in results["seconds"].items()}
    logger.log_metrics(results["metrics"] | seconds, results["steps"])
    if isinstance(logger, WandbLogger):
        for name in SENT_TABLES:
            if len(table := run.table(name)):
                logger.log_table(f"tables/{name}", dataframe=table.astype(object).where(table.notna(), None))
        sent = {name: figure for name, figure in figures.items() if settings.rows or name not in ROW_FIGURES}
        logger.experiment.log({f"figures/{name}": figure for name, figure in sent.items()})
