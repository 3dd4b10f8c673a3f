"""Mistakes that the user can fix, and the checks that word them."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """The message names the cause and the fix. The command line shows it with no traceback."""


class LackingError(UserError, AttributeError):
    """A fitted model lacks this attribute, as `hasattr` and `dir` must be able to find out."""


def listing(values: Iterable[object], most: int = 12) -> str:
    """Quote values for a message, cut short if there are many."""
    quoted = [repr(value) for value in values]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def suggestion(wrong: object, valid: Iterable[object]) -> str:
    """' Did you mean ...?' when a valid name is near the wrong one, else ''."""
    near = get_close_matches(str(wrong), [str(value) for value in valid], n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def check_choice(name: str, value: object, valid: Iterable[object]) -> None:
    choices = list(valid)
    if value not in choices:
        raise UserError(f"{name} cannot be {value!r}.{suggestion(value, choices)} Choose from {listing(choices, 40)}.")


def check_range(
    settings: object, prefix: str, names: str, low: float, high: float = float("inf"), *, above: bool = False
) -> None:
    """Each of the space-separated fields is unset or lies in [low, high]; `above` leaves out `low`."""
    for name in names.split():
        value = getattr(settings, name)
        if value is not None and (not low <= value <= high or (above and value == low)):
            bounds = f"above {low:g}" if above else f"at least {low:g}"
            bounds += f" and at most {high:g}" if high < float("inf") else ""
            raise UserError(f"{prefix}{name} is {value}, but must be {bounds}.")
