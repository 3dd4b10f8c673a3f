"""`task=run`, the main job: load, train, run the stages and write the run folder."""

import gc
import os
import platform
import re
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from omegaconf import read_write

from hhsae_lightning.analysis.run import Analysis, check_run
from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.data.module import DataModule
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.model.module import HHSAEModule
from hhsae_lightning.model.stepper import UNFUSED
from hhsae_lightning.pipeline.fit import Results, Watcher, fit
from hhsae_lightning.pipeline.training import train_autoencoder
from hhsae_lightning.reading.cells import fold, id_text
from hhsae_lightning.report.pages import draw_run, render_report
from hhsae_lightning.review.ask import QUESTIONS
from hhsae_lightning.review.search import search
from hhsae_lightning.storage import models, runs
from hhsae_lightning.storage.records import describe_fit
from hhsae_lightning.tasks import summary, terminal
from hhsae_lightning.tasks.commands import next_steps
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.fingerprints import run_fingerprint, training_fingerprint, versions
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.loggers import log_results, open_logger
from hhsae_lightning.tasks.parts import Parts
from hhsae_lightning.tasks.review import questions_about
from hhsae_lightning.tasks.search import unknown_rows
from hhsae_lightning.writing import write_text

ASKED_ROWS = 30_000  # among which the report's questions are chosen
QUOTED = re.compile(r"""(?<!\w)(['"]).*?\1(?!\w)""")  # in a message, where it may be a cell
CHECKPOINTS = f"checkpoint-{'[0-9a-f]' * 16}.*"


def run_warnings(job: Job, data: Dataset, cells: bool = True) -> list[str]:
    """Without `cells`, none of them quotes one."""
    settings, width = job.config.model, len(data.preprocessor.features)
    warnings = list(data.warnings if cells else data.warnings_without_cells)
    if settings.context != "none" and (settings.context_rank or 0) >= width:
        warnings.append(
            f"model.context_rank ({settings.context_rank}) is not below the {width} features: it is no bottleneck."
        )
    return warnings


def file_of(config: Config) -> str | None:
    """The file that is trained on, where another task could read it as it is."""
    return config.data.path if isinstance(config.data, TableSettings) and not config.own_data else None


def first_questions(config: Config, found: Results) -> pd.DataFrame:
    """Those of `task=ask` or `search` as text, less the dropped columns, which the report must not bring back."""
    table, reading = found.data.table, replace(config, input=config.data.path, rows=None)
    if found.model.partial_labels:
        lines = search(found.model, unknown_rows(found.model, reading, config.data.path), QUESTIONS, config.seed)
    else:
        part = Part(table, np.arange(len(table.y)), found.model.preprocessor).keep_cases(ASKED_ROWS, config.seed)
        lines = questions_about(found.model, part, reading)
    dropped = set(map(fold, config.data.drop))
    return lines[[name for name in lines if fold(name) not in dropped]].apply(id_text)


def describe_run(job: Job, found: Results, seconds: dict[str, float]) -> dict[str, Any]:
    data, model_dir = found.data, job.folder / runs.MODEL
    return describe_fit(found, job.config, seconds) | {
        "name": job.name,
        "warnings": run_warnings(job, data, cells=job.config.report.rows),
        "dashboard": job.sweep and os.path.relpath(job.sweep / runs.DASHBOARD, job.folder).replace(os.sep, "/"),
        "versions": {"python": platform.python_version(), **versions()},
        "fingerprint": run_fingerprint(job.config, data),
        "files_fingerprint": job.files_fingerprint,
        "choices": {group: option for group, option in job.choices.items() if not group.startswith("hydra/")},
        "overrides": job.overrides,
        "commands": next_steps(job, found.model, model_dir, file_of(job.config), "questions" in found.tables),
        "config": job.config.record(),
    }


def train(job: Job, parts: Parts, logger: Logger | None) -> HHSAEModule:
    config, data = job.config, parts.data
    checkpoint = job.folder / f"checkpoint-{training_fingerprint(config, data)}.ckpt"
    try:
        with as_single_run(job):
            return train_autoencoder(data, config, logger, checkpoint, parts.callbacks, parts.data_module)
    except MisconfigurationException as error:
        raise UserError(f"Lightning refuses these settings: {error}") from error


