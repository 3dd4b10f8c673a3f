"""One job of a command: its settings, its folder, and its place in a sweep."""

import hashlib
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.storage.runs import JOB, write_json
from hhsae_lightning.tasks.config import Config, domain


@dataclass(frozen=True)
class Job:
    config: Config
    folder: Path
    overrides: list[str]
    choices: dict[str, str]  # the option taken in each config group
    sweep: Path | None = None
    started: float = field(default_factory=time.perf_counter)

    @property
    def name(self) -> str:
        """What sets it apart in its sweep."""
        own = [override for override in self.overrides if override.split("=")[0].lstrip("+") in self.config.swept]
        return " ".join(own) or self.folder.name

    def fingerprint(self, data: Dataset, *keys: str) -> str:
        """Changes when the rows, their split or any of the named settings do."""
        settings = asdict(self.config)
        facts = [data.digest(), data.digest(data.train.rows), *(settings[key] for key in ("seed", "model", *keys))]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    def load(self) -> Dataset:
        config = self.config
        return domain(config.data.kind)(config.data, config.seed).setup(
            config.model.one_hot, config.model.missing_flags
        )

    def record(self, **facts: str) -> None:
        """Leave a trace from the start, so that a dashboard can list a job that never finished."""
        write_json(self.folder / JOB, {"name": self.name, "overrides": self.overrides, **facts})
