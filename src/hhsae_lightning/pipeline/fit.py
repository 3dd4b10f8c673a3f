"""The one place where the stages are put together. The command line, the estimators and the benchmarks call it."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import numpy as np

from hhsae_lightning.analysis.invisible import invisible_cohort
from hhsae_lightning.analysis.maps import map_rows
from hhsae_lightning.analysis.members import list_members
from hhsae_lightning.analysis.probes import run_probes
from hhsae_lightning.analysis.risk import RiskResults, run_risk
from hhsae_lightning.analysis.subtypes import choose_cohorts, find_subtypes
from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.data.dataset import Dataset
from hhsae_lightning.discovery.by_cases import ByCases, own_finder
from hhsae_lightning.discovery.examples import check_examples
from hhsae_lightning.discovery.finders.cofiring import ByCofiring
from hhsae_lightning.discovery.lineage import Earlier
from hhsae_lightning.discovery.method import Method
from hhsae_lightning.discovery.profiles import motif_profiles
from hhsae_lightning.discovery.stage import discover
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.drift import Census
from hhsae_lightning.fitted import Fitted
from hhsae_lightning.model.devices import choose_accelerator
from hhsae_lightning.model.training import Trained
from hhsae_lightning.pipeline.boosters import Boosters, fitting_boosters
from hhsae_lightning.pipeline.model import Model, ModelFigures
from hhsae_lightning.pipeline.recipe import Recipe
from hhsae_lightning.pipeline.results import Results
from hhsae_lightning.pipeline.sample import steering
from hhsae_lightning.pipeline.training import fit_network
from hhsae_lightning.risk.score import RiskScore
from hhsae_lightning.synthesis.baselines.benchmark import compare_generators, generator_class
from hhsae_lightning.synthesis.blueprint import Blueprint
from hhsae_lightning.synthesis.relations import check_settings

CENSUS_ROWS = 30_000


class Watcher:
    """Is told how a fit goes, and times its stages. The command line's prints, and saves."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def starting(self, stage: str) -> None:
        """A stage is about to run."""

    def grown(self, model: Model) -> None:
        """The model has gained a part, which a later failure should not lose."""

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start

    def stage(self, name: str) -> AbstractContextManager[None]:
        self.starting(name)
        return self.timing(name)


def earlier_kinds(earlier: Model | None, data: Dataset) -> Earlier | None:
    if earlier is None:
        return None
    if earlier.kinds is None:
        raise UserError("discovery.keep names a model that has no kinds: it was trained without the discovery stage.")
    try:
        earlier.fitted.preprocessor.read(data.table.features.iloc[data.train.rows[:1000]], quiet=True)
    except UserError as error:
        raise UserError(f"discovery.keep: the earlier model must be able to read this table. {error}") from error
    return Earlier(earlier.fitted, earlier.kinds)


def check_recipe(data: Dataset, recipe: Recipe, earlier: Model | None = None) -> None:
    """Raise now what would otherwise fail after training."""
    choose_accelerator(recipe.trainer)
    for name in recipe.synthesis.generators if recipe.wants("synthesis") else ():
        generator_class(name, recipe.synthesis)
    in_cohort(data.train, recipe.discovery.cohort, "discovery.cohort")
    earlier_kinds(earlier, data)
    own_finder(recipe.discovery)
    check_settings(data.preprocessor, recipe.synthesis, data.train)
    if recipe.discovery.examples is not None:
        check_examples(data, recipe.discovery)
    if recipe.subtypes.wanted:
        choose_cohorts(data, recipe.subtypes, recipe.seed)


def new_model(fitted: Fitted, data: Dataset, seed: int) -> Model:
    rows, table = data.train.sample(CENSUS_ROWS, seed), data.table
    census = Census.take(fitted, rows.cells, fitted.encode(rows.x).atoms)
    return Model(fitted, table.label, census, table.id, table.simulated, group=table.group, time=table.time)


def risk_figures(risk: RiskResults, data: Dataset) -> ModelFigures:
    """What a later check sets beside its own figures."""
    found = {"calibrating_cases": risk.calibrating_cases or np.nan}
    if risk.table is not None:
        names = ["auc", "auc_low", "auc_high", "auprc", "auprc_low", "auprc_high", "calibration_error"]
        found |= risk.table.iloc[0][names].to_dict() | {"rate": np.average(data.test.y, weights=data.test.weights)}
    known: dict = {name: float(value) for name, value in found.items() if np.isfinite(value)}
    return ModelFigures(**known)


