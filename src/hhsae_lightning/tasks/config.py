"""The whole configuration. Its defaults are the settings classes; the YAML files in conf/ hold what differs."""

import hashlib
import pkgutil
import re
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from hhsae_lightning.data import domains
from hhsae_lightning.data.module import DataModule
from hhsae_lightning.errors import UserError, check_choice, check_range
from hhsae_lightning.pipeline.recipe import Recipe

NEEDS = {
    "run": [],
    "inspect": [],
    "score": ["model_dir", "input", "output"],
    "sample": ["model_dir", "output"],
    "compare": ["runs"],
    "publish": ["runs"],
}


@dataclass(frozen=True)
class LoggerSettings:
    kind: str = "wandb"
    online: bool = False
    project: str = "hhsae"
    entity: str | None = None
    rows: bool = False  # also send the maps, whose points are single rows

    def __post_init__(self) -> None:
        check_choice("logger.kind", self.kind, ["wandb", "csv", "none"])


@dataclass(frozen=True)
class Config(Recipe):
    task: str = "run"
    threads: int | None = None  # by default every core, or a parallel job's share
    objective: str = "val/auc"  # the metric that a sweeper maximises
    paper: str | None = None  # mimic or ieee: whose published figures the dashboard shows
    ablation: str = "full"  # set by its config group
    swept: list[str] = field(default_factory=list)  # set by a multirun: the keys that differ between its jobs

    data: Any = None
    logger: LoggerSettings = field(default_factory=LoggerSettings)

    # The other tasks
    model_dir: str | None = None
    input: str | None = None  # rows to score; or, for task=sample, real rows to turn the knobs on
    output: str | None = None
    rows: int = 1000
    module: int | None = None
    intensity: float | None = None
    atoms: Any = None  # {atom: activation to add}
    carriers: str | None = None
    runs: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("task", self.task, NEEDS)
        check_choice("paper", self.paper, [None, "mimic", "ieee"])
        check_range(self, "", "seed", 0, 2**31 - 1000)
        check_range(self, "", "threads rows", 1)
        if self.atoms is not None and not isinstance(self.atoms, dict):
            raise UserError(f"atoms is {self.atoms!r}. Write it as 'atoms={{17:2.0,40:-1}}', with the quotes.")
        if missing := [key for key in NEEDS[self.task] if getattr(self, key) is None]:
            raise UserError(f"task={self.task} needs {' '.join(f'{key}=...' for key in missing)}. See --help.")
        if not self.objective.startswith("val/"):
            raise UserError(f"objective={self.objective} is not a validation metric. Use val/auc or val/risk_auc.")


def domain(kind: str) -> Any:
    """The DataModule that a file of `data/domains` defines, whatever it is called."""
    file = import_module(f"{domains.__name__}.{kind}")
    own = [value for value in vars(file).values() if isinstance(value, type) and value.__module__ == file.__name__]
    return next(value for value in own if issubclass(value, DataModule))


def unfrozen(settings: Any) -> DictConfig:
    """OmegaConf makes a frozen dataclass read-only, which would forbid overrides."""
    tree = OmegaConf.structured(settings)
    nodes = [tree]
    for node in nodes:
        OmegaConf.set_readonly(node, None)
        nodes += [child for child in node.values() if isinstance(child, DictConfig)]
    return tree


def job_folder(overrides: str) -> str:
    """A sweep job's folder follows from its overrides alone, so a sweep that is started again finds it."""
    short = [part for part in overrides.split(",") if re.fullmatch(r"[\w.+-]+=[\w.+-]{1,24}", part)]
    short = [part for part in short if not part.startswith(("+experiment", "data.", "logger", "report"))]
    return "-".join([",".join(short)[:100], hashlib.sha256(overrides.encode()).hexdigest()[:6]]).lstrip("-")


def register() -> None:
    store = ConfigStore.instance()
    store.store("schema", unfrozen(Config))
    for file in pkgutil.iter_modules(domains.__path__):
        store.store(f"{file.name}_schema", unfrozen(domain(file.name).Settings(kind=file.name)), "data")
    OmegaConf.register_new_resolver("job_folder", job_folder, replace=True)


def to_config(tree: DictConfig) -> Config:
    """Runs every settings class's own checks."""
    config = OmegaConf.to_object(tree)
    assert isinstance(config, Config)
    return config
