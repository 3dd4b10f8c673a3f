"""The layout that docs/development.md describes."""

import ast
from pathlib import Path

import pytest

import hhsae_lightning

PACKAGE = Path(hhsae_lightning.__file__).parent
# A folder imports only from those before it, and from those in its own tuple.
ORDER = [
    ("errors", "progress", "threads"), ("reading",), ("writing",), ("data", "logs", "text"), ("conditions",),
    ("model",), ("evaluation",), ("risk",), ("discovery",), ("pipeline",),
    ("paper",), ("synthesis",), ("decisions",), ("review",), ("analysis",), ("check",), ("storage",), ("export",),
    ("sweeps",), ("report",), ("estimators",), ("tasks",), ("__main__",),
]  # fmt: skip
RANKS = {name: rank for rank, names in enumerate(ORDER) for name in names} | {"__version__": 0}
INNER_LEAVES = ("data.domains", "model.fast")
SOURCES = sorted(path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")


def layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports(path):
    """Every dotted name that a file imports when it runs, inside functions too."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    tree.body = [
        node for node in tree.body if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_module_imports_only_from_those_before_it():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in SOURCES
        for name in imports(path)
        if name.startswith("hhsae_lightning.") and RANKS[name.split(".")[1]] > RANKS[layer(path)]
    ]
    assert upward == []


def test_the_core_imports_no_leaf():
    """The order keeps it from the later folders. Only the choice of a step reaches the fast ones, when it takes one."""
    leaves = tuple(f"hhsae_lightning.{leaf}" for leaf in INNER_LEAVES)
    core = [
        path for path in SOURCES if RANKS[layer(path)] <= RANKS["pipeline"] and not {"domains", "fast"} & {*path.parts}
    ]
    assert [path.name for path in core if any(name.startswith(leaves) for name in imports(path))] == ["stepper.py"]


@pytest.mark.parametrize(
    ("library", "allowed"),
    [
        ("hydra", {"tasks"}),
        ("omegaconf", {"tasks"}),
        ("wandb", {"tasks"}),
        ("hydra._internal", set()),
        ("unittest", set()),
    ],
)
def test_a_library_stays_in_its_layer(library, allowed):
    users = {layer(path) for path in SOURCES for name in imports(path) if f"{name}.".startswith(f"{library}.")}
    assert users == allowed
