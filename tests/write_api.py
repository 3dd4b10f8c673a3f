"""`make docs`: write docs/api.md from the docstrings of the public classes and functions."""

import inspect
import re
import textwrap
from pathlib import Path

import hhsae_lightning
from hhsae_lightning.estimators.base import Base
from hhsae_lightning.estimators.notebook import Checked

PAGE = Path(__file__).parents[1] / "docs/api.md"
OPENING = """\
# Python reference

These are the public classes and functions, all of which are imported from `hhsae_lightning`. The page is made from
their docstrings. A table `X` is a pandas, Polars or Arrow table, or an array. `y` has a label for each of its rows.
For a model of [a log](logs.md), `history` holds the rows that came before those of `X`.
"""
ESTIMATORS = ["HHSAEClassifier", "HHSAE", "HHSAESampler"]
# The other methods of these classes are hooks of torch and Lightning.
METHODS = {
    "HHSAEModule": ["forward", "loss", "build", "step_path", "step_reason"],
    "Network": ["context_and_background", "forward"],
    "DataModule": ["read", "dataset"],
}


def call(name, target):
    if isinstance(target, property):
        return name
    signature = inspect.signature(target)
    shown = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return name + str(inspect.Signature(shown))


def prose(docstring):
    """A list of parameters in NumPy's style becomes one of bullets."""
    opening, _, parameters = inspect.cleandoc(docstring).partition("Parameters\n----------\n")
    entries = re.findall(r"^(\S.*?) : .*\n((?:    .*\n?)+)", parameters, re.MULTILINE)
    bullets = [f"- `{name}`: {' '.join(text.split())}".replace("``", "`") for name, text in entries]
    lines = [textwrap.fill(bullet, 120, subsequent_indent="  ") for bullet in bullets]
    return "\n\n".join(filter(None, [opening.strip(), "\n".join(lines)]))


def entry(level, name, target, docstring=None):
    signature = textwrap.fill(call(name, target), 120, subsequent_indent="    ")
    return f"{'#' * level} {name}\n\n```text\n{signature}\n```\n\n{prose(docstring or inspect.getdoc(target))}\n"


def own_methods(cls, *without):
    bases = [base for base in cls.__mro__ if base.__module__.startswith("hhsae_lightning") and base not in without]
    names = dict.fromkeys(name for base in bases for name in vars(base) if not name.startswith("_"))
    return [name for name in names if callable(getattr(cls, name)) or isinstance(getattr(cls, name), property)]


def page():
    parts = [OPENING]
    for name in [*ESTIMATORS, *sorted(set(hhsae_lightning.__all__) - set(ESTIMATORS))]:
        target = getattr(hhsae_lightning, name)
        parts.append(entry(2, name, target, target.__doc__.replace(Base.__doc__, "")))
        methods = own_methods(target, *Base.__mro__) if name in ESTIMATORS else METHODS.get(name, [])
        own = [method for method in methods if not method.startswith("set_")]  # scikit-learn adds those
        parts += [entry(3, f"{name}.{method}", getattr(target, method)) for method in own]
        if name == "HHSAE":
            parts.append(f"## What both estimators have\n\n{prose(Base.__doc__)}\n")
            shared = [method for method in own_methods(Base) if not method.startswith("set_")]
            parts += [entry(3, method, getattr(Base, method)) for method in shared]
            parts.append(entry(3, "check(...).report", Checked.report))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
