"""A small SIMULATED table, and ways to run the command line."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

from hhsae_lightning.__main__ import main

SCRIPT = "<script>alert(1)</script>"
FORMULA = '=HYPERLINK("x")'
QUICK = ["model.epochs=2", "model.epoch_steps=15", "risk.steps=50", "report.map=false", "logger=none"]
COMMAND = [sys.executable, "-m", "hhsae_lightning"]


def claims(rows=3000, seed=0):
    """Two kinds of fraud: a large amount at night, and a hostile-looking level with a high hostile-looking column."""
    random = np.random.default_rng(seed)
    kind = random.choice(3, rows, p=[0.92, 0.04, 0.04])
    frame = pd.DataFrame(
        {
            "claim": [f"{number:06}" for number in range(rows)],
            "amount": np.exp(random.normal(5 + 2.2 * (kind == 1), 0.7)).round(2),
            "hour": np.where(kind == 1, random.integers(0, 4, rows), random.integers(0, 24, rows)),
            SCRIPT: random.normal(3.0 * (kind == 2), 1).round(3),
            "shop": np.where(
                kind == 2,
                FORMULA,
                random.choice(["Café", "north, east", "it's", FORMULA], rows, p=[0.4, 0.3, 0.25, 0.05]),
            ),
            "zip": random.choice(["00501", "01001", "90210"], rows),
            "age": np.where(random.random(rows) < 0.2, np.nan, random.integers(18, 90, rows)),
            "day": (pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(700, size=rows), "D")).strftime(
                "%Y-%m-%d"
            ),
            "constant": 7,
        }
    )
    noise = pd.DataFrame(random.normal(size=(rows, 6)).round(3)).add_prefix("noise")
    return frame.join(noise).assign(fraud=(kind > 0).astype(int))


def table_arguments(path):
    return ["data=table", f"data.path={path}", "data.label=fraud", "data.id=claim", "report.map=false", "logger=none"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments):
    """In this process, which saves the imports."""
    out, err = io.StringIO(), io.StringIO()
    with patch.object(sys, "argv", ["hhsae", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        return Outcome(main(), out.getvalue(), err.getvalue())


def shell(*arguments, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def results(folder):
    return json.loads((folder / "results.json").read_text())


def weights(folder):
    return next((folder / "model").glob("*.safetensors")).read_bytes()


def quick_classifier(frame, y, **options):
    """With a barely trained network, which the kinds do not need. `options` go to `discovery`, or else to `fit`."""
    from hhsae_lightning import HHSAEClassifier

    settings = {"model": {"epochs": 1, "epoch_steps": 20}, "risk": {"steps": 300}, "random_state": 0}
    return HHSAEClassifier(**settings, discovery=options.pop("discovery", None)).fit(frame, y, **options)


def tuned_network(width, atoms=8, ramps=9, motifs=0, k=None):
    """With random weights."""
    from hhsae_lightning.model.autoencoder import Autoencoder
    from hhsae_lightning.model.network import Network, Shape
    from hhsae_lightning.model.tuned import RAMPS, WEIGHTS, TunedNetwork

    random, inputs = np.random.default_rng(0), width + ramps
    weights = [random.integers(width, size=ramps), random.normal(size=ramps) - 1, random.normal(size=ramps) + 4]
    weights += [random.normal(0, 0.15, shape) for shape in ((atoms, inputs), atoms, (atoms, width), 1, inputs, atoms)]
    weights += [random.random((motifs, atoms)) ** 4, np.full(motifs, -0.05)]
    tensors = dict(zip((*RAMPS, *WEIGHTS), weights, strict=True))
    return TunedNetwork(Autoencoder.of(Network(Shape(width, 0, max(atoms, 1), 1, 1, 1))), k=k, **tensors)
