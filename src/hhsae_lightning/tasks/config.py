"""The whole configuration, and what each task reads of it. The defaults are those of the settings classes."""

import copy
import hashlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from importlib import import_module
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf, open_dict

from hhsae_lightning.analysis.settings import RunSettings
from hhsae_lightning.data import domains
from hhsae_lightning.data.settings import TableSettings
from hhsae_lightning.decisions.budget import Budget, needs_budget
from hhsae_lightning.errors import UserError, check_choice, check_range, suggestion
from hhsae_lightning.model.settings import KEYS as MODEL_KEYS
from hhsae_lightning.reading.settings import ReadSettings
from hhsae_lightning.tasks.arguments import text_keys

ALWAYS = ("task", "threads", "hydra", "experiment", "search")
SPELLING = tuple(f"data.{setting.name}" for setting in fields(ReadSettings))  # of a file
SAVED = ("allow_import",)
ROLES = ("label", "positive", "negative", "prediction", "id", "group", "time", "weight", "max_others")
ROWS = (*SAVED, *SPELLING, "history", "data.tables", "data.vectors", "data.time_zone")  # for a file and a saved model
LABELLED = (*ROWS, "seed", *(f"data.{key}" for key in ROLES))
FILES, LABEL = ("model_dir", "input", "output"), ("data.label", "data.positive")
KNOBS = ("rows", "module", "intensity", "atoms", "carriers")
TRAINING = ("data", "model", "ablation", "trainer", "callbacks", "optimizer", "scheduler", "logger", "seed")
STAGES = {"probes": "probes", "discovery": "discovery", "risk": "risk", "synthesis": "discovery"}  # key: its reader
DECIDING = ("costs", "threshold")
TOP_LEVEL_PARTS = ("optimizer", "scheduler")  # config groups on the command line, and the model's settings in code


@dataclass(frozen=True)
class Task:
    """What a task reads is listed, so that a setting which would do nothing gets a warning."""

    entry: str  # its file in tasks/, and its function
    needs: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()  # a key stands for those below it too


TASKS = {
    "run": Task(
        "run:main", (), (*TRAINING, *STAGES, *SAVED, "stages", "subtypes", "report", "objective", "paper", *DECIDING)
    ),
    "inspect": Task("inspect:main", (), ("data", "model", "seed", "discovery.examples", "subtypes.truth")),
    "score": Task("score:main", FILES, (*ROWS, *LABEL, "data.id", "budget", "value", "once_per", "force", "threshold")),
    "recourse": Task("outputs:recourse", FILES, (*ROWS, "change", "threshold")),
    "sample": Task("outputs:sample", ("model_dir", "output"), (*ROWS, *LABEL, "synthesis", "seed", "input", *KNOBS)),
    "review": Task("review:main", FILES, (*LABELLED, "edits", "answers", "force")),
    "search": Task("search:main", FILES, (*ROWS, "seed", "data.label", "data.id", "rows", "force")),
    "ask": Task("review:write_questions", FILES, (*LABELLED, "rows", "force")),
    "check": Task("check:main", ("model_dir", "input"), (*LABELLED, "by", "strict", "report", "output", "threshold")),
    "export": Task("outputs:export", ("model_dir", "output"), (*SAVED, "form", "dialect", "table", "threshold")),
    "compare": Task("compare:main", ("runs",)),
    "publish": Task("publish:main", ("runs",), ("logger.project", "logger.entity")),
}


def reads(name: str, key: str) -> bool:
    """Whether the task reads the key, or something below it: `data=table` matters to one that reads `data.sep`."""
    task, key = TASKS[name], key.replace("/", ".") + "."
    return any(key.startswith(f"{own}.") or own.startswith(key) for own in (*ALWAYS, *task.needs, *task.reads))


def ignored_settings(name: str, keys: list[str], wants: Callable[[str], bool]) -> list[str]:
    """Warnings about the `keys` that the user set. `wants` says whether a stage runs."""
    warnings = []
    for key in dict.fromkeys(keys):
        group = key.split(".")[0]
        if name == "run" and key == "model_dir":
            warnings.append(
                "task=run ignores model_dir: it trains a new model. "
                "To keep an earlier model's kinds, give discovery.keep=DIR. To use that model, give task=score."
            )
        elif not reads(name, key):
            readers = " or ".join(f"task={other}" for other in TASKS if reads(other, key))
            warnings.append(f"task={name} ignores {key}." + (f" It is for {readers}." if readers else ""))
        elif name == "run" and group in STAGES and not wants(STAGES[group]):
            warnings.append(f"{key} is ignored, because {group} is not among the stages.")
    return warnings


