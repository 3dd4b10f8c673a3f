"""Bring the index of an older model to today's format. Nothing here changes how a model scores."""

from typing import Any

from hhsae_lightning.discovery.membership import DROPPED, NONE

Record = dict[str, Any]


def section(arrays: Record, part: str) -> Record:
    """The arrays whose names start with `part`, by the rest of their names."""
    return {name.split(".", 1)[1]: array for name, array in arrays.items() if name.startswith(f"{part}.")}


def from_format_1(index: Record, arrays: Record) -> Record:
    """To format 2. Its parts were bare arrays, which the index did not name, and each module was a direction."""
    density, modules, kinds = section(arrays, "density"), index["modules"], None
    if modules is not None:
        directions = [{key: old[key] for key in ("motifs", "template", "offset", "threshold")} for old in modules]
        listed = [
            {key: old[key] for key in ("name", "motifs", "marks", "share", "beta", "push")}
            | {"number": number, "groups": [number], "figures": {}}
            for number, old in enumerate(modules)
        ]
        kinds = {"listed": listed, "gone": [], "dropped_groups": [], "membership": {"directions": directions}}
    return index | {
        "figures": {},
        "census": section(arrays, "census"),
        "risk": section(arrays, "risk") or None,
        "kinds": kinds,
        "blueprint": {"density": density} if density else None,
    }


def from_format_2(index: Record) -> None:
    """To format 3, in place. Each kind listed the membership's groups that it had, which now name their kind."""
    if (kinds := index["kinds"]) is None:
        return
    membership = kinds["membership"]
    numbers = dict.fromkeys(kinds.pop("dropped_groups"), DROPPED)
    for kind in (*kinds["listed"], *kinds["gone"]):
        numbers |= dict.fromkeys(kind.pop("groups"), kind["number"])
    count = len(membership["directions"] if "directions" in membership else membership["sorter"]["offsets"])
    membership["numbers"] = [numbers.get(group, NONE) for group in range(count)]
