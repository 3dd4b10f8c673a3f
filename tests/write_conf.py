"""`make conf`: copy the settings classes' defaults, with their comments, into the files of conf/ that show them.

A default's home is its class, which the Python API uses too. tests/tasks/test_conf.py holds the copies to it.
"""

import inspect
import json
import pkgutil
import re
from dataclasses import fields, is_dataclass

import yaml

from hhsae_lightning.data import domains
from hhsae_lightning.model.settings import KEYS, PARTS
from hhsae_lightning.tasks import CONF
from hhsae_lightning.tasks.config import TASKS, Config, domain

MARKER = "# From here on, `make conf` copies the defaults of "
SHARED = [
    "seed",
    "stages",
    "threads",
    "objective",
    "paper",
    "probes",
    "discovery",
    "subtypes",
    "risk",
    "report",
    "costs",
    "threshold",
]


def comments(cls):
    """Each field's trailing comment."""
    sources = [inspect.getsource(base) for base in reversed(cls.__mro__) if is_dataclass(base)]
    return dict(re.findall(r"^    (\w+): .*?  # (.*)$", "\n".join(sources), re.MULTILINE))


def flow(value):
    """One value, on one line."""
    plain = json.loads(json.dumps(value, default=vars))
    return yaml.safe_dump([plain], default_flow_style=True, sort_keys=False, width=10_000, allow_unicode=True)[1:-2]


def lines(settings, keys=None, indent=""):
    notes = comments(type(settings))
    for key in [field.name for field in fields(settings)] if keys is None else keys:
        value, note = getattr(settings, key), f"  # {notes[key]}" if key in notes else ""
        if is_dataclass(value):
            yield f"{indent}{key}:{note}"
            yield from lines(value, indent=indent + "  ")
        elif isinstance(value, dict) and value:
            yield f"{indent}{key}:{note}"
            yield from (f"{indent}  {flow(name)}: {flow(item)}" for name, item in value.items())
        else:
            yield f"{indent}{key}: {flow(value)}{note}"


def shown():
    """Each file's settings, and which of their keys it shows."""
    config = Config()
    model = [name for name in KEYS if name not in PARTS]
    files = {
        "config": (config, SHARED),
        "model/auto": (config.model, model),
        "trainer/auto": (config.trainer, None),
        "logger/wandb": (config.logger, None),
        "synthesis/steered": (config.synthesis, None),
    }
    for file in pkgutil.iter_modules(domains.__path__):
        files[f"data/{file.name}"] = domain(file.name).Settings(kind=file.name), None
    elsewhere = {*SHARED, "ablation", "data", "model", "trainer", "callbacks", "logger", "synthesis"}
    for name, task in TASKS.items():
        keys = [key for key in (*task.needs, *task.reads) if hasattr(config, key) and key not in elsewhere]
        if keys:
            files[f"task/{name}"] = config, keys
    return {CONF / f"{name}.yaml": entry for name, entry in files.items()}


def text(path, settings, keys):
    """The file's own opening, and then the defaults."""
    opening = path.read_text(encoding="utf-8").partition(MARKER)[0].rstrip()
    return "\n".join([opening, "", f"{MARKER}{type(settings).__name__}.", *lines(settings, keys), ""])


if __name__ == "__main__":
    for path, (settings, keys) in shown().items():
        path.write_text(text(path, settings, keys), encoding="utf-8")
