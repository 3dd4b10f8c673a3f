"""How a file is spelled."""

import codecs
from dataclasses import dataclass, field

from hhsae_lightning.errors import UserError, check_choice, check_range

# Names, because Hydra's grammar makes these characters awkward to type.
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
QUOTES = {"double": '"', "single": "'", "none": ""}
ESCAPES = {"backslash": "\\", **QUOTES}
DECIMALS = {"point": "point", "comma": "comma", ".": "point", ",": "comma"}


@dataclass(frozen=True)
class ReadSettings:
    """How a file is spelled. What is None is left to the reader."""

    sep: str | None = None
    decimal: str | None = None  # point or comma; the other one may then group thousands
    header: bool | None = None
    skip: int | None = None  # lines above the header
    encoding: str = "utf-8"
    sheet: str | None = None  # of a workbook; the first by default
    date_format: str | None = None  # dayfirst, monthfirst, or a strptime format
    categorical: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)  # text in these columns counts as a gap
    as_written: list[str] = field(default_factory=list)  # in these columns, a word such as NA is a level, not a gap
    quote: str | None = None  # around a cell: double, single or none
    escape: str | None = None  # before a quote within quotes: backslash; by default the quote is doubled

    def __post_init__(self) -> None:
        check_choice("data.decimal", self.decimal, [None, *DECIMALS])
        check_range(self, "data.", "skip", 0)
        for name, words in (("sep", SEPARATORS), ("quote", QUOTES), ("escape", ESCAPES)):
            if (value := getattr(self, name)) is not None and len(value) != 1:
                check_choice(f"data.{name}", value, words)
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise UserError(f"data.encoding={self.encoding} is unknown. Try utf-8, utf-16 or cp1252.") from None
        if self.date_format not in (None, "dayfirst", "monthfirst", "ISO8601", "mixed") and "%" not in str(
            self.date_format
        ):
            raise UserError(
                f"data.date_format={self.date_format} must be dayfirst, monthfirst, or a format like '%d.%m.%y'."
            )

    @property
    def mark(self) -> str | None:
        """`decimal` as point or comma."""
        return DECIMALS.get(self.decimal or "")
