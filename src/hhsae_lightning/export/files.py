"""Write a model as a file: ONNX, or one query that adds the kinds by their rules, or the model's own risk and kinds."""

from importlib.util import find_spec
from os import PathLike
from pathlib import Path

from hhsae_lightning.conditions.rules import parse_rule
from hhsae_lightning.conditions.tree import places_in
from hhsae_lightning.data.columns import Column, NumberColumn
from hhsae_lightning.discovery.membership import NONE
from hhsae_lightning.errors import UserError, check_choice, listing
from hhsae_lightning.export.columns import beside, renamed
from hhsae_lightning.export.dialects import DIALECTS, Dialect
from hhsae_lightning.export.history import made_columns_note, sql_notes, with_history
from hhsae_lightning.export.query import Conditions, Query
from hhsae_lightning.export.scoring import outputs
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.text.columns import refuse_vectors
from hhsae_lightning.writing import replacing

VIEW_CHARACTERS = 256_000
TYPES = {"number": "a number", "date": "a DATE or TIMESTAMP", "time": "a TIME", "duration": "an INTERVAL"}


def as_typed(column: NumberColumn) -> str:
    """Its name, and what was odd about its spelling in the training file."""
    odd = {
        f"with {column.unit!r}": column.unit,
        "with a decimal comma": column.decimal == "comma",
        f"as {column.date_format}": column.date_format,
        "with words among its values": column.lenient,
    }
    said = " and ".join(words for words, is_so in odd.items() if is_so)
    return f"{column.name!r} (typed {said} in training)" if said else repr(column.name)


def casts(columns: list[Column], dialect: Dialect) -> list[str]:
    names: dict[str, list[str]] = {}
    types = TYPES | {"time": "text such as 05:30:00"} if dialect.name == "spark" else TYPES
    for column in columns:
        if isinstance(column, NumberColumn) and column.kind in types:
            names.setdefault(types[column.kind], []).append(as_typed(column))
    return [f"Cast to {wanted}, unless it is that already: {', '.join(own)}." for wanted, own in names.items()]


def refuse_twins(used: list[Column], known: list[str], dialect: Dialect) -> None:
    """An engine that ignores letter case would read one of two such columns for both."""
    for column in used if dialect.ignores_case else ():
        if len(twins := {name for name in known if name.lower() == column.name.lower()}) > 1:
            raise UserError(
                f"To {dialect.name}, the columns {listing(sorted(twins))} have one name, since it ignores letter case. "
                "Rename one and train again, or export to .onnx."
            )


def rules_query(model: Model, dialect: Dialect, source: str, names: dict[str, str]) -> tuple[str, list[Column]]:
    """The query, and the columns that it reads."""
    preprocessor = model.preprocessor
    if not model.kinds:
        raise UserError(
            "This model has no kinds, so it has no rules to write as SQL. "
            "Train with the discovery stage, or export its risk with form=model."
        )
    rules = [(kind, parse_rule(rule, preprocessor)[0]) for rule, kind in model.kinds.by_precedence]
    if not rules and preprocessor.has_vectors:
        raise UserError("This model's kinds show only in its vectors, so they have no rules. Score with task=score.")
    if not rules:
        model.needs_cases("An export of rules, unlike form=model,")
        raise UserError(
            "This model's kinds have no rules, as in every model of format 1. "
            "task=review with labelled rows finds them; then export the model that it writes. Or give form=model."
        )
    tests = [Conditions(preprocessor.columns, dialect).where(rule, space="\n      ") for _, rule in rules]

    def case(values: list[str], name: str) -> str:
        lines = "".join(f"    WHEN {test}\n      THEN {value}\n" for test, value in zip(tests, values, strict=True))
        return f"  CASE\n{lines}  END AS {name}"

    numbers = case([str(int(kind.number)) for kind, _ in rules], names["module"])
    titles = case([dialect.text(str(kind.name)) for kind, _ in rules], names["module_name"])
    places = sorted({place for _, rule in rules for place in places_in(rule)})
    return f"SELECT\n  *,\n{numbers},\n{titles}\nFROM {source}\n", [preprocessor.columns[place] for place in places]


