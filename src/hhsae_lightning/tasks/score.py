"""`task=score`: a line per input row, in order, streamed."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.data.mismatch import RowSample
from hhsae_lightning.decisions.budget import ALERTS, Budget, Shortlist, read_stakes, with_loss
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.drift import drift_warning, measure_drift
from hhsae_lightning.logs.making import Judge, warn_of
from hhsae_lightning.logs.store import Spool
from hhsae_lightning.pipeline.labelled import guard, mismatches
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import score_cells, unclashed
from hhsae_lightning.reading.cells import blank_rows, fold, id_text
from hhsae_lightning.reading.files import find_column, read_batches
from hhsae_lightning.reading.spellings import Tally
from hhsae_lightning.tasks import terminal
from hhsae_lightning.tasks.config import Config
from hhsae_lightning.tasks.job import Job, load_model
from hhsae_lightning.tasks.labelled import with_history
from hhsae_lightning.text.vectors import VectorFile
from hhsae_lightning.writing import check_output, warn_of_defused, write_batches

Batch = tuple[pd.DataFrame, pd.DataFrame]  # scored lines, and their `read_stakes`


def open_model(config: Config) -> tuple[Model, Path]:
    """The model, and an output path of a known format."""
    output = Path(str(config.output)).expanduser()
    check_output(output)
    return load_model(config), output


def read_rows(
    model: Model, file: str, config: Config, judge: Judge = warn_of
) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Batches of raw rows, and their cells. A row of gaps stays, so that the later rows keep their places.

    The columns are judged after the last batch, since a batch of a sorted file is no sample of it.
    """
    preprocessor, sample = model.preprocessor, None
    tallies: dict[int, Tally] = {}
    extend = partial(with_history, model, config, file, judge=judge)
    frames = read_batches(file, preprocessor.for_files(config.data), keep_gaps=True, extend=extend)
    for frame in VectorFile(file).frames() if file.lower().endswith(".npy") else frames:
        cells = preprocessor.read(frame, config.data, tallies=tallies)
        sample = RowSample.of(frame, cells) if sample is None else sample + RowSample.of(frame, cells)
        yield frame, cells
    judge([] if sample is None else mismatches(model, sample))


def within_budget(batches: Iterator[Batch], config: Config, folder: Path, only_ranks: bool) -> Iterator[pd.DataFrame]:
    """The highest risks are known only after the last row, so the scored lines wait in a nameless file."""
    spool = Spool(((with_loss(lines, stakes), stakes) for lines, stakes in batches), folder)
    shortlist = Shortlist.choose(iter(spool), Budget.parse(str(config.budget)).rows(sum(spool.sizes)))
    yield from map(shortlist.mark, (lines for lines, _ in spool), accumulate(spool.sizes, initial=0))
    low, high = shortlist.interval
    order = "risk" if config.value is None else f"risk times {config.value}"
    each = "" if config.once_per is None else f", at most one for each {config.once_per}"
    print(f"Marked the {len(shortlist.places):,} rows of highest {order} in the column `alert`{each}.")
    if only_ranks:
        return
    print(
        f"Expect about {shortlist.expected:,.1f} cases among them ({low:,} to {high:,}), "
        f"of {shortlist.expected_in_all:,.1f} in all, if cases are as common as they were in training."
    )
    if config.value is not None:
        print(f"The expected loss among them is {shortlist.loss:,.2f}, of {shortlist.loss_in_all:,.2f} in all.")


def main(job: Job) -> None:
    config = job.config
    model, output = open_model(config)
    if model.kinds is None and model.risk is None:
        raise UserError("This model has neither modules nor a risk score. Train with the discovery or risk stage.")
    if config.budget is not None and model.risk is None:
        raise UserError("A budget ranks rows by risk, and this model has no risk score. Train with the risk stage.")
    histograms, asked = None, getattr(config.data, "id", None)

    def scored() -> Iterator[Batch]:
        nonlocal histograms
        for frame, cells in read_rows(model, str(config.input), config, guard(config.force)):
            stakes = read_stakes(frame, model.preprocessor.columns, cells, config.value, config.once_per, config.data)
            lines, counts = score_cells(model, cells)
            if asked or (model.id and fold(model.id) in map(fold, frame.columns)):
                name = find_column(frame.columns, asked or str(model.id), "data.id")
                taken = lines.columns.union(ALERTS) if config.budget else lines.columns
                lines.insert(0, unclashed(asked or str(model.id), taken), id_text(frame[name]))
                warn_of_defused(output, frame[[name]])
            elif model.id and histograms is None:
                terminal.warn(f"The input has no id column {model.id!r}, so match the lines by their order.")
            if blank_rows(frame).any():
                warn_of(["Some rows hold only gaps. They are scored, and keep their lines."])
            histograms = counts if histograms is None else histograms + counts
            yield lines, stakes

    batches: Iterator[pd.DataFrame] = (lines for lines, _ in scored())
    if config.budget:
        batches = within_budget(scored(), config, output.parent, model.only_ranks)
    rows = write_batches(output, batches)
    if rows and histograms is not None:
        drift = measure_drift(model.preprocessor, model.reference, histograms)
        if warning := drift_warning(drift):
            terminal.warn(warning)
    if model.only_ranks:
        print("The model was trained with most labels blank, so its risk only ranks the rows, and is no chance.")
    print(f"Scored {rows:,} rows: {output}")
