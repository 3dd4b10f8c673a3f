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

`make docs` makes this page from the docstrings, and `help()` shows the rest of each. Import these names from
`hhsae_lightning`. A table `X` is a pandas, Polars or Arrow table, or an array, and `y` has a label for each row.
`...` stands for `history=None, force=False`: the [earlier rows of a log](tutorial-log.md#3-score-a-new-week), and
permission to score [rows that the model cannot judge](export.md#score).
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
    return name + re.sub(r"(\*, )?history=None, force=False", "...", str(inspect.Signature(shown)))


def bullet(name, text):
    line = f"- `{name}`: {' '.join(text.split())}".replace("``", "`")
    return textwrap.fill(line, 120, subsequent_indent="  ", break_on_hyphens=False)


def summary(target):
    return inspect.getdoc(target).partition("\n\n")[0]


def entry(name, target):
    return bullet(call(name, target), summary(target))


def parameters(docstring):
    """A list of parameters in NumPy's style, as bullets."""
    entries = re.findall(r"^(\S.*?) : .*\n((?:    .*\n?)+)", inspect.cleandoc(docstring), re.MULTILINE)
    return [bullet(*pair) for pair in entries]


def methods(cls, *without):
    """Less the `set_*` ones, which scikit-learn adds."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("hhsae_lightning") and base not in without]
    names = dict.fromkeys(name for base in bases for name in vars(base) if not name.startswith(("_", "set_")))
    found = {name: getattr(cls, name) for name in names}
    return [entry(name, own) for name, own in found.items() if callable(own) or isinstance(own, property)]


def section(title, opening, lines):
    return "\n\n".join([f"## {title}", textwrap.fill(opening, 120), "\n".join(lines)]) + "\n"


def page():
    public = {name: getattr(hhsae_lightning, name) for name in sorted(hhsae_lightning.__all__)}
    shared = [*parameters(Base.__doc__), *methods(Base), entry("check(...).report", Checked.report)]
    parts = [
        OPENING,
        section(
            "HHSAEClassifier and HHSAE", "Both take these keywords, and have the methods that follow them.", shared
        ),
    ]
    for name in ESTIMATORS:
        cls = public.pop(name)
        own = [] if issubclass(cls, Base) else parameters(cls.__doc__)
        parts.append(section(name, summary(cls), own + methods(cls, *Base.__mro__)))
    data = [name for name in public if name.endswith("DataModule") and name != "DataModule"]
    lines = []
    for name in (name for name in public if name not in data):
        lines.append(entry(name, public[name]))
        lines += [entry(f"{name}.{method}", getattr(public[name], method)) for method in METHODS.get(name, [])]
    opening = f"The subclasses of `DataModule` are {', '.join(f'`{name}`' for name in data)}."
    return "\n".join([*parts, section("The other names", opening, lines)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
