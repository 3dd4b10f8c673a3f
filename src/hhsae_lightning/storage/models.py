"""A model's folder: `model.json` and one safetensors file. No pickle, and no training row."""

import hashlib
import json
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, fields, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from hhsae_lightning import __version__
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.discovery.kinds import Kind, KindFigures, Kinds
from hhsae_lightning.discovery.membership import ByDirection, ByMotif, Direction, Membership
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.drift import Histograms
from hhsae_lightning.evaluation.unusual import Unusual
from hhsae_lightning.logs.recipe import History, absolute_path, relative_path, with_table_paths
from hhsae_lightning.model.autoencoder import Autoencoder
from hhsae_lightning.model.parts import ACTIVATIONS, refuse_imports
from hhsae_lightning.model.settings import Shape
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.pipeline.model import Model, ModelFigures
from hhsae_lightning.reading.labels import Label
from hhsae_lightning.storage.migrations import BySorter, section, upgraded
from hhsae_lightning.storage.runs import refuse_unfinished
from hhsae_lightning.synthesis.sampler import Sampler
from hhsae_lightning.writing import replacing, write_text

FORMAT = 4
INDEX = "model.json"
WEIGHTS = f"weights-{'?' * 16}.safetensors"
PLAIN_FIELDS = (
    "gives_risk", "simulated", "id", "group", "time", "weight", "estimator", "overrides", "threshold", "protected",
    "partial_labels", "only_ranks", "asked",
)  # fmt: skip
PARTS = ("reference", "risk_network", "kinds", "sampler", "unusual")


def to_record(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON. An array moves to `arrays` and leaves its name."""
    if isinstance(value, np.ndarray):
        arrays[name] = np.asarray(value)
        return {"$array": name}
    if isinstance(value, TunedNetwork):
        value = tuned_record(value)
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {key: to_record(item, f"{name}.{key}", arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_record(item, f"{name}.{place}", arrays) for place, item in enumerate(value)]
    return value


def tuned_record(network: TunedNetwork) -> dict[str, Any]:
    """The class of a user's activation is the autoencoder's own."""
    record = {field.name: getattr(network, field.name) for field in fields(network)[1:]}
    if network.activation is not None:
        record["activation"] = {name: weight.numpy() for name, weight in network.activation.state_dict().items()}
    return record


def tuned_from(record: dict[str, Any], autoencoder: Autoencoder) -> TunedNetwork:
    activation = None
    if record["activation"] is not None:
        from hhsae_lightning.model.network import with_weights

        activation = with_weights(deepcopy(autoencoder.module.atoms.activation), record["activation"])
    own: dict[str, Any] = {"activation": activation, "context": bool(record["context"])}
    return TunedNetwork(autoencoder, **record | own)


def restore_arrays(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, dict):
        return (
            arrays[value["$array"]] if "$array" in value else {k: restore_arrays(v, arrays) for k, v in value.items()}
        )
    return [restore_arrays(item, arrays) for item in value] if isinstance(value, list) else value


def save(model: Model, folder: Path) -> None:
    """The weights go under a new name, and the index that names them is swapped in last.

    So a save that is killed leaves the earlier model whole.
    """
    from hhsae_lightning.model.network import check_subclass  # it brings torch, which scoring does without

    check_subclass((autoencoder := model.network.autoencoder).module)
    arrays = {f"network.{name}": weight for name, weight in autoencoder.weights.items()}
    parts = {name: getattr(model, name) for name in PARTS}
    parts["tuned"] = model.network if isinstance(model.network, TunedNetwork) else None
    parts["columns"] = model.preprocessor.to_json()
    records = {name: to_record(part, name, arrays) for name, part in parts.items()}
    content = safetensors.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    weights = folder / weights_name(content)
    index = {
        "format": FORMAT,
        "version": __version__,
        "weights": weights.name,
        **{name: getattr(model, name) for name in PLAIN_FIELDS},
        "label": asdict(model.label),
        "history": model.history and asdict(model.history),
        "shape": asdict(autoencoder.shape),
        "network": autoencoder.spec,
        "figures": asdict(model.figures),
        **records,
    }
    index = with_table_paths(index, partial(relative_path, folder))
    with replacing(weights) as scratch:
        scratch.write_bytes(content)
    write_text(folder / INDEX, json.dumps(index, allow_nan=False, default=lambda numpy_value: numpy_value.tolist()))
    for stale in set(folder.glob(WEIGHTS)) - {weights}:
        stale.unlink()


def move(source: Path, folder: Path) -> None:
    """Put a saved model in the place of another on the same disk. As in `save`, the index is the switch."""
    index = json.loads((source / INDEX).read_text(encoding="utf-8"))
    index = with_table_paths(index, lambda path: relative_path(folder, absolute_path(source, path)))
    weights = folder / index["weights"]
    folder.mkdir(exist_ok=True)
    (source / weights.name).replace(weights)
    write_text(folder / INDEX, json.dumps(index))
    (source / INDEX).unlink()
    for stale in set(folder.glob(WEIGHTS)) - {weights}:
        stale.unlink()


def weights_name(content: bytes) -> str:
    return f"weights-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def find(folder: Path) -> Path:
    """`folder` is a model folder, or a run folder that holds one."""
    folder = folder.expanduser()
    for place in (folder, folder / "model"):
        if (place / INDEX).is_file():
            return place
    raise UserError(f"There is no {INDEX} in {folder}. Give the `model` folder of a finished run.")


def load(folder: Path, allow_import: bool = False) -> Model:
    """A model whose activation or network is a user's class names it, and is refused unless `allow_import`."""
    folder = find(folder)
    refuse_unfinished(folder)
    try:
        index = json.loads((folder / INDEX).read_text(encoding="utf-8"))
        if index["format"] > FORMAT:
            raise UserError(
                f"The model in {folder} has format {index['format']}, and this release reads up to {FORMAT}. "
                "Upgrade hhsae-lightning."
            )
        content = (folder / Path(index["weights"]).name).read_bytes()
        if weights_name(content) != index["weights"]:
            raise ValueError("the weights do not match their checksum")
        return assemble(
            with_table_paths(index, partial(absolute_path, folder)), safetensors.load(content), allow_import
        )
    except UserError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"The model in {folder} is damaged ({error}). Copy the whole folder again, or retrain."
        ) from error


