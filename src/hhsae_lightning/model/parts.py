"""The parts of the model that a user may swap, written as plain dicts: `{"_target_": "package.Name", **keywords}`.

A dict survives a checkpoint, a JSON file and Hydra alike. It also names code, so a stored one needs `allow_import`.
"""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from hhsae_lightning.errors import UserError

ACTIVATIONS = {
    name: f"hhsae_lightning.model.activations.{title}"
    for name, title in (
        ("gated_top_k", "GatedTopK"), ("top_k", "TopK"), ("jump_relu", "JumpReLU"), ("batch_top_k", "BatchTopK")
    )
}  # fmt: skip
DEFINED: dict[str, type] = {}  # activations by name, since one that is defined inside a function cannot be imported


def name_of(target: Any) -> str:
    return f"{target.__module__}.{target.__qualname__}"


def plain(value: Any) -> Any:
    """`value` with built-in containers and numbers, whichever kind a configuration library or NumPy gave."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items() if key != "_partial_"}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def is_storable(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def as_spec(part: Any, setting: str) -> Any:
    """A name, class, function or partial as a dict. What has no name, such as a lambda, stays as it is."""
    if part is None or (isinstance(part, Mapping) and not part):
        return None
    if isinstance(part, str):
        return {"_target_": ACTIVATIONS.get(part, part)}
    if isinstance(part, Mapping) and "_target_" in part:
        target = part["_target_"]
        return plain({**part, "_target_": target if isinstance(target, str) else name_of(target)})
    if not callable(part):
        raise UserError(f"{setting} is {part!r}. Give it a _target_, such as package.ClassName.")
    target, keywords = (part.func, part.keywords) if isinstance(part, partial) and not part.args else (part, {})
    if inspect.isclass(target) or inspect.isfunction(target):
        name = name_of(target)
        if name in DEFINED or "<" not in name:
            return {"_target_": name, **plain(keywords)}
    return part


def bind(spec: Any, setting: str) -> partial:
    """The class or function that `spec` names, with its keywords."""
    if callable(spec):
        return partial(spec)
    keywords = dict(spec)
    name = keywords.pop("_target_")
    try:
        target = DEFINED.get(name) or resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{setting} names {name}, which cannot be imported ({error}). Check its spelling, and PYTHONPATH."
        ) from error
    try:
        inspect.signature(target).bind_partial(**keywords)
    except TypeError as error:
        raise UserError(f"{setting} does not suit {name}: {error}.") from error
    return partial(target, **keywords)


def build_term(spec: Any, name: str) -> Callable:
    """A class is built with its keywords, and a function has them bound."""
    if callable(spec):
        return spec
    term = bind(spec, f"model.terms.{name}")
    return term() if inspect.isclass(term.func) else term


def bind_subclass(spec: Any, setting: str, base: type) -> partial:
    """As `bind`, for a part that must be a subclass of `base`."""
    bound = bind(spec, setting)
    if not (inspect.isclass(bound.func) and issubclass(bound.func, base)):
        raise UserError(f"{setting} must name a subclass of hhsae_lightning.{base.__name__}.")
    return bound


def takes_network(term: Callable) -> bool:
    """Whether a loss term has an argument called `network`."""
    return "network" in inspect.signature(getattr(term, "forward", term)).parameters


def is_built_in(name: str) -> bool:
    """Whether `name` is one of our activations, or one of torch's optimisers or schedulers."""
    if name in ACTIVATIONS.values():
        return True
    from torch import optim  # `--help` and scoring must not wait for torch

    home, _, title = name.rpartition(".")
    if home == "torch.optim.lr_scheduler":
        return title in optim.lr_scheduler.__all__
    found = getattr(optim, title, None) if home in ("torch.optim", f"torch.optim.{title.lower()}") else None
    return inspect.isclass(found) and issubclass(found, optim.Optimizer)


def refuse_imports(*specs: Any) -> None:
    """For specs that come from a file."""
    for spec in filter(None, specs):
        name = str(spec.get("_target_") if isinstance(spec, Mapping) else ACTIVATIONS.get(spec, spec))
        if not is_built_in(name):
            raise UserError(
                f"This model uses {name}, which is not part of the package, and importing it runs its code. "
                "If you trust it, load the model with allow_import=True."
            )
