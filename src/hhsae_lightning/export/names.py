"""Our output columns stand beside the user's, whose names they must not take."""

from hhsae_lightning.reading.cells import fold


def beside(name: str, taken: list[str]) -> str:
    """One of our output names, with underscores added while the user has a column called that, in any letter case."""
    return beside(f"{name}_", taken) if name in map(fold, taken) else name


def renamed(names: dict[str, str]) -> list[str]:
    return [f"You have a column called {name}, so ours is {new}." for name, new in names.items() if new != name]
