"""Tell runs apart, so that a checkpoint is resumed, and a finished job skipped, only by the same work."""

import hashlib
import inspect
import json
import pkgutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hhsae_lightning import __version__
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.table import digest
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.paths import find_files
from hhsae_lightning.storage import models
from hhsae_lightning.tasks import PACKAGE
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.job import inputs_of
from hhsae_lightning.text.columns import VectorColumn

LIBRARIES = ("torch", "lightning", "numpy", "pandas", "scikit-learn", "lightgbm", "numba")
TRAINING = ("seed", "model", "callbacks", "trainer")
ANALYSIS = ("stages", "probes", "discovery", "subtypes", "risk", "synthesis", "report", "costs", "threshold")
# These change where and how fast a network trains. A run may resume on another machine.
HOW = ("accelerator", "devices", "nodes", "fused", "compile", "progress_bar", "checkpoint_seconds")


def versions() -> dict[str, str]:
    return {"hhsae_lightning": __version__, **{name: version(name) for name in LIBRARIES}}


def named_classes(settings: Any) -> Iterator[str]:
    """Every `_target_` in a tree of settings."""
    for key, value in settings.items() if isinstance(settings, dict) else ():
        yield from [value] if key == "_target_" else named_classes(value)


def contents(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def sources(classes: Iterable[str]) -> str:
    """A digest of the files outside the package that define `classes`. A user's code has no version."""
    files = []
    for name in classes:
        # A class that cannot be imported is reported where it is used, if it is.
        with suppress(ImportError, AttributeError, ValueError, TypeError, OSError):
            if name and name.split(".")[0] not in (PACKAGE.name, *LIBRARIES):
                files.append(Path(inspect.getfile(pkgutil.resolve_name(name))))
    return contents(file for file in files if file.is_file())


def short_hash(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def training_fingerprint(config: Config, data: Dataset) -> str:
    """Names a checkpoint. It leaves our source out, so that mending a later stage does not cost the training."""
    record = config.record()
    settings = {key: record[key] for key in TRAINING}
    settings["trainer"] = {key: value for key, value in record["trainer"].items() if key not in HOW}
    split = [digest(part.rows, part.weights) for part in (data.train, data.val)]
    code = [__version__, sources(named_classes(settings))]
    code += [column.revision for column in data.preprocessor.columns if isinstance(column, VectorColumn)]
    return short_hash(
        data.digest(), len(data.preprocessor.features), data.training_rows, split, settings, code, config.is_for_risk
    )


def analysis_facts(config: Config) -> list[object]:
    """The settings and the code of all that follows the training."""
    record, keep = config.record(), config.discovery.keep
    kept = keep and (models.find(Path(keep)) / models.INDEX).read_text(encoding="utf-8")
    package = sorted(path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".html", ".css", ".js"))
    code = [versions(), contents(package), sources(config.synthesis.classes.values())]
    return [kept, [record[key] for key in ("data", *ANALYSIS)], config.wants("probes"), code]


def run_fingerprint(config: Config, data: Dataset) -> str:
    hidden = data.table.hidden
    unseen = digest(pd.util.hash_pandas_object(hidden).to_numpy()) if hidden.shape[1] else None
    known = [np.asarray(own).tolist() for own in vars(data.table.labelling).values()]
    return short_hash(training_fingerprint(config, data), digest(data.test.rows), unseen, known, analysis_facts(config))


def files_fingerprint(config: Config) -> str | None:
    """As `run_fingerprint`, from the files' sizes and times, with no row read. None where the files are not known."""
    if config.own_data or any(getattr(config.data, key, None) for key in ("root", "encoder", "model")):
        return None
    settings = {key: value for key, value in config.record().items() if key in TRAINING}
    try:
        given = [Path(str(location)).expanduser() for location in inputs_of(config).values() if location]
        paths = [file.path.resolve() for location in given for file in find_files(location)]
        files = [(str(path), path.stat().st_size, path.stat().st_ctime_ns, path.stat().st_mtime_ns) for path in paths]
        return short_hash(files, settings, sources(named_classes(settings)), analysis_facts(config))
    except (UserError, OSError):  # the job will name the cause
        return None
