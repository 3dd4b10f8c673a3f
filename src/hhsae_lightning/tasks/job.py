"""One job of a command: its settings, its folder, and its place in a sweep."""

import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.storage import models, runs
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.overwrites import output_of, spare_inputs


@dataclass(frozen=True)
class Job:
    config: Config
    folder: Path
    overrides: list[str]
    choices: dict[str, str]  # the option taken in each config group
    sweep: Path | None = None
    hydra_files: dict[str, str] = field(default_factory=dict)  # Hydra's record of the job, by path in its folder
    started: float = field(default_factory=time.perf_counter)

    @property
    def name(self) -> str:
        """What sets it apart in its sweep."""
        own = [override for override in self.overrides if override.split("=")[0].lstrip("+") in self.config.swept]
        return " ".join(own) or self.folder.name

    def model(self) -> Model:
        return load_model(self.config)

    def trace(self, **facts: str) -> str:
        """The text of `job.json`. `attempt` lets a sweep tell its own jobs from those of an earlier one."""
        own = {"name": self.name, "overrides": self.overrides, "in_sweep": self.sweep is not None}
        return runs.to_json({**own, "attempt": uuid.uuid4().hex, **facts})


def load_model(config: Config) -> Model:
    """The model of `model_dir`."""
    folder = models.find(Path(str(config.model_dir)))
    model = models.load(folder, config.allow_import)
    if model.history is not None:  # it remembers where its related tables are
        tables = {f"data.tables.{table.name}": table.source.get("path") for table in model.history.related}
        spare_inputs(tables, output_of(config))
    if model.simulated:
        print(terminal.SIMULATED)
    if runs.is_unfinished(folder):
        terminal.warn(f"The run that saved {folder} did not finish, so the model may lack its kinds or its risk score.")
    return model
