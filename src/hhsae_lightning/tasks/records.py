"""What `results.json` says of a training run."""

import os
import platform
from dataclasses import asdict
from typing import Any

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.pipeline.results import Results
from hhsae_lightning.tasks import fingerprints, terminal
from hhsae_lightning.tasks.job import Job


def run_warnings(job: Job, data: Dataset, cells: bool = True) -> list[str]:
    """Without `cells`, none of them quotes one."""
    settings, width = job.config.model, len(data.preprocessor.features)
    warnings = list(data.warnings if cells else data.warnings_without_cells)
    if settings.context != "none" and (settings.context_rank or 0) >= width:
        warnings.append(
            f"model.context_rank ({settings.context_rank}) is not below the {width} features: it is no bottleneck."
        )
    return warnings


def describe_data(data: Dataset) -> dict[str, Any]:
    table, parts = data.table, data.parts
    weighted = {
        "rows": {name: float(part.weights.sum()) for name, part in parts.items()},
        "positives": {name: float(part.weights @ part.y) for name, part in parts.items()},
    }
    return {
        "name": table.name,
        "simulated": table.simulated,
        "label": table.label.name,
        "features": len(data.preprocessor.features),
        "columns": table.features.shape[1],
        "rows": {name: len(part) for name, part in parts.items()},
        "positives": {name: int(part.y.sum()) for name, part in parts.items()},
        "weighted": None if table.weights is None else weighted,
        "transfer": table.is_target is not None,
        "digest": data.digest(),
        "test_digest": data.digest(data.test.rows),
        "origin": table.origin,
        "notes": [terminal.SIMULATED] * table.simulated + list(table.notes),
    }


def describe_run(job: Job, found: Results, seconds: dict[str, float]) -> dict[str, Any]:
    data, trained = found.data, found.trained
    return {
        "task": "run",
        "name": job.name,
        "seed": job.config.seed,
        "data": describe_data(data),
        "warnings": run_warnings(job, data, cells=job.config.report.rows),
        "network": asdict(trained.network.shape),
        "tuned_network": found.model.fitted.tuned and asdict(found.model.fitted.shape),
        "steps": trained.history[-1]["step"],
        "step_path": trained.path,
        "step_reason": trained.reason,
        "metrics": found.metrics(),
        "statements": found.statements(),
        "seconds": seconds,
        "dashboard": job.sweep and os.path.relpath(job.sweep / "dashboard.html", job.folder).replace(os.sep, "/"),
        "versions": {"python": platform.python_version(), **fingerprints.versions()},
        "fingerprint": fingerprints.of_run(job.config, data),
        "choices": {group: option for group, option in job.choices.items() if not group.startswith("hydra/")},
        "overrides": job.overrides,
        "config": job.config.record(),
    }
