"""The commands that pages and messages advise, for a POSIX shell. They run as printed, and overwrite no file."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from hhsae_lightning.check.advice import Commands
from hhsae_lightning.discovery.membership import ByMotif
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.labels import label_key
from hhsae_lightning.storage import models, runs
from hhsae_lightning.tasks.arguments import kept
from hhsae_lightning.tasks.config import LABEL, SAVED, SPELLING, reads
from hhsae_lightning.tasks.job import Job

READING = ("data.", "history", "force", *SAVED)  # how the keys start that say how the rows are read
OF_A_FILE = (*SPELLING, *LABEL, *SAVED, "data.vectors", "data.time_zone")
OF_THE_OLD_FILE = (
    "data.name", "data.sheet", "data.skip", "data.vectors", "data.id", "data.group", "data.time", "data.weight",
    "data.drop", "data.test_from", "data.split", "data.domain", "data.source", "data.target", "discovery.examples",
    "subtypes.truth", "data.answers", "data.expected_share",
)  # fmt: skip


def by_key(overrides: Iterable[str]) -> dict[str, str]:
    return {override.partition("=")[0].lstrip("+~"): override for override in overrides}


def spelled(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{spelled(item)}' for key, item in value.items() if item is not None)}}}"
    if isinstance(value, list):
        return f"[{','.join(map(spelled, value))}]"
    return str(value).lower() if isinstance(value, bool) else kept(str(value))


def typed(settings: dict[str, object]) -> dict[str, str]:
    """As overrides by key. A value that is None or empty is left out."""
    given = {key: value for key, value in settings.items() if value not in (None, [], {})}
    return {key: f"{'++' * isinstance(value, dict)}{key}={spelled(value)}" for key, value in given.items()}


def command(overrides: Iterable[str]) -> str:
    return f"python -m hhsae_lightning {shlex.join(overrides)}"


def free(path: Path) -> Path:
    """`path`, with a number if something has that name already."""
    names = (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))
    return next(name for name in names if not name.exists())


def using(job: Job, task: str, **settings: object) -> str:
    """The command of a task on the `job`'s model and rows, unless `settings` name others. It reads them alike."""
    given = by_key(job.overrides) | typed({"allow_import": job.needs_import or None})
    own = {"task": task, "model_dir": job.config.model_dir, "input": job.config.input} | settings
    reading = [given[key] for key in given if key.startswith(READING) and reads(task, key)]
    return command([*typed({key: value for key, value in own.items() if reads(task, key)}).values(), *reading])


def with_answers(overrides: list[str], model: Model, rows: str, answers: Path) -> str:
    """The command that trained the `model`, with one more file of `answers`. A fit in Python has no such command."""
    given = by_key(overrides) or typed({"data": "table", "data.path": rows, "data.label": model.label.name})
    earlier = given.get("data.answers", "=[]").partition("=[")[2].removesuffix("]")
    files = ",".join(filter(None, [earlier, kept(str(answers))]))
    return command((given | {"data.answers": f"data.answers=[{files}]"}).values())


def next_steps(job: Job, model: Model, folder: Path, rows: str | None, has_questions: bool = False) -> dict[str, str]:
    """What a report advises for the `model` in `folder`, by task. `rows` is the file that it was made on, if any."""
    folder, outputs = folder.absolute(), {}
    next_round = {}
    if rows and model.partial_labels and has_questions:
        answers = Path(f"round{len(job.config.data.answers) + 1}.csv")
        next_round = {"answers": str(answers), "run": with_answers(job.overrides, model, rows, answers)}
    elif rows and model.partial_labels:
        outputs["search"] = "questions.csv"
    elif rows and has_questions:
        outputs["review"] = "reviewed"
    elif rows and model.kinds and isinstance(model.kinds.membership, ByMotif):
        outputs["ask"] = "questions.csv"
    outputs |= {"score": "scored.csv"} if rows and (model.kinds or model.risk) else {}
    outputs |= {"export": "rules.sql"} if any(kind.rule for kind in model.kinds or ()) else {}
    given = {"model_dir": folder, "input": rows and Path(rows).expanduser().absolute(), "answers": "answers.csv"}
    start = "" if folder.name == runs.MODEL else f"{folder.name}-"  # other models may lie beside a review's
    paths = {task: free(folder.parent / (start + name)) for task, name in outputs.items()}
    return {task: using(job, task, **given, output=path) for task, path in paths.items()} | next_round


@dataclass(frozen=True)
class ShellCommands(Commands):
    job: Job  # of the check, in whose folder they write

    def first_training(self) -> dict[str, str]:
        """What was typed, as the model or else its run folder says. A fit in Python has its parameters instead."""
        model, folder = self.model, models.find(Path(str(self.job.config.model_dir))).resolve()
        record = runs.record_in(folder.parent / runs.JOB) if folder.name == runs.MODEL else {}
        if "data.path" in (first := by_key(model.overrides or record.get("overrides", []))):
            return {key: first[key] for key in first if key not in OF_THE_OLD_FILE}
        params = model.estimator.get("params", {})
        data = {key: params.get(key) for key in ("categorical", "text", "encoder")} | (params.get("history") or {})
        positive = model.label.positive
        data |= {"label": model.label.name, "positive": None if label_key(positive) == "1" else positive}
        data |= {"protected": model.protected} | (model.label.rule or {})
        settings = {"data": "table", "discovery.cohort": (model.kinds and model.kinds.cohort) or None}
        return typed(settings | {f"data.{key}": value for key, value in data.items()})

    def retrain(self) -> str:
        """The roles are those that the check found, and every column that the model did not use stays out."""
        config, given, table = self.job.config, by_key(self.job.overrides), self.table
        roles = {"id": table.id, "group": table.group, "time": table.time, "weight": table.source.weight}
        new = {f"data.{key}": value for key, value in (roles | {"drop": self.unused(), "path": config.input}).items()}
        own = self.first_training() | {key: given[key] for key in given if key in OF_A_FILE}
        tables = [f"++{given[key].lstrip('+')}" for key in given if key.startswith("data.tables")]  # they are merged
        return command([*(own | typed(new | {"discovery.keep": config.model_dir})).values(), *tables])

    def drop(self, kind: int) -> str:
        edits, output = (free(self.job.folder / name) for name in (f"drop-{kind}.yaml", f"without-{kind}"))
        review = using(self.job, "review", edits=edits, output=output)
        return f"echo 'drop: [{kind}]' > {shlex.quote(str(edits))} && {review}"

    def locate(self, column: str) -> str:
        return using(self.job, "check", by=[column])

    def score(self) -> str:
        return using(self.job, "score", output=free(self.job.folder / "scored.csv"))

    def candidates(self) -> str:
        return using(self.job, "check", output=free(self.job.folder / "candidates-to-label.csv"))