def analyse(job: Job, parts: Parts, module: HHSAEModule, logger: Logger | None, watcher: Watcher) -> runs.Run:
    """Run the stages, and only then replace whatever run the folder held. The model moves in with the rest."""
    config = job.config
    runs.discard_unfinished(job.folder)
    try:
        found = fit(parts.data, config, module, watcher, parts.earlier)
        analysis = Analysis(found, config, watcher)
        analysis.measure()
        if found.discovery and job.sweep is None:  # a sweep ends with one table of all its jobs
            summary.show_kinds(runs.Run(job.folder, describe_run(job, found, {}), found.tables))
        analysis.analyse()
        analysis.draw_maps()
        if found.model.preprocessor.uncut and isinstance(parts.data_module, DataModule):
            found.metrics |= parts.data_module.measure(found.model.rebuild)
        if config.wants("report") and config.report.rows and file_of(config) and parts.data.table.is_labelled:
            with suppress(UserError):  # a model whose kinds cannot be taught, or too few cases
                found.tables["questions"] = first_questions(config, found)
        run = runs.Run(job.folder, describe_run(job, found, watcher.seconds), found.tables, found.test_scores)
        drawn, pages = {}, {**job.hydra_files, runs.JOB: job.trace()}
        if config.wants("report"):
            with watcher.timing("report"):
                drawn = draw_run(run)
                pages[runs.REPORT] = render_report(run, drawn)
        models.save(replace(found.model, overrides=job.overrides), job.folder / runs.UNFINISHED / runs.MODEL)
        run.write(pages)
    except Exception:
        print(f"What was trained is kept in {job.folder}. The same command resumes.", file=sys.stderr)
        raise
    for checkpoint in job.folder.glob(CHECKPOINTS):
        checkpoint.unlink()
    if job.sweep is None:
        summary.show_findings(run)
    summary.show_paths(run)
    log_results(logger, run, drawn, config.logger)
    return run


def attempt(job: Job) -> dict[str, Any]:
    """Returns the run's metrics."""
    config, watcher = job.config, Watcher(verbose=True, seconds={"imports": time.perf_counter() - job.started})
    with watcher.timing("load"):
        parts = Parts.build(config)
        data = parts.data
        check_run(data, config, parts.earlier)
    if is_done(job, data):
        return job.skip()
    if job.sweep is not None or not (job.folder / runs.RESULTS).exists():
        write_text(job.folder / runs.JOB, job.trace(error=runs.STOPPED))  # so that a dashboard can list it
    terminal.show_data(data, run_warnings(job, data))

    with ExitStack() as stack:
        with watcher.timing("logging"):
            logger = watcher.logger = stack.enter_context(open_logger(job, data))
        with watcher.timing("train"):
            module = train(job, parts, logger)
        if module.step_reason not in ("", UNFUSED):
            print(f"Training took the plain step, because {module.step_reason}.")
        watcher.seconds["compile"] = module.stepper.compile_seconds
        watcher.seconds["train"] -= module.stepper.compile_seconds
        return analyse(job, parts, module, logger, watcher).results["metrics"]


def is_done(job: Job, data: Dataset) -> bool:
    """Only a sweep skips. A single run is done again when it is asked for again."""
    earlier = runs.earlier_results(job.folder) if job.sweep is not None else {}
    return bool(earlier) and earlier.get("fingerprint") == run_fingerprint(job.config, data)


def help_to_train(job: Job) -> None:
    # The first process meets the same mistake and reports it. A failing exit here would make Lightning kill that one.
    with suppress(UserError):
        parts = Parts.build(job.config)
        if not is_done(job, parts.data):
            train(job, parts, None)


def main(job: Job) -> float | None:
    """Returns the objective. In a sweep a failure is recorded, so that the other jobs go on."""
    if is_helper(job):
        help_to_train(job)
        return None
    with runs.claim(job.folder):
        try:
            return job.objective(attempt(job))
        except Exception as error:
            if job.sweep is None:
                raise
            known = isinstance(error, UserError)
            cause = str(error) if known else f"{type(error).__name__}: {error}"
            cause = cause if job.config.report.rows else QUOTED.sub("...", cause)  # the terminal has it whole
            write_text(job.folder / runs.JOB, job.trace(error=cause))
            print(f"Job {job.name} failed: {error if known else traceback.format_exc()}", file=sys.stderr)
            return None
        finally:
            if job.sweep is not None:
                gc.collect()  # Lightning's Trainer is a cycle, which would keep this job's table through the next


def is_helper(job: Job) -> bool:
    """Whether this process of DDP only helps to train, and leaves the rest of the job to the first one."""
    return job.config.trainer.processes > 1 and rank_zero_only.rank > 0  # type: ignore[attr-defined]


@contextmanager
def as_single_run(job: Job) -> Iterator[None]:
    """DDP runs this program again, with `sys.argv` and `hydra.run.dir`. In a sweep, neither is the job's own."""
    hydra, arguments = HydraConfig.get(), sys.argv
    flags = {"main": "--config-path", "command-line": "--config-dir"}
    own = [f"{flags[s.provider]}={s.path}" for s in hydra.runtime.config_sources if s.provider in flags]
    own += [f"--config-name={hydra.job.config_name}", *job.overrides, "hydra.mode=RUN"]
    own += [override for override in hydra.overrides.hydra if override.startswith("hydra.searchpath=")]
    with read_write(hydra):  # type: ignore[arg-type]
        hydra.run.dir = str(job.folder)
    sys.argv = [arguments[0], *own]
    try:
        yield
    finally:
        sys.argv = arguments
