"""What a run adds to a fit: the model's figures and sampler, and the tables and metrics of the run folder."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from hhsae_lightning.analysis.atoms import (
    concept_figures,
    describe_atoms,
    describe_motifs,
    kept_variance,
    typical_cases,
)
from hhsae_lightning.analysis.kinds import MOST_ROWS, affinity_graph, list_alerts, list_members, typical_values
from hhsae_lightning.analysis.maps import map_rows
from hhsae_lightning.analysis.risk import column_curves, measure_risk, risk_figures
from hhsae_lightning.analysis.settings import RunSettings
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.data.words import describe_columns
from hhsae_lightning.decisions.audit import gap_effects, group_errors, protected_groups, proxies
from hhsae_lightning.decisions.costs import choose_threshold, cost_tables, mistake_costs
from hhsae_lightning.discovery.kinds import summarize
from hhsae_lightning.discovery.membership import ByMotif
from hhsae_lightning.discovery.stage import Discovery
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.classifiers import Scorer
from hhsae_lightning.model.devices import choose_accelerator
from hhsae_lightning.model.module import HHSAEModule
from hhsae_lightning.model.tuned import TunedNetwork
from hhsae_lightning.paper.probes import invisible_cohort, probe_metrics, run_probes, score_name
from hhsae_lightning.paper.subtypes import Subtypes, choose_cohorts, find_subtypes
from hhsae_lightning.pipeline.fit import Results, Watcher, check_recipe, fit
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.progress import showing_progress
from hhsae_lightning.risk.constraints import feature_signs
from hhsae_lightning.risk.stage import risk_parts
from hhsae_lightning.synthesis.baselines.benchmark import compare_generators, generator_class
from hhsae_lightning.synthesis.relations import check_settings
from hhsae_lightning.synthesis.sample import steering
from hhsae_lightning.synthesis.sampler import Sampler
from hhsae_lightning.text.columns import refuse_vectors

ROW_TABLES = ("cases", "members", "alerts", "map", "subtype_map", "atom_rows", "typical_cases")  # for `report.rows`


def check_run(data: Dataset, settings: RunSettings, earlier: Model | None = None) -> None:
    """Raise now what would otherwise fail after training."""
    check_recipe(data, settings, earlier)
    if not data.table.is_labelled:
        asked: dict[str, object] = {f"The stage {stage}": settings.wants(stage) for stage in ("probes", "synthesis")}
        asked |= {"A decision": settings.decides}
        asked |= {f"discovery.{key}": getattr(settings.discovery, key) for key in ("cohort", "examples", "keep")}
        if needing := [name for name, is_asked in asked.items() if is_asked]:
            raise UserError(f"{needing[0]} needs a label. Name its column with data.label=COLUMN.")
        return
    if settings.wants("synthesis"):
        refuse_vectors(data.preprocessor.columns, "The synthesis stage")
        for name in settings.synthesis.generators:
            generator_class(name, settings.synthesis)
    check_settings(data.preprocessor, settings.synthesis, data.train)
    protected_groups(data.table)
    needs_labels = [stage for stage in ("probes", "synthesis") if settings.wants(stage)]
    if data.table.labelling.is_partial and needs_labels:
        raise UserError(f"Most rows have no label, so the stage {needs_labels[0]} could measure nothing. Leave it out.")
    if settings.costs.given:
        if not data.val.arrays().rare_count:
            raise UserError("Costs choose a threshold on validation rows of both classes. Set threshold= instead.")
        mistake_costs(data.table, settings.costs)
    if settings.subtypes.wanted:
        choose_cohorts(data, settings.subtypes, settings.seed)


class Analysis:
    """Fills in `results`. After `measure` the model is whole, and the other steps only look at it."""

    def __init__(self, results: Results, settings: RunSettings, watcher: Watcher | None = None) -> None:
        self.results, self.settings, self.watcher = results, settings, watcher or Watcher()
        self.data, self.seed = results.data, settings.seed
        self.baselines: dict[str, Scorer] = {}  # of the risk, which the probes use too
        self.subtypes: Subtypes | None = None

    def add(self, **tables: pd.DataFrame | None) -> None:
        hidden = () if self.settings.report.rows else ROW_TABLES
        self.results.tables |= {name: t for name, t in tables.items() if t is not None and name not in hidden}

    def measure(self) -> None:
        """The figures and tables of the risk and of the kinds."""
        results, data = self.results, self.data
        columns = describe_columns(data.preprocessor, extremes=self.settings.report.rows)
        kept = kept_variance(data.val.sample(MOST_ROWS, self.seed))  # training knows only the vectors' main axes
        for epoch in (epoch for epoch in results.history if "val/explained_variance" in epoch):
            epoch["val/explained_variance"] *= kept
        self.add(training=pd.DataFrame(results.history), columns=columns, flow=data.table.flow)
        for epoch in [epoch for epoch in results.history if epoch["phase"] == "autoencoder"][-1:]:
            results.metrics |= {name: value for name, value in epoch.items() if "/" in name}
        if (network := results.model.risk) and results.model.partial_labels:
            self.add(column_curves=column_curves(network, data.train, self.seed))
        elif network and results.teacher:
            with self.watcher.timing("risk"):
                risk = measure_risk(network, results.teacher, data, self.settings.risk, self.seed)
            results.model = replace(results.model, figures=risk_figures(risk, network, data, self.seed))
            results.metrics |= risk.metrics
            self.baselines = risk.baselines
            self.add(risk=risk.table, risk_curves=risk.curves, alert_budget=risk.budget, cases=risk.cases)
            self.add(column_curves=risk.column_curves)
        if results.discovery:
            self.measure_kinds(results.discovery)
        elif kinds := results.model.kinds:
            motifs, links = describe_motifs(results.model, data, self.seed)
            self.add(modules=summarize(results.model.network, kinds), module_motifs=motifs, motif_atoms=links)
        if results.model.risk:
            self.decide(results.model.risk)

    def decide(self, network: TunedNetwork) -> None:
        """The model's threshold, and what a reviewer asks of it on held-out rows."""
        results, data, settings, threshold = self.results, self.data, self.settings, self.settings.threshold
        if not (settings.decides or data.table.protected):
            return
        held = (data.test or data.val or data.train).keep_cases(settings.risk.max_rows, self.seed)
        risk = special.expit(network.logit(held.x))
        if settings.costs.given:
            costs, val = mistake_costs(data.table, settings.costs), risk_parts(data, settings.risk, self.seed)[1]
            threshold = threshold or choose_threshold(special.expit(network.logit(val.x)), val, costs[val.rows])
            curve, by_kind = cost_tables(risk, results.model.assign_part(held), held, costs[held.rows], threshold)
            self.add(costs=curve, module_costs=by_kind)
            if len(data.test):
                results.metrics["test/cost"] = curve["cost"][curve["threshold"] == threshold].item()
        results.model = results.model.at(threshold)
        self.add(gaps=gap_effects(network, held, feature_signs(data.preprocessor, settings.risk)))
        if cuts := protected_groups(data.table, pooled=not settings.report.rows):
            errors = group_errors(cuts, held, risk, threshold, not results.model.partial_labels)
            self.add(protected=errors, proxies=proxies(cuts, data.train))

    def measure_kinds(self, found: Discovery) -> None:
        results, data, held_out, rows = self.results, self.data, found.held_out, found.rows
        model, kinds = results.model, found.kinds
        figures = replace(model.figures, cases=int(held_out.cases.sum()), unexplained=held_out.unexplained)
        figures = model.figures if found.confirmation == "none" else figures
        with self.watcher.timing("blueprint"):
            can_sample = not data.preprocessor.has_vectors
            sampler = Sampler.fit(model, data, self.settings.synthesis, self.seed) if can_sample else None
        results.model = replace(model, figures=figures, sampler=sampler)
        results.statements["confirmation"] = found.confirmation
        results.metrics |= {
            "modules/found": len(kinds),
            "modules/confirmed": sum(bool(kind.figures.confirmed) for kind in kinds),
            "modules/cohort_rows": int(rows.cases.sum()),
            "modules/cases": int(held_out.cases.sum()),
            "modules/unexplained": held_out.unexplained,
            "modules/unexplained_matching_a_rule": held_out.matching_unexplained,
        }
        if isinstance(kinds.membership, ByMotif):
            results.metrics["modules/risk_cut"] = float(special.expit(kinds.membership.cut))
        motifs, affinity = affinity_graph(model.network.motif_codes(rows.x[rows.cases]), kinds)
        self.add(modules=summarize(model.network, model.kinds or kinds), motifs=motifs, affinity=affinity)
        self.add(profiles=found.profiles, module_features=typical_values(model, data.train, self.seed))
        self.add(relations=sampler and sampler.table(data.preprocessor))

    def analyse(self) -> None:
        """The rows, the atoms, the paper's analyses and the benchmark of generators."""
        results, data, settings, model = self.results, self.data, self.settings, self.results.model
        if results.discovery and settings.report.rows:
            with self.watcher.timing("discovery"):
                self.add(members=list_members(model, data), typical_cases=typical_cases(model, data, self.seed))
        if (budget := results.tables.get("alert_budget")) is not None and settings.report.rows:
            self.add(alerts=list_alerts(model, data, budget["rows"].max()))
        with showing_progress(settings.trainer.progress_bar):
            if settings.subtypes.truth and not data.table.is_labelled:
                results.metrics |= concept_figures(model, data, settings.subtypes.truth)
            elif settings.subtypes.wanted and data.table.is_labelled:
                self.find_subtypes()
            scores = self.probe() if settings.wants("probes") else {}
            if settings.wants("synthesis"):
                self.compare_generators()
        with self.watcher.timing("atoms"):
            atoms = describe_atoms(model, data, self.seed)
        results.metrics |= atoms.metrics
        self.add(atoms=atoms.table, atom_rows=atoms.rows)

        rows = data.test.keep_cases(settings.probes.max_rows, self.seed)
        if model.risk is not None and len(rows) and not model.partial_labels:
            scores[score_name("risk", "score", "train")] = model.risk.logit(rows.x)
        if scores and settings.report.rows:
            known = {"y": rows.y, "group": rows.groups, "place": rows.places, "weight": rows.weights}
            results.test_scores = pd.DataFrame(known | scores)

    def find_subtypes(self) -> None:
        with self.watcher.timing("discovery"):
            self.subtypes = found = find_subtypes(self.results.model, self.data, self.settings.subtypes, self.seed)
        self.results.statements["subtypes"] = found.statement
        for line in () if found.table is None else found.table.itertuples():
            self.results.metrics[f"subtypes/ari/{line.features}"] = line.ari
        self.add(subtypes=found.table, subtype_clusters=found.clusters, subtype_matches=found.matches)

    def probe(self) -> dict[str, np.ndarray]:
        """Returns the probes' logits on the test rows, by name."""
        model, found, settings = self.results.model, self.results.discovery, self.settings.probes
        with self.watcher.stage("probes"):
            guided = None if found is None else np.unique(found.profiles["atom"]).astype(int)
            probes = run_probes(model.network, self.data, guided, settings, self.seed, self.baselines or None)
            if found:
                invisible = invisible_cohort(model, probes)
                self.add(invisible=invisible.counts, invisible_motifs=invisible.motifs)
        self.results.metrics |= probe_metrics(probes, settings.kinds[0], settings.fit_on[0])
        self.add(tiers=probes.tiers, contrasts=probes.contrasts)
        on_test = {key: logits for key, logits in probes.scores.items() if key.evaluated_on == "test"}
        return {score_name(key.features, key.probe, key.fit_on): logits for key, logits in on_test.items()}

    def compare_generators(self) -> None:
        settings, accelerator = self.settings.synthesis, choose_accelerator(self.settings.trainer)
        with self.watcher.stage("synthesis"):
            made = compare_generators(
                steering(self.results.model, settings), self.data, settings, self.seed, accelerator
            )
        for line in made.table[made.table["dose"] == "fixed"].itertuples():
            self.results.metrics[f"synthesis/auprc/{line.generator}/{line.classifier}"] = line.auprc
        self.add(synthesis=made.table, fidelity=made.fidelity, distributions=made.distributions)

    def draw_maps(self) -> None:
        """These can take long, so they come last."""
        report, is_figure = self.settings.report, self.subtypes and self.settings.subtypes.map
        if self.results.discovery and self.settings.wants("report") and report.rows and (report.map or is_figure):
            with self.watcher.stage("maps"):
                if report.map:
                    self.add(map=map_rows(self.results.model, self.data.test or self.data.val, self.seed))
                if self.subtypes and is_figure:
                    self.add(subtype_map=self.subtypes.map(self.seed))


def run(
    data: Dataset, settings: RunSettings, module: HHSAEModule | None = None, earlier: Model | None = None
) -> Results:
    """A fit and its analyses, but for the maps. The command line takes the same steps, and saves between them."""
    check_run(data, settings, earlier)
    analysis = Analysis(fit(data, settings, module, earlier=earlier), settings)
    analysis.measure()
    analysis.analyse()
    return analysis.results
