"""W&B, CSV or nothing, through Lightning's loggers. The run folder never depends on any of them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from lightning.pytorch.loggers import CSVLogger, Logger, WandbLogger
from plotly.graph_objects import Figure

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.report.figures import ROW_FIGURES
from hhsae_lightning.storage.runs import Run
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.config import LoggerSettings
from hhsae_lightning.tasks.job import Job

# Summaries only. No data row and no checkpoint is sent.
SENT_TABLES = ("tiers", "contrasts", "modules", "invisible", "subtypes", "risk", "synthesis", "fidelity")
WAIT_SECONDS = 20


def start_wandb(job: Job, data: Dataset, online: bool) -> WandbLogger:
    import wandb

    settings, simulated = job.config.logger, data.table.simulated
    facts = {
        "dataset": data.table.name + " [SIMULATED]" * simulated,
        "simulated": simulated,
        "recipe": job.choices["model"],
    }
    logger = WandbLogger(
        name="SIMULATED " * simulated + (job.name if job.sweep else f"{data.table.name} {job.name}"),
        save_dir=job.folder,
        project=settings.project,
        entity=settings.entity,
        group=job.sweep and "/".join(job.sweep.parts[-2:]),
        tags=["SIMULATED"] * simulated,
        config=asdict(job.config) | facts,
        mode="online" if online else "offline",
        resume=None,
        # The terminal may quote a cell, so it is not captured.
        settings=wandb.Settings(
            console="off", silent=not online, init_timeout=WAIT_SECONDS, login_timeout=WAIT_SECONDS, disable_git=True
        ),
    )
    logger._wandb_init.pop("anonymous", None)  # Lightning always passes it, and W&B warns that it is gone
    logger.experiment.summary.update(facts)
    return logger


@contextmanager
def open_logger(job: Job, data: Dataset) -> Iterator[Logger | None]:
    settings = job.config.logger
    if settings.kind != "wandb":
        logger = CSVLogger(job.folder, name="csv") if settings.kind == "csv" else None
        yield logger
        if logger is not None:
            logger.save()
        return

    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        tracker = start_wandb(job, data, settings.online)
    except Exception as error:
        if not settings.online:
            raise
        terminal.warn(f"W&B cannot be reached ({error}). Logging offline; upload later with task=publish.")
        wandb.teardown()
        tracker = start_wandb(job, data, online=False)
    failed = True
    try:
        yield tracker
        failed = False
    finally:
        wandb.finish(exit_code=int(failed))  # or the next job of a sweep would pour into this run


def log_results(logger: Logger | None, run: Run, figures: dict[str, Figure], settings: LoggerSettings) -> None:
    if logger is None:
        return
    results = run.results
    logger.log_metrics(
        results["metrics"] | {f"seconds/{k}": v for k, v in results["seconds"].items()}, results["steps"]
    )
    if isinstance(logger, WandbLogger):
        for name in SENT_TABLES:
            if len(table := run.table(name)):
                logger.log_table(f"tables/{name}", dataframe=table.astype(object).where(table.notna(), None))
        sent = {name: figure for name, figure in figures.items() if settings.rows or name not in ROW_FIGURES}
        logger.experiment.log({f"figures/{name}": figure for name, figure in sent.items()})
