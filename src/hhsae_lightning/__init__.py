"""Find, explain and synthesise the kinds of a rare event in a table."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hhsae_lightning.data.domains.activations import ActivationsDataModule
    from hhsae_lightning.data.domains.diabetes import DiabetesDataModule
    from hhsae_lightning.data.domains.ieee import IEEEDataModule
    from hhsae_lightning.data.domains.mimic import MIMICDataModule
    from hhsae_lightning.data.domains.planted import PlantedDataModule
    from hhsae_lightning.data.domains.sepsis import SepsisDataModule
    from hhsae_lightning.data.domains.table import TableDataModule
    from hhsae_lightning.data.module import DataModule
    from hhsae_lightning.estimators.classifier import HHSAEClassifier
    from hhsae_lightning.estimators.sampler import HHSAESampler
    from hhsae_lightning.estimators.transformer import HHSAE
    from hhsae_lightning.export.spark import score_spark
    from hhsae_lightning.model.activations import Activation
    from hhsae_lightning.model.module import HHSAEModule
    from hhsae_lightning.model.network import Network

__all__ = [
    "HHSAE",
    "Activation",
    "ActivationsDataModule",
    "DataModule",
    "DiabetesDataModule",
    "HHSAEClassifier",
    "HHSAEModule",
    "HHSAESampler",
    "IEEEDataModule",
    "MIMICDataModule",
    "Network",
    "PlantedDataModule",
    "SepsisDataModule",
    "TableDataModule",
    "score_spark",
]
__version__ = "0.4.0"

_HOMES = {
    "HHSAE": "estimators.transformer",
    "Activation": "model.activations",
    "ActivationsDataModule": "data.domains.activations",
    "DataModule": "data.module",
    "DiabetesDataModule": "data.domains.diabetes",
    "HHSAEClassifier": "estimators.classifier",
    "HHSAEModule": "model.module",
    "HHSAESampler": "estimators.sampler",
    "IEEEDataModule": "data.domains.ieee",
    "MIMICDataModule": "data.domains.mimic",
    "Network": "model.network",
    "PlantedDataModule": "data.domains.planted",
    "SepsisDataModule": "data.domains.sepsis",
    "TableDataModule": "data.domains.table",
    "score_spark": "export.spark",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that `--help` is quick and `model/` imports with only torch and lightning.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"hhsae_lightning.{_HOMES[name]}"), name)
