"""The made columns as SQL. DuckDB runs this query for the package, and the export prints it for other databases.

Each *block* is a subquery with one line per key and instant, and is joined to the rows on those. So rows of one
instant never see each other, a gap in a key matches nothing, and no join can multiply rows. The SQL is what every
dialect shares; `Printer` supplies the rest.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from hhsae_lightning.data.history.recipe import Field, History, Made, Related

HOUR = 3_600_000_000  # in steps of a date
SUMMARIES = {"mean": "AVG", "min": "MIN", "max": "MAX"}


class Printer(Protocol):
    """What differs from one database to the next."""

    def name(self, name: str) -> str:
        """A quoted identifier."""

    def text(self, value: str) -> str:
        """A quoted string."""

    def double(self, value: str) -> str:
        """A cast to a 64-bit float."""

    def read(self, field: Field) -> str:
        """A field of the row `r`, which is NULL at a gap: as text, in whole steps, or as 1 for a case and else 0."""


@dataclass
class Block:
    name: str
    template: str  # a query that lacks its {columns}
    on: dict[str, str]  # its keys, and what each must equal
    columns: dict[str, str] = field(default_factory=dict)  # expression -> name

    def column(self, expression: str) -> str:
        """Add `expression` to the block, and return how the outer query refers to it."""
        return f"{self.name}.{self.columns.setdefault(expression, f'v{len(self.columns)}')}"

    @property
    def sql(self) -> str:
        return self.template.replace("{columns}", "".join(f",\n    {sql} AS {v}" for sql, v in self.columns.items()))


def over(keys: str, oldest: int | None, newest: int = 1) -> str:
    """The window of the rows that share `keys` and are from `oldest` to `newest` steps old."""
    return (
        f"OVER (PARTITION BY {keys} ORDER BY instant "
        f"RANGE BETWEEN {'UNBOUNDED' if oldest is None else oldest} PRECEDING AND {newest} PRECEDING)"
    )


def slot(field: Field | None) -> str:
    """A plain name for a field, so that users' names appear only where the rows are read."""
    assert field is not None
    return "instant" if field.role == "time" else f"{field.role}_{zlib.crc32(field.name.encode()):x}"


def typed_name(history: History, table: Related) -> str:
    return f"hhsae_table_{history.related.index(table)}"


