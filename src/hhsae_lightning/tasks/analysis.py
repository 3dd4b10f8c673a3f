"""The stages that follow training. Each adds to the model, the tables and the metrics of a run."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from hhsae_lightning.data.dataset import Dataset, Part
from hhsae_lightning.discovery import cards, confirmation
from hhsae_lightning.discovery.invisible import invisible_cohort
from hhsae_lightning.discovery.maps import map_rows
from hhsae_lightning.discovery.modules import Module, assign, summarize
from hhsae_lightning.discovery.profiles import motif_profiles
from hhsae_lightning.discovery.subtypes import find_subtypes
from hhsae_lightning.evaluation.probes import run_probes, score_name
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.pipeline import stages
from hhsae_lightning.pipeline.training import fit_network
from hhsae_lightning.risk.evaluation import OURS, baseline_logits, evaluate_scores, worked_cases
from hhsae_lightning.risk.student import fit_risk
from hhsae_lightning.storage.models import Model
from hhsae_lightning.synthesis.benchmark import compare_generators
from hhsae_lightning.tasks.config import Config


def membership(fitted: Fitted, modules: list[Module], part: Part) -> np.ndarray:
    chunks = fitted.preprocessor.chunks(part.table.features, part.rows)
    return np.concatenate([np.zeros(0, int), *(assign(x, fitted.encode(x).motifs, modules) for x in chunks)])


@dataclass
class Analysis:
    config: Config
    data: Dataset
    model: Model
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    statements: dict[str, str] = field(default_factory=dict)
    scores: dict[str, np.ndarray] = field(default_factory=dict)  # of the rows of `paired_rows`

    @property
    def paired_rows(self) -> Part:
        return self.data.test.sample(self.config.probes.max_rows, self.config.seed)

    @property
    def draws_maps(self) -> bool:
        return self.config.wants("report") and self.config.report.map and self.config.report.rows

    def refit(self, seed: int, part: Part) -> np.ndarray:
        options = replace(self.config.trainer, devices=1, nodes=1)
        fitted, _ = fit_network(self.data, self.config.model, options, seed)
        return membership(fitted, stages.mine(fitted, self.data, self.config.discovery, seed), part)

    def discovery(self) -> None:
        data, settings, seed = self.data, self.config.discovery, self.config.seed
        self.model = stages.with_modules(self.model, data, settings, seed)
        fitted = self.model.fitted
        modules = self.model.modules or []
        train = data.train.sample(settings.max_rows, seed)
        rows = stages.cohort_rows(fitted, train, settings)
        member = assign(rows.x, rows.motifs, modules)
        refits = [self.refit(seed + 1 + n, train) for n in range(settings.refits)]
        tested = confirmation.confirm(
            membership(fitted, modules, data.test), data.test.y, data.test.groups, len(modules)
        )
        table = summarize(fitted, modules).join(tested)
        self.tables["modules"] = table.assign(stability=confirmation.stability(member, refits, len(modules)))
        self.tables["module_features"] = cards.typical_values(train, member, modules)
        self.tables["profiles"] = motif_profiles(fitted, [motif for module in modules for motif in module.motifs])
        self.tables["motifs"], self.tables["affinity"] = cards.affinity_graph(rows, modules)
        self.metrics |= {"modules/found": len(modules), "modules/cohort_rows": int(rows.cohort.sum())}
        if len(data.test):
            self.metrics["modules/confirmed"] = int(tested["confirmed"].sum())

    def maps(self) -> None:
        fitted, modules, config = self.model.fitted, self.model.modules or [], self.config
        if self.draws_maps:
            self.tables["map"] = map_rows(fitted, self.data.test or self.data.val, modules, config.seed)
        if config.subtypes.wanted:
            found = find_subtypes(fitted, modules, self.data, config.subtypes, config.seed, self.draws_maps)
            self.tables |= found.tables
            self.statements["subtypes"] = found.statement
            for line in found.tables.get("subtypes", pd.DataFrame()).itertuples():
                self.metrics[f"subtypes/ari/{line.features}"] = line.ari

    def probes(self) -> None:
        guided = np.unique(self.tables["profiles"]["atom"]) if "profiles" in self.tables else None
        probes = run_probes(self.model.fitted, self.data, guided, self.config.probes, self.config.seed)
        self.tables |= {"tiers": probes.tiers, "contrasts": probes.contrasts}
        if self.model.modules is not None:
            self.tables["invisible"], self.tables["invisible_motifs"] = invisible_cohort(self.model.fitted, probes)
        main = {"probe": self.config.probes.kinds[0], "fit_on": self.config.probes.fit_on[0], "evaluated_on": "test"}
        for line in probes.tiers.itertuples():
            if all(getattr(line, name) == value for name, value in main.items()):
                self.metrics |= {f"test/auc/{line.features}": line.auc, f"test/auprc/{line.features}": line.auprc}
        for line in probes.contrasts.itertuples():
            if all(getattr(line, name) == value for name, value in main.items()):
                self.metrics[f"test/{line.contrast}"] = line.value
        for key, scores in probes.scores.items():
            if key.evaluated_on == "test":
                self.scores[score_name(*key[:3])] = scores
            elif (key.features, key.probe, key.evaluated_on) == ("all", main["probe"], "val"):
                self.metrics["val/auc"] = roc_auc_score(probes.parts["val"].y, scores)

    def risk(self) -> None:
        data, settings, seed = self.data, self.config.risk, self.config.seed
        score = fit_risk(self.model.fitted, data, settings, seed)
        self.model = replace(self.model, risk=score)
        val, test = (part.sample(settings.max_rows, seed) for part in (data.val, data.test))
        self.metrics["val/risk_auc"] = roc_auc_score(val.y, score.logit(val.x))
        if not len(test):
            return
        logits = {OURS: score.logit(test.x), **baseline_logits(data, test, settings.max_rows, seed)}
        self.tables |= evaluate_scores(logits, test, seed)
        self.scores[score_name("risk", "score", "train")] = score.logit(self.paired_rows.x)
        if self.config.report.rows:
            self.tables["cases"] = worked_cases(score, test, logits[OURS])
        self.metrics |= {
            f"test/risk_{name}": self.tables["risk"][name][0] for name in ("auc", "auprc", "calibration_error")
        }

    def synthesis(self) -> None:
        settings = self.config.synthesis
        found = compare_generators(stages.steering(self.model, settings), self.data, settings, self.config.seed)
        self.tables |= {"synthesis": found.table, "fidelity": found.fidelity, "distributions": found.distributions}
        for line in found.table[found.table["dose"] == "fixed"].itertuples():
            self.metrics[f"synthesis/auprc/{line.generator}/{line.classifier}"] = line.auprc

    def score_table(self) -> pd.DataFrame | None:
        if not self.scores or not self.config.report.rows:
            return None
        return pd.DataFrame({"y": self.paired_rows.y, "group": self.paired_rows.groups, **self.scores})