def model_query(model: Model, dialect: Dialect, source: str, names: dict[str, str]) -> tuple[str, list[Column]]:
    """The query, and the columns that it may read."""
    values, query = outputs(model), Query(model.preprocessor.columns, dialect)
    lines = [f"{query.sql(values['risk'])} AS {names['risk']}"] if "risk" in values else []
    member = f"CAST({query.sql(values['module'])} AS {'INT64' if dialect.name == 'bigquery' else 'INTEGER'})"
    titles = "".join(f"    WHEN {int(kind.number)} THEN {dialect.text(str(kind.name))}\n" for kind in model.kinds or ())
    title = f"CASE {member}\n{titles}  END" if titles else f"CAST(NULL AS {dialect.string})"
    lines += [f"NULLIF({member}, {NONE}) AS {names['module']}", f"{title} AS {names['module_name']}"]
    lines += [f"({query.sql(values['flagged'])}) AS {names['flagged']}"] if "flagged" in values else []
    return query.text(source, list(values.values()), lines), [column for column in query.columns if column.features]


FORMS = {"rules": rules_query, "model": model_query}


def to_sql(model: Model, dialect: str, table: str, form: str = "rules") -> tuple[str, list[str]]:
    """The query, and what its caller must know."""
    engine = DIALECTS[dialect].making(model.history.names if model.history else [])
    known = [column.name for column in model.preprocessor.columns]
    known += filter(None, (model.label.name, model.id, model.group, model.time))
    ours = ["risk"] * (form == "model" and model.risk is not None) + ["module", "module_name"]
    ours += ["flagged"] * (form == "model" and model.threshold is not None)
    names = {name: beside(name, known) for name in ours}
    source = engine.table(table)  # what follows FROM: a name, or a query in brackets
    if history := model.history:
        source = with_history(history, model.label, engine, source) + " AS source" * (form == "rules")
    query, used = FORMS[form](model, engine, source, names)
    refuse_twins(used, known, engine)

    made = {one.name for one in history.made} if history else set()
    notes = casts([column for column in used if column.name not in made], engine) + renamed(names)
    notes += sql_notes(history) if history else []
    if form == "rules" and (left_out := [kind.number for kind in model.kinds or () if kind.rule is None]):
        notes.append(f"These modules have no rule, so the query never gives them: {listing(left_out)}.")
    if engine.aliases:
        pairs = listing(f"{name} as {alias}" for name, alias in engine.aliases.items())
        notes.append(f"The query gives the columns that {dialect} cannot name under other names: {pairs}.")
    if dialect == "bigquery" and len(query) > VIEW_CHARACTERS:
        notes.append("The query is too long for a view in BigQuery. Store its result with CREATE TABLE ... AS.")
    notes += filter(None, [engine.caveat])
    return query, notes


def export_model(
    model: Model, path: str | PathLike[str], dialect: str = "duckdb", table: str = "input", form: str = "rules"
) -> list[str]:
    """The ending of `path` picks the format. Returns what the file's caller must know, such as the columns to cast."""
    path = Path(path).expanduser()
    ending = path.suffix.lower()
    if ending not in (".sql", ".onnx") or path.is_dir():
        raise UserError(f"output={path} must be a file whose name ends in .sql, for a query, or .onnx.")
    check_choice("dialect", dialect, DIALECTS)
    check_choice("form", form, FORMS)
    if ending == ".onnx" or form == "model":
        advice = "; or export its rules, which can, as .sql with form=rules"
        refuse_vectors(model.preprocessor.columns, "An export of the whole model", advice)
    if ending == ".sql":
        query, notes = to_sql(model, dialect, table, form)
        content = query.encode()
    else:
        if find_spec("onnx") is None:
            raise UserError("Writing ONNX needs the onnx extra: pip install 'hhsae-lightning[onnx]'")
        from hhsae_lightning.export.onnx import to_onnx

        content, notes = to_onnx(model)
        notes += [made_columns_note(model.history, "The ONNX model")] if model.history else []
        if (dialect, table) != ("duckdb", "input"):
            notes.append("dialect and table are ignored: they are for .sql.")
    if ending == ".onnx" or form == "model":
        if model.risk is None:
            notes.append("This model has no risk score, so the export gives only the module.")
        if not model.kinds:
            notes.append("This model has no kinds, so no row gets a module.")
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return notes
