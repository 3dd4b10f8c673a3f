"""Around a sweep's jobs: hold its folder, move out what is left of earlier sweeps, and end with the dashboard."""

from collections.abc import Callable
from pathlib import Path

from hhsae_lightning.errors import UserError
from hhsae_lightning.storage import runs, sweeps
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.compare import write_dashboard
from hhsae_lightning.tasks.preflight import Plan


def retire(root: Path, folders: list[Path]) -> None:
    try:
        aside = sweeps.set_aside(root, folders)
    except (OSError, UserError) as error:
        terminal.warn(f"Jobs of an earlier sweep stay in {root} and on its dashboard: {error}")
    else:
        terminal.warn(f"Moved the jobs of an earlier sweep ({len(folders)}) out of this one's folder, to {aside}")


def run_sweep(launch: Callable[[], None], plan: Plan) -> int:
    """Returns the exit status."""
    root = plan.sweep_dir
    with runs.claim(root):
        before = sweeps.attempts(root)
        try:
            launch()
            earlier = [folder for folder, attempt in sweeps.attempts(root).items() if before.get(folder, "") == attempt]
            if earlier and not plan.continues:
                retire(root, earlier)
        except ValueError:
            # A search in which every trial failed has no best one. The dashboard gives the causes.
            finished, failures = runs.find_runs(root)
            if finished or failures.empty:
                raise
        finally:
            failed = write_dashboard(root, root)
    return int(failed > 0)
