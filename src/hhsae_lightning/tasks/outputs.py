"""`task=sample`, `recourse` and `export`: synthetic cases, changed rows, SQL and ONNX from a saved model."""

from itertools import starmap

import numpy as np
import pandas as pd

from hhsae_lightning.decisions.recourse import Recourse
from hhsae_lightning.errors import UserError
from hhsae_lightning.export.files import export_model
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.cells import blank_rows
from hhsae_lightning.synthesis.sample import known_cases, label_column, sample_frames, steering, what_if
from hhsae_lightning.synthesis.settings import Knobs
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.job import Job
from hhsae_lightning.tasks.score import open_model, read_rows
from hhsae_lightning.writing import warn_of_defused, write_batches

ROWS = 1000


def read_carriers(model: Model, config: Config) -> tuple[np.ndarray, np.ndarray | None]:
    """Their cells, and which of them are known cases."""
    parts, labels = [], []
    for frame, cells in read_rows(model, str(config.carriers), config):
        filled = ~blank_rows(frame)
        parts.append(cells[filled])
        labels.append(label_column(model, frame[filled], getattr(config.data, "label", None)))
    column = None if any(part is None for part in labels) else pd.concat(labels, ignore_index=True)
    return np.concatenate(parts), known_cases(model, column, getattr(config.data, "positive", None))


def sample(job: Job) -> None:
    config = job.config
    model, output = open_model(config)
    source = steering(model, config.synthesis)
    knobs = Knobs(config.module, config.intensity, config.atoms or {})
    source.check(knobs)
    if config.input is not None:
        if config.carriers is not None or (knobs.module is None and not knobs.atoms):
            raise UserError(
                "With input=FILE, give module=ID or atoms={ID:AMOUNT} to say what to change, and no carriers."
            )
        random, typed = np.random.default_rng(config.seed), output.suffix.lower() == ".parquet"

        def changed(frame: pd.DataFrame, cells: np.ndarray) -> pd.DataFrame:
            warn_of_defused(output, frame)
            return what_if(source, frame, cells, knobs, random, typed)

        rows = write_batches(output, starmap(changed, read_rows(model, config.input, config)))
        print(f"Changed {rows:,} rows: {output}")
        return
    if config.carriers is not None:
        source = steering(model, config.synthesis, *read_carriers(model, config))
    rows = write_batches(output, sample_frames(model, source, config.rows or ROWS, knobs, config.seed))
    print(f"Sampled {rows:,} synthetic rows: {output}")


def recourse(job: Job) -> None:
    config = job.config
    model, output = open_model(config)
    search, counts = Recourse.of(model, config.change), np.zeros(2, int)

    def changed(frame: pd.DataFrame, cells: np.ndarray) -> pd.DataFrame:
        warn_of_defused(output, frame)
        lines, flagged = search(frame, cells, output.suffix.lower() == ".parquet"), search.excess(cells) >= 0
        counts[:] += flagged.sum(), lines.iloc[:, -3][flagged].sum()
        return lines

    rows = write_batches(output, starmap(changed, read_rows(model, str(config.input), config)))
    print(
        f"Of {rows:,} rows, {counts[0]:,} have a risk of {model.threshold:g} or more. A change takes {counts[1]:,} of "
        f"those under it: {output}\nThat describes the score. It does not say that the change would prevent the event."
    )


def export(job: Job) -> None:
    config = job.config
    notes = export_model(job.model(), str(config.output), config.dialect, config.table, config.form)
    print(f"Exported: {config.output}", *notes, sep="\n")
