"""What a run is built of: the Lightning objects that the settings name."""

import inspect
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning import Callback, LightningDataModule, seed_everything

from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.module import DataModule, dataset_of
from hhsae_lightning.errors import UserError
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.storage import models
from hhsae_lightning.tasks.config import Config, domain


def locate(key: str, spec: Any) -> Any:
    if not isinstance(spec, dict) or not isinstance(spec.get("_target_"), str):
        raise UserError(f"{key} needs a class to build: give +{key}._target_=MODULE.CLASS.")
    try:
        return pkgutil.resolve_name(spec["_target_"])
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}._target_={spec['_target_']} cannot be imported: {error}. "
            "Its file must be in the working folder, on PYTHONPATH, or installed."
        ) from error


def build(key: str, spec: Any, kind: type, **offered: Any) -> Any:
    """The object that `spec` describes, which must be a `kind`. It gets those of `offered` that it has a use for."""
    target = locate(key, spec)
    takes = inspect.signature(target).parameters
    extra = {name: value for name, value in offered.items() if name in takes and name not in spec}
    try:
        built = instantiate({**spec, **extra, "_target_": target}, _convert_="all")
    except InstantiationException as error:
        raise UserError(f"{key}._target_={spec['_target_']} cannot be built: {error.__cause__ or error}") from error
    if not isinstance(built, kind):
        raise UserError(f"{key}._target_={spec['_target_']} must be a {kind.__name__}.")
    return built


def build_data_module(config: Config) -> LightningDataModule:
    if not config.own_data:
        return domain(config.data.kind)(config.data, config.seed)
    seed_everything(config.seed, verbose=False)  # a user's module may split or draw with the global generators
    built = build("data", config.own_data, LightningDataModule, seed=config.seed)
    if isinstance(built, DataModule) and built.settings.split_seed is None:
        built.seed = config.seed  # also where its __init__ does not pass the seed on
    return built


def load_data(config: Config) -> tuple[LightningDataModule, Dataset]:
    data_module = build_data_module(config)
    return data_module, dataset_of(data_module, *config.preparation)


@dataclass(frozen=True)
class Parts:
    """What a run needs besides its settings."""

    callbacks: list[Callback]
    data_module: LightningDataModule
    data: Dataset
    earlier: Model | None  # that `discovery.keep` names

    @classmethod
    def build(cls, config: Config) -> "Parts":
        """The data comes last, so that a misspelt class is reported at once."""
        config.model.check_parts()
        specs = {name: spec for name, spec in config.callbacks.items() if spec is not None}
        callbacks = [build(f"callbacks.{name}", spec, Callback) for name, spec in specs.items()]
        keep = config.discovery.keep
        earlier = None if keep is None else models.load(Path(keep), config.allow_import)
        return cls(callbacks, *load_data(config), earlier)
