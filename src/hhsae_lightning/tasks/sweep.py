"""Around a sweep's jobs: hold its folder, move out what is left of earlier sweeps, and end with the dashboard."""

from collections.abc import Callable
from pathlib import Path

from hhsae_lightning.errors import UserError
from hhsae_lightning.storage import runs, sweeps
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.compare import write_dashboard
from hhsae_lightning.tasks.overwrites import check_dashboard_folder
from hhsae_lightning.tasks.preflight import Plan


def retire(root: Path, folders: list[Path]) -> None:
    try:
        aside = sweeps.set_aside(root, folders)
    except (OSError, UserError) as error:
        terminal.warn(f"Jobs of an earlier sweep stay in {root} and on its dashboard: {error}")
    else:
        terminal.warn(f"Moved the jobs of an earlier sweep out of this one's folder, to {aside}")


def run_jobs(launch: Callable[[], None], root: Path) -> list[Path]:
    """Returns what is in `root` from earlier sweeps, and is no part of this one."""

    def untouched() -> list[Path]:
        return [path for path, attempt in sweeps.attempts(root).items() if before.get(path, "") == attempt]

    before = sweeps.attempts(root)
    try:
        launch()
    except ValueError:
        # A search in which every trial failed has no best one. The dashboard gives the causes.
        own = set(sweeps.attempts(root)) - set(untouched())
        if not own or any(runs.earlier_results(folder) for folder in own):
            raise
    return untouched()


def run_sweep(launch: Callable[[], None], plan: Plan) -> int:
    """Returns the exit status."""
    root = plan.sweep_dir
    check_dashboard_folder(root, "hydra.sweep.dir")
    with runs.claim(root):
        try:
            if (earlier := run_jobs(launch, root)) and not plan.continues:
                retire(root, earlier)
        finally:
            failed = write_dashboard(root, root)
    return int(failed > 0)
