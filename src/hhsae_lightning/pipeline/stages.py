"""The steps that build a model and use it. The command line and the estimators both call these."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.discovery.cohorts import in_cohort
from hhsae_lightning.discovery.evidence import module_column, top_evidence
from hhsae_lightning.discovery.mining import Rows, find_modules
from hhsae_lightning.discovery.modules import NONE, Module, assign
from hhsae_lightning.discovery.settings import DiscoverySettings
from hhsae_lightning.errors import UserError
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.risk.drift import Census
from hhsae_lightning.risk.reasons import top_reasons
from hhsae_lightning.storage.models import Model
from hhsae_lightning.synthesis.carriers import RealRows
from hhsae_lightning.synthesis.density import FITTED_ROWS, Density
from hhsae_lightning.synthesis.settings import Knobs, SynthesisSettings
from hhsae_lightning.synthesis.steering import Steering


def new_model(fitted: Fitted, data: Dataset, seed: int) -> Model:
    rows, table = data.train.sample(FITTED_ROWS, seed), data.table
    census = Census.take(fitted, rows.cells, fitted.encode(rows.x).atoms)
    return Model(fitted, table.label, census, table.id, table.simulated)


def cohort_rows(fitted: Fitted, part: Part, settings: DiscoverySettings) -> Rows:
    return Rows(part.x, fitted.encode(part.x).motifs, in_cohort(part, settings.cohort, "discovery.cohort"))


def mine(fitted: Fitted, data: Dataset, settings: DiscoverySettings, seed: int) -> list[Module]:
    train, val = (cohort_rows(fitted, p.sample(settings.max_rows, seed), settings) for p in (data.train, data.val))
    return find_modules(fitted, train, val, settings, seed)


def with_modules(model: Model, data: Dataset, settings: DiscoverySettings, seed: int) -> Model:
    """Add the modules, and the density that sampling needs."""
    density = Density.fit(data.preprocessor, data.train.sample(FITTED_ROWS, seed).cells, np.random.default_rng(seed))
    return replace(model, modules=mine(model.fitted, data, settings, seed), density=density)


def unclashed(name: str, taken: pd.Index) -> str:
    """One of our output names, with underscores added if the user has a column called that."""
    return unclashed(f"{name}_", taken) if name in taken else name


def score_cells(model: Model, cells: np.ndarray) -> tuple[pd.DataFrame, Census]:
    """A line per row: its module and evidence and, if the model has a risk score, that and its reasons."""
    fitted, modules = model.fitted, model.modules or []
    x = fitted.preprocessor.expand(cells)
    codes = fitted.encode(x)
    member = assign(x, codes.motifs, modules)
    columns = {
        "module": module_column(member),
        "module_name": np.array([*(module.name for module in modules), None], dtype=object)[member],
        "evidence": top_evidence(fitted.preprocessor, cells, x, member, modules),
    }
    if model.risk is not None:
        terms = model.risk.terms(x)
        logit = model.risk.total(terms)
        columns |= {"risk": special.expit(logit), "logit": logit}
        columns |= top_reasons(model.risk, fitted.preprocessor, cells, x, terms)
    typed = {name: pd.array(c, dtype="string[pyarrow]") if c.dtype == object else c for name, c in columns.items()}
    return pd.DataFrame(typed), Census.take(fitted, cells, codes.atoms)


def steering(model: Model, settings: SynthesisSettings, carriers: np.ndarray | None = None) -> Steering:
    """`carriers` (rows, n_columns) are the cells of real rows."""
    if model.modules is None or model.density is None:
        raise UserError("This model was saved without the discovery stage, which sampling needs. Train with it.")
    real = None if carriers is None else RealRows(model.fitted.preprocessor, carriers)
    return Steering(model.fitted, model.modules, model.density, model.risk, settings, real)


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
