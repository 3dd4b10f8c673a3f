"""`task=search`: the rows with no label that are most worth a look."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hhsae_lightning.pipeline.labelled import guard
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.cells import blank_rows, fold
from hhsae_lightning.reading.labels import label_levels
from hhsae_lightning.review.ask import QUESTIONS
from hhsae_lightning.review.search import search
from hhsae_lightning.tasks.commands import with_answers
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.score import open_model, read_rows
from hhsae_lightning.writing import write_table


def unknown_rows(model: Model, config: Config, file: str) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Without the label's column. In a file that lacks it, no row has a label."""
    label = fold(getattr(config.data, "label", None) or model.label.name)
    for frame, cells in read_rows(model, file, config, guard(config.force)):
        is_unknown, own = ~blank_rows(frame), [name for name in frame if fold(name) == label]
        for name in own:
            is_unknown &= label_levels(frame[name], model.label.positive)[0] < 0
        yield frame[is_unknown].drop(columns=own), cells[is_unknown]


def main(job: Job) -> None:
    config = job.config
    model, output = open_model(config)
    lines = search(model, unknown_rows(model, config, str(config.input)), config.rows or QUESTIONS, config.seed)
    write_table(output, lines)
    print(
        f"Wrote {len(lines)} questions: {output}\n"
        f"In the column `{lines.columns[-1]}`, write no, or your name for the kind of case. Then train again:\n"
        f"  {with_answers(model.overrides, model, str(config.input), output)}"
    )
