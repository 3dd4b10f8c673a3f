"""The runs of one data set, side by side: means over seeds, differences with verdicts, and the best settings."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.metrics import holm
from hhsae_lightning.model.autoencoder import unit
from hhsae_lightning.reading.labels import NO_LABEL
from hhsae_lightning.storage import models
from hhsae_lightning.storage.runs import MODEL, Run
from hhsae_lightning.sweeps.measures import Key
from hhsae_lightning.sweeps.pairing import Pairing
from hhsae_lightning.sweeps.variants import by_data, differing_settings, in_order, variant_names
from hhsae_lightning.sweeps.verdicts import Gap

SHARED = 0.7  # the cosine above which two atoms count as one
COLUMNS = ["variant", "pairs", "mean_max_cosine", "shared_atoms", "by_chance"]


def dictionary_of(run: Run) -> pd.DataFrame:
    """A line per atom, and a column per feature, by name. A vector's axes turn with the split, so they are undone."""
    model = models.load(run.folder / MODEL)
    preprocessor, parts = model.preprocessor, dict[str, np.ndarray]()
    for column, span in zip(preprocessor.columns, preprocessor.spans, strict=True):
        weights, names = (
            model.network.autoencoder.atom_directions[:, span],
            [feature.name for feature in column.features],
        )
        if (axes := getattr(column, "axes", None)) is not None:
            weights = weights if column is preprocessor.uncut else weights[:, : axes.shape[1]] @ unit(axes.T)
            names = list(map(str, range(weights.shape[1])))
        parts |= {f"{column.name}: {name}": own for name, own in zip(names, weights.T, strict=True)}
    return pd.DataFrame(parts)


def agreement(first: pd.DataFrame, second: pd.DataFrame) -> tuple[float, float, float]:
    """Each atom's highest cosine with an atom of the other dictionary: their mean, and the share above SHARED.

    The third figure is that mean once the features of one dictionary are shuffled.
    """
    ours, theirs = (unit(frame.to_numpy()) for frame in first.align(second, axis=1, fill_value=0.0))
    shuffled = np.random.default_rng(0).permuted(theirs, axis=1)
    best, by_chance = (np.r_[cosines.max(0), cosines.max(1)] for cosines in (ours @ theirs.T, ours @ shuffled.T))
    return float(best.mean()), float((best > SHARED).mean()), float(by_chance.mean())


def seed_agreement(runs: list[Run], variants: list[str]) -> pd.DataFrame:
    """A line per variant that has several seeds: the means over each seed's `agreement` with the next."""
    lines = []
    for variant in dict.fromkeys(variants):
        by_seed = {run.results["seed"]: run for run, own in zip(runs, variants, strict=True) if own == variant}
        with suppress(UserError):  # a model that was deleted, or that needs a user's own code
            if len(by_seed) > 1:
                pairs = [agreement(*pair) for pair in pairwise(map(dictionary_of, by_seed.values()))]
                lines.append([variant, len(pairs), *np.mean(pairs, axis=0)])
    return pd.DataFrame(lines, columns=COLUMNS)


DIFFERENCES = ("differences", "kind_differences", "synthesis_differences")
TABLES = ("summary", "best", *DIFFERENCES, "table1", "table3", "runs", "seed_agreement", "dictionaries")
DICTIONARY = {
    "autoencoder/explained_variance": "explained variance",
    "autoencoder/l0": "active atoms",
    "autoencoder/dense": "dense",
    "autoencoder/dead": "dead",
    "language_model/loss": "model's loss",
    "language_model/spliced_loss": "spliced",
    "concepts/atoms": "F1 of atoms",
    "concepts/motifs": "of motifs",
    "concepts/modules": "of modules",
}
PROBE = ["features", "probe", "fit_on", "evaluated_on"]
BASELINES = ("raw", "pca")  # probes that do not see the network
OF_GAINS = {"features": "generator", "probe": "classifier"}
GAP = ["seeds", "gap", "gap_low", "gap_high"]
VERDICT = ["clear", "p_adjusted", "verdict"]


def can_change(setting: str, key: Key) -> bool:
    """Synthetic cases are made last, so their settings change no other figure."""
    return key.measure == "gain" or not setting.startswith("synthesis")


def described(gap: Gap) -> list[float]:
    return [len(gap.ours), gap.value, *gap.interval()]


