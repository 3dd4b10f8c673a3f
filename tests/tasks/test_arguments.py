"""A setting that is text keeps the text that was typed."""

import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from support import cli

from hhsae_lightning.tasks.arguments import as_typed
from hhsae_lightning.tasks.config import register


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("data.positive=250.10", "250.10"),
        ("data.positive=<30", "<30"),
        ("data.positive=[70-80)", "[70-80)"),
        ("data.positive=1", 1),
        ("data.positive=null", None),
        ("data.positive='a,b'", "a,b"),
        ("data.sheet=2024.10", "2024.10"),
        ("hydra.run.dir=2024_01_15", "2024_01_15"),
        ("hydra.run.dir=${now:%Y}/é", "${now:%Y}/é"),
        ("data.path=year=2024/l'été (1).csv", "year=2024/l'été (1).csv"),
        (r"input=C:\Données\a.csv", r"C:\Données\a.csv"),
        ("data.drop=[Größe, 007,'a,b',x]", ["Größe", "007", "a,b", "x"]),
        ("data.drop=[]", []),
        ("data.target=[00501,1.10]", ["00501", "1.10"]),
        ("data.target=00501", "00501"),
        ("data.cases.icd9=[042,250.10]", ["042", "250.10"]),
        ("discovery.cohort=shop.isin(['a', 'b'])", "shop.isin(['a', 'b'])"),
        ("+data.tables.t={path:2024_01,key:Größe,many:false}", {"path": "2024_01", "key": "Größe", "many": False}),
        ("+data.tables.t={path:/données/a b.csv, key:k}", {"path": "/données/a b.csv", "key": "k"}),
        (r"+data.tables.t={key:k,path:C:\é.csv}", {"path": r"C:\é.csv", "key": "k"}),
        (r"+data.tables.t.path=C:\é.csv", r"C:\é.csv"),
        ("+data.tables.t.many=false", False),
        ("model.lr=1e-3", 0.001),
    ],
)
def test_text_reaches_hydra_as_it_was_typed(argument, value):
    keys = register()
    once = as_typed(argument, keys, multirun=False)
    assert OverridesParser.create().parse_override(once).value() == value
    assert as_typed(once, keys, multirun=False) == once  # DDP starts the command again


@pytest.mark.parametrize(
    ("argument", "meant"),
    [
        ("data.positive=1.10,é,2", "data.positive='1.10','é',2"),
        ("data.drop=[a,1.10],[é]", "data.drop=[a,'1.10'],['é']"),
        ("data.path=d/${oc.env:A,b}/é,1.10", "data.path='d/${oc.env:A,b}/é','1.10'"),
        ("data.path=choice(a,b)", "data.path=choice(a,b)"),
    ],
)
def test_a_sweep_keeps_its_values_apart(argument, meant):
    assert as_typed(argument, register(every_domain=False), multirun=True) == meant


def test_the_command_line_picks_the_class_that_was_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"a": range(200), "Größe": ["250.10"] * 20 + ["250.1", "V45"] * 90}).to_csv("2024_01", index=False)
    done = cli("task=inspect", "data.path=2024_01", "data.label=Größe", "data.positive=250.10")
    assert "Cases of Größe: train 12 of 120" in done.out, done.err
