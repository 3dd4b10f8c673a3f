"""A run folder: `results.json`, `tables/*.csv`, and the test scores that pair one run with another."""

import filecmp
import json
import math
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.notices import DataWarning
from hhsae_lightning.writing import write_table, write_text

FORMAT = 1
RESULTS, JOB, SCORES, REPORT = "results.json", "job.json", "test_scores.parquet", "report.html"
MODEL, DASHBOARD = "model", "dashboard.html"
UNFINISHED = "unfinished-run"  # a new run's files wait here, until all of them can replace the finished run's
STOPPED = "It was stopped, or is still running."
TEXT = [
    "name", "column", "columns", "feature", "features", "typical", "background", "bin", "id", "truth", "motifs",
    "atoms", "reading", "rule", "level", "relation", "condition", "module_name", "name_condition", "family_name",
    "text", "reasons", "group",
]  # fmt: skip


def plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(content: dict[str, Any]) -> str:
    return json.dumps(plain(content), indent=1, ensure_ascii=False, allow_nan=False)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


@dataclass
class Run:
    folder: Path
    results: dict[str, Any]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    scores: pd.DataFrame | None = None  # `y`, `group`, and a column of logits per probe

    def table(self, name: str) -> pd.DataFrame:
        """Empty if the stage that makes it did not run."""
        return self.tables.get(name, pd.DataFrame())

    def write(self, pages: dict[str, str] | None = None) -> None:
        """Replace the run that is in the folder, if any. `pages` are further text files, by path.

        Every file is written aside first, so an error or a full disk leaves the earlier run whole. A model that waits
        in `unfinished-run/` moves in with them. `results.json` is written last: a folder that has it is finished.
        """
        staging = self.folder / UNFINISHED
        results = to_json({"format": FORMAT, **self.results, "tables": sorted(self.tables)})
        files = {f"tables/{name}.csv": table for name, table in self.tables.items()}
        files |= {} if self.scores is None else {SCORES: self.scores}
        for name, table in files.items():
            write_table(staging / name, table)
        for name, text in (pages or {}).items():
            write_text(staging / name, text)

        earlier = own_files(self.folder)
        (self.folder / RESULTS).unlink(missing_ok=True)
        for path in earlier:
            path.unlink(missing_ok=True)
        for name in files:
            if (self.folder / name).exists() and not filecmp.cmp(self.folder / name, staging / name, shallow=False):
                move_aside(self.folder / name)
        if (staging / MODEL).is_dir():
            from hhsae_lightning.storage.models import move  # which imports this file

            move(staging / MODEL, self.folder / MODEL)
        for name in (*files, *(pages or {})):
            (self.folder / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(self.folder / name)
        write_text(self.folder / RESULTS, results)
        discard_unfinished(self.folder)

    @classmethod
    def read(cls, folder: Path) -> "Run":
        results = read_json(folder / RESULTS)
        try:
            if results["format"] > FORMAT:
                raise ValueError(f"it has format {results['format']}; upgrade hhsae-lightning")
            tables = {name: read_table(folder / "tables" / f"{name}.csv") for name in results["tables"]}
            return cls(
                folder, results, tables, pd.read_parquet(folder / SCORES) if (folder / SCORES).exists() else None
            )
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"Cannot read the run in {folder}: {error}") from error


def read_table(path: Path) -> pd.DataFrame:
    types = str if path.stem == "questions" else dict.fromkeys(TEXT, str)  # questions have the user's own columns
    table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    return table.replace(r"^'(?=[=+@-])", "", regex=True)  # the quote that kept it from being a formula


def record_in(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged, or holds no JSON object."""
    try:
        content = read_json(path)
    except UserError:
        return {}
    return content if isinstance(content, dict) else {}


def earlier_results(folder: Path) -> dict[str, Any]:
    """Empty if the folder holds no finished run, a damaged one, or the `results.json` of another program."""
    results = record_in(folder / RESULTS)
    return results if "hhsae_lightning" in str(results.get("versions")) and "format" in results else {}


def is_own(folder: Path) -> bool:
    """Whether a run or a check has written to `folder`, even if it did not finish."""
    return bool(earlier_results(folder)) or "overrides" in record_in(folder / JOB) or (folder / UNFINISHED).is_dir()


def own_files(folder: Path) -> list[Path]:
    """The pages and tables of the run that is here, and no file of the user's."""
    tables = [folder / "tables" / f"{Path(name).name}.csv" for name in earlier_results(folder).get("tables", [])]
    return [folder / REPORT, folder / SCORES, *tables]


def move_aside(path: Path) -> None:
    """Keep a file of the user's that has the name of one of our tables."""
    names = (path.with_name(f"{path.stem}.earlier-{number}{path.suffix}") for number in count(1))
    aside = path.rename(next(name for name in names if not name.exists()))
    warnings.warn(DataWarning(f"{path} is no part of a finished run, and is kept as {aside.name}."), stacklevel=2)


def refuse_unfinished(model: Path) -> None:
    """The model of a run that has not reached its end may lack its kinds or its risk score."""
    folder = model.absolute().parent
    if folder.name == UNFINISHED or (
        model.name == MODEL and (folder / JOB).exists() and not (folder / RESULTS).exists()
    ):
        raise UserError(f"The run that saved {model} has not finished. Give its command again, which resumes it.")


def discard_unfinished(folder: Path) -> None:
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Be the only writer of `folder`. The system drops the lock when a process dies, so it is never stale."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another run is already writing to {folder}. Wait for it to end, or choose another folder."
        ) from None
    with lock:
        yield


def find_runs(root: Path) -> tuple[list[Run], pd.DataFrame]:
    """The finished training runs below `root`, and the folder and cause of each that is not finished."""
    runs, failed = [], []
    for folder in sorted({path.parent for name in (RESULTS, JOB) for path in root.rglob(name)}):
        try:
            job = read_json(folder / JOB) if (folder / JOB).exists() else {}
            if "error" in job or not (folder / RESULTS).exists():
                raise UserError(job.get("error", STOPPED))
            if (run := Run.read(folder)).results.get("task", "run") == "run":
                runs.append(run)
        except UserError as error:
            failed.append((str(folder.relative_to(root)), str(error)))
    return runs, pd.DataFrame(failed, columns=["folder", "cause"])
