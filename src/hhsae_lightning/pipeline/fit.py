"""The one place where the method's stages are put together: the autoencoder, the risk, and the kinds."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from hhsae_lightning.conditions.cohorts import in_cohort
from hhsae_lightning.conditions.rules import able_to_read
from hhsae_lightning.data.dataset import FULL_SHARE, Dataset, Part
from hhsae_lightning.discovery.by_cases import find_by_cases, own_finder
from hhsae_lightning.discovery.by_likely import find_among_likely
from hhsae_lightning.discovery.cofiring import find_by_cofiring
from hhsae_lightning.discovery.confirm import short_hashes
from hhsae_lightning.discovery.examples import check_examples
from hhsae_lightning.discovery.lineage import Earlier, all_columns
from hhsae_lightning.discovery.method import FEWEST_CASES, Clustering, cohort_rows
from hhsae_lightning.discovery.stage import Discovery, discover
from hhsae_lightning.discovery.unlabelled import find_unlabelled, with_clustered_motifs
from hhsae_lightning.errors import UserError
from hhsae_lightning.evaluation.drift import Histograms
from hhsae_lightning.evaluation.unusual import Unusual
from hhsae_lightning.model.autoencoder import Autoencoder
from hhsae_lightning.model.devices import choose_accelerator
from hhsae_lightning.model.module import HHSAEModule
from hhsae_lightning.model.parts import ACTIVATIONS
from hhsae_lightning.model.training import Loggers, frozen
from hhsae_lightning.model.tuned import AnyNetwork, TunedNetwork
from hhsae_lightning.pipeline.model import Model
from hhsae_lightning.pipeline.recipe import Recipe
from hhsae_lightning.pipeline.training import train_autoencoder
from hhsae_lightning.progress import showing_progress
from hhsae_lightning.reading.cells import fold
from hhsae_lightning.risk.constraints import feature_signs
from hhsae_lightning.risk.stage import calibration_rows, fit_risk, risk_parts, with_share
from hhsae_lightning.risk.teacher import Teacher, fit_on_partial_labels, fit_teacher
from hhsae_lightning.risk.tuning import Tuner

REFERENCE_ROWS = 30_000


def like_new_rows(train: Part) -> Part:
    """The rows that drift is measured from. The first rows of a log have less history than new ones will."""
    full = train.table.has_full_history()[train.rows]
    return train.select(full) if FULL_SHARE <= full.mean() < 1 else train


def asked_hashes(data: Dataset) -> list[int]:
    rounds, train = data.table.labelling.rounds, data.train
    if rounds is None:
        return []
    return short_hashes(data.preprocessor.as_trained(train.select(rounds[train.rows] > 0).cells)).tolist()


@dataclass
class Watcher:
    """Times the stages. The command line's also announces them, and has a logger for the curves."""

    logger: Loggers = None
    verbose: bool = False
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start

    def stage(self, name: str) -> AbstractContextManager[None]:
        if self.verbose:
            print(f"Running {name} ...", flush=True)
        return self.timing(name)


@dataclass
class Results:
    """A model, and what its fit learned on the way. The analyses of a run add to the last four."""

    data: Dataset
    model: Model
    history: list[dict[str, Any]]  # a record for each epoch of each phase
    step: tuple[str, str]  # which step trained the autoencoder, and why if that was the plain one
    teacher: Teacher | None
    discovery: Discovery | None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    statements: dict[str, str] = field(default_factory=dict)
    test_scores: pd.DataFrame | None = None  # a column of logits per score, by which two runs are paired


def earlier_kinds(earlier: Model | None, data: Dataset) -> Earlier | None:
    if earlier is None:
        return None
    if earlier.kinds is None:
        raise UserError("discovery.keep names a model that has no kinds: it was trained without the discovery stage.")
    try:
        earlier.preprocessor.read(all_columns(data.train.select(np.arange(len(data.train))[:1000])))
    except UserError as error:
        raise UserError(f"discovery.keep: the earlier model must be able to read this table. {error}") from error
    return Earlier(earlier.preprocessor, earlier.network, earlier.kinds)


def check_constraints(data: Dataset, recipe: Recipe) -> None:
    for name in [*data.table.protected, *data.table.hidden.columns.difference(data.table.features.columns)]:
        if fold(name) in map(fold, recipe.risk.ordered):
            raise UserError(f"The risk cannot be monotone in {name!r}, which is protected or otherwise no feature.")
    model = recipe.model
    is_own = model.activation is not None and model.activation["_target_"] not in ACTIVATIONS.values()
    breaking = {"risk.k_atoms": recipe.risk.k_atoms, "model.network": model.network}
    breaking |= {"model.k_atoms": model.k_atoms, "model.activation": is_own} if recipe.is_one_network else {}
    if feature_signs(data.preprocessor, recipe.risk).any() and (given := [key for key in breaking if breaking[key]]):
        raise UserError(f"With {given[0]}, the risk cannot be kept monotone. Leave it out, or the constraints.")


def check_recipe(data: Dataset, recipe: Recipe, earlier: Model | None = None) -> None:
    """Raise now what would otherwise fail after training."""
    choose_accelerator(recipe.trainer)
    in_cohort(data.train, recipe.discovery.cohort, "discovery.cohort")
    check_constraints(data, recipe)
    earlier_kinds(earlier, data)
    own_finder(recipe.discovery)
    if recipe.discovery.examples is not None:
        check_examples(data, recipe.discovery)


