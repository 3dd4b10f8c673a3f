"""A SIMULATED table with every type of column and awkward names, and untrained models of it, for the exports."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from hhsae_lightning.conditions.rules import holds, quoted_level, quoted_name
from hhsae_lightning.data.preprocessor import Preprocessor
from hhsae_lightning.discovery.kinds import Kind, KindFigures, Kinds
from hhsae_lightning.evaluation.drift import Histograms
from hhsae_lightning.model.autoencoder import Autoencoder
from hhsae_lightning.model.network import Network, Shape
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.reading.cells import from_arrow
from hhsae_lightning.reading.labels import Label

NAME = "a \"b\" `c` 'd'.e\\"
TEXTS = ["it's", 'say "hi"', "back\\slash\\", "\\'; DROP TABLE t; --", "${env:HOME}", "Café", "two\nlines", "100%_"]
SITES = [
    ["St Mary's dock", "St Mary\u2019s dock", "St  Mary's dock", "st mary's\u00a0dock ", "St Mary's\tdock\t"],
    ["Café", "CAFÉ", "Cafe\u0301"],
    ["NA"],
    ["mill", "mill", "\uff4d\uff49\uff4c\uff4c"],
]  # the spellings of each level
LEVELS = ["site", "shop", "zip", "ward", "member", NAME]
RULES = [
    "AMOUNT > 150.5 AND NOT (Hour >= 5)",
    "amount <= 90.25 OR age IS NULL",
    "NOT (age > 40 OR shop = 'NORTH')",
    "NOT (age <> 30 AND amount BETWEEN 100 AND 400)",
    "age IS NOT NULL AND amount IS NULL",
    "-1 > module OR module > 1e-3",
    "narrow > 0.1 OR narrow < -0.1",
    "two = 0.5773502691896258",
    "code = -999.9",
    "ratio > 2.2 OR ratio = 0.7",
    "ratio >= 0.7 AND ratio <= 1.1 AND NOT ratio IN (0.8, 0.9)",
    "site IN ('st mary''s dock', 'café')",
    "narrow = 0.2 OR narrow >= -0.1 AND narrow < 0",
    "amount > 3 * age",
    "NOT (ABS(age - hour) / hour <= 2) AND 1 < 2",
    "day <= seen + INTERVAL 30 DAY AND code < age",
    "serial > 1152921504606847100",
    "shop IS NULL",
    "shop IS NOT NULL AND shop <> 'south'",
    "shop NOT IN ('north', 'south')",
    "shop = 'north' AND shop = 'south'",
    "zip IN ('00501', '90210')",
    "ward <> 2",
    "member = TRUE",
    "NOT member = 'yes' OR day IS NULL",
    "day > DATE '2020-06-01'",
    "seen <= '2020-03-01 12:30:00.5'",
    "sent > '2020-03-01 12:00:00+02:00'",
    "clock < TIME '05:30:00' OR (clock >= '22:00' AND clock < '24:00')",
    "wait > INTERVAL '90 minutes'",
    "NOT wait > '3600.5 seconds'",
    *(f"{quoted_name(NAME)} = {quoted_level(text)}" for text in TEXTS),
]


def table(rows=600, seed=0, odd=False):
    """`odd` adds what training never had: NaN, infinities, extreme values, unseen levels and other spellings."""
    random = np.random.default_rng(seed)

    def column(values, kind=None, strange=()):
        values = list(values)
        for row in np.flatnonzero(random.random(rows) < 0.2) if odd and strange else ():
            values[row] = strange[row % len(strange)]
        return pa.array(values, kind, mask=random.random(rows) < 0.1)

    def after(start, seconds):
        return [start + datetime.timedelta(seconds=second) for second in seconds.tolist()]

    start, floats = datetime.datetime(2020, 3, 1), (np.nan, np.inf, -np.inf, 1e300, -1e300, 1e-300, 0.0)
    in_32_bits = float(np.float32(-999.9))
    columns = {
        "amount": column(np.exp(random.normal(5, 1.5, rows)).round(2), strange=floats),
        "hour": column(random.integers(0, 24, rows), strange=(-(2**40), 2**40)),
        "age": column(random.integers(18, 60, rows).astype(float), strange=floats),
        "module": column(random.normal(size=rows), strange=floats),
        "narrow": column(random.choice([-0.1, 0.0, 0.1, 0.2], rows).astype(np.float32)),
        "two": column(random.choice([-1.7320508075688772, 0.5773502691896258], rows)),
        "code": column(
            np.where(random.random(rows) < 0.1, -999.9, random.integers(0, 50, rows)), strange=(in_32_bits,)
        ),
        "serial": column(2**60 + random.integers(0, 300, rows)),
        "constant": pa.array([7] * rows),
        "shop": column(random.choice(["north", "south", "East"], rows), strange=("new", "", "?", "N/A", "NORTH", "-")),
        "zip": column(random.choice(["00501", "01001", "90210"], rows), strange=("501", "77777")),
        "ward": column(random.integers(1, 4, rows), strange=(9,)),
        "member": column(random.random(rows) < 0.4),
        NAME: column(random.choice(TEXTS, rows), strange=("other",)),
        "day": column([day.date() for day in after(start, random.integers(0, 200, rows) * 86_400)]),
        "seen": column(after(start, random.integers(0, 86_400, rows))),
        "sent": column(after(start, random.integers(0, 86_400, rows)), pa.timestamp("us", "UTC")),
        "clock": column([moment.time() for moment in after(start, random.integers(0, 86_400, rows))]),
        "wait": column(after(datetime.timedelta(0), random.choice([60, 3600, 3600.25, 3601, 5400, 90_000], rows))),
        "ratio": column((random.integers(0, 24, rows) / 10).astype(np.float32)),
        "site": column([random.choice(SITES[site]) for site in random.integers(len(SITES), size=rows)]),
    }
    return pa.table(columns | {"row": np.arange(rows)})


def untrained(one_hot=True, activation=None):
    frame = from_arrow(table().drop_columns("row")).astype(dict.fromkeys(LEVELS, "category"))
    preprocessor = Preprocessor.fit(frame, one_hot, logged=["age"], clipped=["module"])
    network = Network(Shape(len(preprocessor.features), 2, 16, 4, 6, 2, activation=activation))
    autoencoder, cells = Autoencoder.of(network), preprocessor.read(frame)
    return Model(
        preprocessor,
        autoencoder,
        Label("fraud", 1),
        Histograms.of(preprocessor, cells, autoencoder.encode(preprocessor.expand(cells)).atoms),
    )


def with_rules(model, rules):
    """A kind for each rule, numbered 1, 4, 7 and so on, and tried from the last to the first."""
    push = [0.0] * len(model.preprocessor.features)
    kinds = [
        Kind(3 * place + 1, TEXTS[place % len(TEXTS)], rule, push=push, figures=KindFigures(rule_precision=place / 100))
        for place, rule in enumerate(rules)
    ]
    return replace(model, kinds=Kinds(kinds))


def by_our_rules(model, rows):
    """(module, module_name) for each row."""
    preprocessor = model.preprocessor
    cells, found = preprocessor.read(rows), [(None, None)] * len(rows)
    for rule, kind in reversed(model.kinds.by_precedence):
        for row in np.flatnonzero(holds(rule, preprocessor, cells)):
            found[row] = (kind.number, kind.name)
    return found


def same_lines(theirs, ours):
    """Two tables of scores, whatever types their libraries gave them."""
    assert list(theirs.columns) == list(ours.columns)
    for name in ours:
        if pd.api.types.is_numeric_dtype(ours[name]):
            np.testing.assert_allclose(theirs[name].astype(float), ours[name].astype(float), rtol=1e-9, err_msg=name)
        else:
            assert theirs[name].fillna("").tolist() == ours[name].fillna("").tolist(), name


def same_scores(theirs, ours):
    """An export's columns against the lines of `task=score`."""
    assert list(theirs.columns) == ["risk"] * ("risk" in ours) + ["module", "module_name"]
    same_lines(theirs[["module", "module_name"]], ours[["module", "module_name"]])
    if "risk" in ours:
        np.testing.assert_allclose(theirs["risk"].astype(float), ours["risk"], atol=1e-6, rtol=0)