class Blocks:
    """Collects the blocks that the made columns need."""

    def __init__(self, history: History, printer: Printer) -> None:
        self.history, self.printer = history, printer
        self.blocks: dict[str, Block] = {}

    def block(self, template: str, on: dict[str, str]) -> Block:
        return self.blocks.setdefault(template, Block(f"hhsae_{len(self.blocks)}", template, on))

    def own(self, field: Field | None) -> str:
        """The row's own value."""
        assert field is not None
        return self.printer.read(field)

    def instants(self, key: Field, source: str) -> Block:
        name = slot(key)
        template = f"SELECT DISTINCT {name}, instant{{columns}}\n  FROM {source}\n  WHERE {name} IS NOT NULL"
        return self.block(f"{template} AND instant IS NOT NULL", {name: self.own(key), "instant": self.now})

    @property
    def now(self) -> str:
        return self.own(self.history.time)

    def in_units(self, steps: str, field: Field | None) -> str:
        assert field is not None
        return f"{steps} / {field.steps:.0e}"

    def since(self, then: str) -> str:
        """The time from `then` to the row, in hours if it is a date."""
        time, steps = self.history.time, self.printer.double(f"{self.now} - {then}")
        return f"{steps} / {HOUR}" if time and time.is_dated else self.in_units(steps, time)

    def of_log(self, made: Made) -> str:
        """A column that sums up the entity's own earlier rows."""
        if made.how in ("new", "distinct"):
            return self.of_pairs(made)
        block, key = self.instants(made.key, "hhsae_log"), slot(made.key)
        if made.how == "rows":
            return block.column(f"COUNT(*) {over(key, made.window)}")
        if made.how == "since_last":
            return self.since(block.column(f"MAX(instant) {over(key, made.window)}"))
        value = slot(made.of)
        if made.how in ("case_share", "last_was_case"):
            delay = self.history.delay or 0
            labelled = over(key, delay + (made.window or 0), max(delay, 1))
            if made.how == "case_share":
                return block.column(f"AVG({value}) {labelled}")
            # The latest labelled instant has the highest of these numbers, which is odd if it holds a case.
            ranked = f"CASE {value} WHEN 1 THEN 2 * instant + 1 WHEN 0 THEN 2 * instant END"
            return f"ABS(MOD({block.column(f'MAX({ranked}) {labelled}')}, 2))"
        usual = block.column(f"AVG({value}) {over(key, made.window)}")
        if made.how == "mean":
            return self.in_units(usual, made.of)
        now = self.own(made.of) if made.recent is None else block.column(f"AVG({value}) {over(key, made.recent)}")
        return f"{now} / NULLIF({usual}, 0)" if made.how == "ratio" else self.in_units(f"({now} - {usual})", made.of)

    def of_pairs(self, made: Made) -> str:
        """Whether the entity's value in another column is new to it, or how many distinct ones it has had.

        Few databases count distinct values in a window. But a value is in the window from a first use, which follows
        no other within the window, until a last use leaves it. So the count is first uses less expired last uses.
        """
        assert made.of is not None and made.window is not None
        pair = sorted([made.key, made.of], key=slot)  # two entities share their block
        one, other = map(slot, pair)
        rows = f"(SELECT DISTINCT {one}, {other}, instant FROM hhsae_log WHERE instant IS NOT NULL) AS pairs"
        on = {one: self.own(pair[0]), other: self.own(pair[1]), "instant": self.now}
        uses = self.block(f"SELECT {one}, {other}, instant{{columns}}\n  FROM {rows}", on)
        order = f"(instant) OVER (PARTITION BY {one}, {other} ORDER BY instant)"
        first, last = (
            uses.column(f"CASE WHEN {one} IS NULL OR {other} IS NULL OR {gap} <= {made.window} THEN 0 ELSE 1 END")
            for gap in (f"instant - LAG{order}", f"LEAD{order} - instant")
        )
        if made.how == "new":
            return first
        key = slot(made.key)
        begun, ended = f"SUM({first}) {over(key, None)}", f"SUM({last}) {over(key, None, made.window + 1)}"
        return self.instants(made.key, uses.name).column(f"COALESCE({begun}, 0) - COALESCE({ended}, 0)")

    def of_related(self, made: Made, table: Related) -> str:
        """A column that sums up the key's rows in another table: those before the row, if they have a time."""
        source, key = typed_name(self.history, table), slot(table.key)
        on = {key: self.own(made.key)}
        if table.time is None:
            block, window = self.block(f"SELECT {key}{{columns}}\n  FROM {source}\n  GROUP BY {key}", on), ""
        else:
            # The log's rows are put among the table's, as blanks, so that a window ends at each of them.
            slots = [slot(field) for field in self.history.fields(table)]
            blanks = [{"instant": "instant", key: slot(made.key)}.get(name, "NULL") for name in slots]
            both = (
                f"(SELECT 1 AS counted, {', '.join(slots)} FROM {source}\n"
                f"    UNION ALL SELECT NULL, {', '.join(blanks)} FROM hhsae_rows) AS merged"
            )
            template = f"SELECT DISTINCT {key}, instant{{columns}}\n  FROM {both}\n  WHERE {key} IS NOT NULL"
            block = self.block(f"{template} AND instant IS NOT NULL", on | {"instant": self.now})
            window = f" {over(key, made.window)}"
        if made.how in ("since_last", "last"):
            latest = block.column(f"MAX(counted * instant){window}")
            if made.how == "since_last":
                return self.since(latest)
            template = f"SELECT {key}, instant{{columns}}\n  FROM {source}\n  GROUP BY {key}, instant"
            last, value = self.block(template, on | {"instant": latest}), slot(made.of)
            if made.is_level:
                return last.column(f"CASE WHEN MIN({value}) = MAX({value}) THEN MIN({value}) END")
            return self.in_units(last.column(f"AVG({value})"), made.of)
        value = slot(made.of) if made.of else "counted" if table.time else key
        if made.only is not None:
            value = f"CASE WHEN {slot(made.only[0])} = {self.printer.text(made.only[1])} THEN {value} END"
        if made.how == "rows":
            count = block.column(f"COUNT({value}){window}")
            return count if table.time else f"CASE WHEN {self.own(made.key)} IS NOT NULL THEN COALESCE({count}, 0) END"
        return self.in_units(block.column(f"{SUMMARIES[made.how]}({value}){window}"), made.of)

    def value(self, made: Made) -> str:
        table = next((table for table in self.history.related if table.name == made.table), None)
        value = self.of_log(made) if table is None else self.of_related(made, table)
        return value if made.is_level else self.printer.double(value)


def steps_and_select(history: History, printer: Printer, rows: str, kept: str) -> tuple[Mapping[str, str], str]:
    """The subqueries by name, in order, and the SELECT that puts the made columns beside the columns `kept` of `rows`.

    They read tables of fields under their `slot` names, which the caller provides: `hhsae_rows` for `rows`,
    `hhsae_log` for these and any earlier ones, and the `typed_name` of each related table.
    """
    query = Blocks(history, printer)
    columns = "".join(f",\n  {query.value(made)} AS {printer.name(made.name)}" for made in history.made)
    joins = "".join(
        f"\nLEFT JOIN {block.name} ON {' AND '.join(f'{block.name}.{key} = {own}' for key, own in block.on.items())}"
        for block in query.blocks.values()
    )
    return {
        block.name: block.sql for block in query.blocks.values()
    }, f"SELECT {kept}{columns}\nFROM {rows} AS r{joins}"
