"""One job of a command, and what it may overwrite: never its own input, or a file that the user did not name."""

import math
import re
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hhsae_lightning.data.table import SIMULATED
from hhsae_lightning.errors import UserError, check_choice
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.cells import as_text, fold
from hhsae_lightning.reading.files import read_parts
from hhsae_lightning.reading.paths import find_files
from hhsae_lightning.reading.settings import ReadSettings
from hhsae_lightning.storage import models, runs
from hhsae_lightning.tasks.config import Config, reads
from hhsae_lightning.writing import write_text

INPUTS = ("input", "carriers", "history", "edits", "answers")  # settings that name a file, a folder or a pattern
DATA_INPUTS = ("path", "vectors")
LARGEST_QUESTIONS = 20_000_000  # bytes
OBJECTIVES = ("val/auc", "val/risk_auc", "val/explained_variance")
OTHER_FOLDER = "Give another hydra.run.dir."


def inputs_of(config: Config) -> dict[str, object]:
    """What each setting says is read."""
    tables = getattr(config.data, "tables", {})
    return {
        **{key: getattr(config, key, None) for key in INPUTS},
        **{f"data.{key}": getattr(config.data, key, None) for key in DATA_INPUTS},
        **{f"data.answers[{n}]": path for n, path in enumerate(getattr(config.data, "answers", []))},
        **{f"data.tables.{name}": table.get("path") for name, table in tables.items() if isinstance(table, dict)},
    }


def spare_inputs(inputs: Mapping[str, object], replaced: Iterable[Path]) -> None:
    """Refuse to replace a file that is read, under any of its names, or as a part of a folder or a pattern."""
    existing = [path for path in replaced if path.is_file()]
    for setting, location in inputs.items() if existing else ():
        files = []
        with suppress(UserError):  # a wrong path is named by the reader
            files = find_files(Path(str(location)).expanduser()) if location else []
        for path in existing:
            if any(path.samefile(file.path) for file in files):
                raise UserError(f"This would overwrite {path}, which is read as {setting}={location}. Write elsewhere.")


def output_of(config: Config) -> list[Path]:
    return [Path(str(config.output)).expanduser()] if config.output and reads(config.task, "output") else []


def spare_answers(replaced: Iterable[Path]) -> None:
    """Refuse to replace a file of questions in which answers were typed, however a spreadsheet has saved it since."""
    for path in (path for path in replaced if path.is_file() and path.stat().st_size < LARGEST_QUESTIONS):
        for encoding in (ReadSettings.encoding, "latin-1"):
            try:
                rows = next(read_parts(path, ReadSettings(header=True, encoding=encoding))).rows
            except UserError:
                continue
            names = [fold(name).rstrip("_") for name in rows]
            is_questions = "answer" in (names if "stands_for" in names else names[-1:])
            if is_questions and as_text(rows.iloc[:, -1 - names[::-1].index("answer")], [""]).drop_null():
                raise UserError(f"This would overwrite the answers in {path}. Move that file, or write elsewhere.")
            break


def is_reviewed(folder: Path) -> bool:
    """Whether the model in `folder` was written by a review, and not by a training."""
    kinds = runs.record_in(folder / models.INDEX).get("kinds") or {}
    return len(kinds.get("edits", [])) > kinds.get("inherited_edits", 0)


def check_review_folder(output: Path, source: Path) -> None:
    """An earlier review's folder may be replaced, but no other model."""
    if output.resolve() == source.resolve():
        raise UserError(f"output={output} is the model that is edited, which never changes. Name a new folder.")
    run = output.parent if output.name == runs.MODEL else output
    if output.is_file() or runs.is_own(run):
        raise UserError(f"output={output} is a file, or belongs to a run. Name a new folder.")
    if (output / runs.REPORT).exists() and not is_reviewed(output):
        raise UserError(f"output={output} holds a {runs.REPORT} that is not an earlier review's. Name a new folder.")
    for folder in (output, output / runs.MODEL):
        if (folder / models.INDEX).exists() and not (folder == output and is_reviewed(folder)):
            raise UserError(f"output={output} holds a model that is not an earlier review's. Name a new folder.")


