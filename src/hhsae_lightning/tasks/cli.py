"""Hydra's side of the command line: check, launch, and end a sweep with its dashboard."""

import os
import sys
import traceback
from importlib import import_module
from pathlib import Path

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from hhsae_lightning.errors import UserError
from hhsae_lightning.tasks import CONF
from hhsae_lightning.tasks.config import register, to_config
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.preflight import preflight


def run_job(tree: DictConfig) -> float:
    """One job. Returns its objective. In a sweep a failure is recorded, so that the other jobs go on."""
    settings = HydraConfig.get()
    in_sweep = settings.mode == RunMode.MULTIRUN
    overrides = [override for override in settings.overrides.task if not override.startswith("swept=")]
    sweep = Path(settings.sweep.dir) if in_sweep else None
    job = Job(to_config(tree), Path(settings.runtime.output_dir), overrides, dict(settings.runtime.choices), sweep)
    try:
        return import_module(f"hhsae_lightning.tasks.{job.config.task}").main(job) or 0.0
    except Exception as error:
        if not in_sweep or job.config.task != "run":
            raise
        job.record(error=str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}")
        print(
            f"Job {job.name} failed: {error if isinstance(error, UserError) else traceback.format_exc()}",
            file=sys.stderr,
        )
        return 0.0


def launch() -> int:
    """Run what `sys.argv` asks for, and return the exit status."""
    register()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come up to `__main__`, which words them
    entry = hydra.main(str(CONF), "config", version_base="1.3")(run_job)
    flags = get_args_parser().parse_intermixed_args()
    if flags.config_path or flags.config_name or flags.cfg or flags.info or flags.hydra_help:
        entry()  # Hydra's own modes, and main configs that the preflight does not know
        return 0
    folder = flags.config_dir and str(Path(flags.config_dir).absolute())
    plan = preflight(flags.overrides + ([f"hydra.searchpath=[{folder!r}]"] if folder else []), flags.multirun)
    if not flags.multirun or plan.task != "run":
        entry()
        return 0

    from hhsae_lightning.tasks.compare import write_dashboard

    overrides = [override for override in flags.overrides if not override.startswith("hydra.sweep.dir=")]
    sys.argv[1:] = ["-m", *overrides, f"swept={plan.swept!r}", f"hydra.sweep.dir={str(plan.sweep_dir)!r}"]
    sys.argv += ["--config-dir", folder] if folder else []
    try:
        entry()
    finally:
        failed = write_dashboard(plan.sweep_dir, plan.sweep_dir)
    return int(failed > 0)
