"""Raw columns in, `risk` and `module` out."""

import json
from itertools import count

from onnx import TensorProto

from hhsae_lightning import __version__
from hhsae_lightning.data.columns import CategoryColumn, Column
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.errors import UserError, listing
from hhsae_lightning.export.names import beside, renamed
from hhsae_lightning.export.onnx import scores
from hhsae_lightning.export.onnx.features import UNITS, expand, read
from hhsae_lightning.export.onnx.graph import Graph
from hhsae_lightning.export.onnx.kinds import assign
from hhsae_lightning.pipeline.model import Model


def feeding(columns: list[Column]) -> list[str]:
    """What the caller must pass for each column."""
    forms = {kind: f"float64 {unit}, with NaN for a gap" for kind, unit in (UNITS | {"number": "numbers"}).items()}
    forms["category"] = 'strings, spelled as in training, with "" for a gap'
    names = {kind: [column.name for column in columns if column.kind == kind] for kind in forms}
    notes = [f"Pass as {forms[kind]}: {listing(names[kind])}." for kind in forms if names[kind]]
    typed = [c.name for c in columns if not isinstance(c, CategoryColumn) and (c.unit or c.decimal == "comma")]
    if typed:
        notes.append(f"Take off the units and decimal commas that these had in training: {listing(typed)}.")
    return notes


def to_onnx(model: Model) -> tuple[bytes, list[str]]:
    """The file's content, and what its caller must know."""
    if not model.kinds and model.risk is None:
        raise UserError("This model has neither modules nor a risk score. Train with the discovery or risk stage.")
    preprocessor, kinds = model.fitted.preprocessor, model.kinds or Kinds()
    columns = [column for column in preprocessor.columns if column.features]
    taken = [column.name for column in columns]
    graph = Graph(next(p for n in count(1) if not any(name.startswith(p := "_" * n) for name in taken)))
    cells = read(graph, preprocessor)
    x = expand(cells, preprocessor)
    names, logit, notes = {}, None, feeding(columns)
    if model.risk is None:
        notes.append("This model has no risk score, so the only output is the module.")
    else:
        logit, names["risk"] = scores.logit(model.risk, x), beside("risk", taken)
        risk = graph.op("Reciprocal", logit.op("Neg").op("Exp") + 1.0)  # a runtime's Sigmoid is coarse near 0
        graph.output(names["risk"], TensorProto.DOUBLE, risk.op("Squeeze", [1]))
    if not kinds:
        notes.append("This model has no kinds, so the module is always -1.")
    names["module"] = beside("module", taken)
    graph.output(names["module"], TensorProto.INT64, assign(kinds, model.fitted, cells, x, logit).op("Squeeze", [1]))
    facts = {"module_names": json.dumps({kind.number: kind.name for kind in kinds})}
    content = graph.serialized(facts, producer_name="hhsae-lightning", producer_version=__version__)
    return content, notes + renamed(names)
