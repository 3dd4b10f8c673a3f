"""Synthetic cases and what-ifs from a fitted model, in the user's own columns."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hhsae_lightning.discovery.evidence import module_column
from hhsae_lightning.discovery.kinds import NONE
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.score import unclashed
from hhsae_lightning.synthesis.carriers import RealRows
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings
from hhsae_lightning.synthesis.steering import Steering


def steering(model: Model, settings: SynthesisSettings, carriers: np.ndarray | None = None) -> Steering:
    """`carriers` (rows, n_columns) are the cells of real rows."""
    if model.kinds is None or model.blueprint is None:
        raise UserError("This model was saved without the discovery stage, which sampling needs. Train with it.")
    real = None if carriers is None else RealRows(model.fitted.preprocessor, carriers)
    return Steering(model.fitted, model.kinds, model.blueprint.density, model.risk, settings, real)


def sample_frames(model: Model, source: Steering, rows: int, knobs: Knobs, seed: int | None) -> Iterator[pd.DataFrame]:
    """Batches of cases in the user's columns, with the label and the module that pushed each."""
    if rows < 1:
        raise UserError(f"rows is {rows}. Ask for at least one.")
    for cells, member in source.sample(rows, knobs, seed):
        frame = model.fitted.preprocessor.write(cells)
        added = {unclashed(model.label.name, frame.columns): model.label.positive}
        yield pd.concat(
            [frame, pd.DataFrame(added | {unclashed("module", frame.columns): module_column(member)})], axis=1
        )


def what_if(
    source: Steering, frame: pd.DataFrame, cells: np.ndarray, knobs: Knobs, random: np.random.Generator
) -> pd.DataFrame:
    """`frame`, whose cells are `cells`, with the knobs applied. What they do not move stays as it was."""
    preprocessor, moved = source.fitted.preprocessor, source.what_if(cells, knobs, random)
    out, written = frame.copy(), preprocessor.write(moved)
    for place, (column, name) in enumerate(zip(preprocessor.columns, preprocessor.locate(frame), strict=True)):
        if column.features:
            out[name] = new = written[column.name].set_axis(frame.index)
            if column.kind == "category" and (unknown := moved[:, place] == len(column.levels)).any():
                out[name] = new.astype("string").mask(unknown, frame[name].astype("string"))
    member = np.full(len(frame), NONE if knobs.module is None else knobs.module)
    return out.assign(**{unclashed("module", out.columns): module_column(member)})
