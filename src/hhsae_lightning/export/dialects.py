"""What differs between the SQL engines: their limits, their names and text, and how each reads a cell."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from sqlglot import exp

from hhsae_lightning.data.columns import CategoryColumn, NumberColumn
from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import TRUTHS
from hhsae_lightning.reading.dates import MICROS

SPACES = r"[\s\x0B\x1C-\x1F\x85\p{Z}]+"  # what Python takes for white space
LISTED_SPACES = r"\u001c-\u001f\u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"  # where \p is unknown
SINCE_1970 = "TIMESTAMPDIFF(MICROSECOND, TIMESTAMP_NTZ '1970-01-01 00:00:00', CAST({} AS TIMESTAMP_NTZ))"


@dataclass(frozen=True)
class Dialect:
    """Its templates are for `str.format`, and their defaults suit DuckDB."""

    name: str
    micros: dict[str, str]  # a date, a date with a zone, a time of day and a duration, each in microseconds
    most_columns: int = 10_000  # of one step of a query. Where the engine has no limit, this one is ours.
    most_characters: int = 5_000_000
    double: str = "DOUBLE"
    string: str = "TEXT"
    number: str = "{}"  # a numeral with an exponent, as a 64-bit float
    spaces: str = f"'{SPACES}', ' ', 'g'"  # the arguments of REGEXP_REPLACE that make each run of them one
    ranked: str = "LIST_SORT([{values}], 'DESC')[{rank}]"
    keep_row: str = "hhsae_row"  # carries the user's columns through the steps. It is their table's alias.
    restore_row: str = "hhsae_row.*"
    end_of_step: str = ""
    has_lists: bool = False  # it searches and multiplies lists much sooner than it works through a long formula
    operations: dict[str, str] = field(default_factory=dict)  # in place of those of `query.OPERATIONS`
    casts_truths: bool = False  # TRUE can be cast to a float
    ignores_case: bool = True  # in quoted names
    tested: bool = True

    def identifier(self, name: str) -> str:
        if self.name == "spark" and "${" in name:
            raise UserError(f"Spark would take the name {name!r} for a variable. Rename it, or use score_spark.")
        if self.name == "bigquery" and set(name) & set("`\\.\n"):
            raise UserError(
                f"BigQuery cannot have the name {name!r}, with a backtick, backslash, dot or line break in it."
            )
        return exp.to_identifier(name, quoted=True).sql(self.name)

    def table(self, table: str) -> str:
        """Dots divide the parts of the name, except between double quotes. Every part is quoted."""
        parts = next(csv.reader([table], delimiter="."), []) if table.isprintable() else []
        if not parts or not all(part.strip() for part in parts):
            raise UserError(f"table={table!r} must be the name of a table or view, such as claims or fraud.claims.")
        return ".".join(map(self.identifier, parts))

    def text(self, value: str) -> str:
        """Spark fills in ${name} even between quotes, so there the text is cut after the dollar."""
        parts = re.split(r"(?<=\$)(?=\{)", value) if self.name == "spark" else [value]
        quoted = ", ".join(exp.Literal.string(part).sql(self.name) for part in parts)
        return quoted if len(parts) == 1 else f"CONCAT({quoted})"

    def numeral(self, value: float) -> str:
        """Without an exponent, a numeral would be a decimal to the database."""
        digits = repr(float(value) + 0.0).removesuffix(".0")
        return self.number.format(digits if "e" in digits else f"{digits}e0")

    def lowered(self, words: Iterable[str]) -> str:
        """The database lowers both sides, since its idea of letter case need not be Python's."""
        return ", ".join(self.text(word) if word == word.lower() else f"LOWER({self.text(word)})" for word in words)

    def among(self, word: str, words: Iterable[str]) -> str:
        if self.has_lists:  # DuckDB makes a join of IN, which changes the order of the rows
            return f"LIST_POSITION([{self.lowered(words)}], {word}) IS NOT NULL"
        return f"{word} IN ({self.lowered(words)})"

    def word(self, column: CategoryColumn) -> str:
        """A level as `spellings.plainly` has it, and "" for NULL. As text, the column's type does not matter."""
        word = f"LOWER(CAST({self.identifier(column.name)} AS {self.string}))"
        if any("'" in str(level) or "\u2019" in str(level) for level in column.levels):
            curly, plain = self.text("\u2019"), self.text("'")
            word = f"REPLACE({word}, {curly}, {plain})"
        return f"COALESCE(TRIM(REGEXP_REPLACE({word}, {self.spaces})), '')"

    def cell(self, column: NumberColumn) -> str:
        """As `column.read`, except that NaN and the infinities stay."""
        name = self.identifier(column.name)
        if column.kind != "number":
            micros = self.micros["zoned" if column.zone else column.kind].format(name)
            return f"(CAST({micros} AS {self.double}) / {self.numeral(MICROS)})"
        if column.is_binary and not self.casts_truths:
            word = f"LOWER(CAST({name} AS {self.string}))"
            yes, no = (self.among(word, [key for key in TRUTHS if TRUTHS[key] == truth]) for truth in (1, 0))
            name = f"CASE WHEN {yes} THEN '1' WHEN {no} THEN '0' ELSE {word} END"
        return f"CAST({name}{f' - ({column.origin})' if column.origin else ''} AS {self.double})"


