"""What a run's `results` say of a fit and of a check, whether the command line or an estimator made them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from hhsae_lightning import __version__
from hhsae_lightning.analysis.settings import RunSettings
from hhsae_lightning.check.stage import Check
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.table import SIMULATED, Table
from hhsae_lightning.logs.definitions import define
from hhsae_lightning.logs.recipe import History
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.notices import without_cells

if TYPE_CHECKING:  # it imports Lightning, for which a check has no use
    from hhsae_lightning.pipeline.fit import Results

NOT_NEW = "Many of these cases equal ones that the model was trained on, which flatters it. Check it on new rows."


def describe_made(history: History | None) -> dict[str, dict[str, str]]:
    return {name: definition._asdict() for name, definition in define(history).items()}


def describe_labels(data: Dataset) -> dict[str, Any]:
    known, y = data.table.labelling, data.table.y
    counts = {} if known.unknown is None else {"cases": int(y.sum()), "cleared": int((~known.unknown).sum() - y.sum())}
    answered = 0 if known.rounds is None else int((known.rounds > 0).sum())
    facts = {"partial": known.is_partial, "only_ranks": known.only_ranks}
    return facts | counts | {"asked": answered, "last_round": known.last_round}


def describe_data(data: Dataset, cells: bool = False) -> dict[str, Any]:
    """Without `cells`, no note quotes one."""
    table, parts, source, made = data.table, data.parts, data.table.source, describe_made(data.table.history)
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
        "source": {"rows": source.rows, "cases": source.cases, "columns": (source.columns or 0) - len(made)},
        "made": made,
        "rows": {name: len(part) for name, part in parts.items()},
        "positives": {name: int(part.y.sum()) for name, part in parts.items()},
        "weighted": None if table.weights is None else weighted,
        "labels": describe_labels(data),
        "transfer": table.holdout.is_transfer,
        "digest": data.digest(),
        "test_digest": data.digest(data.test.rows),
        "origin": table.source.digest,
        "notes": [SIMULATED] * table.simulated + (list(table.notes) if cells else without_cells(table.notes)),
    }


def describe_fit(found: "Results", settings: RunSettings, seconds: dict[str, float]) -> dict[str, Any]:
    network, epochs = found.model.network, [epoch for epoch in found.history if epoch["phase"] == "autoencoder"]
    return {
        "task": "run",
        "seed": settings.seed,
        "data": describe_data(found.data, settings.report.rows),
        "network": asdict(network.autoencoder.shape),
        "tuned_network": None if network is network.autoencoder else asdict(network.shape),
        "steps": epochs[-1]["step"] if epochs else 0,
        "step_path": found.step[0],
        "step_reason": found.step[1],
        "metrics": found.metrics,
        "figures": asdict(found.model.figures),
        "threshold": found.model.threshold,
        "statements": found.statements,
        "seconds": seconds,
    }


def describe_check(
    model: Model, table: Table, found: Check, name: str, doubts: Sequence[str] = (), cells: bool = True
) -> dict[str, Any]:
    """`table` holds the rows that were checked, and `name` is what to call them. `doubts` came of reading them."""
    metrics = found.summary.to_dict("records")[0]
    return {
        "task": "check",
        "versions": {"hhsae_lightning": __version__},
        "data": {
            "name": name,
            "label": model.label.name,
            "simulated": model.simulated,
            "weighted": table.weights is not None,
            "cohort": None if model.kinds is None else model.kinds.cohort,
            "time": table.time,
            "notes": list(table.notes) if cells else without_cells(table.notes),
            "made": describe_made(model.history),
            "knows_unusual": model.unusual is not None,
        },
        "warnings": [*doubts, *[NOT_NEW] * bool(metrics.get("repeats_training"))],
        "failed": found.failed,
        "verdicts": dict(zip(found.verdicts["subject"], found.verdicts["verdict"], strict=True)),
        "metrics": metrics,
    }