@dataclass(frozen=True)
class LoggerSettings:
    kind: str | None = "wandb"  # or csv, or none; a `_target_` beside it names any other Lightning logger
    online: bool = False
    project: str = "${oc.env:WANDB_PROJECT,hhsae}"
    entity: str | None = "${oc.env:WANDB_ENTITY,null}"
    rows: bool = False  # also send the maps, whose points are single rows

    def __post_init__(self) -> None:
        check_choice("logger.kind", self.kind, ["wandb", "csv", "none", None])


@dataclass(frozen=True)
class Config(RunSettings):
    task: str = "run"
    threads: int | None = None  # by default every core, or a parallel job's share
    objective: str | None = None  # a sweeper's; by default val/auc, val/risk_auc or val/explained_variance
    paper: str | None = None  # mimic or ieee: whose published figures the dashboard shows
    ablation: str = "full"  # set by its config group
    swept: list[str] = field(default_factory=list)  # set by a multirun: the keys that differ between its jobs

    data: Any = None
    callbacks: dict[str, Any] = field(default_factory=dict)  # Lightning's, by name, each with a `_target_`
    logger: LoggerSettings = field(default_factory=LoggerSettings)

    # The other tasks
    model_dir: str | None = None
    input: str | None = None  # rows to score; or, for task=sample, real rows to turn the knobs on
    history: str | None = None  # for a model of a log: the rows that came before the input
    output: str | None = None  # the file or folder to write; for task=check, a file of the candidates' rows
    rows: int | None = None  # to sample, by default 1000; or to ask about, by default 20
    module: int | None = None
    intensity: float | None = None
    atoms: Any = None  # {atom: activation to add}
    carriers: str | None = None
    runs: str | None = None
    budget: str | None = None  # task=score: how many rows can be looked at, as 200 or 1%
    value: str | None = None  # task=score: a column of amounts, so that the budget goes by risk times amount
    once_per: str | None = None  # task=score: a column, such as the customer, each of whose values gets one alert
    edits: str | None = None  # task=review: a YAML file
    answers: str | None = None  # task=review: the file of task=ask, filled in
    by: list[str] = field(default_factory=list)  # task=check: columns whose groups each get the main figures
    change: list[str] = field(default_factory=list)  # task=recourse: the columns that may change
    strict: bool = False  # task=check: exit with an error when something no longer holds
    force: bool = False  # score rows that the model cannot judge, such as a log with no history
    form: str = "rules"  # task=export: what the SQL holds: the kinds' rules, or the model
    dialect: str = "duckdb"  # task=export: of the SQL
    table: str = "input"  # task=export: what the SQL selects from
    allow_import: bool = False  # let a saved model import the classes of its own activation and network

    # Not settings: `to_config` puts here what stands beside a `_target_` in `data` or `logger`
    own_data: dict[str, Any] = field(default_factory=dict)
    own_logger: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("task", self.task, TASKS)
        check_choice("paper", self.paper, [None, "mimic", "ieee"])
        check_range(self, "", "seed", 0, 2**31 - 1000)
        check_range(self, "", "threads rows", 1)
        if self.atoms is not None and not isinstance(self.atoms, dict):
            raise UserError(f"atoms is {self.atoms!r}. Write it as 'atoms={{17:2.0,40:-1}}', with the quotes.")
        if self.task == "score":
            needs_budget(self.budget, self.value, self.once_per)
        if self.budget is not None:
            Budget.parse(self.budget)
        if missing := [key for key in TASKS[self.task].needs if getattr(self, key) is None]:
            raise UserError(f"task={self.task} needs {' '.join(f'{key}=...' for key in missing)}. See --help.")
        if self.task == "check" and self.output and not self.report.rows:
            raise UserError(
                "output lists the candidates' rows, which report.rows=false forbids. Leave out one of them."
            )
        if self.task == "review" and self.edits is None and self.answers is None:
            raise UserError("task=review needs edits=... or answers=.... See --help.")
        if self.objective and not self.objective.startswith("val/"):
            raise UserError(f"objective={self.objective} is not a validation metric. Use val/auc or val/risk_auc.")

    @property
    def preparation(self) -> tuple[bool, bool, dict[str, str], list[str]]:
        """The arguments of `Source.prepare`."""
        unseen = {"discovery.examples": self.discovery.examples, "subtypes.truth": self.subtypes.truth}
        hide = {setting: name for setting, name in unseen.items() if name is not None}
        return self.model.one_hot, self.model.missing_flags, hide, self.risk.ordered

    def wants(self, stage: str) -> bool:
        return super().wants(stage) or (stage == "probes" and self.objective == "val/auc")

    def record(self) -> dict[str, Any]:
        """As plain values, in the shape in which they were given."""
        settings = asdict(self)
        settings["data"] |= settings.pop("own_data")
        settings["model"] |= settings["model"].pop("module") or {}
        settings["logger"] |= settings.pop("own_logger")
        return settings


