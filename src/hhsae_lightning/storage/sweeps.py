"""A sweep's folder holds the jobs of its latest command. Earlier ones move out, and are never deleted."""

import re
import time
from contextlib import nullcontext
from pathlib import Path

from hhsae_lightning.errors import UserError
from hhsae_lightning.storage.runs import JOB, claim, read_json

BEST = "optimization_results.yaml"  # a search's, which goes with its trials
JOB_FOLDER = re.compile(r"(.*-)?[0-9a-f]{6}")


def attempts(root: Path) -> dict[Path, str | None]:
    """Each sweep job's folder below `root`, with the mark of the last attempt at it. Single runs are left out."""
    found = {}
    for path in root.rglob(JOB):
        try:
            job = read_json(path)
        except UserError:
            continue  # the dashboard lists it as damaged
        # The first release did not say which jobs were a sweep's, but named their folders so.
        if job.get("in_sweep", JOB_FOLDER.fullmatch(path.parent.name)) and not in_another_sweep(path.parent, root):
            found[path.parent] = job.get("attempt")
    if (root / BEST).exists():
        found[root / BEST] = str((root / BEST).stat().st_mtime_ns)
    return found


def in_another_sweep(folder: Path, root: Path) -> bool:
    between = [parent for parent in folder.parents if root in parent.parents]
    return folder == root or any((parent / "multirun.yaml").exists() for parent in between)


def set_aside(root: Path, folders: list[Path]) -> Path:
    """Move job folders to a folder beside `root`, so that `root` can be shared whole, and return that one."""
    aside = root.with_name(f"{root.name}.earlier") / time.strftime("%Y-%m-%d_%H-%M-%S")
    for folder in folders:
        target = aside / folder.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        with claim(folder) if folder.is_dir() else nullcontext():
            folder.rename(target)
    return aside
