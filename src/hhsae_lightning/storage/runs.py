"""A run folder: `results.json`, `tables/*.csv`, and the test scores that pair one run with another."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from hhsae_lightning.data.writing import write_table, write_text
from hhsae_lightning.errors import UserError

FORMAT = 1
RESULTS, JOB, SCORES, REPORT = "results.json", "job.json", "test_scores.parquet", "report.html"
TEXT = ["name", "column", "feature", "typical", "background", "bin", "id", "truth", "motifs", "atoms", "reading"]


def plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(plain(content), indent=1, ensure_ascii=False, allow_nan=False))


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

    def write(self) -> None:
        """`results.json` goes last: a folder that has it is finished."""
        for name, table in self.tables.items():
            write_table(self.folder / "tables" / f"{name}.csv", table)
        if self.scores is not None:
            write_table(self.folder / SCORES, self.scores)
        write_json(self.folder / RESULTS, {"format": FORMAT, **self.results, "tables": sorted(self.tables)})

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
    table = pd.read_csv(path, dtype=dict.fromkeys(TEXT, str), keep_default_na=False, na_values=[""])
    return table.replace(r"^'(?=[=+@-])", "", regex=True)  # the quote that kept it from being a formula


def clear(folder: Path) -> None:
    """Remove what an earlier run wrote here, and nothing else, so that two runs' files never mix."""
    if (folder / RESULTS).exists():
        tables = [
            folder / "tables" / f"{Path(name).name}.csv" for name in read_json(folder / RESULTS).get("tables", [])
        ]
        for path in (folder / RESULTS, folder / REPORT, folder / SCORES, *tables):
            path.unlink(missing_ok=True)


def find_runs(root: Path) -> tuple[list[Run], pd.DataFrame]:
    """The finished runs below `root`, and the folder and cause of each that is not."""
    runs, failed = [], []
    for folder in sorted({path.parent for name in (RESULTS, JOB) for path in root.rglob(name)}):
        try:
            job = read_json(folder / JOB) if (folder / JOB).exists() else {}
            if "error" in job or not (folder / RESULTS).exists():
                raise UserError(job.get("error", "It was stopped, or is still running."))
            runs.append(Run.read(folder))
        except UserError as error:
            failed.append((str(folder.relative_to(root)), str(error)))
    return runs, pd.DataFrame(failed, columns=["folder", "cause"])