def refit_networks(data: Dataset, recipe: Recipe) -> dict[int, Fitted]:
    """The networks that `discovery.refits` asks for, by seed."""
    options = replace(recipe.trainer, devices=1, nodes=1)
    seeds = range(recipe.seed + 1, recipe.seed + 1 + recipe.discovery.refits)
    return {seed: fit_network(data, recipe.model, options, seed)[0] for seed in seeds}


def discovery_method(
    fitted: Fitted,
    data: Dataset,
    recipe: Recipe,
    seed: int,
    risk: RiskScore | None,
    earlier: Earlier | None,
    boosted: np.ndarray | None = None,
) -> Method:
    if recipe.discovery.chosen_method == "cases":
        return ByCases(fitted, data, recipe.discovery, seed, risk, recipe.risk, earlier, boosted)
    return ByCofiring(fitted, data, recipe.discovery, seed)


def fit(
    data: Dataset,
    recipe: Recipe,
    trained: Trained | None = None,
    watcher: Watcher | None = None,
    earlier: Model | None = None,
    boosters: Boosters | None = None,
) -> Results:
    """Run the recipe's stages on the network of `trained`, or else on one that is trained here.

    `earlier` is the model that `discovery.keep` names. `boosters` were fitted while `trained` was trained.
    """
    watcher, boosters, seed = watcher or Watcher(), boosters or Boosters(), recipe.seed
    check_recipe(data, recipe, earlier)
    if trained is None:
        with fitting_boosters(data, recipe) as boosters:
            _, trained = fit_network(data, recipe.model, recipe.trainer, seed)
    fitted = Fitted(data.preprocessor, trained.network)
    model = new_model(fitted, data, seed)
    watcher.grown(model)
    risk = discovery = members = probes = invisible = points = subtypes = synthesis = None

    if recipe.wants("risk"):
        with watcher.stage("risk"):
            risk = run_risk(fitted, data, recipe.risk, seed, boosters.teacher)
            model = replace(model, risk=risk.score, figures=risk_figures(risk, data))
            watcher.grown(model)

    if recipe.wants("discovery"):
        with watcher.stage("discovery"):
            kept = earlier_kinds(earlier, data)
            method = discovery_method(fitted, data, recipe, seed, model.risk, kept, boosters.out_of_fold)
            refits = tuple(
                discovery_method(f, data, recipe, s, model.risk, kept) for s, f in refit_networks(data, recipe).items()
            )
            discovery = discover(method, recipe.discovery, seed, kept, refits)
            members = list_members(fitted, discovery.kinds, model.risk, data) if recipe.report.rows else None
        with watcher.timing("blueprint"):
            blueprint = Blueprint.fit(fitted, data, discovery.kinds, recipe.synthesis, seed)
            figures = replace(
                model.figures, cases=int(discovery.held_out.cases.sum()), unexplained=discovery.held_out.unexplained
            )
            model = replace(model, kinds=discovery.kinds, blueprint=blueprint, figures=figures)
            watcher.grown(model)

    if recipe.wants("probes"):
        with watcher.stage("probes"):
            guided = (
                None
                if discovery is None
                else np.unique(motif_profiles(fitted, discovery.kinds.motifs)["atom"]).astype(int)
            )
            probes = run_probes(fitted, data, guided, recipe.probes, seed, risk.baselines if risk else None)
            invisible = None if discovery is None else invisible_cohort(fitted, probes)

    if discovery is not None and (recipe.draws_maps or recipe.subtypes.wanted):
        with watcher.stage("maps"):
            if recipe.draws_maps:
                points = map_rows(fitted, data.test or data.val, discovery.kinds, seed)
            if recipe.subtypes.wanted:
                subtypes = find_subtypes(fitted, discovery.kinds, data, recipe.subtypes, seed, recipe.draws_maps)

    if recipe.wants("synthesis"):
        with watcher.stage("synthesis"):
            source, accelerator = steering(model, recipe.synthesis), choose_accelerator(recipe.trainer)
            synthesis = compare_generators(source, data, recipe.synthesis, seed, accelerator)

    return Results(
        data, recipe, trained, model, risk, discovery, members, probes, invisible, points, subtypes, synthesis
    )
