"""Build what a `_target_` names, and word what goes wrong."""

import inspect
import pkgutil
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from hhsae_lightning.errors import UserError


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