def micros(template: str, *types: str) -> dict[str, str]:
    """For an engine with one function for all four, once they are cast to `types`."""
    kinds = ("date", "zoned", "time", "duration")
    return {kind: template.format(f"CAST({{}} AS {type})") for kind, type in zip(kinds, types, strict=True)}


TIMES = ("TIMESTAMP", "TIMESTAMPTZ", "TIME", "INTERVAL")
DUCKDB = Dialect("duckdb", micros("EPOCH_US({})", *TIMES), has_lists=True, casts_truths=True)
POSTGRES = Dialect(
    "postgres",
    micros("EXTRACT(EPOCH FROM {}) * 1000000", *TIMES),
    most_columns=1664,
    double="DOUBLE PRECISION",
    number="{}::float8",
    spaces=rf"'[\s{LISTED_SPACES}]+', ' ', 'g'",
    ranked="(SELECT v FROM UNNEST(ARRAY[{values}]) AS v ORDER BY v DESC OFFSET {skipped} LIMIT 1)",
    restore_row="(hhsae_row).*",
    # A limit keeps it from copying a step's formulas into the next. This one cuts no row, but the planner takes it for
    # a tenth of them, and so finds the query too cheap for its JIT compiler, which would be at it for minutes.
    end_of_step="\n  LIMIT (SELECT CAST(NULL AS BIGINT))",
    # It stops at a result too near 0 for its type. These amounts are lost in rounding any other.
    operations={"Div": "(({} + 1e-200) / {})", "Float32": "CAST(CAST({} + 1e-30 AS REAL) AS DOUBLE PRECISION)"},
    ignores_case=False,
)
SPARK = Dialect(
    "spark",
    {
        "date": SINCE_1970,
        "zoned": "UNIX_MICROS(CAST({} AS TIMESTAMP))",
        "time": SINCE_1970.format("CONCAT('1970-01-01 ', {})"),
        "duration": "CAST(CAST({} AS INTERVAL SECOND) AS DECIMAL(24, 6)) * 1000000",
    },
    string="STRING",
    spaces=f"r'{SPACES}', ' '",
    ranked="ELEMENT_AT(ARRAY_SORT(ARRAY({values})), -{rank})",
    keep_row="STRUCT(hhsae_row.*) AS hhsae_row",
    operations={"Asinh": "(SIGN({0}) * ASINH(ABS({0})))"},  # its own loses the digits of a large negative number
    casts_truths=True,
)
BIGQUERY = Dialect(
    "bigquery",
    {
        "date": "UNIX_MICROS(CAST({} AS TIMESTAMP))",
        "zoned": "UNIX_MICROS(CAST({} AS TIMESTAMP))",
        "time": "TIME_DIFF({}, TIME '00:00:00', MICROSECOND)",
        "duration": "UNIX_MICROS(TIMESTAMP '1970-01-01' + {})",
    },
    most_characters=1_000_000,
    double="FLOAT64",
    string="STRING",
    spaces=f"r'{SPACES}', ' '",
    ranked="(SELECT v FROM UNNEST([{values}]) AS v ORDER BY v DESC LIMIT 1 OFFSET {skipped})",
    operations={"Float32": "{}"},  # it has no such type
    tested=False,
)
SNOWFLAKE = Dialect(
    "snowflake",
    {
        "date": "DATE_PART(EPOCH_MICROSECOND, CAST({} AS TIMESTAMP_NTZ))",
        "zoned": "DATE_PART(EPOCH_MICROSECOND, CAST({} AS TIMESTAMP_TZ))",
        "time": "DATEDIFF(MICROSECOND, TIME '00:00:00', {})",
        "duration": "DATE_PART(EPOCH_MICROSECOND, CAST('1970-01-01' AS TIMESTAMP_NTZ) + {})",
    },
    most_characters=1_000_000,
    number="{}::DOUBLE",
    spaces=rf"'[\\s{LISTED_SPACES}]+', ' '",
    ranked="CAST(GET(ARRAY_SORT(ARRAY_CONSTRUCT({values}), FALSE), {skipped}) AS DOUBLE)",
    keep_row="hhsae_row.*",  # it has no type for a row
    restore_row="* EXCLUDE ({ours})",
    operations={"Float32": "{}"},
    ignores_case=False,
    tested=False,
)
DIALECTS = {dialect.name: dialect for dialect in (DUCKDB, POSTGRES, SPARK, BIGQUERY, SNOWFLAKE)}
