"""Under DDP, Lightning starts the other processes by running this program again. They must run this very job."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.core.hydra_config import HydraConfig
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import read_write

from hhsae_lightning.tasks.job import Job


def is_helper(job: Job) -> bool:
    """Whether this process only helps to train, and leaves the rest of the job to the first one."""
    return job.config.trainer.processes > 1 and rank_zero_only.rank > 0  # type: ignore[attr-defined]


@contextmanager
def as_single_run(job: Job) -> Iterator[None]:
    """Lightning passes on `sys.argv` and `hydra.run.dir`. In a sweep, neither is the job's own until it is set here."""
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
