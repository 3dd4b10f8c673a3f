from dataclasses import replace
from pathlib import Path

import duckdb
import pandas as pd
import pytest
import sqlglot
from awkward import NAME, RULES, TEXTS, by_our_rules, untrained, with_rules
from sqlglot import exp
from support import cli

from hhsae_lightning.conditions.rules import quoted_name
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.discovery.kinds import Kinds
from hhsae_lightning.errors import UserError
from hhsae_lightning.export.files import export_model
from hhsae_lightning.export.sql import DIALECTS, to_sql

FORMAT_1 = Path(__file__).parents[1] / "stored/format-1"


@pytest.fixture(scope="module")
def bare():
    return untrained()


def changed(model, column, **changes):
    columns = [replace(one, **changes) if one.name == column else one for one in model.fitted.preprocessor.columns]
    return replace(model, fitted=replace(model.fitted, preprocessor=Preprocessor(tuple(columns))))


def test_the_command_writes_a_query_that_runs_on_the_training_file(claims_run, claims_file, model, tmp_path):
    done = cli("task=export", f"model_dir={claims_run}", f"output={tmp_path / 'kinds.sql'}", "table=claims")
    assert done.status == 0
    assert "Cast to a number" in done.out
    database, frame = duckdb.connect(), pd.read_csv(claims_file, dtype=str)
    database.read_csv(claims_file).create("claims")
    found = database.sql((tmp_path / "kinds.sql").read_text(encoding="utf-8"))
    assert found.columns == [*frame.columns, "module", "module_name"]
    expected = by_our_rules(model.model_, frame)
    assert found.select("module, module_name").fetchall() == expected
    assert len(set(expected)) > 2


@pytest.mark.parametrize("dialect", DIALECTS)
def test_names_and_levels_stay_text(bare, dialect):
    name = "x \"y\" 'z'; DROP TABLE t" if dialect == "bigquery" else NAME  # BigQuery cannot have the other
    rules = [rule.replace(quoted_name(NAME), quoted_name(name)) for rule in RULES]
    query, _ = to_sql(with_rules(changed(bare, NAME, name=name), rules), dialect, name.replace(".", ""))
    [tree] = sqlglot.parse(query, dialect)
    assert [source.name for source in tree.find_all(exp.Table)] == [name.replace(".", "")]
    assert name in {column.name for column in tree.find_all(exp.Column)}
    whole = {text for text in TEXTS if dialect != "spark" or "${" not in text}
    assert whole <= {literal.name for literal in tree.find_all(exp.Literal)}


def test_an_added_rule_goes_first_and_a_kind_with_no_rule_is_named(bare):
    model = with_rules(bare, ["hour < 5", "hour < 10", None])
    added, *others = model.kinds
    query, notes = to_sql(
        replace(model, kinds=Kinds([replace(added, added_rules=[added.rule]), *others])), "duckdb", "t"
    )
    assert query.index("THEN 1\n") < query.index("THEN 4\n")
    assert "never gives them: 7." in notes[-1]


def test_the_notes_name_the_columns_to_cast_and_a_renamed_output(bare):
    model = with_rules(changed(bare, "amount", unit="$"), ["amount > 5 AND day > '2020-05-05' AND shop = 'north'"])
    assert to_sql(model, "postgres", "t")[1] == [
        "Cast to a number, unless it is that already: 'amount' (typed with '$' in training).",
        "Cast to a DATE or TIMESTAMP, unless it is that already: 'day'.",
        "You have a column called module, so ours is module_.",
    ]


@pytest.mark.parametrize(
    ("rule", "name", "options", "words"),
    [
        ("hour < 5", "kinds.txt", {}, "ends in .sql"),
        ("hour < 5", "kinds.sql", {"dialect": "postgresql"}, "Did you mean 'postgres'"),
        ("hour < 5", "kinds.sql", {"table": "a..b"}, "name of a table"),
        ("hour < 5", "kinds.sql", {"table": ""}, "name of a table"),
        ("hour < 5", "kinds.sql", {"table": "${x}", "dialect": "spark"}, "for a variable"),
        ("hour < 5", "kinds.sql", {"table": "t\\", "dialect": "bigquery"}, "BigQuery cannot"),
        ("hour < 5; DROP TABLE t", "kinds.sql", {}, "one SQL condition"),
        ("hour < (SELECT max(x) FROM t)", "kinds.sql", {}, "stands where a value should"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(bare, rule, name, options, words, tmp_path):
    with pytest.raises(UserError, match=words):
        export_model(with_rules(bare, [rule]), tmp_path / "new" / name, **options)
    assert list(tmp_path.iterdir()) == []


def test_a_model_with_no_rules_says_how_to_get_them(bare, tmp_path):
    done = cli("task=export", f"model_dir={FORMAT_1}", f"output={tmp_path / 'kinds.sql'}")
    assert done.status == 1
    assert "task=review with labelled rows" in done.err
    with pytest.raises(UserError, match="no kinds"):
        export_model(bare, tmp_path / "kinds.sql")
    assert list(tmp_path.iterdir()) == []
