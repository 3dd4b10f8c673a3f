"""`task=score`: a line per input row, in order, streamed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.data.cells import fold
from hhsae_lightning.data.reading import find_column, id_text, read_batches
from hhsae_lightning.data.writing import check_output, write_batches
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import score_cells, unclashed
from hhsae_lightning.risk.drift import drift_warning, measure_drift
from hhsae_lightning.storage import models
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.job import Job


def open_model(config: Config) -> tuple[Model, Path]:
    """The model, and an output path that is safe to write."""
    output = Path(str(config.output)).expanduser()
    check_output(output)
    for source in filter(None, (config.input, config.carriers)):
        if Path(source).expanduser().resolve() == output.resolve():
            raise UserError(f"output={output} would overwrite the file that is being read. Choose another name.")
    model = models.load(Path(str(config.model_dir)))
    if model.simulated:
        print(terminal.SIMULATED)
    return model, output


def read_rows(model: Model, file: str, config: Config) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Batches of raw rows, and their cells."""
    preprocessor = model.fitted.preprocessor
    for frame in read_batches(file, config.data, [column.name for column in preprocessor.columns]):
        yield frame, preprocessor.read(frame, config.data)


def main(job: Job) -> None:
    config = job.config
    model, output = open_model(config)
    if model.kinds is None and model.risk is None:
        raise UserError("This model has neither modules nor a risk score. Train with the discovery or risk stage.")
    census, asked = None, getattr(config.data, "id", None)

    def scored() -> Iterator[pd.DataFrame]:
        nonlocal census
        for frame, cells in read_rows(model, str(config.input), config):
            lines, counts = score_cells(model, cells)
            if asked or (model.id and fold(model.id) in map(fold, frame.columns)):
                name = find_column(frame.columns, asked or str(model.id), "data.id")
                lines.insert(0, unclashed(asked or str(model.id), lines.columns), id_text(frame[name]))
            elif model.id and census is None:
                terminal.warn(f"The input has no id column {model.id!r}, so match the lines by their order.")
            census = counts if census is None else census + counts
            yield lines

    rows = write_batches(output, scored())
    if census is not None and rows and (warning := drift_warning(measure_drift(model.fitted, model.census, census))):
        terminal.warn(warning)
    print(f"Scored {rows:,} rows: {output}")