def membership_from(record: dict[str, Any], autoencoder: Autoencoder) -> Membership:
    if "directions" in record:
        return ByDirection([Direction(**direction) for direction in record["directions"]], numbers=record["numbers"])
    if "network" in record:
        return BySorter(tuned_from(record.pop("network"), autoencoder), **record)
    return ByMotif(**record)


def kinds_from(record: dict[str, Any], autoencoder: Autoencoder) -> Kinds:
    parts: dict[str, Any] = {"membership": membership_from(record["membership"], autoencoder)}
    for key in ("listed", "gone"):
        parts[key] = [Kind(**kind | {"figures": KindFigures(**kind["figures"])}) for kind in record[key]]
    return Kinds(**record | parts)


def assemble(index: dict[str, Any], arrays: dict[str, np.ndarray], allow_import: bool) -> Model:
    index = upgraded(restore_arrays(index, arrays), arrays)
    autoencoder = Autoencoder(Shape(**index["shape"]), section(arrays, "network"), index.get("network"))
    if not allow_import:
        refuse_imports(autoencoder.spec, autoencoder.shape.activation)
    if autoencoder.spec or autoencoder.shape.activation["_target_"] not in ACTIVATIONS.values():
        _ = autoencoder.module  # a user's class may have gone or changed, which is to be said now
    readers: dict[str, Callable] = {
        "risk_network": lambda record: tuned_from(record, autoencoder),
        "kinds": lambda record: kinds_from(record, autoencoder),
        "sampler": Sampler.from_stored,
        "unusual": Unusual.from_stored,
        "history": History.from_stored,
    }
    return Model(
        Preprocessor.from_json(index["columns"]),
        tuned_from(index["tuned"], autoencoder) if index["tuned"] else autoencoder,
        Label(**index["label"]),
        Histograms(**index["reference"]),
        figures=ModelFigures(**index["figures"]),
        **{name: read(index[name]) for name, read in readers.items() if index.get(name)},
        **{name: index[name] for name in PLAIN_FIELDS if name in index},
    )