@dataclass
class Study:
    name: str
    runs: list[Run]
    on_page: int = 1  # how many studies share the dashboard, and so its chance of a false verdict

    def __post_init__(self) -> None:
        self.runs = in_order(self.runs)
        self.settings = differing_settings(self.runs)
        self.variants = variant_names(self.settings)
        self.pairing = Pairing(self.runs)
        self.side_by_side = self.stack([pd.DataFrame(index=[0])] * len(self.runs), [])["run"].tolist()

    def runs_of(self, variant: str) -> list[int]:
        return [run for run, name in enumerate(self.variants) if name == variant]

    def settings_but(self, setting: str) -> list[Hashable]:
        return list(variant_names(self.settings.drop(columns=setting, errors="ignore")))

    def stack(self, tables: Iterable[pd.DataFrame], keys: list[str]) -> pd.DataFrame:
        """A table of each run, on the repeats that every variant has, since means of other seeds do not compare.

        A second copy of the same variant, repeat and `keys` counts once. With no repeat in common, all stay.
        """
        parts = [
            table.assign(run=number, variant=self.variants[number], repeat=str(self.pairing.repeats[number]))
            for number, table in enumerate(tables)
            if len(table)
        ]
        if not parts:
            return pd.DataFrame()
        lines = pd.concat(parts, ignore_index=True).drop_duplicates(["variant", "repeat", *keys])
        sides = lines.groupby([name for name in ("variant", "generator") if name in lines])["repeat"]
        shared = set.intersection(*(set(repeats) for _, repeats in sides))
        return lines[lines["repeat"].isin(shared or lines["repeat"])].drop(columns="repeat")

    def table(self, name: str, keys: list[str]) -> pd.DataFrame:
        return self.stack((run.table(name) for run in self.runs), keys)

    @cached_property
    def keys(self) -> list[Key]:
        """The figures that are compared, the main ones first."""
        found = dict.fromkeys(key for figures in self.pairing.figures for key in figures)
        compared = [key for key in found if key.evaluated_on == "test" and key.features not in BASELINES]
        compared = [key for key in compared if any(can_change(name, key) for name in list(self.settings) or [""])]
        return sorted(compared, key=lambda key: (not key.is_main, key.measure == "auc"))

    def table1(self) -> pd.DataFrame:
        """As in the paper, every gain is over the full model's context, wherever that was run on the same rows."""
        tiers, lines = self.table("tiers", PROBE), []
        full = [number for number, run in enumerate(self.runs) if run.results["choices"]["ablation"] == "full"]
        alike = self.settings_but("ablation")
        for (variant, *names), seeds in tiers.groupby(["variant", *PROBE], sort=False) if len(tiers) else ():
            key, over = Key("auc", *names), seeds["gain_over"].iloc[0]
            own = key._replace(features=over.split()[0], probe=over.split()[1].strip("()"))
            base = own._replace(features="context")
            pairs = self.pairing.pairs(key, seeds["run"], base, full, alike)
            if len(pairs) == len(seeds):
                over = f"context ({base.probe}) of the full model"
            else:
                base, pairs = own, self.pairing.pairs(key, seeds["run"], own, seeds["run"], alike)
            gain = described(self.pairing.gap(key, base, pairs))[1:] if pairs else [np.nan] * 3
            means = [seeds["auc"].mean(), seeds["auc"].std(), seeds["auprc"].mean()]
            lines.append([variant, *names, len(seeds), *means, *gain, over])
        columns = ["variant", *PROBE, "seeds", "auc", "auc_sd", "auprc", "gain", "gain_low", "gain_high", "gain_over"]
        return pd.DataFrame(lines, columns=columns)

    def gaps(self) -> Iterator[tuple[str, Key, Gap]]:
        """Like with like: each variant's figure less the first variant's, on the same test rows."""
        reference, *others = dict.fromkeys(self.variants)
        anything: list[Hashable] = [None] * len(self.runs)
        for variant in others:
            for key in self.keys:
                if pairs := self.pairing.pairs(key, self.runs_of(variant), key, self.runs_of(reference), anything):
                    yield variant, key, self.pairing.gap(key, key, pairs)

    def leader(self, setting: str, key: Key) -> tuple[str, str, Gap] | None:
        """The value with the highest mean, the rival that it beats least surely, and that gap.

        Values meet only where the other settings are equal. With no such runs for some rival, there is no leader.
        """
        values, alike = self.settings[setting], self.settings_but(setting)
        means = pd.Series([f[key].value if key in f else np.nan for f in self.pairing.figures])
        means = means[self.side_by_side].groupby(values, sort=False).mean().dropna()
        if len(means) < 2:
            return None
        best, gaps = means.idxmax(), {}
        for rival in means.index.drop(best):
            pairs = self.pairing.pairs(key, values.index[values == best], key, values.index[values == rival], alike)
            if not pairs:
                return None
            gaps[rival] = self.pairing.gap(key, key, pairs)
        closest = max(gaps, key=lambda rival: (gaps[rival].value <= 0, gaps[rival].p(), -gaps[rival].value))
        return best, closest, gaps[closest]

    @cached_property
    def verdicts(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The differences and each setting's best value. Both count as comparisons, in one correction."""
        gaps = list(self.gaps())
        tried = (
            (setting, key, self.leader(setting, key))
            for setting in self.settings
            for key in self.main_keys
            if can_change(setting, key)
        )
        leaders = [(setting, key, *leader) for setting, key, leader in tried if leader]
        # With one setting, a clearly best value is also a clear difference, and so is no further chance to err.
        comparisons = len(gaps) + len(leaders) * (self.settings.shape[1] > 1)
        p = np.r_[[gap.p() for *_, gap in gaps], np.ones(comparisons - len(gaps))]

        def judged(gap: Gap, p_adjusted: float) -> list[object]:
            verdict = gap.verdict(p_adjusted := min(p_adjusted * self.on_page, 1.0))
            return [*described(gap), verdict in ("better", "worse"), p_adjusted, verdict]

        differences = [
            [variant, self.variants[0], *key[:4], *judged(gap, adjusted)]
            for (variant, key, gap), adjusted in zip(gaps, holm(p), strict=False)
        ]
        best = [
            [setting, value, rival, *key[:4], *judged(gap, gap.p() * max(comparisons, 1) if gap.value > 0 else 1.0)]
            for setting, key, value, rival, gap in leaders
        ]
        columns = [*Key._fields[:4], *GAP, *VERDICT]
        return (
            pd.DataFrame(differences, columns=["variant", "against", *columns]),
            pd.DataFrame(best, columns=["setting", "value", "against", *columns]),
        )

    @property
    def main_keys(self) -> list[Key]:
        return [key for key in self.keys if key.is_main]

    @property
    def summary_keys(self) -> list[Key]:
        """The main figures, and any other on which a variant is clearly better or worse."""
        differences = self.verdicts[0]
        clear = {
            Key(*line) for line in differences[differences["clear"].astype(bool)][list(Key._fields[:4])].to_numpy()
        }
        return [key for key in self.keys if key.is_main or key in clear]

    def summary(self) -> pd.DataFrame:
        """A line per variant and each of `summary_keys`: its mean and spread over the repeats."""
        lines, figures = [], self.pairing.figures
        for variant in dict.fromkeys(self.variants):
            for key in self.summary_keys:
                runs = [run for run in self.runs_of(variant) if run in self.side_by_side and key in figures[run]]
                if len(values := pd.Series([figures[run][key].value for run in runs], dtype=float)):
                    lines.append([variant, *key[:4], len(values), values.mean(), values.std()])
        return pd.DataFrame(lines, columns=["variant", *Key._fields[:4], "seeds", "mean", "sd"])

    def table3(self) -> pd.DataFrame:
        """Means over seeds. The interval is the mean of each seed's bounds, so it is that of a single split."""
        keys = ["generator", "classifier", "dose"]
        lines = self.table("synthesis", keys)
        if not len(lines):
            return pd.DataFrame(columns=["variant", *keys])
        no_context = lines["run"].map(lambda number: self.runs[number].results["choices"]["ablation"] == "no_l0")
        lines["generator"] = lines["generator"].mask(no_context & (lines["generator"] == "paper"), "HHSAE-xb")
        grouped = lines.drop(columns="run").groupby(["variant", *keys], sort=False)
        return pd.concat([grouped.size().rename("seeds"), grouped.mean(numeric_only=True)], axis=1).reset_index()

    def metrics(self) -> pd.DataFrame:
        """A line per run: its differing settings and its flat metrics."""
        facts = [{"folder": r.folder.name, "seed": r.results["seed"], **r.results["metrics"]} for r in self.runs]
        return pd.concat([self.settings.assign(variant=self.variants), pd.DataFrame(facts)], axis=1)

    def dictionaries(self) -> pd.DataFrame:
        """For runs with no label: each variant's means over the seeds."""
        if self.runs[0].results["data"].get("label") != NO_LABEL.name:
            return pd.DataFrame()
        means = self.metrics().iloc[self.side_by_side].groupby("variant", sort=False)
        return means.mean(numeric_only=True).filter(DICTIONARY).rename(columns=DICTIONARY).reset_index()

    def curves(self) -> pd.DataFrame:
        if not len(lines := self.table("training", ["epoch"])):
            return lines
        lines = lines[~lines["phase"].isin(["risk", "motifs"])] if "phase" in lines else lines
        return (
            lines.dropna(axis=1, how="all")
            .drop(columns="run")
            .groupby(["variant", "epoch"], sort=False)
            .mean(numeric_only=True)
            .reset_index()
        )

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        differences, best = self.verdicts
        of_auc, of_gain = (differences["measure"] == measure for measure in ("auc", "gain"))
        return {
            "summary": self.summary(),
            "best": best,
            "differences": differences[of_auc].drop(columns="measure").rename(columns={"gap": "auc_gap"}),
            "kind_differences": differences[~of_auc & ~of_gain].drop(columns=["probe", "fit_on"]),
            "synthesis_differences": differences[of_gain].drop(columns=["measure", "fit_on"]).rename(columns=OF_GAINS),
            "table1": self.table1(),
            "table3": self.table3(),
            "runs": self.metrics(),
            "dictionaries": self.dictionaries(),
            "seed_agreement": seed_agreement(self.runs, list(self.variants)),
        }


def studies(runs: list[Run]) -> list[Study]:
    """One per data set."""
    groups = by_data(runs)
    return [Study(name, group, len(groups)) for name, group in groups.items()]
