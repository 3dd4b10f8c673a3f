"""`make docs`: write docs/reference.md from the settings classes and from storage/outputs.py."""

import textwrap
from dataclasses import fields, is_dataclass
from pathlib import Path

from write_conf import SHARED, comments, flow, shown

from hhsae_lightning.storage.outputs import CHECK_TABLES, RUN_TABLES, SCORED_COLUMNS

PAGE = Path(__file__).parents[1] / "docs/reference.md"
TEXT = """\
# Settings and outputs

`make docs` makes this page from the code. Each setting stands with its default, and `null` leaves the choice to the
program.

## Settings

{settings}
## Outputs

### A run folder

- `report.html` draws everything, and works offline.
- `results.json` has the `metrics`, `statements`, `warnings`, `seconds`, `config` and facts of the `data`.
- `model/` has `model.json` and a safetensors file, with no pickle and no training row.
- `test_scores.parquet` has the test rows' scores, by which a dashboard pairs runs.
- `job.json` has the overrides, and any `error`.

`tables/` has these CSV files, where their stages ran. The ends of an interval are `_low` and `_high`, and a
spread is `_sd`. [The kinds](kinds.md#read-the-report) defines the columns of `modules`.

{run}

### A check's folder

`results.json` lists what has `failed`. These tables are also fields of what `model.check` returns. Earlier figures end
in `_then`.

{check}

### Scored rows

`task=score` writes the id and these columns. Where one of our names is taken, ours ends in `_`.

{scored}

`task=ask` writes the chosen rows with `module`, `stands_for`, `reasons` and an empty `answer`, and `task=search` has
`risk` in place of `stands_for`. `task=recourse` adds `found`, `changes` and the new `risk`. `task=sample` writes the
model's columns, the label and `module`.

### A dashboard's folder

Beside `dashboard.html`, `comparison/` has these tables as `.csv`, `.md` and `.tex`.

- `summary`: each variant's main figures, as a `mean` and `sd` over its `seeds`
- `differences`, `kind_differences`, `synthesis_differences`: its `auc_gap` or `gap` to the first variant, and a verdict
- `best`: each setting's leading `value`, and whether the lead is `clear`
- `table1`, `table3`: the paper's tables, as means over seeds
- `runs`, `seed_agreement`: every run's metrics, and how alike the seeds' atoms are
"""


def bullets(notes):
    return "\n".join(textwrap.fill(f"- `{name}`: {note}", 120, subsequent_indent="  ") for name, note in notes.items())


def section(title, settings, keys=None, prefix=""):
    """The settings that have a comment, and then the others in one sentence."""
    notes, described, others = comments(type(settings)), {}, []
    for key in keys or [field.name for field in fields(settings)]:
        value = getattr(settings, key)
        name = prefix + key + ("" if isinstance(value, dict) and value else f"={flow(value).replace(', ', ',')}")
        if key in notes:
            described[name] = notes[key]
        else:
            others.append(f"`{name}`")
    rest = textwrap.fill(f"The others are {', '.join(others)}.", 120, break_on_hyphens=False) if others else ""
    return "\n\n".join(filter(None, [f"### {title}", bullets(described), rest])) + "\n"


def settings():
    files = {f"{path.parent.name}/{path.stem}": entry for path, entry in shown().items()}
    config, table, activations = files["conf/config"][0], files["data/table"][0], files["data/activations"][0]
    groups = [key for key in SHARED if is_dataclass(getattr(config, key))]
    of_tasks = [key for name, (_, keys) in files.items() if name.startswith("task/") for key in keys]
    return "\n".join(
        [
            section("Runs and tasks", config, [key for key in dict.fromkeys(SHARED + of_tasks) if key not in groups]),
            section("data=table", table, prefix="data."),
            section("data=activations", activations, list(type(activations).__annotations__), "data."),
            section("model", *files["model/auto"], "model."),
            *(section(key, getattr(config, key), prefix=f"{key}.") for key in (*groups, "synthesis", "trainer")),
            section("logger", config.logger, prefix="logger."),
        ]
    )


def page():
    tables = {"run": RUN_TABLES, "check": CHECK_TABLES, "scored": SCORED_COLUMNS}
    return TEXT.format(settings=settings(), **{name: bullets(notes) for name, notes in tables.items()})


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
