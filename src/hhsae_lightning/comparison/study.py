"""Set runs side by side: find what differs, average over seeds, and pair runs that share their test rows."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from hhsae_lightning.evaluation.intervals import Bootstrap, interval
from hhsae_lightning.evaluation.probes import score_name
from hhsae_lightning.storage.runs import Run

PROBE = ["features", "probe", "fit_on", "evaluated_on"]
CHOICES = ["model", "ablation"]
# These change where or how much is computed, and not the figures that two runs share.
IGNORED = (
    "seed", "swept", "threads", "stages", "ablation", "paper", "data.", "logger.", "report.", "trainer.progress_bar",
    "trainer.checkpoint", "synthesis.generators", "synthesis.recipe", "synthesis.classes", "synthesis.classifiers",
)  # fmt: skip
LOCAL = {"path", "root", "cache", "name", "split_seed"}  # data settings that do not change the data


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": str(value)}
    return flat


def by_data(runs: list[Run]) -> dict[str, list[Run]]:
    """Runs by data set, each with a name of its own. Other rows or other data settings make another data set."""
    found: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        settings = {key: value for key, value in run.results["config"]["data"].items() if key not in LOCAL}
        found[json.dumps([run.results["data"]["origin"], settings], sort_keys=True)].append(run)
    firsts = [(group[0].results["data"], flatten(group[0].results["config"]["data"])) for group in found.values()]
    named = {}
    for (data, settings), group in zip(firsts, found.values(), strict=True):
        twins = [other for facts, other in firsts if facts["name"] == data["name"]]
        own = [f"{k}={v}" for k, v in settings.items() if k not in LOCAL and any(t.get(k) != v for t in twins)]
        name = data["name"] + (f" ({', '.join(own)})" if own else "") + (" [SIMULATED]" if data["simulated"] else "")
        named[f"{name} {data['origin'][:6]}" if name in named else name] = group
    return named


def differing_settings(runs: list[Run]) -> pd.DataFrame:
    """A line per run and a column per setting that differs. Keys that only follow a config group are left out."""
    config = pd.DataFrame([flatten(run.results["config"]) for run in runs]).fillna("None")
    choices = pd.DataFrame([{group: run.results["choices"][group] for group in CHOICES} for run in runs])
    typed = {override.split("=")[0].lstrip("+~") for run in runs for override in run.results["overrides"]}
    within = config.groupby([choices[group] for group in CHOICES]).nunique().max()
    keys = [key for key in config if not key.startswith(IGNORED) and (key in typed or within[key] > 1)]
    settings = pd.concat([choices, config[keys]], axis=1)
    return settings.loc[:, settings.nunique() > 1]


@dataclass
class Study:
    """The runs of one data set. A *variant* is one combination of the differing settings."""

    name: str
    runs: list[Run]

    def __post_init__(self) -> None:
        # The full model comes first, as the reference for the others.
        self.runs = sorted(self.runs, key=lambda run: run.results["choices"]["ablation"] != "full")
        self.settings = differing_settings(self.runs)
        lines = [self.settings.iloc[place] for place in range(len(self.runs))]
        self.variants = [", ".join(f"{key}={value}" for key, value in line.items()) or "all runs" for line in lines]
        self.draws: dict[tuple[int, str], np.ndarray] = {}

    def stack(self, table: str, keys: list[str]) -> pd.DataFrame:
        """One table of every run. A repeat of the same variant, seed and line counts once."""
        parts = [
            run.table(table).assign(run=place, variant=self.variants[place], seed=run.results["seed"])
            for place, run in enumerate(self.runs)
            if len(run.table(table))
        ]
        return (
            pd.concat(parts, ignore_index=True).drop_duplicates(["variant", "seed", *keys]) if parts else pd.DataFrame()
        )

    def partner(self, place: int, column: str, wanted: list[bool]) -> int | None:
        """Among the `wanted` runs, one with the same test rows and seed that has the scores `column`."""
        own = self.runs[place].results
        for other, run in enumerate(self.runs):
            same = (run.results["data"]["test_digest"], run.results["seed"]) == (
                own["data"]["test_digest"],
                own["seed"],
            )
            if wanted[other] and same and run.scores is not None and column in run.scores:
                return other if len(run.scores) == len(self.scores(place)) else None
        return None

    def scores(self, place: int) -> pd.DataFrame:
        scores = self.runs[place].scores
        return pd.DataFrame() if scores is None else scores

    @cached_property
    def resampled(self) -> Bootstrap:
        """Over the test groups of all runs, so that a row that several seeds test on is drawn once for all."""
        groups = np.unique(np.concatenate([run.scores["group"] for run in self.runs if run.scores is not None]))
        return Bootstrap(np.zeros(len(groups)), groups)

    def auc(self, place: int, column: str) -> np.ndarray:
        """The AUC itself, then its bootstrap draws."""
        if (place, column) not in self.draws:
            y, groups, scores = (self.scores(place)[name].to_numpy() for name in ("y", "group", column))
            self.draws[place, column] = np.r_[roc_auc_score(y, scores), self.resampled.on(y, groups).auc(scores)]
        return self.draws[place, column]

    def paired(self, pairs: list[tuple[int, str, int, str]]) -> tuple[float, float, float]:
        """The mean AUC difference over pairs of (run, scores), and its interval."""
        gaps = np.mean([self.auc(run, name) - self.auc(base, other) for run, name, base, other in pairs], axis=0)
        return float(gaps[0]), *interval(gaps[1:])

    def full_model_of(self, place: int) -> list[bool]:
        rest = self.settings.drop(columns="ablation", errors="ignore")
        alike = (rest == rest.iloc[place]).all(axis=1)
        return [run.results["choices"]["ablation"] == "full" and alike[i] for i, run in enumerate(self.runs)]

    def table1(self) -> pd.DataFrame:
        """As in the paper, every gain is over the full model's context, wherever that was run on the same rows."""
        tiers, lines = self.stack("tiers", PROBE), []
        for (variant, *key), seeds in tiers.groupby(["variant", *PROBE], sort=False) if len(tiers) else ():
            over = seeds["gain_over"].iloc[0]
            column, probe = score_name(*key[:3]), over.split()[1].strip("()")
            base = score_name("context", probe, key[2])
            partners: list[Any] = [self.partner(run, base, self.full_model_of(run)) for run in seeds["run"]]
            if None not in partners:
                over = f"context ({probe}) of the full model"
            else:
                partners, base = list(seeds["run"]), score_name(over.split()[0], probe, key[2])
            gain = (seeds["gain"].mean(), np.nan, np.nan)
            if key[3] == "test" and all(column in self.scores(run) for run in seeds["run"]):
                gain = self.paired(
                    [(run, column, other, base) for run, other in zip(seeds["run"], partners, strict=True)]
                )
            lines.append(
                [variant, *key, len(seeds), seeds["auc"].mean(), seeds["auc"].std(), seeds["auprc"].mean(), *gain, over]
            )
        columns = ["variant", *PROBE, "seeds", "auc", "auc_sd", "auprc", "gain", "gain_low", "gain_high", "gain_over"]
        return pd.DataFrame(lines, columns=columns)

    def differences(self) -> pd.DataFrame:
        """Like with like: each variant's AUC less the first variant's, on the same features and test rows."""
        reference = [variant == self.variants[0] for variant in self.variants]
        pairs: dict[tuple[str, str], dict] = defaultdict(dict)
        for place, variant in enumerate(self.variants):
            for column in () if reference[place] else self.scores(place).columns[2:]:
                if (other := self.partner(place, column, reference)) is not None and not column.startswith(
                    ("raw", "pca")
                ):
                    pairs[variant, column][self.runs[place].results["seed"]] = (place, column, other, column)
        lines = [
            [variant, self.variants[0], *column.split("/"), len(seeds), *self.paired(list(seeds.values()))]
            for (variant, column), seeds in pairs.items()
        ]
        table = pd.DataFrame(
            lines, columns=["variant", "against", *PROBE[:3], "seeds", "auc_gap", "gap_low", "gap_high"]
        )
        return table.assign(clear=(table["gap_low"] > 0) | (table["gap_high"] < 0))

    def table3(self) -> pd.DataFrame:
        """Means over seeds. The interval is the mean of each seed's bounds, so it is that of a single split."""
        keys = ["generator", "classifier", "dose"]
        lines = self.stack("synthesis", keys)
        if not len(lines):
            return pd.DataFrame(columns=["variant", *keys])
        no_context = lines["run"].map(lambda place: self.runs[place].results["choices"]["ablation"] == "no_l0")
        lines["generator"] = lines["generator"].mask(no_context & (lines["generator"] == "paper"), "HHSAE-xb")
        grouped = lines.drop(columns=["run", "seed"]).groupby(["variant", *keys], sort=False)
        return pd.concat([grouped.size().rename("seeds"), grouped.mean()], axis=1).reset_index()

    def metrics(self) -> pd.DataFrame:
        """A line per run: its differing settings and its flat metrics."""
        facts = [{"folder": r.folder.name, "seed": r.results["seed"], **r.results["metrics"]} for r in self.runs]
        return pd.concat([self.settings.assign(variant=self.variants), pd.DataFrame(facts)], axis=1)

    def curves(self) -> pd.DataFrame:
        lines = self.stack("training", ["epoch"])
        return lines.drop(columns=["run", "seed"]).groupby(["variant", "epoch"], sort=False).mean().reset_index()

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "table1": self.table1(),
            "differences": self.differences(),
            "table3": self.table3(),
            "runs": self.metrics(),
        }
