"""`task=review`: rename, merge, drop and add kinds. It writes a new model, and never changes the old one."""

from pathlib import Path

import pandas as pd
import yaml

from hhsae_lightning.discovery.kinds import summarize
from hhsae_lightning.discovery.review import Edits
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.review import edited_kinds, review
from hhsae_lightning.storage import models
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.labelled import read_labelled


class EditsLoader(yaml.SafeLoader):
    """YAML lets a repeated key replace the first, which would lose an edit without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [str(key.value) for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{repeated[0]!r} is given twice; join the two")
        return super().construct_mapping(node, deep)


def read_edits(path: Path) -> Edits:
    try:
        given = yaml.load(path.read_bytes(), EditsLoader)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read edits={path}: {' '.join(str(error).split())[:300]}") from error
    return Edits.read({} if given is None else given)


def show_kinds(model: Model) -> None:
    assert model.kinds is not None
    table = summarize(model.fitted, model.kinds).dropna(subset="share")

    def percent(column: str) -> pd.Series:
        return table[column].map("{:.0%}".format, na_action="ignore").fillna("")

    measured_on = table["held_out"].map({True: "held-out rows", False: "rows that are NOT held out"})
    lines = {"kind": table["module"], "name": table["name"].str[:60], "precision": percent("precision")}
    terminal.show("Kinds", pd.DataFrame(lines | {"coverage": percent("coverage"), "measured on": measured_on}))


def main(job: Job) -> None:
    config = job.config
    model, output = job.model(), Path(str(config.output)).expanduser()
    edits = read_edits(Path(str(config.edits)).expanduser())
    edited_kinds(model, edits)  # a bad edit is named before the rows are read
    part = read_labelled(model, config)
    reviewed = review(model, edits, part, config.seed)
    models.save(reviewed, output)
    for note in part.table.notes:
        print(note)
    show_kinds(reviewed)
    print(f"\nModel: {output}")