def tune(autoencoder: Autoencoder, data: Dataset, recipe: Recipe, tuner: Tuner) -> tuple[Teacher, TunedNetwork]:
    """The teacher of the label, and the network that has learned its risk."""
    seed, preprocessor, labelling = recipe.seed, data.preprocessor, data.table.labelling
    train, val = risk_parts(data, recipe.risk, seed)
    rows, signs = (train.arrays(), val.arrays()), feature_signs(preprocessor, recipe.risk)
    if labelling.is_partial:
        teacher = fit_on_partial_labels(rows[0], train.unknown, seed, signs)
    else:
        teacher = fit_teacher(*rows, seed, signs)
    sizes, held = recipe.model if recipe.is_one_network else None, calibration_rows(data, train, seed)
    tuned = fit_risk(autoencoder, preprocessor, *rows, teacher, recipe.risk, sizes, seed, tuner, held)
    return teacher, with_share(tuned, train, labelling.expected_share) if labelling.expected_share else tuned


def cluster(
    network: AnyNetwork, data: Dataset, recipe: Recipe, earlier: Earlier | None, tuner: Tuner, teacher: Any = None
) -> Clustering:
    """By the recipe's method. A network that is not yet tuned on the cases, as those of a cohort, is tuned here."""
    settings, seed = recipe.discovery, recipe.seed
    if settings.is_cofiring:
        return find_by_cofiring(network.autoencoder, data, settings, seed)
    if data.table.labelling.is_partial and not settings.cohort:
        if not isinstance(network, TunedNetwork):
            teacher, network = tune(network, data, recipe, tuner)
        part, logits = risk_parts(data, recipe.risk, seed)[0], teacher.members[0].out_of_bag
        return find_among_likely(network, part, logits, settings, recipe.risk, seed, earlier, tuner)
    if not isinstance(network, TunedNetwork):
        train, val = (cohort_rows(part, settings.cohort) for part in risk_parts(data, recipe.risk, seed))
        if train.rare_count >= FEWEST_CASES:
            teacher, free = fit_teacher(train, val, seed), replace(recipe.risk, increasing=[], decreasing=[])
            network = fit_risk(network, data.preprocessor, train, val, teacher, free, recipe.model, seed, tuner)
    return find_by_cases(network, data, settings, recipe.risk, seed, earlier, tuner)


def refits(data: Dataset, recipe: Recipe, earlier: Earlier | None) -> Iterator[Clustering]:
    """The same method on each of the networks that `discovery.refits` asks for."""
    options = replace(recipe.trainer, devices=1, nodes=1)
    for seed in range(recipe.seed + 1, recipe.seed + 1 + recipe.discovery.refits):
        autoencoder = frozen(train_autoencoder(data, replace(recipe, trainer=options, seed=seed)))
        yield cluster(autoencoder, data, replace(recipe, seed=seed), earlier, Tuner(options))


def fit(
    data: Dataset,
    recipe: Recipe,
    module: HHSAEModule | None = None,
    watcher: Watcher | None = None,
    earlier: Model | None = None,
) -> Results:
    """Run the stages on the autoencoder of a trained `module`, or else on one that is trained here.

    `earlier` is the model that `discovery.keep` names.
    """
    watcher, seed = watcher or Watcher(), recipe.seed
    if earlier and earlier.kinds:  # an analyst's rules are kept, and may look for words that this model would not
        data = data.read_by(able_to_read((rule for rule, _ in earlier.kinds.overriding_rules), data.preprocessor))
    module = module or train_autoencoder(data, recipe)
    tuner = Tuner(recipe.trainer, watcher.logger, [{"phase": "autoencoder", **epoch} for epoch in module.history])
    network: AnyNetwork = (autoencoder := frozen(module))
    teacher = risk_network = found = kinds = None

    with showing_progress(recipe.trainer.progress_bar):
        if not data.table.is_labelled:
            if recipe.wants("discovery"):
                if not recipe.discovery.is_cofiring:
                    network = autoencoder = with_clustered_motifs(autoencoder, data.train, seed)
                kinds = find_unlabelled(autoencoder, data.train, recipe.discovery, seed)
        elif recipe.wants("risk") or (recipe.wants("discovery") and recipe.is_one_network):
            with watcher.stage("risk"):
                teacher, tuned = tune(autoencoder, data, recipe, tuner)
                network, risk_network = (tuned, None) if recipe.is_one_network else (autoencoder, tuned)
        if recipe.wants("discovery") and data.table.is_labelled:
            with watcher.stage("discovery"):
                kept = earlier_kinds(earlier, data)
                clustering = cluster(network, data, recipe, kept, tuner, teacher)
                found = discover(clustering, data, recipe.discovery, seed, kept, list(refits(data, recipe, kept)))
                network, kinds = clustering.network, found.kinds

    table, usual = data.table, like_new_rows(data.train).sample(REFERENCE_ROWS, seed)
    model = Model(
        data.preprocessor,
        network,
        table.label,
        Histograms.of(data.preprocessor, usual.cells, network.atom_codes(usual.x)),
        gives_risk=recipe.wants("risk") and recipe.is_one_network and table.is_labelled,
        risk_network=risk_network,
        kinds=kinds,
        unusual=Unusual.fit(data.train, seed),
        **{name: getattr(table, name) for name in ("simulated", "history", "id", "group", "time", "protected")},
        weight=table.source.weight,
        partial_labels=table.labelling.is_partial,
        only_ranks=table.labelling.only_ranks,
        asked=asked_hashes(data),
    )
    return Results(data, model, tuner.history, (module.step_path, module.step_reason), teacher, found)
