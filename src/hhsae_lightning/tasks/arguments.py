"""A setting that is text keeps the text that was typed.

Hydra's grammar would make 250.1 of 250.10 and 202401 of 2024_01, and cannot parse Größe or a=b.csv. Such values are
put in quotes before Hydra sees them.
"""

import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import get_type_hints

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

# Whether each holds several values. The others are found from the types in the settings classes.
UNTYPED = {"hydra.run.dir": False, "hydra.sweep.dir": False, "data.source": True, "data.target": True}
UNTYPED |= {"data.positive": True, "data.negative": True}
AMOUNTS = ("costs.miss", "costs.alarm")  # a number, or else the name of a column
NUMBERS = ("budget", "data.test_from")  # typed as text, but 1e3 may stand for 1000
SWITCHES = ("true", "false")
IN_QUOTES = r"""\s*'(?:\\.|[^'])*'\s*|\s*"(?:\\.|[^"])*"\s*"""
UNBROKEN = r"\\.|\$\{[^}]*\}"  # an escape or an interpolation, whose commas separate nothing
ITEM = re.compile(rf"{IN_QUOTES}|(?:{UNBROKEN}|[^,\[\]])+")
KEY = r"(?<=[{,])[^,:{}\[\]]+:"  # of a dict
ENTRY = re.compile(rf"{KEY}|(?P<item>{IN_QUOTES}|(?:{UNBROKEN}|[^,{{}}\[\]])+)")


def text_keys(settings: type, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """The keys of a settings class that hold text, each with whether it is a list."""
    for name, kind in get_type_hints(settings).items():
        if isinstance(kind, type) and is_dataclass(kind):
            yield from text_keys(kind, f"{prefix}{name}.")
        elif kind in (str, str | None, list[str], list[str] | None) and prefix + name not in NUMBERS:
            yield prefix + name, kind not in (str, str | None)


def parsed(value: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return None


def kept(text: str) -> str:
    """`text`, in quotes unless Hydra reads it as it stands. Most stay bare, so that jobs keep their names."""
    found = parsed(text)
    if found and not found.is_sweep_override():
        value = found.value()
        if value is None or isinstance(value, str) or (isinstance(value, int | float) and str(value) == text.strip()):
            return text
    return QuotedString(text.strip(), Quote.single).with_quotes()


def as_typed(argument: str, keys: dict[str, bool], multirun: bool) -> str:
    """`keys` are those of `text_keys`. Commas still separate a list's items, and a sweep's values."""
    key, equals, value = argument.partition("=")
    is_list = True if key.lstrip("+").startswith("data.tables") else (keys | UNTYPED).get(key.lstrip("+"))
    if key in AMOUNTS and equals and parsed(value) is None:
        return f"{key}={kept(value)}"
    if not equals or is_list is None:
        return argument
    is_sweep = (found := parsed(value)) is not None and found.is_sweep_override()
    if is_sweep and re.match(r"\w+\(", value):  # such as choice(a,b)
        return argument
    if key.lstrip("+").startswith("data.tables"):  # its entries have no types, and some are switches
        value = ENTRY.sub(lambda at: kept(at[0]) if at["item"] and at[0].strip() not in SWITCHES else at[0], value)
    elif (
        (is_list and value.startswith("[") and value.endswith("]"))
        or is_sweep
        or (multirun and not found and "," in value)
    ):
        value = ITEM.sub(lambda item: kept(item[0]), value)
    else:
        value = kept(value)
    return f"{key}={value}"