def domain(kind: str) -> Any:
    """The DataModule that a file of `data/domains` defines, whatever it is called."""
    from hhsae_lightning.data.module import DataModule  # it brings Lightning, which a saved model has no use for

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


def register(every_domain: bool = True) -> dict[str, bool]:
    """Tell Hydra the settings classes, and return their `text_keys`. The domains' cost the import of Lightning."""
    store = ConfigStore.instance()
    schema = unfrozen(Config)
    with open_dict(schema), open_dict(schema.model):
        del schema["own_data"], schema["own_logger"], schema.model["module"]
        for part in TOP_LEVEL_PARTS:
            schema[part] = schema.model.pop(part)
    for group in (schema.logger, schema.model):  # a `_target_`'s arguments may stand here; `to_config` finds the typos
        OmegaConf.set_struct(group, False)
    store.store("schema", schema)
    store.store("table_schema", unfrozen(TableSettings), "data")
    keys = dict([*text_keys(Config), *text_keys(TableSettings, "data.")])
    for file in pkgutil.iter_modules(domains.__path__) if every_domain else ():
        settings = domain(file.name).Settings
        store.store(f"{file.name}_schema", unfrozen(settings(kind=file.name)), "data")
        keys.update(text_keys(settings, "data."))
    OmegaConf.register_new_resolver("job_folder", job_folder, replace=True)
    return keys


def split_data(tree: DictConfig) -> dict[str, Any]:
    """With a `_target_` in `data`, return it and the keys that were set. `tree` keeps those that a table has."""
    given: Any = OmegaConf.to_container(tree.data)
    if "_target_" not in given:
        return {}
    schema: Any = OmegaConf.get_type(tree.data)
    defaults = asdict(schema(kind=given["kind"])) if schema is not dict else {}
    own = {key: value for key, value in given.items() if key not in defaults or value != defaults[key]}
    known = {setting.name for setting in fields(TableSettings)}
    tree.data = OmegaConf.merge(unfrozen(TableSettings), {key: own[key] for key in known & set(own)})
    return own


def split_own(tree: DictConfig, group: str, known: list[str]) -> dict[str, Any]:
    """Take out of a group of `tree` its `_target_` and the keys that are that class's own, and return them."""
    given: Any = OmegaConf.to_container(tree[group])
    own = {key: value for key, value in given.items() if key not in known}
    for key in own:
        if "_target_" not in own:
            near = suggestion(f"{group}.{key}", [f"{group}.{name}" for name in known])
            raise UserError(f"There is no setting '{group}.{key}'.{near} --cfg job lists them.")
        del tree[group][key]
    return own


def to_config(tree: DictConfig) -> Config:
    """Runs every settings class's own checks."""
    tree = copy.deepcopy(tree)
    with open_dict(tree), open_dict(tree.model):
        tree.pop("hydra", None)
        OmegaConf.resolve(tree)
        own_data = split_data(tree)
        own_logger = split_own(tree, "logger", [setting.name for setting in fields(LoggerSettings)])
        tree.model["module"] = split_own(tree, "model", MODEL_KEYS)
        for part in TOP_LEVEL_PARTS:
            spec = tree.pop(part)
            tree.model[part] = None if spec == {"_target_": None} else spec
    config = OmegaConf.to_object(tree)
    assert isinstance(config, Config)
    return replace(config, own_data=own_data, own_logger=own_logger)
