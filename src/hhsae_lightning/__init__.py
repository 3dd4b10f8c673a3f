"""Find, explain and synthesise the kinds of a rare event in a table."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hhsae_lightning.estimators.classifier import HHSAEClassifier
    from hhsae_lightning.estimators.sampler import HHSAESampler
    from hhsae_lightning.estimators.transformer import HHSAE

__all__ = ["HHSAE", "HHSAEClassifier", "HHSAESampler"]
__version__ = "0.1.0"

_HOMES = {"HHSAE": "transformer", "HHSAEClassifier": "classifier", "HHSAESampler": "sampler"}


def __getattr__(name: str) -> Any:
    # Lazy, so that `--help` is quick and `model/` imports with only torch and lightning.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"hhsae_lightning.estimators.{_HOMES[name]}"), name)
