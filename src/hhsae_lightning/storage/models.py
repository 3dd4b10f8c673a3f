"""A whole fitted model, and its folder: `model.json` and one safetensors file. No pickle, and no training row."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from hhsae_lightning import __version__
from hhsae_lightning.data.labels import Label
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.data.writing import replacing, write_text
from hhsae_lightning.discovery.modules import Module
from hhsae_lightning.errors import UserError
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.model.network import Network, Shape
from hhsae_lightning.risk.drift import Census
from hhsae_lightning.risk.score import RiskScore
from hhsae_lightning.synthesis.density import Density

FORMAT = 1
INDEX = "model.json"
ARRAYS = {"census": Census, "density": Density, "risk": RiskScore}  # the parts whose fields are all arrays


@dataclass(frozen=True)
class Model:
    fitted: Fitted
    label: Label
    census: Census
    id: str | None = None
    simulated: bool = False
    modules: list[Module] | None = None  # None until discovery has run
    density: Density | None = None
    risk: RiskScore | None = None
    estimator: dict[str, Any] = field(default_factory=dict)  # its parameters and classes, to rebuild one


def save(model: Model, folder: Path) -> None:
    """The weights go under a new name, and the index that names them is swapped in last.

    So a save that is killed leaves the earlier model whole.
    """
    arrays = {f"network.{name}": weight.numpy() for name, weight in model.fitted.network.state_dict().items()}
    for part in ARRAYS:
        if (value := getattr(model, part)) is not None:
            arrays |= {f"{part}.{name}": array for name, array in vars(value).items()}
    content = safetensors.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    weights = folder / weights_name(content)
    index = {
        "format": FORMAT,
        "version": __version__,
        "weights": weights.name,
        "simulated": model.simulated,
        "label": asdict(model.label),
        "id": model.id,
        "estimator": model.estimator,
        "shape": asdict(model.fitted.network.shape),
        "columns": model.fitted.preprocessor.to_json(),
        "modules": None if model.modules is None else [asdict(module) for module in model.modules],
    }
    with replacing(weights) as scratch:
        scratch.write_bytes(content)
    write_text(folder / INDEX, json.dumps(index, allow_nan=False, default=lambda numpy_value: numpy_value.tolist()))
    for stale in set(folder.glob(f"weights-{'?' * 16}.safetensors")) - {weights}:
        stale.unlink()


def weights_name(content: bytes) -> str:
    return f"weights-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"


def load(folder: Path) -> Model:
    """`folder` is a model folder, or a run folder that holds one."""
    folder = folder.expanduser()
    if not (folder / INDEX).is_file() and (folder / "model" / INDEX).is_file():
        folder = folder / "model"
    if not (folder / INDEX).is_file():
        raise UserError(f"There is no {INDEX} in {folder}. Give the `model` folder of a finished run.")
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
        return assemble(index, safetensors.load(content))
    except UserError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"The model in {folder} is damaged ({error}). Copy the whole folder again, or retrain."
        ) from error


def assemble(index: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    def section(part: str) -> dict[str, np.ndarray]:
        return {name.split(".", 1)[1]: array for name, array in arrays.items() if name.startswith(f"{part}.")}

    network = Network(Shape(**index["shape"])).eval().requires_grad_(False)
    network.load_state_dict({name: torch.tensor(array) for name, array in section("network").items()})
    return Model(
        Fitted(Preprocessor.from_json(index["columns"]), network),
        Label(**index["label"]),
        id=index["id"],
        simulated=index["simulated"],
        modules=None if index["modules"] is None else [Module(**module) for module in index["modules"]],
        estimator=index["estimator"],
        **{part: kind(**section(part)) for part, kind in ARRAYS.items() if section(part)},
    )