def check_run_folder(folder: Path, task: str) -> None:
    """A run or a check replaces an earlier one of ours, and nothing else."""
    if task == "run" and (folder / models.INDEX).exists():
        raise UserError(f"{folder} is a model's own folder, and would still open that model. {OTHER_FOLDER}")
    if runs.is_own(folder):
        if task == "check" and ((folder / runs.MODEL).is_dir() or (folder / runs.JOB).exists()):
            raise UserError(f"{folder} holds a training run, which this would overwrite. {OTHER_FOLDER}")
        return
    names = [runs.RESULTS, runs.REPORT, runs.SCORES, runs.JOB, *[f"{runs.MODEL}/{models.INDEX}"] * (task == "run")]
    if found := [name for name in names if (folder / name).exists()]:
        raise UserError(f"{folder / found[0]} is not from an earlier run, and this would overwrite it. {OTHER_FOLDER}")


def check_dashboard_folder(folder: Path, setting: str) -> None:
    page = folder / runs.DASHBOARD
    if not (page.is_file() and b"HH-SAE dashboard" in page.read_bytes()):
        for path in filter(Path.exists, [page, *folder.glob("comparison/*")]):
            raise UserError(f"{path} is not from an earlier dashboard, and may be overwritten. Give another {setting}.")


def check_overwrites(config: Config, folder: Path) -> None:
    """`folder` is the job's."""
    replaced = output_of(config)
    spare_answers([*replaced, *[folder / "tables/questions.csv"] * (config.task == "run")])
    if config.task in ("run", "check"):
        check_run_folder(folder, config.task)
        replaced = [*replaced, *runs.own_files(folder)]
    elif config.task == "compare":
        check_dashboard_folder(folder, "hydra.run.dir")
    elif config.task == "review":
        check_review_folder(replaced[0], models.find(Path(str(config.model_dir))))
    spare_inputs(inputs_of(config), replaced)


@dataclass(frozen=True)
class Job:
    config: Config
    folder: Path
    overrides: list[str]
    choices: dict[str, str]  # the option taken in each config group
    sweep: Path | None = None
    hydra_files: dict[str, str] = field(default_factory=dict)  # Hydra's record of the job, by path in its folder
    files_fingerprint: str | None = None  # taken before the files are read
    started: float = field(default_factory=time.perf_counter)

    @property
    def name(self) -> str:
        """What sets it apart in its sweep."""
        own = [override for override in self.overrides if override.split("=")[0].lstrip("+") in self.config.swept]
        return " ".join(own) or self.folder.name

    @property
    def needs_import(self) -> bool:
        """Whether the model that it trains may hold a class of the user's."""
        return any(re.match(r"\+*model\.\S*_target_", override) for override in self.overrides)

    def model(self) -> Model:
        return load_model(self.config)

    def objective(self, metrics: dict[str, Any]) -> float | None:
        """None makes a search count the trial as failed."""
        name = self.config.objective or next((own for own in OBJECTIVES if own in metrics), OBJECTIVES[0])
        if self.sweep is not None and self.choices.get("hydra/sweeper") != "basic":
            check_choice("objective", name, [own for own in metrics if own.startswith("val/")])
        value = metrics.get(name)
        return value if value is not None and math.isfinite(value) else None

    def skip(self) -> dict[str, Any]:
        """Count the finished run in its folder as this attempt, and return its metrics."""
        print(f"Job {self.name} is already finished: skipped.")
        write_text(self.folder / runs.JOB, self.trace())
        return runs.earlier_results(self.folder)["metrics"]

    def trace(self, **facts: str) -> str:
        """The text of `job.json`. `attempt` lets a sweep tell its own jobs from those of an earlier one."""
        own = {"name": self.name, "overrides": self.overrides, "in_sweep": self.sweep is not None}
        return runs.to_json({**own, "attempt": uuid.uuid4().hex, **facts})


def load_model(config: Config) -> Model:
    """The model of `model_dir`."""
    model = models.load(Path(str(config.model_dir)), config.allow_import)
    model = model.at(config.threshold) if reads(config.task, "threshold") else model
    if model.history is not None:  # it remembers where its related tables are
        tables = {f"data.tables.{table.name}": table.source.get("path") for table in model.history.related}
        spare_inputs(tables, output_of(config))
    if model.simulated:
        print(SIMULATED)
    return model
